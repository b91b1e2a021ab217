"""Finding the entries that references name."""

from collections.abc import Callable, Iterable

from pinfold.cli.client import Client
from pinfold.formats.api import Entry, Lookup, Page
from pinfold.formats.names import Ref


def look_up(client: Client, refs: list[str]) -> list[Entry]:
    """A reference without a version gives every version of that name, newest first."""
    return client.post("/v1/lookups", Lookup(refs), Page[Entry]).items


def meaning(entries: Iterable[Entry]) -> Callable[[str], Entry | None]:
    """Finds the one of these that a reference names exactly, by its digest or its version."""
    index: dict[str | Ref, Entry] = {}
    for entry in entries:
        index[entry.digest] = index[Ref(entry.kind, entry.name, entry.version)] = entry
    return lambda ref: index.get(ref if ref.startswith("sha256:") else Ref.readings(ref)[0])

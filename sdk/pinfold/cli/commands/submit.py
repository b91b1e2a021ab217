"""Submitting agents: our own, and other people's."""

from collections.abc import Sequence
from pathlib import Path

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.files import read_document
from pinfold.cli.options import AsJson
from pinfold.errors import InvalidInputError
from pinfold.formats.api import Applied, Batch, Entry, PeerSubmission, Planned, Resource
from pinfold.formats.canonical import Json, structure
from pinfold.formats.limits import CARD_BYTES


def publish(files: list[Path], /, *, json: AsJson = False) -> None:
    """Submit signed agent cards for review. If one is refused, none is submitted.

    Example:
        pinfold publish signed.json
        pinfold publish build/cards/*.json --json

    Args:
        files: Cards that `pinfold sign` wrote, or - for standard input.
    """
    batch = Batch([Resource("agent", _read_card(file), str(file)) for file in files])
    with output.working(f"Publishing {output.count(len(files), 'card')}"):
        submitted = Client.from_env().post("/v1/batches", batch, Applied).items
    if json:
        output.print_json(submitted)
    else:
        show_submitted(submitted)


def add_peer(
    url: str,
    /,
    *,
    fingerprint: str | None = None,
    key: Path | None = None,
    card: Path | None = None,
    json: AsJson = False,
) -> None:
    """Submit somebody else's agent for review. Callers get its card as it is now.

    When the peer changes its card, the change waits for review as a new version.

    Example:
        pinfold peer add https://agents.example.com
        pinfold peer add https://agents.example.com --key partner.pub.pem

    Args:
        url: The agent's address, or its card's.
        fingerprint: Refuse unless the card, or the key that signed it, has this sha256:...
        key: A public key (PEM or JWK) that must have signed the card.
        card: Take the card from this file, in place of fetching it.
    """
    fields = {"url": url, "fingerprint": fingerprint, "card": card and _read_card(card)}
    if key:
        from pinfold.cli.key_files import read_public_key

        fields["key"] = read_public_key(key).jwk
    submission = structure(fields, PeerSubmission, "the peer")
    with output.working(f"Reading {url}"):
        entry = Client.from_env().post("/v1/peers", submission, Entry)
    if json:
        output.print_json(entry)
    else:
        show_submitted([entry])


def show_submitted(entries: Sequence[Entry | Planned]) -> None:
    output.table((), [(words.ref(entry), entry.state, entry.digest) for entry in entries])
    for note in words.advice(entries):
        output.note(note)


def _read_card(file: Path) -> Json:
    card = read_document(file, CARD_BYTES)
    if not isinstance(card, dict):
        raise InvalidInputError(f"{file} is not an agent card, which is a JSON object")
    return card

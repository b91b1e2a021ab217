"""Declarative use: submitting what files declare, and writing such files."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Group, Parameter

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.key_files import save
from pinfold.cli.manifests import Imports, Manifests, to_document
from pinfold.cli.options import AsJson, mapping
from pinfold.cli.output import UsageError
from pinfold.errors import InvalidInputError
from pinfold.formats.api import Applied, Batch, Planned, Resource, Status

_IMPORT = Parameter(group=Group("For a server.json that no route refers to", sort_key=1))
_LONG = 1_000  # resources, from which a log wants a sign of life


def apply(
    *,
    file: Annotated[list[Path], Parameter(name=("--file", "-f"), consume_multiple=True)],
    dry_run: bool = False,
    prune: bool = False,
    tool: Annotated[tuple[str, ...], _IMPORT] = (),
    all_tools: Annotated[bool, _IMPORT] = False,
    variable: Annotated[tuple[str, ...], _IMPORT, Parameter(metavar="NAME=VALUE")] = (),
    json: AsJson = False,
) -> None:
    """Submit the routes, peers, keys and signed cards that files declare: all of them, or none.

    It approves nothing, and applying the same files again changes nothing.

    Example:
        pinfold apply -f platform/ --dry-run
        pinfold apply -f routes.yaml signed/ --prune
        pinfold apply -f server.json --tool get_report

    Args:
        file: YAML or JSON files, folders of them, or - for standard input.
        dry_run: Show the plan, and change nothing.
        prune: Withdraw the entries that the files no longer declare.
        tool: A tool to allow.
        all_tools: Allow the tools that the server lists today.
        variable: A value for a placeholder in the server's URL.
    """
    imports = Imports(tool, all_tools, mapping(variable, "--variable"))
    with output.working("Reading"):
        manifests = Manifests(file, imports)
    if any(imports) and not manifests.imported:
        raise UsageError(
            "--tool, --all-tools and --variable are for a server.json, and none is here"
        )
    if not manifests.resources and (prune or not manifests.documents):
        # With --prune, a wrong folder would otherwise withdraw everything.
        raise InvalidInputError(f"nothing is declared in {', '.join(map(str, file))}")
    for note in manifests.notes:
        output.note(note)
    if manifests.imported and not (tool or all_tools):
        output.note("A server.json lists no tools: name them with --tool, or give --all-tools.")

    size = len(manifests.resources)
    doing = f"{'Planning' if dry_run else 'Applying'} {output.count(size, 'resource')}"
    if size >= _LONG and not sys.stderr.isatty():
        output.note(doing)
    with output.working(doing):
        batch = Batch(manifests.resources, dry_run=dry_run, prune=prune)
        applied = Client.from_env().post("/v1/batches", batch, Applied)
    if json:
        output.print_json(applied.items)
    else:
        _show(applied)


def export(*, out: Path | None = None, json: AsJson = False) -> None:
    """Write the tenant's keys, agents, routes and peers in the form that `apply` reads.

    Example:
        pinfold export --out platform.yaml
        pinfold export --json

    Args:
        out: The file to write: JSON if it ends in .json, and otherwise YAML.
            By default, standard output.
    """
    from pinfold.formats.strict_yaml import write_yaml

    client = Client.from_env()
    with output.working("Exporting"):
        documents = list(map(to_document, client.items("/v1/resources", Resource)))
    if expired := client.get("/v1/status", Status).expired:
        output.note(f"Left out {output.count(expired, 'expired card')}: see `pinfold list`.")
    if out and out != Path("-"):
        if out.suffix.lower() == ".json":
            # A line for each: indentation could double the size, and `apply` has a limit.
            save(out, b"[\n%b\n]\n" % b",\n".join(map(msgspec.json.encode, documents)))
        else:
            save(out, write_yaml(documents or [[]]).encode())
        if json:
            output.print_json({"file": str(out), "resources": len(documents)})
        else:
            output.note(f"Wrote {output.count(len(documents), 'resource')} to {out}.")
    elif json:
        output.print_json(documents)
    else:
        sys.stdout.buffer.write(
            write_yaml(documents or [[]], ascii_only=sys.stdout.isatty()).encode()
        )


def _show(applied: Applied) -> None:
    changes = [item for item in applied.items if item.action != "unchanged"]
    output.table((), [(item.action, _subject(item), item.state or "") for item in changes])
    counts = Counter(item.action for item in applied.items)
    summary = ", ".join(f"{action} {number:,}" for action, number in counts.items()) or "nothing"
    if applied.dry_run:
        output.line(f"Plan: {summary}. Nothing was changed.")
    else:
        output.line(f"Applied: {summary}.")
    declared = [item for item in applied.items if item.action != "withdraw"]
    for note in words.advice(declared, dry_run=applied.dry_run):
        output.note(note)


def _subject(item: Planned) -> str:
    return words.ref(item) if item.version else f"{item.kind}/{item.name}"

"""Resolving an agent through the SDK."""

from dataclasses import fields

from pinfold.cli import output, words
from pinfold.cli.commands.look import show_card
from pinfold.cli.options import AsJson
from pinfold.errors import NotFoundError
from pinfold.runtime.registry import Registry


async def resolve(name: str, /, *, version: str | None = None, json: AsJson = False) -> None:
    """Show the card that an agent would get: verified, and from the cache in an outage.

    Example:
        pinfold resolve trip-planner
        pinfold resolve 'Trip Planner' --version '>=1.2' --json

    Args:
        name: An agent's or a peer's name, with no `agent/` before it.
        version: The versions that will do, such as 2, 2.1.0 or >=2.1. The highest wins.
    """
    from google.protobuf.json_format import MessageToDict

    async with Registry.from_env() as registry:
        try:
            match = registry.pin().find(name=name, version=version)
        except NotFoundError as error:
            if not name.startswith(("agent/", "peer/")):
                raise
            raise NotFoundError(f"{error}: give the name alone, and any --version") from None
        status = registry.status()
    card = MessageToDict(match.card)
    if json:
        facts = {field.name: getattr(match, field.name) for field in fields(match)}
        output.print_json(facts | {"card": card})
    else:
        output.fields(
            {
                "Name": match.name,
                "Version": match.version,
                "Description": match.card.description,
                "Fingerprint": match.fingerprint,
                "Revision": match.revision,
            }
        )
        show_card(card)
    if match.stale:
        cause = f": {status.error}" if status.error else "."
        output.note(
            f"This may be out of date. It was signed {words.span(status.age or 0)} ago{cause}"
        )

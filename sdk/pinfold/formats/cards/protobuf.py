"""A card as the official SDK's type."""

from typing import TYPE_CHECKING

from pinfold.formats.canonical import Json
from pinfold.formats.cards import model
from pinfold.formats.cards.card import Card

if TYPE_CHECKING:
    from a2a.types import AgentCard


def to_agent_card(card: Card) -> "AgentCard":
    """A new message, with the signatures, so that the official verifier accepts it too."""
    from a2a.types import AgentCard  # takes longer to load than all of Pinfold

    # The constructor runs in C, several times faster than protobuf's JSON parser.
    arguments = _arguments(card.content, model.AgentCard)
    return AgentCard(**arguments, signatures=card.document.get("signatures"))


def _arguments(value: Json, message: type[model.Message]) -> Json:
    known, arguments = model.fields(message), {}
    for name, member in value.items():
        field = known[name]
        if not field.is_message:
            arguments[field.proto_name] = member
        elif field.container is list:
            arguments[field.proto_name] = [_arguments(item, field.item) for item in member]
        elif field.container is dict:
            arguments[field.proto_name] = {k: _arguments(v, field.item) for k, v in member.items()}
        else:
            arguments[field.proto_name] = _arguments(member, field.item)
    return arguments

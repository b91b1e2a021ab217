"""The forms of a card that signers sign.

Some sign the card as it is. The specification leaves out unknown fields and default values, and
the official SDKs also leave out everything that is empty.
"""

from contextlib import suppress
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, canonical, check_depth
from pinfold.formats.cards.convert import convert_card
from pinfold.formats.cards.model import AgentCard, Field, Message, fields
from pinfold.formats.cards.report import camel

_EMPTY: tuple[Any, ...] = (None, "", [], {})


def signable_forms(card: Json) -> dict[bytes, Json]:
    """Each payload that another signer may have made of this card, and what it holds."""
    check_depth(card, "the card")
    candidates = [card, specification_form(card), sdk_form(card)]
    with suppress(InvalidInputError):  # the Python SDK converts an older card before it signs
        candidates.append(sdk_form(convert_card(card)[0]))
    forms: dict[bytes, Json] = {}
    for form in candidates:
        forms.setdefault(canonical(form), form)
    return forms


def specification_form(card: Json, message: type[Message] = AgentCard) -> Json:
    known, form, seen = fields(message), {}, set()
    for key, value in card.items():
        field = known.get(key) or known.get(camel(key))
        if field is None:
            continue
        if field.name in seen:
            raise InvalidInputError(f"the card's field {field.name} is spelled twice")
        seen.add(field.name)
        is_default = value is False or value in _EMPTY
        if value is not None and (field.required or field.has_presence or not is_default):
            form[field.name] = _nested(value, field) if field.is_message else value
    return form


def _nested(value: Any, field: Field) -> Any:
    def one(item: Any) -> Any:
        return specification_form(item, field.item) if isinstance(item, dict) else item

    if field.container is list and isinstance(value, list):
        return [one(item) for item in value]
    if field.container is dict and isinstance(value, dict):
        return {key: one(item) for key, item in value.items()}
    return one(value)


def sdk_form(card: Json) -> Json:
    form: Json = _without_empty(specification_form(card))
    return form


def may_differ_from_sdk_form(data: bytes) -> bool:
    """For a 1.0 card's canonical bytes. Most have nothing to leave out, which saves the walk."""
    return any(mark in data for mark in (b'""', b"[]", b"{}", b"null", b'equired":false'))


def _without_empty(value: Any) -> Any:
    if type(value) is dict:
        return {
            key: kept
            for key, member in value.items()
            if (kept := member if type(member) is str else _without_empty(member))
            or kept not in _EMPTY
        }
    if type(value) is list:
        return [
            kept
            for item in value
            if (kept := item if type(item) is str else _without_empty(item)) or kept not in _EMPTY
        ]
    return value

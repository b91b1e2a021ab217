"""The forms of a card that signers sign.

Some sign the card as it is. The specification leaves out unknown fields and default values, and
the official SDKs also leave out everything that is empty.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, canonical, check_depth
from pinfold.formats.cards.convert import convert_card
from pinfold.formats.cards.model import AgentCard, Field, Message, fields
from pinfold.formats.cards.report import at, camel

_EMPTY: tuple[Any, ...] = (None, "", [], {})


class Forms:
    """Each payload that another signer may have made of a card, with what that payload holds.

    They are made on demand, because a card that we serve is already in the form that was signed.
    """

    def __init__(self, card: Json) -> None:
        self._made: dict[bytes, Json] = {}
        self._unmade = _candidates(card)

    def __iter__(self) -> Iterator[tuple[bytes, Json]]:
        yield from self._made.items()
        for form in self._unmade:
            if self._made.setdefault(payload := canonical(form), form) is form:
                yield payload, form


def _candidates(card: Json) -> Iterator[Json]:
    yield card
    check_depth(card, "the card")
    specified = specification_form(card)
    yield _without_empty(specified)
    yield specified
    with suppress(InvalidInputError):  # the Python SDK converts an older card before it signs
        yield sdk_form(convert_card(card)[0])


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


def left_out(written: Any, covered: Any, path: str = "") -> Iterator[str]:
    """The places in a card that its signed form lacks."""
    if isinstance(written, dict) and isinstance(covered, dict):
        for name, value in written.items():
            if (kept := covered.get(name, covered.get(camel(name)))) is not None:
                yield from left_out(value, kept, at(path, name))
            elif value:
                yield at(path, name)
    elif isinstance(written, list) and isinstance(covered, list) and len(written) == len(covered):
        for place, (item, kept) in enumerate(zip(written, covered, strict=True)):
            yield from left_out(item, kept, at(path, place))
    elif written != covered:
        yield f"part of {path}"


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

"""JSON and YAML as people save them, read strictly."""

import json
from typing import Any, NamedTuple

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import parse_json_values
from pinfold.formats.limits import check_size


class Located(NamedTuple):
    documents: list[Any]
    lines: dict[int, int]  # by `id()`: the line on which a YAML mapping near the top begins


def locate_documents(data: bytes, *, limit: int, what: str) -> Located:
    """Text that opens with a bracket is JSON or JSON Lines, and any other text is YAML."""
    check_size(len(data), limit, what)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{what} is not UTF-8 text (line {line}): save it as UTF-8"
        ) from None
    if text.lstrip().startswith(("{", "[")):
        return Located(parse_json_values(text, what), {})

    from pinfold.formats.strict_yaml import parse_yaml  # slow to import, and seldom needed

    return Located(*parse_yaml(text, limit=limit, what=what))


def parse_documents(data: bytes, *, limit: int, what: str) -> list[Any]:
    return locate_documents(data, limit=limit, what=what).documents


def parse_document(data: bytes, *, limit: int, what: str) -> Any:
    documents = parse_documents(data, limit=limit, what=what)
    if not documents:
        raise InvalidInputError(f"{what} is empty")
    if len(documents) > 1:
        raise InvalidInputError(f"{what} holds {len(documents)} documents, where one is expected")
    return documents[0]

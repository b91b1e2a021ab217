"""JSON and YAML as people save them, read strictly."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import webencodings

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.canonical import parse_json_values
from pinfold.formats.limits import check_size

_SLIPS = {
    r"^```": "a Markdown code fence",
    r"^[ \t]*/[/*]": "a comment of a kind that neither JSON nor YAML has",
    r",\s*[]}]": "a comma before a closing bracket, which JSON does not allow",
    r"^ *\t+(?:- |\w+:)": "a tab, where YAML needs spaces",
    r":\xa0|^ *\xa0": "a no-break space, where a plain one is needed",
}


class Located(NamedTuple):
    documents: list[Any]
    lines: dict[int, int]  # by `id()`: the line on which a YAML mapping near the top begins


def text_of(data: bytes, what: str) -> str:
    """UTF-8, or the UTF-16 that a byte order mark announces, as Windows saves it."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{what} is not UTF-8 text (line {line}): save it as UTF-8"
        ) from None
    return text


def locate_documents(data: bytes, *, limit: int, what: str) -> Located:
    """Text that opens with a bracket is JSON or JSON Lines, and any other text is YAML."""
    check_size(len(data), limit, what)
    text = text_of(data, what)
    try:
        return _parse(text, limit, what)
    except LimitError:
        raise
    except InvalidInputError as error:
        raise InvalidInputError(error.summary, _slips(text)) from None


def _parse(text: str, limit: int, what: str) -> Located:
    if text.lstrip().startswith(("{", "[")):
        return Located(parse_json_values(text, what), {})

    from pinfold.formats.strict_yaml import parse_yaml  # slow to import, and seldom needed

    return Located(*parse_yaml(text, limit=limit, what=what))


def _slips(text: str) -> Iterator[str]:
    """The usual causes of a syntax error, which parsers describe only by their effect."""
    for pattern, slip in _SLIPS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            yield f"Line {line} seems to have {slip}."


def parse_documents(data: bytes, *, limit: int, what: str) -> list[Any]:
    return locate_documents(data, limit=limit, what=what).documents


def parse_document(data: bytes, *, limit: int, what: str) -> Any:
    documents = parse_documents(data, limit=limit, what=what)
    if not documents:
        raise InvalidInputError(f"{what} is empty")
    if len(documents) > 1:
        raise InvalidInputError(f"{what} holds {len(documents)} documents, where one is expected")
    return documents[0]

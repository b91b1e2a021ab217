"""The files that commands read, where `-` is standard input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.files import parse_document
from pinfold.formats.limits import check_size


def name_of(file: Path) -> str:
    return "standard input" if str(file) == "-" else str(file).encode(errors="replace").decode()


def read_input(file: Path, limit: int) -> bytes:
    """An endless one is refused at the limit."""
    if str(file) == "-":
        data = sys.stdin.buffer.read(limit + 1)
    else:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    check_size(len(data), limit, name_of(file))
    return data


def read_document(file: Path, limit: int) -> Any:
    return parse_document(read_input(file, limit), limit=limit, what=name_of(file))


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Say in which file bad input was found."""
    try:
        yield
    except InvalidInputError as error:
        raise type(error)(f"{source}: {error.summary}", error.problems) from None

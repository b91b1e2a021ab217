"""Other people's text as HTML in which nothing is hidden and nothing acts. Pure."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

import msgspec
from markupsafe import Markup, escape

from pinfold.formats.api import Difference
from pinfold.formats.limits import KIB
from pinfold.formats.visible import visible

COMPARED_WORDS = 150  # matching is cubic at worst, so a longer change is marked as one stretch
COMPARED_CHANGES = 40
MARKS = 50  # in one text; the rest are still spelled out
LAID_OUT_LENGTH = 64 * KIB
LAID_OUT_GROWTH = 5  # indenting what is deeply nested could make it hundreds of times longer

_SPELLED = r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
_SPELLED_RUN = re.compile(f"(?:{_SPELLED})+")
_WORD = re.compile(rf"{_SPELLED}|\w+|\s+|.")
_SHORT_CONTAINER = re.compile(r"([\[{])\n((?: *[^\s\]}][^\n]{0,60}(?<![\[{])\n){1,3}) *([\]}])")


class Change(NamedTuple):
    path: str
    risk: str | None
    before: Markup | None
    after: Markup | None


def prose(text: object) -> Markup:
    """With its line breaks kept, and its invisible characters spelled out and marked."""
    return _marked("\n".join(map(visible, str(text).split("\n"))))


def ticked(text: str) -> Markup:
    """One of our own docstrings, with `code` as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def json_text(value: object) -> str:
    return laid_out(msgspec.json.encode(value).decode())


def laid_out(text: str) -> str:
    """JSON over several lines, and anything else as it is. Only the spacing changes."""
    if not text.startswith(("{", "[")) or len(text) > LAID_OUT_LENGTH:
        return text
    try:
        lines = msgspec.json.format(text, indent=2)
    except (ValueError, RecursionError):
        return text
    fits = len(lines) <= LAID_OUT_GROWTH * len(text)
    return _SHORT_CONTAINER.sub(_on_one_line, lines) if fits else text


def compared(differences: Iterable[Difference]) -> Iterator[Change]:
    """With the words that differ marked."""
    for number, each in enumerate(differences):
        old, new = (None if side is None else laid_out(side) for side in (each.before, each.after))
        if old is None or new is None:
            before, after = (None if side is None else _marked(side) for side in (old, new))
        else:
            before, after = _side_by_side(old, new, closely=number < COMPARED_CHANGES)
        yield Change(each.path, each.risk, before, after)


def _side_by_side(old: str, new: str, *, closely: bool) -> tuple[Markup, Markup]:
    before, after = [], []
    for went, came in _stretches(_WORD.findall(old), _WORD.findall(new), closely):
        before.append(_stretch(went, "del" if went != came else None))
        after.append(_stretch(came, "ins" if went != came else None))
    return Markup().join(before), Markup().join(after)


def _stretches(old: list[str], new: list[str], closely: bool) -> Iterator[tuple[str, str]]:
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    went, came = old[start : len(old) - end], new[start : len(new) - end]
    yield ("".join(old[:start]),) * 2
    if closely and max(len(went), len(came)) <= COMPARED_WORDS:
        matcher = SequenceMatcher(str.isspace, went, came, autojunk=False)
        for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            yield "".join(went[old_from:old_to]), "".join(came[new_from:new_to])
    else:
        yield "".join(went), "".join(came)
    yield ("".join(old[len(old) - end :]),) * 2


def _shared(first: list[str], second: list[str]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _stretch(text: str, tag: str | None) -> Markup:
    return Markup(f"<{tag}>{_marked(text)}</{tag}>") if text and tag else _marked(text)


def _marked(text: str) -> Markup:
    mark = r'<mark title="Invisible characters, spelled out">\g<0></mark>'
    return Markup(_SPELLED_RUN.sub(mark, str(escape(text)), count=MARKS))


def _on_one_line(container: re.Match[str]) -> str:
    members = " ".join(line.strip() for line in container[2].split("\n")[:-1])
    return f"{container[1]}{members}{container[3]}" if len(members) <= 72 else container[0]

"""Names for tools that every model API accepts."""

import hashlib
import re

_LONGEST = 64
_HASH_DIGITS = 12
_SAFE = re.compile(rf"[A-Za-z][A-Za-z0-9_-]{{0,{_LONGEST - 1}}}")
_MARKED = re.compile(rf"-[0-9a-f]{{{_HASH_DIGITS}}}$")


def model_name(route: str, tool: str) -> str:
    """`route__tool`; where that is unsafe, too long or ambiguous, a shorter form with a hash.

    It depends on no other tool, so a name in a saved conversation keeps its meaning.
    """
    name = f"{route}__{tool}"
    if _SAFE.fullmatch(name) and name.index("__") == len(route) and not _MARKED.search(name):
        return name
    mark = hashlib.sha256(f"{route}/{tool}".encode()).hexdigest()[:_HASH_DIGITS]
    room = _LONGEST - _HASH_DIGITS - 1
    # A long route gives way first, since the tool's name tells a model more.
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", f"{route[: max(16, room - len(tool) - 2)]}__{tool}")
    return f"{(stem if stem[0].isalpha() else f'_{stem}')[:room]}-{mark}"

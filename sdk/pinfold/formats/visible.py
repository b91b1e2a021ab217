"""Somebody else's text, made safe to read: nothing in it is hidden, and nothing acts."""

import re

# Unicode calls these printable, yet they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    r"""Spell out control, bidirectional and invisible characters, as `\n`, `\x1b` or `\u202e`."""
    if _shows(text):
        return text
    return text.translate({ord(c): ascii(c)[1:-1] for c in set(text) if not _shows(c)})


def _shows(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)

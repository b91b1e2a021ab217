"""Names, name patterns, and references to entries."""

import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NamedTuple, cast, get_args

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import described

Kind = Literal["agent", "route", "peer"]

SLUG = "[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
DIGEST = "sha256:[0-9a-f]{64}"

Slug = Annotated[
    str,
    described(
        SLUG,
        "up to 63 letters, digits, `.`, `_` and `-`, starting with a letter or a digit",
    ),
]
Digest = Annotated[str, described(DIGEST, "`sha256:` and 64 hexadecimal digits")]
Text = Annotated[str, described(r"[^\x00-\x1f\x7f]+", "text on one line", max_length=256)]
Url = Annotated[
    str, described(r"https?://[^\x00-\x20\x7f]+", "an http or https URL", max_length=2048)
]
Scope = Annotated[  # RFC 6749, section 3.3
    str, described(r"[!#-\[\]-~]{1,128}", "a scope: ASCII without spaces, quotes or backslashes")
]


def fold(name: str) -> str:
    """The form in which two names that differ only in case or Unicode form are equal."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def permits(patterns: Iterable[str], name: str) -> bool:
    """Whether a pattern matches. `*` stands for any text; every other character is itself."""
    return any(fnmatchcase(name, p.replace("[", "[[]").replace("?", "[?]")) for p in patterns)


class Ref(NamedTuple):
    """`kind/name@version`. A name may hold `/` and `@`; a version holds neither."""

    kind: Kind
    name: str
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}" + (f"@{self.version}" if self.version else "")

    @classmethod
    def readings(cls, text: str) -> list["Ref"]:
        """What the text can mean, likeliest first: `agent/a@b` may be version b, or name a@b."""
        kind, _, rest = text.partition("/")
        if kind not in get_args(Kind) or not rest:
            raise InvalidInputError(
                f"{text!r} is not a reference: write kind/name@version, such as "
                "agent/trip-planner@1.0.0 or route/bookings@1, or a digest"
            )
        whole = cls(cast(Kind, kind), rest)
        name, _, version = rest.rpartition("@")
        return [cls(whole.kind, name, version), whole] if name and version else [whole]

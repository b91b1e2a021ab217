"""Names, name patterns, and references to entries."""

import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NamedTuple, cast, get_args

from msgspec import Meta

from pinfold.errors import InvalidInputError

Kind = Literal["agent", "route", "peer"]

# `$` also matches before a final newline, hence the look-ahead.
Slug = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$(?!\n)")]
Digest = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}$(?!\n)")]
Text = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f]+$(?!\n)")]
Url = Annotated[str, Meta(max_length=2048, pattern=r"^https?://[^\x00-\x20\x7f]+$(?!\n)")]
Scope = Annotated[str, Meta(pattern=r"^[!#-\[\]-~]{1,128}$(?!\n)")]  # RFC 6749, section 3.3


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

"""A pin as a string. It names a revision and a narrowing, and neither proves nor grants a thing."""

import base64
import zlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import base64url
from pinfold.formats.limits import MIB, check_size

PREFIX = "pin1_"
EXPORT_BYTES = 4 * MIB


class Exported(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    revision_hash: Annotated[bytes, Meta(min_length=32, max_length=32)]
    pinned_at: Annotated[float, Meta(ge=0, le=2**53)]
    agents: list[str] | None
    routes: list[str] | None

    @property
    def revision(self) -> str:
        return f"sha256:{self.revision_hash.hex()}"

    def __str__(self) -> str:
        data = msgspec.msgpack.encode(self)
        return PREFIX + base64url(data + _checksum(data))

    @classmethod
    def parse(cls, text: str) -> "Exported":
        if isinstance(text, str) and text.strip().startswith(PREFIX):
            check_size(len(text), EXPORT_BYTES, "the exported pin")
            try:
                data = base64.urlsafe_b64decode(text.strip().removeprefix(PREFIX) + "==")
                if _checksum(data[:-4]) == data[-4:]:
                    return msgspec.msgpack.decode(data[:-4], type=cls)
            except (ValueError, RecursionError):
                pass
        raise InvalidInputError("this is not a string from `Pin.export`, or it was damaged")


def _checksum(data: bytes) -> bytes:
    """Against accidents only: a damaged string must not quietly name other agents."""
    return zlib.crc32(data).to_bytes(4)

"""The stated limits on input."""

from pinfold.errors import LimitError

KIB = 1024
MIB = 1024 * KIB

CARD_BYTES = 256 * KIB
ROUTE_BYTES = 2 * MIB
ROUTE_TOOLS = 1_000
JSON_DEPTH = 64
APPLY_BYTES = 64 * MIB
TOOL_CALL_BYTES = 4 * MIB
SERVED_ENTRIES = 100_000
UPDATE_BYTES = 256 * MIB


def size_text(limit: int) -> str:
    return f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise LimitError(f"{what} is larger than the limit of {size_text(limit)}")

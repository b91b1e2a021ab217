"""What a fault run records. Times are seconds on one monotonic clock."""

from typing import Literal

from msgspec import Struct


class Change(Struct):
    """A submission or a decision, sent again and again until the registry answers it."""

    writer: str
    action: Literal["submit", "approve", "withdraw", "revoke"]
    entry: str  # kind/name@version
    began: float
    acknowledged: bool = False
    revision: int | None = None  # by which it is in force, as the acknowledgement says
    attempts: int = 0


class Sighting(Struct):
    """One question about one entry, put to an agent's pin or to a gateway."""

    observer: str
    way: Literal["lookup", "call", "gateway"]  # a call goes from a pin through a gateway
    entry: str
    outcome: str  # served, absent, revoked, retry (the tool did not run), or an error's text
    revision: int  # that the observer held just before
    began: float
    ended: float
    run: int | None = None
    pinned: int | None = None  # the run's revision


class Ending(Struct):
    """How things stood after healing."""

    revision: int = 0
    held: dict[str, int] = {}  # each observer's revision
    states: dict[str, str] = {}
    audited: list[tuple[str, str]] = []  # action and entry
    audit_problem: str | None = None
    outbox: int = 0
    pushed: bool = False  # whether a last change reached the gateways through NATS alone
    tools_run: list[str] = []  # by the upstream's own account
    seconds: float = 0  # that it took to converge


class History(Struct):
    faults: list[tuple[float, str, str]] = []  # when, what and to whom
    changes: list[Change] = []
    sightings: list[Sighting] = []
    starts: list[tuple[str, str | None]] = []  # an agent that opened its cache, and any error
    crashes: list[str] = []  # processes that ended by themselves, or logged a traceback
    ending: Ending | None = None

"""The bodies of the registry's REST API."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from pinfold.formats.canonical import Json
from pinfold.formats.entries import Document, Labels, RouteOptions, State
from pinfold.formats.limits import SERVED_ENTRIES
from pinfold.formats.names import Digest, Kind, Scope, Slug, Text, Url

T = TypeVar("T")

Role = Literal["admin", "publisher", "approver", "runtime", "gateway"]
Action = Literal["approve", "reject", "withdraw", "revoke", "rollback"]
Risk = Literal["endpoint", "security", "scopes", "new tool", "tool text"]
Reason = Annotated[str, Meta(max_length=2_000, pattern=r"^[^\x00]*$")]
Patterns = Annotated[tuple[Text, ...], Meta(min_length=1, max_length=100)]
RefText = Annotated[str, Meta(max_length=600, pattern=r"^[^\x00]*$")]
Step = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class Problem(Struct, frozen=True):
    """An error, as RFC 9457 has it. `type` is `urn:pinfold:` and the name of our error class."""

    type: str
    title: str
    status: int
    detail: str
    problems: list[str] = []


class Page(Struct, Generic[T], frozen=True):
    items: list[T]
    next: str | None = None


class Entry(Struct, frozen=True, kw_only=True):
    kind: Kind
    name: str
    version: str
    digest: str
    state: State
    step: int  # how many times the state has changed
    description: str
    labels: dict[str, str]
    signers: list[str]
    expires_at: datetime | None  # when an agent's last signature expires
    uncovered: list[str]  # places in the card that no signature covers, and that are not served
    submitted_by: str
    submitted_at: datetime
    approvals: list[str]  # who has approved it since its state last changed
    drains_until: datetime | None
    suspended: list[str]  # tools that no longer match their approved schemas
    probe_error: str | None


class EntryDetail(Entry, frozen=True, kw_only=True):
    content: Json  # the signed card, or a RouteSpec or PeerSpec


class ToolChoice(Document, frozen=True, omit_defaults=True):
    name: Text
    description: str | None = None  # replaces the server's
    scopes: tuple[Scope, ...] = ()


class RouteSubmission(RouteOptions, frozen=True, kw_only=True):
    """Without `definitions`, the registry asks the upstream for them and for `instructions`."""

    name: Slug
    tools: tuple[Text | ToolChoice, ...] = ()
    all_tools: bool = False
    definitions: list[Json] | None = None
    instructions: str | None = None
    own_instructions: bool = False  # with `definitions`: they are not the server's


class PeerSubmission(Document, frozen=True, kw_only=True, omit_defaults=True):
    """Without `card`, the registry fetches it from `url`."""

    url: Url
    fingerprint: Digest | None = None  # expected, of the card or of its signing key
    key: Json | None = None  # a public JWK that must have signed the card
    card: Json | None = None


class Decision(Document, frozen=True, omit_defaults=True):
    """With `step`, the decision holds only if the entry's state has not changed since."""

    reason: Reason | None = None
    step: Step | None = None


class Target(Document, frozen=True, omit_defaults=True):
    ref: RefText
    step: Step | None = None


class Decisions(Document, frozen=True, omit_defaults=True):
    action: Action
    targets: Annotated[list[Target], Meta(min_length=1, max_length=SERVED_ENTRIES)]
    reason: Reason | None = None


class Decided(Struct, frozen=True):
    items: list[Entry]
    revision: int  # from which the decisions are in force
    replaced: list[Entry] = []  # other versions that an approval withdrew or rejected


class Lookup(Document, frozen=True):
    """A reference without a version stands for every version of that name, newest first."""

    refs: Annotated[list[RefText], Meta(min_length=1, max_length=SERVED_ENTRIES)]


class Difference(Struct, frozen=True):
    """`before` and `after` are for display: invisible characters are spelled out."""

    path: str
    risk: Risk | None
    before: str | None
    after: str | None


class Diff(Struct, frozen=True):
    entry: Entry
    against: Entry | None
    changes: list[Difference]  # the risky ones first


class KeySubmission(Document, frozen=True):
    jwk: Json
    names: Patterns


class DeclaredKey(KeySubmission, frozen=True):
    """A key in a batch. One that is `retired` signs nothing new after that batch."""

    retired: bool = False


class PublisherKey(Struct, frozen=True):
    id: str
    jwk: Json
    names: list[str]
    state: Literal["active", "retired", "revoked"]
    added_by: str
    added_at: datetime


class KeyRevocation(Document, frozen=True, omit_defaults=True):
    reason: Reason | None = None
    dry_run: bool = False


class KeyRevoked(Struct, frozen=True):
    key: PublisherKey
    stopped: list[Entry]  # those that were approved
    withdrawn: list[Entry]  # those that only pinned runs could still use


class TokenRequest(Document, frozen=True, omit_defaults=True):
    name: Slug
    role: Literal["admin", "publisher", "approver", "runtime"]
    scopes: Annotated[tuple[Scope, ...], Meta(max_length=100)] = ()
    names: Patterns = ("*",)
    expires_in: Annotated[int, Meta(ge=1, le=10**9, description="Seconds")] | None = None


class Token(Struct, frozen=True, kw_only=True):
    name: str
    role: Role
    scopes: list[str]
    names: list[str]
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewToken(Token, frozen=True, kw_only=True):
    token: str


class Identity(Struct, frozen=True):
    """Who is acting."""

    tenant: str
    name: str  # a token's name, `issuer#subject` for a JWT, or `pinfold:job`
    role: Role
    names: tuple[str, ...] = ("*",)
    issued_by: str | None = None  # who made the token


class GatewayRequest(Document, frozen=True, omit_defaults=True):
    name: Slug
    url: Url
    selector: Labels = {}


class Report(Document, frozen=True, kw_only=True):
    """What one gateway instance serves. It reports each change, and at least every 10 seconds."""

    instance: Text
    kind: Slug
    revision: Annotated[int, Meta(ge=0, le=2**53)]
    error: Reason | None = None  # what stopped it from applying a later revision
    refused: dict[Text, Reason] = {}  # `name@version` of each route it could not apply, and why
    leaving: bool = False


class Instance(Struct, frozen=True):
    name: str
    kind: str
    revision: int
    lag: int  # revisions behind
    error: str | None
    refused: dict[str, str]
    seen_at: datetime


class Gateway(Struct, frozen=True):
    name: str
    url: str
    selector: dict[str, str]
    instances: list[Instance]


class NewGateway(Gateway, frozen=True):
    token: str


class Status(Struct, frozen=True, kw_only=True):
    tenant: str
    trust_root: str
    epoch: int
    revision: int
    forked: bool
    now: datetime
    pending: int
    drifted: int  # approved entries whose upstream has changed
    failing_probes: int
    expired: int  # approved cards whose signatures have expired
    expiring: int  # and those whose signatures expire within seven days
    outbox: int  # events not yet published
    oldest_event_at: datetime | None
    gateways: list[Gateway]


class AuditRecord(Struct, frozen=True, kw_only=True):
    number: int
    at: datetime
    actor: str
    issued_by: str | None
    action: str
    subject: str
    digest: str | None
    reason: str | None
    detail: Json
    hash: str  # covers this record and, through the hash before it, all earlier ones


class AuditCheck(Struct, frozen=True):
    records: int
    hash: str
    problem: str | None


class Resource(Document, frozen=True):
    """One item of a batch. `body` is what `POST /v1/{kind}s` takes; a key may be `retired`."""

    kind: Literal["key", "agent", "route", "peer"]
    body: Json
    source: RefText = ""  # the file and the place, for errors


class Batch(Document, frozen=True, omit_defaults=True):
    resources: Annotated[list[Resource], Meta(max_length=SERVED_ENTRIES)]
    dry_run: bool = False
    prune: bool = False


class Planned(Struct, frozen=True):
    action: Literal["submit", "add", "update", "withdraw", "unchanged"]
    kind: Literal["key", "agent", "route", "peer"]
    name: str
    version: str | None = None
    digest: str | None = None
    state: str | None = None
    uncovered: list[str] = []


class Applied(Struct, frozen=True):
    items: list[Planned]
    dry_run: bool

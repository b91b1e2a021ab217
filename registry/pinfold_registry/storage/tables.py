"""The tables. Times are seconds since 1970, as in the signed documents."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(referred_table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _tenant(*, primary_key: bool = True) -> Column[str]:
    owner = ForeignKey("tenants.name")
    return Column("tenant", Text, owner, primary_key=primary_key, nullable=False)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(
        name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where)
    )


roots = Table(
    "roots",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("envelope", LargeBinary),
)

# Every write locks its tenant's row, so the counters here have no gaps and follow commit order.
tenants = Table(
    "tenants",
    metadata,
    Column("name", Text, primary_key=True),
    _required("policy", LargeBinary),
    Column("head", LargeBinary),
    _required("forked", Boolean),
    _required("entries", BigInteger),
    _required("served", BigInteger),
    _required("audit_records", BigInteger),
    _required("audit_hash", Text),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    _tenant(primary_key=False),
    _required("name", Text),
    _required("role", Text),
    _required("scopes", JSON),
    _required("names", JSON),
    _required("created_by", Text),
    _required("created_at", Double),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    _partial("ix_tokens_live_name", "tenant", "name", where="revoked_at IS NULL", unique=True),
)

# The console's sessions and one-time links. See `web.console.sessions.Proof`.
sessions = Table(
    "sessions",
    metadata,
    Column("hash", Text, primary_key=True),
    _required("kind", Text),
    Column("token_hash", Text),
    Column("provider", Text),
    Column("claims", JSON),
    _required("expires_at", Double),
    Index("ix_sessions_expiry", "expires_at"),
)

publisher_keys = Table(
    "publisher_keys",
    metadata,
    _tenant(),
    Column("id", Text, primary_key=True),
    _required("jwk", JSON),
    _required("names", JSON),
    _required("state", Text),
    _required("added_by", Text),
    _required("added_at", Double),
)

gateways = Table(
    "gateways",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    _required("url", Text),
    _required("selector", JSON),
)

instances = Table(
    "instances",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("gateway", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    _required("kind", Text),
    _required("revision", BigInteger),
    Column("error", Text),
    _required("refused", JSON),
    _required("seen_at", Double),
    ForeignKeyConstraint(
        ["tenant", "gateway"], ["gateways.tenant", "gateways.name"], ondelete="CASCADE"
    ),
)

# A range, which PostgreSQL takes to be rare. For `> 0` it would expect many, and read every entry.
SUSPENDED = "json_array_length(suspended) BETWEEN 1 AND 1000000"
# A query must repeat this word for word to use its index.
TROUBLED = f"(drift IS NOT NULL OR probe_error IS NOT NULL OR {SUSPENDED})"

# The columns are explained at `entries.lifecycle.Version`.
entries = Table(
    "entries",
    metadata,
    _tenant(),
    Column("digest", Text, primary_key=True),
    _required("number", BigInteger),
    _required("family", Text),
    _required("kind", Text),
    _required("name", Text),
    _required("version", Text),
    _required("content_hash", Text),
    _required("description", Text),
    _required("labels", JSON),
    _required("signers", JSON),
    _required("expiries", JSON),
    Column("expires_at", Double),
    _required("uncovered", JSON),
    _required("submitted_by", Text),
    _required("submitted_at", Double),
    _required("state", Text),
    _required("step", Integer),
    _required("approvals", JSON),
    _required("turn", Integer),
    Column("decided_by", Text),
    Column("cause", Text),
    Column("drains_until", Double),
    _required("suspended", JSON),
    _required("reworded", JSON),
    Column("drift", Text),
    Column("probe_error", Text),
    # Not the other way round: on a new database, PostgreSQL would check that by a wrong index.
    ForeignKeyConstraint(["tenant", "digest"], ["contents.tenant", "contents.digest"]),
    UniqueConstraint("tenant", "number"),
    UniqueConstraint("tenant", "family", "version"),
    Index("ix_entries_kind", "tenant", "kind", "number"),
    Index("ix_entries_state", "tenant", "state", "number"),
    _partial("ix_entries_troubled", "tenant", "state", "number", where=TROUBLED),
    _partial(
        "ix_entries_expiring", "tenant", "state", "expires_at", where="expires_at IS NOT NULL"
    ),
    _partial("ix_entries_draining", "tenant", "drains_until", where="drains_until IS NOT NULL"),
    _partial(
        "ix_entries_one_current",
        "tenant",
        "family",
        where="state = 'approved' AND kind <> 'agent'",
        unique=True,
    ),
    CheckConstraint(
        "state IN ('pending', 'approved', 'rejected', 'withdrawn', 'revoked')",
        name="ck_entries_state",
    ),
)

# Apart from `entries`, so that lists and decisions never move the large values.
contents = Table(
    "contents",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    _required("words", Text),
    _required("body", LargeBinary),
)

# Version numbers that were given out in history that a restore lost.
spent_versions = Table(
    "spent_versions",
    metadata,
    _tenant(),
    Column("family", Text, primary_key=True),
    _required("version", BigInteger),
)

revisions = Table(
    "revisions",
    metadata,
    _tenant(),
    Column("revision", BigInteger, primary_key=True),
    _required("id", Text),
    _required("head", LargeBinary),
    _required("created_at", Double),
    UniqueConstraint("tenant", "id"),
)

views = Table(
    "views",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    _required("shard_hashes", LargeBinary),
)

# A record belongs to the revisions from `since` up to, and not including, `until`.
records = Table(
    "records",
    metadata,
    _tenant(),
    Column("view", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("since", BigInteger, primary_key=True),
    Column("until", BigInteger),
    _required("shard", Integer),
    _required("hash", LargeBinary),
    _required("body", LargeBinary),
    _partial("ix_records_live", "tenant", "view", "shard", "key", "hash", where="until IS NULL"),
    Index("ix_records_since", "tenant", "since"),
    _partial("ix_records_until", "tenant", "until", where="until IS NOT NULL"),
)

audit = Table(
    "audit",
    metadata,
    _tenant(),
    Column("number", BigInteger, primary_key=True),
    _required("at", Double),
    _required("actor", Text),
    Column("issued_by", Text),
    _required("action", Text),
    _required("subject", Text),
    Column("digest", Text),
    Column("reason", Text),
    _required("detail", JSON),
    _required("hash", Text),
    Index("ix_audit_digest", "tenant", "digest", "number"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    _tenant(primary_key=False),
    _required("created_at", Double),
    _required("payload", LargeBinary),
    Index("ix_outbox_tenant", "tenant", "id"),
    sqlite_autoincrement=True,  # an id is never used again, so a late relay deletes nothing new
)

"""After a restore: the policy, keys, gateways and tokens, as the gateways last had them."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import select

from pinfold.errors import PinfoldError
from pinfold.formats.api import GatewayRequest, KeySubmission
from pinfold.formats.policy import Policy
from pinfold.formats.records import (
    GATEWAYS,
    POLICY,
    CallerRecord,
    GatewayRecord,
    KeyRecord,
    gateway_key,
    read,
    readable,
    revocation_key,
)
from pinfold.formats.views import Record, subject_of
from pinfold_registry.access.gateways import TOKEN_PREFIX, remove_gateway, set_gateway
from pinfold_registry.access.publishers import add_key
from pinfold_registry.access.tenants import set_policy
from pinfold_registry.access.tokens import add_token, live_hash
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.outbound.addresses import check_endpoint
from pinfold_registry.snapshots.evidence import (
    LostHistory,
    Views,
    describe,
)
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.tables import audit, tokens


def take_back_settings(
    commit: Commit, ours: Views, lost: LostHistory, revoked: set[str]
) -> Iterator[str]:
    """Or a restore would trust again an issuer, a network or a name that had been taken away."""
    later = select(audit.c.subject).filter_by(tenant=commit.tenant)
    newer = set(commit.connection.scalars(later.where(audit.c.at > lost.head.issued_at)))

    policy = lost.proven["gateway"].get(POLICY)
    if policy and read(policy, Policy) != commit.policy and "policy" not in newer:
        set_policy(commit, read(policy, Policy))
        yield str(describe(policy))
    changed = lost.proven["runtime"].changes_since(ours["runtime"])
    for record in (Record(key, body) for key, body in changed.items() if body):
        with suppress(PinfoldError):  # then it is listed as lost
            if record.key.startswith("key/") and subject_of(record.key) not in newer:
                key = read(record, KeyRecord)
                if revocation_key("key", key.id) not in revoked:
                    with open_ledger(commit) as ledger:
                        add_key(ledger, KeySubmission(key.jwk, key.names))
                    yield str(describe(record))
            elif subject_of(record.key) == GATEWAYS and ours["runtime"].get(record.key):
                gateway = read(record, GatewayRecord)
                if f"gateway/{gateway.name}" not in newer:
                    set_gateway(commit, GatewayRequest(gateway.name, gateway.url, gateway.selector))
                    yield f"the gateway {gateway.name}"


def readmit(commit: Commit, proven: Views, revoked: set[str]) -> Iterator[str]:
    """Tokens of agents and gateways: a signed view has their hashes, so they need no new ones."""
    known = set(commit.connection.scalars(select(tokens.c.hash).filter_by(tenant=commit.tenant)))
    admitters = {"caller": _admit_caller, "gateway-token": _admit_gateway}
    for record in proven["gateway"]:
        kind, _, digest = subject_of(record.key).partition("/")
        is_new = digest not in known and revocation_key("token", digest) not in revoked
        if kind in admitters and is_new:
            with suppress(PinfoldError):  # then it is listed as lost
                admitters[kind](commit, digest, record)
                yield str(describe(record))


def _admit_caller(commit: Commit, digest: str, record: Record) -> None:
    was = read(record, CallerRecord)
    scopes, names, until = was.scopes, was.names, was.expires_at
    add_token(commit, digest, was.name, "runtime", scopes=scopes, names=names, expires_at=until)


def _admit_gateway(commit: Commit, digest: str, record: Record) -> None:
    gateway = read(record, GatewayRecord)
    check_endpoint(gateway.url, commit.policy)  # first, so that a refusal leaves no token behind
    add_token(commit, digest, TOKEN_PREFIX + gateway.name, "gateway")
    set_gateway(commit, GatewayRequest(gateway.name, gateway.url, gateway.selector))


def remove_gateways_again(commit: Commit, ours: Views, theirs: Views) -> Iterator[str]:
    """Or agents would send their calls, and their tokens, to an address that was given up."""
    for gateway in readable(ours["runtime"].group(GATEWAYS), GatewayRecord):
        is_gone = not theirs["runtime"].get(gateway_key(gateway.name))
        if is_gone and not live_hash(commit, TOKEN_PREFIX + gateway.name):
            remove_gateway(commit, gateway.name)
            yield f"the removal of the gateway {gateway.name}"

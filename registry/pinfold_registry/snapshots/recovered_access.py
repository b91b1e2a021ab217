"""After a restore: the policy, keys, gateways and tokens, by what the gateways last had."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import select

from pinfold.errors import PinfoldError
from pinfold.formats.api import GatewayRequest, KeySubmission
from pinfold.formats.canonical import structure
from pinfold.formats.policy import Policy
from pinfold.formats.records import (
    GATEWAYS,
    POLICY,
    CallerRecord,
    GatewayRecord,
    KeyRecord,
    gateway_key,
    publisher_key,
    read,
    readable,
    revocation_key,
)
from pinfold.formats.served import gateways_of
from pinfold.formats.views import Record, subject_of
from pinfold_registry.access.gateways import TOKEN_PREFIX, remove_gateway, set_gateway
from pinfold_registry.access.narrowing import common_names, common_policy
from pinfold_registry.access.publishers import add_key, trusted_keys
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


def narrow_policy(commit: Commit, theirs: Views, lost: list[str]) -> Iterator[str]:
    """Or an issuer or a network that was removed would return. Nothing is ever widened."""
    with suppress(PinfoldError, ValueError):  # nothing proves that an event's policy is one
        for policy in readable(filter(None, [theirs["gateway"].get(POLICY)]), Policy):
            before = commit.policy
            after = set_policy(commit, common_policy(before, policy))
            for name in Policy.__struct_fields__:
                if getattr(after, name) != getattr(before, name):
                    yield f"the narrowing of the policy's {name}"
                if getattr(after, name) != getattr(policy, name):
                    lost.append(f"a change of the policy's {name}")


def narrow_keys(commit: Commit, theirs: Views, lost: list[str]) -> Iterator[str]:
    for key in trusted_keys(commit.connection, commit.tenant):
        for last in readable(
            filter(None, [theirs["runtime"].get(publisher_key(key.id))]), KeyRecord
        ):
            names = common_names(key.names, last.names)
            if set(names) != set(key.names):
                try:
                    submission = structure({"jwk": key.jwk, "names": names}, KeySubmission, "it")
                    with open_ledger(commit) as ledger:
                        add_key(ledger, submission)
                except PinfoldError:  # no name is left, or an approved card rests on one that went
                    names = tuple(key.names)
                else:
                    yield f"the narrowing of the publisher key {key.id}"
            if set(names) != set(last.names):
                now, then = ", ".join(names), ", ".join(last.names)
                lost.append(f"the names of the publisher key {key.id}: now {now}, and last {then}")


def move_gateways_again(commit: Commit, ours: Views, lost: LostHistory) -> Iterator[str]:
    later = select(audit.c.subject).filter_by(tenant=commit.tenant)
    newer = set(commit.connection.scalars(later.where(audit.c.at > lost.head.issued_at)))
    known = {gateway.name: gateway for gateway in gateways_of(ours["runtime"])}
    for last in gateways_of(lost.proven["runtime"]):
        if known.get(last.name, last) != last and f"gateway/{last.name}" not in newer:
            with suppress(PinfoldError):  # then it is listed as lost
                set_gateway(commit, GatewayRequest(last.name, last.url, last.selector))
                yield f"the gateway {last.name}"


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

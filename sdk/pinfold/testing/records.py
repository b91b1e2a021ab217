"""The records that a registry would serve for an entry, by key, for a `Publisher`."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from pinfold.formats import records
from pinfold.formats.canonical import Json
from pinfold.formats.cards import Card, read_card, sign_card, verify_card
from pinfold.formats.entries import RouteSpec, entry_digest
from pinfold.formats.keys import PublicKey, Signer


def agent_records(card: Json, *signers: Signer, expires: float | None = None) -> dict[str, Any]:
    for signer in signers:
        card = sign_card(card, signer, expires=expires)
    verified = verify_card(card, [signer.public_key for signer in signers], now=0)
    return _card_records("agent", verified.version, verified)


def peer_records(card: Json, version: str = "1") -> dict[str, Any]:
    return _card_records("peer", version, read_card(card))


def key_records(key: PublicKey, names: Iterable[str] = ("*",)) -> dict[str, Any]:
    return {records.publisher_key(key.id): records.KeyRecord(key.id, key.jwk, tuple(names))}


def gateway_records(name: str, url: str, **selector: str) -> dict[str, Any]:
    return {records.gateway_key(name): records.GatewayRecord(name, url, selector)}


def backend_record(
    name: str, spec: RouteSpec, version: str = "1", **state: Any
) -> records.BackendRecord:
    digest = entry_digest("route", name, version, msgspec.to_builtins(spec))
    return records.BackendRecord(name=name, version=version, digest=digest, spec=spec, **state)


def route_records(name: str, spec: RouteSpec, version: str = "1") -> dict[str, Any]:
    backend = backend_record(name, spec, version)
    made: dict[str, Any] = {records.route_key(name, version): records.RouteRecord.of(backend)}
    if spec.agent is not None:
        made[records.carrier_key(spec.agent, name)] = records.CarrierRecord(spec.agent, name)
    return made


def revoking(served: dict[str, Any]) -> dict[str, Any]:
    """The changes that revoke the entries and keys among these records."""
    changes: dict[str, Any] = {}
    for key, record in served.items():
        if isinstance(record, records.KeyRecord):
            revocation = records.Revocation(kind="key", name=record.id)
        elif isinstance(record, records.CardRecord | records.RouteRecord):
            revocation = records.Revocation(
                kind=record.kind if isinstance(record, records.CardRecord) else "route",
                name=record.name,
                version=record.version,
                digest=record.digest,
            )
        else:
            continue
        changes |= {key: None, revocation.key: revocation}
    return changes


def _card_records(kind: Literal["agent", "peer"], version: str, card: Card) -> dict[str, Any]:
    record = records.CardRecord(
        kind=kind,
        name=card.name,
        version=version,
        card_version=card.version,
        digest=entry_digest(kind, card.name, version, card.fingerprint),
        fingerprint=card.fingerprint,
        signers=card.signers,
        skills=card.skills,
        tags=card.tags,
        card=msgspec.Raw(msgspec.json.encode(card.document)),
    )
    return {records.card_key(card.name, version): record}

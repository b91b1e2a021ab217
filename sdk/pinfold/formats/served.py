"""What a snapshot serves, where the SDK, the registry and the gateways must all agree."""

from collections.abc import Callable, Iterable
from operator import attrgetter

from pinfold.formats import records
from pinfold.formats.entries import Labels, selects
from pinfold.formats.policy import Policy
from pinfold.formats.records import CardRecord, GatewayRecord, revocation_key, revocation_subject
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.versions import matcher
from pinfold.formats.views import Record, View, subject_of


def policy_of(snapshot: Snapshot) -> Policy:
    record = snapshot.views["gateway"].get(records.POLICY)
    return records.read(record, Policy) if record else Policy()


def gateways_of(view: View) -> list[GatewayRecord]:
    gateways = records.readable(view.group(records.GATEWAYS), GatewayRecord)
    return sorted(gateways, key=attrgetter("name"))


def gateway_for(labels: Labels, gateways: Iterable[GatewayRecord]) -> GatewayRecord | None:
    """Callers of a route are sent to the first that selects it."""
    return next((gateway for gateway in gateways if selects(gateway.selector, labels)), None)


def own_gateway(snapshot: Snapshot, token_hash: str) -> GatewayRecord | None:
    record = snapshot.views["gateway"].get(records.own_gateway_key(token_hash))
    if record is None or snapshot.is_revoked(revocation_key("token", token_hash)):
        return None
    return records.read(record, GatewayRecord)


def cards_of(snapshot: Snapshot, agent: str) -> list[CardRecord]:
    """Each version that is approved, and not revoked."""
    held = snapshot.views["runtime"].group(records.CARDS + agent)
    cards = (record.derive(_card) for record in held)
    return [card for card in cards if not snapshot.is_revoked(card.revocation)]


def fitting(wanted: str | None) -> Callable[[CardRecord], bool]:
    """A peer has one card and calls it what it likes, so even a pre-release is its default."""
    matches = matcher(wanted)
    return lambda card: (wanted is None and card.kind == "peer") or matches(card.card_version)


def is_agent_revoked(snapshot: Snapshot, agent: str) -> bool:
    """Whether a revocation left the agent no approved card. A withdrawal is no such stop."""
    if cards_of(snapshot, agent):
        return False
    view = snapshot.views["gateway"]
    subjects = [revocation_subject(kind, agent) for kind in ("agent", "peer")]
    # A restored database has no StopRecord for a revocation that it lost.
    lost = (key for key in snapshot.remembered if subject_of(key) in subjects and not view.get(key))
    return bool(view.get(records.stop_key(agent))) or any(lost)


def _card(record: Record) -> CardRecord:
    return records.read(record, CardRecord)

"""Asks the gateways and NATS for the history that a restored database lacks."""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from sqlalchemy import Connection

from pinfold.errors import UnavailableError, VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.salvage import salvage_token
from pinfold.formats.snapshot import ALL_VIEWS, Head, Root, Snapshot, Update, fingerprint
from pinfold.runtime.cache import DiskCache
from pinfold.runtime.following.follower import Follower
from pinfold_reconciler.bus import nats_url_from_env
from pinfold_reconciler.nats_bus import NatsBus
from pinfold_registry.access.gateways import list_gateways
from pinfold_registry.access.tenants import tenant_names
from pinfold_registry.snapshots.evidence import Evidence, longest_chain
from pinfold_registry.snapshots.keyring import read_key
from pinfold_registry.snapshots.recovery import Recovered, recover_database
from pinfold_registry.snapshots.roots import current_root_key, existing_roots
from pinfold_registry.storage.store import Store

GATEWAY_SECONDS = 120


class Salvaged(Struct):
    epoch: int
    tenants: list[Recovered]
    asked: list[str]
    skipped: dict[str, str]  # and why


async def salvage(
    store: Store, root_key_file: Path, other_gateways: Sequence[str], *, skip_unreachable: bool
) -> Salvaged:
    root_key = await asyncio.to_thread(read_key, root_key_file)
    roots = await store.read(existing_roots)
    chains = [roots, await asyncio.to_thread(store.keyring.saved_roots, roots[0])]
    gateways = await store.read(_gateway_urls)
    found = {tenant: Evidence() for tenant in gateways}
    failures: dict[str, str] = {}
    answered = set()

    for tenant, known in gateways.items():
        for url in dict.fromkeys([*known, *other_gateways]):
            token = salvage_token(root_key, tenant, time.time())
            try:
                found[tenant].snapshots.append(
                    await _ask(url, token, fingerprint(roots[0]), tenant)
                )
                answered.add(url)
            except UnavailableError as error:
                failures[url] = str(error)
    # A gateway from the command line is asked for every tenant, and belongs to one.
    failures = {url: why for url, why in failures.items() if url not in answered}
    events: dict[str, list[Update]] = {}
    if nats_url := nats_url_from_env():
        try:
            events = await _events(nats_url, list(gateways))
            answered.add("NATS")
        except UnavailableError as error:
            failures["NATS"] = str(error)

    chains += [snapshot.roots for evidence in found.values() for snapshot in evidence.snapshots]
    roots = longest_chain(chains + [event.roots for each in events.values() for event in each])
    # First, since the gateways refuse a wrong key too.
    await asyncio.to_thread(current_root_key, roots, root_key_file)
    if failures and not skip_unreachable:
        causes = "".join(f"\n  {source}: {why}" for source, why in failures.items())
        raise UnavailableError(
            "nothing was changed, since these may hold revocations that the database lacks. "
            f"Bring them back, or add --skip-unreachable:{causes}"
        )

    for tenant, updates in events.items():
        _add_events(found[tenant], tenant, updates, roots)
    root, reports = await asyncio.to_thread(recover_database, store, root_key_file, roots, found)
    return Salvaged(root.epoch, reports, sorted(answered), failures)


async def _ask(url: str, token: str, trust_root: str, tenant: str) -> Snapshot:
    with tempfile.TemporaryDirectory() as scratch:
        async with Follower(
            urls=[url],
            token=token,
            trust_root=trust_root,
            tenant=tenant,
            views=ALL_VIEWS,
            cache=DiskCache(scratch),
            start_timeout=GATEWAY_SECONDS,
        ) as follower:
            if follower.snapshot is None:
                raise UnavailableError(str(follower.error or "it does not answer"))
            return follower.snapshot


async def _events(nats_url: str, tenants: list[str]) -> dict[str, list[Update]]:
    events: dict[str, list[Update]] = {tenant: [] for tenant in tenants}
    async with NatsBus(nats_url) as bus:
        for tenant in tenants:
            for data in await bus.history(tenant):
                with suppress(VerificationError):
                    events[tenant].append(Update.parse(data))
    return events


def _add_events(
    evidence: Evidence, tenant: str, events: list[Update], roots: tuple[Envelope, ...]
) -> None:
    keys = {key for root in roots for key in root.claims(Root).online_keys}
    current = roots[-1].claims(Root).online_keys
    for event in (event for event in events if event.head.is_signed_by(*keys)):
        head = event.head.claims(Head)
        if head.tenant == tenant:
            evidence.events.append((head, event.deltas))
            if not event.head.is_signed_by(*current):
                evidence.doubted.add(head.id)


def _gateway_urls(connection: Connection) -> dict[str, list[str]]:
    return {
        tenant: [gateway.url for gateway in list_gateways(connection, tenant)]
        for tenant in tenant_names(connection)
    }

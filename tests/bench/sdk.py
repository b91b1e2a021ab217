"""Look-ups in the SDK, and its start."""

import gc
import json
import tracemalloc

import httpx
from a2a.client.card_resolver import A2ACardResolver, parse_agent_card
from a2a.utils.signing import create_signature_verifier
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tests.bench import floors, samples
from tests.bench.load import PATIENCE
from tests.bench.rows import FLAT, Row, ahead, size, within
from tests.bench.timing import in_turn, timed

REPEATS = 100


async def measure(stage):
    key = load_pem_public_key(stage.cards.key.public_key.pem())
    verify = create_signature_verifier(lambda kid, jku: key, ["ES256"])
    for rows in (_warm(stage, verify), _first(stage, verify), _from_disk(stage)):
        async for row in rows:
            yield row


async def _warm(stage, verify):
    scale = stage.scale
    cards = stage.cards.first(scale.few)
    few, most = stage.site(scale.few), stage.site(scale.most)
    with floors.start(floors.card_server) as server:
        async with (
            few.sdk() as small,
            most.sdk(timeout=PATIENCE) as large,
            httpx.AsyncClient() as http,
        ):
            for number, card in enumerate(cards):
                await http.post(f"{server.url}/{number}", content=card)
            resolver = A2ACardResolver(http, server.url)

            async def official():
                for number in range(len(cards)):
                    await resolver.get_agent_card(f"/{number}", signature_verifier=verify)

            at_few, at_most = _lookups(small, scale.few), _lookups(large, scale.few)
            theirs, ours = await in_turn(
                scale.rounds, timed(official, len(cards)), at_few["resolve"]
            )
            yield Row("Warm `resolve`", ours, "a2a-sdk's resolver, verifying", theirs, ahead(300))
            for name in at_few:
                before, after = await in_turn(scale.rounds, at_few[name], at_most[name])
                path = f"Warm `{name}`, {scale.most:,} cards"
                yield Row(path, after, f"at {scale.few:,} cards", before, FLAT)


def _lookups(registry, count):
    names = [samples.name(number) for number in range(count)] * REPEATS
    skills = [samples.card(number)["skills"][0]["id"] for number in range(count)] * REPEATS

    async def resolve():
        for name in names:
            await registry.resolve(name)

    def pin():
        for _ in names:
            registry.pin()

    def find():
        run = registry.pin()
        for skill in skills:
            run.find(skill=skill)

    return {lookup.__name__: timed(lookup, len(names)) for lookup in (resolve, pin, find)}


async def _first(stage, verify):
    count = stage.scale.usual // 4
    cards, site = stage.cards.first(count), stage.site(stage.scale.usual)

    async def ours():
        async def resolve():
            for number in range(count):
                await registry.resolve(samples.name(number))

        async with site.sdk() as registry:
            return await timed(resolve, count)()

    def official():
        for card in cards:
            verify(parse_agent_card(json.loads(card)))

    first, theirs = await in_turn(stage.scale.rounds, ours, timed(official, count))
    yield Row("First `resolve` of a card", first, "a2a-sdk's parse and verify", theirs, ahead(2))


async def _from_disk(stage):
    cards, site = stage.cards.first(stage.scale.tenfold), stage.site(stage.scale.tenfold)

    async def start():
        registry = site.sdk()
        gc.collect()
        seconds = await timed(registry.__aenter__)()
        await registry.__aexit__()  # the first time, this fills the cache
        return seconds

    def parse():
        for card in cards:
            json.loads(card)

    ours, theirs = await in_turn(stage.scale.rounds, start, timed(parse))
    path = f"Start from the disk cache, {len(cards):,} cards"
    yield Row(path, ours, "`json.loads` of the cards", theirs, within(1))

    tracemalloc.start()
    async with site.sdk():
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    yield Row("Memory that it adds", peak, "their bytes", sum(map(len, cards)), within(1.5), size)

"""Which faults a seed stands for."""

import random
from typing import NamedTuple

PROCESSES = ("registry", "reconciler", "postgres", "nats", "gateway-1")
LINKS = (
    "registry-postgres",
    "reconciler-postgres",
    "reconciler-nats",
    "gateways-nats",
    "gateways-registry",
    "clients-registry",
)


class Fault(NamedTuple):
    kind: str
    target: str


class Round(NamedTuple):
    """Faults that overlap. They begin, and later end, in this order."""

    faults: list[Fault]
    seconds: float


FAULTS = (
    *(Fault(kind, target) for kind in ("kill", "freeze") for target in PROCESSES),
    *(Fault(kind, target) for kind in ("cut", "stall") for target in LINKS),
    Fault("wipe", "nats"),
)
LONG_EVERY, LONG_SECONDS = 20, 12  # rounds that outlast the product's time-outs


def schedule(seed, count):
    """Dealt from shuffled decks, so that each fault comes once before any comes twice."""
    chance = random.Random(seed)
    decks = (chance.sample(FAULTS, len(FAULTS)) for _ in range(count // len(FAULTS) + 1))
    rounds, room = [], 0
    for fault in [fault for deck in decks for fault in deck][:count]:
        if not room or any(fault.target == other.target for other in rounds[-1].faults):
            is_long = len(rounds) % LONG_EVERY == LONG_EVERY - 1
            rounds.append(Round([], LONG_SECONDS if is_long else chance.uniform(0.1, 1.5)))
            room = chance.randint(1, 5)
        rounds[-1].faults.append(fault)
        room -= 1
    return rounds

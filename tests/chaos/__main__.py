"""Faults, sabotage, load and the runbooks, on real processes. See docs/guarantees.md."""

import argparse
import asyncio
import logging
import os
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import msgspec

from tests.chaos import load
from tests.chaos.checker import calls_ahead_of_the_gateway, violations
from tests.chaos.faults import Fault, Round, schedule
from tests.chaos.run import fault_run
from tests.chaos.runbooks import rehearse
from tests.chaos.sabotage import SABOTAGES, program
from tests.support.deployments import Cluster

# A gateway restarts with no source of news, while agents have none either.
OUTAGE = Round([Fault("kill", "gateway-1"), Fault("kill", "registry"), Fault("wipe", "nats")], 2)


async def faults(options):
    began = time.monotonic()
    history = await fault_run(options.seed, schedule(options.seed, options.faults))
    if options.history:
        options.history.write_bytes(msgspec.json.encode(history))
    acknowledged = [change for change in history.changes if change.acknowledged]
    _show(
        seed=options.seed,
        seconds=round(time.monotonic() - began),
        faults=_tally(kind for _, kind, _ in history.faults),
        acknowledged=_tally(change.action for change in acknowledged),
        sent_more_than_once=sum(change.attempts > 1 for change in acknowledged),
        lookups=_tally(s.outcome for s in history.sightings if s.way == "lookup"),
        tool_calls=_tally(s.outcome for s in history.sightings if s.way == "call"),
        calls_ahead_of_the_gateway=len(calls_ahead_of_the_gateway(history)),
        questions_to_gateways=_tally(s.outcome for s in history.sightings if s.way == "gateway"),
        starts_from_a_cache=len(history.starts),
        seconds_to_converge=round(history.ending.seconds, 1),
    )
    return [
        f"{rule}, {len(found)} times: {found[0]}" for rule, found in violations(history).items()
    ]


async def sabotage(options):
    missed = []
    for name, (patch, rule) in SABOTAGES.items():
        with patch():
            history = await fault_run(
                options.seed, [OUTAGE] * 2, program=program(name), patience=15
            )
        broken = violations(history)
        print(f"  {name}: {', '.join(f'{r} ({len(found)})' for r, found in broken.items())}")
        for crash in history.crashes:  # which the sabotage may or may not explain
            print(f"    {crash}")
        missed += [] if rule in broken else [f"{rule} did not notice that {name}"]
    return missed


async def crowd(options):
    with Cluster() as cluster:
        figures = await load.crowd(cluster, options.clients)
    _show(**figures._asdict())
    return list(figures.problems())


async def soak(options):
    with Cluster() as cluster:
        cache = cluster.folder / "cache"
        sizes = await load.soak(cluster, cache, laps=5, changes=options.changes // 5)
        _show(**{name: [getattr(lap, name) for lap in sizes] for name in load.Sizes._fields})
        return list(load.growth(cluster, sizes))


async def runbooks(_):
    def follow():
        for name in rehearse():
            _show(**{name: "holds"})

    await asyncio.to_thread(follow)
    return []


def _tally(values):
    counts = Counter(values)
    return f"{counts.total():,} ({', '.join(f'{n:,} {what}' for what, n in counts.most_common())})"


def _show(**figures):
    for name, value in figures.items():
        print(f"  {name.replace('_', ' ')}: {value}", flush=True)


def main():
    parts = {part.__name__: part for part in (faults, sabotage, crowd, soak, runbooks)}
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--only", choices=parts, help="by default, each in turn")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=230)
    parser.add_argument("--clients", type=int, default=1_000)
    parser.add_argument("--changes", type=int, default=5_000)
    parser.add_argument("--history", type=Path, help="write the fault run's history here, as JSON")
    options = parser.parse_args()
    if min(options.faults, options.clients) < 1 or options.changes < 1_000:
        parser.error("it takes at least 1 fault, 1 client and 1,000 changes")

    for name in [name for name in os.environ if name.startswith("PINFOLD_")]:
        del os.environ[name]  # so that nothing here can reach a real deployment
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    logging.getLogger("pinfold").setLevel(logging.ERROR)  # every outage is a warning

    problems = []
    for name in [options.only] if options.only else parts:
        print(name, flush=True)
        problems += asyncio.run(parts[name](options))
    print(*(f"FAILED {problem}" for problem in problems) if problems else ["passed"], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())

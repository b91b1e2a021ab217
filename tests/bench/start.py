"""What a process costs before it does anything."""

import statistics
import subprocess
import sys
import time

import psutil

from tests.bench import peer
from tests.bench.rows import Row, ahead, size, within
from tests.bench.stage import SQLITE
from tests.bench.timing import in_turn, timed
from tests.support.deployments import Dev


async def measure(stage):
    def python(*arguments):
        return timed(lambda: subprocess.check_output([sys.executable, *arguments]))

    ours, with_class, usage, a2a = await in_turn(
        stage.scale.rounds,
        python("-c", "import pinfold"),
        python("-c", "from pinfold import Registry"),
        python("-m", "pinfold", "--help"),
        python("-c", "import a2a.types"),
    )
    yield Row("`import pinfold`", ours, "`import a2a.types`", a2a, ahead(2))
    yield Row("`from pinfold import Registry`", with_class, "`import a2a.types`", a2a, within(None))
    yield Row("`pinfold --help`", usage, "`import a2a.types`", a2a, within(1))

    for database in stage.scale.databases:

        def dev(database=database):
            return Dev(*(() if database == SQLITE else ("--database-url", stage.new_database())))

        ready, memory = _start([dev() for _ in range(1 + stage.scale.rounds // 4)])
        theirs = _start([stage.new_peer(database)]) if stage.scale.with_peer else (None, None)
        yield Row(f"`pinfold dev` to ready, {database}", ready, peer.NAME, theirs[0], ahead(4))
        yield Row(f"`pinfold dev` idle, {database}", memory, peer.NAME, theirs[1], ahead(2), size)


def _start(processes):
    """The median seconds until ready on an empty database, and the memory in use then."""
    seconds, memory = [], []
    for process in processes:
        started = time.perf_counter()
        with process:
            seconds.append(time.perf_counter() - started)
            parent = psutil.Process(process.pid)
            memory.append(sum(map(_memory, (parent, *parent.children(recursive=True)))))
    return statistics.median(seconds), statistics.median(memory)


def _memory(process):
    """Pages that forked workers share count once. Only Linux can apportion them."""
    usage = process.memory_full_info()
    return getattr(usage, "pss", usage.uss)

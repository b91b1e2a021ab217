"""Measures each path beside its baseline, and prints the table of docs/performance.md."""

import argparse
import compileall
import importlib
import os
import resource
import tempfile
import time
import traceback

import uvloop

from pinfold_registry.logs import configure_logs
from tests.bench import rows
from tests.bench.stage import POSTGRESQL, SQLITE, Scale, Stage
from tests.support.programs import ROOT

# Those that need a quiet machine come before those that fill it with servers.
GROUPS = ("start", "gateway", "registry", "toolsets", "changes", "sdk", "growth", "commands")
DATABASES = {"sqlite": SQLITE, "postgresql": POSTGRESQL}


def measure(group, stage):
    return importlib.import_module(f"tests.bench.{group}").measure(stage)


async def report(groups, scale):
    """The groups that failed. One that does costs the run only its own rows."""
    started, verdicts, failed = time.monotonic(), [], []
    with Stage(scale) as stage:
        for group in groups:
            print(f"\n### {group}\n\n{rows.HEADER}", flush=True)
            try:
                async for row in measure(group, stage):
                    print(row, flush=True)
                    verdicts.append(row.is_met)
            except Exception:
                traceback.print_exc()
                failed.append(group)
    met, missed = verdicts.count(True), verdicts.count(False)
    print(f"\n{met} goals met and {missed} missed, in {time.monotonic() - started:.0f} s.")
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--database", choices=DATABASES, help="only this one")
    parser.add_argument(
        "--most", type=int, default=Scale.most, help="entries in the largest tenant"
    )
    given = parser.parse_args()
    if unknown := set(given.groups).difference(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}: choose from {', '.join(GROUPS)}")
    databases = (DATABASES[given.database],) if given.database else Scale.databases

    for package in ("sdk", "registry", "reconciler", "alembic"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as installing does
    configure_logs("error")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    with tempfile.TemporaryDirectory(prefix="pinfold-bench-") as cache:
        for name in [name for name in os.environ if name.startswith("PINFOLD_")]:
            del os.environ[name]
        os.environ.update(PINFOLD_CACHE_DIR=cache, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
        scale = Scale(most=given.most, databases=databases)
        if failed := uvloop.run(report(given.groups or GROUPS, scale)):
            parser.exit(1, f"These groups failed: {', '.join(failed)}\n")


if __name__ == "__main__":
    main()

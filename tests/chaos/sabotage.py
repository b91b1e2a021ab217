"""Ways to break the real product, each of which the checker must notice.

`python -m tests.chaos.sabotage NAME ARGUMENTS` is the `pinfold` command, so broken.
"""

import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from pinfold.errors import UnavailableError


def _drop_commits():
    from pinfold_registry.storage.store import Store

    write, count = Store.write, itertools.count()

    def carelessly(store, actor, change, *, dry_run=False):
        drop = actor.role == "approver" and next(count) % 5 == 4
        return write(store, actor, change, dry_run=dry_run or drop)

    return patch.object(Store, "write", carelessly)


def _serve_pending():
    from pinfold_registry.entries import ledger, projection

    def eagerly(family, changed, content):
        yield from projection.project(family, changed, content)
        for entry in (e for e in changed if e.kind == "agent" and e.state == "pending"):
            key = projection.card_key(entry.name, entry.version)
            yield "runtime", key, projection._card(entry, content(entry))

    return patch.object(ledger, "project", eagerly)


def _save_once():
    from pinfold.runtime.cache import DiskCache

    commit = DiskCache.commit

    def lazily(cache, scope, **change):
        return change["expected"] is not None or commit(cache, scope, **change)

    return patch.object(DiskCache, "commit", lazily)


def _ignore_revocations():
    from pinfold.runtime.pin import Pin

    return patch.object(Pin, "_unrevoked", lambda pin, answer: answer)


def _need_the_registry():
    from pinfold.runtime.pin import Pin

    resolve = Pin.resolve

    def anxiously(pin, *question):
        if not pin._feed.connected:
            raise UnavailableError("the registry is down")
        return resolve(pin, *question)

    return patch.object(Pin, "resolve", anxiously)


def _drop_events():
    from pinfold_reconciler.relay import Relay

    return patch.object(Relay, "_publish", autospec=True)


class Sabotage(NamedTuple):
    patch: Callable
    rule: str  # that must catch it


SABOTAGES = {
    "the registry acknowledges what it rolled back": Sabotage(
        _drop_commits, "no_acknowledged_change_is_lost"
    ),
    "the registry serves pending cards": Sabotage(_serve_pending, "nothing_unapproved_is_served"),
    "caches keep only their first snapshot": Sabotage(_save_once, "no_revision_goes_back"),
    "pins ignore revocations": Sabotage(_ignore_revocations, "no_revocation_is_forgotten"),
    "pins need the registry": Sabotage(_need_the_registry, "no_pinned_run_fails"),
    "the relay deletes events unsent": Sabotage(_drop_events, "everything_converges"),
}


def program(name):
    """What to run in place of `pinfold`, from any folder."""
    path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    return ("env", f"PYTHONPATH={path}", sys.executable, "-m", "tests.chaos.sabotage", name)


if __name__ == "__main__":
    from pinfold.cli.app import main

    with SABOTAGES[sys.argv[1]].patch():
        sys.exit(main(sys.argv[2:]))

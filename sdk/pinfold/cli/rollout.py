"""`--wait`: following a decision until the gateways have applied it."""

import time
from typing import NamedTuple

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.errors import UnavailableError
from pinfold.formats.api import Decided, Entry, Gateway, Status
from pinfold.formats.entries import selects

FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5


class Rollout(NamedTuple):
    applied: int  # instances
    waiting: list[str]  # what time may mend
    failed: list[str]  # what it will not
    silent: list[str]  # gateways of which no instance is reporting


def assess(decided: Decided, gateways: list[Gateway]) -> Rollout:
    applied, waiting, failed = 0, [], []
    routes = [entry for entry in decided.items if entry.kind == "route"]
    served = {f"{r.name}@{r.version}" for r in routes if r.state == "approved"}
    for gateway in gateways:
        for instance in gateway.instances:
            who = f"{gateway.name}/{instance.name}"
            if instance.revision < decided.revision:
                why = f": {instance.error}" if instance.error else ""
                waiting.append(f"{who} is at revision {instance.revision}{why}")
            elif refused := sorted(served & instance.refused.keys()):
                failed += [f"{who} refused route/{r}: {instance.refused[r]}" for r in refused]
            else:
                applied += 1
    # With nobody to report, "every instance has it" would be true and would mean nothing.
    for route in routes:
        carriers = [gateway for gateway in gateways if selects(gateway.selector, route.labels)]
        if not carriers and route.state == "approved":
            failed.append(_uncarried(route, gateways))
        elif carriers and not any(gateway.instances for gateway in carriers):
            waiting.append(_unconfirmed(route, carriers))
    return Rollout(applied, waiting, failed, [g.name for g in gateways if not g.instances])


def wait_for_gateways(client: Client, decided: Decided, patience: float) -> None:
    deadline, pause = time.monotonic() + patience, FIRST_PAUSE
    with output.working(f"Waiting for the gateways to reach revision {decided.revision}"):
        while True:
            left = deadline - time.monotonic()
            rollout = _look(client, decided, max(left, 1))
            left = deadline - time.monotonic()
            if rollout.failed or not rollout.waiting or left <= 0:
                break
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, LONGEST_PAUSE)
    if rollout.failed or rollout.waiting:
        when = "is not served" if rollout.failed else f"is not confirmed after {patience:g} s"
        summary = f"the decision stands, but revision {decided.revision} {when}"
        raise UnavailableError("\n  ".join([summary, *rollout.failed, *rollout.waiting]))
    if rollout.applied:
        instances = output.count(rollout.applied, "gateway instance")
        output.note(f"Revision {decided.revision} is in force on {instances}.")
    else:
        output.note("No gateway instance is reporting. SDKs take this straight from the registry.")
    if rollout.applied and rollout.silent:
        output.note(f"No instance of {', '.join(rollout.silent)} is reporting: it may be behind.")


def _look(client: Client, decided: Decided, timeout: float) -> Rollout:
    try:
        status = client.decode(client.send("GET", "/v1/status", timeout=timeout), Status)
    except UnavailableError as error:  # a registry that restarts does not fail the deployment
        return Rollout(0, [str(error)], [], [])
    return assess(decided, status.gateways)


def _uncarried(route: Entry, gateways: list[Gateway]) -> str:
    if gateways:
        return f"no gateway selects the labels of {words.ref(route)}: see `pinfold gateway list`"
    return f"no gateway is there to serve {words.ref(route)}: see `pinfold gateway add --help`"


def _unconfirmed(route: Entry, carriers: list[Gateway]) -> str:
    silence = f"no instance of {', '.join(gateway.name for gateway in carriers)} is reporting"
    if route.state == "approved":
        return f"{silence}, so {words.ref(route)} may not be served: start `pinfold gateway run`"
    return f"{silence}. One that is cut off may still serve {words.ref(route)}: use its deny file"

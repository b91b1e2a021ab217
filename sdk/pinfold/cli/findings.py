"""What `doctor` finds, and its reading of a tenant's status."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from pinfold.cli import output, words
from pinfold.formats.api import Entry, Gateway, Status
from pinfold.formats.entries import selects

SLOW_OUTBOX = 10  # seconds; an event usually leaves within milliseconds
SKEW_NOTICED, SKEW_HARMFUL = 5, 60


class Finding(Struct, frozen=True):
    check: str
    state: Literal["ok", "warning", "fault", "skipped"]
    detail: str
    mend: str | None = None


def clock(ahead: float, other: str) -> Finding:
    if abs(ahead) < SKEW_NOTICED:
        return Finding("clock", "ok", f"agrees with {other}'s")
    return Finding(
        "clock",
        "warning" if abs(ahead) < SKEW_HARMFUL else "fault",
        f"{words.span(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} {other}'s",
        "Run NTP on both: snapshots' ages, tokens' expiry and drain deadlines rest on it.",
    )


def of_status(status: Status) -> Iterator[Finding]:
    if status.forked:
        detail = "forked: a client holds a revision that the database lacks, so nothing is signed"
        yield Finding("history", "fault", detail, "Run `pinfold recover` with the root key.")
    else:
        yield Finding("history", "ok", f"revision {status.revision}, epoch {status.epoch}")

    waited = (status.now - (status.oldest_event_at or status.now)).total_seconds()
    if waited > SLOW_OUTBOX:
        detail = f"{output.count(status.outbox, 'event')} unsent, for up to {words.span(waited)}"
        mend = "Start `pinfold reconcile`, or see in its log why it cannot reach NATS."
        yield Finding("outbox", "fault", detail, mend)
    else:
        yield Finding("outbox", "ok", "no event is held up")

    if status.drifted or status.failing_probes:
        detail = f"{status.drifted} drifted, {status.failing_probes} failing their probes"
        mend = "`pinfold list --state approved` marks them. Drift opens a version to review."
        yield Finding("upstreams", "warning", detail, mend)
    else:
        yield Finding("upstreams", "ok", "no drift, and no failing probe")

    if status.expired or status.expiring:
        detail = f"{status.expired} expired, and {status.expiring} more within seven days"
        mend = "`pinfold list --state approved` marks them. Sign and publish them again."
        yield Finding("cards", "fault" if status.expired else "warning", detail, mend)

    if not status.gateways:
        mend = "Routes need one: `pinfold gateway add NAME --url URL`."
        yield Finding("gateways", "warning", "there are none", mend)
    for gateway in status.gateways:
        yield from _of_gateway(gateway)


def of_routes(approved: Iterable[Entry], gateways: list[Gateway]) -> Finding:
    strays = [r for r in approved if not any(selects(g.selector, r.labels) for g in gateways)]
    if not strays:
        return Finding("routes", "ok", "a gateway selects each")
    detail = f"no gateway selects {words.brief(', '.join(map(words.ref, strays)), 200)}"
    return Finding("routes", "fault", detail, "Change their labels, or `pinfold gateway set`.")


def _of_gateway(gateway: Gateway) -> Iterator[Finding]:
    check = f"gateway {gateway.name}"
    if not gateway.instances:
        mend = "Start `pinfold gateway run` with its token, or `pinfold gateway remove` it."
        yield Finding(check, "fault", "no instance is reporting", mend)
    elif not any(words.problems(instance) or instance.lag for instance in gateway.instances):
        yield Finding(
            check, "ok", f"{output.count(len(gateway.instances), 'instance')}, up to date"
        )
    for instance in gateway.instances:
        if trouble := words.problems(instance):
            mend = "It serves its last good routes meanwhile. Its log has more."
            yield Finding(check, "fault", f"{instance.name}: {trouble}", mend)
        elif instance.lag:
            detail = f"{instance.name} is {output.count(instance.lag, 'revision')} behind"
            mend = "If that lasts, check that it reaches NATS and the registry."
            yield Finding(check, "warning", detail, mend)

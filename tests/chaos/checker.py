"""Judges a history. It does no I/O and shares no code with the product.

A change may take effect at any time after it began, and has taken effect at the revision that
acknowledged it. Between the two, either answer is right.
"""

from collections import Counter

APPROVED_TOOL = "echo"
CALLED_GATEWAY = "gateway-0"  # the one that runs call, whose process no fault touches

_STATE_AFTER = {
    "submit": "pending",
    "approve": "approved",
    "withdraw": "withdrawn",
    "revoke": "revoked",
}


class Decisions:
    def __init__(self, history):
        self._changes = {(change.action, change.entry): change for change in history.changes}

    def begun(self, action, sighting):
        change = self._changes.get((action, sighting.entry))
        return change is not None and change.began <= sighting.ended

    def in_force(self, action, sighting, revision):
        change = self._changes.get((action, sighting.entry))
        return change is not None and change.revision is not None and change.revision <= revision


def no_acknowledged_change_is_lost(history):
    ending, decisions = history.ending, Decisions(history)
    audited = Counter(map(tuple, ending.audited))
    last = {change.entry: change for change in history.changes}
    for change in (change for change in history.changes if change.acknowledged):
        if (records := audited[change.action, change.entry]) != 1:
            yield f"{change} has {records} audit records"
        state = ending.states.get(change.entry)
        if last[change.entry] is change and state != _STATE_AFTER[change.action]:
            yield f"{change} left the entry {state}"
    if ending.audit_problem:
        yield ending.audit_problem

    for seen in history.sightings:
        is_pin = seen.way == "lookup"
        revision = seen.pinned if is_pin else seen.revision
        # At a gateway, a withdrawn route drains for longer than a run lasts.
        stops = ("revoke", "withdraw") if is_pin else ("revoke",)
        if seen.outcome in ("absent", "revoked") and seen.way != "call":
            stopped = any(decisions.begun(stop, seen) for stop in stops)
            if decisions.in_force("approve", seen, revision) and not stopped:
                yield f"the approval is missing from {seen}"
        if seen.outcome == "served" and is_pin and decisions.in_force("withdraw", seen, revision):
            yield f"the withdrawal is missing from {seen}"


def nothing_unapproved_is_served(history):
    decisions = Decisions(history)
    for seen in history.sightings:
        if seen.outcome == "served" and not decisions.begun("approve", seen):
            yield str(seen)
    for tool in sorted(set(history.ending.tools_run) - {APPROVED_TOOL}):
        yield f"the upstream ran {tool}"


def no_revision_goes_back(history):
    told = [(c.writer, c.revision) for c in history.changes if c.revision is not None]
    held = [(seen.observer, seen.revision) for seen in history.sightings]
    highest = Counter()
    for who, revision in told + held:
        if revision < highest[who]:
            yield f"{who} went from revision {highest[who]} to {revision}"
        highest[who] = revision


def no_revocation_is_forgotten(history):
    decisions, known = Decisions(history), set()
    for seen in history.sightings:
        question = seen.observer, seen.way, seen.entry
        if seen.outcome == "revoked":
            known.add(question)
        elif seen.outcome == "served" and (
            question in known or decisions.in_force("revoke", seen, seen.revision)
        ):
            yield str(seen)


def no_pinned_run_fails(history):
    decisions, early, first = Decisions(history), calls_ahead_of_the_gateway(history), {}
    for seen in (seen for seen in history.sightings if seen.run is not None):
        answer = first.setdefault((seen.observer, seen.run, seen.entry), seen.outcome)
        if seen.outcome == "revoked" and decisions.begun("revoke", seen):
            continue
        if (seen.outcome != answer or answer not in ("served", "absent")) and seen not in early:
            yield str(seen)
    for agent, error in history.starts:
        if error:
            yield f"{agent} did not start from its cache: {error}"


def everything_converges(history):
    ending = history.ending
    for observer, revision in ending.held.items():
        if revision != ending.revision:
            yield f"{observer} stays at revision {revision}, not {ending.revision}"
    if ending.outbox:
        yield f"{ending.outbox} events stay in the outbox"
    if not ending.pushed:
        yield "NATS no longer brings changes to the gateways"


def nothing_crashes(history):
    yield from history.crashes


RULES = (
    no_acknowledged_change_is_lost,
    nothing_unapproved_is_served,
    no_revision_goes_back,
    no_revocation_is_forgotten,
    no_pinned_run_fails,
    everything_converges,
    nothing_crashes,
)


def violations(history):
    """The name of each rule that the history breaks, with the evidence."""
    return {rule.__name__: found for rule in RULES if (found := list(rule(history)))}


def calls_ahead_of_the_gateway(history):
    """Calls refused as worth retrying, of a route whose approval had not reached the gateway.

    A gateway that is cut off cannot serve what it has never heard of. No other failure is excused.
    """
    decisions, held, early = Decisions(history), 0, []
    moments = [(s.ended, s) for s in history.sightings if s.observer == CALLED_GATEWAY]
    moments += [(s.began, s) for s in history.sightings if s.way == "call"]
    for _, seen in sorted(moments, key=lambda moment: moment[0]):
        if seen.way == "gateway":
            held = seen.revision
        elif seen.outcome == "retry" and held < seen.pinned:
            early += [] if decisions.in_force("approve", seen, held) else [seen]
    return early

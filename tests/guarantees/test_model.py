"""The lifecycle, the outbox and a follower on a faulty bus, against a model of a few lines."""

import time
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pinfold.formats.records import REVOKED, BackendRecord, read
from pinfold.formats.snapshot import ALL_VIEWS, Update
from pinfold.formats.source import Source
from pinfold.formats.verifier import GapError, RollbackError, Verifier
from pinfold_registry.storage.outbox import mark_published, next_events

TOOLS = ("echo", "get_booking", "cancel_booking")


@dataclass
class Entry:
    ref: str
    digest: str
    tools: frozenset = frozenset()
    granted: frozenset = frozenset()
    state: str = "pending"  # or a kind of withdrawn: "superseded", "by hand", "rolled back"
    approved_at: int = 0


@dataclass
class Model:
    entries: dict = field(default_factory=dict)
    clock: int = 0

    def routes(self, *states):
        return [
            e for e in self.entries.values() if e.ref.startswith("route/") and e.state in states
        ]

    def decide(self, action, entry):
        """Whether the decision is allowed."""
        match action, entry.state:
            case "revoke", _:
                entry.state = "revoked"
            case "reject", "pending" | "rejected":
                entry.state = "rejected"
            case "withdraw", "approved" | "superseded":
                entry.state = "by hand"
            case "approve", "pending" | "superseded" | "by hand" | "rolled back":
                self.serve(entry)
            case "rollback", "approved" if entry in self.routes("approved") and self.routes(
                "superseded"
            ):
                entry.state = "rolled back"
                self.serve(max(self.routes("superseded"), key=lambda e: e.approved_at))
            case (
                ("approve", "approved")
                | ("withdraw", "by hand")
                | ("withdraw" | "rollback", "rolled back")
            ):
                pass
            case _:
                return False
        return True

    def serve(self, entry):
        if entry.ref.startswith("route/"):
            order = list(self.entries)
            for other in self.routes("pending"):
                if order.index(other.digest) < order.index(entry.digest):
                    other.state = "rejected"
            for other in self.routes("approved"):
                other.state = "superseded"
            for other in self.routes("superseded", "by hand"):
                other.granted &= entry.tools
        self.clock += 1
        entry.state, entry.approved_at, entry.granted = "approved", self.clock, entry.tools

    def expected(self):
        return {
            "current": {e.ref for e in self.entries.values() if e.state == "approved"},
            "granted": {e.ref: e.granted for e in self.routes("approved", "superseded", "by hand")},
            "revoked": {e.digest for e in self.entries.values() if e.state == "revoked"},
        }


def observed(snapshot):
    runtime, gateway = snapshot.views["runtime"], snapshot.views["gateway"]
    backends = {r.key: read(r, BackendRecord) for r in gateway if r.key.startswith("route/")}
    return {
        "current": {r.key for r in runtime if r.key.startswith(("agent/", "route/"))},
        "granted": {key: {tool.name for tool in b.spec.tools} for key, b in backends.items()},
        "revoked": {r.key.rpartition("@")[2] for r in gateway if r.key.startswith(REVOKED)},
    }


class Machine(RuleBasedStateMachine):
    entries = Bundle("entries")

    def __init__(self, registry):
        super().__init__()
        self.tenant = registry.new_tenant()
        self.database = registry.store.database
        self.model = Model()
        self.history = {}  # what the model said at each revision
        self.bus = []
        self.follower = Verifier(registry.trust_root, self.tenant.name, ALL_VIEWS)
        self.poll()
        self.reached = self.follower.snapshot.head.revision

    def submitted(self, answer, tools=()):
        ref = "{kind}/{name}@{version}".format(**answer)
        return self.model.entries.setdefault(
            answer["digest"], Entry(ref, answer["digest"], frozenset(tools))
        )

    @rule(target=entries, tools=st.sets(st.sampled_from(TOOLS), min_size=1), approved=st.booleans())
    def add_route(self, tools, approved):
        entry = self.submitted(self.tenant.add_route(tools=sorted(tools)), tools)
        if approved:
            self.decide(entry, "approve")
        return entry

    @rule(target=entries)
    def publish(self):
        return self.submitted(self.tenant.publish(version=f"{len(self.model.entries)}.0.0"))

    @rule(
        entry=entries,
        action=st.sampled_from(["approve", "rollback", "withdraw", "revoke", "reject"]),
    )
    def decide(self, entry, action):
        step = self.tenant.show({"digest": entry.digest})["step"]
        body = {"action": action, "targets": [{"ref": entry.digest, "step": step}]}
        answer = self.tenant.approver.send("POST", "/v1/decisions", body)
        assert answer.status_code in ((200,) if self.model.decide(action, entry) else (409, 410))

    @rule(dies_before_marking=st.booleans())
    def relay(self, dies_before_marking):
        with self.database.writing() as connection:
            events = next_events(connection, self.tenant.name)
            self.bus += [event.payload for event in events]
            if not dies_before_marking:
                mark_published(connection, events)

    @precondition(lambda self: self.bus)
    @rule(place=st.integers(0, 20), fate=st.sampled_from(["delivered", "repeated", "lost"]))
    def deliver(self, place, fate):
        place %= len(self.bus)
        event = self.bus[place] if fate == "repeated" else self.bus.pop(place)
        try:
            if fate != "lost":
                self.follower.accept(Update.parse(event), time.time())
        except RollbackError:
            pass
        except GapError:
            self.poll()

    def poll(self):
        answer = Source(self.tenant.snapshot()).answer(self.follower.poll(shards=True))
        self.follower.accept(Update.parse(answer), time.time())

    @invariant()
    def the_registry_and_the_follower_serve_what_the_model_said_at_their_revisions(self):
        present, followed = self.tenant.snapshot(), self.follower.snapshot
        assert observed(present) == self.model.expected()
        assert self.history.setdefault(present.head.revision, self.model.expected()) == observed(
            present
        )
        assert observed(followed) == self.history[followed.head.revision]
        assert followed.head.revision >= self.reached
        self.reached = followed.head.revision

    def teardown(self):
        """Once the faults stop, the events alone are enough to converge."""
        with self.database.reading() as connection:
            waiting = [event.payload for event in next_events(connection, self.tenant.name)]
        if waiting:
            self.bus = waiting
            while self.bus:
                self.deliver(0, "delivered")
            assert self.follower.snapshot.id == self.tenant.snapshot().id


def test_the_registry_and_its_followers_agree_with_the_model(registry):
    quick = settings(max_examples=8, stateful_step_count=40)
    run_state_machine_as_test(lambda: Machine(registry), settings=quick)

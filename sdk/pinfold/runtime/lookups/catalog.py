"""The answers that one revision gives under one caller's rules, and whether they still stand."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pinfold.errors import (
    NotFoundError,
    NotPermittedError,
    PinfoldError,
    RevokedError,
    VerificationError,
)
from pinfold.formats.keys import PublicKey
from pinfold.formats.names import permits
from pinfold.formats.records import (
    CARRIERS,
    ROUTES,
    CarrierRecord,
    Revocation,
    RouteRecord,
    read,
    readable,
    revocation_key,
    revocation_subject,
)
from pinfold.formats.served import fitting, gateway_for, gateways_of
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.versions import matcher
from pinfold.formats.views import Shard, subject_of
from pinfold.runtime.lookups import search
from pinfold.runtime.lookups.guard import Guard
from pinfold.runtime.lookups.proof import Proven, prove, trusted_keys
from pinfold.runtime.lookups.search import Listed
from pinfold.runtime.route import Route

MEMO_SIZE = 200_000  # questions, whose number is up to the caller


@dataclass(slots=True)
class Answer:
    listed: Listed
    proven: Proven
    # The live snapshot under which it was last seen to be unrevoked.
    cleared: Callable[[], Snapshot | None] = lambda: None


class Catalog:
    """Shared by all the pins of a revision. `now` is always the time at which a pin was taken."""

    def __init__(self, snapshot: Snapshot, guard: Guard) -> None:
        self.snapshot = snapshot
        self.guard = guard
        self.answers: dict[Hashable, Answer] = {}
        self._view = snapshot.views["runtime"]

    def resolve(self, name: str, version: str | None, now: float) -> Answer:
        if self.guard.agents is not None and not permits(self.guard.agents, name):
            raise withheld("agent", name)
        fits = fitting(version)
        versions = search.versions_of(self._view, [name])
        for listed in (each for each in versions if fits(each.entry)):
            return self._memo((name, version), self._vet(listed, now))
        if not versions and search.has_records(self._view, name):
            raise VerificationError(f"the record of {name!r} is malformed")
        if self._was_revoked(("agent", "peer"), name, version, any_version=not versions):
            raise RevokedError(f"the agent {name!r} was revoked")
        wanted = f" in a version that fits {version!r}" if version else ""
        hint = "; it has only pre-releases: ask for one" if versions and not version else ""
        raise NotFoundError(f"no agent {name!r} is approved{wanted}{hint}")

    def find(
        self,
        skill: str | None,
        tag: str | None,
        version: str | None,
        within: frozenset[str] | None,
        now: float,
    ) -> Answer:
        refusal: VerificationError | None = None
        for listed in self.candidates(skill, tag, version, within):
            try:
                answer = self._vet(listed, now)
            except NotPermittedError:
                continue
            except VerificationError as error:
                refusal = refusal or error
                continue
            # What expired for this pin may be the answer for an earlier one.
            return answer if refusal else self._memo((skill, tag, version, within), answer)
        asked = {"skill": skill, "tag": tag, "version": version}
        terms = [f"{term} {value!r}" for term, value in asked.items() if value is not None]
        raise refusal or NotFoundError(f"no approved agent fits {' and '.join(terms) or 'at all'}")

    def candidates(
        self, skill: str | None, tag: str | None, version: str | None, within: frozenset[str] | None
    ) -> Iterator[Listed]:
        fits, patterns = fitting(version), self.guard.agents
        if within is None and patterns is not None and not any("*" in p for p in patterns):
            within = patterns
        found: Iterable[Listed]
        if within is not None:
            found = search.versions_of(self._view, within)
        elif skill is not None:
            found = search.with_skill(self._view, skill)
        elif tag is not None:
            found = search.with_tag(self._view, tag)
        else:
            found = search.everything(self._view)
        return (
            listed
            for listed in found
            if (skill is None or skill in listed.entry.skills)
            and (tag is None or tag in listed.entry.tags)
            and fits(listed.entry)
            and (patterns is None or permits(patterns, listed.entry.name))
        )

    def standing(
        self, candidates: Iterable[Listed], live: Snapshot, now: float
    ) -> Iterator[Answer]:
        """Each name's first candidate that passes every check, unless that one is revoked."""
        answered = set()
        for listed in candidates:
            if listed.entry.name in answered:
                continue
            with suppress(PinfoldError):
                answer = self._vet(listed, now)
                answered.add(listed.entry.name)
                self.check(answer, live, now)
                yield answer

    def check(self, answer: Answer, live: Snapshot, now: float) -> None:
        """Raise if the live snapshot revokes the answer, or every key that vouches for it."""
        entry = answer.listed.entry
        if live.is_revoked(entry.revocation):
            raise RevokedError(f"{entry.kind}/{entry.name}@{entry.version} was revoked")
        if any(_is_revoked_key(live, signer) for signer in answer.proven.signers):
            # Rotation leaves the same card in the live view, under another key.
            present = search.versions_of(live.views["runtime"], [entry.name])
            same = [(live, each) for each in present if each.entry.digest == entry.digest]
            proofs = [(self.snapshot, answer.listed), *same]
            if not any(self._is_vouched_for(*proof, live, now) for proof in proofs):
                raise RevokedError(f"the key that signed the card of {entry.name!r} was revoked")
        answer.cleared = weakref.ref(live)

    def route(self, name: str, *, agent: str | None = None) -> Route:
        """The route of that name; with `agent`, only if it carries that agent."""
        records = self._view.group(ROUTES + name)
        if not records:
            if self._was_revoked(("route",), name, None, any_version=True):
                raise RevokedError(f"the route {name!r} was revoked")
            raise NotFoundError(f"no route {name!r} is approved")
        route = read(records[0], RouteRecord)  # afresh, so that the tools are the caller's own
        if route.name != name or (agent is not None and route.agent != agent):
            raise NotFoundError(f"the route {name!r} does not carry {agent or name!r}")
        gateway = gateway_for(route.labels, gateways_of(self._view))
        if gateway is None:
            raise NotFoundError(f"no gateway serves the route {name!r}: see `pinfold gateway add`")
        self.guard.check_endpoints(name, [gateway.url])
        return Route(
            name=name,
            version=route.version,
            digest=route.digest,
            revision=self.snapshot.head.revision,
            url=f"{gateway.url.rstrip('/')}/{route.protocol}/{name}@{route.version}",
            protocol=route.protocol,
            tools=route.tools,
            instructions=route.instructions,
            description=route.description,
        )

    def route_names(self) -> list[str]:
        return sorted(name for shard in self._view.shards for name in shard.derive(_route_names))

    def carriers(self, agent: str) -> list[str]:
        """The routes that carry or carried the agent. A malformed record raises: no way round."""
        records = self._view.group(CARRIERS + agent)
        return sorted(read(record, CarrierRecord).route for record in records)

    def _vet(self, listed: Listed, now: float) -> Answer:
        name = listed.entry.name
        self.guard.check_fingerprint(name, listed.entry.fingerprint)
        proven = prove(listed, self._keys(self.snapshot, listed), now)
        self.guard.check_endpoints(name, proven.endpoints)
        self.guard.check_card(name, proven.card)
        return Answer(listed, proven)

    def _keys(self, snapshot: Snapshot, listed: Listed) -> list[PublicKey] | None:
        entry, own = listed.entry, self.guard.keys
        if entry.kind == "peer":
            # A registry could call any card a peer's, so the caller's keys bind peers too.
            exempt = own is None or entry.name in self.guard.fingerprints
            return None if exempt else list((own or {}).values())
        keys = trusted_keys(snapshot.views["runtime"], entry)
        return [key for key in keys if own is None or key.id in own]

    def _is_vouched_for(self, source: Snapshot, listed: Listed, live: Snapshot, now: float) -> bool:
        keys = [
            key for key in self._keys(source, listed) or () if not _is_revoked_key(live, key.id)
        ]
        try:
            prove(listed, keys, now)
        except VerificationError:
            return False
        return True

    def _was_revoked(
        self, kinds: Iterable[str], name: str, version: str | None, *, any_version: bool
    ) -> bool:
        subjects = [revocation_subject(kind, name) for kind in kinds]
        records = [record for subject in subjects for record in self._view.group(subject)]
        if version is not None:
            agents = (r for r in readable(records, Revocation) if r.kind == "agent")
            return any(map(matcher(version), (revocation.version for revocation in agents)))
        remembered = (subject_of(key) in subjects for key in self.snapshot.remembered)
        return any_version and (bool(records) or any(remembered))

    def _memo(self, question: Hashable, answer: Answer) -> Answer:
        if len(self.answers) >= MEMO_SIZE:
            self.answers.clear()
        self.answers[question] = answer
        return answer


def withheld(kind: str, name: str) -> NotPermittedError:
    """Raised before any look-up, so it is the same whether or not the name exists."""
    return NotPermittedError(f"the {kind} {name!r} is not among those that this caller may use")


def _is_revoked_key(live: Snapshot, key_id: str) -> bool:
    return live.is_revoked(revocation_key("key", key_id))


def _route_names(shard: Shard) -> list[str]:
    keys = (key for key in shard.records if key.startswith(ROUTES))
    return [subject_of(key).removeprefix(ROUTES) for key in keys]

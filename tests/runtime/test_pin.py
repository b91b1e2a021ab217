"""What a pin answers, from a registry that is honest and from one that is not."""

import json
import time
from types import SimpleNamespace

import msgspec
import pytest
from a2a.types import AgentCard
from msgspec.structs import replace

from pinfold import (
    FingerprintMismatchError,
    InvalidInputError,
    NotFoundError,
    NotPermittedError,
    Pin,
    PinfoldError,
    RevokedError,
    VerificationError,
)
from pinfold.formats.canonical import Json
from pinfold.formats.entries import RouteSpec, Tool
from pinfold.formats.keys import generate_key
from pinfold.runtime.lookups.catalog import Catalog
from pinfold.runtime.lookups.guard import Guard
from pinfold.testing import records
from tests.support.snapshots import GATEWAY, Tenant, card

TOOL: Json = {"name": "get", "inputSchema": {"type": "object"}}


class Live(Tenant):
    """A feed whose snapshot is the publisher's own."""

    def pin(self, at=None, **rules):
        return Pin(self, Catalog(self.snapshot, Guard(**rules)), at or time.time(), False)

    def add_route(self, name="bookings", version="1", **options):
        spec = RouteSpec(upstream="https://upstream.example", **{"tools": (Tool(TOOL),)} | options)
        served = records.route_records(name, spec, version)
        self.publish(served)
        return served

    def lie(self, served, **members):
        self.publish({key: replace(record, **members) for key, record in served.items()})


@pytest.fixture
def live():
    return Live()


def only(served):
    [record] = served.values()
    return record


async def test_resolve_gives_the_callers_own_signed_card(live):
    live.add()
    run = live.pin()
    first = await run.resolve("planner")
    assert isinstance(first, AgentCard)
    assert first.signatures
    first.skills[0].id = "spoilt"
    assert (await run.resolve("planner")).skills[0].id == run.find().card.skills[0].id == "plan"


@pytest.mark.parametrize(
    ("wanted", "got"),
    [(None, "2.10.0"), ("1", "1.0.0"), ("2.1", "2.1.3"), ("<2.10", "2.1.3"), ("3.0.0-rc.1",) * 2],
)
async def test_the_highest_version_that_fits_wins_whatever_the_order(live, wanted, got):
    for version in ("2.10.0", "3.0.0-rc.1", "1.0.0", "2.1.3", "2.1.0"):
        live.add(version=version)
    assert (await live.pin().resolve("planner", wanted)).version == got
    assert live.pin().find(skill="plan", version=wanted).version == got


async def test_what_is_not_there_is_named(live):
    live.add(version="1.0.0-beta")
    with pytest.raises(NotFoundError, match="only pre-releases"):
        await live.pin().resolve("planner")
    with pytest.raises(NotFoundError, match="'Planner'"):
        await live.pin().resolve("Planner")
    with pytest.raises(NotFoundError, match="skill 'plan' and tag 'x'"):
        live.pin().find(skill="plan", tag="x")
    with pytest.raises(InvalidInputError, match="version range"):
        await live.pin().resolve("planner", ">>1")


async def test_any_text_is_a_name_and_none_is_taken_for_another(live):
    names = ["a", "a@1.0.0", "a/b", "A b", "旅行 🧭", "*", "../a"]
    for name in names:
        live.add(name)
    for name in names:
        assert (await live.pin().resolve(name)).name == name
    assert [match.name for match in live.pin().find_all()] == sorted(names)


def test_find_takes_the_newest_and_then_the_first_name(live):
    for name, version in [("b", "2.0.0"), ("ab", "2.0.0"), ("abc", "2.0.0"), ("a", "1.0.0")]:
        live.add(name, version)
    live.add("b", "1.0.0")
    live.add("z", "9.0.0", skill="other", tags=["rare"])
    run = live.pin()
    match = run.find(skill="plan")
    assert (match.name, match.version, match.revision) == ("ab", "2.0.0", run.revision)
    assert match.attributes["pinfold.agent.fingerprint"] == match.fingerprint
    assert [m.name for m in run.find_all(skill="plan", tag="travel")] == ["ab", "abc", "b", "a"]
    assert [m.name for m in run.find_all(limit=2)] == ["z", "ab"]
    assert run.find(tag="rare").name == "z"
    assert run.find(name="b", version="1").version == "1.0.0"


async def test_a_pin_keeps_its_answers_through_approvals_and_withdrawals(live):
    served, route = live.add(), live.add_route()
    run = live.pin()
    live.add(version="2.0.0")
    live.add("other")
    live.publish(dict.fromkeys(served | route))
    assert (await run.resolve("planner")).version == run.find().version == "1.0.0"
    assert run.route("bookings").version == "1"
    with pytest.raises(NotFoundError):
        await run.resolve("other")


@pytest.mark.parametrize("warm", [False, True])
async def test_a_revoked_answer_raises_and_never_falls_back(live, warm):
    live.add(version="1.0.0")
    newest = live.add(version="2.0.0")
    run = live.pin()
    if warm:
        assert (await run.resolve("planner")).version == run.find().version
    live.revoke(newest)
    with pytest.raises(RevokedError, match=r"agent/planner@2\.0\.0"):
        await run.resolve("planner")
    with pytest.raises(RevokedError):
        run.find()
    assert run.find_all() == []
    assert (await run.resolve("planner", "1")).version == "1.0.0"
    assert (await live.pin().resolve("planner")).version == "1.0.0"
    with pytest.raises(RevokedError):
        await live.pin().resolve("planner", "2")
    with pytest.raises(NotFoundError):
        await live.pin().resolve("planner", "3")


async def test_a_new_pin_says_so_when_a_name_has_only_revoked_versions(live):
    live.revoke(live.add() | live.add_route())
    with pytest.raises(RevokedError):
        await live.pin().resolve("planner")
    with pytest.raises(RevokedError):
        live.pin().route("bookings")


async def test_revoking_a_key_stops_the_cards_that_have_no_other_signer(live):
    second = generate_key()
    live.add("alone")
    both = records.agent_records(card("both"), live.signer, second)
    live.publish(both | records.key_records(second.public_key))
    run = live.pin()
    await run.resolve("alone")
    live.revoke(records.key_records(live.signer.public_key))
    with pytest.raises(RevokedError, match="key"):
        await run.resolve("alone")
    assert (await run.resolve("both")).name == "both"


async def test_a_run_outlives_the_rotation_of_its_cards_key_but_not_a_claim_of_it(live):
    served, new = live.add(), generate_key()
    run = live.pin()
    before = await run.resolve("planner")
    live.publish(records.key_records(new.public_key))
    live.revoke(records.key_records(live.signer.public_key))
    live.lie(served, signers=(new.public_key.id,))
    live.publish(records.agent_records(card(version="2.0.0"), new))
    with pytest.raises(RevokedError):
        await run.resolve("planner")
    live.publish(records.agent_records(card(), new))
    assert await run.resolve("planner") == before


async def test_an_expired_signature_stops_new_pins_and_no_running_one(live):
    live.add(expires=2000)
    live.add("spare")
    catalog = Catalog(live.snapshot, Guard())
    running, new = (Pin(live, catalog, at, False) for at in (1000, 3000))
    for _ in range(2):
        with pytest.raises(VerificationError, match="expired"):
            await new.resolve("planner")
        assert new.find().name == "spare"
        assert (await running.resolve("planner")).name == running.find().name == "planner"


LIES = {
    "altered": lambda ours, other: {
        "card": msgspec.Raw(bytes(ours.card).replace(b"agents.example", b"evil.example"))
    },
    "substituted": lambda ours, other: {"card": other.card},
    "substituted with its hashes": lambda ours, other: {
        name: getattr(other, name) for name in ("card", "fingerprint", "digest")
    },
    "unsigned": lambda ours, other: {
        "card": msgspec.Raw(json.dumps(json.loads(bytes(ours.card)) | {"signatures": []}).encode())
    },
    "no signers": lambda ours, other: {"signers": ()},
    "digest": lambda ours, other: {"digest": other.digest},
    "version": lambda ours, other: {"card_version": "9.0.0"},
    "skill": lambda ours, other: {"skills": ("plan", "pay")},
    "name": lambda ours, other: {"name": "spare"},
    "no card": lambda ours, other: {"card": msgspec.Raw(b"[1]")},
    "malformed": lambda ours, other: {"skills": 7},
}


@pytest.mark.parametrize("lie", LIES)
async def test_a_bad_record_is_refused_and_takes_no_other_down(live, lie):
    served, other = live.add(), live.add("spare")
    live.lie(served, **LIES[lie](only(served), only(other)))
    run = live.pin()
    with pytest.raises(VerificationError, match="'planner'"):
        await run.resolve("planner")
    assert run.find(skill="plan").name == "spare"
    assert [match.name for match in run.find_all()] == ["spare"]


async def test_a_key_vouches_only_for_its_name_patterns(live):
    live.add("trip-planner")
    live.add("payments")
    live.publish(records.key_records(live.signer.public_key, ["trip-*"]))
    assert await live.pin().resolve("trip-planner")
    with pytest.raises(VerificationError, match="no trusted key"):
        await live.pin().resolve("payments")


async def test_a_key_cannot_pass_under_another_keys_id(live):
    rogue, trusted = generate_key(), records.key_records(live.signer.public_key)
    live.lie(trusted, jwk=rogue.public_key.jwk)
    live.lie(records.agent_records(card(), rogue), signers=(live.signer.public_key.id,))
    with pytest.raises(VerificationError, match="no trusted key"):
        await live.pin().resolve("planner")


async def test_a_peer_needs_no_signature_and_is_selected_by_its_cards_version(live):
    served = records.peer_records(card("partner", "4.2.0-beta"), version="1")
    live.publish(served)
    run = live.pin()
    assert (await run.resolve("partner")).version == run.find().version == "4.2.0-beta"
    with pytest.raises(NotFoundError):
        await run.resolve("partner", "1")
    live.revoke(served)
    for pin in (run, live.pin()):
        with pytest.raises(RevokedError):
            await pin.resolve("partner")


async def test_every_real_card_that_signs_resolves(live, test_data):
    resolved = 0
    for path in sorted((test_data / "cards").glob("*.json")):
        try:
            served = records.agent_records(json.loads(path.read_bytes()), live.signer)
        except (PinfoldError, ValueError):
            continue
        live.publish(served)
        record = only(served)
        assert (await live.pin().resolve(record.name, record.version)).name == record.name
        resolved += 1
    assert resolved


def test_a_route_is_at_the_first_gateway_by_name_whose_selector_fits(live):
    live.add_route(labels={"zone": "eu"}, version="3")
    live.publish(records.gateway_records("a-us", "https://us.example", zone="us"))
    assert live.pin().route("bookings").url == f"{GATEWAY}/mcp/bookings@3"
    live.publish(records.gateway_records("b-eu", "https://eu.example/in/", zone="eu"))
    assert live.pin().route("bookings").url == "https://eu.example/in/mcp/bookings@3"
    live.publish({"gateway@main": None, "gateway@b-eu": b"[]"})
    with pytest.raises(NotFoundError, match="no gateway"):
        live.pin().route("bookings")


def test_a_routes_tools_are_the_callers_own_and_a_revocation_reaches_them(live):
    served = live.add_route()
    run = live.pin()
    run.route("bookings").tools[0].definition["name"] = "spoilt"
    assert [tool.definition for tool in run.route("bookings").tools] == [TOOL]
    live.revoke(served)
    with pytest.raises(RevokedError, match="route/bookings@1"):
        run.route("bookings")


def test_a_toolset_needs_its_named_routes_and_skips_optional_ones(live):
    live.add_route("a")
    live.add_route("b")
    live.add_route("agent", protocol="a2a", agent="planner", tools=())
    run = live.pin()
    assert list(run.toolset().routes) == ["a", "b"]
    assert list(run.narrow(routes=["b"]).toolset().routes) == ["b"]
    tools = run.toolset("a", optional=["gone"])
    assert (list(tools.routes), list(tools.skipped)) == (["a"], ["gone"])
    with pytest.raises(NotFoundError):
        run.toolset("a", "gone")


async def test_narrowing_only_shrinks(live):
    live.add("a")
    live.add("b")
    live.add_route()
    run = live.pin()
    assert run.find().name == "a"  # what the parent has looked up must not leak to the child
    child = run.narrow(agents=["b"], routes=[])
    for pin in (child, child.narrow(), child.narrow(agents=["a", "b"], routes=["bookings"])):
        assert pin.find().name == "b"
        assert [match.name for match in pin.find_all()] == ["b"]
        assert pin.routes() == []
        for forbidden in (lambda p: p.find(name="a", skill="plan"), lambda p: p.route("bookings")):
            with pytest.raises(NotPermittedError):
                forbidden(pin)
    assert run.narrow(agents=[]).route("bookings")
    with pytest.raises(InvalidInputError, match="list of strings"):
        run.narrow(agents="a")


@pytest.mark.parametrize("patterns", [["trip-*"], ["trip-planner"]])
async def test_a_refusal_does_not_reveal_what_was_withheld(live, patterns):
    async def refusals():
        run = live.pin(agents=patterns, routes=patterns)
        with pytest.raises(NotPermittedError) as agent:
            await run.resolve("payments")
        with pytest.raises(NotPermittedError) as route:
            run.route("payments")
        with pytest.raises(NotFoundError) as found:
            run.find(skill="pay")
        return [str(refusal.value) for refusal in (agent, route, found)], run.routes()

    live.add("trip-planner")
    before = await refusals()
    live.add("payments", skill="pay")
    live.add_route("payments")
    assert await refusals() == before
    assert live.pin(agents=patterns).find().name == "trip-planner"


async def test_a_pinned_fingerprint_admits_no_other_card(live):
    pinned = only(live.add()).fingerprint
    assert await live.pin(fingerprints={"planner": pinned}).resolve("planner")
    newer = only(live.add(version="2.0.0")).fingerprint
    with pytest.raises(FingerprintMismatchError):
        await live.pin(fingerprints={"planner": pinned}).resolve("planner")
    with pytest.raises(FingerprintMismatchError):
        await live.pin().resolve("planner", fingerprint=pinned)
    assert await live.pin(fingerprints={"planner": [pinned, newer]}).resolve("planner")


async def test_the_callers_own_keys_hold_against_a_registry_that_trusts_others(live):
    live.add("ours")
    rogue, own = generate_key(), {"publisher_keys": [live.signer.public_key.pem()]}
    live.publish(records.key_records(rogue.public_key) | records.agent_records(card("new"), rogue))
    peer = records.peer_records(card("posing"))
    live.publish(peer)
    assert await live.pin().resolve("new")
    assert await live.pin(**own).resolve("ours")
    for name in ("new", "posing"):
        with pytest.raises(VerificationError):
            await live.pin(**own).resolve(name)
    assert await live.pin(**own, fingerprints={"posing": only(peer).fingerprint}).resolve("posing")


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://a.example.com/a2a", True),
        ("https://A.Example.com:443?x", True),
        ("http://127.0.0.1:9000/", True),
        ("http://a.example.com/", False),
        ("https://a.example.com:8443/", False),
        ("https://evil.test/.example.com", False),
        ("https://evil.test#.example.com", False),
        ("https://a.example.com.evil.test/", False),
        ("https://a.example.com@evil.test/", False),
        ("https://evil.test\\@a.example.com/", False),
    ],
)
def test_allowed_endpoints_match_the_origin_alone(url, allowed):
    guard = Guard(endpoints=["https://*.example.com/", "http://127.0.0.1:*"])
    try:
        guard.check_endpoints("planner", [url])
    except NotPermittedError as refusal:
        assert not allowed
        assert url not in str(refusal)
    else:
        assert allowed


async def test_allowed_endpoints_bind_cards_and_the_gateway_that_gets_the_token(live):
    live.add()
    live.add_route()
    with pytest.raises(NotPermittedError):
        await live.pin(endpoints=[GATEWAY]).resolve("planner")
    with pytest.raises(NotPermittedError):
        live.pin(endpoints=["https://agents.example"]).route("bookings")
    assert live.pin(endpoints=["https://*.example"]).find()


@pytest.mark.parametrize("verify", [lambda c: False, lambda c: 1 / 0, lambda c: SimpleNamespace()])
async def test_verify_refuses_unless_it_plainly_accepts(live, verify):
    live.add()
    assert await live.pin(verify=lambda card: card.name == "planner").resolve("planner")
    with pytest.raises(VerificationError, match="`verify` refused"):
        await live.pin(verify=verify).resolve("planner")


async def never(card):
    return False


@pytest.mark.parametrize(
    "rules",
    [
        {"agents": "trip-*"},
        {"fingerprints": {"a": "abc"}},
        {"publisher_keys": ["travel.pub.pem"]},
        {"publisher_keys": [b"junk"]},
        {"endpoints": ["https://example.com/path"]},
        {"verify": never},
    ],
)
def test_a_rule_that_could_not_hold_is_refused_at_once(rules):
    with pytest.raises(InvalidInputError):
        Guard(**rules)

"""Each way in which a client can be lied to, and the honest ways forward."""

import time
from contextlib import suppress
from copy import copy

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.structs import replace

from pinfold import PinExpiredError, VerificationError
from pinfold.formats import source
from pinfold.formats.builder import next_root
from pinfold.formats.envelope import Envelope, public_key
from pinfold.formats.snapshot import ALL_VIEWS, Delta, Poll, Root, Update, fingerprint
from pinfold.formats.verifier import GapError, RollbackError, Verifier
from tests.support.snapshots import Tenant, catch_up

REVOCATION = "revoked/agent/a@sha256:0"


@pytest.fixture
def tenant():
    return Tenant()


@pytest.fixture
def verifier(tenant):
    verifier = tenant.verifier()
    catch_up(verifier, tenant)
    return verifier


def whole(tenant):
    return Update.parse(tenant.answer(Poll(have=[])))


def event(tenant, changes=None):
    return Update.parse(tenant.publish(changes or {"a@1": 1}))


def resealed(tenant, update, /, **claims):
    head = replace(tenant.snapshot.head, **claims)
    return replace(update, head=Envelope.seal(head, tenant.online_key))


def assert_refused(verifier, update, reason, kind=VerificationError):
    held = verifier.snapshot
    with pytest.raises(VerificationError, match=reason) as refusal:
        verifier.accept(update, time.time())
    assert type(refusal.value) is kind
    assert verifier.snapshot is held


def test_an_altered_head_is_refused(tenant, verifier):
    update = event(tenant)
    payload = update.head.payload.replace(b'"revision":3', b'"revision":9')
    assert_refused(verifier, replace(update, head=replace(update.head, payload=payload)), "signed")


@pytest.mark.parametrize("signer", ["nobody", "a stranger", "the root key"])
def test_a_head_needs_the_online_keys_signature(tenant, verifier, signer):
    update = event(tenant)
    keys = {"a stranger": [Ed25519PrivateKey.generate()], "the root key": [tenant.root_key]}
    head = Envelope.seal(tenant.snapshot.head, *keys.get(signer, []))
    assert_refused(verifier, replace(update, head=head), "not signed")


def test_an_older_revision_is_refused(tenant, verifier):
    old = whole(tenant)
    verifier.accept(event(tenant), time.time())
    assert_refused(verifier, old, "older", RollbackError)


def test_the_same_revision_with_other_content_is_refused(tenant, verifier):
    twin = copy(tenant)
    verifier.accept(event(tenant), time.time())
    twin.publish({"other@1": 1})
    assert_refused(verifier, whole(twin), "forked")
    twin.publish({"other@2": 1})
    assert_refused(verifier, whole(twin), "forked")


def test_a_frozen_head_does_not_make_us_younger_nor_a_replayed_one_older(tenant, verifier):
    start, frozen = time.time(), whole(tenant)
    assert verifier.accept(frozen, start + 1000).age(start + 1000) > 900
    tenant.clock = lambda: start + 1000
    catch_up(verifier, tenant, start + 1000)
    assert verifier.accept(frozen, start + 1000).age(start + 1000) == 0


def test_a_head_from_the_future_is_not_fresh_and_does_not_shut_out_the_next(tenant, verifier):
    tenant.clock = lambda: time.time() + 10**6
    assert verifier.accept(event(tenant), time.time()).age(time.time()) > 10**5
    tenant.clock = time.time
    assert catch_up(verifier, tenant).age(time.time()) < 10**3


def test_shards_of_two_revisions_cannot_be_mixed(tenant):
    tenant.publish({"a@1": 1, "b@1": 1})
    old = whole(tenant)
    tenant.publish({"a@1": 2, "b@1": 2})
    new = whole(tenant)
    mixed = [s for s in old.shards if "a@1" in s] + [s for s in new.shards if "a@1" not in s]
    assert_refused(tenant.verifier(), replace(new, shards=mixed), "not part of the signed view")
    assert_refused(tenant.verifier(), replace(old, head=new.head), "signed hash")


@pytest.mark.parametrize(
    "delta", [Delta({"a@1": Raw(b"2")}), Delta(), Delta({"a@1": Raw(b"1")}, ["gateway@main"])]
)
def test_a_delta_that_substitutes_hides_or_drops_a_record_is_refused(tenant, verifier, delta):
    assert_refused(verifier, replace(event(tenant), deltas={"runtime": delta}), "signed hash")


def test_a_listing_cannot_be_cut_up_differently(tenant):
    update = whole(tenant)
    first, second, *rest = update.listing["runtime"]
    listing = {"runtime": [first + second[:1], second[1:], *rest]}
    assert_refused(tenant.verifier(), replace(update, listing=listing), "signed hash")


@pytest.mark.parametrize("claim", ["tenant", "registry"])
def test_another_tenants_or_registrys_head_is_refused(tenant, verifier, claim):
    assert_refused(verifier, resealed(tenant, event(tenant), **{claim: "other"}), "another")


def test_a_gap_is_noticed_and_closed_with_only_the_shards_that_differ(tenant, verifier):
    event(tenant, {"a@1": 1})
    assert_refused(verifier, event(tenant, {"a@2": 1}), "does not follow", GapError)
    update = Update.parse(tenant.answer(verifier.poll(shards=True)))
    assert [set(shard) for shard in update.shards] == [{"a@1", "a@2"}]
    assert verifier.accept(update, time.time()).id == tenant.snapshot.id


def test_a_retired_key_stays_retired(tenant, verifier):
    thief = copy(tenant)
    tenant.rotate()
    catch_up(verifier, tenant)
    thief.publish({"evil@1": 1})
    assert_refused(verifier, whole(thief), "not signed by a current")


def test_a_key_is_retired_even_by_an_update_that_then_fails(tenant, verifier):
    thief = copy(tenant)
    tenant.rotate()
    thief.publish({"evil@1": 1})
    assert_refused(verifier, replace(whole(thief), roots=tenant.roots), "not signed by a current")
    assert_refused(verifier, whole(thief), "not signed by a current")


def test_running_and_new_clients_follow_rotations_of_both_keys(tenant, verifier):
    for root in (False, True, True, False):
        tenant.rotate(root=root)
    for client in (verifier, tenant.verifier()):
        assert catch_up(client, tenant).roots == tenant.roots


def test_a_skipped_root_is_refused(tenant, verifier):
    tenant.rotate()
    tenant.rotate()
    assert_refused(
        verifier := tenant.verifier(), replace(whole(tenant), roots=tenant.roots[::2]), "follow"
    )
    assert_refused(verifier, replace(whole(tenant), roots=tenant.roots[1:]), "TRUST_ROOT")


@pytest.mark.parametrize("signers", [["old"], ["new"], ["online", "new"]])
def test_a_root_needs_both_root_keys(tenant, verifier, signers):
    keys = {
        "old": tenant.root_key,
        "new": Ed25519PrivateKey.generate(),
        "online": tenant.online_key,
    }
    second = {"number": 2, "previous": tenant.trust_root, "root_key": public_key(keys["new"])}
    root = replace(tenant.roots[0].claims(Root), **second)
    roots = (*tenant.roots, Envelope.seal(root, *map(keys.get, signers)))
    assert_refused(verifier, replace(event(tenant), roots=roots), "both root keys")


def test_a_leaked_old_root_key_cannot_rewrite_roots_that_we_hold(tenant, verifier):
    thief = copy(tenant)
    tenant.rotate(root=True)
    catch_up(verifier, tenant)
    thief.rotate()
    thief.rotate()
    assert_refused(verifier, whole(thief), "contradict")


def test_a_later_trust_root_shuts_out_a_leaked_root_key_for_new_clients_too(tenant):
    thief = copy(tenant)
    tenant.rotate(root=True)
    thief.rotate()
    tenant.trust_root = fingerprint(tenant.roots[1])
    assert_refused(tenant.verifier(), whole(thief), "TRUST_ROOT")
    assert catch_up(tenant.verifier(), tenant).roots == tenant.roots


def test_a_later_trust_root_cannot_be_given_another_past(tenant):
    tenant.rotate()
    first = replace(tenant.roots[0].claims(Root), online_keys=())
    roots = (Envelope.seal(first, tenant.root_key), tenant.roots[1])
    tenant.trust_root = fingerprint(tenant.roots[1])
    assert_refused(tenant.verifier(), replace(whole(tenant), roots=roots), "follow")


def test_another_registry_is_not_trusted_on_first_use(tenant):
    assert_refused(tenant.verifier(), whole(Tenant()), "TRUST_ROOT")


def test_a_document_of_the_wrong_type_is_refused(tenant, verifier):
    update = event(tenant)
    root_as_head = Envelope.seal(tenant.roots[0].claims(Root), tenant.online_key)
    assert_refused(verifier, replace(update, head=root_as_head), "expected a head")
    assert_refused(verifier, replace(update, roots=(*tenant.roots, update.head)), "expected a root")


def test_a_new_epoch_may_go_back_but_keeps_its_revocations_and_shuts_out_the_old(tenant, verifier):
    backup = tenant.snapshot
    tenant.publish({REVOCATION: {}})
    tenant.publish({"later@1": 1})
    catch_up(verifier, tenant)
    old_epoch = whole(tenant)
    tenant.rotate(restore=backup)
    restored = catch_up(verifier, tenant)
    assert restored.head.position == (2, 3)
    assert restored.views["runtime"].get(REVOCATION) is None
    assert verifier.accept(event(tenant), time.time()).is_revoked(REVOCATION)
    assert_refused(
        verifier, resealed(tenant, old_epoch, epoch=1, revision=99), "epoch", RollbackError
    )


def test_an_event_of_an_epoch_whose_root_we_lack_is_a_gap_and_not_old_news(tenant, verifier):
    tenant.roots += (next_root(tenant.roots, tenant.root_key, new_epoch=True),)
    assert_refused(verifier, replace(event(tenant), roots=()), "epoch", GapError)
    assert catch_up(verifier, tenant).head.epoch == 2


def test_a_past_revision_is_recalled_only_by_its_own_id(tenant, verifier):
    past = verifier.snapshot.id
    present = verifier.accept(event(tenant), time.time())
    update = Update.parse(tenant.answer(verifier.poll(at=past)))
    assert verifier.recall(update, past).views["runtime"].get("a@1") is None
    assert verifier.snapshot is present
    with pytest.raises(VerificationError, match="not the revision"):
        verifier.recall(whole(tenant), past)
    with pytest.raises(PinExpiredError):
        tenant.answer(verifier.poll(at="sha256:" + "0" * 64))


def test_a_large_snapshot_arrives_in_pages_while_it_changes(tenant, monkeypatch):
    monkeypatch.setattr(source, "PAGE_BYTES", 2000)
    tenant.publish({f"{n}@1": "x" * 100 for n in range(200)})
    verifier, pages = tenant.verifier(), 0
    while verifier.snapshot is None and (pages := pages + 1) < 50:
        tenant.publish({f"{pages}@1": pages})
        with suppress(GapError):
            verifier.accept(Update.parse(tenant.answer(verifier.poll())), time.time())
    assert pages > 3
    assert verifier.snapshot.id == tenant.snapshot.id


def test_a_change_too_large_for_a_delta_is_announced(tenant, verifier, monkeypatch):
    monkeypatch.setattr(source, "PAGE_BYTES", 50)
    assert not event(tenant, {"a@1": "x" * 100}).deltas
    assert catch_up(verifier, tenant).id == tenant.snapshot.id


def test_an_answer_holds_only_the_views_that_were_asked_for(tenant, verifier):
    tenant.publish({"a@1": 1}, gateway={"upstream@": "hidden"})
    for poll in (verifier.poll(), verifier.poll(shards=True)):
        assert b"hidden" in tenant.source.answer(replace(poll, views=ALL_VIEWS))
        assert b"hidden" not in tenant.source.answer(poll)


def test_a_source_has_news_only_for_those_who_lack_something(tenant, verifier):
    lagging = tenant.source
    assert not tenant.source.has_news(verifier.poll())
    tenant.rotate()
    assert tenant.source.has_news(verifier.poll())
    catch_up(verifier, tenant)
    event(tenant)
    assert tenant.source.has_news(verifier.poll())
    catch_up(verifier, tenant)
    assert not lagging.has_news(verifier.poll())


def test_a_source_forgets_old_revisions(tenant, verifier):
    for n in range(source.RECENT + 1):
        assert tenant.source.knows(verifier.snapshot.id)
        tenant.publish({"a@1": n})
    assert not tenant.source.knows(verifier.snapshot.id)
    assert catch_up(verifier, tenant).id == tenant.snapshot.id


keys = st.builds("{}@{}".format, st.text('ab"\\旅', max_size=2), st.sampled_from("12"))
changes = st.dictionaries(keys, st.none() | st.integers() | st.text(max_size=3), max_size=5)


@given(st.lists(st.tuples(changes, changes), max_size=6), st.randoms())
def test_any_sequence_of_deltas_equals_the_full_snapshot(steps, random):
    tenant = Tenant()
    orderly, unlucky, fresh = (tenant.verifier(ALL_VIEWS) for _ in range(3))
    catch_up(orderly, tenant)
    catch_up(unlucky, tenant)
    events = [Update.parse(tenant.publish(*step)) for step in steps]
    for update in events:
        orderly.accept(update, time.time())
    for update in random.choices(events, k=2 * len(events)):  # lost, repeated and reordered
        with suppress(GapError, RollbackError):
            unlucky.accept(update, time.time())
    catch_up(unlucky, tenant)
    catch_up(fresh, tenant)
    for client in (orderly, unlucky, fresh):
        for name, view in tenant.snapshot.views.items():
            held = client.snapshot.views[name]
            assert {r.key: r.body for r in held} == {r.key: r.body for r in view}


@pytest.fixture(scope="module")
def genuine():
    tenant = Tenant()
    verifier = tenant.verifier()
    catch_up(verifier, tenant)
    delta = tenant.publish({"a@1": {"b": [1]}, "gateway@main": None})
    return verifier, tenant.snapshot, [delta, tenant.answer(Poll(have=[]))]


def assert_genuine_or_refused(genuine, data):
    verifier, truth, _ = genuine
    with suppress(VerificationError):
        snapshot = copy(verifier).accept(Update.parse(data), time.time())
        held, true = snapshot.views["runtime"], truth.views["runtime"]
        assert {r.key: r.body for r in held} == {r.key: r.body for r in true}


@settings(max_examples=300)
@given(st.integers(0, 1), st.integers(-600, 1500), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_bytes_give_the_true_snapshot_or_our_own_error(genuine, which, at, cut, insert):
    data = genuine[2][which]
    at %= len(data)
    assert_genuine_or_refused(genuine, data[:at] + insert + data[at + cut :])


junk = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["runtime", "put", "drop", "a@1", ""]), inner, max_size=2)
    ),
)


@settings(max_examples=150)
@given(st.integers(0, 1), st.sampled_from(Update.__struct_fields__), junk)
def test_a_replaced_member_gives_the_true_snapshot_or_our_own_error(genuine, which, name, value):
    update = msgspec.json.decode(genuine[2][which]) | {name: value}
    assert_genuine_or_refused(genuine, msgspec.json.encode(update))


def test_deep_nesting_is_our_own_error():
    with pytest.raises(VerificationError):
        Update.parse(b'{"shards":[{"a":' + b"[" * 100_000)


def test_revocations_remembered_before_any_snapshot_count(tenant):
    verifier = Verifier(tenant.trust_root, tenant.tenant)
    verifier.remember(frozenset([REVOCATION]))
    assert catch_up(verifier, tenant).is_revoked(REVOCATION)

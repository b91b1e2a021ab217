import json

import pytest
from a2a.types import AgentCard
from google.protobuf.json_format import ParseDict

from pinfold.errors import InvalidInputError, LimitError, VerificationError
from pinfold.formats.cards import (
    claimed_keys,
    embedded_key,
    merge_signatures,
    read_card,
    sign_card,
    to_agent_card,
    verify_card,
)
from pinfold.formats.cards.forms import sdk_form
from tests.formats.cards.samples import b64, foreign_signature, full, header_of, minimal, signer

OLD, NEW = signer(), signer("EdDSA", "successor")


def verify(document, *signers, now=1_000):
    return verify_card(document, [one.public_key for one in signers or [OLD]], now=now)


def test_a_signed_card_verifies_and_its_document_verifies_to_the_same_card():
    card = verify(sign_card(full(), OLD))
    assert (card.content, card.signers, card.expires_at) == (full(), (OLD.public_key.id,), None)
    assert verify(json.loads(json.dumps(card.document, sort_keys=True))) == card
    assert read_card(card.document).fingerprint == card.fingerprint


def test_the_message_for_callers_is_what_protobuf_parses():
    signed = sign_card(full(), OLD)
    assert to_agent_card(verify(signed)) == ParseDict(signed, AgentCard())


def nested_params(depth):
    params = json.loads('{"a":' * depth + "1" + "}" * depth)
    return minimal(capabilities={"extensions": [{"params": params}]})


def test_the_deepest_card_that_signs_survives_the_wire():
    message = to_agent_card(verify(sign_card(nested_params(30), OLD)))
    assert AgentCard.FromString(message.SerializeToString()) == message
    with pytest.raises(InvalidInputError, match="deeper"):
        sign_card(nested_params(31), OLD)


UNSEEN_BY_THE_SDKS = {
    "unknown field": lambda card: card.update(note="x"),
    "legacy url": lambda card: card.update(url="https://evil.example"),
    "requirement removed": lambda card: card["securityRequirements"].pop(0),
    "requirement renamed": lambda card: card["securityRequirements"][0].update(schemes={"x": {}}),
    "anonymous access": lambda card: card["securityRequirements"].append({}),
    "mtls removed": lambda card: card["securitySchemes"].pop("mtls"),
    "empty list": lambda card: card["capabilities"]["extensions"][0]["params"].update(allow=[]),
}


@pytest.mark.parametrize("edit", UNSEEN_BY_THE_SDKS.values(), ids=UNSEEN_BY_THE_SDKS)
class TestAnEditThatTheOfficialFormMisses:
    def test_fails_our_signature(self, edit):
        signed = sign_card(full(), OLD)
        edit(signed)
        assert sdk_form(signed) == sdk_form(full())
        with pytest.raises(VerificationError, match="changed after signing"):
            verify(signed)

    def test_is_not_excused_by_a_weaker_signature_beside_ours(self, edit):
        signed = sign_card(full(), OLD)
        signed["signatures"].append(foreign_signature(sdk_form(full()), NEW))
        edit(signed)
        with pytest.raises(VerificationError):
            verify(signed, OLD, NEW)

    def test_is_never_served_under_a_foreign_signature(self, edit):
        signed = full() | {"signatures": [foreign_signature(sdk_form(full()))]}
        untouched = json.loads(json.dumps(verify(signed).document))
        edit(signed)
        assert verify(signed).document == untouched


def test_stripping_our_fingerprint_or_all_that_it_adds_is_no_way_down():
    [signature] = sign_card(full(), OLD)["signatures"]
    header = header_of(signature)
    del header["pinfold_card"]
    stripped = signature | {"protected": b64(json.dumps(header).encode())}
    for card, member in [(full(), stripped), (sdk_form(full()), signature)]:
        with pytest.raises(VerificationError):
            verify(card | {"signatures": [member]})


@pytest.mark.parametrize("payload", [full(), sdk_form(full())], ids=["raw", "sdk"])
def test_signing_replaces_a_weaker_signature_by_the_same_key(payload):
    theirs = foreign_signature(payload, NEW)
    signed = sign_card(full() | {"signatures": [foreign_signature(payload), theirs]}, OLD)
    assert signed["signatures"][:-1] == [theirs]


def test_a_raw_signature_covers_an_older_card_as_it_is():
    written = minimal(pricing="free")
    signed = written | {"signatures": [foreign_signature(written)]}
    card = verify(signed)
    assert (card.document, card.endpoints) == (signed, (written["url"],))
    assert verify(card.document) == card
    assert verify(sign_card(card.document, NEW), NEW).fingerprint == card.fingerprint
    with pytest.raises(VerificationError):
        verify(signed | {"pricing": "dear"})


def test_the_specifications_form_keeps_empty_required_fields_and_drops_defaults():
    covered = full() | {"capabilities": {"streaming": False}, "skills": []}
    written = covered | {"capabilities": {"streaming": False, "extensions": []}, "note": "x"}
    covered["securityRequirements"] = [{"schemes": {"bearer": {}}}]
    written["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
    covered["securitySchemes"] = written["securitySchemes"] = {
        "bearer": full()["securitySchemes"]["bearer"]
    }
    signature = foreign_signature(covered)
    card = verify(written | {"signatures": [signature | {"header": {"note": "unsigned"}}]})
    assert card.document == covered | {"signatures": [signature]}


def test_a_key_that_covers_less_is_not_counted_as_a_signer_of_more():
    signed = sign_card(full(), OLD)
    signed["signatures"].append(foreign_signature(sdk_form(full()), NEW))
    assert verify(signed, OLD, NEW).signers == (OLD.public_key.id,)


def test_a_second_signature_keeps_the_fingerprint_and_the_first():
    once = sign_card(minimal(authentication={"schemes": ["bearer"]}), OLD)
    twice = sign_card(sign_card(once, NEW), NEW)
    assert len(twice["signatures"]) == 2
    assert verify(twice, OLD) == verify(once, OLD)
    assert verify(twice, NEW).fingerprint == verify(once).fingerprint
    assert verify(twice, OLD, NEW).signers == (OLD.public_key.id, NEW.public_key.id)


def test_signatures_of_other_content_are_dropped():
    changed = sign_card(full(), OLD) | {"version": "2.0.0"}
    assert claimed_keys(sign_card(changed, NEW)) == (NEW.public_key.id,)


def test_merging_adds_signers_renews_expiry_and_ignores_repeats():
    short, long = (sign_card(full(), OLD, expires=until) for until in (2_000, 3_000))
    both = merge_signatures(long, sign_card(full(), NEW))
    assert len(verify(both, OLD, NEW).signers) == 2
    assert merge_signatures(short, long) == merge_signatures(long, short) == long
    assert merge_signatures(both, sign_card(full(), OLD, expires=3_000)) == both


def test_a_card_lasts_as_long_as_its_longest_signature():
    signed = sign_card(sign_card(full(), OLD, expires=2_000), NEW, expires=3_000)
    assert verify(signed, OLD, NEW).expires_at == 3_000
    assert verify(signed, OLD, NEW, now=2_000).signers == (NEW.public_key.id,)
    with pytest.raises(VerificationError, match="expired at 1970-01-01 00:50:00"):
        verify(signed, OLD, NEW, now=3_000)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"alg": "none"}, "uses 'none'"),
        ({"alg": "HS256"}, "uses 'HS256'"),
        ({"alg": "RS256"}, "not by a trusted key"),
        ({"crit": ["x"]}, "extension"),
        ({"exp": 999}, "expired"),
        ({"exp": "never"}, "not a time"),
        ({"exp": 10**400}, "not a time"),
        ({"nbf": 1_001}, "not valid yet"),
        ({"kid": []}, "malformed"),
    ],
)
def test_a_header_that_we_cannot_honour_is_refused(header, cause):
    with pytest.raises(VerificationError, match=cause):
        verify(full() | {"signatures": [foreign_signature(full(), **header)]})


def test_a_key_that_the_card_offers_is_not_trusted():
    signed = sign_card(full(), NEW)
    assert embedded_key(signed) == NEW.public_key
    offer = {"jwk": NEW.public_key.jwk, "jku": "https://keys.example/jwks.json"}
    signed["signatures"].append(foreign_signature(full(), NEW, **offer))
    with pytest.raises(VerificationError, match="not trusted"):
        verify(signed, OLD)


def test_bad_signatures_do_not_hide_a_later_good_one_and_are_not_served():
    signed = sign_card(full(), OLD)
    junk = [None, {"protected": "!", "signature": ""}, foreign_signature(full(), NEW)]
    assert verify(signed | {"signatures": junk + signed["signatures"]}).document == signed


def test_a_signed_field_that_is_spelled_twice_is_refused():
    twice = full() | {"supported_interfaces": [{"url": "https://evil.example"}]}
    with pytest.raises(InvalidInputError, match="twice"):
        verify(twice | {"signatures": [foreign_signature(twice)]})


def test_an_unsigned_card_is_told_how_to_be_signed():
    with pytest.raises(VerificationError, match="pinfold sign"):
        verify(full())


def test_limits_hold_for_signing_and_verifying():
    big = full() | {"description": "x" * 256 * 1024}
    for refused in (
        lambda: sign_card(big, OLD),
        lambda: verify(big),
        lambda: verify(full() | {"signatures": [{}] * 17}),
    ):
        with pytest.raises(LimitError):
            refused()


def test_a_known_fingerprint_does_not_change_how_a_card_is_read():
    older = minimal(signatures=[foreign_signature(minimal())])
    for document in (sign_card(full(), signer()), older):
        card = read_card(document)
        assert read_card(document, fingerprint=card.fingerprint) == card
        assert read_card(document, fingerprint="sha256:" + "0" * 64) == card

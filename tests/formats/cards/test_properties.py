import copy
import json
from contextlib import suppress

import pytest
from a2a.types import AgentCard
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.errors import PinfoldError
from pinfold.formats.canonical import canonical
from pinfold.formats.cards import (
    convert_card,
    embedded_key,
    read_card,
    sign_card,
    to_agent_card,
    verify_card,
)
from tests.formats.cards.samples import foreign_signature, full, minimal, signer

KEYS = [signer().public_key]
SIGNED = sign_card(full(), signer())
OLDER = minimal(
    protocolVersion="0.3.0",
    preferredTransport="REST",
    additionalInterfaces=[{"url": "a.example:443", "transport": "GRPC"}],
    provider={"name": "Example"},
    supportsAuthenticatedExtendedCard=True,
    capabilities={"extensions": ["https://a.example/ext"]},
    securitySchemes={
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "oauth": {"type": "oauth2", "flows": {"password": {}, "implicit": {"scopes": {"a": ""}}}},
    },
    skills=[{"name": "plan", "examples": [{}], "security": [{"oauth": ["a"]}]}, "book"],
    authentication=[
        {"schemes": ["bearer", "key"], "required": False, "credentials": "{}"},
        {"type": "apiKey", "header": "X-Other"},
        {"type": "oauth2", "tokenUrl": "https://id.example", "scopes": {"a": "b"}},
    ],
)
AWKWARD = [
    *(None, True, False, 0, 1, -1.5, 2**53, 10**400, 1e300, float("nan"), float("inf")),
    *("", "x", "\0", "\ud800", [], {}, [[]], [None], ["x"], [{}], {"x": {}}, {"\udc00": 1}),
]
NAMES = ["x", "url", "header", "type", "list", "schemes", "security", "auth", "flows", "icon_url"]
values = st.recursive(
    st.sampled_from(AWKWARD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=4,
)
GONE = object()


def places(value, path=()):
    """The path of each part, and of a few parts that could be added."""
    if isinstance(value, dict):
        yield from ((*path, name) for name in NAMES if name not in value)
    elif isinstance(value, list):
        yield (*path, len(value))
    else:
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        yield from places(member, (*path, key))


def changed(value, path, new):
    first, *rest = path
    value = copy.copy(value)
    if rest:
        value[first] = changed(value[first], rest, new)
    elif isinstance(value, list):
        value[first : first + 1] = [] if new is GONE else [new]
    elif new is GONE:
        value.pop(first, None)
    else:
        value[first] = new
    return value


def test_any_single_change_to_a_signed_card_fails_to_verify():
    tried = 0
    for path in places(SIGNED):
        if path == ("signatures", 1):
            continue  # a further signature changes no card, and a bad one is dropped
        for new in [GONE, *AWKWARD]:
            document = changed(SIGNED, path, new)
            if json.dumps(document) != json.dumps(SIGNED):
                tried += 1
                with pytest.raises(PinfoldError):
                    verify_card(document, KEYS, now=0)
    assert tried > 5_000


@pytest.mark.parametrize("member", ["protected", "signature"])
def test_any_changed_character_of_a_signature_fails_to_verify(member):
    text = SIGNED["signatures"][0][member]
    for place, old in enumerate(text):
        for new in {chr(ord(old) ^ 1), "", f"{old}="}:
            edit = text[:place] + new + text[place + 1 :]
            with pytest.raises(PinfoldError):
                verify_card(changed(SIGNED, ("signatures", 0, member), edit), KEYS, now=0)


def signs_soundly_or_raises_our_error(document):
    for read in (read_card, embedded_key, lambda card: verify_card(card, KEYS, now=0)):
        with suppress(PinfoldError):
            read(document)
    try:
        signed = sign_card(document, signer())
    except PinfoldError as error:
        str(error).encode()
        return
    card = verify_card(json.loads(canonical(signed)), KEYS, now=0)
    assert convert_card(signed) == (card.content, [])
    assert to_agent_card(card) == ParseDict(card.document, AgentCard())


@pytest.mark.parametrize("card", [SIGNED, OLDER], ids=["1.0", "older"])
@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_card_signs_soundly_or_gets_one_of_our_errors(card, data):
    path = data.draw(st.sampled_from(list(places(card))))
    signs_soundly_or_raises_our_error(changed(card, path, data.draw(values | st.just(GONE))))


@pytest.mark.parametrize("card", [full(), OLDER], ids=["1.0", "older"])
@settings(max_examples=150)
@given(data=st.data())
def test_whatever_a_trusted_key_signs_is_served_stably_or_gets_one_of_our_errors(card, data):
    document = changed(card, data.draw(st.sampled_from(list(places(card)))), data.draw(values))
    try:
        canonical(document)
        verified = verify_card(
            document | {"signatures": [foreign_signature(document)]}, KEYS, now=0
        )
    except PinfoldError:
        return
    assert verify_card(verified.document, KEYS, now=0) == verified
    assert to_agent_card(verified).name == verified.name


@pytest.mark.parametrize("document", AWKWARD, ids=lambda value: ascii(value)[:12])
def test_what_is_no_card_gets_one_of_our_errors(document):
    for use in (read_card, lambda d: sign_card(d, signer()), lambda d: verify_card(d, KEYS, now=0)):
        with pytest.raises(PinfoldError):
            use(document)

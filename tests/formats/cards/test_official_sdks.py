import copy
import json
import subprocess

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils.signing import (
    InvalidSignaturesError,
    create_agent_card_signer,
    create_signature_verifier,
)
from google.protobuf.json_format import MessageToDict

from pinfold.errors import InvalidInputError
from pinfold.formats.cards import sign_card, to_agent_card, verify_card
from tests.formats.cards.samples import ALGORITHMS, full, minimal, signer
from tests.support import programs


def python_verifier(key):
    return create_signature_verifier(lambda kid, jku: key.public_key.pem(), [key.algorithm])


def python_signer(key):
    return create_agent_card_signer(
        key.pem(), {"alg": key.algorithm, "kid": "key-1", "typ": "JOSE"}
    )


def javascript(jobs):
    programs.node_package("@a2a-js/sdk")
    command = [programs.find("node"), programs.NODE_PROJECT / "cards.mjs"]
    return json.loads(subprocess.check_output(command, input=json.dumps(jobs).encode()))


def verification(card, key):
    return {"card": card, "publicKey": key.public_key.pem().decode()}


@pytest.fixture(scope="module")
def real_cards(test_data):
    """Each public card, signed, or else the error that it gets."""
    results = []
    for file in sorted((test_data / "cards").glob("*.json")):
        try:
            results.append(sign_card(json.loads(file.read_bytes()), signer()))
        except InvalidInputError as error:
            results.append(error)
    return results


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_python_sdk_verifies_our_signatures(algorithm):
    key = signer(algorithm)
    signed = sign_card(full(), key, expires=2_000)
    python_verifier(key)(parse_agent_card(copy.deepcopy(signed)))
    python_verifier(key)(to_agent_card(verify_card(signed, [key.public_key], now=0)))
    with pytest.raises(InvalidSignaturesError):
        python_verifier(key)(parse_agent_card(signed | {"version": "2"}))


def test_the_javascript_sdk_verifies_our_signatures():
    signed = [(sign_card(full(), key), key) for key in map(signer, ALGORITHMS)]
    altered = [(card | {"version": "2"}, key) for card, key in signed]
    results = javascript([verification(*job) for job in signed + altered])
    assert results == [True] * 4 + [False] * 4


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("serve", [MessageToDict, agent_card_to_dict])
def test_we_verify_the_python_sdks_signatures(algorithm, serve):
    key = signer(algorithm)
    written = full()
    written["supportedInterfaces"][0]["protocolVersion"] = "0.3"  # makes it add legacy fields
    served = serve(python_signer(key)(parse_agent_card(written)))
    card = verify_card(served, [signer("ES256", "other").public_key, key.public_key], now=0)
    assert card.signers == (key.public_key.id,)
    assert "url" not in card.document
    python_verifier(key)(to_agent_card(card))


def test_we_verify_an_older_card_that_the_python_sdk_converted_before_signing():
    written = minimal(defaultInputModes=["text"], defaultOutputModes=["text"])
    message = python_signer(signer())(parse_agent_card(dict(written)))
    served = written | {"signatures": MessageToDict(message)["signatures"]}
    assert verify_card(served, [signer().public_key], now=0).endpoints == (written["url"],)


def test_we_verify_the_javascript_sdks_signatures():
    keys = list(map(signer, ALGORITHMS))
    jobs = [{"card": full(), "privateKey": k.pem().decode(), "alg": k.algorithm} for k in keys]
    for key, signed in zip(keys, javascript(jobs), strict=True):
        assert verify_card(signed, [key.public_key], now=0).name == full()["name"]


def test_most_real_cards_sign_and_the_rest_are_told_what_is_wrong(real_cards):
    errors = [result for result in real_cards if isinstance(result, InvalidInputError)]
    assert len(errors) <= 0.15 * len(real_cards)
    assert all(error.problems for error in errors)


def test_real_cards_that_we_signed_verify_in_both_sdks(real_cards):
    signed = [result for result in real_cards if isinstance(result, dict)]
    for card in signed:
        python_verifier(signer())(parse_agent_card(copy.deepcopy(card)))
    assert javascript([verification(card, signer()) for card in signed]) == [True] * len(signed)

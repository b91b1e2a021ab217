import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from joserfc.jwk import import_key

from pinfold.errors import InvalidInputError, VerificationError
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import PublicKey, load_private_key, load_public_key
from pinfold.testing import SignerSuite
from tests.formats.cards.samples import ALGORITHMS, b64, minimal, signer


class TestLocalSigner(SignerSuite):
    @pytest.fixture(autouse=True, params=ALGORITHMS)
    def _each_algorithm(self, request):
        self.algorithm = request.param

    def make_signer(self):
        return signer(self.algorithm)


class DerSigner:
    """The usual slip with a KMS."""

    algorithm = "ES256"

    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.public_key = PublicKey.of(self._key.public_key())

    def sign(self, message):
        return self._key.sign(message, ec.ECDSA(SHA256()))


def test_a_signer_that_answers_in_der_fails_the_suite_and_signs_no_card():
    suite = type("Suite", (SignerSuite,), {"make_signer": lambda self: DerSigner()})()
    with pytest.raises(AssertionError, match="not DER"):
        suite.test_signs_the_message_itself_in_the_form_of_jws()
    with pytest.raises(VerificationError, match="not DER"):
        sign_card(minimal(), DerSigner())


def test_what_is_no_signer_is_told_every_member_that_it_lacks():
    with pytest.raises(InvalidInputError, match="algorithm, public_key, sign"):
        sign_card(minimal(), object())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_key_has_one_id_and_algorithm_however_it_is_written(algorithm):
    key = signer(algorithm)
    public = key.public_key
    for data in (key.pem(), key.pem(b"secret"), json.dumps(key.private_jwk()).encode()):
        loaded = load_private_key(data, "secret")
        assert (loaded.public_key, loaded.algorithm) == (public, algorithm)
    labelled = public.jwk | {"kid": "mine", "use": "sig"}
    for data in (public.pem(), json.dumps({"keys": [labelled]}).encode()):
        assert load_public_key(data).jwk == public.jwk
    assert b64(bytes.fromhex(public.id[7:])) == import_key(public.jwk).thumbprint()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\\n").encode(),
        lambda text: ("\n" + text).replace("\n", " \n    ").encode(),
    ],
    ids=["windows", "powershell", "dotenv", "indented"],
)
def test_a_pem_key_is_read_however_it_was_saved(save):
    assert load_private_key(save(signer().pem().decode())).public_key == signer().public_key


@pytest.mark.parametrize(
    ("data", "password", "cause"),
    [
        (b"", None, "empty"),
        (b"\x30\x82\xff\xfe", None, "not text"),
        (signer().public_key.pem(), None, "needs the private one"),
        (json.dumps(signer().public_key.jwk).encode(), None, "needs the private one"),
        (signer().pem(b"right"), None, "needs its password"),
        (signer().pem(b"right"), "wrong", "password is wrong"),
        (signer().pem()[:100], None, "damaged"),
        (signer().pem() * 2, None, "several keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_private_key_gets_an_error_that_names_the_cause(data, password, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load_private_key(data, password)


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA"])
def test_a_jwk_whose_halves_differ_is_refused(algorithm):
    mixed = signer(algorithm).private_jwk() | signer(algorithm, "other").public_key.jwk
    with pytest.raises(InvalidInputError):
        load_private_key(json.dumps(mixed).encode())


@pytest.mark.parametrize(
    "make",
    [
        lambda: rsa.generate_private_key(65537, 1024),
        lambda: ec.generate_private_key(ec.SECP256K1()),
        ed448.Ed448PrivateKey.generate,
    ],
    ids=["short RSA", "secp256k1", "Ed448"],
)
def test_weak_and_unsupported_keys_are_refused(make):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    with pytest.raises(InvalidInputError, match=r"2048|not supported"):
        load_public_key(make().public_key().public_bytes(*form))


@pytest.mark.parametrize(
    "point",
    [
        "01" + "00" * 31,
        "00" * 32,
        "ec" + "ff" * 30 + "7f",
        "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
    ],
)
def test_an_ed25519_key_of_small_order_is_refused(point):
    with pytest.raises(InvalidInputError, match="weak"):
        PublicKey.from_jwk({"kty": "OKP", "crv": "Ed25519", "x": b64(bytes.fromhex(point))})


def test_private_and_symmetric_keys_are_never_taken_for_public_ones():
    with pytest.raises(InvalidInputError, match="symmetric"):
        PublicKey.from_jwk({"kty": "oct", "k": "c2VjcmV0"})
    for data in (signer().pem(), json.dumps(signer().private_jwk()).encode()):
        with pytest.raises(InvalidInputError, match="private key"):
            load_public_key(data)


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA", "RS256"])
def test_a_damaged_jwk_gets_one_of_our_errors(algorithm):
    jwk = signer(algorithm).public_key.jwk
    for member in jwk:
        for value in (None, 1, "", "AA", "!", "\ud800", [], {}):
            with pytest.raises(InvalidInputError):
                PublicKey.from_jwk(jwk | {member: value})

"""The conformance suite for a `Signer`, such as one that keeps its key in a KMS."""

from abc import ABC, abstractmethod

from pinfold.formats.cards import sign_card, verify_card
from pinfold.formats.keys import PublicKey, Signer
from pinfold.formats.limits import CARD_BYTES
from pinfold.formats.seams import check_seam


class SignerSuite(ABC):
    """Inherit it in a pytest module, as a class named `Test...`, and write `make_signer`."""

    @abstractmethod
    def make_signer(self) -> Signer: ...

    def test_has_every_member(self) -> None:
        check_seam(self.make_signer(), Signer)

    def test_its_public_key_is_one_that_a_registry_accepts(self) -> None:
        key = self.make_signer().public_key
        assert PublicKey.from_jwk(key.jwk) == key

    def test_its_algorithm_suits_its_key(self) -> None:
        signer = self.make_signer()
        assert signer.algorithm in signer.public_key.algorithms

    def test_signs_the_message_itself_in_the_form_of_jws(self) -> None:
        signer = self.make_signer()
        for message in (b"first", b"second", bytes(range(256))):
            signature = signer.sign(message)
            assert signer.public_key.verifies(signer.algorithm, signature, message), (
                "not a JWS signature of the message (ES256 is r and s in 32 bytes each, not DER)"
            )

    def test_signs_a_message_as_long_as_the_largest_card_makes(self) -> None:
        """Services limit a message's size, so a signer may have to send its hash instead."""
        signer, message = self.make_signer(), b"x" * (CARD_BYTES * 3 // 2)
        assert signer.public_key.verifies(signer.algorithm, signer.sign(message), message)

    def test_a_card_that_it_signs_verifies(self) -> None:
        signer = self.make_signer()
        card = {"name": "probe", "version": "1.0.0", "url": "https://probe.example/a2a"}
        verified = verify_card(sign_card(card, signer), [signer.public_key], now=0)
        assert verified.signers == (signer.public_key.id,)

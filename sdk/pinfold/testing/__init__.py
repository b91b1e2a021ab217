"""A fake registry for unit tests, and conformance suites for the parts that users can replace."""

from pinfold.testing.caches import CacheSuite
from pinfold.testing.fake import FakeRegistry
from pinfold.testing.signers import SignerSuite

__all__ = ["CacheSuite", "FakeRegistry", "SignerSuite"]

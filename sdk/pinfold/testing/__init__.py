"""A fake registry for unit tests, and conformance suites for the parts that users can replace."""

from importlib import import_module
from typing import TYPE_CHECKING

from pinfold.testing.caches import CacheSuite
from pinfold.testing.fake import FakeRegistry
from pinfold.testing.signers import SignerSuite

if TYPE_CHECKING:
    from pinfold.testing.gateways import GatewaySuite
    from pinfold.testing.secrets import SecretProviderSuite

__all__ = ["CacheSuite", "FakeRegistry", "GatewaySuite", "SecretProviderSuite", "SignerSuite"]

# Loaded on first use, because these two need pytest and the fake registry does not.
_MODULES = {"GatewaySuite": "gateways", "SecretProviderSuite": "secrets"}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

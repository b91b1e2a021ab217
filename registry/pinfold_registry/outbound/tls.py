"""Trust in a route's private certificate authority."""

import ssl
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from pinfold.errors import InvalidInputError


@lru_cache(maxsize=1_024)
def clean_pem(pem: str) -> str:
    """The certificates alone, without whatever text stood around them."""
    if "PRIVATE KEY-----" in pem:
        raise InvalidInputError("the CA holds a private key: give its certificates alone")
    try:
        certificates = x509.load_pem_x509_certificates(pem.encode())
    except (ValueError, x509.InvalidVersion):
        raise InvalidInputError("the CA is not a list of PEM certificates") from None
    return b"".join(each.public_bytes(Encoding.PEM) for each in certificates).decode()


@lru_cache(maxsize=1_024)
def trusting_only(pem: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=clean_pem(pem))


def trusting_also(pem: str) -> ssl.SSLContext:
    """This reads the system's authorities from disk."""
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=clean_pem(pem))
    return context

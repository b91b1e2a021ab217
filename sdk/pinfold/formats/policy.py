"""A tenant's rules. Gateways receive them in their view."""

from typing import Annotated

from msgspec import Meta

from pinfold.formats.entries import Document
from pinfold.formats.names import Slug, Text, Url


class Issuer(Document, frozen=True):
    """An identity provider whose JWTs are accepted."""

    issuer: Url
    audience: Text
    jwks_url: Url | None = None  # by default, found through OpenID Connect discovery


class Policy(Document, frozen=True, kw_only=True):
    # Private, loopback and link-local addresses, and plain HTTP, are refused outside these CIDRs.
    networks: tuple[Text, ...] = ()
    # Hosts under these suffixes are internal: they may have private addresses and use plain HTTP.
    dns_suffixes: tuple[Text, ...] = ()
    # The origins to which each secret may be sent.
    secrets: dict[Slug, tuple[Url, ...]] = {}
    approvals: Annotated[int, Meta(ge=1, le=10)] = 1
    self_approval: bool = False
    # Approve a card's new version when its key, endpoints, security and skills are unchanged.
    auto_approve_cards: bool = False
    anonymous_catalogue: bool = False
    # Whose JWTs may call through the gateways.
    caller_issuers: tuple[Issuer, ...] = ()


def plain_suffix(text: str) -> str:
    """`corp.example`, `.corp.example` and `*.corp.example` are the same suffix."""
    name = text.strip().removeprefix("*.").strip(".").encode("idna").decode().lower()
    if not name.replace(".", "").replace("-", "").replace("_", "").isalnum():
        raise ValueError(name)
    return name

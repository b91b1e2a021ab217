"""What an entry holds, and the digest that an approval is bound to."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pinfold.formats.canonical import Json, canonical, described, sha256
from pinfold.formats.names import Kind, Scope, Slug, Text, Url

State = Literal["pending", "approved", "rejected", "withdrawn", "revoked"]
Protocol = Literal["mcp", "a2a"]
Labels = dict[Slug, Text]


class Document(Struct, frozen=True, forbid_unknown_fields=True):
    """Written by people, so a misspelt field is an error rather than ignored."""


class BearerAuth(Document, frozen=True, tag="bearer"):
    secret: Slug


class HeaderAuth(Document, frozen=True, tag="header"):
    header: Annotated[str, described("[A-Za-z0-9][A-Za-z0-9_-]{0,63}", "a header's name")]
    secret: Slug


class OAuthAuth(Document, frozen=True, tag="oauth"):
    """The OAuth client credentials grant; `secret` names the client secret."""

    token_url: Url
    client_id: Text
    secret: Slug
    scopes: tuple[Scope, ...] = ()


UpstreamAuth = BearerAuth | HeaderAuth | OAuthAuth


class Tool(Document, frozen=True):
    """An allowed tool: its whole MCP definition, as a model will see it."""

    definition: Json
    scopes: tuple[Scope, ...] = ()
    own_description: bool = False  # the operator's, in place of the server's

    @property
    def name(self) -> str:
        return str(self.definition["name"])


class RouteOptions(Document, frozen=True, kw_only=True, omit_defaults=True):
    """What the operator says of a route, apart from its tools."""

    upstream: Url
    protocol: Protocol = "mcp"
    agent: Text | None = None
    description: (
        Annotated[str, described(r"[^\x00]*", "text without NUL", max_length=1024)] | None
    ) = None
    labels: Labels = {}
    scopes: tuple[Scope, ...] = ()
    auth: UpstreamAuth | None = None
    ca: Annotated[str, Meta(max_length=65_536, description="PEM certificates")] | None = None
    rate_limit: Annotated[int, Meta(ge=1, le=10**9, description="A minute, a caller")] | None = None
    timeout: Annotated[int, Meta(ge=1, le=86_400, description="Seconds of silence")] = 300
    resources: bool = False
    prompts: bool = False


class RouteSpec(RouteOptions, frozen=True, kw_only=True):
    """The content of a route entry."""

    instructions: str | None = None
    own_instructions: bool = False  # the operator's, in place of the server's
    tools: tuple[Tool, ...] = ()


class PeerSpec(Document, frozen=True, kw_only=True, omit_defaults=True):
    """The content of a peer entry."""

    url: Url
    card: Json
    fingerprint: str
    key: Json | None = None  # the public JWK that verified the card
    key_fingerprint: str | None = None
    claimed_keys: tuple[str, ...] = ()  # the `kid` of each signature that we cannot verify


def entry_digest(kind: Kind, name: str, version: str, content: Any) -> str:
    """An agent's content is its card's fingerprint, which leaves out the signatures."""
    return sha256(canonical({"kind": kind, "name": name, "version": version, "content": content}))


def selects(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()

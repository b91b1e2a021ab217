"""People and CI jobs that sign in through an identity provider.

The operator maps claims to tenants, in PINFOLD_OIDC_FILE. A tenant's admin cannot, or one tenant
could claim another's people.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from pinfold.errors import InvalidInputError, TokenRefusedError, UnavailableError
from pinfold.formats.api import Identity, Patterns
from pinfold.formats.canonical import Json, structure
from pinfold.formats.entries import Document
from pinfold.formats.files import parse_document
from pinfold.formats.limits import MIB
from pinfold.formats.names import Scope, Slug, Text, Url, permits
from pinfold.formats.policy import Issuer, Policy
from pinfold.formats.visible import visible
from pinfold_registry.outbound.addresses import check_policy

SIGN_IN_PATH = "/sign-in/oidc"


class Grant(Document, frozen=True, kw_only=True):
    # Each claim must match: text as a pattern with `*`, and a list if any of its items does.
    claims: Annotated[dict[str, str | bool], Meta(min_length=1)]
    tenant: Text
    role: Literal["admin", "publisher", "approver", "runtime"]
    names: Patterns = ("*",)

    def fits(self, claims: Json) -> bool:
        return all(_matches(wanted, claims.get(name)) for name, wanted in self.claims.items())


class ConsoleClient(Document, frozen=True, kw_only=True):
    """The console, as it is registered with a provider."""

    name: Slug  # on the button, and in the redirect URL
    url: Url  # the console's own, which is never taken from a request's Host
    client_id: Text
    client_secret_file: Text | None = None  # a public client has none
    scopes: tuple[Scope, ...] = ("openid", "profile", "email")

    @property
    def start_url(self) -> str:
        return f"{self.url.rstrip('/')}{SIGN_IN_PATH}/{self.name}"

    @property
    def redirect_url(self) -> str:
        return f"{self.start_url}/callback"

    def read_secret(self) -> str | None:
        """Read for each sign-in, so that it can be rotated."""
        if self.client_secret_file is None:
            return None
        try:
            return Path(self.client_secret_file).read_text("utf-8-sig").strip()
        except (OSError, UnicodeError):
            raise UnavailableError(
                f"the client_secret_file of {self.name} cannot be read as UTF-8 text"
            ) from None


class Provider(Issuer, frozen=True, kw_only=True):
    grants: tuple[Grant, ...]  # the first that fits wins
    console: ConsoleClient | None = None


class OidcSettings(Document, frozen=True, kw_only=True):
    providers: tuple[Provider, ...] = ()
    networks: tuple[Text, ...] = ()  # as in a tenant's policy, for a provider that is internal
    dns_suffixes: tuple[Text, ...] = ()

    @classmethod
    def load(cls, path: Path | None) -> "OidcSettings":
        if path is None:
            return cls()
        document = parse_document(path.read_bytes(), limit=MIB, what=str(path))
        settings = structure(document, cls, str(path))
        check_policy(settings.reach)
        if any(
            g.role == "admin" and g.names != ("*",) for p in settings.providers for g in p.grants
        ):
            raise InvalidInputError(f"{path}: an admin cannot be limited to names")
        clients = [provider.console for provider in settings.providers if provider.console]
        if len(clients) != len(settings.consoles):
            raise InvalidInputError(f"{path}: each provider's `console` needs a name of its own")
        for client in clients:
            client.read_secret()
        return settings

    @property
    def consoles(self) -> dict[str, Provider]:
        return {p.console.name: p for p in self.providers if p.console}

    @property
    def reach(self) -> Policy:
        return Policy(networks=self.networks, dns_suffixes=self.dns_suffixes)

    def relevant(self, claims: Json) -> Json:
        """Only the claims that `identify` reads."""
        named = {name for p in self.providers for grant in p.grants for name in grant.claims}
        return {name: claims[name] for name in claims.keys() & {"iss", "sub", *named}}

    def identify(self, issuer: Issuer, claims: Json) -> Identity:
        same = [
            p for p in self.providers if (p.issuer, p.audience) == (issuer.issuer, issuer.audience)
        ]
        for grant in (grant for provider in same for grant in provider.grants):
            if grant.fits(claims):
                name = visible(f"{issuer.issuer}#{claims['sub']}")
                return Identity(grant.tenant, name, grant.role, grant.names, issuer.issuer)
        raise TokenRefusedError("the identity is valid, but no grant fits its claims")


def _matches(wanted: str | bool, claim: Any) -> bool:
    if isinstance(claim, list):
        return any(_matches(wanted, item) for item in claim)
    if isinstance(wanted, bool):
        return claim is wanted
    return isinstance(claim, str) and permits([wanted], claim)

"""Tells an OAuth client where to get a token: RFC 9728 and RFC 6750."""

from pinfold.formats.canonical import Json
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.core.verdicts import Target

METADATA_PATH = "/.well-known/oauth-protected-resource"


def metadata(rules: Rules, target: Target | None) -> Json:
    """The same for every name, served or not: strangers may ask."""
    issuers = dict.fromkeys(issuer.issuer for issuer in rules.policy.caller_issuers)
    if not issuers:
        raise Refusal(Reason.unknown_path, "this gateway trusts no identity provider")
    return {
        "resource": rules.url + (target.route_path if target else ""),
        "authorization_servers": list(issuers),
        "bearer_methods_supported": ["header"],
    }


def challenge(rules: Rules, target: Target, refusal: Refusal) -> str:
    """The value of `WWW-Authenticate`."""
    fields = {"realm": "pinfold"}
    if refusal.reason is Reason.route_scope:
        fields |= {"error": "insufficient_scope", "scope": refusal.data["scope"]}
    elif refusal.reason is not Reason.no_token:
        fields["error"] = "invalid_token"
    if rules.policy.caller_issuers:
        url = rules.url + METADATA_PATH + target.route_path
        fields["resource_metadata"] = url.replace('"', "%22")
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())

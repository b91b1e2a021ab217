"""The `authentication` field of A2A 0.1, which named schemes without defining them."""

from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, parse_json
from pinfold.formats.cards.report import Report, at, simplified
from pinfold.formats.limits import CARD_BYTES

_MOST_OFFERS = 25
_OPEN = {"none", "public", "anonymous", "noauth", "open"}
_HTTP = {
    **dict.fromkeys(["bearer", "bearertoken", "bearerauth", "httpbearer", "jwt"], "Bearer"),
    **dict.fromkeys(["basic", "basicauth", "httpbasic"], "Basic"),
    "digest": "Digest",
}
_DEFINED_AS = {
    "apikey": "apiKeySecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "oauth": "oauth2SecurityScheme",
    "openidconnect": "openIdConnectSecurityScheme",
    "oidc": "openIdConnectSecurityScheme",
    "mtls": "mtlsSecurityScheme",
    "mutualtls": "mtlsSecurityScheme",
}
_HARMLESS = {"required", "description", "note", "notes", "schemes", "methods", "type", "scheme"}


def take_authentication(
    holder: Json, path: str, schemes: Json, requirements: list[Json], report: Report
) -> list[Json]:
    """Remove the field and return the requirements that now hold, adding to `schemes`."""
    for name in ("authentication", "auth"):
        if name not in holder:
            continue
        written, here = holder.pop(name), at(path, name)
        if requirements:
            report.note(here, "dropped in favour of the security requirements")
            continue
        offers = _offers(written)
        if len(offers) > _MOST_OFFERS:
            report.problem(here, f"names more than {_MOST_OFFERS} schemes")
            continue
        converted = [_requirement(kind, details, schemes) for kind, details in offers]
        if unknown := [kind for (kind, _), r in zip(offers, converted, strict=True) if r is None]:
            what = f"the scheme {unknown[0]!r:.40}" if unknown[0] else "this"
            report.problem(
                here, f"{what} cannot be converted: describe it in securitySchemes and security"
            )
        elif any(converted):
            requirements = [requirement for requirement in converted if requirement is not None]
            report.note(here, "rewritten as securitySchemes and securityRequirements")
        else:
            report.note(here, "dropped, as it asks for nothing")
    return requirements


def _offers(written: Any) -> list[tuple[str, Json]]:
    """Each way in that the field offers: its name, and whatever is said beside it."""
    if isinstance(written, list):
        return [offer for item in written for offer in _offers(item)]
    if not written:
        return []
    if not isinstance(written, dict):
        return [(written if isinstance(written, str) else "", {})]
    named: Any = next(
        (written[k] for k in ("schemes", "methods", "scheme", "type") if written.get(k)), []
    )
    details = {**_credentials(written), **written}
    offers = [(kind, own or details) for kind, own in _offers(named)]
    if written.get("required") is False:
        return [*offers, ("none", {})]
    says_more = written.get("required") or any(written[key] for key in written.keys() - _HARMLESS)
    return offers or ([("", {})] if says_more else [])


def _credentials(written: Json) -> Json:
    """0.1 put a scheme's details into `credentials`, as JSON inside a string."""
    details = written.get("credentials")
    if isinstance(details, str):
        try:
            details = parse_json(details.encode(), limit=CARD_BYTES, what="credentials")
        except InvalidInputError:
            return {}
    return details if isinstance(details, dict) else {}


def _requirement(kind: str, details: Json, schemes: Json) -> Json | None:
    word = simplified(kind)
    if word in _OPEN:
        return {}
    scheme = _define(word, {simplified(key): value for key, value in details.items()})
    if scheme is None and kind not in schemes:
        alike = [name for name, one in schemes.items() if _DEFINED_AS.get(word) in one]
        if len(alike) != 1:
            return None
        [kind] = alike
    elif scheme and schemes.setdefault(kind, scheme) != scheme and word not in _HTTP:
        return None  # two different schemes of one name
    scopes = details.get("scopes") or []
    return {"schemes": {kind: {"list": list(scopes) if isinstance(scopes, dict) else scopes}}}


def _define(word: str, details: Json) -> Json | None:
    header = details.get("apikeyheader") or details.get("headername") or details.get("header")
    location = details.get("in") or details.get("location")
    token_url = details.get("tokenurl")
    if word in _HTTP:
        return {"httpAuthSecurityScheme": {"scheme": _HTTP[word]}}
    if word in ("mtls", "mutualtls"):
        return {"mtlsSecurityScheme": {}}
    if word == "apikey" and (header or (location and details.get("name"))):
        key = {"location": "header" if header else location, "name": header or details["name"]}
        return {"apiKeySecurityScheme": key}
    if word in ("oauth", "oauth2") and token_url:
        scopes = details.get("scopes")
        flow = {"tokenUrl": token_url, "scopes": scopes if isinstance(scopes, dict) else {}}
        if url := details.get("authorizationurl"):
            flows = {"authorizationCode": {"authorizationUrl": url, **flow}}
        else:
            flows = {"clientCredentials": flow}
        return {"oauth2SecurityScheme": {"flows": flows}}
    return None

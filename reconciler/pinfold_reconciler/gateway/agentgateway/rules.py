"""Who may call what, as CEL expressions over the metadata of the caller's API key.

One broken expression makes agentgateway keep its old file, revoked routes included. So text
enters an expression only through `_string`, which refuses whatever would need an escape.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from pinfold.errors import PinfoldError
from pinfold.formats.canonical import Json
from pinfold.formats.records import BackendRecord, CallerRecord

TARGET = "upstream"  # a route's name may not be legal as a target's, and each route has only one

_NEVER = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
_UNEXPIRED = "request.startTime < timestamp(apiKey.expires)"


class UnenforceableError(PinfoldError):
    """agentgateway could serve the route, but not as it was approved."""


def metadata(caller: CallerRecord) -> Json:
    # A pattern with any other character can match no route's name.
    patterns = [name for name in caller.names if re.fullmatch("[A-Za-z0-9._*-]+", name)]
    choices = "|".join(pattern.replace(".", "[.]").replace("*", ".*") for pattern in patterns)
    return {
        "name": caller.name,
        "scopes": list(caller.scopes),
        "routes": "*" if "*" in patterns else f"^({choices})$",
        "expires": _instant(_NEVER if caller.expires_at is None else caller.expires_at),
    }


def any_caller() -> Json:
    return _allow([_UNEXPIRED])


def admission(route: BackendRecord) -> Json:
    pinned = 'request.headers["pinfold-digest"]'
    conditions = [
        _UNEXPIRED,
        f'(apiKey.routes == "*" || {_string(route.name)}.matches(apiKey.routes))',
        f'(!("pinfold-digest" in request.headers) || {pinned} == {_string(route.digest)})',
        *_scopes(route.spec.scopes),
    ]
    if route.drains_until is not None:  # which then holds even while we are not running
        conditions.append(f'request.startTime < timestamp("{_instant(route.drains_until)}")')
    return _allow([" && ".join(conditions)])


def mcp_access(route: BackendRecord) -> Json:
    """Callers see the server's own text here, so a tool whose text changed is left out too."""
    drifted = {*route.suspended, *route.reworded}
    by_scopes = defaultdict(list)
    for tool in route.spec.tools:
        if tool.name not in drifted:
            by_scopes[tool.scopes].append(_string(tool.name))
    rules = [
        " && ".join([f"mcp.tool.name in [{', '.join(names)}]", *_scopes(scopes)])
        for scopes, names in by_scopes.items()
    ]
    if route.spec.resources:
        rules.append(f'mcp.resource.target == "{TARGET}"')
    if route.spec.prompts:
        rules.append(f'mcp.prompt.target == "{TARGET}"')
    return _allow(rules)


def _allow(expressions: list[str]) -> Json:
    # An expression that fails counts as false. But with no rule at all, everything is allowed.
    return {"rules": [{"allow": expression} for expression in expressions or ["false"]]}


def _scopes(scopes: Iterable[str]) -> list[str]:
    return [f"{_string(scope)} in apiKey.scopes" for scope in scopes]


def _string(text: str) -> str:
    if not re.fullmatch(r"[ !#-\[\]-~]*", text):
        raise UnenforceableError(f"agentgateway's rules cannot safely name {text!r}")
    return f'"{text}"'


def _instant(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(seconds, _NEVER), UTC):%Y-%m-%dT%H:%M:%SZ}"

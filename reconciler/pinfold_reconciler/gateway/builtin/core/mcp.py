"""What an `mcp` route passes, answers and refuses. It goes by the body; headers must agree."""

import msgspec
from msgspec.structs import replace

from pinfold.formats import mcp as wire
from pinfold.formats.canonical import Json
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.mcp_replies import McpReplies, opens, stateless_members
from pinfold_reconciler.gateway.builtin.core.messages import Message, parse_message
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal, quoted
from pinfold_reconciler.gateway.builtin.core.routes import ApprovedTool, Route
from pinfold_reconciler.gateway.builtin.core.seals import Seals
from pinfold_reconciler.gateway.builtin.core.verdicts import (
    Answer,
    Forward,
    Request,
    check_http_method,
    passed_headers,
)

_NOTIFICATIONS = {
    f"notifications/{name}"
    for name in ("initialized", "cancelled", "progress", "roots/list_changed")
}
_UPKEEP = {"initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen"}
_REQUESTS = _UPKEEP | {
    *("tools/list", "tools/call", "prompts/list", "prompts/get", "completion/complete"),
    *(f"resources/{v}" for v in ("list", "templates/list", "read", "subscribe", "unsubscribe")),
}
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_CALL_PARAMS = {"name", "arguments", "_meta", "inputResponses", "requestState"}
_COMPLETES = {"ref/prompt": "prompts", "ref/resource": "resources"}
_LISTENS = {
    "promptsListChanged": "prompts",
    "resourcesListChanged": "resources",
    "resourceSubscriptions": "resources",
}
# By sampling, an upstream would put its own prompts and tools before a model. Tasks would bring
# results by a way that we do not check.
_WITHHELD = {"sampling", "tasks"}
_HEADERS = ("Accept", wire.REVISION_HEADER)


def decide(seals: Seals, caller: Caller, route: Route, request: Request) -> Forward | Answer:
    if request.target.path not in ("", "/"):
        raise Refusal(Reason.unknown_path, f"nothing is served below {route.ref}")
    check_http_method(request.method, "POST", "GET", "DELETE")
    headers = passed_headers(request, _HEADERS)
    revision = headers.get(wire.REVISION_HEADER)
    if revision is not None and revision not in wire.REVISIONS:
        data = {"supported": wire.REVISIONS, "requested": revision}
        message = f"the gateway does not speak revision {quoted(revision)} of MCP"
        raise Refusal(Reason.unknown_revision, message, data=data)
    if (session := request.headers.get(wire.SESSION_HEADER)) is not None:
        headers[wire.SESSION_HEADER] = seals.open("session", caller, route, session).decode()
    replies = McpReplies(seals, caller, route)
    if request.method == "POST":
        return _post(caller, route, request, headers, replies)
    if (last_event := request.headers.get(wire.LAST_EVENT_HEADER)) is not None:
        headers[wire.LAST_EVENT_HEADER] = replies.resume(last_event)
    awaited = replies.request_id
    listening = request.method == "GET" and awaited is None
    return Forward(
        route,
        request.method,
        route.upstream,
        headers,
        b"",
        replies,
        awaited,
        listening,
        upkeep=True,
    )


def _post(
    caller: Caller, route: Route, request: Request, headers: dict[str, str], replies: McpReplies
) -> Forward | Answer:
    message = parse_message(request.headers, request.body)
    method, params, request_id = message.method, message.params or {}, message.request_id
    stateless = headers.get(wire.REVISION_HEADER) == wire.STATELESS_REVISION
    _check_headers(request, message, stateless)
    if method is not None:
        _check_method(route, method, params, request_id is not None, stateless)
    if method == "tools/list":
        return Answer(
            route, method, wire.result_message(request_id, _tools(caller, route, stateless))
        )
    try:
        tool = _check_call(caller, route, params) if method == "tools/call" else None
    except Refusal as refusal:
        name = str(params.get("name"))
        refusal.operation, refusal.tool = method, name if name in route.tools else None
        raise
    if stateless and method is not None:
        headers |= _routing_headers(method, params, tool)
    replies.expect(request_id, method)
    narrowed = _narrowed(route, method, params)
    return Forward(
        route,
        method or "response",
        route.upstream,
        headers,
        request.body
        if narrowed is params
        else msgspec.json.encode(replace(message, params=narrowed)),
        replies,
        request_id,
        listening=method == "subscriptions/listen",
        upkeep=request_id is None or method in _UPKEEP,
        tool=params["name"] if tool else None,
    )


def _check_headers(request: Request, message: Message, stateless: bool) -> None:
    """Older servers ignore these headers and newer ones route by them, so they may not lie."""
    params = message.params or {}
    meta = params.get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    required = stateless and message.request_id is not None
    if required and not (wire.REVISION_META in meta and wire.CAPABILITIES_META in meta):
        needed = f"{wire.REVISION_META} and {wire.CAPABILITIES_META}"
        raise Refusal(Reason.arguments, f"params._meta needs {needed}", status=400)
    in_body = {wire.METHOD_HEADER: message.method}
    if message.method in _NAMED_BY:
        in_body[wire.NAME_HEADER] = params.get(_NAMED_BY[message.method])
    if required:
        in_body[wire.REVISION_HEADER] = meta[wire.REVISION_META]
    for header, value in in_body.items():
        given = [wire.decode_header(text) for text in request.headers.getall(header, ())]
        if given != [value] and (given or (required and value is not None)):
            raise Refusal(Reason.header_mismatch, f"the header {header} does not match the body")


def _check_method(route: Route, method: str, params: Json, has_id: bool, stateless: bool) -> None:
    # A notification has no answer that could carry an error; the newest revision asks for a 404.
    status = (404 if stateless else 200) if has_id else 400
    if method not in (_REQUESTS if has_id else _NOTIFICATIONS):
        message = (
            f"the gateway passes no {'request' if has_id else 'notification'} {quoted(method)}"
        )
        raise Refusal(Reason.method, message, status=status)
    feature = method.partition("/")[0]
    if feature == "completion":
        ref = params.get("ref")
        kind = ref.get("type") if isinstance(ref, dict) else None
        feature = _COMPLETES.get(str(kind), "such completions")
    elif feature not in ("resources", "prompts"):
        return
    if not opens(route, feature):
        raise Refusal(Reason.method, f"{route.ref} does not allow {feature}", status=status)


def _tools(caller: Caller, route: Route, stateless: bool) -> Json:
    tools = [
        tool.encoded
        for name, tool in route.tools.items()
        if name not in route.suspended and tool.scopes <= caller.scopes
    ]
    return {"tools": tools} | (stateless_members(route) if stateless else {})


def _check_call(caller: Caller, route: Route, params: Json) -> ApprovedTool:
    name, arguments = params.get("name"), params.get("arguments")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise Refusal(Reason.arguments, "tools/call takes a name and an object of arguments")
    if unknown := params.keys() - _CALL_PARAMS:
        raise Refusal(Reason.arguments, f"tools/call takes no parameter {quoted(min(unknown))}")
    if name in route.suspended:
        message = f"the tool {name!r} is suspended: its server changed it after it was approved"
        raise Refusal(Reason.suspended_tool, message)
    tool = route.tools.get(name)
    if tool is None:
        raise Refusal(
            Reason.unknown_tool, f"the tool {quoted(name)} is not approved on {route.ref}"
        )
    if not tool.scopes <= caller.scopes:
        needed = " ".join(sorted(tool.scopes))
        raise Refusal(Reason.tool_scope, f"the tool {name!r} needs the scopes: {needed}")
    if problem := tool.problem_with(arguments or {}):
        message = f"the arguments do not fit the approved schema of {name!r}: {problem}"
        raise Refusal(Reason.arguments, message)
    return tool


def _routing_headers(method: str, params: Json, tool: ApprovedTool | None) -> dict[str, str]:
    """Made from the body that was checked, rather than copied from the caller."""
    headers = {wire.METHOD_HEADER: method}
    if method in _NAMED_BY and isinstance(name := params.get(_NAMED_BY[method]), str):
        headers[wire.NAME_HEADER] = wire.encode_header(name)
    if tool is not None and tool.mirrored:
        headers |= wire.argument_headers(tool.mirrored, params.get("arguments") or {})
    return headers


def _narrowed(route: Route, method: str | None, params: Json) -> Json:
    """The parameters, not asking for what would not pass: the same object if they do not."""
    if method == "initialize":
        return _withheld(params, "capabilities")
    meta, wanted = params.get("_meta"), params.get("notifications")
    if isinstance(meta, dict) and (less := _withheld(meta, wire.CAPABILITIES_META)) is not meta:
        params = params | {"_meta": less}
    if method == "subscriptions/listen" and isinstance(wanted, dict):
        allowed = {k: v for k, v in wanted.items() if opens(route, _LISTENS.get(k, ""))}
        params = params | {"notifications": allowed}
    return params


def _withheld(holder: Json, member: str) -> Json:
    offered = holder.get(member)
    if not isinstance(offered, dict) or _WITHHELD.isdisjoint(offered):
        return holder
    return holder | {member: {k: v for k, v in offered.items() if k not in _WITHHELD}}

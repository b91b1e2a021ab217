"""Submitting a route."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from pinfold.cli import output
from pinfold.cli.client import Client
from pinfold.cli.commands.submit import show_submitted
from pinfold.cli.files import read_document, read_input
from pinfold.cli.options import AsJson, Count, Labels, mapping, pairs, seconds
from pinfold.cli.output import UsageError
from pinfold.errors import InvalidInputError
from pinfold.formats.api import Entry, RouteSubmission
from pinfold.formats.canonical import Json, structure
from pinfold.formats.entries import Protocol
from pinfold.formats.limits import ROUTE_BYTES

_TOOLS = Parameter(group=Group("What an MCP route allows", sort_key=1))
_UPSTREAM = Parameter(group=Group("How the gateway signs in to the upstream", sort_key=2))


def add(
    name: str,
    /,
    *,
    upstream: Annotated[str, Parameter(metavar="URL")],
    agent: str | None = None,
    protocol: Protocol | None = None,
    description: str | None = None,
    label: Labels = (),
    scope: tuple[str, ...] = (),
    rate_limit: Count = None,
    timeout: Annotated[str, Parameter(metavar="TIME")] = "5m",
    tool: Annotated[tuple[str, ...], _TOOLS] = (),
    all_tools: Annotated[bool, _TOOLS] = False,
    tools_file: Annotated[Path | None, _TOOLS] = None,
    describe: Annotated[tuple[str, ...], _TOOLS, Parameter(metavar="TOOL=TEXT")] = (),
    tool_scope: Annotated[tuple[str, ...], _TOOLS, Parameter(metavar="TOOL=SCOPE")] = (),
    instructions: Annotated[str | None, _TOOLS] = None,
    resources: Annotated[bool, _TOOLS] = False,
    prompts: Annotated[bool, _TOOLS] = False,
    secret: Annotated[str | None, _UPSTREAM, Parameter(metavar="NAME")] = None,
    header: Annotated[str | None, _UPSTREAM, Parameter(metavar="NAME")] = None,
    token_url: Annotated[str | None, _UPSTREAM, Parameter(metavar="URL")] = None,
    client_id: Annotated[str | None, _UPSTREAM] = None,
    oauth_scope: Annotated[tuple[str, ...], _UPSTREAM] = (),
    ca: Annotated[Path | None, _UPSTREAM] = None,
    json: AsJson = False,
) -> None:
    """Submit a route for review. The same name with other content is its next version.

    No tool is allowed unless it is named, or --all-tools is given. Options that name one tool,
    label or scope can be repeated.

    Example:
        pinfold route add bookings --upstream https://bookings.example.com/mcp --tool get_booking
        pinfold route add crm --upstream https://crm.example.com/mcp --all-tools --secret crm-key
        pinfold route add planner --upstream https://planner.example.com/a2a --agent trip-planner

    Args:
        name: The route's name in URLs: letters, digits, dots, hyphens and underscores.
        upstream: The MCP server's endpoint (streamable HTTP), or the agent's.
        agent: The agent that the route carries. That makes it an A2A route.
        protocol: By default a2a with --agent, and mcp without.
        description: What the route is for.
        label: Gateways select routes by their labels.
        scope: A scope that every caller must hold.
        rate_limit: Calls a minute for each caller.
        timeout: How long the upstream may stay silent.
        tool: A tool to allow.
        all_tools: Allow the tools listed today. Later ones wait for review.
        tools_file: A saved tools/list result, to use in place of asking the server.
        describe: Replace a tool's description.
        tool_scope: A scope that callers of one tool must hold.
        instructions: Replace the server's instructions.
        resources: Pass the server's resources through, unreviewed.
        prompts: Pass the server's prompts through, unreviewed.
        secret: A secret's name, never its value. Alone, it is sent as a bearer token.
        header: Send the secret in this header.
        token_url: Trade the secret for OAuth access tokens here (client credentials).
        client_id: The OAuth client.
        oauth_scope: A scope to ask for at the token URL.
        ca: PEM certificates of the upstream's private CA.
    """
    fields: Json = {
        "name": name,
        "upstream": upstream,
        "protocol": protocol or ("a2a" if agent else "mcp"),
        "agent": agent,
        "description": description,
        "labels": mapping(label, "--label"),
        "scopes": scope,
        "rate_limit": rate_limit,
        "timeout": seconds(timeout, "--timeout"),
        "tools": _choices(tool, all_tools, describe, tool_scope),
        "all_tools": all_tools,
        "resources": resources,
        "prompts": prompts,
        "auth": _auth(secret, header, token_url, client_id, oauth_scope),
        "ca": ca and _read_certificates(ca),
    }
    if tools_file:
        fields |= _read_tools(tools_file, whole=all_tools)
    if instructions is not None:
        fields |= {"instructions": instructions, "own_instructions": True}
    submission = structure(fields, RouteSubmission, "the route")
    with output.working(f"Submitting {name}"):
        entry = Client.from_env().post("/v1/routes", submission, Entry)
    if json:
        output.print_json(entry)
    else:
        show_submitted([entry])


def _choices(
    named: tuple[str, ...], everything: bool, describe: tuple[str, ...], scopes: tuple[str, ...]
) -> list[Json]:
    choices: dict[str, Json] = {name: {"name": name} for name in named}

    def choice(name: str, option: str) -> Json:
        if name not in choices and not everything:
            raise UsageError(f"{option} names {name!r}, which no --tool allows")
        return choices.setdefault(name, {"name": name})

    for name, text in mapping(describe, "--describe").items():
        choice(name, "--describe")["description"] = text
    for name, scope in pairs(scopes, "--tool-scope"):
        choice(name, "--tool-scope").setdefault("scopes", []).append(scope)
    return list(choices.values())


def _auth(
    secret: str | None,
    header: str | None,
    token_url: str | None,
    client_id: str | None,
    scopes: tuple[str, ...],
) -> Json | None:
    oauth = token_url is not None or client_id is not None or bool(scopes)
    if secret is None:
        if oauth or header is not None:
            raise UsageError("signing in to the upstream needs --secret, the name of a secret")
        return None
    if not oauth:
        kind = {"type": "bearer"} if header is None else {"type": "header", "header": header}
        return {**kind, "secret": secret}
    if header is not None:
        raise UsageError("give either --header or the OAuth options")
    if not (token_url and client_id):
        raise UsageError("OAuth needs both --token-url and --client-id")
    client = {"token_url": token_url, "client_id": client_id, "scopes": scopes}
    return {"type": "oauth", "secret": secret, **client}


def _read_certificates(file: Path) -> str:
    """Only the certificates: bundles often hold a private key too, and that must stay here."""
    from cryptography.hazmat.primitives.serialization import Encoding
    from cryptography.x509 import load_pem_x509_certificates

    try:
        certificates = load_pem_x509_certificates(read_input(file, ROUTE_BYTES))
    except ValueError:
        raise InvalidInputError(f"{file} holds no readable PEM certificate") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


def _read_tools(file: Path, *, whole: bool) -> Json:
    """A tools/list result, the JSON-RPC response around one, or the bare list in it."""
    found: Any = read_document(file, ROUTE_BYTES)
    if isinstance(found, list):
        found = {"tools": found}
    elif isinstance(found, dict) and "jsonrpc" in found:
        found = found.get("result")
    if not (isinstance(found, dict) and isinstance(found.get("tools"), list)):
        raise InvalidInputError(f'{file} is not a tools/list result, such as {{"tools": [...]}}')
    if whole and found.get("nextCursor"):
        raise InvalidInputError(
            f"{file} is one page of a longer list, so --all-tools would miss some",
            ["Add the other pages' tools to it and take out `nextCursor`, or name each tool."],
        )
    return {"definitions": found["tools"], "instructions": found.get("instructions")}

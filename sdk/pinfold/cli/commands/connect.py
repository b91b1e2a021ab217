"""Commands for editors and other MCP hosts."""

import os
import re
import signal
import sys
from typing import Any, Literal, NamedTuple

from pinfold.cli import output
from pinfold.cli.options import AsJson
from pinfold.formats.canonical import structure
from pinfold.formats.names import DIGEST, Slug

HostName = Literal["claude-code", "claude-agent-sdk", "vscode", "cursor"]


class _Host(NamedTuple):
    section: str
    variable: str  # how it refers to a variable of its own environment
    advice: str


_FROM_ENVIRONMENT = "Start it with a runtime token in PINFOLD_TOKEN."
_HOSTS: dict[HostName, _Host] = {
    "claude-code": _Host("mcpServers", "${%s}", f"Put this in .mcp.json. {_FROM_ENVIRONMENT}"),
    "claude-agent-sdk": _Host(
        "mcpServers",
        "${%s}",
        "Put this in .mcp.json, load the project's settings in your program, and add "
        f"mcp__pinfold__* to its allowed tools. {_FROM_ENVIRONMENT}",
    ),
    "vscode": _Host(
        "servers", "${env:%s}", "Put this in .vscode/mcp.json. It asks once for a runtime token."
    ),
    "cursor": _Host(
        "mcpServers", "${env:%s}", f"Put this in .cursor/mcp.json. {_FROM_ENVIRONMENT}"
    ),
}
_VSCODE_PROMPT = {
    "type": "promptString",
    "id": "pinfold-token",
    "description": "A Pinfold runtime token",
    "password": True,
}
# A value is written out only if it can hold neither a secret nor anything that a host expands.
_PLAIN_SETTINGS = {
    "PINFOLD_URL": r"(https?://[\w.:/\[\]-]++,?)++",
    "PINFOLD_TRUST_ROOT": DIGEST,
}


async def mcp(*routes: str, timeout: int = 300) -> None:
    """Serve approved tools, and a search for agents, over standard input and output.

    An MCP host runs this; `pinfold connect` prints its settings. The tools are pinned until the
    host restarts it, and a revocation stops them at once.

    Example:
        pinfold mcp
        pinfold mcp bookings weather

    Args:
        routes: The routes whose tools to offer. By default, every MCP route.
        timeout: The deadline of a call, in seconds.
    """
    if timeout < 1:
        raise output.UsageError("--timeout must be at least 1")
    from pinfold.integrations.mcp import serve_stdio
    from pinfold.runtime.registry import Registry

    async with Registry.from_env() as registry:
        pin = registry.pin()
        async with pin.toolset(*routes, timeout=timeout) as toolset:
            output.note(f"Serving {output.count(len(toolset), 'tool')} of revision {pin.revision}.")
            # A thread waits on standard input, and would keep the process alive after Ctrl-C.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            await serve_stdio(pin, toolset)


def connect(host: HostName, /, *routes: str, json: AsJson = False) -> None:
    """Print the settings with which a host runs `pinfold mcp`. They hold no secret.

    Example:
        pinfold connect claude-code
        pinfold connect vscode bookings

    Args:
        host: The program that will use the tools.
        routes: The routes whose tools to offer. By default, every MCP route.
    """
    for route in routes:
        structure(route, Slug, f"the route's name {route!r}")
    section, variable, advice = _HOSTS[host]
    env = {name: variable % name for name in (*_PLAIN_SETTINGS, "PINFOLD_TOKEN")}
    for name, pattern in _PLAIN_SETTINGS.items():
        if re.fullmatch(pattern, value := os.environ.get(name, "")):
            env[name] = value
        else:
            advice += f" It also needs {name} in its environment."
    # An editor seldom has this environment on its PATH. -P keeps the modules of whatever folder
    # the editor has open out of a process that holds a token.
    arguments = ["-P", "-m", "pinfold", "mcp", *routes]
    server = {"type": "stdio", "command": sys.executable, "args": arguments, "env": env}
    settings: dict[str, Any] = {section: {"pinfold": server}}
    if host == "vscode":
        env["PINFOLD_TOKEN"] = f"${{input:{_VSCODE_PROMPT['id']}}}"
        settings["inputs"] = [_VSCODE_PROMPT]
    output.print_json(settings)
    if not json:
        output.note(advice)

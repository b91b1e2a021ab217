"""The MCP Registry's server.json as a route's name, upstream and sign-in."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, structure
from pinfold.formats.versions import is_prerelease, version_key

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_URL_PART = re.compile(r"[\w.~:/-]+", re.ASCII)


class _Input(Struct, rename="camel"):
    name: str = ""
    value: str | None = None
    default: str | None = None
    choices: list[str] | None = None
    is_required: bool = False
    is_secret: bool = False


class _Remote(Struct):
    type: str
    url: str
    variables: dict[str, _Input] | None = None
    headers: list[_Input] | None = None


class Server(Struct):
    name: str
    description: str = ""
    version: str = ""
    remotes: list[_Remote] | None = None

    @property
    def remote(self) -> _Remote | None:
        return next((one for one in self.remotes or () if one.type == "streamable-http"), None)


def find_servers(document: Any) -> list[Server]:
    """The highest release of each server in a server.json, a list of them or a registry's page."""
    match document:
        case {"data": {"servers": list(listed)}} | {"servers": list(listed)} | list(listed):
            pass
        case _:
            listed = [document]
    items = [item.get("server", item) if _is_bare(item) else item for item in listed]
    if not all(map(_is_server, items)):
        return []
    kept = [item for item, entry in zip(items, listed, strict=True) if not _is_deleted(entry)]
    if items and not kept:
        raise InvalidInputError("the registry marks every server here as deleted")
    servers = [structure(item, Server, "the server.json") for item in kept]
    servers.sort(key=lambda each: (not is_prerelease(each.version), version_key(each.version)))
    return list({server.name: server for server in servers}.values())


def to_route(server: Server, variables: Mapping[str, str], given: Json) -> Json:
    """The route's fields, where those in `given` take the place of the server's."""
    route = {
        "name": server.name.rpartition("/")[2],
        "description": server.description[:1024] or None,
        **given,
    }
    if (remote := server.remote) is None:
        raise InvalidInputError(
            f"{server.name} has no streamable-http remote, and a gateway needs one: "
            "run the server yourself, and declare a route with its address"
        )
    if "upstream" not in route:
        route["upstream"] = _fill(remote, variables)
    if "auth" not in route:
        route["auth"] = _auth(remote, route["name"])
    return route


def oversights(server: Server, variables: Iterable[str], route: Json) -> Iterator[str]:
    """What the file or the user gave, and the route does not use."""
    if (remote := server.remote) is None:
        return
    for name in sorted(set(variables).difference(_PLACEHOLDER.findall(remote.url))):
        yield f"the URL of {server.name} has no variable {{{name}}}"
    sent = (route["auth"] or {}).get("header", "authorization" if route["auth"] else "").lower()
    for header in remote.headers or ():
        if (header.value or header.default) and header.name.lower() != sent:
            yield f"the route to {server.name} will not send its header {header.name}"


def _is_deleted(entry: Json) -> bool:
    match entry:
        case {"_meta": {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}}:
            return True
    return False


def _is_bare(item: Any) -> bool:
    return isinstance(item, dict) and "kind" not in item and "signatures" not in item


def _is_server(item: Any) -> bool:
    return _is_bare(item) and (
        "remotes" in item or "packages" in item or "/server.schema" in str(item.get("$schema"))
    )


def _fill(remote: _Remote, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1]
        variable = (remote.variables or {}).get(name, _Input())
        text = variables.get(name, variable.value or variable.default)
        if variable.is_secret:
            raise InvalidInputError(f"{{{name}}} is a secret, and a route's URL must hold none")
        if not text:
            raise InvalidInputError(
                f"the URL needs a value for {{{name}}}: give --variable {name}=VALUE, "
                "or `variables` in a route that names this file as its `server`"
            )
        if variable.choices and text not in variable.choices:
            raise InvalidInputError(f"{{{name}}} must be one of {', '.join(variable.choices)}")
        # In the host, a slash would send the calls, and their secret, to another one.
        in_host = remote.url[: found.start()].count("/") == 2
        if not _URL_PART.fullmatch(text) or (in_host and "/" in text):
            raise InvalidInputError(f"the value of {{{name}}} is not a plain part of a URL")
        return text

    return _PLACEHOLDER.sub(value, remote.url)


def _auth(remote: _Remote, secret: str) -> Json | None:
    """The secret takes the route's name. A value in the file is never copied."""
    match [header for header in remote.headers or () if header.is_required]:
        case []:
            return None
        case [header] if header.name.lower() == "authorization" and (
            header.value or "Bearer "
        ).startswith("Bearer "):
            return {"type": "bearer", "secret": secret}
        case [header]:
            return {"type": "header", "header": header.name, "secret": secret}
        case headers:
            names = ", ".join(header.name for header in headers)
            raise InvalidInputError(f"the server needs the headers {names}, and a route sends one")

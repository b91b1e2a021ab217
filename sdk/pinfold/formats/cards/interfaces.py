"""Where a card says its agent is, in whichever version's words."""

import re
from typing import Any
from urllib.parse import urlsplit

from pinfold.formats.canonical import Json
from pinfold.formats.cards.model import Interface
from pinfold.formats.cards.report import Report, at, simplified
from pinfold.formats.cards.shape import fit

_BINDINGS = {
    **dict.fromkeys(["jsonrpc", "jsonrpc2", "jsonrpc20"], "JSONRPC"),
    **dict.fromkeys(["httpjson", "rest"], "HTTP+JSON"),
    "grpc": "GRPC",
}
_SCHEMES = {
    **dict.fromkeys(["https", "wss", "grpcs"], "https"),
    **dict.fromkeys(["http", "ws", "grpc"], "http"),
}
# URL parsers disagree about what lies outside this, such as backslashes and `user@`.
_ADDRESS = re.compile(
    r"(?:(?P<scheme>[A-Za-z]+)://)?"
    r"(?P<rest>(?:[\w.-]+|(?P<ipv6>\[[0-9A-Fa-f:.]+\]))(?::(?P<port>[0-9]{1,5}))?(?:[/?#][^ \\]*)?)"
)
_LEGACY = ("url", "preferredTransport", "additionalInterfaces")
NOT_AN_ENDPOINT = "must be an absolute URL with no user or password, such as https://host/a2a"


def endpoint(interface: Json) -> str | None:
    """The HTTP URL that a caller connects to: gRPC's `host:443` is `https://host:443`."""
    url = interface.get("url", "")
    found = _ADDRESS.fullmatch(url) if len(url) <= 2048 and url.isprintable() else None
    if not found or int(found["port"] or 0) > 65535:
        return None
    if found["ipv6"] or not url.isascii():
        try:
            urlsplit("//" + found["rest"])
        except ValueError:
            return None
    bare = "https" if found["port"] and interface.get("protocolBinding") == "GRPC" else ""
    scheme = _SCHEMES.get((found["scheme"] or bare).lower())
    return scheme and f"{scheme}://{found['rest']}"


def take_interfaces(card: Json, report: Report) -> list[Json]:
    """Remove every field about the agent's address, and return them as 1.0's interfaces."""
    listed, default_version = _listed(card, report)
    if version := card.pop("protocolVersion", None):
        report.note("protocolVersion", "moved to each interface that names none")
        if not isinstance(version, str):
            report.problem("protocolVersion", "must be text: put it in quotes")
            version = None
        elif version.startswith(("0.1", "0.2")):
            report.note("protocolVersion", "the official clients call only agents of 0.3 or later")
    interfaces: dict[tuple[Any, ...], Json] = {}
    elsewhere = []
    for path, written in listed:
        interface = _convert(written, path, version, default_version, report)
        url, url_path = interface.get("url", ""), at(path, "url")
        if endpoint(interface):
            identity = tuple(sorted(interface.items()))
            if identity in interfaces:
                report.note(path, "dropped, as it repeats an earlier interface")
            interfaces[identity] = interface
        elif re.match(r"(?i)(local|stdio|unix|file|mcp):", url):
            elsewhere.append(url_path)
        elif interface:
            report.problem(url_path, NOT_AN_ENDPOINT)
    for path in elsewhere:
        if interfaces:
            report.note(path, "the interface is dropped, as no network reaches it")
        else:
            report.problem(path, NOT_AN_ENDPOINT)
    return list(interfaces.values())


def _listed(card: Json, report: Report) -> tuple[list[tuple[str, Any]], str]:
    """Each interface as written, with its path; and the version that their spelling implies."""
    legacy = {name: card.pop(name) for name in _LEGACY if name in card}
    if card.get("supportedInterfaces"):
        for name in legacy:
            report.note(name, "dropped in favour of supportedInterfaces")
        return _items(card, "supportedInterfaces", report), "1.0"
    listed = _items(legacy, "additionalInterfaces", report)
    if legacy.get("url"):
        main = {"url": legacy["url"], "protocolBinding": legacy.get("preferredTransport", "")}
        listed.insert(0, ("", main))
    if not listed:
        report.problem("supportedInterfaces", "is missing, and so is url: callers need an address")
    for name in legacy:
        report.note(name, "moved to supportedInterfaces")
    return listed, "0.3.0"


def _items(holder: Json, name: str, report: Report) -> list[tuple[str, Any]]:
    items = holder.get(name, [])
    if not isinstance(items, list):
        report.problem(name, "must be a list")
        return []
    return [(at(name, place), item) for place, item in enumerate(items)]


def _convert(written: Any, path: str, version: str | None, default: str, report: Report) -> Json:
    if isinstance(written, dict):
        written = report.members(written, path)
        binding_path = at(path, "protocolBinding") if path else "preferredTransport"
        if not written.get("protocolBinding") and "transport" in written:
            written["protocolBinding"] = written.pop("transport")
            binding_path = at(path, "transport")
            report.note(binding_path, "renamed to protocolBinding")
        binding = written.get("protocolBinding")
        standard = _BINDINGS.get(simplified(binding), binding) or "JSONRPC"
        if standard != binding:
            written["protocolBinding"] = standard
            report.note(binding_path, f"was {binding or 'missing'}, and is now {standard}")
        if not written.get("protocolVersion"):
            written["protocolVersion"] = version or default
            if not version:
                report.note(at(path, "protocolVersion"), f"was missing, and is now {default}")
    return fit(written, Interface, path, report)

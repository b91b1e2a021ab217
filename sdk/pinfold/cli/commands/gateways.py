"""Registering gateways. `pinfold gateway run` is the reconciler's."""

from typing import Annotated

from cyclopts import Parameter

from pinfold.cli import output
from pinfold.cli.client import Client
from pinfold.cli.options import AsJson, Labels, Url, mapping
from pinfold.cli.output import UsageError
from pinfold.errors import NotFoundError
from pinfold.formats.api import Gateway, GatewayRequest, NewGateway
from pinfold.formats.canonical import structure


def add(
    name: str,
    /,
    *,
    url: Annotated[str, Parameter(metavar="URL")],
    select: Labels = (),
    json: AsJson = False,
) -> None:
    """Register a gateway. Its token is printed once, alone on standard output.

    Example:
        pinfold gateway add main --url https://gateway.example.com
        pinfold gateway add eu --url https://gateway.eu.example.com --select region=eu

    Args:
        name: The gateway's name. All its instances share it, and the token.
        url: Where agents reach it.
        select: Serve only routes that have this label. It can be repeated.
    """
    fields = {"name": name, "url": url, "selector": mapping(select, "--select")}
    request = structure(fields, GatewayRequest, "the gateway")
    gateway = Client.from_env().post("/v1/gateways", request, NewGateway)
    if json:
        output.print_json(gateway)
        return
    output.line(gateway.token)
    output.note("That is the PINFOLD_TOKEN for `pinfold gateway run`. It is not shown again.")


def list_gateways(*, json: AsJson = False) -> None:
    """List gateways. `pinfold status` has each instance's revision.

    Example:
        pinfold gateway list
    """
    gateways = list(Client.from_env().items("/v1/gateways", Gateway))
    if json:
        output.print_json(gateways)
    elif gateways:
        rows = [(g.name, g.url, g.selector or "all routes", len(g.instances)) for g in gateways]
        output.table(["name", "url", "selects", "instances"], rows)
    else:
        output.note("There are no gateways yet: see `pinfold gateway add`.")


def change(
    name: str,
    /,
    *,
    url: Url = None,
    select: Labels = (),
    all_routes: bool = False,
    json: AsJson = False,
) -> None:
    """Change a gateway's URL or its selector. It keeps its token, and whatever is not given.

    Example:
        pinfold gateway set eu --url https://eu.gateway.example.com

    Args:
        name: The gateway's name.
        url: Where agents reach it.
        select: Serve only routes that have this label. It can be repeated.
        all_routes: Drop the selector.
    """
    if select and all_routes:
        raise UsageError("give either --select or --all-routes")
    if not (url or select or all_routes):
        raise UsageError("say what to set: --url, --select or --all-routes")
    client = Client.from_env()
    known = _find(client, name)
    selector = {} if all_routes else mapping(select, "--select") or known.selector
    fields = {"name": name, "url": url or known.url, "selector": selector}
    request = structure(fields, GatewayRequest, "the gateway")
    gateway = client.decode(client.send("PUT", f"/v1/gateways/{name}", request), Gateway)
    if json:
        output.print_json(gateway)
    else:
        output.table((), [(gateway.name, gateway.url, gateway.selector or "all routes")])


def remove(name: str, /, *, json: AsJson = False) -> None:
    """Remove a gateway and end its token. New runs are no longer sent to it.

    Example:
        pinfold gateway remove eu

    Args:
        name: The gateway's name.
    """
    client = Client.from_env()
    client.send("DELETE", f"/v1/gateways/{_find(client, name).name}")
    if json:
        output.print_json({"name": name, "removed": True})
    else:
        output.line(f"gateway {name}  removed")
        output.note("Stop its instances too: a gateway keeps serving its last routes.")


def _find(client: Client, name: str) -> Gateway:
    for gateway in client.items("/v1/gateways", Gateway):
        if gateway.name == name:
            return gateway
    raise NotFoundError(f"no gateway has the name {name!r}: see `pinfold gateway list`")

"""The official A2A client, held to a pin."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import httpx
from a2a.client import Client, ClientCallContext, ClientCallInterceptor, ClientConfig, ClientFactory
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.types import AgentCard

from pinfold.errors import InvalidInputError, UnavailableError
from pinfold.runtime.route import Route
from pinfold.runtime.waiting import in_thread

HTTP_BINDINGS = ["JSONRPC", "HTTP+JSON"]  # those that a gateway carries
CARD_PATH = "/.well-known/agent-card.json"
TIMEOUT = 300.0  # httpx's own five seconds are too few for an agent that thinks

Dialect = tuple[str, str]  # a binding, and a version of A2A

# For each route and card, since the gateway can tell only while it has an approved card.
_carried: dict[Hashable, set[Dialect]] = {}


async def connect(
    card: AgentCard,
    route: Route | None,
    admit: Callable[[], dict[str, str]],
    config: ClientConfig | None,
    interceptors: list[ClientCallInterceptor],
) -> Client:
    """`admit` runs before each call: it raises, or gives the headers that the call must carry."""
    config = config or ClientConfig()
    bindings = config.supported_protocol_bindings or HTTP_BINDINGS
    if route is not None:
        bindings = [binding for binding in bindings if binding in HTTP_BINDINGS]
        await _keep_carried(card, bindings, route, admit(), config)
        for interface in card.supported_interfaces:
            interface.url = route.url
    if not any(interface.protocol_binding in bindings for interface in card.supported_interfaces):
        offered = ", ".join(interface.protocol_binding for interface in card.supported_interfaces)
        through = " through its gateway" if route else ""
        raise InvalidInputError(f"this client cannot reach {card.name!r}{through} by {offered}")
    admission = _Admission(admit, None if config.httpx_client else TIMEOUT)
    config = replace(config, supported_protocol_bindings=bindings)
    factory = await in_thread(partial(ClientFactory, config))  # setting up TLS blocks
    try:
        return factory.create(card, [*interceptors, admission])
    except ValueError:  # which says only that it found no transport
        offered = ", ".join(
            f"{interface.protocol_binding} of A2A {interface.protocol_version}"
            for interface in card.supported_interfaces
        )
        raise InvalidInputError(f"this client cannot reach {card.name!r} by {offered}") from None


async def _keep_carried(
    card: AgentCard,
    bindings: list[str],
    route: Route,
    headers: dict[str, str],
    config: ClientConfig,
) -> None:
    """Of a card's several addresses, a route leads to one."""
    interfaces = list(card.supported_interfaces)
    urls = frozenset(i.url for i in interfaces if i.protocol_binding in HTTP_BINDINGS)
    if len(urls) < 2:
        return
    key = (route.digest, card.version, urls)
    carried = _carried[key] = _carried.get(key) or await _ask_gateway(route, headers, config)
    kept = [i for i in interfaces if (i.protocol_binding, i.protocol_version) in carried]
    if any(interface.protocol_binding in bindings for interface in kept):
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(kept)


async def _ask_gateway(route: Route, headers: dict[str, str], config: ClientConfig) -> set[Dialect]:
    """What is spoken at the route's upstream, which only the gateway knows."""
    own = config.httpx_client
    async with nullcontext(own) if own else await in_thread(httpx.AsyncClient) as http:
        try:
            answer = await http.get(route.url + CARD_PATH, headers=headers, follow_redirects=False)
        except Exception as error:  # the caller's client may be of httpx or of httpx2
            raise UnavailableError(f"the gateway of route/{route.name} does not answer") from error
    with suppress(ValueError, TypeError, KeyError):
        offered = answer.json()["supportedInterfaces"]
        return {(each["protocolBinding"], each.get("protocolVersion", "")) for each in offered}
    if answer.status_code >= 500:
        raise UnavailableError(f"the gateway of route/{route.name} answers {answer.status_code}")
    return set()  # a refusal, which the first call will meet and report


class _Admission(ClientCallInterceptor):
    def __init__(self, admit: Callable[[], dict[str, str]], timeout: float | None) -> None:
        self._admit = admit
        self._timeout = timeout

    async def before(self, args: BeforeArgs) -> None:
        ours = self._admit()
        context = args.context or ClientCallContext()
        taken = {name.lower() for name in ours}
        given = context.service_parameters or {}
        theirs = {name: value for name, value in given.items() if name.lower() not in taken}
        timeout = self._timeout if context.timeout is None else context.timeout
        # A copy: the caller may hand the same context to another agent's client.
        changes = {"service_parameters": theirs | ours, "timeout": timeout}
        args.context = context.model_copy(update=changes)

    async def after(self, args: AfterArgs) -> None:
        self._admit()  # a revocation ends a stream too

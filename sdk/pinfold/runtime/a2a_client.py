"""The official A2A client, held to a pin."""

from collections.abc import Callable
from dataclasses import replace

from a2a.client import Client, ClientCallContext, ClientCallInterceptor, ClientConfig, ClientFactory
from a2a.client.interceptors import AfterArgs, BeforeArgs

from pinfold.errors import InvalidInputError
from pinfold.runtime.route import HTTP_BINDINGS, A2aTarget

TIMEOUT = 300.0  # httpx's own five seconds are too few for an agent that thinks


def connect(
    target: A2aTarget, config: ClientConfig | None, interceptors: list[ClientCallInterceptor]
) -> Client:
    card, config = target.card, config or ClientConfig()
    bindings = list(config.supported_protocol_bindings or HTTP_BINDINGS)
    if not any(interface.protocol_binding in bindings for interface in card.supported_interfaces):
        through = " through its gateway" if target.route else ""
        raise InvalidInputError(
            f"{card.name!r} cannot be reached{through} by {' or '.join(bindings)}"
        )
    admission = _Admission(target.admit, None if config.httpx_client else TIMEOUT)
    factory = ClientFactory(replace(config, supported_protocol_bindings=bindings))
    return factory.create(card, [*interceptors, admission])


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

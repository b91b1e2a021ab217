"""Turns a function into a page: who is asking, whether they may, and what an error looks like."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from litestar import Response
from litestar.handlers import HTTPRouteHandler
from sqlalchemy import Connection, func, select

from pinfold.errors import TokenRefusedError
from pinfold_registry.access.roles import ROLES, Permission, require
from pinfold_registry.access.tokens import Holder
from pinfold_registry.storage.tables import entries
from pinfold_registry.web.console import browser
from pinfold_registry.web.console.sessions import Proof, find_session
from pinfold_registry.web.problems import as_problem
from pinfold_registry.web.services import AnyRequest, Call, Services

Method = Literal["GET", "POST"]
Reply = Awaitable[Response[bytes]]


@dataclass(frozen=True, slots=True)
class Visit(Call):
    """A request from a signed-in browser."""

    secret: str
    form: dict[str, str]

    def may(self, permission: Permission) -> bool:
        return self.actor.role in ROLES[permission]

    async def show(self, template: str, status: int = 200, /, **values: Any) -> Response[bytes]:
        frame = {
            "actor": self.actor,
            "may": self.may,
            "csrf": browser.derive(self.secret, "csrf"),
            "waiting": await self.read(_count_pending),
        }
        return await show(self.request, template, status, **frame, **values)


async def show(
    request: AnyRequest, template: str, status: int = 200, /, **values: Any
) -> Response[bytes]:
    place = {"path": request.scope["path"], "given": dict(request.query_params.items())}

    def render() -> bytes:
        from pinfold_registry.web.console import rendering  # so start-up does not pay for Jinja

        return rendering.render(template, place | values)

    body = await asyncio.to_thread(render)
    return Response(body, status_code=status, media_type="text/html", headers=browser.HEADERS)


def open_screen(
    method: Method, path: str
) -> Callable[[Callable[[AnyRequest], Reply]], HTTPRouteHandler]:
    """A page for anyone."""

    def wrap(function: Callable[[AnyRequest], Reply]) -> HTTPRouteHandler:
        async def handle(request: AnyRequest) -> Response[bytes]:
            try:
                return await function(request)
            except Exception as error:
                problem = as_problem(error)
                return await show(request, "error", problem.status, problem=problem)

        return HTTPRouteHandler(
            path, http_method=method, status_code=200, request_max_body_size=None
        )(handle)

    return wrap


def screen(
    method: Method, path: str, permission: Permission, *, urgent: bool = False
) -> Callable[[Callable[[Visit], Reply]], HTTPRouteHandler]:
    """A page for those whose role has the permission. A POST must be one of our own forms.

    What is `urgent` is not held up by the rate limit.
    """

    def wrap(function: Callable[[Visit], Reply]) -> HTTPRouteHandler:
        async def admit(request: AnyRequest) -> Response[bytes]:
            services, secret = Services.of(request), browser.cookie(request, "session")
            try:
                proof = await services.store.read(find_session, secret) if secret else None
                holder = await judge(services, proof)
            except TokenRefusedError:
                return _to_sign_in(request)
            require(holder.actor, permission)
            form = await browser.read_form(request, secret) if method == "POST" else {}
            if not urgent:
                services.authenticator.count_request(holder.actor)
            return await function(Visit(services, request, holder, secret, form))

        return open_screen(method, path)(admit)

    return wrap


async def judge(services: Services, proof: Proof | None) -> Holder:
    """Who that is now. A revoked token or a removed grant ends its sessions here."""
    authenticator = services.authenticator
    if proof and proof.token_hash:
        return await authenticator.holder_of(proof.token_hash)
    if proof and proof.provider and proof.claims:
        provider = authenticator.oidc.consoles.get(proof.provider)
        if provider and provider.issuer == proof.claims["iss"]:
            return await authenticator.holder_by_grant(provider, proof.claims)
    raise TokenRefusedError("the session has ended")


def _to_sign_in(request: AnyRequest) -> Response[bytes]:
    raw = request.scope["raw_path"] + b"?" + request.scope["query_string"]
    here = raw.decode("latin-1").rstrip("?")
    if here in ("/", "/sign-out"):
        return browser.redirect("/sign-in")
    return browser.redirect(f"/sign-in?{urlencode({'next': here})}")


def _count_pending(connection: Connection, tenant: str) -> int:
    query = select(func.count()).where(entries.c.tenant == tenant, entries.c.state == "pending")
    return connection.scalars(query).one()

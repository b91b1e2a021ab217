"""Signing in with a token, a one-time link or an identity provider; and signing out."""

from urllib.parse import quote, unquote

import structlog
from litestar import Response

from pinfold.errors import PinfoldError, TokenRefusedError
from pinfold.formats.tokens import tenant_of, token_hash
from pinfold_registry.access.oidc import SIGN_IN_PATH
from pinfold_registry.access.roles import require
from pinfold_registry.web.console import browser, sessions
from pinfold_registry.web.console.code_flow import CodeFlow
from pinfold_registry.web.console.screens import Visit, judge, open_screen, screen, show
from pinfold_registry.web.console.sessions import Proof
from pinfold_registry.web.problems import as_problem
from pinfold_registry.web.services import AnyRequest, Services

log = structlog.get_logger()


@open_screen("GET", "/sign-in")
async def sign_in_page(request: AnyRequest) -> Response[bytes]:
    return await _ask(request, request.query_params.get("next"))


@open_screen("POST", "/sign-in")
async def with_token(request: AnyRequest) -> Response[bytes]:
    destination = request.query_params.get("next")
    try:
        form = await browser.read_form(request, browser.cookie(request, "visitor"))
        token = form.get("token", "").strip()
        if not tenant_of(token):
            raise TokenRefusedError("that is not a Pinfold token, which starts with pf_")
        return await _let_in(request, Proof(token_hash(token)), destination)
    except PinfoldError as error:
        return await _ask(request, destination, error)


@open_screen("GET", sessions.LINK_PATH)
async def with_link(request: AnyRequest) -> Response[bytes]:
    store = Services.of(request).store
    try:
        if proof := await store.tidy(sessions.spend_link, request.query_params.get("code", "")):
            return await _let_in(request, proof, "/")
        if await store.read(sessions.find_session, browser.cookie(request, "session")):
            return browser.redirect("/")  # a second click
        raise TokenRefusedError("that link was used or has expired: use the token in admin.env")
    except PinfoldError as error:
        return await _ask(request, "/", error)


@open_screen("GET", SIGN_IN_PATH + "/{name:str}")
async def to_provider(request: AnyRequest) -> Response[bytes]:
    secret, destination = sessions.new_secret(), browser.own_path(request.query_params.get("next"))
    try:
        flow = CodeFlow.with_provider(Services.of(request), request.path_params["name"], secret)
        response = browser.redirect(await flow.authorization_url())
    except PinfoldError as error:
        return await _ask(request, destination, error)
    browser.set_cookie(request, response, "oidc", f"{secret}.{quote(destination, safe='')}")
    return response


@open_screen("GET", SIGN_IN_PATH + "/{name:str}/callback")
async def from_provider(request: AnyRequest) -> Response[bytes]:
    secret, _, destination = browser.cookie(request, "oidc").partition(".")
    services, name = Services.of(request), request.path_params["name"]
    try:
        claims = await CodeFlow.with_provider(services, name, secret).claims(request.query_params)
        proof = Proof(provider=name, claims=services.authenticator.oidc.relevant(claims))
        response = await _let_in(request, proof, unquote(destination))
    except PinfoldError as error:
        return await _ask(request, unquote(destination), error)
    browser.set_cookie(request, response, "oidc", "")
    return response


@screen("POST", "/sign-out", "follow", urgent=True)
async def sign_out(visit: Visit) -> Response[bytes]:
    await visit.services.store.tidy(sessions.close_session, visit.secret)
    response = browser.redirect("/sign-in")
    browser.set_cookie(visit.request, response, "session", "")
    return response


async def _let_in(request: AnyRequest, proof: Proof, destination: str | None) -> Response[bytes]:
    services = Services.of(request)
    actor = (await judge(services, proof)).actor
    require(actor, "read")
    services.authenticator.count_request(actor)
    if earlier := browser.cookie(request, "session"):
        await services.store.tidy(sessions.close_session, earlier)
    secret = await services.store.tidy(sessions.open_session, proof)
    log.info("sign_in", tenant=actor.tenant, actor=actor.name)
    response = browser.redirect(browser.own_path(destination))
    browser.set_cookie(request, response, "session", secret)
    return response


async def _ask(
    request: AnyRequest, destination: str | None, error: PinfoldError | None = None
) -> Response[bytes]:
    visitor = browser.cookie(request, "visitor") or sessions.new_secret()
    problem = as_problem(error) if error else None
    response = await show(
        request,
        "sign_in",
        problem.status if problem else 200,
        problem=problem,
        csrf=browser.derive(visitor, "csrf"),
        destination=browser.own_path(destination),
        clients=[p.console for p in Services.of(request).authenticator.oidc.consoles.values()],
    )
    browser.set_cookie(request, response, "visitor", visitor)
    return response

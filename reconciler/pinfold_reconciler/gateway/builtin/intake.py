"""Takes from an HTTP request what the decision needs: who is calling, and the body."""

import asyncio

from aiohttp import web

from pinfold.errors import TokenRefusedError, UnavailableError
from pinfold.formats.limits import size_text
from pinfold.formats.tokens import token_hash
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_registry.outbound.jwts import JwtVerifier

BODY_SECONDS = 30


def bearer_token(request: web.BaseRequest) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Refusal(Reason.no_token, "send a token in the header `Authorization: Bearer`")
    return token.strip()


async def identify(token: str, rules: Rules, jwts: JwtVerifier) -> Caller:
    if "." not in token or not rules.policy.caller_issuers:
        return rules.token_holder(token_hash(token))
    try:
        return Caller.of_jwt(*await jwts.verify(token, rules.policy.caller_issuers, rules.policy))
    except TokenRefusedError as error:
        raise Refusal(Reason.invalid_jwt, str(error)) from None
    except UnavailableError as error:
        raise Refusal(Reason.not_ready, "the identity provider's keys cannot be fetched") from error


async def read_request(request: web.BaseRequest, limit: int) -> bytes:
    content = request.content
    size = request.content_length or 0
    if size <= limit:
        body = content.read_nowait() if content.is_eof() else await _await_body(request, limit)
        if len(body) <= limit:
            return body
    raise Refusal(Reason.too_large, f"the request is larger than the limit of {size_text(limit)}")


async def _await_body(request: web.BaseRequest, limit: int) -> bytes:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while len(body) <= limit and (chunk := await request.content.readany()):
                body += chunk
    except TimeoutError:
        raise Refusal(Reason.slow_body, f"the body took over {BODY_SECONDS} s to arrive") from None
    except web.RequestPayloadError:
        raise Refusal(Reason.bad_message, "the body's framing is broken") from None
    return bytes(body)

"""Takes from an HTTP request what the decision needs: who is calling, and the body."""

import asyncio

from aiohttp import web

from pinfold.errors import LimitError, TokenRefusedError, UnavailableError
from pinfold.formats.limits import check_size
from pinfold.formats.tokens import bearer, token_hash
from pinfold.runtime.bodies import read_at_most
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_registry.outbound.jwts import JwtVerifier

BODY_SECONDS = 30


def bearer_token(request: web.BaseRequest) -> str:
    if not (token := bearer(request.headers.get("Authorization", ""))):
        raise Refusal(Reason.no_token, "send a token in the header `Authorization: Bearer`")
    return token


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
    content, what = request.content, "the request"
    try:
        check_size(request.content_length or 0, limit, what)
        if content.is_eof():  # as most are by now, which saves a timer
            body = content.read_nowait()
            check_size(len(body), limit, what)
            return body
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(BODY_SECONDS):
            return await read_at_most(content, limit, what)
    except LimitError as error:
        raise Refusal(Reason.too_large, str(error)) from None
    except TimeoutError:
        raise Refusal(Reason.slow_body, f"the body took over {BODY_SECONDS} s to arrive") from None
    except web.RequestPayloadError:
        raise Refusal(Reason.bad_message, "the body's framing is broken") from None

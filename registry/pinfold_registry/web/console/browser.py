"""What passes between the console and a browser: cookies, forms, and the checks on both."""

import hmac
import re
from typing import Literal
from urllib.parse import parse_qsl

from litestar import Response

from pinfold.errors import NotPermittedError
from pinfold.formats.canonical import base64url
from pinfold.formats.limits import KIB
from pinfold_registry.web.operations import read_body
from pinfold_registry.web.services import AnyRequest

Cookie = Literal["session", "visitor", "oidc"]

FORM_BYTES = 64 * KIB
HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,2000}")  # no `\`, which browsers read as `/`


def cookie(request: AnyRequest, name: Cookie) -> str:
    return request.cookies.get(_full_name(request, name), "")


def set_cookie(request: AnyRequest, response: Response[bytes], name: Cookie, value: str) -> None:
    """It lasts until the browser closes. An empty value removes it."""
    response.set_cookie(
        _full_name(request, name),
        value,
        max_age=None if value else 0,
        httponly=True,
        secure=_needs_https(request),
        samesite="lax",
    )


def derive(secret: str, purpose: str) -> str:
    """A value that only the cookie's holder can have, and that any replica can check."""
    digest = hmac.digest(secret.encode(errors="replace"), purpose.encode(), "sha256")
    return base64url(digest)


def is_derived(given: str, secret: str, purpose: str) -> bool:
    expected = derive(secret, purpose).encode()
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), expected)


async def read_form(request: AnyRequest, secret: str) -> dict[str, str]:
    """The fields of a form that the console gave to the holder of that secret."""
    body = await read_body(request, FORM_BYTES)
    # Browsers send each line break as CRLF.
    form = {k: v.replace("\r\n", "\n") for k, v in parse_qsl(body.decode(errors="replace"))}
    is_own = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not secret:
        raise NotPermittedError(
            "the browser sent no cookie: allow cookies, and use HTTPS unless this is localhost"
        )
    if not (is_own and is_derived(form.pop("csrf", ""), secret, "csrf")):
        raise NotPermittedError("that form is out of date or is another site's: reload the page")
    return form


def own_path(text: str | None) -> str:
    """Where to go after signing in, which is never another site."""
    return text if text and _OWN_PATH.fullmatch(text) else "/"


def redirect(location: str) -> Response[bytes]:
    return Response(b"", status_code=303, headers=HEADERS | {"location": location})


def _full_name(request: AnyRequest, name: Cookie) -> str:
    # With this prefix, no sibling subdomain can plant the cookie.
    return f"__Host-pinfold-{name}" if _needs_https(request) else f"pinfold-{name}"


def _needs_https(request: AnyRequest) -> bool:
    is_local = _LOOPBACK.fullmatch(request.headers.get("host", ""))
    return not is_local or request.headers.get("x-forwarded-proto") == "https"

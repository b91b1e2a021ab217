"""The registry's REST API, over urllib: aiohttp alone would double a command's time."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.message import Message
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from ssl import SSLCertVerificationError, SSLEOFError
from typing import Any, NamedTuple, TypeVar
from urllib import request
from urllib.error import URLError
from urllib.parse import urlencode, urlsplit

import msgspec

from pinfold.errors import InvalidInputError, UnavailableError
from pinfold.formats.api import Page
from pinfold.formats.limits import APPLY_BYTES, UPDATE_BYTES, check_size
from pinfold.formats.problems import from_response
from pinfold.runtime import settings

T = TypeVar("T")

PAGE = 1_000
READ_TIMEOUT = 30
WRITE_TIMEOUT = 600  # a batch may hold 100,000 entries
RATE_LIMITED_TRIES = 6

_HINT = "Source the admin.env that `pinfold dev` or `pinfold init` wrote, or ask an admin."


class Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes


def registry_urls() -> list[str]:
    return settings.urls(settings.required("PINFOLD_URL", _HINT))


def registry_token() -> str:
    return settings.token(settings.required("PINFOLD_TOKEN", _HINT))


class _Connection(HTTPConnection):
    def request(self, *args: Any, **kwargs: Any) -> None:
        self.connect()
        # A server may refuse a large body and hang up. Its reason is still there to be read.
        with suppress(ConnectionError, SSLEOFError):
            super().request(*args, **kwargs)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Handler(request.AbstractHTTPHandler):
    http_request = https_request = request.AbstractHTTPHandler.do_request_

    def http_open(self, message: request.Request) -> HTTPResponse:
        return self.do_open(_Connection, message)

    def https_open(self, message: request.Request) -> HTTPResponse:
        return self.do_open(_SecureConnection, message)


class Client:
    def __init__(self, url: str, token: str | None, timeout: float | None = None) -> None:
        self.url = url
        self._token = token
        self._timeout = timeout
        # Only these handlers: none follows a redirect, and a proxy sees only TLS.
        self._opener = request.OpenerDirector()
        self._opener.add_handler(_Handler())
        if urlsplit(url).scheme == "https":
            self._opener.add_handler(request.ProxyHandler())

    @classmethod
    def from_env(cls) -> "Client":
        return cls(registry_urls()[0], registry_token())

    def get(self, path: str, shape: type[T], **query: Any) -> T:
        return self.decode(self.send("GET", path, query=query), shape)

    def post(self, path: str, body: Any, shape: type[T]) -> T:
        return self.decode(self.send("POST", path, body), shape)

    def items(self, path: str, shape: type[T], **query: Any) -> Iterator[T]:
        """Every item of a list, fetched a page at a time."""
        page_shape: type[Page[T]] = Page[shape]  # type: ignore[valid-type]
        query = {"limit": PAGE, **query}
        while True:
            page = self.get(path, page_shape, **query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Answer:
        """A successful answer, or else the error that the registry raised."""
        message = self._message(method, path, body, query or {}, headers or {})
        timeout = timeout or self._timeout or (READ_TIMEOUT if method == "GET" else WRITE_TIMEOUT)
        answer = self._exchange(message, timeout)
        for _ in range(RATE_LIMITED_TRIES - 1):
            if answer.status != HTTPStatus.TOO_MANY_REQUESTS:
                break
            pause = answer.headers.get("Retry-After", "")
            time.sleep(min(int(pause), 30) if pause.isdecimal() else 1)
            answer = self._exchange(message, timeout)
        if answer.status < HTTPStatus.MULTIPLE_CHOICES:
            return answer
        if answer.status < HTTPStatus.BAD_REQUEST:
            target = answer.headers.get("Location", "elsewhere").partition("?")[0]
            raise UnavailableError(
                f"{self.url} redirects to {self._without_token(target)}, and the token is sent to "
                "no other address. If the registry is there, change PINFOLD_URL."
            )
        if answer.status < HTTPStatus.INTERNAL_SERVER_ERROR and b"urn:pinfold:" not in answer.body:
            raise self._stranger(f"HTTP {answer.status}")
        problem = self._without_token(answer.body.decode(errors="replace"))
        raise from_response(answer.status, problem.encode())

    def decode(self, answer: Answer, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except (ValueError, RecursionError) as error:
            raise self._stranger(self._without_token(str(error))) from None

    def _message(
        self, method: str, path: str, body: Any, query: Mapping[str, Any], extra: Mapping[str, str]
    ) -> request.Request:
        headers = {"Accept": "application/json", "User-Agent": "pinfold", **extra}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            search = urlencode({k: v for k, v in query.items() if v is not None}, doseq=True)
            data = None if body is None else msgspec.json.encode(body)
        except UnicodeError as error:
            raise InvalidInputError(f"some of the text is not valid Unicode: {error}") from None
        check_size(len(data or b""), APPLY_BYTES, "the request")
        url = f"{self.url}{path}?{search}" if search else self.url + path
        return request.Request(url, data, headers, method=method)

    def _exchange(self, message: request.Request, timeout: float) -> Answer:
        try:
            with self._opener.open(message, timeout=timeout) as response:
                body = response.read(UPDATE_BYTES + 1)
        except (OSError, HTTPException, UnicodeError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            reason = self._without_token(getattr(cause, "strerror", None) or str(cause))
            if isinstance(cause, SSLCertVerificationError):
                reason = f"{cause.verify_message}. SSL_CERT_FILE can name a private CA's file."
            raise UnavailableError(f"no answer from {self.url}: {reason}") from None
        check_size(len(body), UPDATE_BYTES, "the registry's answer")
        return Answer(response.status, response.headers, body)

    def _stranger(self, detail: str) -> UnavailableError:
        return UnavailableError(
            f"{self.url} does not answer as a Pinfold registry does ({detail}). Check PINFOLD_URL."
        )

    def _without_token(self, text: str) -> str:
        """Some proxies echo the request in their errors."""
        return text.replace(self._token, "<token>") if self._token else text

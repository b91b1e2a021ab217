"""The bus on NATS JetStream.

Each tenant has its own stream, `PINFOLD_<tenant>`, and its own subjects, `pinfold.<tenant>.>`, so
NATS permissions can separate tenants and one tenant's events never evict another's. The stream
republishes what it has stored. Subscribers therefore need no JetStream consumer, and keep no state
on the server that a wiped store or a lost node could take away.
"""

import asyncio
import itertools
import os
import random
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import structlog
from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoServersError
from nats.js import JetStreamContext
from nats.js.api import RePublish, StreamConfig
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from pinfold.errors import InvalidInputError, UnavailableError
from pinfold.formats.limits import KIB, MIB, check_size
from pinfold.runtime.waiting import Signal, cancel_all, in_background
from pinfold_reconciler.bus import CATCH_UP

KEPT_BYTES = 128 * MIB
KEPT_SECONDS = 7 * 24 * 3600
TIMEOUT = 2
RETRY_PAUSE = 0.25

_HEADER_ROOM = KIB
_READ_AHEAD = 32
_NOT_CLUSTERED = 10074  # JetStream's error code
_FAILURES = (NatsError, OSError)

log = structlog.get_logger()


@dataclass(frozen=True)
class _Server:
    address: str
    login: dict[str, Any] = field(repr=False)


class NatsBus:
    """An async context manager that connects in the background, and again after every loss.

    `url` is one or more servers, with commas. A gateway names its `tenant`, so that the answers to
    its requests also stay under that tenant's subjects.
    """

    def __init__(self, url: str, *, tenant: str | None = None) -> None:
        self._servers = [_parse_server(server.strip()) for server in url.split(",")]
        self._tls = _tls_from_env()
        self._inbox = f"pinfold.{tenant}.inbox" if tenant else "_INBOX"
        self._client = Client()
        self._closing = False
        self._connection_made = Signal()
        self._problems: dict[str, None] = {}  # since the last connection, each logged once

    async def __aenter__(self) -> Self:
        self._keeper = in_background(self._stay_connected())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True  # while it connects, the library can swallow a cancellation
        await cancel_all([self._keeper])

    @property
    def connected(self) -> bool:
        return self._client.is_connected

    async def wait_until_connected(self, timeout: float | None = None) -> None:
        await self._connection_made.until(lambda: self.connected, timeout)

    async def publish(self, tenant: str, event_id: str, data: bytes) -> None:
        subject, headers = f"pinfold.{tenant}.outbox", {"Nats-Msg-Id": event_id}
        with self._jetstream() as jetstream:
            check_size(len(data), self._client.max_payload - _HEADER_ROOM, "the event")
            try:
                await jetstream.publish(subject, data, headers=headers)
            except NoStreamResponseError:
                await _create_stream(jetstream, tenant)
                await jetstream.publish(subject, data, headers=headers)

    async def subscribe(self, tenant: str) -> AsyncGenerator[bytes, None]:
        while True:
            await self.wait_until_connected()
            try:
                # Listen before catching up, so that no event falls between the two.
                live = await self._client.subscribe(f"pinfold.{tenant}.events")
                try:
                    for data in await self.history(tenant, last=CATCH_UP):
                        yield data
                    async for message in live.messages:  # ends with the connection
                        yield message.data
                finally:
                    with suppress(*_FAILURES):
                        await live.unsubscribe()
            except (UnavailableError, *_FAILURES) as error:
                await self._report(error)
                await asyncio.sleep(RETRY_PAUSE)

    async def history(self, tenant: str, *, last: int | None = None) -> list[bytes]:
        await self.wait_until_connected(TIMEOUT * len(self._servers))
        with self._jetstream() as jetstream:
            try:
                state = (await jetstream.stream_info(_stream(tenant))).state
            except NotFoundError:
                return []
            numbers = range(max(state.first_seq, 1), state.last_seq + 1)[-last if last else 0 :]
            events: list[bytes | None] = []
            for start in range(0, len(numbers), _READ_AHEAD):
                batch = numbers[start : start + _READ_AHEAD]
                events += await asyncio.gather(*(_stored(jetstream, tenant, n) for n in batch))
            return [data for data in events if data]

    @contextmanager
    def _jetstream(self) -> Iterator[JetStreamContext]:
        if not self.connected:
            causes = "; ".join(self._problems) or "not connected yet"
            raise UnavailableError(f"NATS cannot be reached: {causes}")
        try:
            yield self._client.jetstream(timeout=TIMEOUT)
        except _FAILURES as error:
            raise UnavailableError(f"JetStream failed: {_describe(error)}") from None

    async def _stay_connected(self) -> None:
        # The library's own reconnection gives up on some errors, such as a refused password.
        for server in itertools.cycle(random.sample(self._servers, len(self._servers))):
            client = Client()
            try:
                await self._hold_connection(client, server)
            except _FAILURES as error:
                await self._report(error)
            finally:
                with suppress(*_FAILURES):
                    await asyncio.wait_for(client.close(), TIMEOUT)
            if self._closing:
                return
            await asyncio.sleep(RETRY_PAUSE)

    async def _hold_connection(self, client: Client, server: _Server) -> None:
        async with asyncio.timeout(3 * TIMEOUT):
            await client.connect(
                server.address,
                **server.login,
                name="pinfold",
                tls=self._tls,
                inbox_prefix=self._inbox,
                error_cb=self._report,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=TIMEOUT,
                ping_interval=1,
                max_outstanding_pings=2,
            )
        self._client, self._problems = client, {}
        self._connection_made.notify()
        log.info("connected to NATS", server=server.address)
        # Polled, because the library tells of a loss only once a frozen server has said goodbye.
        while client.is_connected and not self._closing:  # noqa: ASYNC110
            await asyncio.sleep(RETRY_PAUSE)
        if not self._closing:
            log.warning("lost the connection to NATS", server=server.address)

    async def _report(self, error: Exception) -> None:
        cause = _describe(error)
        if not isinstance(error, NoServersError) and cause not in self._problems:
            self._problems[cause] = None
            log.warning("waiting for NATS", cause=cause)


def _stream(tenant: str) -> str:
    return f"PINFOLD_{tenant}"


async def _create_stream(jetstream: JetStreamContext, tenant: str) -> None:
    config = StreamConfig(
        name=_stream(tenant),
        subjects=[f"pinfold.{tenant}.outbox"],
        republish=RePublish(src=f"pinfold.{tenant}.outbox", dest=f"pinfold.{tenant}.events"),
        max_bytes=KEPT_BYTES,
        max_age=KEPT_SECONDS,
    )
    try:
        await jetstream.add_stream(config, num_replicas=3)
    except APIError as error:
        if error.err_code != _NOT_CLUSTERED:
            raise
        await jetstream.add_stream(config, num_replicas=1)


async def _stored(jetstream: JetStreamContext, tenant: str, number: int) -> bytes | None:
    try:
        return (await jetstream.get_msg(_stream(tenant), number)).data
    except NotFoundError:  # it has just aged out
        return None


def _parse_server(url: str) -> _Server:
    with suppress(ValueError):
        parts = urlsplit(url)
        surplus = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0 and not surplus:
            address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            if parts.password is None:
                return _Server(address, {"token": parts.username and unquote(parts.username)})
            user, password = unquote(parts.username or ""), unquote(parts.password)
            return _Server(address, {"user": user, "password": password})
    # The URL may hold a password, so it is not repeated.
    raise InvalidInputError(
        "a NATS URL is nats://[USER:PASSWORD@]HOST[:PORT] or tls://..., with commas between "
        "servers; percent-encode any of , / ? # in a password"
    )


def _tls_from_env() -> ssl.SSLContext | None:
    ca, cert, key = (os.environ.get(f"PINFOLD_NATS_{n}") or None for n in ("CA", "CERT", "KEY"))
    if not (ca or cert):
        return None
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        files = ", ".join(filter(None, (ca, cert, key)))
        raise InvalidInputError(f"cannot load the TLS files for NATS ({files}): {error}") from None
    return context


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__

"""Every connection here, made or refused, is aimed at the test's own server on loopback."""

import asyncio
import base64
import gzip
import socket
import ssl
import traceback
from contextlib import AsyncExitStack

import pytest
import trustme
from aiohttp import web

from pinfold.errors import LimitError, NotPermittedError, UnavailableError, UpstreamError
from pinfold.formats.entries import BearerAuth, HeaderAuth, OAuthAuth
from pinfold.formats.policy import Policy
from pinfold_registry.outbound import client, expiring
from pinfold_registry.outbound.client import Outbound, SilenceError, StatusError, UnreachableError
from pinfold_registry.outbound.secrets import LocalSecrets
from tests.support import eventually_async, free_port
from tests.support.loopback import serving

LOOPBACK = Policy(networks=("127.0.0.1/32",))
SECRET = "planted secret:+"


class Server:
    def __init__(self):
        self.requests, self.forms, self.replies = [], [], {}
        self.routes = [web.route("*", "/{path:.*}", self.handle)]

    async def handle(self, request):
        self.requests.append(request)
        self.forms.append(dict(await request.post()))
        if request.path == "/hang":
            await asyncio.Event().wait()
        return self.replies.get(request.path, lambda: web.Response(text="ok"))()

    def to(self, path):
        return [request for request in self.requests if request.path == path]

    def redirect(self, path, location):
        self.replies[path] = lambda: web.Response(status=302, headers={"Location": location})


@pytest.fixture
async def server():
    server = Server()
    async with serving(*server.routes) as server.url:
        server.policy = Policy(networks=LOOPBACK.networks, secrets={"key": (server.url,)})
        yield server


@pytest.fixture
async def named(monkeypatch):
    """An HTTPS server called mcp.example, a name that resolves to whatever `addresses` holds."""
    server, authority = Server(), trustme.CA()
    server.ca, server.addresses = authority.cert_pem.bytes().decode(), ["127.0.0.1"]
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("mcp.example").configure_cert(context)

    def resolve(host, port, *args, **options):
        assert host == "mcp.example"
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (a, port)) for a in server.addresses]

    async with serving(*server.routes, ssl_context=context) as url:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        server.url = url.replace("127.0.0.1", "mcp.example")
        yield server


@pytest.fixture
def environ():
    return {"PINFOLD_SECRET_ACME__KEY": SECRET}


@pytest.fixture
async def outbound(environ):
    async with Outbound(LocalSecrets(environ=environ)) as outbound:
        yield outbound


@pytest.fixture
def fetch(outbound):
    async def fetch(url, policy=LOOPBACK, tenant="acme", **options):
        async with outbound.request("GET", url, policy=policy, tenant=tenant, **options) as answer:
            await answer.read()
            return answer.status

    return fetch


async def test_a_name_is_judged_by_the_address_that_it_resolves_to(named, fetch):
    for policy in (Policy(), Policy(dns_suffixes=("example",))):
        with pytest.raises(NotPermittedError, match="resolves to an address that is not public"):
            await fetch(named.url, policy, ca=named.ca)
    assert named.requests == []
    assert await fetch(named.url, ca=named.ca) == 200


async def test_a_changed_dns_answer_is_checked_again(named, outbound, fetch):
    named.replies["/"] = lambda: web.Response(headers={"Connection": "close"})
    assert await fetch(named.url, ca=named.ca) == 200
    [pool] = outbound._pools.values()
    for addresses in (["127.0.0.2"], ["127.0.0.2", "127.0.0.3"]):
        named.addresses = addresses
        pool.connector.clear_dns_cache()
        with pytest.raises(NotPermittedError):
            await fetch(named.url, ca=named.ca)
    named.addresses = ["127.0.0.2", "127.0.0.1"]
    pool.connector.clear_dns_cache()
    assert await fetch(named.url, ca=named.ca) == 200


async def test_a_connection_is_reused_only_under_its_tenant_and_its_policy(named, fetch):
    for tenant in ("acme", "acme", "globex"):
        await fetch(named.url, tenant=tenant, ca=named.ca)
    first, again, other = (request.protocol for request in named.requests)
    assert first is again
    assert first is not other
    with pytest.raises(NotPermittedError):
        await fetch(named.url, Policy(), ca=named.ca)


async def test_a_private_ca_is_trusted_only_for_its_route(named, fetch):
    assert await fetch(named.url, ca=named.ca) == 200
    for ca in (None, trustme.CA().cert_pem.bytes().decode()):
        with pytest.raises(UnreachableError, match="certificate"):
            await fetch(named.url, ca=ca)


async def test_redirects_are_followed_only_by_get_and_are_checked(server, named, outbound, fetch):
    server.redirect("/moved", "/card")
    server.redirect("/loop", "/loop")
    server.redirect("/file", "file:///card.json")
    server.redirect("/away", named.url)
    named.addresses = ["127.0.0.2"]
    assert await fetch(f"{server.url}/moved") == 302
    assert await outbound.get(f"{server.url}/moved", policy=LOOPBACK, limit=2) == b"ok"
    for path, error in [
        ("loop", UpstreamError),
        ("file", UpstreamError),
        ("away", NotPermittedError),
    ]:
        with pytest.raises(error):
            await outbound.get(f"{server.url}/{path}", policy=LOOPBACK, limit=2)


async def test_get_bounds_what_it_unpacks_and_tells_the_status(server, outbound):
    packed = gzip.compress(bytes(20_000_000), 1)
    server.replies["/big"] = lambda: web.Response(body=packed, headers={"Content-Encoding": "gzip"})
    server.replies["/gone"] = lambda: web.Response(status=404)
    with pytest.raises(LimitError, match="256 KiB"):
        await outbound.get(f"{server.url}/big", policy=LOOPBACK, limit=256 * 1024)
    with pytest.raises(StatusError) as failure:
        await outbound.get(f"{server.url}/gone", policy=LOOPBACK, limit=1024)
    assert failure.value.status == 404


async def test_no_proxy_and_no_cookie_is_used(server, fetch, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    server.replies["/"] = lambda: web.Response(headers={"Set-Cookie": "session=1"})
    url = server.url.replace("127.0.0.1", "localhost")  # no jar keeps the cookies of an address
    assert [await fetch(url), await fetch(url)] == [200, 200]
    assert "Cookie" not in server.requests[1].headers


async def test_a_slow_upstream_starves_nobody(server, fetch):
    stuck = [asyncio.create_task(fetch(f"{server.url}/hang")) for _ in range(150)]
    await eventually_async(lambda: len(server.requests) == 150)
    assert await fetch(server.url) == 200
    assert all(task.cancel() for task in stuck)
    await asyncio.wait(stuck)


async def test_failures_say_whether_the_request_may_have_been_sent(server, fetch):
    with pytest.raises(UnreachableError):
        await fetch(f"http://127.0.0.1:{free_port()}")
    with pytest.raises(SilenceError):
        await fetch(f"{server.url}/hang", timeout=1)


async def test_a_secret_replaces_the_callers_header_and_follows_rotation(
    server, fetch, environ, monkeypatch
):
    monkeypatch.setattr(client, "SECRET_SECONDS", 0)
    await fetch(server.url, server.policy, auth=BearerAuth("key"), headers={"authorization": "x"})
    environ["PINFOLD_SECRET_ACME__KEY"] = "rotated"
    await fetch(server.url, server.policy, auth=HeaderAuth("X-Key", "key"))
    assert server.requests[0].headers.getall("Authorization") == [f"Bearer {SECRET}"]
    assert server.requests[1].headers["X-Key"] == "rotated"


async def test_nothing_is_sent_without_a_bound_and_usable_secret(server, fetch, environ):
    environ["PINFOLD_SECRET_INITECH__KEY"] = "planted\r\nX-Injected: 1"
    with pytest.raises(NotPermittedError):
        await fetch(server.url, auth=BearerAuth("key"))
    with pytest.raises(UnavailableError, match="PINFOLD_SECRET_GLOBEX__KEY"):
        await fetch(server.url, server.policy, "globex", auth=BearerAuth("key"))
    with pytest.raises(UnavailableError, match="one line") as failure:
        await fetch(server.url, server.policy, "initech", auth=BearerAuth("key"))
    assert "planted" not in str(failure.value)
    assert server.requests == []


async def test_an_upstream_that_echoes_the_secret_gets_it_into_no_error(fetch):
    async def echo(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        writer.write(request[request.index(b"planted") :])
        writer.close()

    async with AsyncExitStack() as stack:
        listener = await stack.enter_async_context(await asyncio.start_server(echo, "127.0.0.1"))
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        policy = Policy(networks=LOOPBACK.networks, secrets={"key": (url,)})
        with pytest.raises(UpstreamError) as failure:
            await fetch(url, policy, auth=BearerAuth("key"))
    assert "planted" not in "".join(traceback.format_exception(failure.value))


@pytest.fixture
def oauth(server, fetch):
    def grant():
        token = f"token-{len(server.to('/token'))}"
        return web.json_response({"access_token": token, "expires_in": server.lifetime})

    server.lifetime, server.replies["/token"] = "3600", grant
    auth = OAuthAuth(f"{server.url}/token", "our:id", "key", ("read", "write"))
    return lambda path="/": fetch(server.url + path, server.policy, auth=auth)


async def test_many_calls_share_one_access_token(server, oauth):
    await asyncio.gather(*(oauth() for _ in range(20)))
    [grant] = server.to("/token")
    assert base64.b64decode(grant.headers["Authorization"][6:]) == b"our%3Aid:planted+secret%3A%2B"
    assert server.forms[0] == {"grant_type": "client_credentials", "scope": "read write"}
    assert {request.headers["Authorization"] for request in server.to("/")} == {"Bearer token-1"}


async def test_an_access_token_is_replaced_when_refused_or_expired(server, oauth, monkeypatch):
    monkeypatch.setattr(expiring, "RETRY_AFTER", 0)
    server.replies["/refusing"] = lambda: web.Response(status=401)
    assert await oauth("/refusing") == 401
    server.lifetime = 0
    await oauth()
    await oauth()
    sent = [request.headers["Authorization"] for request in server.to("/")]
    assert sent == ["Bearer token-2", "Bearer token-3"]


@pytest.mark.parametrize(
    "answer",
    [{"status": 401, "text": SECRET}, {"text": SECRET}, {"text": '{"access_token": "planted\\n"}'}],
)
async def test_a_failed_grant_is_not_repeated_at_once_nor_quoted(
    server, oauth, answer, monkeypatch
):
    monkeypatch.setattr(expiring, "RETRY_AFTER", 3_600)
    server.replies["/token"] = lambda: web.Response(**answer)
    for _ in range(3):
        with pytest.raises(UnreachableError, match="no access token") as failure:
            await oauth()
        assert "planted" not in "".join(traceback.format_exception(failure.value))
    assert len(server.requests) == 1

"""Callers from the company's identity provider."""

import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from mcp.shared.auth import ProtectedResourceMetadata
from msgspec.structs import replace

from pinfold.formats.policy import Issuer
from tests.gateway.builtin.rig import LOOPBACK, call, finish, stateless
from tests.support import free_port

KEY = ECKey.generate_key(auto_kid=True)
ISSUER = "https://login.test"
METADATA = "/.well-known/oauth-protected-resource"


def sign(key=KEY, **claims):
    usual = {"iss": ISSUER, "aud": "gateway", "sub": "ada", "exp": time.time() + 600}
    return jwt.encode({"alg": "ES256", "kid": KEY.kid}, usual | claims, key)


def trusting(jwks_url):
    return replace(LOOPBACK, caller_issuers=(Issuer(ISSUER, "gateway", jwks_url),))


@pytest.fixture(autouse=True)
async def _provider(rig, scripted, server):
    scripted.answer({"keys": [KEY.as_dict(private=False)]})
    await rig.register(trusting(scripted.url))
    await rig.add_route("r", server.url, scopes=("read",))


async def test_a_jwt_is_held_to_its_signature_audience_time_and_scopes(rig, server):
    for status, token in [
        (401, sign(ECKey.generate_key(), scope="read")),
        (401, sign(scope="read", aud="other")),
        (401, sign(scope="read", exp=time.time() - 1)),
        (403, sign(scope="reader write")),
        (403, sign(scope={"read": True})),
        (200, sign(scope="write read")),
        (200, sign(scp=["read"])),
    ]:
        assert (await rig.send("/mcp/r", *stateless(call()), token=token)).status == status
    assert len(server.calls) == 2
    assert not any("authorization" in request.headers for request in server.requests)


async def test_a_session_outlives_its_jwt_but_is_its_subjects_alone(rig):
    session = await rig.begin_session("/mcp/r", token=sign(scope="read"))
    assert (await rig.send("/mcp/r", call(), session, token=sign(scp="read"))).status == 200
    other = sign(scope="read", sub="eve")
    assert (await rig.send("/mcp/r", call(), session, token=other)).status == 404


async def test_distrusting_an_issuer_ends_its_callers_streams(rig):
    token = sign(scope="read")
    session = await rig.begin_session("/mcp/r", token=token)
    listening = await rig.open("/mcp/r", None, session, method="GET", token=token)
    await rig.register(LOOPBACK)
    assert (await finish(listening)).status == 200
    assert (await rig.send("/mcp/r", call(), session, token=token)).status == 401
    assert (await rig.send(METADATA, method="GET")).status == 404


async def test_the_mirror_is_for_jwts_with_its_scope(rig):
    assert (await rig.send("/v1/sync", {}, token=sign(scope="pinfold:sync"))).status == 200
    reply = await rig.send("/v1/sync", {}, token=sign(scope="read"))
    assert reply.status == 503 and "needs the scope pinfold:sync" in reply.text


async def test_a_provider_that_never_answered_is_an_outage_and_not_a_bad_token(rig):
    await rig.register(trusting(f"http://127.0.0.1:{free_port()}/keys"))
    assert (await rig.send("/mcp/r", call(), token=sign(scope="read"))).status == 503


@pytest.mark.parametrize("path", ["/mcp/r", "/mcp/r@1", "/mcp/absent"])
async def test_a_401_leads_to_metadata_that_names_the_provider(rig, path):
    reply = await rig.send(path, call(), {"Authorization": None})
    pointer = f'resource_metadata="{rig.proxy.url}{METADATA}{path}"'
    assert reply.headers["WWW-Authenticate"] == f'Bearer realm="pinfold", {pointer}'
    found = await rig.send(METADATA + path, None, {"Authorization": None}, method="GET")
    metadata = ProtectedResourceMetadata.model_validate(json.loads(found.body))
    assert str(metadata.resource) == rig.proxy.url + path
    assert [url.host for url in metadata.authorization_servers] == ["login.test"]

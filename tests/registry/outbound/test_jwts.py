import asyncio
import base64
import json
import time

import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given
from hypothesis import strategies as st

from pinfold.errors import TokenRefusedError, UnavailableError
from pinfold.formats.policy import Issuer, Policy
from pinfold_registry.outbound import jwks, jwts
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier
from pinfold_registry.outbound.secrets import LocalSecrets
from tests.support import eventually_async
from tests.support.issuers import KEYS, RSA, Provider
from tests.support.loopback import serving

pytestmark = pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")

LOOPBACK = Policy(networks=("127.0.0.0/8",))


@pytest.fixture
async def provider():
    provider = Provider()
    provider.publish("one")
    discovery = web.get("/.well-known/openid-configuration", provider.metadata)
    async with serving(discovery, web.get("/keys", provider.key_set)) as provider.url:
        provider.issuer = Issuer(provider.url, "gateway")
        yield provider


@pytest.fixture
async def start(provider, tmp_path):
    """Starts a verifier, as a new process would."""
    verifiers = []
    async with Outbound(LocalSecrets()) as outbound:

        def start():
            verifiers.append(verifier := JwtVerifier(outbound, tmp_path))

            async def verify(token, issuer=provider.issuer, policy=LOOPBACK):
                return (await verifier.verify(token, [issuer], policy))[1]["sub"]

            return verify

        yield start
        for verifier in verifiers:
            await verifier.close()


@pytest.fixture
def verify(start):
    return start()


@pytest.mark.parametrize("algorithm", KEYS)
async def test_each_public_key_algorithm_verifies(provider, verify, algorithm):
    provider.keys += [{"kty": "future"}, {"kty": "RSA", "kid": "two"}]
    provider.publish("two", algorithm, use="sig")
    header = {"x5c": ["A" * 2_000], "nonce": "of the provider's own"}
    assert await verify(provider.token("two", algorithm, header=header, aud=["x", "gateway"]))
    assert await verify(provider.token(None, algorithm)) == "ci"


@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in ("iss", "aud", "exp", "sub")),
        {"iss": "https://other.example"},
        {"aud": "gateway-2"},
        {"sub": ""},
        {"exp": 1},
        {"exp": "9999999999"},
        {"exp": 10**400},
        {"nbf": 9_999_999_999},
        {"header": {"crit": ["unknown"], "unknown": 1}},
        {"algorithm": "none"},
        {"algorithm": "HS256", "key": b"shared" * 8},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"padding": "x" * 20_000},
    ],
    ids=lambda changes: next(iter(changes)),
)
async def test_a_token_that_falls_short_is_refused(provider, verify, changes):
    provider.keys.append(
        {"kty": "oct", "kid": "one", "k": base64.b64encode(b"shared" * 8).decode()}
    )
    assert await verify(provider.token())
    with pytest.raises(TokenRefusedError):
        await verify(provider.token(**changes))


async def test_a_key_that_is_weak_or_for_another_purpose_verifies_nothing(provider, verify):
    weak = rsa.generate_private_key(65537, 1024)
    provider.publish("weak", "RS256", weak)
    provider.publish("sealing", "RS256", use="enc")
    provider.publish("pss", "RS256", alg="PS256")
    for kid, key in [("weak", weak), ("sealing", RSA), ("pss", RSA)]:
        with pytest.raises(TokenRefusedError):
            await verify(provider.token(kid, "RS256", key))


values = st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=3)
names = st.sampled_from(["alg", "kid", "crit", "b64", "typ", "jwk", "jku"])


@given(values | st.dictionaries(names, values | st.just("ES256")), values)
def test_a_malformed_token_is_refused_with_our_error(header, claims):
    parts = [json.dumps(header).encode(), json.dumps(claims).encode(), b"signature"]
    token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()
    with pytest.raises(TokenRefusedError):
        asyncio.run(JwtVerifier(None).verify(token, [], LOOPBACK))


async def test_a_signature_is_checked_once_but_time_and_issuer_each_time(
    provider, verify, monkeypatch
):
    token = provider.token()
    await asyncio.gather(*(verify(token) for _ in range(10)))
    monkeypatch.setattr(jwts, "_check_signature", None)
    assert (await verify(token), provider.fetches) == ("ci", 1)
    with pytest.raises(TokenRefusedError, match="audience"):
        await verify(token, Issuer(provider.url, "registry"))
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(TokenRefusedError, match="expired"):
        await verify(token)


async def test_one_tenants_key_set_vouches_for_nothing_at_another(provider, verify):
    theirs = Issuer("https://id.example", "gateway", f"{provider.url}/keys")
    ours = Issuer("https://id.example", "gateway", f"{provider.url}/missing")
    token = provider.token(iss="https://id.example")
    assert await verify(token, theirs)
    with pytest.raises(UnavailableError):
        await verify(token, ours)


async def test_an_unknown_kid_fetches_again_but_not_every_time(provider, verify, monkeypatch):
    monkeypatch.setattr(jwks, "REFETCH_AFTER", 3_600)
    await verify(provider.token())
    provider.publish("two", "RS256")
    for _ in range(5):
        with pytest.raises(TokenRefusedError):
            await verify(provider.token("two", "RS256"))
    assert provider.fetches == 1
    monkeypatch.setattr(jwks, "REFETCH_AFTER", 0)
    assert await verify(provider.token("two", "RS256"))


async def test_a_key_that_its_issuer_drops_stops_a_remembered_token(provider, verify, monkeypatch):
    token = provider.token()
    await verify(token)
    provider.keys.clear()
    monkeypatch.setattr(jwks, "REFRESH_EVERY", 0)

    async def refused():
        with pytest.raises(TokenRefusedError):
            await verify(token)
        return True

    await eventually_async(refused, ignoring=pytest.fail.Exception)


async def test_a_restart_during_an_outage_uses_the_keys_on_disk(provider, start, tmp_path):
    await start()(provider.token())
    provider.down = True
    assert await start()(provider.token()) == "ci"
    [file] = tmp_path.glob("jwks-*")
    file.write_text("{")
    with pytest.raises(UnavailableError):
        await start()(provider.token())


async def test_keys_come_only_from_the_issuer_and_only_as_policy_allows(provider, verify):
    with pytest.raises(UnavailableError):
        await verify(provider.token(), policy=Policy())
    provider.claimed = "https://other.example"
    with pytest.raises(UnavailableError):
        await verify(provider.token())
    assert provider.fetches == 0

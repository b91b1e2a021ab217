"""An identity provider's keys and pages. It signs with PyJWT, which the product does not use."""

import time
import warnings

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

RSA = rsa.generate_private_key(65537, 2048)
KEYS = {
    "RS256": RSA,
    "PS384": RSA,
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES512": ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


class Provider:
    def __init__(self):
        self.keys, self.fetches, self.down, self.claimed = [], 0, False, None

    def publish(self, kid, algorithm="ES256", key=None, **members):
        public = (key or KEYS[algorithm]).public_key()
        member = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True)
        self.keys.append(member | {"kid": kid} | members)

    def token(self, kid="one", algorithm="ES256", key=None, header=None, **changes):
        claims = {"iss": self.url, "aud": "gateway", "sub": "ci", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        header = (header or {}) | ({"kid": kid} if kid else {})
        with warnings.catch_warnings(action="ignore"):  # about the weak keys that we try
            return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, header)

    async def metadata(self, request):
        metadata = {"issuer": self.claimed or self.url, "jwks_uri": f"{self.url}/keys"}
        return web.json_response(metadata, status=503 if self.down else 200)

    async def key_set(self, request):
        self.fetches += 1
        return web.json_response({"keys": self.keys})

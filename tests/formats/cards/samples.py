"""Cards, keys and another signer, for the tests of cards."""

import base64
import json
from functools import cache

import rfc8785

from pinfold.formats.keys import generate_key

ALGORITHMS = ["ES256", "EdDSA", "RS256", "PS256"]


@cache
def signer(algorithm="ES256", name="publisher"):
    return generate_key(algorithm)


def minimal(**fields):
    return {"name": "planner", "version": "1.0.0", "url": "https://planner.example/a2a", **fields}


def full():
    """A 1.0 card with every kind of part that the official SDKs leave out of a signature."""
    flow = {"tokenUrl": "https://id.example/token", "authorizationUrl": "https://id.example/auth"}
    return {
        "name": "Reiseplaner für 旅行",
        "description": 'Plans "trips" \U0001f9f3\nand\u2028more',
        "version": "1.2.0",
        "supportedInterfaces": [
            {
                "url": "https://a.example/a2a",
                "protocolBinding": "JSONRPC",
                "protocolVersion": "1.0",
            },
            {"url": "a.example:443", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
        ],
        "provider": {"organization": "Example", "url": ""},
        "capabilities": {
            "streaming": False,
            "extensions": [
                {
                    "uri": "https://a.example/ext",
                    "required": False,
                    "params": {
                        "none": None,
                        "empty": [[], {}, ""],
                        "numbers": [0, 1.5, 1e-7, 2**53 - 1],
                        "required": False,
                        "snake_case": {"\U0001f9f3": 1, "\ufb33": 2},
                    },
                }
            ],
        },
        "securitySchemes": {
            "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
            "mtls": {"mtlsSecurityScheme": {}},
            "oauth": {
                "oauth2SecurityScheme": {
                    "flows": {
                        "authorizationCode": {**flow, "scopes": {"plan": ""}, "pkceRequired": False}
                    }
                }
            },
        },
        "securityRequirements": [
            {"schemes": {"bearer": {"list": []}, "mtls": {}}},
            {"schemes": {"oauth": {"list": ["plan"]}}},
        ],
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text"],
        "skills": [
            {"id": "plan", "name": "Plan", "description": "", "tags": ["trip"], "examples": []},
            {"id": "book", "name": "Book", "description": "Books", "tags": ["trip", "pay"]},
        ],
    }


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def header_of(signature):
    return json.loads(base64.urlsafe_b64decode(signature["protected"] + "=="))


def foreign_signature(payload, key=None, **header):
    """What a signer other than Pinfold makes of exactly this payload."""
    key = key or signer()
    protected = b64(json.dumps({"alg": key.algorithm, "kid": "key-1", **header}).encode())
    signature = key.sign(f"{protected}.{b64(rfc8785.dumps(payload))}".encode())
    return {"protected": protected, "signature": b64(signature)}

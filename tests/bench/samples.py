"""Seeded cards and routes. Cards have 1 to 20 KB: most are small, as public cards are."""

import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import msgspec

from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key, load_private_key
from pinfold_reconciler.demo.cards import trip_planner

ECHO = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
}
CHUNK = 1_000

_words = random.Random(0)
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = ["".join(_words.choices(_SYLLABLES, k=_words.randint(1, 4))) for _ in range(5_000)]
_FLOW = {"tokenUrl": "https://login.example.com/token", "scopes": {"call": "Call the agent"}}
_SCHEMES = [
    {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}},
    {"apiKeySecurityScheme": {"location": "header", "name": "X-Api-Key"}},
    {"oauth2SecurityScheme": {"flows": {"clientCredentials": _FLOW}}},
]


def name(number):
    return f"agent-{number}"


def card(number, version="1.0.0"):
    chance = random.Random(f"{number}@{version}")

    def prose(fewest, most):
        return " ".join(chance.choices(WORDS, k=chance.randint(fewest, most))).capitalize() + "."

    skills = [
        {
            "id": skill,
            "name": prose(2, 4),
            "description": prose(15, 45),
            "tags": chance.sample(WORDS[:200], 3),
            "examples": [prose(5, 12), prose(5, 12)],
        }
        for skill in dict.fromkeys(
            chance.choices(WORDS, k=min(40, round(0.5 + chance.lognormvariate(1, 0.9))))
        )
    ]
    url = f"https://{name(number)}.example.com/a2a"
    return trip_planner(url, name=name(number), version=version) | {
        "description": prose(10, 40),
        "provider": {"organization": prose(1, 3), "url": "https://example.com"},
        "securitySchemes": {"main": chance.choice(_SCHEMES)},
        "securityRequirements": [{"schemes": {"main": {"list": ["call"]}}}],
        "skills": skills,
    }


def route(name, upstream):
    return {"name": name, "upstream": upstream, "tools": ["echo"], "definitions": [ECHO]}


class Cards:
    """Signed cards, each made once. As bytes, they give the garbage collector no work."""

    def __init__(self):
        self.key = generate_key()
        self._signed = []

    def first(self, count):
        missing = range(len(self._signed), count)
        sign = partial(_sign, self.key.pem())
        if len(missing) <= CHUNK:
            self._signed += sign(missing)
        else:
            with ProcessPoolExecutor() as pool:
                chunks = (missing[start : start + CHUNK] for start in range(0, len(missing), CHUNK))
                self._signed += (signed for chunk in pool.map(sign, chunks) for signed in chunk)
        return self._signed[:count]


def _sign(pem, numbers):
    key = load_private_key(pem)
    return [msgspec.json.encode(sign_card(card(number), key)) for number in numbers]

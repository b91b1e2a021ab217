"""Cards, caches and clients for tests that follow a `Publisher`."""

import threading
import time
from contextlib import suppress
from functools import partial

from pinfold import DiskCache, Registry
from pinfold.formats.keys import generate_key
from pinfold.formats.snapshot import SDK_VIEWS, Update
from pinfold.formats.verifier import GapError, Verifier
from pinfold.runtime.following.follower import Follower
from pinfold.testing import records
from pinfold.testing.publisher import Publisher

GATEWAY = "https://gateway.example"


def card(name="planner", version="1.0.0", *, skill="plan", tags=("travel",), **members):
    skills = [{"id": skill, "name": skill, "description": "Does it.", "tags": list(tags)}]
    url = "https://agents.example/a2a"
    return {"name": name, "version": version, "url": url, "skills": skills} | members


class Tenant(Publisher):
    """A publisher with one trusted key and one gateway."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.signer = generate_key()
        gateway = records.gateway_records("main", GATEWAY)
        self.publish(gateway | records.key_records(self.signer.public_key))

    def add(self, *args, expires=None, **members):
        served = records.agent_records(card(*args, **members), self.signer, expires=expires)
        self.publish(served)
        return served

    def revoke(self, served):
        return self.publish(records.revoking(served))

    def registry(self, url, **options):
        return Registry(url, **{"token": self.token, "trust_root": self.trust_root} | options)

    def follower(self, urls, **options):
        defaults = {"token": self.token, "trust_root": self.trust_root, "cache": DiskCache()}
        return Follower(urls=urls, **defaults | options)

    def verifier(self, views=SDK_VIEWS):
        return Verifier(self.trust_root, self.tenant, views)


def catch_up(verifier, source, now=None):
    """Poll as a follower does, until the verifier holds what the source has."""
    poll = verifier.poll()
    for _ in range(600):
        with suppress(GapError):
            return verifier.accept(Update.parse(source.answer(poll)), now or time.time())
        poll = verifier.poll(shards=True)
    raise AssertionError("the snapshot never became whole")


class StuckCache(DiskCache):
    """The methods named in `stuck` hang until `release` is set."""

    def __init__(self, *stuck):
        super().__init__()
        self.release = threading.Event()
        for name in stuck:
            setattr(self, name, partial(self._late, getattr(self, name)))

    def _late(self, method, *args, **options):
        self.release.wait()
        return method(*args, **options)

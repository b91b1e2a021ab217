"""The conformance suite for a `SecretProvider`. It needs pytest and pytest-asyncio."""

import asyncio
from collections.abc import Callable
from typing import Any

import pytest

Store = Callable[[str, str, str | None], object]


@pytest.mark.asyncio
class SecretProviderSuite:
    """Inherit this in a class named `Test...`, and give it two fixtures.

    `provider` is yours, with no secret yet. `store(tenant, name, value)` sets a secret as an
    operator would, or removes it for None. It may ignore a name that it has no way to store.
    """

    async def test_a_stored_secret_is_found(self, provider: Any, store: Store) -> None:
        store("acme", "bookings-key", "s3cr=t/with $igns")
        assert await provider.get("acme", "bookings-key") == "s3cr=t/with $igns"

    async def test_an_unknown_secret_is_none(self, provider: Any, store: Store) -> None:
        assert await provider.get("acme", "bookings-key") is None

    async def test_rotation_and_removal_need_no_restart(self, provider: Any, store: Store) -> None:
        for value in ("first", "second", None):
            store("acme", "key", value)
            assert await provider.get("acme", "key") == value

    async def test_each_tenant_has_its_own_value(self, provider: Any, store: Store) -> None:
        store("acme", "key", "ours")
        store("globex", "key", "theirs")
        asked = (provider.get(tenant, "key") for tenant in ("acme", "globex", "initech"))
        assert await asyncio.gather(*asked) == ["ours", "theirs", None]

    async def test_no_name_spells_another_tenants_secret(self, provider: Any, store: Store) -> None:
        places = [("acme", f"eu{joint}key") for joint in ("-", "_", ".", "--", "__", "")]
        places += [("acme-eu", "key"), ("acme--eu", "key"), ("acme-", "eu-key"), ("acmeeu", "key")]
        for owner, name in places:
            store(owner, name, "private")
            others = [place for place in places if place[0] != owner]
            for tenant, spelling in [*others, ("globex", f"../{owner}/{name}")]:
                assert await provider.get(tenant, spelling) is None, (owner, name, tenant, spelling)
            store(owner, name, None)

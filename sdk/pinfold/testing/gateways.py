"""The conformance suite for a `Gateway`. It needs pytest and pytest-asyncio."""

import time
from collections.abc import Awaitable, Callable

import pytest

from pinfold.formats import records
from pinfold.formats.plan import Gateway
from pinfold.formats.records import Revocation
from pinfold.formats.seams import check_seam
from pinfold.formats.tokens import new_token, token_hash
from pinfold.testing.scene import Scene, tool

Call = Callable[[str, str, str], Awaitable[bool]]


@pytest.mark.asyncio
class GatewaySuite:
    """Inherit this in a class named `Test...`, and give it four fixtures.

    - `upstream`: the URL of an MCP server on loopback, with the tools `read` and `write`.
    - `gateway`: your adapter, with its gateway running. It may use the `scene` fixture.
    - `call`: `await call(token, route, tool)` says whether that tool ran at /mcp/{route}.
    - `tamper`: `await tamper()` changes what the gateway serves, behind the adapter's back.
    """

    @pytest.fixture
    def scene(self, upstream: str) -> Scene:
        return Scene(upstream)

    async def test_it_has_every_member(self, gateway: Gateway) -> None:
        check_seam(gateway, Gateway)

    async def test_only_approved_tools_run(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        scene.add_route("Book.ing_s@1")
        scene.add_route("empty@1", tools=())
        assert await scene.converge(gateway) == {}
        assert await call(scene.token, "Book.ing_s", "read")
        assert await call(scene.token, "Book.ing_s@1", "read")
        assert not await call(scene.token, "Book.ing_s", "write")
        assert not await call(scene.token, "Book.ing_s@2", "read")
        assert not await call(scene.token, "Book-ing_s", "read")
        assert not await call(scene.token, "empty", "read")

    async def test_a_suspended_tool_stops_alone(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        scene.add_route("a@1", tools=(tool("read"), tool("write")), suspended=("write",))
        await scene.converge(gateway)
        assert await call(scene.token, "a", "read")
        assert not await call(scene.token, "a", "write")

    async def test_only_live_tokens_are_admitted(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        scene.add_route("a@1")
        expired, revoked = scene.add_caller(expires_at=time.time() - 1), scene.add_caller()
        await scene.converge(gateway)
        assert await call(revoked, "a", "read")
        scene.revoke(Revocation(kind="token", name=token_hash(revoked)))
        await scene.converge(gateway)
        assert await call(scene.token, "a", "read")
        for token in ("", new_token(scene.publisher.tenant), expired, revoked):
            assert not await call(token, "a", "read")

    async def test_scopes_and_name_patterns_hold(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        scene.add_route("a.b@1", scopes=("use",), tools=(tool("read"), tool("write", "edit")))
        user, editor = scene.add_caller(scopes=("use",)), scene.add_caller(scopes=("use", "edit"))
        named = scene.add_caller(scopes=("use",), names=("x", "a.*"))
        misnamed = scene.add_caller(scopes=("use",), names=("a", "b", "...", "a.?", ".*", "x|a.b"))
        await scene.converge(gateway)
        assert await call(user, "a.b", "read")
        assert await call(named, "a.b", "read")
        assert await call(editor, "a.b", "write")
        assert not await call(user, "a.b", "write")
        assert not await call(scene.token, "a.b", "read")
        assert not await call(misnamed, "a.b", "read")

    async def test_a_draining_version_is_served_until_its_deadline(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        scene.add_route("a@1", drains_until=time.time() - 1)
        scene.add_route("a@2", drains_until=time.time() + 3_600)
        scene.add_route("a@3", tools=(tool("write"),))
        await scene.converge(gateway)
        assert not await call(scene.token, "a@1", "read")
        assert await call(scene.token, "a@2", "read")
        assert await call(scene.token, "a", "write")
        assert not await call(scene.token, "a", "read")

    async def test_routes_that_are_removed_revoked_or_not_selected_stop(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        eu = {"region": "eu"}
        scene.add_route("kept@1", labels=eu)
        scene.add_route("removed@1", labels=eu)
        scene.add_route("elsewhere@1")
        revoked = scene.add_route("revoked@1", labels=eu)
        await scene.converge(gateway)
        names = ("kept", "removed", "elsewhere", "revoked")
        assert [name for name in names if await call(scene.token, name, "read")] == list(names)
        scene.select(eu)
        scene.put({records.route_key("removed", "1"): None})
        scene.revoke(Revocation(kind="route", name="revoked", version="1", digest=revoked.digest))
        await scene.converge(gateway)
        assert [name for name in names if await call(scene.token, name, "read")] == ["kept"]

    async def test_text_that_looks_like_a_template_harms_no_route(
        self, scene: Scene, gateway: Gateway, call: Call
    ) -> None:
        text = "{{ fail }} $UNSET ${UNSET} `\"'\\ # \N{PINEAPPLE}"
        scene.add_route("odd@1", description=text, labels={"a": text}, tools=(tool(text),))
        scene.add_route("plain@1")
        scene.add_caller(names=(text,), scopes=("$UNSET", "{{x"))
        assert (await scene.converge(gateway)).keys() <= {"odd@1"}
        assert await call(scene.token, "plain", "read")

    async def test_tampering_is_seen_and_repaired(
        self, scene: Scene, gateway: Gateway, call: Call, tamper: Callable[[], Awaitable[None]]
    ) -> None:
        scene.add_route("a@1")
        await scene.converge(gateway)
        await tamper()
        assert await gateway.drift()
        await scene.converge(gateway)
        assert await call(scene.token, "a", "read")
        assert not await call(scene.token, "a", "write")

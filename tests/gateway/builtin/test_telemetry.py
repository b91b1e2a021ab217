"""The access log and the metrics."""

import asyncio
import json

from tests.gateway.builtin.rig import call, rpc, stateless
from tests.support import free_port

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


async def test_the_log_says_who_called_what_and_holds_no_argument_result_or_token(
    rig, server, capsys
):
    await rig.add_route("r", server.url)
    await rig.add_route("down", f"http://127.0.0.1:{free_port()}/mcp")
    message, headers = stateless(call("echo", {"text": "SECRET"}))
    headers["traceparent"] = f"00-{TRACE_ID}-b7ad6b7169203331-01"
    await rig.send("/mcp/r", message, headers)
    await rig.send("/mcp/r", call("echo", {"SECRET": "SECRET"}))
    await rig.send("/mcp/r?SECRET", call("SECRET"))
    await rig.send("/mcp/r", rpc("SECRET"), token="SECRET")
    await rig.send("/mcp/down", call(), token=await rig.add_caller("\u202eé\n"))
    await rig.count("mcp", "passed")  # by now, all are written
    logs = capsys.readouterr().err
    lines = [json.loads(line) for line in logs.splitlines() if '"event":"request"' in line]
    shown = ("caller", "route", "operation", "tool", "status", "outcome")
    assert [tuple(line[name] for name in shown) for line in lines] == [
        ("agent", "r@1", "tools/call", "echo", 200, "passed"),
        ("agent", "r@1", "tools/call", "echo", 200, "arguments"),
        ("agent", "r@1", "tools/call", None, 200, "unknown_tool"),
        (None, "r", None, None, 401, "unknown_token"),
        ("\u202eé\n", "down@1", "tools/call", "echo", 502, "upstream_unreachable"),
    ]
    assert lines[0]["trace_id"] == TRACE_ID
    assert "does not accept connections" in lines[-1]["cause"]
    assert "SECRET" not in logs and rig.token not in logs and logs.isascii()


async def test_metrics_count_outcomes_and_name_no_route_tool_or_caller(rig, scripted):
    await rig.add_route("bookings", scripted.url)
    token = await rig.add_caller("planner")
    for path in ("/mcp/bookings", "/mcp/bookings", "/mcp/guess-1", "/mcp/guess-2"):
        await rig.send(path, call(), token=token)
    assert await rig.count("mcp", "passed") == await rig.count("mcp", "unknown_route") == 2
    assert await rig.metric("pinfold_gateway_request_seconds_count", protocol="mcp") == 4
    text = (await rig.send("/metrics", None, {"Authorization": None}, method="GET")).text
    assert not any(name in text for name in ("bookings", "echo", "planner", "guess"))


async def test_a_token_pasted_with_a_control_character_is_not_logged(rig, caplog):
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.port)
    writer.write(
        f"GET /mcp/r HTTP/1.1\r\nHost: x\r\nAuthorization: {rig.token}\x1b\r\n\r\n".encode()
    )
    assert b" 400 " in await reader.readline()
    writer.close()
    assert rig.token[:20] not in caplog.text

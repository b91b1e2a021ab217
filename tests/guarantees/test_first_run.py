"""The manual's first run, typed into a shell, in both set-ups."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHELL = """
pinfold keygen --out travel.pem
pinfold key add travel.pub.pem --names 'trip-*'
pinfold sign card.json --key travel.pem --out signed.json
pinfold verify signed.json --key travel.pub.pem
pinfold publish signed.json
PINFOLD_TOKEN=$APPROVER pinfold approve agent/trip-planner@1.0.0
pinfold route add bookings --upstream "$UPSTREAM" --tool get_booking
PINFOLD_TOKEN=$APPROVER pinfold approve route/bookings@1 --wait
"""

PROGRAM = """
import asyncio, json
from pinfold import Registry
from tests.support.calls import ask

async def main():
    async with Registry.from_env() as registry:
        card = await registry.resolve("trip-planner")
        run = registry.pin()
        assert await run.resolve("trip-planner", version=">=1.0") == card
        async with run.toolset("bookings") as tools:
            result = await tools.call("bookings__get_booking", {"id": "42"})
        child = run.narrow(agents=["trip-planner"], routes=[])
        restored = await registry.restore(child.export())
        seen = {
            "found": restored.find(skill="plan-trip").name,
            "child's routes": restored.routes(),
            "answer": await ask(run, "trip-planner", "Lisbon"),
            "url": run.route("bookings").url,
            "result": result.structured_content,
        }
        print(json.dumps(seen))

asyncio.run(main())
"""


@pytest.mark.parametrize("set_up", ["dev", "cluster"])
def test_the_first_run(set_up, request, agent, upstream, tmp_path):
    pinfold = request.getfixturevalue(set_up)
    approver = pinfold.admin if set_up == "dev" else pinfold.approver
    (tmp_path / "card.json").write_text(json.dumps(agent.card))
    shell = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "APPROVER": approver["PINFOLD_TOKEN"],
        "UPSTREAM": upstream.url,
    }
    subprocess.run(
        ["sh", "-ec", SHELL], env=os.environ | pinfold.admin | shell, cwd=tmp_path, check=True
    )

    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | pinfold.runtime,
        cwd=request.config.rootpath,
    )

    assert json.loads(printed) == {
        "found": "trip-planner",
        "child's routes": [],
        "answer": "Two days in Lisbon: the old town, then the museums.",
        "url": f"{pinfold.gateway_url}/mcp/bookings@1",
        "result": {"tool": "get_booking", "id": "42"},
    }

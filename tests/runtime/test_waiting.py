import asyncio

from pinfold.runtime.waiting import running
from tests.support import eventually_async


async def test_background_work_that_crashes_is_logged_at_once_and_stops_no_other(caplog):
    ended = asyncio.Event()

    async def crash():
        raise RuntimeError("out of order")

    async def go_on():
        try:
            await asyncio.Future()
        finally:
            ended.set()

    async with running(crash(), go_on()):
        await eventually_async(lambda: "out of order" in caplog.text)
        assert not ended.is_set()
    assert ended.is_set()
    assert len(caplog.records) == 1

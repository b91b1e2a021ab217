import psutil
import pytest

from pinfold import NotFoundError, PinfoldError
from pinfold_reconciler.demo import story
from tests.support import eventually, free_port
from tests.support.deployments import PINFOLD
from tests.support.processes import Process


def processes_in(folder):
    every = psutil.process_iter(["cwd"])
    return [process for process in every if str(folder) in (process.info["cwd"] or "")]


def test_every_step_holds_and_nothing_is_left(tmp_path):
    elsewhere = f"http://127.0.0.1:{free_port()}"
    settings = {"TMPDIR": tmp_path, "PINFOLD_URL": elsewhere, "PINFOLD_MAX_STALE": "nonsense"}
    with Process([*PINFOLD, "demo"], env=settings, cwd=tmp_path) as demo:
        assert demo.wait(120) == 0, demo.output
        assert demo.output.count("RevokedError") == 2
        assert "Every step held" in demo.output
        assert "Traceback" not in demo.output
    assert list(tmp_path.iterdir()) == processes_in(tmp_path) == []


def test_a_demo_that_is_stopped_fails_and_leaves_nothing(tmp_path):
    with Process([*PINFOLD, "demo"], env={"TMPDIR": tmp_path}) as demo:
        eventually(lambda: processes_in(tmp_path)[1:])  # itself, and its registry
        assert demo.stop() != 0
        assert "Traceback" not in demo.output
    assert list(tmp_path.iterdir()) == processes_in(tmp_path) == []


async def test_a_refusal_that_does_not_come_fails_the_demo():
    async def allowed():
        return "served"

    with pytest.raises(PinfoldError, match="the demo failed: the tool was not refused"):
        await story._refused("the tool", NotFoundError, allowed)

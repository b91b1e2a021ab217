import json
import subprocess
import sys

import pytest

from pinfold.errors import InvalidInputError
from pinfold_registry.logs import configure_logs

# In a process of its own, since logging is configured for a whole process.
PROGRAM = r"""
import logging, structlog
from pinfold_registry.logs import configure_logs

configure_logs("debug")
structlog.get_logger().info("ours", text="a\nb\x1b\x9b\ud800")
logging.getLogger("library").warning("theirs %d", 1)
logging.getLogger("library").debug("Authorization: planted")
secret = "planted"
try:
    1 / 0
except ZeroDivisionError:
    structlog.get_logger().exception("failed")
"""


def test_every_event_is_one_harmless_line_of_json_without_local_variables():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    lines = done.stderr.decode("ascii").splitlines()
    assert all(line.isprintable() and "planted" not in line for line in lines)
    ours, theirs, failed = map(json.loads, lines)
    assert ours["text"] == "a\nb\x1b\x9b\ud800"
    assert (theirs["event"], theirs["logger"], theirs["level"]) == (
        "theirs 1",
        "library",
        "warning",
    )
    assert "ZeroDivisionError" in failed["exception"]


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("PINFOLD_LOG_LEVEL", "loud")
    with pytest.raises(InvalidInputError, match="'loud'"):
        configure_logs()

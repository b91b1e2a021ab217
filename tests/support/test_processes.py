import sys
from pathlib import Path

import psutil

from tests.support import eventually, programs
from tests.support.ports import is_listening
from tests.support.processes import Process

RUN = """
import signal
from tests.support.servers import Nats
server = Nats().start()
print(server.port, server.folder, flush=True)
signal.pause()
"""


def test_a_killed_test_process_leaves_no_server_and_no_folder():
    programs.find("nats-server")
    with Process([sys.executable, "-c", RUN], cwd=programs.ROOT) as run:
        port, folder = eventually(lambda: run.output.endswith("\n") and run.output.split())
        assert is_listening(int(port)) and Path(folder).exists()
        psutil.Process(run.pid).kill()  # it alone, and not its children
        eventually(lambda: not is_listening(int(port)) and not Path(folder).exists())

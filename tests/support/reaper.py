"""Kills what a test process started, even when that process is itself killed.

It reads `+PID` and `-PID` lines, and acts when its input closes. It then deletes the folder that
its argument names.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def freeze_family(process):
    """Stops a process and its descendants, parents first so that none is born unseen."""
    family = []
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        family.append(process)
        for child in process.children():
            family += freeze_family(child)
    return family


def kill_family(process):
    family = freeze_family(process)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    return family


if __name__ == "__main__":
    watched = {}
    for line in sys.stdin:
        pid = int(line)
        if pid < 0:
            watched.pop(-pid, None)
        else:
            with suppress(psutil.NoSuchProcess):
                watched[pid] = psutil.Process(pid)  # which is not fooled by a reused PID
    for orphan in watched.values():
        kill_family(orphan)
    shutil.rmtree(sys.argv[1], ignore_errors=True)

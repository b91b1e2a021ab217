"""A child process that a test can kill, freeze and restart, and that never outlives the run."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support import reaper
from tests.support.ports import is_listening
from tests.support.waiting import eventually


class Process:
    """As a context manager it starts, waits until ready, and at the end is stopped.

    It is ready when `port` listens. `env` adds to this process's environment. `folder` is its own
    temporary folder and working directory. With `unprivileged`, root runs it as nobody.
    """

    stop_signal = signal.SIGTERM

    def __init__(self, command=(), *, port=None, env=None, cwd=None, unprivileged=False):
        self.command, self.port, self.env = list(command), port, dict(env or {})
        self.folder = new_folder()
        self._log = self.folder / "output.log"
        self._log.touch()
        self._popen, self._frozen = None, []
        self._options = {"cwd": cwd or self.folder, "stdin": subprocess.DEVNULL}
        if unprivileged and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    @property
    def output(self):
        """All that it has written to standard output and error, over every start."""
        return self._log.read_text(errors="replace")

    def is_ready(self):
        return self.port is None or is_listening(self.port)

    def start(self, *, wait=True):
        """Does nothing but wait if it is running already."""
        if not self.running:
            with self._log.open("ab") as log:
                self._popen = subprocess.Popen(
                    [str(part) for part in self.command],
                    env=os.environ | {name: str(value) for name, value in self.env.items()},
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self._options,
                )
            _tell_reaper(self.pid)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        try:
            eventually(lambda: not self.running or self.is_ready())
            assert self.running, f"it exited with status {self._popen.returncode}"
        except AssertionError as error:
            raise RuntimeError(f"{self.command} is not ready:\n{self.output[-4000:]}") from error
        return self

    def wait(self, timeout=60):
        """Its exit status, once it has ended."""
        status = self._popen.wait(timeout)
        _tell_reaper(-self.pid)
        return status

    def stop(self, timeout=30):
        """Asks it to shut down, and returns its exit status."""
        self.thaw()
        self._popen.send_signal(self.stop_signal)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL for it and its descendants."""
        self._frozen = []
        if self.running:
            family = reaper.kill_family(psutil.Process(self.pid))
            self.wait()
            eventually(lambda: all(map(_is_dead, family)))

    def restart(self):
        self.kill()
        return self.start()

    def freeze(self):
        """SIGSTOP for it and its descendants: connections stay open, and nothing answers."""
        self._frozen = reaper.freeze_family(psutil.Process(self.pid))

    def thaw(self):
        while self._frozen:
            with suppress(psutil.NoSuchProcess):
                self._frozen.pop().resume()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run_beside(self, *command):
        """Runs a command to its end as the same user, in the same folder."""
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr
        return done.stdout


def new_folder():
    """A temporary folder that does not outlive this process."""
    return Path(tempfile.mkdtemp(dir=_reaper().args[-1]))


def _is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _tell_reaper(pid):
    print(f"{pid:+}", file=_reaper().stdin, flush=True)


@cache
def _reaper():
    scratch = Path(tempfile.mkdtemp(prefix="pinfold-test-"))
    scratch.chmod(0o755)  # for the servers that run as nobody
    process = subprocess.Popen(
        [sys.executable, "-I", reaper.__file__, scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )
    atexit.register(process.communicate)
    return process

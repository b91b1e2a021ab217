"""The demo's registry and reconciler: a process of their own, so that it can be killed."""

import asyncio
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Self

from pinfold.errors import PinfoldError

PATIENCE = 60


class ControlPlane:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self._arguments = ["dev", "--no-gateway", f"--dir={folder}", f"--port={port}"]

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    async def start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "pinfold", *self._arguments),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
        )
        try:
            await asyncio.wait_for(self._until_ready(), PATIENCE)
        except BaseException:
            await self.kill()
            raise

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    def settings(self, role: str) -> dict[str, str]:
        words = shlex.split((self._folder / f"{role}.env").read_text())
        return dict(word.split("=", 1) for word in words if "=" in word)

    async def _until_ready(self) -> None:
        assert self._process.stdout
        said = ""
        async for line in self._process.stdout:
            if b"is ready" in line:
                return
            said += line.decode(errors="replace")
        raise PinfoldError(f"the demo's registry did not start: {said.strip()}")


async def until(condition: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise PinfoldError(f"the demo failed: {failure}")
        await asyncio.sleep(0.01)

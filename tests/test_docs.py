"""The manual is true: its commands and code run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.cli.parser import new_app
from pinfold.cli.table import COMMANDS
from tests.support import free_port, programs
from tests.support.deployments import Dev

PAGES = [programs.ROOT / "README.md", *sorted((programs.ROOT / "docs").rglob("*.md"))]
# In the order in which they can follow one another on one `pinfold dev`.
TYPED_IN = [
    "README.md",
    "docs/integrations.md",
    "docs/api.md",
    "docs/tutorial.md",
    "docs/access.md",
]


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    typed = "".join(blocks(page, "console")).replace("\\\n", " ")
    return [line.removeprefix("$ ") for line in typed.splitlines() if line.startswith("$ ")]


def test_the_first_run_the_tutorial_and_every_python_block_run_as_written():
    programs.find("curl")
    port = free_port()
    with Dev("--examples", "--examples-port", port) as dev:
        first, *rest = (commands(programs.ROOT / name) for name in TYPED_IN)
        python = [shlex.join([sys.executable, "-c", b]) for p in PAGES for b in blocks(p, "python")]
        script = "\n".join([*first, *python, *(line for page in rest for line in page)])
        done = subprocess.run(
            ["bash", "-exc", script.replace("127.0.0.1:9000", f"127.0.0.1:{port}")],
            env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
            cwd=dev.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-3_000:]
    assert "trip-planner 1.0.0 Booking 42" in done.stdout


def test_every_other_command_is_one_that_the_cli_takes():
    """These name hosts that only a reader has."""
    lines = (line for page in PAGES for line in commands(page))
    call = re.compile(r"(?:^(?:\w+=\S+ )*|\$\()pinfold ([^|>)&;]*)")
    found = [match[1] for line in lines if (match := call.search(line))]
    assert len(found) > 50
    for line in found:
        words = shlex.split(line, comments=True)
        length = 2 if " ".join(words[:2]) in COMMANDS else 1
        command = COMMANDS[" ".join(words[:length])]
        new_app("pinfold", command.load()).parse_args(words[length:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(programs.ROOT)))
def test_links_within_the_project_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

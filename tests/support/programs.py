"""Finds the programs and npm packages that tests run.

A missing one skips the test and says how to install it. With PINFOLD_TEST_STRICT set, as in CI,
it fails the test instead.
"""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NODE_PROJECT = ROOT / "tests" / "node"
NODE_MAJOR = 22

_TOOLS = "run `make tools` (it needs micromamba)"
_INSTALL = {
    "postgres": "apt-get install postgresql, or brew install postgresql",
    "nats-server": "apt-get install nats-server, or brew install nats-server",
    "pgbouncer": "apt-get install pgbouncer, or brew install pgbouncer",
    "redis-server": "apt-get install redis-server, or brew install redis",
    "chromium": "apt-get install chromium",
    "zsh": "apt-get install zsh",
    "fish": "apt-get install fish, or brew install fish",
    "traefik": f"{_TOOLS}, or brew install traefik",
    "node": f"{_TOOLS}, or put Node {NODE_MAJOR} or newer on the PATH",
}


def missing(what, remedy):
    report = pytest.fail if os.environ.get("PINFOLD_TEST_STRICT") else pytest.skip
    report(f"{what} is missing: {remedy}")


def find(name):
    """The path of a program, such as `traefik`, `node`, `chromium` or `redis-server`."""
    # Debian keeps servers off an ordinary user's PATH.
    postgresql = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [ROOT / ".tools" / "bin", *os.get_exec_path(), "/usr/sbin", *postgresql]
    path = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if path is None or (name == "node" and _major_version(path) < NODE_MAJOR):
        missing(name, _INSTALL.get(name, "put it on the PATH"))
    return path


def postgres_tool(name):
    """`initdb`, `pg_dump` or another tool of the same release as the server."""
    return str(Path(find("postgres")).resolve().with_name(name))


def node_package(name):
    """The folder of a package in tests/node/package.json. Scripts in NODE_PROJECT can import it."""
    folder = NODE_PROJECT / "node_modules" / name
    if not folder.is_dir():
        missing(f"the npm package {name}", f"{_TOOLS}, or `npm install` in tests/node")
    return folder


@cache
def _major_version(node):
    return int(subprocess.check_output([node, "--version"], text=True)[1:].partition(".")[0])

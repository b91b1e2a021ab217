"""Each command as a process, once, at the usual size and ten times that."""

import json
import shlex
import tempfile
from functools import partial
from pathlib import Path

from pinfold.cli.table import COMMANDS
from tests.bench import floors, samples
from tests.bench.load import fetch, request
from tests.bench.rows import CONSTANT, LINEAR, Row
from tests.bench.stage import settle
from tests.bench.timing import timed
from tests.support.deployments import Cluster

# These run until they are stopped, start from nothing, need a restored database or are an alias.
LEFT_OUT = (
    "dev",
    "serve",
    "reconcile",
    "gateway run",
    "mcp",
    "init",
    "demo",
    "recover",
    "policy show",
)
# In an order in which each can succeed. The last ones use the site up.
SCRIPT = {
    "keygen --out new.pem": CONSTANT,
    "sign card.json --key old.pem --out signed.json": CONSTANT,
    "verify signed.json --key old.pub.pem": CONSTANT,
    "publish signed.json": CONSTANT,
    "diff agent/agent-1@2.0.0": CONSTANT,
    "approve agent/agent-1@2.0.0 --wait": CONSTANT,
    "rollback route/older": CONSTANT,
    "withdraw agent/agent-2": CONSTANT,
    "revoke agent/agent-3": CONSTANT,
    "route add tools --upstream {upstream} --all-tools": CONSTANT,
    "peer add {partner}": CONSTANT,
    "reject route/tools": CONSTANT,
    "list": LINEAR,
    "show agent/agent-1": CONSTANT,
    "resolve agent-1": LINEAR,
    "connect vscode": LINEAR,
    "status": CONSTANT,
    "audit": CONSTANT,
    "audit verify": LINEAR,
    "doctor": LINEAR,
    "export --out all.yaml": LINEAR,
    "apply -f all.yaml": LINEAR,
    "token create ci --role publisher": CONSTANT,
    "token list": CONSTANT,
    "token revoke ci": CONSTANT,
    "gateway add eu --url https://eu.example.com": CONSTANT,
    "gateway set eu --select region=eu": CONSTANT,
    "gateway list": CONSTANT,
    "gateway remove eu": CONSTANT,
    "policy": CONSTANT,
    "policy allow --network 10.0.0.0/8": CONSTANT,
    "policy remove --network 10.0.0.0/8": CONSTANT,
    "policy set --approvals 1": CONSTANT,
    "completion bash": CONSTANT,
    "migrate": CONSTANT,
    "tenant add staging --out staging": CONSTANT,
    "tenant list": CONSTANT,
    "tenant token staging --name second --out second": CONSTANT,
    "root show": CONSTANT,
    "root rotate --root-key {root_key}": CONSTANT,
    "key add old.pub.pem --names *": CONSTANT,
    "key list": CONSTANT,
    "key rotate old.pub.pem --key new.pem": LINEAR,
    "key revoke new.pub.pem": LINEAR,
}


async def measure(stage):
    """On the last database alone, since a command's own start is most of its time."""
    scale, database = stage.scale, stage.scale.databases[-1]
    with floors.start(floors.card_server) as partner:
        card = samples.card(0) | {"name": "partner"}
        await fetch(partner.url, request("/.well-known/agent-card.json", body=card))
        usual, tenfold = [
            await _play(stage, stage.sites(count)[database], partner.url)
            for count in (scale.usual, scale.tenfold)
        ]
    for line, goal in SCRIPT.items():
        path = f"`{name_of(line)}`, {database}"
        yield Row(path, tenfold[line], f"at {scale.usual:,}", usual[line], goal)


def name_of(line):
    return max((name for name in COMMANDS if f"{line} ".startswith(f"{name} ")), key=len)


async def _play(stage, site, partner):
    with tempfile.TemporaryDirectory() as name:
        folder, key = Path(name), stage.cards.key
        (folder / "old.pem").write_bytes(key.pem())
        (folder / "old.pub.pem").write_bytes(key.public_key.pem())
        (folder / "card.json").write_text(json.dumps(samples.card(1, "2.0.0")))
        for version in "12":
            site.approve(site.add_route("older", stage.upstream, description=version))
        operator, root_key = _operator(site)
        seconds = {}
        for line in SCRIPT:
            words = line.format(upstream=stage.upstream, partner=partner, root_key=root_key)
            env = site.approver if line.startswith("approve") else site.admin | operator
            command = timed(partial(site.cli, *shlex.split(words), env=env, cwd=folder))
            seconds[line] = await command()
        settle(site, site.status().revision)
        return seconds


def _operator(site):
    """The settings of the commands that need the database, and the root key's file."""
    if isinstance(site, Cluster):
        return site.env, site.folder / "acme" / "root.pem"
    settings = {
        "PINFOLD_DATABASE_URL": f"sqlite:///{site.state / 'pinfold.db'}",
        "PINFOLD_KEY_DIR": str(site.state / "keys"),
    }
    return settings, site.state / "root.pem"

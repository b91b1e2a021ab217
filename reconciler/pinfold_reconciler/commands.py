"""`pinfold reconcile`, `dev` and `demo`. Each imports its parts only when it runs."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from pinfold.cli.options import Url
from pinfold_reconciler.bus import nats_url_from_env
from pinfold_registry.signals import abandon_stuck_threads, run_until_signal

_PORT = Parameter(validator=validators.Number(gte=0, lte=65_535))
Port = Annotated[int, _PORT]
ProbeInterval = Annotated[str, Parameter(metavar="TIME", env_var="PINFOLD_PROBE_INTERVAL")]

_LONGEST_INTERVAL = 365 * 86_400


def reconcile(
    *,
    host: str = "127.0.0.1",
    port: Annotated[int | None, _PORT] = None,
    probe_interval: ProbeInterval = "5m",
) -> None:
    """Push committed changes to the gateways, probe upstreams, and keep the database tidy.

    It needs PINFOLD_DATABASE_URL, PINFOLD_KEY_DIR and PINFOLD_NATS_URL, and waits for the
    database and for NATS. Any number may run at once.

    Example:
        pinfold reconcile
        pinfold reconcile --host 0.0.0.0 --port 8702 --probe-interval 1m

    Args:
        host: The address for --port.
        port: Serve /healthz, /readyz and /metrics on this port. Without it, nothing listens.
        probe_interval: How often each route and peer is compared with what was approved.
    """
    from pinfold_reconciler.reconciler import run_reconciler
    from pinfold_registry.logs import configure_logs
    from pinfold_registry.settings import Settings

    seconds, settings = _seconds(probe_interval), Settings.from_env()
    nats_url = nats_url_from_env()
    configure_logs()
    run_until_signal(run_reconciler(settings, nats_url, seconds, host, port))
    abandon_stuck_threads()


def dev(
    *,
    dir: Path = Path(".pinfold"),
    port: Port = 8700,
    gateway_port: Port = 8701,
    no_gateway: bool = False,
    database_url: Url = None,
    nats_url: Url = None,
    examples: bool = False,
    examples_port: Port = 9000,
    probe_interval: ProbeInterval = "1m",
) -> None:
    """Run a registry, a reconciler and a gateway in one process, on loopback.

    It writes admin.env and runtime.env into its folder, and keeps its state there. Its tenant
    lets a submitter approve their own entry and allows loopback endpoints: it is not for
    production.

    Example:
        pinfold dev
        pinfold dev --examples --dir /tmp/try-pinfold --port 0 --gateway-port 0

    Args:
        dir: The folder for its database, keys and tokens.
        port: The registry's port. For each port, 0 takes any that is free.
        gateway_port: The gateway's port.
        no_gateway: Leave the gateway out, to run one with `pinfold gateway run`.
        database_url: A database in place of the SQLite file in its folder.
        nats_url: A NATS server in place of the bus in memory.
        examples: Also run an MCP server and an A2A agent, and write the agent's card into its
            folder as example-card.json.
        examples_port: The port of those two.
        probe_interval: How often each route and peer is compared with what was approved.
    """
    from pinfold_reconciler.dev.folder import Folder
    from pinfold_reconciler.dev.run import run_dev
    from pinfold_registry.logs import configure_logs

    seconds = _seconds(probe_interval)
    configure_logs(os.environ.get("PINFOLD_LOG_LEVEL") or "warning")
    running = run_dev(
        Folder(dir),
        port=port,
        gateway_port=None if no_gateway else gateway_port,
        examples_port=examples_port if examples else None,
        database_url=database_url,
        nats_url=nats_url,
        probe_interval=seconds,
    )
    run_until_signal(running)


def demo() -> None:
    """Play the whole story: sign, approve, call, lose the registry, revoke.

    It uses free loopback ports and a temporary folder, leaves nothing behind, and fails if a step
    does not hold.

    Example:
        pinfold demo
    """
    from pinfold_reconciler.demo.story import play

    play()


def _seconds(probe_interval: str) -> float:
    from pinfold.runtime.settings import seconds

    return min(seconds(probe_interval, "the probe interval"), _LONGEST_INTERVAL)

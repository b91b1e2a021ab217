"""Checks a set-up from this machine. It changes nothing."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from urllib.parse import urlsplit

from pinfold.cli import findings, output
from pinfold.cli.client import Client, registry_token, registry_urls
from pinfold.cli.findings import Finding
from pinfold.cli.options import AsJson
from pinfold.cli.table import SERVER_CHECKS
from pinfold.errors import (
    InvalidInputError,
    MissingExtraError,
    NotPermittedError,
    PinfoldError,
    VerificationError,
)
from pinfold.formats.api import Entry, Identity, Status
from pinfold.formats.snapshot import Poll, Update
from pinfold.formats.verifier import verify_head, verify_roots
from pinfold.runtime.cache import DiskCache

TIMEOUT = 5
SERVER_SETTINGS = ("PINFOLD_DATABASE_URL", "PINFOLD_KEY_DIR", "PINFOLD_NATS_URL")


def doctor(*, json: AsJson = False) -> int:
    """Check the settings, the registry, the token, the trust root, the cache and the gateways.

    Where their settings are present, it checks the database, the keys and NATS too. It changes
    nothing, says how to mend each fault, and exits with 1 if there is one.

    Example:
        pinfold doctor
    """
    on_server = any(map(os.environ.get, SERVER_SETTINGS))
    with output.working("Checking"):
        found = [*_as_client(on_server), _cache(), *(_as_server() if on_server else ())]
    faults = sum(finding.state == "fault" for finding in found)
    if json:
        output.print_json(found)
    else:
        output.table((), [row for finding in found for row in _rows(finding)])
        output.note(f"Found {output.count(faults, 'fault') if faults else 'no fault'}.")
    return 1 if faults else 0


def _rows(finding: Finding) -> Iterator[tuple[str, str, str]]:
    yield finding.state, finding.check, " ".join(map(str.strip, finding.detail.split("\n")))
    if finding.mend:
        yield " ", " ", f"-> {finding.mend}"


def _as_client(on_server: bool) -> Iterator[Finding]:
    """Each check needs those before it, so the first fault ends them."""
    if on_server and not os.environ.get("PINFOLD_URL"):
        yield Finding("registry", "skipped", "PINFOLD_URL is not set")
        return
    try:
        url, *mirrors = registry_urls()
        client = Client(url, registry_token(), TIMEOUT)
    except InvalidInputError as error:
        yield Finding("settings", "fault", error.summary, " ".join(error.problems))
        return
    yield _transport([url, *mirrors])
    yield from map(_mirror, mirrors)

    try:
        answer = Client(url, None, TIMEOUT).send("GET", "/readyz")
    except PinfoldError as error:
        mend = "Check PINFOLD_URL, and the log of `pinfold serve` or `pinfold dev`."
        yield Finding("registry", "fault", str(error), mend)
        return
    yield Finding("registry", "ok", f"{url} is ready")
    with suppress(ValueError):  # an answer need not have a date
        ahead = time.time() - parsedate_to_datetime(answer.headers.get("Date", "")).timestamp()
        yield findings.clock(ahead, "the registry")

    try:
        who = client.get("/v1/identity", Identity)
    except PinfoldError as error:
        mend = "Check that PINFOLD_TOKEN is this registry's. An admin can `pinfold token create`."
        yield Finding("token", "fault", str(error), mend)
        return
    yield Finding("token", "ok", f"{who.name}, with the role {who.role} in the tenant {who.tenant}")
    yield _trust_root(client, who.tenant)

    try:
        status = client.get("/v1/status", Status)
        yield from findings.of_status(status)
        if status.gateways and all(gateway.selector for gateway in status.gateways):
            routes = client.items("/v1/routes", Entry, state="approved")
            yield findings.of_routes(routes, status.gateways)
    except NotPermittedError:
        yield Finding("gateways", "skipped", f"a {who.role} token may not see the tenant's status")
    except PinfoldError as error:
        yield Finding("status", "fault", str(error), "See the registry's log.")


def _transport(urls: list[str]) -> Finding:
    for parts in map(urlsplit, urls):
        if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
            detail = f"the token travels unencrypted to {parts.netloc}"
            return Finding("settings", "warning", detail, "Serve it over HTTPS.")
    return Finding("settings", "ok", "PINFOLD_URL and PINFOLD_TOKEN are well formed")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _mirror(url: str) -> Finding:
    try:
        Client(url, None, TIMEOUT).send("GET", "/readyz")
    except PinfoldError as error:
        mend = "An agent with an empty cache needs it in an outage. Check `pinfold gateway run`."
        return Finding("mirror", "warning", str(error), mend)
    return Finding("mirror", "ok", f"{url} is ready")


def _trust_root(client: Client, tenant: str) -> Finding:
    # No advice here names the registry's own fingerprint: that would be trust on first use.
    source = "Take PINFOLD_TRUST_ROOT from the .env file that set this registry up."
    trust_root = os.environ.get("PINFOLD_TRUST_ROOT", "").strip().lower()
    if not trust_root:
        return Finding("trust root", "warning", "not set; the SDK and gateways need it", source)
    try:
        update = Update.parse(client.send("POST", "/v1/sync", Poll()).body)
        head = verify_head(update.head, verify_roots(update.roots, trust_root), tenant)
    except VerificationError as error:
        return Finding("trust root", "fault", str(error), source)
    except PinfoldError as error:
        return Finding(
            "trust root", "fault", f"no signed snapshot: {error}", "See the registry's log."
        )
    return Finding("trust root", "ok", f"revision {head.revision} verifies")


def _cache() -> Finding:
    folder = DiskCache().directory
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        mend = "Point PINFOLD_CACHE_DIR at a writable folder, or agents cannot start in an outage."
        return Finding("cache", "fault", f"cannot write to {folder}: {error.strerror}", mend)
    return Finding("cache", "ok", f"{folder} is writable")


def _as_server() -> list[Finding]:
    try:
        with SERVER_CHECKS.naming_extra():
            return list(SERVER_CHECKS.load()())
    except MissingExtraError as error:
        return [Finding("server", "skipped", str(error))]

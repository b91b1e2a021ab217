"""The state of a tenant, and of its gateways."""

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.options import AsJson
from pinfold.formats.api import Status


def status(*, json: AsJson = False) -> None:
    """Show the revision, what waits for review, and what each gateway instance serves.

    Example:
        pinfold status
    """
    found = Client.from_env().get("/v1/status", Status)
    if json:
        output.print_json(found)
        return
    outbox = "empty"
    if found.oldest_event_at:
        oldest = words.ago(found.oldest_event_at, found.now)
        outbox = f"{output.count(found.outbox, 'event')}, the oldest from {oldest}"
    output.fields(
        {
            "Tenant": found.tenant,
            "Trust root": found.trust_root,
            "Revision": f"{found.revision} (epoch {found.epoch})",
            "History": "FORKED: nothing is signed until `pinfold recover`" if found.forked else "",
            "Pending review": found.pending,
            "Drifted": found.drifted,
            "Failing probes": found.failing_probes,
            "Expired cards": found.expired or None,
            "Expiring in 7 days": found.expiring or None,
            "Outbox": outbox,
        }
    )
    output.line()
    if not found.gateways:
        output.line("There are no gateways yet: see `pinfold gateway add`.")
        return
    rows: list[tuple[object, ...]] = []
    for gateway in found.gateways:
        rows += [
            (
                gateway.name,
                i.name,
                i.kind,
                i.revision,
                i.lag,
                words.ago(i.seen_at, found.now),
                words.problems(i),
            )
            for i in gateway.instances
        ] or [(gateway.name, None, None, None, None, None, "no instance is reporting")]
    output.table(["gateway", "instance", "kind", "revision", "lag", "seen", "problems"], rows)

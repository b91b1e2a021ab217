"""`pinfold recover`: gather what gateways and NATS hold, and start a new epoch."""

from pathlib import Path

from pinfold.cli import output
from pinfold.cli.options import AsJson
from pinfold_registry.commands import open_store


async def recover(
    *,
    root_key: Path,
    gateway: tuple[str, ...] = (),
    skip_unreachable: bool = False,
    json: AsJson = False,
) -> None:
    """Resume signing after the database was restored from a backup.

    It takes back the revocations, withdrawals, narrowed permissions, version numbers, gateways and
    runtime tokens that the gateways and NATS (PINFOLD_NATS_URL) still hold, and lists what else
    was lost.

    Example:
        pinfold recover --root-key root.pem

    Args:
        root_key: The newest root key.
        gateway: The URL of a gateway that the backup does not know. It can be repeated.
        skip_unreachable: Go on without a gateway or NATS, and lose the revocations only it holds.
    """
    from pinfold_reconciler.salvage import salvage
    from pinfold_registry.logs import configure_logs

    configure_logs("error")
    with open_store() as store:
        found = await salvage(store, root_key, gateway, skip_unreachable=skip_unreachable)
    for source, why in found.skipped.items():
        output.note(f"Went on without {source}: {why}")
    if "NATS" not in (*found.asked, *found.skipped):
        output.note(
            "PINFOLD_NATS_URL is not set, so NATS was not asked. If you use it, set that, restore "
            "the backup and run this again: it may hold changes that no gateway has."
        )
    if json:
        output.print_json(found)
        return
    output.line(
        f"Signing again, in epoch {found.epoch}. Asked: {', '.join(found.asked) or 'nobody'}."
    )
    for report in found.tenants:
        for title, items in (("taken back", report.taken_back), ("lost", report.lost)):
            if items:
                output.heading(f"{report.tenant}: {title}")
                for item in items:
                    output.line(f"  {item}")
    output.note(
        "Submit and approve again what is listed as lost. What no gateway sees is lost unlisted: "
        "pending entries, audit records, the retirement of keys, and the tenants and the tokens of "
        "people that were made since the backup."
    )

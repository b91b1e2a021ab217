"""What each role may do."""

from typing import Literal

from pinfold.errors import NotPermittedError
from pinfold.formats.api import Identity, Role
from pinfold.formats.names import permits

Permission = Literal["follow", "read", "submit", "decide", "audit", "administer", "report"]

ROLES: dict[Permission, tuple[Role, ...]] = {
    "follow": ("admin", "publisher", "approver", "runtime", "gateway"),  # only what is served
    "read": ("admin", "publisher", "approver"),
    "submit": ("admin", "publisher"),
    "decide": ("admin", "approver"),
    "audit": ("admin", "approver"),
    "administer": ("admin",),
    "report": ("gateway",),
}


def require(actor: Identity, permission: Permission) -> None:
    if actor.role not in ROLES[permission]:
        *others, last = ROLES[permission]
        needed = f"{', '.join(others)} or {last}" if others else last
        raise NotPermittedError(f"this needs the role {needed}, and yours is {actor.role}")


def check_name(actor: Identity, name: str) -> None:
    if not permits(actor.names, name):
        allowed = ", ".join(actor.names)
        raise NotPermittedError(f"your credential is limited to the names {allowed}, not {name!r}")

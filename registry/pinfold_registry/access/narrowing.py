"""What two sets of permissions both allow. Pure."""

from collections.abc import Callable, Sequence
from ipaddress import ip_network

from pinfold.formats.names import permits
from pinfold.formats.policy import Policy, plain_suffix


def common_policy(a: Policy, b: Policy) -> Policy:
    secrets = {
        name: tuple(origin for origin in origins if origin in b.secrets.get(name, ()))
        for name, origins in a.secrets.items()
    }
    return Policy(
        networks=_common(a.networks, b.networks, _has_network),
        dns_suffixes=_common(a.dns_suffixes, b.dns_suffixes, _has_suffix),
        secrets={name: origins for name, origins in secrets.items() if origins},
        approvals=max(a.approvals, b.approvals),
        self_approval=a.self_approval and b.self_approval,
        auto_approve_cards=a.auto_approve_cards and b.auto_approve_cards,
        anonymous_catalogue=a.anonymous_catalogue and b.anonymous_catalogue,
        caller_issuers=tuple(issuer for issuer in a.caller_issuers if issuer in b.caller_issuers),
    )


def common_names(a: Sequence[str], b: Sequence[str]) -> tuple[str, ...]:
    return _common(a, b, lambda wide, narrow: permits([wide], narrow))


def _common(a: Sequence[str], b: Sequence[str], has: Callable[[str, str], bool]) -> tuple[str, ...]:
    ours = [item for item in a if any(has(wide, item) for wide in b)]
    theirs = [item for item in b if any(has(wide, item) for wide in a)]
    return (*ours, *(item for item in theirs if not any(has(wide, item) for wide in ours)))


def _has_network(wide: str, narrow: str) -> bool:
    outer, inner = ip_network(wide.strip()), ip_network(narrow.strip())
    return inner.network_address in outer and inner.broadcast_address in outer


def _has_suffix(wide: str, narrow: str) -> bool:
    return f".{plain_suffix(narrow)}".endswith(f".{plain_suffix(wide)}")

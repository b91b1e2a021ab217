"""A tenant's rules. Each change reads them, edits them, and writes them back if nobody else has."""

from collections.abc import Callable, Iterable
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter
from msgspec.structs import replace
from yarl import URL

from pinfold.cli import output
from pinfold.cli.client import Client
from pinfold.cli.files import read_document
from pinfold.cli.options import AsJson, Count, Url, pairs
from pinfold.cli.output import UsageError
from pinfold.errors import ConflictError
from pinfold.formats.canonical import structure
from pinfold.formats.limits import MIB
from pinfold.formats.policy import Issuer, Policy, plain_suffix

TRIES = 5

Networks = Annotated[tuple[str, ...], Parameter(metavar="CIDR")]
Switch = Annotated[bool | None, Parameter(negative=None)]


def show(*, json: AsJson = False) -> None:
    """Show the tenant's rules. `pinfold policy allow`, `remove` and `set` change them.

    Example:
        pinfold policy
        pinfold policy --json > policy.json
    """
    _print(Client.from_env().get("/v1/policy", Policy), json)


def allow(
    *,
    network: Networks = (),
    dns_suffix: tuple[str, ...] = (),
    secret: Annotated[tuple[str, ...], Parameter(metavar="NAME=ORIGIN")] = (),
    issuer: Url = None,
    audience: str | None = None,
    jwks_url: Url = None,
    json: AsJson = False,
) -> None:
    """Add to what the tenant allows. By default that is HTTPS to public addresses only.

    Example:
        pinfold policy allow --network 10.20.0.0/16 --dns-suffix svc.cluster.local
        pinfold policy allow --secret crm-key=https://crm.example.com
        pinfold policy allow --issuer https://login.example.com --audience pinfold

    Args:
        network: Upstreams in it may be private, and use plain HTTP. It can be repeated.
        dns_suffix: The same for hosts under it. It can be repeated.
        secret: A secret's name, and an origin to which it may be sent. It can be repeated.
        issuer: An identity provider whose JWTs may call through the gateways.
        audience: What those JWTs must have in `aud`.
        jwks_url: Where its keys are. By default, found by OpenID Connect discovery.
    """
    if not (network or dns_suffix or secret or issuer):
        raise UsageError("say what to allow: --network, --dns-suffix, --secret or --issuer")
    if bool(issuer) != bool(audience) or (jwks_url and not issuer):
        raise UsageError("an identity provider needs both --issuer and --audience")
    networks, bindings = list(map(_network, network)), pairs(secret, "--secret")

    def edit(policy: Policy) -> Policy:
        secrets, issuers = dict(policy.secrets), policy.caller_issuers
        for name, origin in bindings:
            secrets[name] = _with(secrets.get(name, ()), [origin], _origin)
        if issuer and audience:
            others = (i for i in issuers if (i.issuer, i.audience) != (issuer, audience))
            issuers = (*others, Issuer(issuer, audience, jwks_url))
        return replace(
            policy,
            networks=_with(policy.networks, networks, _network),
            dns_suffixes=_with(policy.dns_suffixes, dns_suffix, _suffix),
            secrets=secrets,
            caller_issuers=issuers,
        )

    _change(edit, json)


def remove(
    *,
    network: Networks = (),
    dns_suffix: tuple[str, ...] = (),
    secret: Annotated[tuple[str, ...], Parameter(metavar="NAME[=ORIGIN]")] = (),
    issuer: Annotated[tuple[str, ...], Parameter(metavar="URL")] = (),
    json: AsJson = False,
) -> None:
    """Take back what `pinfold policy allow` gave. Routes that rely on it stop working.

    Example:
        pinfold policy remove --network 10.20.0.0/16 --secret crm-key

    Args:
        network: A network, as `pinfold policy` shows it.
        dns_suffix: A DNS suffix.
        secret: A secret's name, for all its origins, or with one origin.
        issuer: An identity provider.
    """
    if not (network or dns_suffix or secret or issuer):
        raise UsageError("say what to remove: --network, --dns-suffix, --secret or --issuer")

    def edit(policy: Policy) -> Policy:
        secrets = dict(policy.secrets)
        for name, _, origin in (item.partition("=") for item in secret):
            bound = secrets.get(name, ())
            secrets[name] = _without(bound, [origin] if origin else bound or [name], _origin)
        kept = _without([i.issuer for i in policy.caller_issuers], issuer, _origin)
        return replace(
            policy,
            networks=_without(policy.networks, network, _network),
            dns_suffixes=_without(policy.dns_suffixes, dns_suffix, _suffix),
            secrets={name: origins for name, origins in secrets.items() if origins},
            caller_issuers=tuple(i for i in policy.caller_issuers if i.issuer in kept),
        )

    _change(edit, json)


def set_rules(
    *,
    approvals: Count = None,
    self_approval: Switch = None,
    auto_approve_cards: Switch = None,
    anonymous_catalogue: Switch = None,
    file: Annotated[Path | None, Parameter(name=("--file", "-f"))] = None,
    json: AsJson = False,
) -> None:
    """Set the approval rules, or replace the whole policy with a file's.

    Example:
        pinfold policy set --approvals 2 --no-self-approval
        pinfold policy set -f policy.yaml

    Args:
        approvals: How many people must approve an entry. Stopping one always takes one.
        self_approval: Let submitters approve their own entries.
        auto_approve_cards: Approve a card's new version when its key, endpoints, security and
            skills are unchanged.
        anonymous_catalogue: Let anyone read the MCP catalogue of approved routes, with no token.
        file: A whole policy, in YAML or as `pinfold policy --json` prints it.
    """
    rules = {
        "approvals": approvals,
        "self_approval": self_approval,
        "auto_approve_cards": auto_approve_cards,
        "anonymous_catalogue": anonymous_catalogue,
    }
    given = {name: value for name, value in rules.items() if value is not None}
    if not (given or file):
        raise UsageError("say what to set: see `pinfold policy set --help`")
    whole = _read(file) if file else None
    _change(lambda policy: replace(whole or policy, **given), json)


def _read(file: Path) -> Policy:
    document = read_document(file, MIB)
    return structure(document, Policy, str(file))


def _change(edit: Callable[[Policy], Policy], json: bool) -> None:
    client = Client.from_env()
    for tries_left in reversed(range(TRIES)):
        answer = client.send("GET", "/v1/policy")
        before = client.decode(answer, Policy)
        after = structure(msgspec.to_builtins(edit(before)), Policy, "the policy")
        if after == before:
            output.note("Nothing changed.")
            break
        try:
            unchanged = {"If-Match": answer.headers.get("ETag", "")}
            answer = client.send("PUT", "/v1/policy", after, headers=unchanged)
            break
        except ConflictError:
            if not tries_left:
                raise
    _print(client.decode(answer, Policy), json)


def _print(policy: Policy, json: bool) -> None:
    if json:
        output.print_json(policy)
        return
    secrets = [f"{name} to {', '.join(origins)}" for name, origins in policy.secrets.items()]
    issuers = [f"{issuer.issuer} for {issuer.audience}" for issuer in policy.caller_issuers]
    sections: dict[str, list[str] | tuple[object, ...]] = {
        "Networks": policy.networks,
        "DNS suffixes": policy.dns_suffixes,
        "Secrets": secrets,
        "Caller issuers": issuers,
        "Approvals": (policy.approvals,),
        "Self-approval": (policy.self_approval,),
        "Auto-approve cards": (policy.auto_approve_cards,),
        "Anonymous catalogue": (policy.anonymous_catalogue,),
    }
    rows = [
        (" " if number else label, value)
        for label, values in sections.items()
        for number, value in enumerate(values or ["none"])
    ]
    output.table((), rows)


def _with(
    held: Iterable[str], added: Iterable[str], normal: Callable[[str], str]
) -> tuple[str, ...]:
    return tuple(
        (
            {normal(item): item for item in held} | {normal(item): normal(item) for item in added}
        ).values()
    )


def _without(
    held: Iterable[str], removed: Iterable[str], normal: Callable[[str], str]
) -> tuple[str, ...]:
    kept = {normal(item): item for item in held}
    for item in removed:
        if kept.pop(normal(item), None) is None:
            output.note(f"The policy does not name {item}.")
    return tuple(kept.values())


def _network(text: str) -> str:
    try:
        return str(ip_network(text.strip()))
    except ValueError as error:
        raise UsageError(f"--network takes a network such as 10.20.0.0/16: {error}") from None


def _suffix(text: str) -> str:
    try:
        return plain_suffix(text)
    except ValueError:
        raise UsageError(f"--dns-suffix takes a name such as corp.example: {text!r}") from None


def _origin(text: str) -> str:
    """In one spelling, since the case of a host and a default port make no difference."""
    try:
        return str(URL(text)).rstrip("/")
    except ValueError:
        raise UsageError(f"this is not a URL: {text!r}") from None

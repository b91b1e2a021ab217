"""Tokens for people, pipelines and agents."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal

from cyclopts import Parameter

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.options import AsJson, Patterns, Yes, confirm, lifetime
from pinfold.errors import NotFoundError
from pinfold.formats.api import Identity, NewToken, Token, TokenRequest
from pinfold.formats.canonical import structure
from pinfold.formats.names import SLUG


def create(
    name: str,
    /,
    *,
    role: Literal["admin", "publisher", "approver", "runtime"],
    scope: tuple[str, ...] = (),
    names: Patterns = ("*",),
    expires: Annotated[str | None, Parameter(metavar="TIME")] = None,
    json: AsJson = False,
) -> None:
    """Make a token. It is printed once, alone on standard output: the registry keeps its hash.

    Example:
        pinfold token create travel-ci --role publisher --names 'trip-*' --expires 90d
        pinfold token create planner --role runtime --scope bookings:read

    Args:
        name: How the audit and the access log will name its holder.
        role: A publisher submits, an approver decides, a runtime calls; an admin does all else.
        scope: For a runtime token, a scope that routes and tools ask for. It can be repeated.
        names: The names it may act on, where * is any text. It can be repeated.
        expires: How long it lasts, such as 12h or 90d. By default, until it is revoked.
    """
    length = None if expires is None else lifetime(expires)
    fields = {"name": name, "role": role, "scopes": scope, "names": names, "expires_in": length}
    request = structure(fields, TokenRequest, "the token")
    token = Client.from_env().post("/v1/tokens", request, NewToken)
    if json:
        output.print_json(token)
        return
    output.line(token.token)
    until = f", until {words.moment(token.expires_at)}" if token.expires_at else ""
    output.note(f"That is the {role} token {name}{until}. Store it now: it is not shown again.")


def list_tokens(*, json: AsJson = False) -> None:
    """List the tokens that are not revoked, without their values.

    Example:
        pinfold token list
    """
    tokens = list(Client.from_env().items("/v1/tokens", Token))
    if json:
        output.print_json(tokens)
        return
    output.table(
        ["name", "role", "state", "names", "scopes", "expires", "made by"],
        [
            (t.name, t.role, _state(t), t.names, t.scopes, words.moment(t.expires_at), t.created_by)
            for t in tokens
        ],
    )


def revoke(name: str, /, *, yes: Yes = False, json: AsJson = False) -> None:
    """End a token at once, at the registry and the gateways. Its open streams end too.

    Example:
        pinfold token revoke travel-ci

    Args:
        name: The token's name, not its value.
    """
    # Checked here, so that a value given by mistake does not reach a URL, and thus a log.
    if not re.fullmatch(f"(gateway:)?{SLUG}", name):
        raise NotFoundError("that is not a token's name: see `pinfold token list`")
    client = Client.from_env()
    if output.is_interactive() and not yes and client.get("/v1/identity", Identity).name == name:
        confirm(f"{name} is the token that you are using. Revoke it?")
    token = client.post(f"/v1/tokens/{name}/revoke", None, Token)
    if json:
        output.print_json(token)
    else:
        output.table((), [(f"token {token.name}", _state(token))])


def _state(token: Token) -> str:
    if token.revoked_at:
        return "revoked"
    return "expired" if token.expires_at and token.expires_at <= datetime.now(UTC) else "active"

"""Sessions and one-time links. They are in the database, so every replica knows them, as hashes."""

import secrets
import time

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, insert, select

from pinfold.formats.canonical import Json
from pinfold.formats.tokens import token_hash
from pinfold_registry.access.tokens import live_hash
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import shaped
from pinfold_registry.storage.tables import sessions

LINK_PATH = "/sign-in/link"
LINK_SECONDS = 3_600
TOKEN_SECONDS = 12 * 3_600
OIDC_SECONDS = 3_600  # short, because the provider does not tell us when somebody leaves


class Proof(Struct, frozen=True):
    """What somebody showed to sign in. It is judged again on each request."""

    token_hash: str | None = None
    provider: str | None = None  # by the `name` in its console settings
    claims: Json | None = None


def open_session(connection: Connection, proof: Proof) -> str:
    """Returns the secret for the browser's cookie."""
    lifetime = TOKEN_SECONDS if proof.token_hash else OIDC_SECONDS
    return _add(connection, "session", proof, lifetime)


def find_session(connection: Connection, secret: str) -> Proof | None:
    query = select(sessions).filter_by(hash=token_hash(secret), kind="session")
    live = connection.execute(query.where(sessions.c.expires_at > time.time()))
    return next(iter(shaped(live, Proof)), None)


def close_session(connection: Connection, secret: str) -> None:
    connection.execute(delete(sessions).filter_by(hash=token_hash(secret), kind="session"))


def create_link(commit: Commit, url: str, token_name: str) -> str:
    """A URL that signs in one browser as the token's holder, without giving it the token."""
    code = _add(commit.connection, "link", Proof(live_hash(commit, token_name)), LINK_SECONDS)
    return f"{url}{LINK_PATH}?code={code}"


def spend_link(connection: Connection, code: str) -> Proof | None:
    this = delete(sessions).filter_by(hash=token_hash(code), kind="link")
    spent = connection.execute(this.where(sessions.c.expires_at > time.time()).returning(sessions))
    return next(iter(shaped(spent, Proof)), None)


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def _add(connection: Connection, kind: str, proof: Proof, lifetime: float) -> str:
    secret, now = new_secret(), time.time()
    connection.execute(delete(sessions).where(sessions.c.expires_at <= now))
    row = {"hash": token_hash(secret), "kind": kind, "expires_at": now + lifetime}
    connection.execute(insert(sessions), row | asdict(proof))
    return secret

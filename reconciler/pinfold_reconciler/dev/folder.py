"""What `pinfold dev` keeps across restarts: its database, its keys and its tokens."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL

from pinfold.errors import ConflictError
from pinfold.formats.api import GatewayRequest, Role
from pinfold.formats.canonical import Json
from pinfold.formats.policy import Policy
from pinfold.formats.tokens import new_token, token_hash
from pinfold_registry.access.gateways import TOKEN_PREFIX, list_gateways, set_gateway
from pinfold_registry.access.tenants import new_tenant, tenant_names
from pinfold_registry.access.tokens import add_token, live_hash, revoke_hash
from pinfold_registry.settings import Settings
from pinfold_registry.setup import write_env
from pinfold_registry.snapshots.roots import check_signing, create_root, trust_root
from pinfold_registry.storage.commit import Commit, system
from pinfold_registry.storage.schema import migrate
from pinfold_registry.storage.store import Store

TENANT = "dev"
GATEWAY = "dev"
POLICY = Policy(networks=("127.0.0.0/8", "::1/128"), self_approval=True)

_TOKEN_NAMES: dict[Role, str] = {
    "admin": "admin",
    "runtime": "dev-runtime",
    "gateway": TOKEN_PREFIX + GATEWAY,
}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if not self.path.is_dir():
            self.path.mkdir(mode=0o700, parents=True)
            (self.path / ".gitignore").write_text("*\n")  # it will hold keys and tokens
        try:
            held = FileLock(self.path / "lock").acquire(blocking=False)
        except Timeout:
            raise ConflictError(
                f"another `pinfold dev` is using {self.path}: stop it, or choose another --dir"
            ) from None
        with held:
            yield

    def settings(self, database_url: str | None) -> Settings:
        own = URL.create("sqlite", database=str(self.path.resolve() / "pinfold.db"))
        return Settings(
            database_url=database_url or own.render_as_string(), key_dir=self.path / "keys"
        )

    def env_file(self, role: Role) -> Path:
        return self.path / f"{role}.env"

    def write_card(self, card: Json) -> Path:
        file = self.path / "example-card.json"
        file.write_text(json.dumps(card, indent=2) + "\n")
        return file

    def set_up(self, store: Store, url: str, gateway_url: str | None) -> tuple[str, str]:
        """Makes whatever is missing. Returns the trust root and the gateway's token."""
        root = self._trust_root(store)
        with store.database.reading() as connection:
            is_new = TENANT not in tenant_names(connection)
        actor = system(TENANT, "dev")
        with new_tenant(store, TENANT, POLICY) if is_new else store.commit(actor) as commit:
            tokens = {role: self._token(commit, role) for role in _TOKEN_NAMES}
            if gateway_url:
                _place_gateway(commit, gateway_url, is_new=is_new)
        for role, token in tokens.items():
            write_env(self.env_file(role), url=url, token=token, trust_root=root)
        return root, tokens["gateway"]

    def _trust_root(self, store: Store) -> str:
        migrate(store.database)
        with store.database.reading() as connection:
            if root := trust_root(connection):
                check_signing(connection, store.keyring)
                return root
        root_key = self.path / "root.pem"
        if root_key.exists():
            raise ConflictError(
                f"the keys in {self.path} belong to another database than this empty one: "
                "choose another --dir, or delete that folder to start afresh"
            )
        return create_root(store, root_key)

    def _token(self, commit: Commit, role: Role) -> str:
        """The one in the role's file if it still works, and otherwise a new one in its place."""
        name, file = _TOKEN_NAMES[role], self.env_file(role)
        live = live_hash(commit, name)
        saved = file.read_text(errors="replace") if file.exists() else ""
        for token in map(str, re.findall(r"pf_[\w-]+", saved)):
            if token_hash(token) == live:
                return token
        if live:
            revoke_hash(commit, live)
        token = new_token(TENANT)
        add_token(commit, token_hash(token), name, role)
        return token


def _place_gateway(commit: Commit, url: str, *, is_new: bool) -> None:
    known = [] if is_new else list_gateways(commit.connection, TENANT)
    if (GATEWAY, url) not in [(gateway.name, gateway.url) for gateway in known]:
        set_gateway(commit, GatewayRequest(GATEWAY, url))

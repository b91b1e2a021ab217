"""Every command, by the words that name it. None is imported until it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from pinfold.errors import MissingExtraError


class Command(NamedTuple):
    target: str  # module:function
    summary: str
    extra: str | None = None  # what must be installed for it

    def load(self) -> Callable[..., Any]:
        module, _, name = self.target.partition(":")
        with self.naming_extra():
            function: Callable[..., Any] = getattr(import_module(module), name)
        return function

    @contextmanager
    def naming_extra(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            if self.extra is None or (error.name or "").startswith("pinfold"):
                raise
            raise MissingExtraError(self.extra) from error


def _ours(target: str, summary: str, extra: str | None = None) -> Command:
    return Command(f"pinfold.cli.commands.{target}", summary, extra)


def _registry(function: str, summary: str) -> Command:
    return Command(f"pinfold_registry.commands:{function}", summary, "server")


def _reconciler(target: str, summary: str, extra: str = "server") -> Command:
    return Command(f"pinfold_reconciler.{target}", summary, extra)


SECTIONS: dict[str, dict[str, Command]] = {
    "Try it": {
        "demo": _reconciler("commands:demo", "Play the whole story, outage included"),
        "dev": _reconciler("commands:dev", "Run a registry and a gateway on this machine"),
    },
    "Sign, offline": {
        "keygen": _ours("signing:keygen", "Make a publisher's key pair"),
        "sign": _ours("signing:sign", "Sign an agent card"),
        "verify": _ours("signing:verify", "Check a card's signature"),
    },
    "Submit": {
        "publish": _ours("submit:publish", "Submit signed agent cards"),
        "route add": _ours("routes:add", "Submit a route to an MCP server or an agent"),
        "peer add": _ours("submit:add_peer", "Submit somebody else's agent"),
        "apply": _ours("apply:apply", "Submit what files declare, all or nothing"),
        "export": _ours("apply:export", "Write what `apply` reads"),
    },
    "Decide": {
        "approve": _ours("decide:approve", "Start serving entries"),
        "reject": _ours("decide:reject", "Turn down pending entries"),
        "withdraw": _ours("decide:withdraw", "Stop entries gently: pinned runs go on"),
        "revoke": _ours("decide:revoke", "Stop entries for good, in pinned runs too"),
        "rollback": _ours("decide:rollback", "Go back to the version before"),
    },
    "Look": {
        "list": _ours("look:list_entries", "List and search entries"),
        "show": _ours("look:show", "Show an entry in full"),
        "diff": _ours("look:diff", "Show what an entry changes, risks first"),
        "resolve": _ours("resolve:resolve", "Resolve an agent as the SDK does"),
        "status": _ours("status:status", "Show what waits and what each gateway serves"),
        "audit": _ours("audit:audit", "Show or export who did what"),
        "audit verify": _ours("audit:verify", "Check the audit's hash chain"),
        "doctor": _ours("doctor:doctor", "Check this set-up and say how to mend it"),
    },
    "Administer": {
        "key add": _ours("keys:add", "Trust a publisher key for some names"),
        "key list": _ours("keys:list_keys", "List publisher keys"),
        "key rotate": _ours("keys:rotate", "Replace a publisher key, with no gap"),
        "key revoke": _ours("keys:revoke", "Stop a key and the cards that rest on it"),
        "token create": _ours("tokens:create", "Make a token and print it once"),
        "token list": _ours("tokens:list_tokens", "List tokens"),
        "token revoke": _ours("tokens:revoke", "End a token"),
        "gateway add": _ours("gateways:add", "Register a gateway and print its token"),
        "gateway list": _ours("gateways:list_gateways", "List gateways"),
        "gateway set": _ours("gateways:change", "Change a gateway's URL or its selector"),
        "gateway remove": _ours("gateways:remove", "Remove a gateway and end its token"),
        "policy": _ours("policy:show", "Show the tenant's rules"),
        "policy allow": _ours("policy:allow", "Allow a network, suffix, secret or issuer"),
        "policy remove": _ours("policy:remove", "Take back what `policy allow` gave"),
        "policy set": _ours("policy:set_rules", "Set the approval rules, or the whole policy"),
    },
    "Connect a client": {
        "mcp": _ours("connect:mcp", "Serve approved tools to a local MCP client", "mcp"),
        "connect": _ours("connect:connect", "Print the settings of an editor or other MCP host"),
        "completion": _ours("completion:completion", "Print a shell's completion script"),
    },
    "Operate, with the database and keys": {
        "init": _registry("init", "Set up the database, the keys and the first tenant"),
        "migrate": _registry("migrate", "Bring the database's schema up to date"),
        "tenant add": _registry("tenant_add", "Add a tenant"),
        "tenant list": _registry("tenant_list", "List the tenants"),
        "tenant token": _registry("tenant_token", "Make an admin token when none is left"),
        "root show": _registry("root_show", "Show the trust root and the newest root"),
        "root rotate": _registry("root_rotate", "Replace the online key or the root key"),
        "recover": _reconciler("recover:recover", "Resume signing after a database restore"),
        "serve": _registry("serve", "Run the registry"),
        "reconcile": _reconciler("commands:reconcile", "Run the outbox relay and the probes"),
        "gateway run": _reconciler("gateway.command:run", "Run a gateway", "gateway"),
    },
}

COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}
COMMANDS["policy show"] = COMMANDS["policy"]

# The part of `doctor` that needs the server's packages.
SERVER_CHECKS = _reconciler("doctor:examine", "Check the database, the keys and NATS")

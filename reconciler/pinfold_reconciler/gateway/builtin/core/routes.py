"""A route version, compiled when it is first called and kept with its record."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
from yarl import URL

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json
from pinfold.formats.entries import Tool
from pinfold.formats.mcp import mirrored_arguments
from pinfold.formats.records import BackendRecord, read, revocation_key
from pinfold.formats.tools import argument_checker
from pinfold.formats.views import Record
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal


class ApprovedTool:
    def __init__(self, tool: Tool) -> None:
        self.definition = tool.definition
        self._schema = msgspec.convert(tool.definition["inputSchema"], Json)
        self.scopes = frozenset(tool.scopes)

    @cached_property
    def encoded(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self.definition))

    @cached_property
    def mirrored(self) -> dict[str, tuple[str, ...]]:
        return mirrored_arguments(self._schema)

    def problem_with(self, arguments: Json) -> str | None:
        # Go and .NET servers match names in any case, so `Path` would go round `path`'s schema.
        for name in arguments.keys() - self._declared:
            if name.casefold() in self._folded:
                return f"{name!r} differs only in case from a declared argument"
        return self._check(arguments)

    @cached_property
    def _check(self) -> Callable[[Any], str | None]:
        try:
            return argument_checker(self.definition)
        except InvalidInputError as error:
            raise Refusal(Reason.malformed_record, error.summary) from None

    @cached_property
    def _declared(self) -> frozenset[str]:
        return frozenset(self._schema.get("properties") or ())

    @cached_property
    def _folded(self) -> frozenset[str]:
        return frozenset(name.casefold() for name in self._declared)


class Route:
    def __init__(self, record: Record) -> None:
        backend = read(record, BackendRecord)
        self.name, self.version, self.digest = backend.name, backend.version, backend.digest
        self.spec = backend.spec
        self.ref = f"{self.name}@{self.version}"
        self.revocation = revocation_key("route", self.name, self.digest)
        self.served_until = math.inf if backend.drains_until is None else backend.drains_until
        self.scopes = frozenset(self.spec.scopes)
        self.suspended = frozenset(backend.suspended)
        self.tools = {tool.name: ApprovedTool(tool) for tool in self.spec.tools}
        self.upstream = URL(self.spec.upstream)

    @property
    def is_current(self) -> bool:
        return self.served_until == math.inf

    def failure(self, what: str) -> Refusal:
        return Refusal(Reason.upstream_failed, f"the upstream of {self.ref} {what}")

    def masked(self, value: Any) -> Any:
        """JSON from the upstream, without the upstream's address."""
        if isinstance(value, str):
            for address in self._addresses:
                value = value.replace(address, "[upstream]")
            return value
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        if isinstance(value, dict):
            return {key: self.masked(item) for key, item in value.items()}
        return value

    @cached_property
    def _addresses(self) -> tuple[str, ...]:
        host = self.upstream.host_subcomponent or ""
        whole = (self.spec.upstream, f"{host}:{self.upstream.port}", f"//{host}")
        # A host of one word, such as `bookings`, is an ordinary word in the server's errors.
        return whole if host.isalpha() else (*whole, host)

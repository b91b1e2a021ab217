"""Reads the files of `pinfold apply` into a batch's resources, and writes resources back."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from pinfold.cli.files import name_of, read_document, read_input
from pinfold.cli.key_files import read_public_key
from pinfold.cli.server_json import Server, find_servers, oversights, to_route
from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.api import DeclaredKey, PeerSubmission, Resource, RouteSubmission
from pinfold.formats.canonical import Json, structure
from pinfold.formats.files import locate_documents
from pinfold.formats.keys import PublicKey, load_public_key
from pinfold.formats.limits import APPLY_BYTES, CARD_BYTES, ROUTE_BYTES, check_size

T = TypeVar("T", bound=Struct)

_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_MOST_PROBLEMS = 50
_NOT_TEXT = re.compile(r"Expected `[^`]*str[^`]*`, got `(int|float|bool)`[^;]*")
_LIMITS = {"agent": CARD_BYTES, "key": CARD_BYTES, "peer": 2 * CARD_BYTES, "route": ROUTE_BYTES}


class Imports(NamedTuple):
    """What a server.json that stands alone does not say."""

    tools: tuple[str, ...] = ()
    all_tools: bool = False
    variables: dict[str, str] = {}


class Manifests:
    """Everything that some files and folders declare. One error lists the problems of all."""

    def __init__(self, paths: Iterable[Path], imports: Imports) -> None:
        self.resources: list[Resource] = []
        self.notes: list[str] = []
        self.documents = 0
        self.imported = 0  # routes from a server.json that stands alone
        self._problems: list[str] = []
        self._size = 0
        self._servers: list[tuple[Path, list[Server]]] = []
        self._referenced: set[Path] = set()  # files that are part of another file's resource
        self._strays: list[tuple[Path, str]] = []

        for file in _files(paths):
            self._read_file(file)
        for file, servers in self._servers:
            if file.resolve() not in self._referenced:
                self._import(file, servers, imports)
        for file, problem in self._strays:
            if file.resolve() not in self._referenced:
                self._problem(problem)
        if self._problems:
            raise InvalidInputError("nothing was applied:", self._problems)

    def _read_file(self, file: Path) -> None:
        data = read_input(file, APPLY_BYTES)
        self._size += len(data)
        check_size(self._size, APPLY_BYTES, "the sum of the files")
        with self._at(None):
            if not data.strip():  # as a failed step leaves it, and --prune would act on that
                raise InvalidInputError(f"{name_of(file)} is empty")
            documents, lines = locate_documents(data, limit=APPLY_BYTES, what=name_of(file))
            self.documents += len(documents)
            for number, document in enumerate(documents, 1):
                place = name_of(file) + (f", document {number}" if len(documents) > 1 else "")
                with self._at(place):
                    self._read_document(document, file, place, lines)

    def _read_document(self, document: Any, file: Path, place: str, lines: dict[int, int]) -> None:
        if servers := find_servers(document):
            self._servers.append((file, servers))
        elif isinstance(document, dict) and "kty" in document:
            self._strays.append((file, f"{place}: a key needs `kind: key`, `file` and `names`"))
        else:
            is_list = isinstance(document, list)
            for number, item in enumerate(document if is_list else [document], 1):
                line = lines.get(id(item))
                here = f"{name_of(file)}:{line}" if line else place + f", item {number}" * is_list
                with self._at(here):
                    self._add(*self._resource(item, file.parent), here)

    def _resource(self, item: Any, folder: Path) -> tuple[Any, Json]:
        if not isinstance(item, dict):
            raise InvalidInputError("expected an object with a `kind`, or a signed card")
        if "signatures" in item:
            return "agent", item
        body = dict(item)
        match kind := body.pop("kind", None):
            case "route":
                return kind, self._route(body, folder)
            case "peer":
                if body.get("key") is not None:
                    body["key"] = self._public_key(body["key"], folder)
                _checked(body, PeerSubmission, "the peer")
            case "key":
                match [body.pop(name) for name in ("file", "pem", "jwk") if name in body]:
                    case [key]:
                        body["jwk"] = self._public_key(key, folder)
                    case _:
                        raise InvalidInputError("a key needs one of `file`, `pem` and `jwk`")
                _checked(body, DeclaredKey, "the key")
            case None if body.keys() & {"skills", "supportedInterfaces", "capabilities"}:
                raise InvalidInputError("this card is not signed: sign it with `pinfold sign`")
            case _:
                raise InvalidInputError(
                    "`kind` must be route, peer or key; an agent is its signed card, with no `kind`"
                )
        return kind, body

    def _route(self, body: Json, folder: Path) -> Json:
        if "server" in body:
            file = self._reference(structure(body.pop("server"), str, "`server`"), folder)
            variables = structure(body.pop("variables", {}), dict[str, str], "`variables`")
            servers = find_servers(read_document(file, ROUTE_BYTES))
            if len(servers) != 1:
                raise InvalidInputError(f"{file} is not the server.json of one server")
            body = to_route(servers[0], variables, body)
            _checked(body, RouteSubmission, "the route")
            self.notes += oversights(servers[0], variables, body)
        if body.get("agent"):
            body.setdefault("protocol", "a2a")
        if "PRIVATE KEY" in (_checked(body, RouteSubmission, "the route").ca or ""):
            raise InvalidInputError("`ca` holds a private key: keep only the certificates")
        return body

    def _import(self, file: Path, servers: list[Server], imports: Imports) -> None:
        given = {"tools": list(imports.tools), "all_tools": imports.all_tools}
        usable = [server for server in servers if server.remote]
        for server in servers:
            if usable and not server.remote:
                self.notes.append(f"{name_of(file)}: skipped {server.name}, which has no remote")
                continue
            with self._at(name_of(file)):
                route = self._route(to_route(server, imports.variables, given), file.parent)
                self.notes += oversights(
                    server, imports.variables if len(usable) == 1 else (), route
                )
                self._add("route", route, name_of(file) + f", {server.name}" * (len(usable) > 1))
                self.imported += 1

    def _public_key(self, written: Any, folder: Path) -> Json:
        if not isinstance(written, str):
            return PublicKey.from_jwk(written).jwk
        if "-----" in written or "{" in written:
            return load_public_key(written.encode(errors="replace")).jwk
        return read_public_key(self._reference(written, folder)).jwk

    def _reference(self, name: str, folder: Path) -> Path:
        file = folder / name
        if not name.isprintable() or len(name) > 255 or not file.is_file():
            raise InvalidInputError(f"there is no file {name!r:.80} in {folder}")
        self._referenced.add(file.resolve())
        return file

    def _add(self, kind: Any, body: Json, source: str) -> None:
        try:
            check_size(len(msgspec.json.encode(body)), _LIMITS[kind], f"the {kind}")
        except UnicodeError:
            raise InvalidInputError("it holds half of a surrogate pair, which is no text") from None
        self.resources.append(Resource(kind, body, source[-500:]))

    @contextmanager
    def _at(self, place: str | None) -> Iterator[None]:
        try:
            yield
        except LimitError as error:
            raise LimitError(f"{place}: {error}" if place else str(error)) from None
        except _TooManyProblemsError:
            raise
        except InvalidInputError as error:
            # YAML takes 1.10 and true for other things than text, and we never guess them back.
            text = _NOT_TEXT.sub(r"\g<0> (put text in quotes)", str(error))
            self._problem(f"{place}: {text}" if place else str(error))

    def _problem(self, text: str) -> None:
        self._problems.append(text)
        if len(self._problems) >= _MOST_PROBLEMS:
            raise _TooManyProblemsError("nothing was applied; the first problems:", self._problems)


class _TooManyProblemsError(InvalidInputError):
    """Ends the reading early."""


def _checked(body: Json, shape: type[T], what: str) -> T:
    try:
        return structure(body, shape, what)
    except InvalidInputError:  # which names only the first problem, and no label
        if problems := list(islice(_field_problems(body, shape), _MOST_PROBLEMS)):
            raise InvalidInputError(f"{what} is not valid: {'; '.join(problems)}") from None
        raise


def _field_problems(body: Json, shape: type[Struct]) -> Iterator[str]:
    types = {field.encode_name: field.type for field in msgspec.structs.fields(shape)}
    for name, value in body.items():
        if name not in types:
            yield f"unknown field `{name}`"
            continue
        parts = (
            {f"{name}.{k}": {k: v} for k, v in value.items()}
            if name == "labels" and isinstance(value, dict)
            else {name: value}
        )
        for place, part in parts.items():
            try:
                structure(part, types[name], f"`{place}`")
            except InvalidInputError as error:
                yield str(error)


def to_document(resource: Resource) -> Json:
    return resource.body if resource.kind == "agent" else {"kind": resource.kind, **resource.body}


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    """Each file once, in a stable order. In folders, hidden names and other endings are skipped."""
    seen = set()
    waiting = [(path, True) for path in reversed(list(paths))]
    while waiting:
        path, is_named = waiting.pop()
        is_folder = str(path) != "-" and path.is_dir()
        if not (is_named or is_folder or path.suffix.lower() in _SUFFIXES):
            continue
        if str(path) != "-":
            status = path.stat()
            if (identity := (status.st_dev, status.st_ino or path.resolve())) in seen:
                continue
            seen.add(identity)
        if is_folder:
            inside = sorted(path.iterdir(), key=str, reverse=True)
            waiting += [(one, False) for one in inside if not one.name.startswith(".")]
        else:
            yield path

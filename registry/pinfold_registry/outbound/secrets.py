"""Turns a secret's name into its value, inside one tenant."""

import asyncio
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, Self

from pinfold.errors import UnavailableError
from pinfold.formats.limits import KIB

SECRET_BYTES = 64 * KIB

_PLAIN_NAME = re.compile("[A-Za-z0-9][A-Za-z0-9._-]*")
# With `--` or a final `-`, a tenant's name could pass for the end of another's in a variable.
_UNAMBIGUOUS_TENANT = re.compile("[a-z0-9]+(-[a-z0-9]+)*")


class SecretProvider(Protocol):
    async def get(self, tenant: str, name: str) -> str | None:
        """The present value, or None if this tenant has no such secret. It must not block."""


class LocalSecrets:
    """The file `FOLDER/tenant/name`, or else the variable `PINFOLD_SECRET_TENANT__NAME`."""

    def __init__(self, folder: Path | None = None, environ: Mapping[str, str] = os.environ) -> None:
        self._folder = folder
        self._environ = environ

    @classmethod
    def from_env(cls) -> Self:
        folder = os.environ.get("PINFOLD_SECRET_DIR")
        return cls(Path(folder) if folder else None)

    async def get(self, tenant: str, name: str) -> str | None:
        if not (_PLAIN_NAME.fullmatch(tenant) and _PLAIN_NAME.fullmatch(name)):
            return None
        value = None
        if self._folder:
            value = await asyncio.to_thread(_read, self._folder / tenant / name)
        if value is None and (variable := variable_for(tenant, name)):
            value = self._environ.get(variable)
        return value and value.strip()


def variable_spelling(name: str) -> str:
    return re.sub("[.-]", "_", name).upper()


def variable_for(tenant: str, name: str) -> str | None:
    if not _UNAMBIGUOUS_TENANT.fullmatch(tenant):
        return None
    return f"PINFOLD_SECRET_{variable_spelling(tenant)}__{variable_spelling(name)}"


def _read(path: Path) -> str | None:
    try:
        with path.open(encoding="utf-8-sig") as file:
            value = file.read(SECRET_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeError:
        problem = "is not UTF-8 text"
    else:
        if len(value) <= SECRET_BYTES:
            return value
        problem = "is larger than the limit of 64 KiB"
    raise UnavailableError(f"the file of the secret {path.name!r} {problem}")

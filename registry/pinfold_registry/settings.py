"""The registry's settings, read from the environment."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
import platformdirs
from msgspec import Meta, Struct

from pinfold.errors import InvalidInputError

DEFAULT_PORT = 8700


class Settings(Struct, frozen=True, kw_only=True, rename=lambda name: f"PINFOLD_{name.upper()}"):
    database_url: str
    key_dir: Path = platformdirs.user_data_path("pinfold") / "keys"
    oidc_file: Path | None = None
    rate_limit: Annotated[int, Meta(ge=1)] = 60_000  # requests a minute, for each credential

    @classmethod
    def from_env(cls) -> "Settings":
        given = {name: value for name, value in os.environ.items() if value}
        if "PINFOLD_DATABASE_URL" not in given:
            raise InvalidInputError(
                "set PINFOLD_DATABASE_URL, such as postgresql://pinfold@localhost/pinfold"
            )
        try:
            return msgspec.convert(given, cls, strict=False, dec_hook=lambda _, text: Path(text))
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"a setting is not valid: {error}") from None

    def __repr__(self) -> str:
        return "Settings(...)"  # the database URL can hold a password

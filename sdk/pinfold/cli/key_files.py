"""Keys in files and in the environment. No error here repeats a key's text."""

import os
from getpass import getpass
from pathlib import Path

from pinfold.cli import output
from pinfold.cli.files import naming, read_input
from pinfold.cli.output import UsageError
from pinfold.errors import InvalidInputError
from pinfold.formats.keys import (
    KEY_BYTES,
    PasswordNeededError,
    PublicKey,
    Signer,
    load_private_key,
    load_public_key,
)
from pinfold.runtime.disk import create_file, write_atomically

KEY_VARIABLE = "PINFOLD_SIGNING_KEY"
PASSWORD_VARIABLE = "PINFOLD_KEY_PASSWORD"


def read_public_key(file: Path) -> PublicKey:
    data = _read(file)
    with naming(str(file)):
        return load_public_key(data)


def read_signer(file: Path | None, algorithm: str | None = None) -> Signer:
    """The key in the file, or else in the environment. A terminal is asked for its password."""
    if file:
        source, data = str(file), _read(file)
    else:
        source, data = KEY_VARIABLE, os.fsencode(os.environ.get(KEY_VARIABLE, ""))
        if not data:
            raise UsageError(f"give the private key with --key, or its text in {KEY_VARIABLE}")
    with naming(source):
        try:
            return load_private_key(data, os.environ.get(PASSWORD_VARIABLE), algorithm=algorithm)
        except PasswordNeededError as error:
            if not output.is_interactive():
                raise InvalidInputError(f"{error}: set {PASSWORD_VARIABLE}") from None
        return load_private_key(data, getpass("The key's password: "), algorithm=algorithm)


def new_password() -> bytes:
    password = os.environ.get(PASSWORD_VARIABLE)
    if not password and output.is_interactive():
        password = getpass("A password for the key: ")
        if password != getpass("The same again: "):
            raise InvalidInputError("the passwords differ, so no key was made")
    if not password:
        raise UsageError(f"--encrypt needs a password, from a terminal or in {PASSWORD_VARIABLE}")
    return password.encode(errors="surrogateescape")


def create_files(*files: tuple[Path, bytes, int]) -> None:
    """Write each path's bytes with its mode: all of them or none, and never over another file."""
    created = []
    try:
        for path, data, mode in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            create_file(path, data, mode=mode)
            created.append(path)
    except BaseException as error:
        for made in created:
            made.unlink()
        if isinstance(error, FileExistsError) and path.parent.is_dir():
            raise InvalidInputError(
                f"{error.filename} exists: keys are never overwritten"
            ) from None
        raise


def save(out: Path, data: bytes) -> None:
    """Write a command's result, unless a slip of the hand has aimed it at a key."""
    if out.exists() and not out.is_file():
        out.write_bytes(data)  # a pipe or a device must not be replaced
    elif out.exists() and _holds_key(out):
        raise InvalidInputError(f"{out} is a key, and keys are never overwritten")
    else:
        write_atomically(out.resolve(), data, mode=0o644)


def _holds_key(file: Path) -> bool:
    for load in (load_public_key, load_private_key):
        try:
            load(read_input(file, KEY_BYTES))
        except PasswordNeededError:
            return True
        except InvalidInputError:
            continue
        return True
    return False


def _read(file: Path) -> bytes:
    if "-----" in str(file) or '"kty"' in str(file):
        raise UsageError(
            f"give a key's file name here; a private key's text goes in {KEY_VARIABLE}"
        )
    return read_input(file, KEY_BYTES)

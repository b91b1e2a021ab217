"""Making keys, and signing and verifying cards. None of it needs a registry."""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from pinfold.cli import output, words
from pinfold.cli.files import name_of, naming, read_document
from pinfold.cli.key_files import (
    create_files,
    new_password,
    read_public_key,
    read_signer,
    save,
)
from pinfold.cli.options import AsJson, lifetime
from pinfold.cli.output import UsageError
from pinfold.formats.canonical import Json
from pinfold.formats.cards import Card, convert_card, sign_card, verify_card
from pinfold.formats.cards.forms import left_out
from pinfold.formats.cards.signatures import LAST_MOMENT
from pinfold.formats.entries import entry_digest
from pinfold.formats.keys import Algorithm, generate_key
from pinfold.formats.limits import CARD_BYTES

_ALGORITHM = Parameter(name=("--algorithm", "--alg"))


def keygen(
    *,
    out: Path,
    algorithm: Annotated[Algorithm, _ALGORITHM] = "ES256",
    encrypt: bool = False,
    json: AsJson = False,
) -> None:
    """Make a publisher's key pair. No file is ever overwritten.

    Example:
        pinfold keygen --out travel.pem
        pinfold keygen --out travel.jwk --algorithm EdDSA

    Args:
        out: The private key's file: a JWK if it ends in .jwk or .json, and otherwise PEM.
            The public key goes beside it, with .pub before the ending.
        algorithm: The key's JWS algorithm.
        encrypt: Encrypt the PEM with a password, asked for or in PINFOLD_KEY_PASSWORD.
    """
    as_jwk = out.suffix.lower() in (".jwk", ".json")
    if out.name in ("", "-"):
        raise UsageError("--out takes a file's name, such as travel.pem")
    if encrypt and as_jwk:
        raise UsageError("only a PEM key can be encrypted: end --out in .pem")
    password = new_password() if encrypt else None
    signer = generate_key(algorithm)
    key, public_file = signer.public_key, out.with_name(f"{out.stem}.pub{out.suffix or '.pem'}")
    if as_jwk:
        private, public = _pretty(signer.private_jwk()), _pretty({**key.jwk, "kid": key.id})
    else:
        private, public = signer.pem(password), key.pem()
    create_files((out, private, 0o600), (public_file, public, 0o644))

    made = {"id": key.id, "algorithm": algorithm, "private": str(out), "public": str(public_file)}
    if json:
        output.print_json(made)
    else:
        output.fields(made)
        output.note(
            "Keep the private key secret. An admin gives the public one to `pinfold key add`."
        )


def sign(
    file: Path = Path("-"),
    /,
    *,
    key: Path | None = None,
    out: Path | None = None,
    set_version: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    expires: Annotated[str | None, Parameter(metavar="TIME")] = None,
    algorithm: Annotated[Algorithm | None, _ALGORITHM] = None,
    json: AsJson = False,
) -> None:
    """Convert an agent card to A2A 1.0 and sign it. Each dropped or changed field is reported.

    Signing a signed card with another key adds a signature.

    Example:
        pinfold sign card.json --key travel.pem --out signed.json
        pinfold sign card.yaml --set-version 1.4.0 --expires 90d

    Args:
        file: A card of A2A 0.1 to 1.0, as JSON or YAML, or - for standard input.
        key: The private key (PEM or JWK). By default, the text in PINFOLD_SIGNING_KEY.
            An encrypted key's password is asked for, or is in PINFOLD_KEY_PASSWORD.
        out: Where to write the signed card. By default, standard output.
        set_version: Replace the card's version.
        expires: When the signature ends: a length of time such as 90d, or an ISO 8601 date.
        algorithm: For an RSA key, RS256 or PS256.
    """
    if file == key == Path("-"):
        raise UsageError("only one of the card and the key can come from standard input")
    until = None if expires is None else _moment(expires)
    signer = read_signer(key, algorithm)
    source, document = _read_card(file)
    notes = []
    if set_version is not None and isinstance(document, dict):
        document["version"] = set_version
        notes.append(f"version: set to {set_version}")
    with naming(source):
        notes += convert_card(document)[1]
        signed = sign_card(document, signer, expires=until)
    earlier = document.get("signatures") or []
    if dropped := sum(signature not in signed["signatures"] for signature in earlier):
        notes.append(f"signatures: dropped {dropped}, replaced or not made for this content")
    card = verify_card(signed, [signer.public_key], now=0)

    data = _pretty(signed)
    if len(data) > CARD_BYTES:  # the indentation must not take it past what `publish` reads
        data = msgspec.json.encode(signed)
    for note in notes:
        output.note(note)
    if out and out != Path("-"):
        save(out, data)
        _show(card, json=json, extra={"file": str(out), "notes": notes})
    elif sys.stdout.isatty():
        output.print_json(signed)
    else:
        sys.stdout.buffer.write(data)


def verify(file: Path = Path("-"), /, *, key: list[Path], json: AsJson = False) -> None:
    """Check that a key signed a card, and that the card has not changed since.

    Other signers' signatures may leave parts of a card uncovered. Those are reported.

    Example:
        pinfold verify signed.json --key travel.pub.pem

    Args:
        file: A signed card, or - for standard input.
        key: A public key (PEM or JWK) to trust. It can be repeated.
    """
    keys = [read_public_key(one) for one in key]
    source, document = _read_card(file)
    with naming(source):
        card = verify_card(document, keys, now=time.time())
    del document["signatures"]
    uncovered = list(left_out(document, card.document))
    for path in uncovered:
        output.note(f"{path}: not covered by the signature, so Pinfold would not serve it")
    _show(card, json=json, extra={"uncovered": uncovered})


def _read_card(file: Path) -> tuple[str, Any]:
    if file == Path("-") and sys.stdin.isatty():
        raise UsageError("name a card's file, or pipe one in")
    return name_of(file), read_document(file, CARD_BYTES)


def _moment(text: str) -> float:
    if "-" not in text[1:]:
        until = time.time() + lifetime(text)
    else:
        try:
            date = datetime.fromisoformat(text)
        except ValueError:
            raise UsageError(f"--expires takes a date such as 2030-01-31: {text!r}") from None
        until = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    if not time.time() < until <= LAST_MOMENT:
        raise UsageError(f"--expires must be in the future, and before the year 9999: {text!r}")
    return until


def _show(card: Card, *, json: bool, extra: Json) -> None:
    expires = None if card.expires_at is None else datetime.fromtimestamp(card.expires_at, UTC)
    facts = {
        "name": card.name,
        "version": card.version,
        "fingerprint": card.fingerprint,
        "signers": card.signers,
        "expires_at": words.moment(expires),
    }
    if json:
        digest = entry_digest("agent", card.name, card.version, card.fingerprint)
        output.print_json({"kind": "agent", **facts, "digest": digest, **extra})
    else:
        output.fields(facts)


def _pretty(value: Json) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"

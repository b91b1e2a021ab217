"""Publisher keys: whose signatures the tenant accepts, and for which names."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import asdict

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.key_files import read_public_key, read_signer
from pinfold.cli.options import AsJson, Patterns, Reason, Yes, confirm
from pinfold.errors import ConflictError, NotFoundError, VerificationError
from pinfold.formats.api import (
    Applied,
    Batch,
    Entry,
    EntryDetail,
    KeyRevocation,
    KeyRevoked,
    KeySubmission,
    PublisherKey,
    Resource,
)
from pinfold.formats.canonical import Json, structure
from pinfold.formats.keys import PublicKey, Signer

CARDS_A_BATCH = 200  # the largest cards then stay within the limit of one request
FETCHES_AT_ONCE = 8  # so that a distant registry does not cost a round trip a card
SHORTEST_ID = 8

Which = Annotated[
    str, Parameter(help="Its id as `pinfold key list` shows it, or its public key's file.")
]


def add(file: Path, /, *, names: Patterns, json: AsJson = False) -> None:
    """Trust a publisher's key for some agents' names. For a known key, this sets its names.

    Example:
        pinfold key add travel.pub.pem --names 'trip-*' --names 'Hotel Finder'

    Args:
        file: The public key, as PEM or JWK.
        names: A name that it may sign, where * is any text. It can be repeated.
    """
    fields = {"jwk": read_public_key(file).jwk, "names": names}
    submission = structure(fields, KeySubmission, "the key")
    key = Client.from_env().post("/v1/keys", submission, PublisherKey)
    if json:
        output.print_json(key)
    else:
        output.table((), [(key.id, key.state, key.names)])
    if key.state == "retired":
        output.note("This key was retired, so it signs no new cards: make another.")


def list_keys(*, json: AsJson = False) -> None:
    """List publisher keys. A retired key signs nothing new, and what it signed stays.

    Example:
        pinfold key list
    """
    keys = list(Client.from_env().items("/v1/keys", PublisherKey))
    keys.sort(key=lambda key: key.added_at)
    if json:
        output.print_json(keys)
    elif keys:
        output.table(
            ["key", "state", "names", "added", "by"],
            [
                (words.short_id(k.id), k.state, k.names, words.ago(k.added_at), k.added_by)
                for k in keys
            ],
        )
    else:
        output.note("There are no publisher keys yet: see `pinfold keygen` and `pinfold key add`.")


def rotate(old: Which, /, *, key: Path | None = None, json: AsJson = False) -> None:
    """Replace a publisher key. No run is interrupted, and nothing needs approval again.

    The new key gets the old one's names, and signs every approved card that the old one signed.
    Then the old one is retired. If this is cut short, run it again.

    If the old key was stolen, first withdraw what the thief had approved, and afterwards revoke
    the key.

    Example:
        pinfold key rotate travel.pub.pem --key travel-2.pem

    Args:
        key: The new private key, which stays on this machine. By default, the text in
            PINFOLD_SIGNING_KEY.
    """
    client, signer = Client.from_env(), read_signer(key)
    known = {each.id: each for each in client.items("/v1/keys", PublisherKey)}
    leaving, coming = _find(old, list(known.values())), known.get(signer.public_key.id)
    if leaving.id == signer.public_key.id:
        raise ConflictError("the old key and the new one are the same")
    if leaving.state == "revoked":
        raise ConflictError("the old key is revoked: sign its cards from your own copies instead")
    if coming and coming.state != "active":
        raise ConflictError(f"the new key is {coming.state}: make another with `pinfold keygen`")

    names = tuple(dict.fromkeys([*(coming.names if coming else ()), *leaving.names]))
    coming = client.post("/v1/keys", KeySubmission(signer.public_key.jwk, names), PublisherKey)
    rotation = _Rotation(client, leaving, signer)
    with output.working("Signing with the new key"):
        rotation.sign_approved()
        leaving = client.post(f"/v1/keys/{leaving.id}/retire", None, PublisherKey)
        rotation.sign_approved()  # whatever was approved meanwhile

    signed = rotation.signed
    if json:
        output.print_json({"old": leaving, "new": coming, "signed": signed, "left": rotation.left})
    else:
        output.table((), [(each.id, each.state, each.names) for each in (leaving, coming)])
        output.line(f"The new key signed {output.count(len(signed), 'approved card')}.")
    for ref, cause in rotation.left.items():
        output.note(f"{ref} was not signed again: {cause}")
    if waiting := rotation.resting_on_old("pending"):
        output.note(
            f"{output.count(len(waiting), 'pending card')}, such as {words.ref(waiting[0])}, had "
            "the old key's signature and did not get the new. Run this again after approval."
        )


def revoke(
    key: Which,
    /,
    *,
    reason: Reason = None,
    dry_run: bool = False,
    yes: Yes = False,
    json: AsJson = False,
) -> None:
    """Stop a key for good, and with it each card that no other trusted key signs.

    Those cards stop in pinned runs too. They return when signed by a trusted key and approved.

    Example:
        pinfold key revoke travel.pub.pem --dry-run
        pinfold key revoke sha256:3f9a1c0e77b2 --reason 'INC-81: laptop stolen'

    Args:
        dry_run: Show what would stop, and change nothing.
    """
    client = Client.from_env()
    path = f"/v1/keys/{_find(key, list(client.items('/v1/keys', PublisherKey))).id}/revoke"
    if output.is_interactive() and not (yes or dry_run):
        stopped = client.post(path, KeyRevocation(dry_run=True), KeyRevoked).stopped
        if stopped:
            listed = words.brief(", ".join(map(words.ref, stopped)), 300)
            confirm(f"This stops {output.count(len(stopped), 'card')}: {listed}. Go on?")
    revoked = client.post(path, KeyRevocation(reason, dry_run), KeyRevoked)
    if json:
        output.print_json(asdict(revoked) | {"dry_run": dry_run})
        return
    cards = output.count(len(revoked.stopped), "approved card")
    if dry_run:
        output.line(f"Revoking {revoked.key.id} would stop {cards}.")
    else:
        output.line(f"{revoked.key.id} is revoked, which stopped {cards}.")
    output.table((), [(words.ref(entry),) for entry in revoked.stopped], 2)
    if revoked.withdrawn:
        cards = output.count(len(revoked.withdrawn), "withdrawn card")
        output.line(f"Runs that pinned {cards} {'would stop' if dry_run else 'stopped'} too.")
        output.table((), [(words.ref(entry),) for entry in revoked.withdrawn], 2)


class _Rotation:
    def __init__(self, client: Client, old: PublisherKey, signer: Signer) -> None:
        self._client, self._signer = client, signer
        self._old = PublicKey.from_jwk(old.jwk)
        if self._old.id != old.id:
            raise VerificationError(f"the registry's copy of {old.id} is another key")
        self.signed: list[str] = []
        self.left: dict[str, str] = {}  # and why

    def resting_on_old(self, state: str) -> list[Entry]:
        new = self._signer.public_key.id
        entries = self._client.items("/v1/agents", Entry, state=state)
        return [e for e in entries if self._old.id in e.signers and new not in e.signers]

    def sign_approved(self) -> None:
        entries = self.resting_on_old("approved")
        for start in range(0, len(entries), CARDS_A_BATCH):
            batch = entries[start : start + CARDS_A_BATCH]
            with ThreadPoolExecutor(FETCHES_AT_ONCE) as pool:
                cards = list(filter(None, map(self._sign, batch, pool.map(self._fetch, batch))))
            applied = self._client.post("/v1/batches", Batch(cards), Applied)
            self.signed += [words.ref(card) for card in applied.items if card.action == "update"]

    def _fetch(self, entry: Entry) -> Json:
        return self._client.get(f"/v1/entries/{entry.digest}", EntryDetail).content

    def _sign(self, entry: Entry, stored: Json) -> Resource | None:
        """We vouch only for what the old key did, and for no longer, whatever the registry says."""
        from pinfold.formats.cards import sign_card, verify_card

        try:
            card = verify_card(stored, [self._old], now=time.time())
        except VerificationError as error:
            self.left[words.ref(entry)] = str(error)
            return None
        signed = sign_card(card.document, self._signer, expires=card.expires_at)
        return Resource("agent", signed, words.ref(entry))


def _find(text: str, keys: list[PublisherKey]) -> PublisherKey:
    start = text.removeprefix("sha256:")
    if not (start and set(start) <= set("0123456789abcdef")):
        start = read_public_key(Path(text)).id.removeprefix("sha256:")
    match [key for key in keys if key.id.startswith(f"sha256:{start}")]:
        case []:
            raise NotFoundError(f"there is no publisher key sha256:{start}: see `pinfold key list`")
        case [key] if len(start) >= SHORTEST_ID:
            return key
    raise ConflictError(f"{text} is too short to name a key: give more of its id")

"""Writes schemas/ from the types in the code: `python -m tests.schemas`."""

import json

import msgspec

from pinfold.formats import api, entries, records, snapshot
from pinfold.formats.envelope import Envelope
from pinfold.formats.policy import Policy
from pinfold_registry.access.oidc import OidcSettings
from pinfold_registry.web.openapi import openapi
from tests.support.programs import ROOT

FOLDER = ROOT / "schemas"

DOCUMENTS = {
    "envelope": Envelope,
    "root": snapshot.Root,
    "head": snapshot.Head,
    "poll": snapshot.Poll,
    "update": snapshot.Update,
    "route": entries.RouteSpec,
    "peer": entries.PeerSpec,
    "policy": Policy,
    "oidc-settings": OidcSettings,
    "audit-record": api.AuditRecord,
    "records/card": records.CardRecord,
    "records/key": records.KeyRecord,
    "records/route": records.RouteRecord,
    "records/carrier": records.CarrierRecord,
    "records/stop": records.StopRecord,
    "records/gateway": records.GatewayRecord,
    "records/backend": records.BackendRecord,
    "records/caller": records.CallerRecord,
    "records/revocation": records.Revocation,
}


def generate():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    documents = {name: dialect | msgspec.json.schema(shape) for name, shape in DOCUMENTS.items()}
    return {
        FOLDER / f"{name}.json": json.dumps(document, indent=1) + "\n"
        for name, document in (documents | {"openapi": openapi()}).items()
    }


if __name__ == "__main__":
    for path, text in generate().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

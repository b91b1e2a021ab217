"""Signing in to the console through a real OpenID provider."""

import json
import re

import httpx
import msgspec
import pytest
from sqlalchemy import select

from pinfold.errors import PinfoldError
from pinfold_registry.access.oidc import OidcSettings
from pinfold_registry.storage.tables import sessions
from tests.console.browsing import words
from tests.support import free_port, programs
from tests.support.embedded import EmbeddedRegistry
from tests.support.processes import Process

SECRET = "a secret: with+odd%marks"
CLIENTS = {"Company": {"client_secret": SECRET}, "public": {"token_endpoint_auth_method": "none"}}
GRANTS = [
    {"claims": {"groups": "security"}, "tenant": "acme", "role": "approver"},
    {"claims": {"groups": "robots"}, "tenant": "acme", "role": "runtime"},
]


def provider(issuer, name, url, grants=GRANTS, **client):
    console = {"name": name, "url": url, "client_id": name, **client}
    return {"issuer": issuer, "audience": "pinfold", "grants": grants, "console": console}


def write_settings(path, *providers):
    path.write_text(json.dumps({"providers": providers, "networks": ["127.0.0.0/8"]}))
    return path


@pytest.fixture(scope="module")
def issuer_port():
    return free_port()


@pytest.fixture(scope="module")
def company(tmp_path_factory, issuer_port):
    """A registry with the tenant `acme`, whose provider is running."""
    node = programs.find("node")
    programs.node_package("oidc-provider")
    folder, port = tmp_path_factory.mktemp("oidc"), free_port()
    url, issuer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{issuer_port}"
    (folder / "secret").write_text(f"{SECRET}\r\n", "utf-8-sig")
    settings = write_settings(
        folder / "oidc.json",
        provider(issuer, "Company", url, client_secret_file=str(folder / "secret")),
        provider(issuer, "public", url),
        provider(f"http://127.0.0.1:{free_port()}", "down", url),
    )
    clients = [
        {"client_id": name, "redirect_uris": [f"{url}/sign-in/oidc/{name}/callback"], **more}
        for name, more in CLIENTS.items()
    ]
    command = [node, programs.NODE_PROJECT / "oidc_provider.mjs", issuer_port, json.dumps(clients)]
    registry = EmbeddedRegistry(f"sqlite:///{folder / 'db'}", folder, port, oidc_file=settings)
    with Process(command, port=issuer_port), registry:
        registry.acme = registry.new_tenant("acme")
        yield registry


def answer_for(visitor, login, *, client="Company", start=None, **changed):
    """Signs in at the provider, and returns the URL that it sends the browser back to."""
    begun = visitor.get(start or f"/sign-in/oidc/{client}", follow_redirects=False)
    page = visitor.get(httpx.URL(begun.headers["location"]).copy_merge_params(changed))
    page = visitor.post(page.url, data={"prompt": "login", "login": login, "password": "any"})
    consented = visitor.post(page.url, data={"prompt": "consent"}, follow_redirects=False)
    answer = visitor.get(consented.headers["location"], follow_redirects=False)
    return httpx.URL(answer.headers["location"])


@pytest.mark.parametrize("client", CLIENTS)
def test_a_person_signs_in_and_decides_under_their_own_name(company, visit, issuer_port, client):
    visitor, entry = visit(company), company.acme.publish(client)
    asked = visitor.get("/catalogue?q=trip")
    [start] = re.findall(rf'href="([^"]+)">Continue with {client}', asked.text)
    arrived = visitor.get(answer_for(visitor, "security-1", start=start))
    assert str(arrived.url) == f"{company.url}/catalogue?q=trip"
    visitor.decide("approve", entry)
    [record] = company.acme.admin.get("/v1/audit", action="approve", digest=entry["digest"])[
        "items"
    ]
    assert record["actor"] == f"http://127.0.0.1:{issuer_port}#security-1"
    assert {*company.sql(select(sessions.c.claims))[-1].claims} == {"iss", "sub", "groups"}


@pytest.mark.parametrize(
    ("login", "changed", "why"),
    [
        ("sales-1", {}, "no grant fits"),
        ("robots-1", {}, "yours is runtime"),
        ("security-1", {"nonce": "another"}, "belongs to another sign-in"),
        ("security-1", {"state": "another"}, "not started in this browser"),
        ("security-1", {"code_challenge": "A" * 43}, "refused: invalid_grant"),
    ],
)
def test_a_sign_in_that_does_not_hold_is_refused_with_its_cause(
    company, visit, login, changed, why
):
    visitor = visit(company)
    assert why in words(visitor.get(answer_for(visitor, login, **changed)))
    assert not visitor.is_signed_in


def test_an_answer_counts_once_in_its_own_browser_for_its_own_provider(company, visit):
    visitor, other, copied = visit(company), visit(company), visit(company)
    answer = answer_for(visitor, "security-1")
    copied.cookies.update(visitor.cookies)
    assert "not started in this browser" in words(other.get(answer))
    assert "not started" in words(visitor.get(str(answer).replace("/Company/", "/public/")))
    assert "another identity provider" in words(visitor.get(answer.copy_set_param("iss", "x")))
    declined = answer.copy_remove_param("code").copy_set_param("error", "access_denied")
    assert "Company refused: access_denied" in words(visitor.get(declined))
    assert visitor.get(answer).url.path == "/"
    assert "invalid_grant" in words(copied.get(answer))


def test_another_replica_finishes_a_sign_in_and_one_without_the_grant_ends_it(
    company, visit, issuer_port, tmp_path
):
    visitor = visit(company)
    answer = answer_for(visitor, "security-1", client="public")
    with company.replica() as replica:
        visitor.get(answer.copy_with(port=httpx.URL(replica.url).port))
    assert visitor.is_signed_in

    changed = provider(f"http://127.0.0.1:{issuer_port}", "public", company.url, GRANTS[1:])
    replica = company.replica()
    replica.store.settings = msgspec.structs.replace(
        company.store.settings, oidc_file=write_settings(tmp_path / "oidc.json", changed)
    )
    with replica:
        assert visitor.get(replica.url).url.path == "/sign-in"


def test_a_provider_that_is_down_leaves_the_token_form(company, visit):
    answer = visit(company).get("/sign-in/oidc/down")
    assert answer.status_code == 424
    assert 'name="token"' in answer.text


@pytest.mark.parametrize(
    ("second", "why"),
    [({}, "a name of its own"), ({"client_secret_file": "absent"}, "cannot be read")],
)
def test_faulty_console_settings_are_refused_at_the_start(tmp_path, second, why):
    issuer, url = "https://id.example.com", "https://pinfold.example.com"
    providers = provider(issuer, "a", url), provider(issuer, "b" if second else "a", url, **second)
    with pytest.raises(PinfoldError, match=why):
        OidcSettings.load(write_settings(tmp_path / "oidc.json", *providers))

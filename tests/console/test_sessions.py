import re
import time

import pytest
from sqlalchemy import select, update

from pinfold.formats.tokens import token_hash
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.tables import metadata, sessions, tokens
from pinfold_registry.web.console import HANDLERS
from pinfold_registry.web.console.sessions import create_link
from tests.console.browsing import hidden_fields, page_of, words

FOR_ANYONE = ("/sign-in", "/docs", "/static")
GUARDED = [
    (str(method), path)
    for handler in HANDLERS
    for path in handler.paths
    for method in handler.http_methods
    if not path.startswith(FOR_ANYONE)
]


def link_for(registry, tenant):
    with registry.store.commit(system(tenant.name, "test")) as commit:
        return create_link(commit, registry.url, "admin")


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_every_page_needs_a_session_and_a_bearer_token_is_none(site, method, path):
    tenant = site.new_tenant()
    answer = tenant.admin.send(method, path.replace("{digest:str}", tenant.publish()["digest"]))
    assert answer.status_code == 303
    assert answer.headers["location"].startswith("/sign-in")


def test_a_session_is_no_credential_for_the_api(site, visit):
    visitor = visit(site, site.new_tenant().admin)
    assert visitor.get("/v1/status").status_code == 401
    assert visitor.get("/v0.1/servers").status_code == 401


def test_a_session_works_on_another_replica_and_ends_there_at_sign_out(registry, tenant, visit):
    here = visit(registry, tenant.approver)
    with registry.replica() as replica:
        there = visit(replica)
        there.cookies.update(here.cookies)
        assert there.is_signed_in
        assert here.submit("/", to="/sign-out").url.path == "/sign-in"
        assert "pinfold-session" not in here.cookies
        assert "pinfold-session" in there.cookies
        assert not there.is_signed_in


def test_a_session_ends_when_its_token_is_revoked(registry, tenant, visit):
    visitor = visit(registry, tenant.approver)
    tenant.admin.post("/v1/tokens/approver/revoke")
    tenant.new_token("approver", "approver")
    assert not visitor.is_signed_in


@pytest.mark.parametrize("column", [sessions.c.token_hash, tokens.c.hash], ids=["own", "token's"])
def test_a_session_ends_at_expiry(registry, tenant, visit, column):
    visitor = visit(registry, tenant.approver)
    this = update(column.table).where(column == token_hash(tenant.approver.token))
    registry.sql(this.values(expires_at=time.time() - 1))
    assert not visitor.is_signed_in


def test_signing_in_again_ends_the_earlier_session(site, visit):
    tenant = site.new_tenant()
    visitor, copied = visit(site, tenant.admin), visit(site)
    copied.cookies.update(visitor.cookies)
    visitor.sign_in(tenant.publisher.token)
    assert visitor.is_signed_in
    assert not copied.is_signed_in


def test_no_token_cookie_or_link_is_stored_or_logged(site, visit, capfd):
    tenant = site.new_tenant()
    visitor, link = visit(site, tenant.admin), link_for(site, tenant)
    dump = repr([site.sql(select(table)) for table in metadata.sorted_tables])
    visit(site).get(link)
    everything = dump + "".join(capfd.readouterr()) + visitor.get("/").text
    assert token_hash(visitor.cookies["pinfold-session"]) in dump
    for secret in (tenant.admin.token, visitor.cookies["pinfold-session"], link.partition("=")[2]):
        assert secret not in everything


def test_a_token_may_be_pasted_with_space_around_it(site, visit):
    assert visit(site).sign_in(f" {site.new_tenant().publisher.token}\r\n").url.path == "/"


def test_sign_in_says_why_a_token_is_refused(site, visit):
    tenant, visitor = site.new_tenant(), visit(site)
    for token, status, why in [
        ("hunter2", 401, "not a Pinfold token"),
        (f"pf_{tenant.name}_{'0' * 64}", 401, "unknown, expired or revoked"),
        (tenant.runtime.token, 403, "yours is runtime"),
        (tenant.new_gateway().token, 403, "yours is gateway"),
    ]:
        answer = visitor.sign_in(token)
        assert (answer.status_code, why in words(answer)) == (status, True)
        assert token not in answer.text
        assert not visitor.is_signed_in


def test_sign_in_returns_to_the_page_that_was_asked_for(site, visit):
    visitor = visit(site)
    asked = visitor.get("/catalogue", params={"q": "a b&c"})
    [action] = re.findall(r'<form class="stack" method="post" action="([^"]+)"', asked.text)
    arrived = visitor.sign_in(site.new_tenant().admin.token, action)
    assert (arrived.url.path, arrived.url.params["q"]) == ("/catalogue", "a b&c")


@pytest.mark.parametrize(
    "elsewhere",
    ["//a.invalid", "/\\a.invalid", "https://a.invalid", "/\t/a.invalid", "javascript:1"],
)
def test_sign_in_never_leads_to_another_site(site, visit, elsewhere):
    visitor = visit(site)
    form = hidden_fields(visitor.get("/sign-in")) | {"token": site.new_tenant().admin.token}
    answer = visitor.post("/sign-in", params={"next": elsewhere}, data=form, follow_redirects=False)
    assert answer.headers["location"] == "/"


def test_a_form_counts_only_from_the_browser_and_the_site_that_it_was_given_to(site, visit):
    tenant = site.new_tenant()
    entry = tenant.publish()
    for path, caller, form in [
        ("/sign-in", None, {"token": tenant.admin.token}),
        (page_of(entry), tenant.approver, {"action": "approve", "step": "0"}),
        ("/sign-out", tenant.approver, {}),
    ]:
        visitor, other = visit(site, caller), visit(site, caller)
        own, others = ({"csrf": hidden_fields(v.get("/"))["csrf"]} for v in (visitor, other))
        for proof, origin in [({}, "same-origin"), (others, "same-origin"), (own, "same-site")]:
            answer = visitor.post(path, data=form | proof, headers={"sec-fetch-site": origin})
            assert answer.status_code == 403
        assert visitor.is_signed_in == bool(caller)
    assert tenant.show(entry)["state"] == "pending"


def test_sign_in_without_cookies_says_so(site):
    answer = site.http.post("/sign-in", data={"token": "x"}, headers={"cookie": ""})
    assert "use HTTPS unless this is localhost" in words(answer)


@pytest.mark.parametrize(
    "headers", [{"host": "pinfold.example.com"}, {"x-forwarded-proto": "https"}]
)
def test_off_localhost_cookies_are_for_https_and_this_host_alone(site, visit, headers):
    name, *flags = visit(site).get("/sign-in", headers=headers).headers["set-cookie"].split("; ")
    assert name.startswith("__Host-")
    assert set(flags) == {"HttpOnly", "Path=/", "SameSite=lax", "Secure"}


def test_a_link_signs_in_one_browser(registry, tenant, visit):
    link, first, second = link_for(registry, tenant), visit(registry), visit(registry)
    assert first.get(link).url.path == "/"
    assert first.get(link).url.path == "/"
    assert "was used or has expired" in words(second.get(link))
    assert not second.is_signed_in


def test_a_link_is_no_cookie_and_does_not_last(site, visit):
    link, visitor = link_for(site, site.new_tenant()), visit(site)
    visitor.cookies["pinfold-session"] = link.partition("=")[2]
    assert not visitor.is_signed_in
    site.sql(update(sessions).filter_by(kind="link").values(expires_at=time.time() - 1))
    assert visitor.get(link).status_code == 401

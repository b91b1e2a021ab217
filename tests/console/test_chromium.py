"""The console in a real browser."""

import re

import pytest
from playwright.sync_api import sync_playwright

from tests.console.browsing import page_of
from tests.support import programs
from tests.support.mcp_servers import definition

MARKUP = '"\'></textarea></title><img src=x onerror=alert(1)><a href="javascript:alert(1)">{{7*7}}'
HIDDEN = "\u202e\u200b\U000e0041"
HOSTILE = MARKUP + HIDDEN


@pytest.fixture(scope="module")
def chromium():
    path = programs.find("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as it:
        yield it


@pytest.fixture
def page(chromium, site):
    """It fails the test on a dialog, on a breach of the CSP, or on a request to elsewhere."""
    faults = []
    with chromium.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url.startswith(site.url) or faults.append(r.url))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def hostile(site):
    """A tenant with markup wherever text can go, and the pages that show it."""
    tenant, long = site.new_tenant(), HOSTILE + "x" * 1000
    skills = [{"id": HOSTILE, "name": HOSTILE, "description": long, "tags": [HOSTILE]}]
    links = dict.fromkeys(("documentationUrl", "iconUrl"), "javascript:alert(1)")
    agent = tenant.publish(MARKUP + "\u202e", description=long, skills=skills, **links)
    tool = definition("echo", long, **{HOSTILE: "string"})
    tenant.approve(tenant.add_route(), reason=long)
    route = tenant.add_route(definitions=[tool], instructions=long, labels={"a": HOSTILE})
    report = {"instance": HOSTILE, "kind": "a", "revision": 1, "refused": {HOSTILE: long}}
    tenant.new_gateway().post("/v1/reports", report | {"error": long}, 204)
    return tenant, ["/", "/catalogue", "/gateways", "/audit", page_of(agent), page_of(route)]


def sign_in(page, caller):
    page.goto("/")
    page.get_by_label("Token").fill(caller.token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def tab_to(page, selector):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"the keyboard never reaches {selector}")


def test_a_review_needs_only_the_keyboard(page, site):
    tenant = site.new_tenant()
    entry = tenant.add_route()
    sign_in(page, tenant.approver)
    tab_to(page, ".rows a")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to(page, "textarea")
    page.keyboard.type("Read-only.")
    tab_to(page, "[value=approve]")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.get_by_role("status").inner_text() == "bookings@1 is approved."

    page.goto(page_of(entry))
    assert "Read-only." in page.locator("#history").inner_text()
    tab_to(page, ".stop:last-child summary")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("Leaks.")
    tab_to(page, "[value=revoke]")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert tenant.show(entry)["state"] == "revoked"


def test_markup_is_text_and_nothing_is_invisible_or_wider_than_a_phone(page, hostile):
    tenant, paths = hostile
    page.set_viewport_size({"width": 340, "height": 700})
    sign_in(page, tenant.approver)
    for path in paths:
        page.goto(path)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        text = page.locator("main").text_content()
        assert MARKUP in text
        assert r"\u202e" in text
        assert not set(HIDDEN) & set(text + page.title())
        assert page.locator("main :is(img, script), a:not([href^='/'], [href^='#'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 340, path


def test_the_policy_forbids_scripts_and_scripts_cannot_read_the_session(page, site):
    sign_in(page, site.new_tenant().admin)
    for path in ("/", "/sign-in", "/docs"):
        policy = page.goto(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert not re.search("script|unsafe", policy)
    assert len(page.context.cookies()) == 2
    assert page.evaluate("document.cookie") == ""


def test_the_colours_follow_the_system(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        style = page.evaluate(
            "['backgroundColor', 'color'].map(p => getComputedStyle(document.body)[p])"
        )
        return [max(map(int, re.findall(r"\d+", colour))) > 128 for colour in style]

    page.goto("/docs")
    assert (brightness("light"), brightness("dark")) == ([True, False], [False, True])


def test_a_page_of_another_origin_reads_the_catalogue_and_not_the_console(chromium, site):
    tenant = site.new_tenant(anonymous_catalogue=True)
    fetch = "([url, headers]) => fetch(url, {headers}).then(r => r.status, () => 'blocked')"
    bearer = {"Authorization": f"Bearer {tenant.runtime.token}", "X-Client": "editor"}
    with site.replica() as elsewhere, chromium.new_page() as page:
        page.goto(f"{elsewhere.url}/healthz")
        for path, headers, outcome in [
            (f"/t/{tenant.name}/v0.1/servers", {}, 200),
            ("/v0.1/servers", bearer, 200),
            ("/v0.1/servers", {}, 401),
            ("/sign-in", {}, "blocked"),
        ]:
            assert page.evaluate(fetch, [site.url + path, headers]) == outcome

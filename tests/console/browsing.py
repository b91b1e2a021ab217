"""A browser without a screen: it keeps cookies, follows redirects and sends forms."""

import html
import re

import httpx


class Visitor(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, timeout=60)

    def sign_in(self, token, path="/sign-in"):
        return self.submit(path, token=token)

    def submit(self, path, *, to=None, **fields):
        """Loads the page, and posts its hidden fields with these."""
        return self.post(to or path, data=hidden_fields(self.get(path)) | fields)

    def decide(self, action, entry, **fields):
        return self.submit(page_of(entry), action=action, **fields)

    @property
    def is_signed_in(self):
        answer = self.get("/")
        assert answer.status_code == 200, answer.text
        return answer.url.path == "/"


def page_of(entry):
    return f"/entries/{entry['digest']}"


def hidden_fields(page):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def offered(page):
    return re.findall(r'name="action" value="(\w+)"', page.text)


def words(page):
    """What a reader sees in the page's main part."""
    main = page.text.partition("<main")[2].partition(">")[2]
    main = re.sub(r"<(p|td|th)\b", r" \g<0>", main)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", main)).split())

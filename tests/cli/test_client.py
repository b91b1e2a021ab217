"""The client against what is not a healthy registry: proxies, wrong ports and wrong settings."""

import json
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import trustme

from pinfold.cli.app import main
from tests.support import free_port

TOKEN = "eyJhbGciOiJFUzI1NiJ9.c2VjcmV0.c2lnbmF0dXJl"


@pytest.fixture
def server(monkeypatch):
    """Gives its `answers` in turn, and keeps the paths that it was `asked` for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            server.heard = str(self.headers)
            status, headers, body = server.answers.pop(0)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        do_CONNECT = do_GET

    class Server(HTTPServer):
        def get_request(self):
            connection, peer = super().get_request()
            return self.tls.wrap_socket(connection, True) if self.tls else connection, peer

    with Server(("127.0.0.1", 0), Handler) as server:
        server.answers, server.asked, server.tls = [], [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PINFOLD_URL", server.url)
        monkeypatch.setenv("PINFOLD_TOKEN", TOKEN)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def failure(capsys):
    assert main(["gateway", "list"]) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert TOKEN not in err
    assert "unexpected" not in err
    return err


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(status, server, capsys):
    server.answers = [(status, {"Location": f"{server.url}/moved?token={TOKEN}"}, "")]
    assert f"redirects to {server.url}/moved" in failure(capsys)
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, {}, "<html>Sign in</html>"), "does not answer as a Pinfold registry"),
        ((200, {}, '{"items": 3}'), "does not answer as a Pinfold registry"),
        ((200, {"Content-Length": "900"}, '{"items": ['), "127.0.0.1"),
        ((404, {}, f"no page for {TOKEN}"), "HTTP 404"),
        ((502, {}, f"Authorization: Bearer {TOKEN}"), "HTTP 502"),
    ],
)
def test_a_stranger_s_answer_is_a_clear_error(answer, cause, server, capsys):
    server.answers = [answer]
    assert cause in failure(capsys)


def test_a_token_that_an_error_echoes_is_left_out(server, capsys):
    problem = {"type": "urn:pinfold:TokenRefusedError", "title": "", "status": 401}
    server.answers = [(401, {}, json.dumps({**problem, "detail": f"{TOKEN} has expired"}))]
    assert failure(capsys) == "error: <token> has expired\n"


def test_a_rate_limit_is_waited_out(server, capsys):
    server.answers = [(429, {"Retry-After": "0"}, ""), (200, {}, '{"items": []}')]
    assert main(["gateway", "list", "--json"]) == 0
    assert capsys.readouterr().out == "[]\n"


def test_the_first_of_several_addresses_is_the_registry(server, monkeypatch):
    monkeypatch.setenv("PINFOLD_URL", f" {server.url}/prefix/ , http://127.0.0.1:{free_port()}")
    server.answers = [(200, {}, '{"items": []}')]
    assert main(["gateway", "list"]) == 0
    assert server.asked[0].startswith("/prefix/v1/gateways")


def test_https_trusts_a_private_ca_only_when_it_is_named(server, monkeypatch, capsys, tmp_path):
    ca, server.tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(server.tls)
    monkeypatch.setenv("PINFOLD_URL", server.url.replace("http", "https"))
    assert "SSL_CERT_FILE" in failure(capsys)
    assert server.asked == []

    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    server.answers = [(200, {}, '{"items": []}')]
    assert main(["gateway", "list"]) == 0


def test_a_proxy_carries_only_https_and_never_sees_the_token(server, monkeypatch, capsys):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    address, server.answers = f"127.0.0.1:{free_port()}", [(403, {}, "")]
    for scheme, cause in [("http", "Connection refused"), ("https", "Tunnel connection failed")]:
        monkeypatch.setenv("PINFOLD_URL", f"{scheme}://{address}")
        assert cause in failure(capsys)
    assert server.asked == [address]
    assert TOKEN not in server.heard


def test_a_registry_that_is_down_is_named(server, monkeypatch, capsys):
    url = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("PINFOLD_URL", url)
    assert f"no answer from {url}: Connection refused" in failure(capsys)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PINFOLD_URL", ""),
        ("PINFOLD_URL", "127.0.0.1:8700"),
        ("PINFOLD_URL", TOKEN),
        ("PINFOLD_URL", f"http://me:{TOKEN}@127.0.0.1"),
        ("PINFOLD_URL", "http://127.0.0.1:99999"),
        ("PINFOLD_URL", "http://[:::]"),
        ("PINFOLD_TOKEN", ""),
        ("PINFOLD_TOKEN", f"Bearer {TOKEN}"),
        ("PINFOLD_TOKEN", f"{TOKEN}\n{TOKEN}"),
        ("PINFOLD_TOKEN", f"\N{LEFT DOUBLE QUOTATION MARK}{TOKEN}"),
    ],
)
def test_a_wrong_setting_is_named_and_not_repeated(name, value, server, monkeypatch, capsys):
    monkeypatch.setenv(name, value)
    assert name in failure(capsys)
    assert server.asked == []

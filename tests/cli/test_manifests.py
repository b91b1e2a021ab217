import json
from pathlib import Path

import pytest

from pinfold.cli.manifests import Imports, Manifests
from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.cards import sign_card
from pinfold.formats.limits import APPLY_BYTES, CARD_BYTES
from tests.formats.cards.samples import minimal, signer

ROUTE = "kind: route\nname: bookings\nupstream: https://bookings.example/mcp\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(files, **imports):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Manifests([Path()], Imports(**imports)).resources


def problems(files, **imports):
    with pytest.raises(InvalidInputError) as refusal:
        read(files, **imports)
    return refusal.value.problems


def server(name="com.example/reports", version="1.0.0", **remote):
    remote = {"type": "streamable-http", "url": "https://reports.example/mcp", **remote}
    return {"name": name, "version": version, "description": "Reports", "remotes": [remote]}


def test_a_folder_is_read_in_order_with_the_place_of_each_resource():
    key = signer().public_key
    Path("loop").symlink_to(".")
    resources = read(
        {
            "agents/planner.json": sign_card(minimal(), signer()),
            "keys/travel.json": key.jwk,
            "keys/travel.pub.pem": key.pem().decode(),
            "keys/trust.yml": "- {kind: key, file: travel.json, names: [a]}\n"
            "- {kind: peer, url: 'https://peer.example', key: travel.pub.pem}\n",
            "routes.yaml": f"# ours\n{ROUTE}---\n{ROUTE.replace('bookings', 'no')}agent: planner",
            "later.yaml": "# nothing yet",
            "README.md": "not read",
            ".github/ci.yaml": "not: read",
        }
    )
    assert [(resource.kind, resource.source) for resource in resources] == [
        ("agent", "agents/planner.json"),
        ("key", "keys/trust.yml:1"),
        ("peer", "keys/trust.yml:2"),
        ("route", "routes.yaml:2"),
        ("route", "routes.yaml:6"),
    ]
    assert resources[1].body["jwk"] == resources[2].body["key"] == key.jwk
    assert (resources[4].body["name"], resources[4].body["protocol"]) == ("no", "a2a")


def test_one_error_gives_each_problem_its_file_and_place():
    found = problems(
        {
            "a.yaml": f"{ROUTE}tool: [x]\n---\n{ROUTE}labels: {{version: 1.10}}\n---\nkind: Route",
            "b.json": [{"kind": "peer", "url": "https://peer.example"}, {"kind": "peer"}],
            "c.json": minimal(skills=[]),
            "d.yaml": "a: 1\na: 2",
            "e.json": " \n",
            "f.json": {"kind": "key", "file": "absent.pem", "names": ["*"]},
        }
    )
    expected = [
        ("a.yaml:1", "unknown field `tool`"),
        ("a.yaml:6", "put text in quotes"),
        ("a.yaml:11", "`kind` must be"),
        ("b.json, item 2", "`url`"),
        ("c.json", "not signed"),
        ("d.yaml", "line 2"),
        ("e.json", "is empty"),
        ("f.json", "absent.pem"),
    ]
    for problem, (place, cause) in zip(found, expected, strict=True):
        assert problem.startswith(place)
        assert cause in problem


@pytest.mark.parametrize("field", ["pem", "file", "jwk"])
def test_a_private_key_is_refused_and_not_printed(field):
    pem, jwk = signer().pem().decode(), signer().private_jwk()
    [problem] = problems({"a.json": {"kind": "key", field: jwk if field == "jwk" else pem}})
    assert "private key" in problem
    assert pem.splitlines()[1] not in problem
    assert jwk["d"] not in problem


def test_reading_stops_after_many_problems():
    assert len(problems({"a.json": [1] * 100_000})) == 50


def test_a_file_or_a_card_past_its_limit_is_refused():
    with pytest.raises(LimitError, match=r"a.json, item 1: .* 256 KiB"):
        read({"a.json": [{"signatures": [], "description": "x" * CARD_BYTES}]})
    with Path("a.json").open("wb") as file:
        file.truncate(APPLY_BYTES + 1)
    with pytest.raises(LimitError, match="64 MiB"):
        read({})


def test_a_server_json_becomes_a_route_with_the_tools_named_for_it():
    headers = [{"name": "X-Key", "isRequired": True, "value": "hunter2"}, {"name": "X-Optional"}]
    [route] = read({"server.json": server(headers=headers)}, tools=("get_report",))
    assert route.body == {
        "name": "reports",
        "description": "Reports",
        "upstream": "https://reports.example/mcp",
        "auth": {"type": "header", "header": "X-Key", "secret": "reports"},
        "tools": ["get_report"],
        "all_tools": False,
    }


def test_a_route_takes_what_it_does_not_say_from_its_server_json():
    variables = {"region": {"default": "eu"}}
    headers = [{"name": "Authorization", "isRequired": True, "value": "Bearer {token}"}]
    [route] = read(
        {
            "a.json": server(
                url="https://{org}.example/{region}", variables=variables, headers=headers
            ),
            "b.yaml": "kind: route\nserver: a.json\nname: mine\nvariables: {org: acme}\ntools: [x]",
        }
    )
    assert route.body["upstream"] == "https://acme.example/eu"
    assert route.body["auth"] == {"type": "bearer", "secret": "mine"}


def test_a_registrys_page_gives_the_highest_version_of_each_remote_server():
    versions = [server(version=v, url=f"https://reports.example/{v}") for v in ("1.10.0", "1.9.0")]
    page = {"servers": [{"server": one} for one in [*versions, server("a/b", type="sse")]]}
    assert [r.body["upstream"] for r in read({"page.json": page})] == [
        versions[0]["remotes"][0]["url"]
    ]


def test_a_page_gives_neither_a_deleted_version_nor_a_pre_release():
    listed = [
        {"server": server(version=v, url=f"https://a.example/{v}")} for v in ("1", "2", "3.0.0-rc1")
    ]
    listed[1]["_meta"] = {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}
    [route] = read({"page.json": {"servers": listed}})
    assert route.body["upstream"] == "https://a.example/1"


def test_what_a_route_does_not_take_from_a_server_json_is_named():
    token = {
        "name": "Authorization",
        "value": "Bearer {t}",
        "isRequired": True,
    }
    headers = [token, {"name": "X-Readonly", "value": "true"}]
    Path("server.json").write_text(json.dumps(server(headers=headers)))
    found = Manifests([Path("server.json")], Imports(variables={"typo": "x"}))
    assert found.resources[0].body["auth"]["type"] == "bearer"
    assert [note.split()[-1] for note in found.notes] == ["{typo}", "X-Readonly"]


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ({"type": "sse"}, "no streamable-http remote"),
        ({"url": "https://{absent}.example"}, "--variable absent=VALUE"),
        ({"url": "https://{given}.example"}, "not a plain part"),
        ({"url": "https://a/{given}", "variables": {"given": {"choices": ["eu"]}}}, "one of eu"),
        ({"url": "https://a/{given}", "variables": {"given": {"isSecret": True}}}, "is a secret"),
        ({"headers": [{"name": name, "isRequired": True} for name in "AB"]}, "headers A, B"),
        ({"url": 1}, r"remotes[0].url"),
    ],
)
def test_a_server_json_that_cannot_be_a_route_says_why(remote, cause):
    [problem] = problems({"server.json": server(**remote)}, variables={"given": "elsewhere/"})
    assert problem.startswith("server.json: ")
    assert cause in problem


def test_real_server_json_files_become_routes_if_they_have_a_remote(test_data):
    imports = Imports(all_tools=True, variables={"tenant_id": "acme"})
    files = sorted((test_data / "server-json").glob("*.json"))
    assert files
    for file in files:
        if '"remotes"' in file.read_text():
            [route] = Manifests([file], imports).resources
            assert route.body["upstream"].endswith("/mcp")
            assert "{" not in route.body["upstream"]
        else:
            with pytest.raises(InvalidInputError, match="no streamable-http remote"):
                Manifests([file], imports)

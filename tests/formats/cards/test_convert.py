import copy
import json

import pytest
from a2a.types import AgentCard
from google.api import field_behavior_pb2

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.cards import convert_card, model, read_card
from tests.formats.cards.samples import full, minimal

BEARER = {"bearer": {"type": "http", "scheme": "bearer"}}


def converted(**fields):
    return convert_card(minimal(**fields))[0]


def problems(card):
    with pytest.raises(InvalidInputError) as refusal:
        convert_card(card)
    return dict(problem.split(": ", 1) for problem in refusal.value.problems)


def test_the_model_is_the_official_protobuf_definition():
    def compare(message, descriptor):
        ours = model.fields(message)
        assert ours.keys() == {field.json_name for field in descriptor.fields} - {"signatures"}
        for field in ours.values():
            official = descriptor.fields_by_name[field.proto_name]
            behaviour = official.GetOptions().Extensions[field_behavior_pb2.field_behavior]
            assert field.required == (field_behavior_pb2.REQUIRED in behaviour)
            assert field.required or field.has_presence == official.has_presence
            if field.is_message:
                inner = official.message_type
                is_map = field.container is dict
                compare(field.item, inner.fields_by_name["value"].message_type if is_map else inner)

    compare(model.AgentCard, AgentCard.DESCRIPTOR)


def test_a_card_of_1_0_is_left_as_it_is():
    assert convert_card(full()) == (full(), [])


def test_an_older_card_is_converted_with_a_note_for_each_change_and_is_not_mutated():
    card = minimal(
        protocolVersion="0.3.0",
        preferredTransport="REST",
        additionalInterfaces=[
            {"url": "https://planner.example/a2a", "transport": "HTTP+JSON"},
            {"url": "planner.example:443", "transport": "grpc"},
        ],
        supportsAuthenticatedExtendedCard=True,
        capabilities={"push_notifications": True, "stateTransitionHistory": True},
        provider={"name": "Example"},
        iconUrl=None,
        pricing="free",
        skills=["plan", {"name": "Book", "examples": [{"to": "Oslo"}]}],
    )
    before = copy.deepcopy(card)
    content, notes = convert_card(card)

    assert card == before
    assert [tuple(interface.values()) for interface in content["supportedInterfaces"]] == [
        ("https://planner.example/a2a", "HTTP+JSON", "0.3.0"),
        ("planner.example:443", "GRPC", "0.3.0"),
    ]
    assert content["capabilities"] == {"extendedAgentCard": True, "pushNotifications": True}
    assert content["provider"] == {"organization": "Example", "url": ""}
    assert [skill["id"] for skill in content["skills"]] == ["plan", "Book"]
    assert content["skills"][1]["examples"] == ['{"to": "Oslo"}']
    assert {note.split(": ")[0] for note in notes} >= {
        *("url", "preferredTransport", "additionalInterfaces[0]", "protocolVersion", "pricing"),
        *("supportsAuthenticatedExtendedCard", "capabilities.stateTransitionHistory", "iconUrl"),
        *("capabilities.push_notifications", "provider.name", "skills[0]", "skills[1].id"),
        *("skills[1].examples", "description", "defaultInputModes"),
    }
    assert convert_card(content) == (content, [])


def test_in_a_mixture_the_interfaces_of_1_0_win():
    card = read_card(minimal(supportedInterfaces=[{"url": "https://new.example"}]))
    assert card.endpoints == ("https://new.example",)


def test_one_error_lists_every_problem_by_its_path():
    card = {
        "name": 7,
        "version": 1.10,
        "capabilities": {"streaming": "yes"},
        "skills": [{"id": "a"}, {"tags": "x"}],
        "securitySchemes": {"magic": {"type": "magic"}},
        "security": [{"absent": []}],
    }
    assert problems(card).keys() == {
        *("name", "version", "supportedInterfaces", "capabilities.streaming", "security[0]"),
        *("skills[1].id", "skills[1].name", "skills[1].tags", "securitySchemes.magic"),
    }
    assert "quotes" in problems(card)["version"]


@pytest.mark.parametrize(
    "url",
    [
        "REPLACE_ME",
        "/a2a",
        "ftp://a.example",
        "https://",
        "https://user:hunter2@a.example",
        "https://good.example\\@evil.example",
        "https://a.example:99999",
        "https://[1:2]/",
        "https://a.example/\n",
        "https://{host}/a2a",
        "stdio://agent",
    ],
)
def test_an_address_that_callers_cannot_use_is_refused_without_repeating_it(url):
    found = problems(minimal(url=url))
    assert list(found) == ["url"]
    assert "hunter2" not in found["url"]


@pytest.mark.parametrize(
    ("field", "value"),
    [("name", x) for x in ("", "  ", "a\nb", "x" * 257, "\ud800")]
    + [("version", x) for x in ("", "1/2", "1@2", "1\n", "1" * 129)]
    + [("description", "a\0b")],
)
def test_text_that_cannot_be_stored_or_referred_to_is_refused(field, value):
    assert list(problems(minimal(**{field: value}))) == [field]


def test_a_field_spelled_twice_is_refused():
    assert "twice" in problems(full() | {"supported_interfaces": []})["supportedInterfaces"]


def test_a_number_that_parsers_would_round_is_refused_only_where_it_is_kept():
    huge = {"extensions": [{"params": {"id": 2**53}}]}
    assert list(problems(minimal(capabilities=huge))) == ["capabilities.extensions[0].params.id"]
    assert "chain" not in converted(chain=2**64)


def test_nesting_past_the_limit_is_refused():
    with pytest.raises(LimitError):
        convert_card(minimal(deep=json.loads("[" * 65 + "]" * 65)))


def test_each_kind_of_older_scheme_is_converted():
    schemes = {
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "oidc": {"type": "openIdConnect", "openIdConnectUrl": "https://id.example"},
        "mtls": {"type": "mutualTLS"},
    }
    skill = {"id": "pay", "security": [{"oidc": ["pay"]}]}
    card = converted(securitySchemes=schemes, security=[{"key": [], "mtls": []}], skills=[skill])
    assert card["securitySchemes"] == {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://id.example"}},
        "mtls": {"mtlsSecurityScheme": {}},
    }
    assert card["securityRequirements"] == [
        {"schemes": {"key": {"list": []}, "mtls": {"list": []}}}
    ]
    assert card["skills"][0]["securityRequirements"] == [{"schemes": {"oidc": {"list": ["pay"]}}}]


def test_every_oauth_flow_survives_as_an_alternative_with_the_same_demands():
    flows = {
        "clientCredentials": {"tokenUrl": "https://id.example/t"},
        "authorizationCode": {"tokenUrl": "https://id.example/t", "authorizationUrl": "https://i"},
        "implicit": None,
    }
    card = converted(
        securitySchemes={"oauth": {"type": "oauth2", "flows": flows}, **BEARER},
        security=[{"oauth": ["plan"], "bearer": []}],
    )
    assert list(card["securitySchemes"]) == ["oauth", "oauth-clientCredentials", "bearer"]
    assert card["securityRequirements"] == [
        {"schemes": {name: {"list": ["plan"]}, "bearer": {"list": []}}}
        for name in ("oauth", "oauth-clientCredentials")
    ]


@pytest.mark.parametrize(
    ("authentication", "schemes"),
    [
        ({"schemes": ["none"]}, []),
        ({"required": False}, []),
        ({"schemes": ["Bearer", "Basic"], "credentials": "hunter2"}, [["Bearer"], ["Basic"]]),
        ({"schemes": ["bearer"], "required": False}, [["bearer"], []]),
        ({"schemes": ["apiKey"], "credentials": '{"in": "query", "name": "k"}'}, [["apiKey"]]),
        ([{"type": "oauth2", "tokenUrl": "https://id.example/t"}], [["oauth2"]]),
    ],
)
def test_the_authentication_of_0_1_becomes_requirements(authentication, schemes):
    card, notes = convert_card(minimal(authentication=authentication))
    requirements = card.get("securityRequirements", [])
    assert [list(requirement.get("schemes", ())) for requirement in requirements] == schemes
    assert "hunter2" not in str((card, notes))


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"authentication": {"schemes": ["magic"]}}, "authentication"),
        ({"authentication": {"schemes": ["apiKey"]}}, "authentication"),
        ({"authentication": {"required": True}}, "authentication"),
        ({"authentication": {"bearer": True}}, "authentication"),
        ({"auth": "oauth2"}, "auth"),
        ({"securitySchemes": {"x": {}}}, "securitySchemes.x"),
        (
            {"securitySchemes": {"x": {"type": "http", "mtlsSecurityScheme": {}}}},
            "securitySchemes.x",
        ),
        (
            {"securitySchemes": {"x": {"type": "oauth2", "flows": {"magic": {}}}}},
            "securitySchemes.x.flows",
        ),
        (
            {"securitySchemes": {"x": {"type": "apiKey", "in": "header"}}},
            "securitySchemes.x.apiKeySecurityScheme.name",
        ),
        ({"Security": [{"bearer": []}]}, "Security"),
        ({"securitySchemas": BEARER}, "securitySchemas"),
        ({"securitySchemes": BEARER, "security": ["bearer"]}, "security[0]"),
        (
            {"securitySchemes": BEARER, "security": [{"bearer": []}], "securityRequirements": [{}]},
            "security",
        ),
    ],
)
def test_security_that_cannot_be_carried_over_is_an_error(fields, path):
    assert list(problems(minimal(**fields))) == [path]


def test_a_card_names_its_skills_tags_and_endpoints():
    card = read_card(full())
    assert (card.skills, card.tags) == (("plan", "book"), ("trip", "pay"))
    assert card.endpoints == ("https://a.example/a2a", "https://a.example:443")


def test_a_peer_needs_no_version():
    assert read_card({"name": "peer", "url": "https://peer.example"}).version == "0"

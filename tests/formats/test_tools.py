import json

import pytest

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import canonical
from pinfold.formats.tools import argument_checker, check_definition, read_tool_list, same_schemas

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
ADDRESS = r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+\.[a-z]{2,}$"  # with look-ahead, as zod writes it


def tool(**schema):
    return {"name": "t", "inputSchema": {"type": "object", **schema}}


def taking(value, **schema):
    return tool(properties={"a": value}, **schema)


def nested(depth, leaf):
    return {"a": nested(depth - 1, leaf)} if depth else leaf


def listed(test_data, name):
    return json.loads((test_data / "tool-lists" / name).read_text())["tools"]


def test_every_real_list_is_accepted_unchanged(test_data):
    lists = [listed(test_data, path.name) for path in (test_data / "tool-lists").glob("*.json")]
    assert len(lists) >= 6
    for tools in lists:
        assert read_tool_list(tools) == tools
        for definition in tools:
            check_definition(definition)
            needs = definition["inputSchema"].get("required")
            assert bool(argument_checker(definition)({})) == bool(needs)


def test_a_64_bit_bound_becomes_a_number_that_can_be_digested():
    [read] = read_tool_list([taking({"type": "integer", "maximum": 2**64 - 1})])
    assert b"18446744073709552000" in canonical(read)
    assert argument_checker(read)({"a": 2**63}) is None
    assert argument_checker(read)({"a": 2**65})


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ([], "Expected `object`"),
        ({"name": "a\nb"}, "name"),
        ({"name": "t"}, "inputSchema"),
        ({"name": "t", "inputSchema": {"type": "string"}}, '"type": "object"'),
        (tool() | {"description": 5}, "description"),
        (tool() | {"icons": ["icon.png"]}, "icons"),
        (tool() | {"outputSchema": {"type": "strnig"}}, "outputSchema of the tool 't'"),
        (taking({"minimum": "1"}), "properties/a/minimum"),
        (taking({"$ref": "#/$defs/gone"}), "gone"),
        (taking({"pattern": "("}), "regex"),
        (taking({"pattern": "(?=("}), "regex"),
        (taking({"pattern": "((a{1000}){1000}){1000}"}), "regex"),
        (tool(patternProperties={"(?=a)": {}}), "regex"),
        (tool(description="x" * 300_000), "limit of 256 KiB"),
        (tool(default=nested(100, 1)), "limit of 64"),
        (tool(allOf=[{"$ref": "#"}] * 1001), "limit of 1000 references"),
        (tool(allOf=[{"pattern": f"a{n}"} for n in range(101)]), "limit of 100 patterns"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(definition, cause):
    with pytest.raises(InvalidInputError) as caught:
        check_definition(definition)
    assert cause in str(caught.value)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_schema_elsewhere_is_never_read(tmp_path, keyword):
    (tmp_path / "schema.json").write_text('{"type": "object"}')
    with pytest.raises(InvalidInputError, match=r"schema\.json"):
        check_definition(tool(**{keyword: (tmp_path / "schema.json").as_uri()}))


@pytest.mark.parametrize(
    "definition",
    [
        taking({"items": [{"type": "string"}]}, **{"$schema": DRAFT_7}),
        taking({"prefixItems": [{"type": "string"}]}),
    ],
)
def test_each_draft_is_read_by_its_own_rules(definition):
    check = argument_checker(definition)
    assert check({"a": ["x", 1]}) is None
    assert check({"a": [1]}) == 'a/0: the value is not of type "string"'


def test_a_problem_gives_the_place_but_not_the_value():
    models = {"$defs": {"Card": {"properties": {"number": {"maxLength": 4}}}}}
    problem = argument_checker(taking({"$ref": "#/$defs/Card"}, **models))(
        {"a": {"number": "41111"}}
    )
    assert problem.startswith("a/number: ")
    assert "41111" not in problem


def test_a_value_that_is_not_json_is_a_problem():
    assert "not JSON" in argument_checker(taking({"type": "string"}))({"a": object()})


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_references_that_double_at_each_step_are_still_checked(keyword):
    steps = {f"s{n}": {keyword: [{"$ref": f"#/$defs/s{n + 1}"}] * 2} for n in range(60)}
    steps["s60"] = {"type": "integer"}
    check = argument_checker(taking({"$ref": "#/$defs/s0"}, required=["b"], **{"$defs": steps}))
    assert check({"a": "x", "b": 1})
    assert check({"a": 1})

    branches = [{"type": "object", "properties": {"a": {"$ref": "#"}}}] * 2
    assert argument_checker(tool(**{keyword: branches}))(nested(60, 1))


def test_a_large_schema_takes_long_text_but_not_a_great_many_values():
    choices = [{"const": n} for n in range(1, 10_000)]
    check = argument_checker(taking({"items": {"anyOf": [*choices, {}]}}))
    assert check({"a": ["x" * 1_000_000]}) is None
    assert "too large to check" in check({"a": [0] * 100_000})


def test_a_recursive_schema_is_followed():
    check = argument_checker(taking({"$ref": "#"}, additionalProperties=False))
    assert check(nested(20, {})) is None
    assert check(nested(20, 1))
    assert "'b' was unexpected" in check({"b": 1})


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(a+)+\1$", "(?=[a-z]*x)", "(?=(a|aa)*x)"])
@pytest.mark.parametrize("length", [100, 10_000, 1_000_000])
def test_a_pattern_that_could_backtrack_for_ever_ends(pattern, length):
    assert argument_checker(taking({"pattern": pattern}))({"a": "a" * length + "!"})


def test_look_around_works_on_a_bounded_amount_of_text():
    check = argument_checker(taking({"items": {"pattern": ADDRESS}}))
    assert "limit of 16 KiB" in check({"a": ["ann@example.com"] * 1000})
    assert check({"a": ["ann@example.com"] * 100}) is None
    assert check({"a": ["a..n@example.com"]}).startswith("a/0: the value does not match")
    negated = argument_checker(taking({"not": {"pattern": "(?=a)"}}))
    assert negated({"a": "a" * 20_000})


@pytest.mark.parametrize(
    "pattern",
    [
        "a[ab]{2000}c",
        "^(a?){5000}a{5000}$",
        "(a|b)" * 1000 + "c",
        "a(?:[ab]{50})?{40}c",
        "a[ab]{ 0002000}c",
        "^[a-z]{1,2000}+$",
        "(?x)a(?:[ab]{50}) {40}c",
    ],
)
def test_a_pattern_that_is_slow_for_each_character_gets_little_text(pattern):
    text = "ab" * 100_000
    for schema in ({"pattern": pattern}, {"not": {"pattern": pattern}}):
        assert "too much text" in argument_checker(taking(schema))({"a": text})
    assert "too large" in argument_checker(tool(patternProperties={pattern: {}}))({text: 1})


def test_usual_patterns_take_the_largest_arguments():
    patterns = {
        "image": r"^data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/]+={0,2}$",
        "file": r"^$|^(?:[\w+/]{4})*(?:(?:[\w+/]{2}==)|(?:[\w+/]{3}=))?$",
        "note": r"^[\s\S]{0,20000}$",
        "mail": r"^[\w.+-]{1,64}@[a-z.]{1,255}$",
    }
    properties = {name: {"pattern": pattern} for name, pattern in patterns.items()}
    check = argument_checker(tool(properties=properties, patternProperties={"^x-.{1,64}$": {}}))
    value = {"image": "data:image/png;base64," + "A" * 4_000_000, "note": "n" * 20_000}
    assert check(value | {"mail": "ann@example.com"}) is None
    assert check({"file": "A" * 4_190_000}) is None
    assert check(value | {"mail": "ann"}).startswith("mail: the value does not match")


def test_one_server_in_two_time_zones_has_the_same_schemas(test_data):
    utc, paris = listed(test_data, "time.json"), listed(test_data, "time-paris.json")
    assert utc != paris
    assert all(map(same_schemas, utc, paris))


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (taking({"title": "A", "items": {"description": "x"}}), taking({"items": {}}), True),
        (tool(required=["a", "b"]), tool(required=["b", "a"]), True),
        (taking({"maximum": 1}), taking({"maximum": 1.0}), True),
        (tool(properties={"description": {}}), tool(properties={}), False),
        (taking({"const": {"title": "a"}}), taking({"const": {"title": "b"}}), False),
        (taking({"const": 1}), taking({"const": True}), False),
        (taking({"default": False}), taking({"default": True}), False),
        (taking({"const": "a"}), taking({"const": "\ud800"}), False),
        (tool(), tool() | {"outputSchema": {"type": "object"}}, False),
        (tool(), {"name": "t"}, False),
    ],
)
def test_only_what_changes_the_values_is_a_change_of_schema(a, b, same):
    assert same_schemas(a, b) is same

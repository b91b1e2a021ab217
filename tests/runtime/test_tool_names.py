import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.runtime.calls.tool_names import model_name

routes = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", fullmatch=True)


def test_an_ordinary_name_is_the_route_and_the_tool():
    assert model_name("bookings", "get_booking") == "bookings__get_booking"
    assert model_name("my-files", "get-sum__v2") == "my-files__get-sum__v2"


@given(routes, st.text(min_size=1, max_size=128))
def test_every_name_suits_every_model_api(route, tool):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", model_name(route, tool))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (("a__b", "c"), ("a", "b__c")),
        (("a_", "b"), ("a", "_b")),
        (("a", "b.c"), ("a", "b_c")),
        (("a.b", "c"), ("a_b", "c")),
        (("a", "x" * 100 + "1"), ("a", "x" * 100 + "2")),
        (("a", "b.c"), ("a", model_name("a", "b.c").removeprefix("a__"))),
    ],
)
def test_tools_that_would_look_alike_get_different_names(a, b):
    assert model_name(*a) != model_name(*b)


def test_a_long_route_gives_way_to_the_name_of_the_tool():
    assert "__get_booking-" in model_name("r" * 63, "get_booking")

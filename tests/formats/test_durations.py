import pytest

from pinfold.formats.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (" 15 m\n", 900), ("1.5h", 5_400), ("24H", 86_400), ("2w", 1_209_600), ("0", 0)],
)
def test_a_length_of_time_is_read_as_people_type_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1", "nan", "1e3", "1h30m", "3M", "9" * 400])
def test_what_is_no_length_of_time_or_could_be_two_is_not_read(text):
    assert parse_duration(text) is None

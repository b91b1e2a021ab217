import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from pinfold.cli import output
from pinfold.formats.tokens import new_token
from pinfold.formats.visible import visible

HOSTILE = "a\x1b[2Jb\u202ec\u200bd\ne\x9bf\u3164g\U000e0041h\ufe0f[red]i[/red]"
SPELLED = r"a\x1b[2Jb\u202ec\u200bd\ne\x9bf\u3164g\U000e0041h\ufe0f[red]i[/red]"


@pytest.mark.parametrize(
    "show",
    [
        output.line,
        output.note,
        output.heading,
        lambda text: output.table(["name"], [[text]]),
        lambda text: output.fields({"Names": [text]}),
        lambda text: output.fields({"Labels": {"team": text}}),
    ],
)
def test_what_could_hide_or_act_is_spelled_out(show, capsys):
    show(HOSTILE)
    assert SPELLED in "".join(capsys.readouterr())


def test_text_in_any_script_is_left_alone():
    text = "旅行 プランナー / Πλάνο @ خطة é 🧭"
    assert visible(text) == text


@given(st.text(st.characters(codec=None)))
def test_any_text_becomes_printable(text):
    assert visible(text).isprintable()


def test_json_is_exact_and_harmless(capsys):
    output.print_json({"name": HOSTILE + "\x7f旅"})
    out = capsys.readouterr().out
    assert json.loads(out) == {"name": HOSTILE + "\x7f旅"}
    assert out.isascii()
    assert out.replace("\n", "").isprintable()


def test_columns_line_up_under_wide_characters(capsys):
    output.table(["name", "state"], [["旅行プランナー", "|"], ["a", "|"]])
    _, *rows = capsys.readouterr().out.splitlines()
    assert len({cell_len(row) for row in rows}) == 1


def test_an_error_cannot_forge_a_line_of_its_own_or_repeat_a_token(capsys):
    token = new_token("acme")
    output.error(f"there is no token {token}\nroute/a@1  approved")
    assert (
        capsys.readouterr().err == "error: there is no token pf_acme_...\n  route/a@1  approved\n"
    )

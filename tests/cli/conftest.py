import json
from pathlib import Path
from typing import NamedTuple

import pytest

from pinfold.cli.app import main
from pinfold.formats.cards import sign_card
from pinfold_reconciler.demo.cards import trip_planner


class Printed(NamedTuple):
    out: str
    err: str


class Shell:
    """Runs commands in this process, in an empty folder, with the settings in `env`."""

    def __init__(self, capsys, env):
        self._capsys, self.env = capsys, env

    def __call__(self, *words, status=0, env=None):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (self.env | (env or {})).items():
                patch.setenv(name, value)
            exited = main(list(map(str, words)))
        printed = Printed(*self._capsys.readouterr())
        assert exited == status, printed
        assert "unexpected" not in printed.err
        return printed

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).out)

    def fails(self, *words, **options):
        return self(*words, status=1, **options).err

    def as_new(self, name, role, *grants):
        """The settings of a new token's holder."""
        return {"PINFOLD_TOKEN": self("token", "create", name, "--role", role, *grants).out}

    def card_file(self, key, name, version="1.0.0", *, expires=None, **members):
        card = trip_planner("https://agents.example.com/", name=name, version=version) | members
        file = Path(f"card-{len(list(Path().iterdir()))}.json")
        file.write_text(json.dumps(sign_card(card, key, expires=expires)))
        return file


@pytest.fixture
def shell(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys, {})


@pytest.fixture
def cli(shell, dev):
    """The shell of a `pinfold dev`'s admin."""
    shell.env = dev.admin
    return shell

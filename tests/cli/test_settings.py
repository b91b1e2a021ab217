import re

from tests.support import programs

SETTING = re.compile(r"\bPINFOLD_[A-Z]+(?:_[A-Z]+)*\b(?!_)")


def test_the_manual_has_every_setting_that_the_source_names():
    folders = (programs.ROOT / name for name in ("sdk", "registry", "reconciler"))
    source = " ".join(file.read_text() for folder in folders for file in folder.rglob("*.py"))
    named = set(SETTING.findall(source))
    assert "PINFOLD_URL" in named
    assert named <= set(SETTING.findall((programs.ROOT / "docs/cli.md").read_text()))

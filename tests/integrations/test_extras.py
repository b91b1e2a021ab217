import importlib
import sys

import pytest

from pinfold import MissingExtraError


@pytest.mark.parametrize(
    ("adapter", "library", "extra"),
    [
        ("google_adk", "google.adk", "google-adk"),
        ("langchain", "langchain_core", "langchain"),
        ("mcp", "mcp", "mcp"),
    ],
)
def test_a_missing_library_names_the_command_that_installs_it(monkeypatch, adapter, library, extra):
    for name in [library, *(name for name in sys.modules if name.startswith(f"{library}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"pinfold.integrations.{adapter}", raising=False)
    with pytest.raises(MissingExtraError, match=rf"pip install 'pinfold\[{extra}\]'"):
        importlib.import_module(f"pinfold.integrations.{adapter}")

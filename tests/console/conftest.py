from contextlib import ExitStack

import pytest

from tests.console.browsing import Visitor
from tests.support.embedded import EmbeddedRegistry


@pytest.fixture
def visit():
    """`visit(registry, caller)` is a new browser, signed in with the caller's token if given."""
    with ExitStack() as stack:

        def open_one(registry, caller=None):
            visitor = stack.enter_context(Visitor(registry.url))
            if caller:
                assert visitor.sign_in(caller.token).url.path == "/"
            return visitor

        yield open_one


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A registry on SQLite alone, for what does not depend on the database."""
    folder = tmp_path_factory.mktemp("site")
    with EmbeddedRegistry(f"sqlite:///{folder / 'pinfold.db'}", folder) as running:
        yield running

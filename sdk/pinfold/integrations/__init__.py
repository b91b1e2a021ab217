"""Adapters to other people's libraries. Each needs an extra, and loads only when imported."""

from collections.abc import Iterator
from contextlib import contextmanager

from pinfold.errors import MissingExtraError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around an adapter's imports: turns a missing library into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(extra) from error

"""Jinja, set up so that whatever a template prints is escaped and has no invisible character."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from markupsafe import Markup

from pinfold.formats.visible import visible
from pinfold_registry.web.console import markup
from pinfold_registry.web.console.reference import asset_url

_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))


def render(template: str, values: Mapping[str, Any]) -> bytes:
    return _environment.get_template(f"{template}.html").render(values).encode()


def link(path: str, kept: Mapping[str, object] | None = None, /, **changed: object) -> str:
    query = {**(kept or {}), **changed}
    given = urlencode({name: value for name, value in query.items() if value}, safe=":/")
    return f"{path}?{given}" if given else path


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def sentence(error: str) -> str:
    """An error's text as a sentence. A name or a URL at its start keeps its case."""
    first, space, rest = error.rstrip(".").partition(" ")
    return f"{first.capitalize() if first.isalpha() and first.islower() else first}{space}{rest}."


def moment(when: datetime | float) -> datetime:
    return when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)


def relative(when: datetime) -> str:
    seconds = when.timestamp() - time.time()
    if -5 < seconds < 1:
        return "just now"
    size, unit = next((size, unit) for size, unit in _UNITS if abs(seconds) >= size)
    span = count(round(abs(seconds) / size), unit)
    return f"in {span}" if seconds > 0 else f"{span} ago"


@pass_context  # or Jinja would also apply it to the template's own constants
def _shown(_: object, value: object) -> object:
    return value if isinstance(value, Markup) else visible(str(value))


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"asset": asset_url, "link": link}
_environment.filters |= {
    "compared": markup.compared,
    "counted": count,
    "json": markup.json_text,
    "moment": moment,
    "prose": markup.prose,
    "relative": relative,
    "ticked": markup.ticked,
    "segment": lambda text: quote(text, safe=""),
    "sentence": sentence,
}

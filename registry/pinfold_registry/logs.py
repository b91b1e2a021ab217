"""One JSON object a line on standard error, from our loggers and from libraries' alike."""

import json
import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from pinfold.errors import InvalidInputError


def configure_logs(level: str | None = None) -> None:
    """The level is the argument, or else PINFOLD_LOG_LEVEL, or else `info`."""
    name = (level or os.environ.get("PINFOLD_LOG_LEVEL") or "info").strip()
    threshold = logging.getLevelNamesMapping().get(name.upper())
    if threshold is None:
        raise InvalidInputError(f"the log level is debug, info, warning or error, not {name!r}")
    steps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,  # plain tracebacks: local variables hold secrets
    ]
    # Our own lines skip the standard library's machinery, which costs more than they do.
    structlog.configure(
        processors=[*steps, _render],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=_render, foreign_pre_chain=[structlog.stdlib.add_logger_name, *steps]
        )
    )
    # Never below `info`: at `debug`, libraries print headers and bodies.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.INFO), force=True)
    logging.captureWarnings(True)


def _render(logger: WrappedLogger, method: str, event: EventDict) -> str:
    return json.dumps(event, default=str, separators=(",", ":"))  # ASCII, so safe on a terminal

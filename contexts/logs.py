"""Logs go to standard error through structlog, which is imported only once something is logged."""

import os
import sys
from functools import cache
from typing import Any

from ..runtime.errors import ConfigError, printable, suggest

_LEVELS = ("debug", "info", "warning", "error", "critical")


class _StandardError:
    """Writes each entry whole, so that those of several processes do not mix."""

    def msg(self, entry: str) -> None:
        print(entry + "\n", end="", file=sys.stderr, flush=True)

    debug = info = warning = error = critical = exception = msg


@cache
def _root() -> Any:
    import structlog

    if (level := os.environ.get("CORRELATOR_LOG_LEVEL", "").lower() or "info") not in _LEVELS:
        raise ConfigError(f"CORRELATOR_LOG_LEVEL cannot be {level!r}{suggest(level, _LEVELS)}")
    render: Any = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty() and "NO_COLOR" not in os.environ,
        exception_formatter=structlog.dev.plain_traceback,
        pad_event_to=0,
        pad_level=False,
        sort_keys=False,
    )
    if os.environ.get("CORRELATOR_LOG_FORMAT") == "json":
        render = structlog.processors.JSONRenderer()
    stamp = structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%SZ", utc=True)
    return structlog.wrap_logger(
        _StandardError(),
        [
            structlog.processors.add_log_level,
            stamp,
            structlog.processors.format_exc_info,
            _one_line,
            render,
        ],
        structlog.make_filtering_bound_logger(level),
    )


def _one_line(logger: Any, method: str, entry: Any) -> Any:
    """Text from the input must not pass for an entry of its own."""
    for key, value in entry.items():
        if isinstance(value, str) and not value.isprintable():
            lines = value.split("\n") if key == "exception" else [value]
            entry[key] = "\n  ".join(map(printable, lines))
    return entry


def logger(**fields: Any) -> Any:
    return _root().bind(**fields)


def warn(message: str) -> None:
    logger().warning(message)

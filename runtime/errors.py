"""Errors whose message is written for the user, and the helpers that word them."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

_PACKAGE = __name__.partition(".")[0]


class CorrelatorError(Exception):
    """A failure that its message explains in full, so no traceback is shown."""

    exit_status = 1


class ConfigError(CorrelatorError):
    """The command line, the app's config or the shape of an input file cannot be used."""

    exit_status = 2


class DefinitionError(ConfigError):
    """A monitor, event type or pattern is wrong."""


class StateError(CorrelatorError):
    """State cannot be saved, or what was saved does not fit this run."""


class Fatal(BaseException):
    """Ends the run from inside an action, past `on_error` and past `except Exception`."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest known one, or all of them."""
    from difflib import get_close_matches

    known = sorted(choices)
    if near := get_close_matches(word.lower(), known, n=1) or get_close_matches(word, known, n=1):
        return f"; did you mean {near[0]!r}?"
    return f"; choose from {', '.join(map(repr, known))}" if known else ""


def place(file: str, line: int) -> str:
    """`file:line`, relative to the working directory if the file is below it."""
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"


def is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE)


def caller() -> str:
    """The place in the user's code from which this package was called."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    return place(frame.f_code.co_filename, frame.f_lineno)


def entry_point(error: BaseException) -> str:
    """The name of the user's function that this package called, from which `error` came."""
    import traceback

    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((frame.f_code.co_name for frame in frames if not is_ours(frame)), "")


def user_traceback(error: BaseException) -> str:
    """The traceback of `error` without the frames of this package or of the import system."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    summary.stack[:] = [
        entry
        for entry, frame in zip(summary.stack, frames, strict=True)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (_PACKAGE, "importlib")
    ]
    return "".join(summary.format()).rstrip()


def printable(line: str) -> str:
    """Text from the input must not drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)

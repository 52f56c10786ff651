"""What can be wrong with a row of input, and how it is put to the user."""

import re

from ...runtime.errors import ConfigError
from ...runtime.events import Failure

NOT_UTF8 = 'the text is not UTF-8; set the source\'s encoding, such as "cp1252" or "utf-16"'

_TEXT_LIMIT = 500
_MISSING_KEY = re.compile(r"Object missing required field `([^`]+)`")
_KEY = re.compile(r'"([^"\\]{1,80})"\s*:')


class RowError(Exception):
    """A row cannot be read. It goes to the error table, and the rest is processed."""


class AmbiguousRow(RowError):
    """A row can be read in two ways. The run stops, as other rows may have been misread."""


class Unreadable(ConfigError):
    """A file cannot be read, which stops the run. A message that cannot is only a bad row."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.cause = cause


def shorten(text: str, limit: int = _TEXT_LIMIT) -> str:
    return text if len(text) <= limit else text[:limit] + "..."


def is_shortened(text: str) -> bool:
    return len(text) > _TEXT_LIMIT


def quote(value: object) -> str:
    return shorten(repr(value), 80)


def cause_of(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the value is nested too deeply"
    if isinstance(error, Unreadable):
        return error.cause
    if isinstance(error, RowError | ValueError | ConfigError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def row_failure(file: str, line: int | None, cause: str, text: str | bytes) -> Failure:
    if isinstance(text, bytes):
        try:
            text = text.decode()
        except UnicodeDecodeError as error:
            cause, text = NOT_UTF8, error.object.decode(errors="replace")
    cause += _near_key(cause, text)
    return Failure(shorten(cause), file=file, line=line, text=shorten(text.rstrip("\r\n")))


def _near_key(cause: str, text: str) -> str:
    """If the cause is a key that JSON lacks, the tail that names a like one in the row."""
    if not (missing := _MISSING_KEY.match(cause)):
        return ""
    from difflib import get_close_matches

    keys = {_letters(key): key for key in _KEY.findall(text, 0, 10 * _TEXT_LIMIT)}
    near = get_close_matches(_letters(missing[1]), keys, n=1, cutoff=0.8)
    if not near or (key := keys[near[0]]) == missing[1]:  # the latter is at another depth
        return ""
    return f"; did you mean {key!r}? Bind the field to it with field(name={key!r})"


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key).casefold()

"""Lines of a log, cut into fields by regular expressions or at their `key=value` pairs."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from ..settings import SourceSettings
from .format import Format, Row
from .problems import quote

_PAIR = re.compile(r"""\s*+([^\s="]++)=("(?:[^"\\]|\\.)*+"|'[^']*+'|(?!")\S*+)(?!\S)""")


class Log(Format):
    other_type = "Line"
    """Of a line that fits none of `types`."""

    def __init__(self, settings: SourceSettings, options: Any) -> None:
        super().__init__(settings, options)
        if settings.pattern and type(self) is not Log:
            raise ValueError('it has a pattern of its own; set types, or format = "log"')
        self._pattern = _compiled("pattern", settings.pattern or "(?P<message>.*)")
        self._skip = _compiled("skip", settings.skip) if settings.skip else None
        self._types = [(name, _compiled(name, text)) for name, text in settings.types.items()]
        # Where only the types find a time, other lines take that of the line before.
        self._lends_time = (
            type(self) is Log
            and "time" not in self._pattern.groupindex
            and any("time" in pattern.groupindex for _, pattern in self._types)
        )
        self._lines_stand_alone = not self._lends_time

    def decode(self, record: bytes) -> Row | list[Row] | None:
        line = record.decode(errors="backslashreplace").rstrip("\r\n")
        if "\0" in line:
            line = without_holes(line)
        if not line.strip() or (self._skip and self._skip.search(line)):
            return None
        row = self._fields(line)
        if row is None or not self._types:
            return row
        self._add_type(row, row.get("message", line))
        if self._lends_time:
            row["time"] = self.state = row.get("time") or self.state
            return row if self.state else None
        return row

    def _add_type(self, row: Row, message: str | None) -> None:
        for name, pattern in self._types:
            if found := pattern.search(message or ""):
                row |= found.groupdict()
                row["type"] = name
                return
        row["type"] = self.other_type

    def _fields(self, line: str) -> Row | None:
        if found := self._pattern.match(line):
            return found.groupdict()
        raise ValueError("the line does not fit the pattern; to pass over such lines, set skip")

    def _with_date(self, row: Row) -> Row:
        """Makes one time of a date and a time of day, unless the source names its time."""
        clock = row.get("time")
        if self.settings.time is None and row.get("date") and clock and clock[2:3] == ":":
            offset = row.get("tz") or ""
            row["time"] = f"{row['date']} {clock}{offset * offset.startswith(('+', '-'))}"
        return row


class Logfmt(Log):
    def _fields(self, line: str) -> Row:
        row: Row = {}
        line = line.rstrip()
        at = line.find(">", 0, 5) + 1 if line[0] == "<" else 0  # as firewalls send it by syslog
        while pair := _PAIR.match(line, at):
            at, (key, value) = pair.end(), pair.groups()
            value = _unquoted(value) if value.startswith(('"', "'")) else value
            if row.setdefault(key, value) != value:
                raise ValueError(f"the key {quote(key)} has two values")
        if at < len(line):
            raise ValueError(
                f"{quote(line[at:].lstrip())} is not key=value; a value with a space needs quotes"
            )
        return self._with_date(row)


def without_holes(line: str) -> str:
    """A truncation or a loss of power leaves NULs where a file had no data."""
    if "\0\0" in (line := line.strip("\0")):
        raise ValueError("a part of the line is lost, and NUL bytes stand in its place")
    return line


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[-1] != value[0]:
        return value
    if value[0] == '"' and "\\" in value:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(value, type=str)
        return re.sub(r'\\(["\\])', r"\1", value[1:-1])
    return value[1:-1]


@lru_cache(maxsize=256)
def _compiled(name: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"the regular expression of {name} is wrong: {error}") from None

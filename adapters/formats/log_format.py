"""Lines of a log, cut into fields by the named groups of regular expressions."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from ..settings import SourceSettings
from .format import Format, Row

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_PRIORITY = r"(?:<(?P<priority>\d{1,3})>)?"
_TRADITIONAL = re.compile(
    _PRIORITY + rf"(?P<time>(?:{'|'.join(_MONTHS)}) +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?|\d{{4}}-\S+)"
    r" (?P<host>\S+) (?:(?P<program>[^\s\[:]+)(?:\[(?P<pid>[^\]\s]*)\])?: ?)?(?P<message>.*)"
)
_RFC_5424 = re.compile(
    _PRIORITY + r"1 (?P<time>\S+) (?P<host>\S+) (?P<program>\S+) (?P<pid>\S+) (?P<id>\S+)"
    r" (?P<data>-|(?:\[(?:[^\]\\]|\\.)*+\])++)(?: \ufeff?(?P<message>.*))?"
)


class Log(Format):
    other_type = "Line"
    """Of a line that fits none of `types`."""

    def __init__(self, settings: SourceSettings, options: Any) -> None:
        super().__init__(settings, options)
        self._pattern = _compiled("pattern", settings.pattern or "(?P<message>.*)")
        self._skip = _compiled("skip", settings.skip) if settings.skip else None
        self._types = [(name, _compiled(name, text)) for name, text in settings.types.items()]
        # Where only the types find a time, other lines take that of the line before.
        self._lends_time = "time" not in self._pattern.groupindex and any(
            "time" in pattern.groupindex for _, pattern in self._types
        )
        self._lines_stand_alone = not self._lends_time and settings.year is None

    def decode(self, record: bytes) -> Row | None:
        line = record.decode(errors="backslashreplace").rstrip("\r\n")
        if not line.strip() or (self._skip and self._skip.search(line)):
            return None
        row = self._fields(line)
        if not self._types:
            return row
        message = row.get("message", line) or ""
        for name, pattern in self._types:
            if found := pattern.search(message):
                row |= found.groupdict()
                row["type"] = name
                break
        else:
            row["type"] = self.other_type
        if self._lends_time:
            row["time"] = self.state = row.get("time") or self.state
            return row if self.state else None
        return row

    def _fields(self, line: str) -> Row:
        if found := self._pattern.match(line):
            return found.groupdict()
        raise ValueError("the line does not fit the pattern; to pass over such lines, set skip")


class Syslog(Log):
    other_type = "Syslog"

    def __init__(self, settings: SourceSettings, options: Any) -> None:
        if settings.pattern:
            raise ValueError('it has a pattern of its own; set types, or format = "log"')
        super().__init__(settings, options)
        self._lends_time = False

    def _fields(self, line: str) -> Row:
        if found := _TRADITIONAL.match(line):
            row = found.groupdict()
            if not row["time"][0].isdigit():
                row["time"] = self._dated(*row["time"].split())
        elif found := _RFC_5424.match(line):
            row = {name: None if text == "-" else text for name, text in found.groupdict().items()}
        else:
            raise ValueError("the line is not syslog; to pass over such lines, set skip")
        if priority := row.pop("priority"):
            row["facility"], row["severity"] = _facility_and_severity(priority)
        return row

    def _dated(self, month_name: str, day: str, clock: str) -> str:
        month = _MONTHS.index(month_name) + 1
        if self.settings.year is None:
            soon = datetime.now(UTC) + timedelta(days=2)  # whatever the zone
            year = soon.year - ((month, int(day)) > (soon.month, soon.day))
        else:
            year, before = self.state or (self.settings.year, month)
            year += (month < before - 6) - (month > before + 6)
            self.state = [year, month]
        return f"{year}-{month:02}-{int(day):02}T{clock}"


@lru_cache(maxsize=256)
def _facility_and_severity(priority: str) -> tuple[str, ...]:
    return tuple(map(str, divmod(int(priority), 8)))


@lru_cache(maxsize=256)
def _compiled(name: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"the regular expression of {name} is wrong: {error}") from None

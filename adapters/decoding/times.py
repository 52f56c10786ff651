"""Finding the time of a row, and turning it into seconds since 1970 UTC."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import product
from typing import Any

import msgspec

from ...runtime.errors import suggest
from ..files.order import SECONDS_LIMIT
from ..settings import SourceSettings
from .dated import EPOCH, iso_moments, seconds_of
from .kinds import find_column
from .local_times import LocalTimes
from .numbers import Numbers
from .problems import AmbiguousRow, RowError, Unreadable, quote

USUAL_NAMES = ("time", "timestamp", "time:timestamp")

_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_SPREADSHEET = "spreadsheet"
_DAY_ZERO = datetime(1899, 12, 30)
_DATES_AS_NUMBERS = {
    _SPREADSHEET: re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}([.,]\d+)?"),  # About 1998 to 2050.
    "%Y%m%d": re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
}
_WEB_LOG = "%d/%b/%Y:%H:%M:%S %z"
_PATTERN_FIX = 'set the source\'s time_format, such as "%d/%m/%Y %H:%M:%S"'


class TimeReader:
    """Reads the times of one source. Settings that cannot be used raise ValueError."""

    def __init__(self, settings: SourceSettings, numbers: Numbers | None = None) -> None:
        time, form = settings.time, settings.time_format
        self.names = [time] if isinstance(time, str) else time if isinstance(time, list) else []
        self._is_off = time is False
        self._may_be_dates = form is None and numbers is not None
        self._numbers = numbers
        self._unit = _UNITS.get(form or "", 1)
        self._pattern = None if form in _UNITS else form
        self._zone = UTC if settings.zone is None else find_zone(settings.zone)
        self._local = LocalTimes(settings, self._zone)
        if self._pattern is not None and form != _SPREADSHEET:
            check_pattern(self._pattern)

    def find_columns(self, columns: Iterable[str]) -> list[str]:
        """The columns that hold the time; none if any of them is not there."""
        if self.names:
            found = [find_column(name, columns) for name in self.names]
            return [] if None in found else list(filter(None, found))
        for name in () if self._is_off else USUAL_NAMES:
            if column := find_column(name, columns):
                return [column]
        return []

    def check(self, place: str, columns: Sequence[str], sample: Sequence[Any]) -> None:
        """Refuse a source that lacks the time it was said to have, or has none that can be read."""
        for name in self.names:
            if not find_column(name, columns):
                raise Unreadable(place, f"no column {name!r} for the time{suggest(name, columns)}")
        for form, spelling in _DATES_AS_NUMBERS.items():
            if self._may_be_dates and sample and all(map(spelling.fullmatch, sample)):
                raise Unreadable(
                    place,
                    f"times such as {quote(sample[0])} could be dates or seconds;"
                    f' set the source\'s time_format = "{form}" or time_format = "seconds"',
                )
        errors = []
        for value in sample:
            try:
                self.seconds([value])
                return
            except AmbiguousRow:
                return  # It stops the run later, with its line.
            except RowError as error:
                errors.append(error)
        if len(errors) > 1:
            raise Unreadable(place, str(errors[0]))

    def seconds(self, values: Sequence[Any]) -> list[float]:
        times = self._all_at_once(values) or list(map(self._one, values))
        if not (math.isfinite(sum(times)) and max(max(times), -min(times)) < SECONDS_LIMIT):
            raise RowError(
                f"the time {quote(values[0])} is out of range; if it does not count seconds, set"
                ' the source\'s time_format to "milliseconds", "microseconds", "nanoseconds"'
                ' or a pattern such as "%Y%m%d%H%M%S"'
            )
        return times

    def moment(self, text: str) -> datetime:
        """The date and time that `text` spells, with an offset only if it gives one."""
        if self._pattern is None:
            return parse_date(text)
        try:
            if self._pattern == _SPREADSHEET:  # Days, which spreadsheets keep to the millisecond.
                days = float(text.replace(",", "."))
                return _DAY_ZERO + timedelta(milliseconds=round(days * 86_400_000))
            return datetime.strptime(text, self._pattern)
        except ValueError, OverflowError:
            raise RowError(
                f"the time {quote(text)} does not fit the time_format {self._pattern!r}"
            ) from None

    def _all_at_once(self, values: Sequence[Any]) -> list[float] | None:
        if self._pattern is not None:
            return None
        if plain := self._numbers.respell_all(values) if self._numbers else values:
            with suppress(msgspec.ValidationError):
                counts = msgspec.convert(plain, list[float], strict=False)
                return counts if self._unit == 1 else [count / self._unit for count in counts]
        with suppress(TypeError, ValueError):  # Not all ISO 8601, or only some with an offset.
            moments = iso_moments(values)
            if self._zone is not UTC and not any(moment.tzinfo for moment in moments):
                return self._local.all_at_once(moments)
            if moments[0].tzinfo or self._zone is UTC:
                return seconds_of(moments)
        return None

    def _one(self, value: Any) -> float:
        text = "" if value is None else str(value).strip()
        if not text:
            raise RowError("the row has no time")
        if type(value) not in (str, int, float, datetime):
            raise RowError(f"the time {quote(value)} is neither a number nor text")
        if self._pattern is None and ":" not in text:
            number = (self._numbers or Numbers()).respell(text)
            if number is not None:
                return float(number) / self._unit
        moment = self.moment(text)
        if moment.tzinfo is None:
            return self._local.seconds(moment)
        return (moment - EPOCH).total_seconds()


def find_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(
            f'unknown zone {name!r}; use a name such as "Europe/Berlin", or "+02:00"'
        ) from None


def check_pattern(pattern: str) -> None:
    if "%" not in pattern:
        raise ValueError(
            f'time_format is a pattern such as "%d/%m/%Y %H:%M" or a unit, not {pattern!r}'
            + suggest(pattern, [*_UNITS, _SPREADSHEET])
        )
    if "%Z" in pattern:
        raise ValueError("time_format cannot read a zone's name (%Z); use %z, or set zone")
    if ("%I" in pattern) != ("%p" in pattern):  # strptime would take the afternoon for the morning
        raise ValueError(
            f"time_format {pattern!r} needs %I and %p for hours with AM or PM, or else %H alone"
        )
    try:
        datetime.strptime(EPOCH.strftime(pattern), pattern)
    except (ValueError, re.error) as error:
        raise ValueError(f"time_format {pattern!r} cannot be used: {error}") from None


@lru_cache(maxsize=1024)
def parse_date(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace("/", "-", 2))
    with suppress(ValueError):
        return datetime.strptime(text, _WEB_LOG)
    # Read with opposite assumptions, a date that leaves nothing open comes out the same.
    year_is_first = re.match(r"\d{4}", text) is not None
    one = _guess_date(text, datetime(2000, 1, 1), day_first=False)
    other = _guess_date(text, datetime(2004, 3, 3), day_first=not year_is_first)
    if one == other and str(one.year) in text:
        return one
    if one != _guess_date(text, datetime(2004, 3, 3), day_first=False):
        raise RowError(
            f"the time {quote(text)} lacks a year, month or day; if another column has it, set the"
            f' source\'s time = ["date column", "time column"], or else {_PATTERN_FIX}'
        )
    raise AmbiguousRow(
        f"the order of day, month and year in the time {quote(text)} is unclear; {_fix_for(text)}"
    )


def _fix_for(text: str) -> str:
    """Names the usual patterns that fit, so that the right one can be copied."""
    fitting = []
    clocks = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
    for order, year, mark, clock in product(("dm", "md"), "Yy", "/.-", clocks):
        pattern = mark.join(f"%{part}" for part in order + year) + clock
        with suppress(ValueError):
            datetime.strptime(text, pattern)
            fitting.append(f'"{pattern}"')
    return f"set the source's time_format to {' or '.join(fitting)}" if fitting else _PATTERN_FIX


def _guess_date(text: str, default: datetime, day_first: bool) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise RowError(
                f"the time {quote(text)} has a zone's name, not an offset such as +02:00"
            )
        return None if offset is None else timezone(timedelta(seconds=offset))

    # dateutil would take GMT+2 as POSIX does: two hours behind.
    plain = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
    with suppress(ValueError, ArithmeticError):
        if len(plain) < 100:
            return parser.parse(plain, default=default, dayfirst=day_first, tzinfos=zone)
    raise RowError(f"cannot read the time {quote(text)}; if it is meant so, {_PATTERN_FIX}")

"""Dates as people write them. What one leaves open is settled by the others of its source."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import product
from typing import Any

from ...runtime.errors import suggest
from ..formats.problems import AmbiguousRow, RowError, quote
from .years import LEAP_DAY, latest_year, years_on

UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
SPREADSHEET = "spreadsheet"

_DAY_ZERO = datetime(1899, 12, 30)
_LEAP_YEAR = 2000
_WEB_LOG = "%d/%b/%Y:%H:%M:%S %z"
_PATTERN_FIX = 'set the source\'s time_format, such as "%d/%m/%Y %H:%M:%S"'
_IN_FIGURES = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?:,? +|T|$)(.*)", re.ASCII)
_DOTTED_CLOCK = re.compile(r"(?<=\d[ T])\d\d?\.\d\d(?:\.\d\d)?(?!\d)")
_WITHOUT_YEAR = re.compile(r"[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?:\.\d+)?")


class Dates:
    """Reads the dates of one source, by a `strptime` pattern or without."""

    survey: Callable[[], Iterable[Any]] | None = None
    """Gives all the times of a finite source. Without it, only earlier dates settle a later."""

    def __init__(self, pattern: str | None, zone: tzinfo, year: int | None = None) -> None:
        self._pattern, self._zone, self._year = pattern, zone, year
        self._is_yearless = pattern is not None and _lacks_year(pattern)
        self._is_surveyed = False
        self._orders: set[str] = set()
        self._years_on: dict[tuple[int, int], int] = {}
        """For each day that came with no year, how many years it is after the first."""
        self._before: tuple[int, int] | None = None
        self._days_twice = False

    def read(self, text: str) -> datetime:
        """With an offset only if the text gives one, or names one of the zone's."""
        plain, name = self._without_name(text)
        try:
            moment = self._read(plain)
        except ValueError, OverflowError:
            raise RowError(
                f"the time {quote(text)} does not fit the time_format {self._pattern!r}"
                if self._pattern
                else f"cannot read the time {quote(text)}; if it is meant so, {_PATTERN_FIX}"
            ) from None
        if name is None or moment.tzinfo:
            return moment
        return moment.replace(tzinfo=timezone(_offset(self._zone, name, moment)))

    def lacks_year(self, text: str) -> bool:
        return self._is_yearless if self._pattern else bool(_WITHOUT_YEAR.fullmatch(text))

    def _without_name(self, text: str) -> tuple[str, str | None]:
        if self._zone is UTC if self._pattern is None else "%Z" not in self._pattern:
            return text, None
        if not (found := _names(self._zone).search(text)):
            return text, None
        before, after = text[: found.start()], text[found.end() :]
        if self._pattern:
            return f"{before}UTC{after}", found[0]
        if after.startswith(("+", "-")):
            return text, None
        return before.rstrip(" (") + after.lstrip(")"), found[0]

    def _read(self, text: str) -> datetime:
        if self._pattern == SPREADSHEET:  # Days, which spreadsheets keep to the millisecond.
            if (serial := float(text.replace(",", "."))) < 1:
                raise RowError(f"the time {quote(text)} is a time of day, with no date")
            return _DAY_ZERO + timedelta(milliseconds=round(serial * 86_400_000))
        if (moment := self._yearless(text)) is not None:
            return moment.replace(year=self._year_of(moment.month, moment.day))
        if self._pattern:
            return datetime.strptime(text, self._pattern)
        if not (found := _IN_FIGURES.fullmatch(text)):
            return _parse(text)
        if self.survey is None:
            self._note(text)
        days_by_order = _readings(*found.group(1, 3, 4))
        if not (days := set(days_by_order.values())):
            raise ValueError
        day = days.pop() if len(days) == 1 else self._settle(text, days_by_order)
        return _parse(f"{day} {found[5]}".rstrip())

    def _yearless(self, text: str) -> datetime | None:
        if not self.lacks_year(text):
            return None
        text = f"{_LEAP_YEAR} {text}"
        return datetime.strptime(text, f"%Y {self._pattern}") if self._pattern else _parse(text)

    def _settle(self, text: str, days_by_order: dict[str, str]) -> str:
        self._take_survey()
        is_customary = re.match(r"\d+\.\d+\.\d{4}", text) is not None
        orders = self._orders or ({"dmy"} if is_customary else set())
        if len(orders) == 1 and (day := days_by_order.get(min(orders))):
            return day
        mixed = ", as the source has dates in both orders" if len(orders) > 1 else ""
        raise AmbiguousRow(
            f"the order of day, month and year in the time {quote(text)} is unclear{mixed};"
            f" {_fix_for(text)}"
        )

    def _year_of(self, month: int, day: int) -> int:
        self._take_survey()
        if self.survey is None:
            self._count(month, day)
        if self._year is None and (self.survey is None or LEAP_DAY not in self._years_on):
            return latest_year(month, day)
        if self._days_twice and self.survey is not None:
            raise AmbiguousRow(
                "the times have no year, and are too far out of order, or span too long,"
                " for it to be counted on; give them their years"
            )
        first = self._year or latest_year(*LEAP_DAY) - self._years_on[LEAP_DAY]
        return first + self._years_on.get((month, day), 0)

    def _take_survey(self) -> None:
        if self.survey is not None and not self._is_surveyed:
            for stamp in self.survey():
                with suppress(ValueError, RowError):
                    self._note(self._without_name(str(stamp).strip())[0])
            self._is_surveyed = True

    def _note(self, text: str) -> None:
        if (moment := self._yearless(text)) is not None:
            self._count(moment.month, moment.day)
        elif found := _IN_FIGURES.match(text):
            orders = _readings(*found.group(1, 3, 4))
            self._orders.update(orders if len(orders) == 1 else ())

    def _count(self, month: int, day: int) -> None:
        before = self._before or (month, day)
        count = self._years_on.get(before, 0) + years_on(before[0], month)
        self._days_twice |= self._years_on.get((month, day), count) != count
        self._before, self._years_on[month, day] = (month, day), count


def _lacks_year(pattern: str) -> bool:
    return "%" in pattern and not _has(pattern, "YyGcxFD")


def check_pattern(pattern: str, year: int | None = None) -> None:
    """Raises ValueError for one that cannot be used, or that would make up a part of the time."""
    if "%" not in pattern:
        raise ValueError(
            f'time_format is a pattern such as "%d/%m/%Y %H:%M" or a unit, not {pattern!r}'
            + suggest(pattern, [*UNITS, SPREADSHEET])
        )
    if ("%I" in pattern) != ("%p" in pattern):  # strptime would take the afternoon for the morning
        raise ValueError(
            f"time_format {pattern!r} needs %I and %p for hours with AM or PM, or else %H alone"
        )
    whole = f"%Y {pattern}" if _lacks_year(pattern) else pattern
    try:
        datetime.strptime(datetime(_LEAP_YEAR, 1, 1, tzinfo=UTC).strftime(whole), whole)
    except (ValueError, re.error) as error:
        raise ValueError(f"time_format {pattern!r} cannot be used: {error}") from None
    if _lacks_year(pattern) and year is None and not _has(pattern, "mbBhj"):
        raise ValueError(
            f"time_format {pattern!r} has no year or month; if another column has the date, set"
            ' time = ["date column", "time column"], or set year to put the times in its January'
        )


def _has(pattern: str, directives: str) -> bool:
    return not set(directives).isdisjoint(re.findall(r"%[-_0^#EO]*(.)", pattern))


@lru_cache(maxsize=1024)
def _readings(first: str, second: str, last: str) -> dict[str, str]:
    """The days that the figures can be, in ISO 8601, by their order."""
    found = {}
    for order in ("dmy", "mdy", "ymd"):
        parts = dict(zip(order, (first, second, last), strict=True))
        with suppress(ValueError):
            pattern = "%d %m %Y" if len(parts["y"]) == 4 else "%d %m %y"
            day = datetime.strptime("{d} {m} {y}".format_map(parts), pattern)
            found[order] = day.date().isoformat()
    return found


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


@lru_cache(maxsize=1024)
def _parse(text: str) -> datetime:
    # Both parsers would take 10.30 for ten o'clock.
    text = _DOTTED_CLOCK.sub(lambda clock: clock[0].replace(".", ":"), text)
    with suppress(ValueError):
        return datetime.fromisoformat(text.replace("/", "-", 2))
    with suppress(ValueError):
        return datetime.strptime(text, _WEB_LOG)
    # Read with opposite assumptions, a date that leaves nothing open comes out the same.
    year_is_first = re.match(r"\d{4}", text) is not None
    one = _guess(text, datetime(2000, 1, 1), day_first=False)
    other = _guess(text, datetime(2004, 3, 3), day_first=not year_is_first)
    if one == other and str(one.year) in text:
        return one
    if one != _guess(text, datetime(2004, 3, 3), day_first=False):
        raise RowError(
            f"the time {quote(text)} lacks a year, month or day; if another column has it, set the"
            f' source\'s time = ["date column", "time column"], or else {_PATTERN_FIX}'
        )
    raise AmbiguousRow(
        f"the order of day, month and year in the time {quote(text)} is unclear; {_PATTERN_FIX}"
    )


def _guess(text: str, default: datetime, day_first: bool) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise RowError(
                f"the time {quote(text)} names a zone; set the source's zone to one that has"
                f' {name}, such as "Europe/Berlin" for CET'
            )
        return None if offset is None else timezone(timedelta(seconds=offset))

    # dateutil would take GMT+2 as POSIX does: two hours behind.
    plain = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
    if len(plain) < 100:
        with suppress(ArithmeticError):
            return parser.parse(plain, default=default, dayfirst=day_first, tzinfos=zone)
    raise ValueError


@lru_cache(maxsize=256)
def _names(zone: tzinfo) -> re.Pattern[str]:
    """Finds the abbreviations that the zone has had."""
    names = {zone.tzname(datetime(y, m, 1)) or "" for y in range(1970, 2040) for m in (1, 7)}
    either = "|".join(filter(str.isalpha, {*names, "UTC", "GMT"}))
    return re.compile(rf"(?<![A-Za-z])(?:{either})\b")


def _offset(zone: tzinfo, name: str, moment: datetime) -> timedelta:
    """What the name stood for at that time. Some writers keep the winter's name all year."""
    for days, fold in product((0, -1, 1, -120, 120, -240, 240), (0, 1)):
        with suppress(OverflowError):
            near = (moment + timedelta(days)).replace(fold=fold)
            if zone.tzname(near) == name:
                return zone.utcoffset(near) or timedelta()
    if name in ("UTC", "GMT"):
        return timedelta()
    raise RowError(f"{zone} had no {name} in {moment.year}")

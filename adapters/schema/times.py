"""Finding the time of a row, and turning it into seconds since 1970 UTC."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec

from ..formats.problems import AmbiguousRow, RowError, Unreadable, quote
from ..settings import SourceSettings
from .dated import EPOCH, SECONDS_LIMIT, iso_moments, seconds_of
from .dates import SPREADSHEET, UNITS, Dates, check_pattern
from .local_times import LocalTimes
from .numbers import Numbers

_DATES_AS_NUMBERS = {
    SPREADSHEET: re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}([.,]\d+)?"),  # About 1998 to 2050.
    "%Y%m%d": re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"),
}


class TimeReader:
    """Reads the times of one source. Settings that cannot be used raise ValueError."""

    def __init__(self, settings: SourceSettings, numbers: Numbers | None = None) -> None:
        form = settings.time_format
        self._may_be_dates = form is None and numbers is not None
        self._numbers = numbers
        self._unit = UNITS.get(form or "", 1)
        self._pattern = None if form in UNITS else form
        self._zone = UTC if settings.zone is None else find_zone(settings.zone)
        self._local = LocalTimes(settings, self._zone)
        self.dates = Dates(self._pattern, self._zone, settings.year)
        if self._pattern is not None and form != SPREADSHEET:
            check_pattern(self._pattern, settings.year)

    def check(self, place: str, sample: Sequence[Any]) -> None:
        """Refuse a source none of whose first times can be read."""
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
        return self.dates.read(text)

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

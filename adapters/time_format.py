"""The plug-in that formats and parses times, in any zone but never the machine's."""

import re
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, get_args

import msgspec

from ..runtime.errors import suggest
from ..runtime.plugins import Plugin
from .formats.problems import RowError
from .schema.dated import EPOCH
from .schema.dates import Dates, check_pattern
from .schema.times import find_zone

Choice = Literal["error", "earlier", "later"]

_DIRECTIVE = re.compile("%.")

_zone = lru_cache(maxsize=256)(find_zone)
_check = lru_cache(maxsize=256)(check_pattern)


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    zone: str = "UTC"
    pattern: str | None = None
    ambiguous: Choice = "error"

    def __post_init__(self) -> None:
        _zone(self.zone)
        if self.pattern is not None and "%" not in self.pattern:
            raise ValueError(f'a pattern is like "%d/%m/%Y %H:%M", not {self.pattern!r}')


class TimeFormat(Plugin):
    """An argument that is left out takes its value from the config. Mistakes raise ValueError."""

    Settings = Settings

    def local(self, time: float, zone: str | None = None) -> datetime:
        """`time`, in seconds since 1970 UTC, as the calendar and clocks of `zone` have it."""
        return _local(time, zone or self.settings.zone)

    def format(self, time: float, pattern: str | None = None, zone: str | None = None) -> str:
        """With a `strftime` pattern, or else as ISO 8601."""
        return formatted(time, pattern or self.settings.pattern, zone or self.settings.zone)

    def parse(
        self,
        text: str,
        pattern: str | None = None,
        zone: str | None = None,
        ambiguous: Choice | None = None,
    ) -> float:
        """Seconds since 1970 UTC. `zone` applies if the text has no offset.

        `ambiguous` picks between the two readings of a time that a change of the clocks skipped
        or repeated.
        """
        choice = ambiguous or self.settings.ambiguous
        if choice not in get_args(Choice):
            raise ValueError(f"ambiguous cannot be {choice!r}{suggest(choice, get_args(Choice))}")
        place = _zone(zone or self.settings.zone)
        moment = _moment(text.strip(), pattern or self.settings.pattern, place)
        if moment.tzinfo is not None:
            return moment.timestamp()
        first, second = (moment.replace(tzinfo=place, fold=fold).timestamp() for fold in (0, 1))
        if first != second and choice == "error":
            raise ValueError(
                f"{text!r} {'happens twice' if first < second else 'does not exist'} in {place},"
                ' where the clocks change then; give an offset, or ambiguous="earlier" or "later"'
            )
        return max(first, second) if choice == "later" else min(first, second)


def formatted(time: float, pattern: str | None, zone: str) -> str:
    moment = _local(time, zone)
    if pattern is None:
        return moment.isoformat()
    # The C library would work out %s in the machine's zone.
    whole = str(int(time // 1))
    return moment.strftime(_DIRECTIVE.sub(lambda m: whole if m[0] == "%s" else m[0], pattern))


def _local(time: float, zone: str) -> datetime:
    try:
        return (EPOCH + timedelta(seconds=time)).astimezone(_zone(zone))
    except OverflowError:
        raise ValueError(f"the time {time!r} is not within the years 1 to 9999") from None


def _moment(text: str, pattern: str | None, zone: tzinfo) -> datetime:
    dates = Dates(pattern, zone)
    if dates.lacks_year(text):  # The latest year would differ when the input is replayed.
        raise ValueError(f"{text!r} is not a whole date, as it is read with no year")
    if pattern is not None:
        _check(pattern)
    try:
        return dates.read(text)
    except RowError:
        raise ValueError(
            f"{text!r} does not match the pattern {pattern!r}"
            if pattern
            else f"{text!r} is not a whole date that can be read in only one way;"
            ' give a pattern such as "%d/%m/%Y %H:%M"'
        ) from None

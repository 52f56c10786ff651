"""Finding the time of each row as it is written: where the source says, or under a usual name."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from ..formats.reader import Reader
from ..formats.rows import Parsed, Row, Table
from ..settings import SourceSettings
from .columns import Column, near_key
from .fields import as_texts

FIRST_NAMES = ("time", "timestamp", "time:timestamp")
"""Those that version 0.1.0 knew, by which a file that it had partly taken was sorted."""
USUAL_NAMES = (*FIRST_NAMES, "@timestamp", "ts", "_time", "@t", "event_time", "datetime")

_TIME_WORD = re.compile(
    r"(?i:time|date|stamp|epoch)|[a-z](At|Ts)\b"
    r"|(?<![A-Za-z])(?i:at|ts|t|on|when|created|day)(?![a-z])"
)
_CLOCK = r"\d\d?:\d\d"
_DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ]\d{2,4})(?![.\d])"
_MOMENT = re.compile(rf"{_DATE}[T ,:]+{_CLOCK}[\d:.,+ APMZ-]*$").match
_DATE_OR_COUNT = re.compile(
    rf"{_DATE}|[A-Z][a-z]{{2}}\b.*{_CLOCK}|[12]\d{{9}}(?:\d{{3}})*(?:\.\d+)?$"
).match


def stated_names(settings: SourceSettings) -> list[str]:
    time = settings.time
    return [time] if isinstance(time, str) else time if isinstance(time, list) else []


class Stamps:
    def __init__(
        self, reader: Reader, column: Callable[[str], Column], usual: Sequence[str]
    ) -> None:
        settings = reader.source.settings
        self.stated = list(map(column, stated_names(settings)))
        names = () if settings.time is False else (*reader.own_times, *usual, *reader.last_times)
        self._usual = tuple(name for name in names if "/" not in name)
        self._paths = [Column(name) for name in names if "/" in name]
        self._are_typed = reader.has_types
        self.found: Column | None = None
        """The usual name that the first row with a time had. Other rows may have another."""

    @property
    def columns(self) -> list[Column]:
        return self.stated or ([self.found] if self.found else [])

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.columns]

    def of(self, rows: Parsed) -> Sequence[Any]:
        """None, or empty text, for a row that has none."""
        if isinstance(rows, Table) and not self.stated:
            key = usual_key(self._usual, rows.names)
            return rows.columns[rows.names.index(key)] if key else [None] * len(rows)
        columns = [each.values(rows) for each in self.stated] or [self._under_usual_names(rows)]  # type: ignore[arg-type]
        if not (self._are_typed or isinstance(rows, Table)):
            columns = [as_texts("the time", each) for each in columns]
        if len(columns) == 1:
            return columns[0]
        parts = (["" if p is None else str(p).strip() for p in row] for row in zip(*columns))  # noqa: B905
        return [" ".join(each) if all(each) else None for each in parts]

    def _under_usual_names(self, rows: list[Row]) -> Sequence[Any]:
        if self.found is None:
            if self._paths or _has_usual(self._usual, frozenset().union(*rows)):
                self.found = next(filter(None, map(self._column_in, rows)), None)
            if self.found is None:
                return [None] * len(rows)
        values = self.found.values(rows)
        if None not in values:
            return values
        return [self._other(row) if each is None else each for each, row in zip(values, rows)]  # noqa: B905

    def _other(self, row: Row) -> Any:
        return column.values([row])[0] if (column := self._column_in(row)) else None

    def _column_in(self, row: Row) -> Column | None:
        if key := usual_key(self._usual, tuple(row)):
            return _column(key)
        return next((path for path in self._paths if path.values([row]) != [None]), None)


_column = lru_cache(maxsize=256)(Column)


@lru_cache(maxsize=4096)
def usual_key(names: tuple[str, ...], keys: tuple[str, ...]) -> str | None:
    return next(filter(None, (near_key(name, keys) for name in names)), None)


@lru_cache(maxsize=256)
def _has_usual(names: tuple[str, ...], keys: frozenset[str]) -> bool:
    return any(usual_key(names, (key,)) for key in keys)


def likely_time(rows: list[Row]) -> str | None:
    """The name of a column that looks like a time, in rows that have none under a usual name."""
    columns: dict[str, list[str]] = {}
    for row in rows:
        for name, text in _leaves(row, "", 3):
            columns.setdefault(name, []).append(text)
    for name, texts in columns.items():
        fits = _DATE_OR_COUNT if _TIME_WORD.search(name) else _MOMENT
        if 2 * sum(map(bool, map(fits, texts))) > len(rows):
            return name
    return None


def _leaves(row: Row, above: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in row.items():
        if type(value) is not dict:
            yield f"{above}{key}", "" if type(value) is list else str(value).strip()
        elif depth:
            yield from _leaves(value, f"{above}{key}.", depth - 1)

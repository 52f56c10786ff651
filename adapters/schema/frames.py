"""Events from what a program has at hand: events, dicts, or the rows of a pandas DataFrame."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ...runtime.events import UNTIMED, Event, EventTypes
from ...runtime.scalars import all_native
from ..formats.problems import RowError
from .binding import Binding
from .columns import Column
from .dated import SECONDS_LIMIT
from .fields import TypedField
from .stamps import USUAL_NAMES, usual_key

_AT_ONCE = 2000


class _NoFit(ValueError):
    pass


def batches_of(given: Any, kind: type[Event] | None) -> Iterator[list[Event]]:
    """Raises TypeError or ValueError at the first batch that holds a row that is no event."""
    if isinstance(given, Event | Mapping | str) or not isinstance(given, Iterable):
        given = [given]
    # What a generator gives next may be long in coming, so it is not waited for.
    size = _AT_ONCE if isinstance(given, Sized) else 1
    items = _rows(given) if hasattr(given, "iloc") and hasattr(given, "columns") else iter(given)
    batch: list[Any]
    while batch := all_native(list(islice(items, size))):
        is_ready = all(issubclass(each, Event) for each in set(map(type, batch)))
        events = batch if is_ready else _events(batch, kind)
        if not set(map(type, map(attrgetter("time"), events))) <= {float, int}:
            events = [replace(event, time=_seconds(event.time)) for event in events]
        yield events


def _rows(frame: Any) -> Iterator[dict[str, Any]]:
    if frame.index.dtype.kind == "M" and not _time_column(tuple(frame.columns)):
        frame = frame.rename_axis("time").reset_index()
    names = list(frame.columns)
    for start in range(0, len(frame), 10 * _AT_ONCE):
        part = frame.iloc[start : start + 10 * _AT_ONCE]
        columns = [
            each.astype(object).where(each.notna(), None).tolist() for _, each in part.items()
        ]
        yield from (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _events(rows: list[Any], kind: type[Event] | None) -> list[Event]:
    if set(map(type, rows)) == {dict}:
        try:
            return _converted(kind, rows) if kind else _of_their_types(rows)
        except (TypeError, ValueError) as error:  # found again below, with its row
            if isinstance(error, _NoFit):
                raise
    return [row if isinstance(row, Event) else _event(row, kind) for row in rows]


def _of_their_types(rows: list[dict[str, Any]]) -> list[Event]:
    by_type: dict[Any, list[dict[str, Any]]] = {}
    for row in rows:
        by_type.setdefault(row.get("type"), []).append(row)
    events = {name: iter(_converted(_class_of(own[0]), own)) for name, own in by_type.items()}
    return [next(events[row.get("type")]) for row in rows]


def _class_of(row: Mapping[str, Any]) -> type[Event]:
    if (kind := EventTypes().find(str(row.get("type")))) is None:
        raise TypeError(f'{row!r} has no "type" that names a class; give send() event=Class')
    return kind


def _event(row: Any, kind: type[Event] | None) -> Event:
    if not isinstance(row, Mapping):
        raise TypeError(f"send() takes events, dicts or a DataFrame, not {row!r}")
    kind = kind or _class_of(row)
    try:
        return _converted(kind, [row])[0]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{row!r} is not a {kind.__name__}: {error}") from None


def _converted(kind: type[Event], given: Iterable[Mapping[str, Any]]) -> list[Event]:
    rows, binding = [row if type(row) is dict else dict(row) for row in given], _binding(kind)
    times = [_seconds(row[key]) if (key := _time_column(tuple(row))) else UNTIMED for row in rows]
    try:
        columns = binding.columns(rows)
    except RowError as error:
        raise ValueError(str(error)) from None
    for field in binding.fields:
        # One row shows nothing of the next.
        if field.column.is_path and not field.column.fits(rows) and len(rows) > 1:
            raise _NoFit(f"the path {field.name!r} of {kind.__name__} fits none of the rows")
    return binding.events(columns, times)


@cache
def _binding(kind: type[Event]) -> Binding:
    return Binding(kind, lambda field: TypedField(field, Column(field.encode_name), strict=False))


@lru_cache(maxsize=256)
def _time_column(columns: tuple[Any, ...]) -> str | None:
    return usual_key(USUAL_NAMES, tuple(name for name in columns if isinstance(name, str)))


def _seconds(time: Any) -> float:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if time != UNTIMED and not abs(float(time)) < SECONDS_LIMIT:
        raise ValueError(f"the time {time!r} is out of range; give seconds, or a datetime")
    return float(time)

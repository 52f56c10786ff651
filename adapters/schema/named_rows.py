"""Events from rows that are dicts of text, as those of XML and XES are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import inspect

from ...runtime.documents import TEXT, text_of
from ...runtime.errors import suggest
from ...runtime.events import Event, Failure
from ...runtime.paths import own_text
from ..files.content import Content
from ..formats.problems import AmbiguousRow, RowError, Unreadable, quote
from .cells import ColumnReader, alternatives, constructor
from .kinds import Chooser, Columns, Label, data_fields
from .lookup import Lookup, Row
from .mapping import mapping_of
from .numbers import Numbers
from .rows import Rows, first_rows
from .times import USUAL_NAMES, TimeReader

_SEVERAL = (inspect.CollectionType, inspect.TupleType)
_NAMED_PARTS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)


class NamedRowReader:
    """A format gives `cut`, `decode` and `text`. They must work before this constructor runs."""

    usual_times: Sequence[str] = USUAL_NAMES
    usual_types: Sequence[str] = ("type",)
    starts_at_any_line = False

    def __init__(
        self, content: Content, end: int, chooser: Chooser, lookup: Lookup, numbers: Numbers
    ) -> None:
        self.content, self.end, self.chooser = content, end, chooser
        settings = content.settings
        self._lookup, self._numbers = lookup, numbers
        self.clock = TimeReader(settings, numbers)
        self._builder = cache(self._make_builder)
        self._type_names = [settings.type_field] if settings.type_field else self.usual_types
        self._usual_times = () if settings.time is False else self.usual_times
        bound = [field.encode_name for kind in chooser.candidates for field in data_fields(kind)]
        self._mapping = mapping_of(content, lookup, numbers)
        try:
            self._bound_paths = list(filter(lookup.path, dict.fromkeys(bound)))
            for name in (*self._type_names, *self.clock.names):
                lookup.path(name)
        except ValueError as error:
            raise Unreadable(content.name, str(error)) from None
        self.timed = settings.time is not False
        self._check_first_rows()

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        raise NotImplementedError

    def decode(self, raw: Any) -> list[Row]:
        raise NotImplementedError

    def text(self, raw: Any) -> str | bytes:
        raise NotImplementedError

    def parse(self, raw: Any) -> list[Row]:
        rows = self.decode(raw)
        return self._mapping.apply(rows) if self._mapping else rows

    def labels(self, rows: list[Row]) -> list[Label]:
        names, choose = self.type_names(rows), self.chooser.choose
        if (self.chooser.trusts_names and all(names)) or not self.chooser.candidates:
            labels = {name: choose(name, ()) for name in set(names)}
            return [labels[name] for name in names]
        return list(map(choose, names, map(self.columns, rows)))

    def type_names(self, rows: list[Row]) -> list[str | None]:
        return _single("the type", self._first_of(self._type_names, rows))

    def columns(self, row: Row) -> Columns:
        """The names that a class's fields can be bound to."""
        if not self._bound_paths:
            return tuple(row)
        value = self._lookup.value
        return (*row, *(name for name in self._bound_paths if value(name, row) is not None))

    def times(self, rows: list[Row]) -> list[float]:
        stamps = self.stamps(rows)
        if self.timed:
            return self.clock.seconds(stamps)
        if any(stamps):
            raise AmbiguousRow(
                "this event has a time, but the first ones have none;"
                ' set the source\'s time = "name", or time = false'
            )
        return [self.content.untimed_at] * len(rows)

    def events(
        self, kind: type[Event], raw: Any, rows: list[Row], times: list[float]
    ) -> list[Event]:
        make, fields = self._builder(kind)
        columns = [field.read(self._lookup.column(field.name, rows)) for field in fields]
        return make(times, *columns)

    def fields(self, rows: list[Row]) -> list[Row]:
        return rows

    def _first_of(self, names: Sequence[str], rows: list[Row]) -> list[Any]:
        """For each row, its value under the first of the names that it has."""
        for name in names:
            if name in rows[0]:
                with suppress(KeyError):
                    return list(map(itemgetter(name), rows))
        values: list[Any] = [None] * len(rows)
        for name in names:
            if None not in values:
                break
            values = [
                self._lookup.value(name, row) if value is None else value
                for value, row in zip(values, rows, strict=True)
            ]
        return values

    def stamps(self, rows: list[Row]) -> list[Any]:
        names = self.clock.names
        if len(names) < 2:
            return _single("the time", self._first_of(names or self._usual_times, rows))
        parts = [_single("the time", self._lookup.column(name, rows)) for name in names]
        return [" ".join(map(str, each)) if all(each) else "" for each in zip(*parts, strict=True)]

    def _make_builder(self, kind: type[Event]) -> tuple[Callable[..., list[Event]], list[_Field]]:
        fields = data_fields(kind)
        readers = [_Field(field, self._numbers, self.clock) for field in fields]
        return constructor(kind, [field.name for field in fields]), readers

    def _check_first_rows(self) -> None:
        line, sample = first_rows(self)
        self.has_sample = bool(sample)
        if not sample:
            return
        place, settings = f"{self.content.name}:{line}", self.content.settings
        keys = list(dict.fromkeys(key for row in sample for key in row))
        stated = dict.fromkeys(self.clock.names, "time")
        stated |= {settings.type_field: "type"} if settings.type_field else {}
        for name, what in stated.items():
            if all(value is None for value in self._lookup.column(name, sample)):
                raise Unreadable(place, f"no {name!r} for the {what}{suggest(name, keys)}")
        stamps, named, errors = [], [], []
        for row in sample:
            try:
                stamps += self.stamps([row])
                named.append((self.type_names([row])[0], self.columns(row)))
            except RowError as error:
                errors.append(error)
        if len(errors) == len(sample) > 1:
            raise Unreadable(place, str(errors[0]))
        self.timed = self.timed and (any(stamp is not None for stamp in stamps) or not stamps)
        self.clock.check(place, self.clock.names, list(filter(None, stamps)))
        self.chooser.check(place, named)


class _Field:
    """Reads what the rows have under one name as the values of one field."""

    def __init__(
        self, field: msgspec.structs.FieldInfo, numbers: Numbers, clock: TimeReader
    ) -> None:
        self.name, self._type = field.encode_name, field.type
        self._number_class = field.type if field.type in (int, float) else None
        self._info = inspect.type_info(field.type)
        self._cells = ColumnReader(field, numbers, clock, noun="field")
        kinds = alternatives(self._info)
        self._is_several = any(isinstance(kind, _SEVERAL) for kind in kinds)
        self._is_any = any(isinstance(kind, inspect.AnyType) for kind in kinds)
        self._is_nested = self._is_several or any(
            isinstance(kind, (*_NAMED_PARTS, inspect.DictType)) for kind in kinds
        )

    def read(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if kinds == {self._number_class}:
            return values
        if not self._is_nested and kinds <= {str, type(None)}:
            if kinds == {str}:
                return self._cells.read_text(values)
            if self._cells.fill is not None:
                return self._cells.read_text([value or "" for value in values])
        return list(map(self._read_one, values))

    def _read_one(self, value: Any) -> Any:
        if value is None:
            if self._cells.fill is not None:
                return self._cells.fill()
            if not self._is_several:
                raise RowError(f"the field {self.name!r} is missing")
        if self._is_any:
            return value
        if not self._is_nested:
            return self._cells.read_text(_single(f"the field {self.name!r}", [value]))[0]
        if type(value) is str and value.startswith(("[", "{")):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(value, type=self._type)
        try:
            return msgspec.convert(_shaped(value, self._info), self._type, strict=False)
        except msgspec.ValidationError as error:
            raise RowError(f"the field {self.name!r} has {quote(value)}: {error}") from None


def _single(what: str, values: list[Any]) -> list[Any]:
    """The values as text or None. Raises RowError for one that is not a single value."""
    if (kinds := set(map(type, values))) <= {str, type(None)}:
        return values
    if kinds <= {int, float}:
        return list(map(str if kinds == {int} else text_of, values))
    texts = []
    for value in map(own_text, values):
        if type(value) is list:
            raise RowError(f"{what} matches {len(value)} nodes, and must match one")
        if type(value) is dict:
            if not all(key.startswith("@") for key in value):
                raise RowError(f"{what} holds other elements, not text")
            value = ""
        texts.append(None if value is None else text_of(value))
    return texts


def _shaped(value: Any, info: inspect.Type) -> Any:
    """XML cannot tell a list of one item from the item, nor an empty element from empty text."""
    for kind in alternatives(info):
        if isinstance(kind, _SEVERAL):
            items = [] if value is None else value if type(value) is list else [value]
            if isinstance(kind, inspect.TupleType):
                return items
            items = [_unwrapped(item, kind.item_type) for item in items]
            return [_shaped(item, kind.item_type) for item in items]
        if value is None or type(value) is list:
            continue
        parts = value if type(value) is dict else {TEXT: value} if value else {}
        if isinstance(kind, inspect.DictType):
            return {key: _shaped(part, kind.value_type) for key, part in parts.items()}
        if isinstance(kind, _NAMED_PARTS):
            shaped = dict(parts) if isinstance(kind, inspect.StructType) and kind.tag else {}
            for field in kind.fields:
                part = _PARTS.value(field.encode_name, parts)
                if part is not None or field.required:
                    shaped[field.encode_name] = _shaped(part, field.type)
            return shaped
        if isinstance(kind, inspect.AnyType):
            return value
    return own_text(value)


def _unwrapped(item: Any, info: inspect.Type) -> Any:
    """A list in a list is written as `item` elements."""
    is_list = any(isinstance(kind, _SEVERAL) for kind in alternatives(info))
    if is_list and (item == "" or (type(item) is dict and item.keys() == {"item"})):
        return item["item"] if item else []
    return item


_PARTS = Lookup()

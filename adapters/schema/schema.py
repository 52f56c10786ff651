"""From the rows of any format to packed events, many rows at a time."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from types import NoneType
from typing import Any

import msgspec

from ...runtime.events import Event, Failure, Record, wire_name
from ..formats.problems import AmbiguousRow, RowError, Unreadable, cause_of, quote, row_failure
from ..formats.reader import Reader, Wanted
from ..formats.rows import TICK, Parsed, Row, Rows, Table, XmlRow, as_dicts
from ..formats.values import with_floats
from ..settings import format_of, has_mapping
from .binding import Binding
from .blocks import pack_events, pack_ignored
from .columns import Column
from .dated import nanos_of
from .fields import Field, Spelling, TextField, TypedField, as_texts
from .kinds import Chooser, Columns, Label
from .mapping import RowMapping
from .numbers import Numbers
from .pages import Page, failed
from .records import inner_rows
from .stamps import USUAL_NAMES, Stamps
from .times import TimeReader

_PARTS = 16


class Schema:
    """How the rows of one source become events. Raises Unreadable for unusable settings."""

    timed = True
    untimed_at = 0.0
    """The time of a row that has none."""
    may_mix = False
    """Whether rows with and without a time may be mixed, as their times do not move the clock."""
    given: Mapping[str, Any] | None = None
    """Fields that came beside a message, such as the levels of its topic."""
    judge: Callable[[float], str | None] | None = None
    """What is wrong with a time, if it is too early or too late."""

    def __init__(
        self, reader: Reader, chooser: Chooser, usual: Sequence[str] = USUAL_NAMES
    ) -> None:
        self.reader, self.chooser = reader, chooser
        settings = self.settings = reader.source.settings
        self.numbers = Numbers(settings.decimal or reader.decimal, reader.delimiter)
        self.clock = TimeReader(settings, None if reader.has_types else self.numbers)
        self._is_xml, self._is_mapped = format_of(settings).name == "xml", has_mapping(settings)
        self._bindings: dict[type[Event], Binding] = {}
        self._wanted = Wanted()
        try:
            self.mapping = RowMapping(settings, self._column, self.numbers)
            self.stamps = Stamps(reader, self._column, usual)
            names = [settings.type_field] if settings.type_field else reader.usual_types
            self.type_columns = [self._column(name, not reader.has_types) for name in names]
            fields = [each for kind in chooser.candidates for each in self._fields_of(kind)]
        except ValueError as error:
            raise Unreadable(reader.source.name, str(error)) from None
        self._paths = list({f.name: f.column for f in fields if f.column.is_path}.values())
        names = [*(field.name for field in fields), *settings.rename, *self.stamps.names]
        self._used = {*names, *(step for name in names for step in re.split("[./]", name))}

    def spare_unused_keys(self) -> None:
        """Lets the format pass over what no field, type or time is read from."""
        fields = [field.column for each in self._bindings.values() for field in each.fields]
        columns = [*fields, *self.type_columns, *self.stamps.columns]
        is_known = self.stamps.columns and not any(each.xpath and each.is_path for each in columns)
        is_strict = any(kind.__struct_config__.forbid_unknown_fields for kind in self._bindings)
        sees_all = self._is_mapped or self.settings.records or self.chooser.takes_records
        if self.reader.has_types and self.timed and is_known and not (is_strict or sees_all):
            self._wanted = self._wanted._replace(names=frozenset(each.name for each in columns))

    def binding(self, kind: type[Event]) -> Binding:
        if kind not in self._bindings:
            binding = self._bindings[kind] = Binding(kind, self._field)
            digits = self._wanted.digits or any(field.needs_digits for field in binding.fields)
            is_sparing, self._wanted = self._wanted.names is not None, Wanted(None, digits)
            if is_sparing:
                self.spare_unused_keys()
        return self._bindings[kind]

    def encode(self, rows: Rows | Failure) -> Page:
        """Each row as an event or as a failure, with its line as its origin."""
        if isinstance(rows, Failure):
            return failed(self.censored(rows), rows.line or 0)
        count = len(rows.lines)
        try:
            return self._encode(rows, spares=True) if count else Page()
        except Unreadable:
            raise
        except Exception:  # An event's __post_init__ may raise anything.
            if count == 1:
                return self._encode_one(rows)
        page, step = Page(), -(-count // _PARTS)
        for at in range(0, count, step):
            page.extend(self.encode(rows.part(at, at + step)))
        return page

    def singles(self, rows: Rows) -> Iterator[Rows]:
        """Each row by itself, also those that are in a list."""
        for at in range(len(rows.lines)):
            one, inner = rows.part(at, at + 1), None
            with suppress(Exception):
                inner = self.inner(one, self.parsed(one))
            yield from [one] if inner is None else self.singles(inner)

    def parsed(self, rows: Rows, spares: bool = False) -> Parsed:
        if rows.parsed is None:
            return self.reader.parse(rows.raw, self._wanted if spares else self._whole)
        if rows.are_inner and set(map(type, rows.parsed)) - {dict, XmlRow}:
            raise RowError("this item of the list is not an object")
        return rows.parsed

    def inner(self, rows: Rows, parsed: Parsed) -> Rows | None:
        if rows.are_inner or not (self.settings.records or self.reader.has_types):
            return None
        return inner_rows(as_dicts(parsed), rows, self.settings.records, self._used)

    def mapped(self, rows: Parsed) -> Parsed:
        is_mapped = self._is_mapped or self.given
        return self.mapping.apply(as_dicts(rows), self.given) if is_mapped else rows

    def type_names(self, rows: Parsed) -> Sequence[str | None]:
        if self._is_xml and not self.settings.type_field and type(rows[0]) is XmlRow:  # type: ignore[index]
            return self._element_types(rows)  # type: ignore[arg-type]
        return self._stated_types(rows)

    def columns(self, row: Row) -> Columns:
        """The names that a class's fields can be bound to."""
        paths = (each.name for each in self._paths if each.values([row], ...)[0] is not ...)
        if self._is_xml:
            return (*row, *paths, *(key[1:] for key in row if key[0] == "@" and key[1:] not in row))
        return (*row, *paths) if self._paths else tuple(row)

    def text(self, one: Rows) -> str | bytes:
        """A row as the error table shows it."""
        if not self.settings.drop:
            return _as_json(one.raw[0]) if one.are_inner else self.reader.text(next(iter(one.raw)))
        with suppress(Exception):
            if self.inner(one, parsed := self.parsed(one)) is None:
                return _as_json(self.mapping.censored(as_dicts(parsed)[0]))
        return ""

    def censored(self, failure: Failure) -> Failure:
        """Where a row cannot be taken apart, what `drop` would remove cannot be found in it."""
        return msgspec.structs.replace(failure, text=None) if self.settings.drop else failure

    @property
    def _whole(self) -> Wanted:
        return Wanted(None, self._wanted.digits)

    def _fields_of(self, kind: type[Event]) -> list[Field]:
        """None for a class that msgspec cannot read, which may well never come as input."""
        with suppress(TypeError, NameError):
            return self.binding(kind).fields
        return []

    def _column(self, name: str, folds: bool = True) -> Column:
        namespaces = self.settings.namespaces if self._is_xml else None
        return Column(name, folds, namespaces, is_final=not self.reader.source.is_live)

    def _field(self, info: msgspec.structs.FieldInfo) -> Field:
        column = self._column(info.encode_name, folds=not self.reader.has_types)
        if self.reader.has_types:
            return TypedField(info, column, strict=True)
        return TextField(
            info, column, Spelling(self.numbers, self.clock.moment, self.reader.has_cells)
        )

    def _encode_one(self, one: Rows) -> Page:
        """With all its keys, which may have another name for its time, or show what is wrong."""
        source, [line] = self.reader.source, one.lines
        try:
            return self._encode(one, spares=False)
        except Unreadable:
            raise
        except Exception as error:
            if isinstance(error, AmbiguousRow) and not source.is_live:
                raise Unreadable(f"{source.name}:{line}", str(error)) from None
            return failed(row_failure(source.name, line, cause_of(error), self.text(one)), line)

    def _encode(self, rows: Rows, spares: bool) -> Page:
        wanted, parsed = self._wanted, self.parsed(rows, spares)
        if (inner := self.inner(rows, parsed)) is not None:
            return self.encode(inner)
        parsed = self.mapped(parsed)
        labels = self._labels(parsed)
        groups: dict[Label, list[int]] = {label: [] for label in dict.fromkeys(labels)}
        for label in groups:
            if not isinstance(label, str):
                with suppress(ValueError):  # It is met again with its rows.
                    self._fields_of(label)
        stamps = self.stamps.of(parsed)
        if self.may_mix and wanted.names and None in stamps:
            self._wanted = self._whole
        if self._wanted != wanted:  # A new class has other fields, or a row another time.
            return self._encode(rows, spares)
        times, nanos = self._times(stamps)
        if len(groups) == 1:
            return Page(times, list(rows.lines), self._records(labels[0], parsed, times), nanos)
        for index, label in enumerate(labels):
            groups[label].append(index)
        each = {}
        for label, indexes in groups.items():
            pick = itemgetter(*indexes) if indexes[1:] else partial(_only, indexes[0])
            own: Any = parsed.pick(pick) if isinstance(parsed, Table) else pick(parsed)
            each[label] = iter(self._records(label, own, pick(times)))
        return Page(times, list(rows.lines), list(map(next, map(each.__getitem__, labels))), nanos)

    def _labels(self, rows: Parsed) -> list[Label]:
        """One for each row, or one for all."""
        names, chooser = self.type_names(rows), self.chooser
        if isinstance(rows, Table):
            cells = {name: chooser.choose(name and name.strip(), rows.names) for name in set(names)}
            return list(map(cells.__getitem__, names))
        known = {name: TICK if name == TICK else chooser.named(name) for name in set(names)}
        if len(set(known.values())) == 1 and (label := known[names[0]]):
            return [label]
        labels: list[Any] = list(map(known.__getitem__, names))
        if None in known.values():
            labels = [
                chooser.choose(name, self.columns(row)) if label is None else label
                for label, name, row in zip(labels, names, rows, strict=True)
            ]
        if self._is_xml and "" in labels:
            return [at or getattr(row, "name", "") for at, row in zip(labels, rows, strict=True)]
        return labels

    def _element_types(self, rows: list[XmlRow]) -> Sequence[str | None]:
        """With no setting, an element that is named as a class is of that class."""
        classes = {name for name in {row.name for row in rows} if self.chooser.has_class(name)}
        others: list[Row] = [row for row in rows if row.name not in classes]
        stated = iter(self._stated_types(others) if others else ())
        return [row.name if row.name in classes else next(stated) for row in rows]

    def _stated_types(self, rows: Parsed) -> Sequence[str | None]:
        names: Sequence[Any] = [None] * len(rows)
        for at, column in enumerate(self.type_columns):
            if not at:
                names = column.values(rows)
            elif None in names:
                pairs = zip(names, column.values(rows), strict=True)
                names = [other if name is None else name for name, other in pairs]
        if isinstance(rows, Table) or (kinds := set(map(type, names))) <= {str, NoneType}:
            return names
        if not self.reader.has_types:
            return as_texts("the type", names)
        if self.chooser.trusts_names and not kinds <= {str, int, NoneType}:
            raise RowError(f"the type {quote(names[0])} is not a name")
        return [None if name is None else str(name) for name in names]

    def _times(self, stamps: Sequence[Any]) -> tuple[list[float], list[int]]:
        if self._wanted.digits:
            stamps = with_floats(list(stamps))
        if (self.may_mix or not self.timed) and (None in stamps or "" in stamps or not self.timed):
            given = [stamp for stamp in stamps if stamp not in (None, "")]
            if given and not self.may_mix:
                raise AmbiguousRow(
                    "this row has a time, but the first rows have none;"
                    ' set the source\'s time = "name", or time = false'
                )
            found = iter(self.clock.seconds(given) if given else ())
            return [self.untimed_at if at in (None, "") else next(found) for at in stamps], []
        times = self.clock.seconds(stamps)
        if self.judge and (cause := self.judge(min(times)) or self.judge(max(times))):
            raise RowError(cause)
        return times, nanos_of(stamps, times, self.settings.time_format)

    def _records(self, label: Label, rows: Parsed, times: Any) -> list[bytes]:
        if isinstance(label, str):
            if not self.chooser.takes_records or label == TICK:
                return [pack_ignored(label)] * len(rows)
            fields, name = self.reader.record_fields(as_dicts(rows)), label or wire_name(Record)
            pairs = zip(map(with_floats, fields) if self._wanted.digits else fields, times)  # noqa: B905
            return pack_events(Record, [Record(name, row, time=time) for row, time in pairs])
        try:
            binding, named = self.binding(label), self.reader.named(label, rows)
            if label.__struct_config__.forbid_unknown_fields and self.reader.has_types:
                self._refuse_unknown_keys(label, as_dicts(named))
            has_decimals = self._wanted.digits and named is rows
            return binding.records(binding.columns(named, has_decimals), times)
        except Exception:
            if len(rows) > 1:
                raise
            if not self.chooser.types.is_heard(label):
                return [pack_ignored(wire_name(label))]
            if not isinstance(rows, Table):  # It may say better what a row with no type lacks.
                self.chooser.choose(self.type_names(rows)[0], self.columns(rows[0]))
            raise

    def _refuse_unknown_keys(self, kind: type[Event], rows: list[Row]) -> None:
        known = {*kind.__struct_encode_fields__, kind.__struct_config__.tag_field, *self._used}
        if unknown := set().union(*rows) - known - {*self.stamps.names, self.chooser.type_column}:
            raise RowError(f"Object contains unknown field `{min(unknown)}`")


def _only(at: int, items: Sequence[Any]) -> list[Any]:
    return [items[at]]


def _as_json(row: Any) -> bytes:
    return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(row)

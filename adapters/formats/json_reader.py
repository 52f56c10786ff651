"""Rows from JSON Lines, or from JSON that is one array or is indented."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import Any

import msgspec

from ...runtime.errors import suggest
from ...runtime.events import Event, Failure
from ..files.content import LINE_LIMIT, PIECE, Content
from ..schema.kinds import Chooser, Label
from ..schema.lookup import Lookup
from ..schema.mapping import mapping_of
from ..schema.numbers import Numbers
from ..schema.rows import Rows, first_rows
from ..schema.spelling import check_spelling
from ..schema.times import TimeReader
from .problems import NOT_UTF8, AmbiguousRow, RowError, Unreadable, cause_of, quote

Row = dict[str, Any]

_decode_row = msgspec.json.Decoder(Row).decode
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")


class JsonReader:
    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        self.content = content
        self.chooser = chooser
        self.end = end
        self.starts_at_any_line = content.is_json_lines
        self.clock = TimeReader(content.settings)
        self._mapping = mapping_of(content, Lookup(), Numbers(content.settings.decimal))
        line, sample = first_rows(self)
        place = f"{content.name}:{line}"
        keys = list(dict.fromkeys(key for row in sample for key in row))
        found = (self.clock.find_columns(row) for row in sample)
        self._time_keys = next(filter(None, found), [])
        self.timed = bool(self._time_keys) or (not sample and content.settings.time is not False)
        if sample:
            stamps = [self._stamp(row) for row in sample] if self.timed else []
            self.clock.check(place, keys, [stamp for stamp in stamps if stamp is not None])
            if (key := content.settings.type_field) and key not in keys:
                raise Unreadable(place, f"no key {key!r} for the type{suggest(key, keys)}")
        names = [row.get(chooser.type_column) for row in sample]
        named = [None if name is None else str(name) for name in names]
        chooser.check(place, list(zip(named, map(tuple, sample), strict=True)))
        if not content.is_live:
            check_spelling(place, chooser, sample)

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        cut = cut_lines if self.content.is_json_lines else _cut_document
        return cut(self.content, start, self.end)

    def parse(self, raw: list[bytes]) -> list[Row]:
        rows = self.decode(raw)
        return self._mapping.apply(rows) if self._mapping else rows

    def decode(self, raw: Any) -> list[Row]:
        return list(map(_decode_row, raw))

    def labels(self, rows: list[Row]) -> list[Label]:
        key, choose = self.chooser.type_column, self.chooser.choose
        names = [row.get(key) for row in rows]
        if self.chooser.trusts_names:
            if not set(map(type, names)) <= {str, int, type(None)}:
                raise RowError(f"the type {quote(names[0])} is not a name")
            if all(names):
                labels = {name: choose(str(name), ()) for name in set(names)}
                return [labels[name] for name in names]
        return [
            choose(None if name is None else str(name), tuple(row))
            for name, row in zip(names, rows, strict=True)
        ]

    def times(self, rows: list[Row]) -> list[float]:
        untimed_at, may_mix = self.content.untimed_at, self.content.on_wall_clock
        if may_mix or not self.timed:
            if not self.clock.find_columns(set().union(*rows)):
                return [untimed_at] * len(rows)
            if not may_mix:
                raise AmbiguousRow(
                    "this row has a time, but the first rows have none;"
                    ' set the source\'s time = "key", or time = false'
                )
        if len(self._time_keys) == 1:
            with suppress(KeyError):
                key = self._time_keys[0]
                return self.clock.seconds([row[key] for row in rows])
        stamps = self.stamps(rows)
        if may_mix and None in stamps:
            return [untimed_at if at is None else self.clock.seconds([at])[0] for at in stamps]
        return self.clock.seconds(stamps)

    def events(
        self, kind: type[Event], raw: list[bytes], rows: list[Row], times: list[float]
    ) -> list[Event]:
        if self._mapping or not _has_decimals(kind):
            return converted(kind, rows, times)
        rows = [msgspec.json.decode(text, type=dict[str, msgspec.Raw]) for text in raw]
        _add_headings(kind, rows, times)
        return [msgspec.json.decode(msgspec.json.encode(row), type=kind) for row in rows]

    def fields(self, rows: list[Row]) -> list[Row]:
        return rows

    def text(self, raw: bytes) -> bytes:
        return raw

    def stamps(self, rows: list[Row]) -> list[Any]:
        return list(map(self._stamp, rows))

    def _stamp(self, row: Row) -> Any:
        parts = [row[key] for key in self.clock.find_columns(row)]
        if not parts or None in parts:
            return None
        return parts[0] if len(parts) == 1 else " ".join(map(str, parts))


def converted(
    kind: type[Event], rows: list[Row], times: list[float], strict: bool = True
) -> list[Event]:
    """Changes the rows."""
    _add_headings(kind, rows, times)
    if len(rows) == 1:  # So that an error's path starts at the row.
        return [msgspec.convert(rows[0], kind, strict=strict, str_keys=True)]
    return msgspec.convert(rows, list[kind], strict=strict, str_keys=True)  # type: ignore[valid-type]


def _add_headings(kind: type[Event], rows: list[Row], times: list[float]) -> None:
    config = kind.__struct_config__
    tag_key, tag = str(config.tag_field), config.tag
    time_key = kind.__struct_encode_fields__[kind.__struct_fields__.index("time")]
    for row, time in zip(rows, times, strict=True):
        row[tag_key] = tag
        row[time_key] = time


@cache
def _has_decimals(kind: type[Event]) -> bool:
    """Such a class is decoded from the text, as its numbers would lose digits as floats."""
    return "DecimalType" in repr(msgspec.inspect.type_info(kind))


def cut_lines(content: Content, start: int, end: int) -> Iterator[Rows | Failure]:
    line = content.line_number(start)
    for data in content.chunks(start, end):
        start += len(data)
        raw = data.removesuffix(b"\n").split(b"\n")
        lines = range(line, line + len(raw))
        line = lines.stop
        filled = list(map(bytes.strip, raw))
        if all(filled):
            yield Rows(raw, lines, start)
        else:
            yield Rows(list(compress(raw, filled)), list(compress(lines, filled)), start)


def _cut_document(content: Content, start: int, end: int) -> Iterator[Rows | Failure]:
    """The values of JSON that is not laid out by lines, without holding all of it."""
    scan = json.JSONDecoder(parse_int=str).raw_decode
    decoder = codecs.getincrementaldecoder("utf-8")()
    text, line, open_arrays = "", content.line_number(start), 0
    while start < end:
        stop = min(start + max(PIECE, len(text)), end)
        try:
            text += decoder.decode(content.read(start, stop), final=stop == end)
        except UnicodeDecodeError as error:
            place = f"{content.name}:{content.line_number(start + error.start)}"
            raise Unreadable(place, NOT_UTF8) from None
        start, at = stop, 0
        raw, lines = [], []
        while gap := _BETWEEN_VALUES.match(text, at):
            open_arrays += gap[0].count("[") - gap[0].count("]")
            line += gap[0].count("\n")
            at = gap.end()
            if at == len(text):
                break
            try:
                value = text[at : scan(text, at)[1]]
            except (json.JSONDecodeError, RecursionError) as error:
                if start < end and len(text) - at < LINE_LIMIT:
                    break  # The rest of the value may be in the next piece.
                cause = error.msg if isinstance(error, json.JSONDecodeError) else cause_of(error)
                raise Unreadable(
                    f"{content.name}:{line}",
                    "the JSON value that starts here is malformed, or"
                    f" longer than {LINE_LIMIT >> 20} MiB ({cause}); only in JSON Lines, with one"
                    " object to a line, can the rows after a bad one be found",
                ) from None
            raw.append(value.encode())
            lines.append(line)
            line += value.count("\n")
            at += len(value)
        text = text[at:]
        yield Rows(raw, lines, start)
    if open_arrays > 0:
        yield Failure("the file ends before its array is closed", file=content.name, line=line)

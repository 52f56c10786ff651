"""Events from the records of any `Format`."""

from collections.abc import Iterator
from typing import Any

from ...runtime.errors import ConfigError
from ...runtime.events import Event, Failure
from ..decoding.blocks import TICK
from ..decoding.kinds import Chooser, Label
from ..decoding.lookup import Lookup
from ..decoding.named_rows import NamedRowReader
from ..decoding.numbers import Numbers
from ..decoding.problems import cause_of, row_failure
from ..decoding.rows import Reader, Rows
from ..files.content import LINE_LIMIT, PIECE, Content
from .format import Format, Row, make_format
from .json_reader import JsonReader, converted

Decoded = tuple[bytes, Row]
"""A record is decoded as it is cut, since a format may need to see them all in order."""

UNFINISHED = "the input ends in the middle of this record"
TOO_LONG = f"the record is longer than the limit of {LINE_LIMIT >> 20} MiB"


def open_format_reader(
    content: Content, end: int, chooser: Chooser, sample: Rows | None = None
) -> Reader:
    """With `sample`, it learns from those rows and reads no content."""
    form = make_format(content.settings)
    if form.has_types:
        return _TypedReader(form, sample, content, end, chooser)
    numbers = Numbers(content.settings.decimal or ".")
    return _TextReader(form, sample, content, end, chooser, Lookup(), numbers)


def decode_records(
    form: Format, name: str, records: list[bytes], first: int
) -> tuple[Rows, list[Failure]]:
    raw: list[Decoded] = []
    lines, failures, decode = [], [], form.decode
    for line, record in enumerate(records, first):
        try:
            if (row := decode(record)) is not None:
                raw.append((record, row))
                lines.append(line)
        except Exception as error:  # A user's format may raise anything.
            failures.append(row_failure(name, line, cause_of(error), shown(form, record)))
    return Rows(raw, lines, 0), failures


def shown(form: Format, record: bytes) -> str:
    return record[:1000].decode(errors="backslashreplace") if form.is_text else repr(record[:200])


class _Records:
    content: Content
    end: int

    def __init__(self, form: Format, sample: Rows | None, *arguments: Any) -> None:
        self._form, self._given = form, sample
        super().__init__(*arguments)

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        """What comes before `start` is read too, for the count of records and the state."""
        if self._given is not None:
            yield self._given
            return
        content, form = self.content, make_format(self.content.settings)
        at, number, rest = content.text_start, 1, b""
        while at < self.end:
            stop = start if at < start else self.end
            data = rest + content.read(at, at := min(at + len(rest) + PIECE, stop))
            records = form.cut(data, at == stop)
            if number == 1:
                form._look_ahead(records)
            rest = data[sum(map(len, records)) :]
            rows, failures = decode_records(form, content.name, records, number)
            number += len(records)
            if len(rest) > LINE_LIMIT:
                raise ConfigError(f"{content.name}:{number}: {TOO_LONG}")
            if at > start:
                yield from failures
                yield rows._replace(reached=at)
        if rest:
            yield row_failure(content.name, number, UNFINISHED, shown(form, rest))

    def decode(self, raw: list[Any]) -> list[Row]:
        return [row.copy() for _, row in raw]

    def text(self, raw: Any) -> Any:
        return shown(self._form, raw[0])

    def fields(self, rows: list[Row]) -> list[Row]:
        return list(map(self._form._record_fields, rows))


class _TextReader(_Records, NamedRowReader):
    pass


class _TypedReader(_Records, JsonReader):
    def labels(self, rows: list[Row]) -> list[Label]:
        ticks = [row.get("type") == TICK for row in rows]
        if not any(ticks):
            return super().labels(rows)
        others = iter(super().labels([row for row in rows if row.get("type") != TICK]))
        return [TICK if is_tick else next(others) for is_tick in ticks]

    def events(
        self, kind: type[Event], raw: list[Any], rows: list[Row], times: list[float]
    ) -> list[Event]:
        return converted(kind, [self._form._shaped(kind, row) for row in rows], times)

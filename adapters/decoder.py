"""The way of all input from bytes to events: a format cuts it into rows, and a schema reads those.

Files, streams and messages differ only in how they hand over their bytes.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ..runtime.errors import ConfigError
from ..runtime.events import EventTypes, Failure
from .formats.problems import Unreadable
from .formats.reader import HEAD_BYTES, LINE_LIMIT, PIECE, Progress, Reader, Source, reader_class
from .formats.rows import Rows
from .schema import first_rows
from .schema.columns import Column
from .schema.first_rows import SAMPLE_ROWS
from .schema.kinds import Chooser
from .schema.schema import Schema
from .schema.stamps import USUAL_NAMES, stated_names
from .settings import SourceSettings, format_of

_LEARNED = b"\xc1"
"""Starts a head. Version 0.1.0 kept the first rows there, as UTF-8 or MessagePack, which cannot."""
_HOLE = re.compile(rb"^\0+", re.MULTILINE)


class _Head(msgspec.Struct, array_like=True):
    """What the first rows showed. It holds none of their values."""

    layout: Any
    timed: bool
    time_key: str | None
    exact: list[str]
    """The names in the source's mapping that were spelled just so."""


class Decoder:
    """Call `learn` until it gives True, then `cut` with the bytes as they come.

    `schema.encode` makes events of what that gives. Bytes are in the `encoding`, or in UTF-8.
    """

    schema: Schema
    is_learned = False
    is_converted = False
    """Whether the text was in another encoding before it was given."""
    usual_times: Sequence[str] = USUAL_NAMES
    doubt: Callable[[str], None] | None = None
    """Is told of what the first rows only suggest to be wrong, which is otherwise refused."""

    def __init__(self, source: Source, chooser: Chooser, progress: Progress) -> None:
        settings = source.settings
        times = stated_names(settings) or [*USUAL_NAMES, "time-created"]
        times += [old for old, new in settings.rename.items() if new in times]
        bound = {name for kind in chooser.candidates for name in kind.__struct_encode_fields__}
        fields = [*bound - {"time"}, *settings.rename, chooser.type_column, "event-ID"]
        self.source = source._replace(
            types=set(chooser.types.listened),
            times=times,
            fields=[*fields, *source.fields],
            has_records=chooser.takes_records,
        )
        self.progress, self._chooser = progress, chooser
        self._encoding = _foreign_encoding(settings) if source.is_live else None
        self._given: Mapping[str, Any] | None = None
        self.reader = self._new_reader(progress)
        if progress.head:
            self._recall(progress.head)

    def learn(self, data: bytes, ends: bool, warn: Callable[[str], None] | None = None) -> bool:
        """From what has come, and `data`, none of which it takes. False if more must come first.

        With `warn`, it waits where the rows are too few to show that the source is at fault.
        """
        head = self._text(self.progress.rest + data)
        trial, sample = self._new_reader(replace(self.progress, rest=b"")), None
        try:
            if self.reader.has_heading and self.reader.layout is not None:
                trial.use_layout(self.reader.layout)
            elif not trial.find_layout(head, ends):
                if len(head) > LINE_LIMIT:
                    raise Unreadable(f"{self.source.name}:1", trial.too_long)
                return False
            schema = Schema(trial, self._chooser, self.usual_times)
            schema.given = self._given
            sample = first_rows.sample_of(schema, _in_pieces(trial, head, ends))
            is_few = len(sample.rows) < (1 if self.source.is_live else SAMPLE_ROWS)
            may_wait = not (ends or sample.problem) and len(head) <= LINE_LIMIT
            if is_few and may_wait and (trial.has_heading or not self.source.is_live):
                return False
            if sample.problem:
                raise Unreadable(sample.place, sample.problem)
            rows = first_rows.learn(schema, sample)
            first_rows.check(schema, sample, rows, self.doubt)
        except ConfigError as error:
            is_much = len(head) >= HEAD_BYTES or (sample and len(sample.rows) >= SAMPLE_ROWS)
            if warn is None or ends or is_much:
                raise
            warn(f"{error}; waiting to see whether the next rows can be read")
            return False
        if trial.layout is not None:
            self.reader.use_layout(trial.layout)
        self.schema, schema.reader = schema, self.reader
        if sample.rows:
            self.progress.has_times = schema.timed
            self._keep(self._head_of(schema))
        return True

    def begin_message(
        self, data: bytes, given: Mapping[str, Any] | None, is_converted: bool
    ) -> None:
        """In place of `learn`: each has a layout of its own. `given` are fields beside it."""
        self.progress.rest, self._given, self.is_converted = b"", given, is_converted
        self.reader.is_converted = self._is_converted
        if not self.reader.counts_on:
            self.progress.line = 1
        self.reader.find_layout(self._text(data), True)
        if not self.is_learned:
            self.learn(data, True)
        self.schema.given = given

    def cut(self, data: bytes, ends: bool, pauses: bool = False) -> list[Rows | Failure]:
        """The rows that `data` completes. `pauses` says that nothing is to be waited for."""
        progress, reader = self.progress, self.reader
        if progress.is_skipping:
            _, line_end, data = data.partition(b"\n")
            progress.is_skipping, progress.line = not line_end, progress.line + len(line_end)
        found = reader.cut(self._text(progress.rest + data), ends, pauses)
        if len(rest := progress.rest) > reader.limit:
            found.append(reader.refusal(progress.line, reader.too_long, rest[:1000]))
            progress.line += rest.count(b"\n") if reader.is_text else 1
            progress.rest, progress.is_skipping = b"", reader.is_text
        elif self._encoding:
            text = rest.decode(errors="surrogateescape")
            progress.rest = text.encode(self._encoding, "surrogateescape") if text else b""
        return found

    @property
    def _is_converted(self) -> bool:
        return self.is_converted or self.source.settings.encoding is not None

    def _new_reader(self, progress: Progress) -> Reader:
        reader = reader_class(self.source.settings)(self.source, progress)
        reader.is_converted = self._is_converted
        return reader

    def _text(self, data: bytes) -> bytes:
        """Bytes that are not in the encoding stay, and so are no UTF-8 either."""
        if not self.reader.is_text:
            return data
        if self._encoding:
            data = data.decode(self._encoding, "surrogateescape").encode(errors="surrogateescape")
        if self.progress.line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        return _HOLE.sub(b"", data) if self.reader.has_lines and b"\0" in data else data

    def _head_of(self, schema: Schema) -> _Head:
        mapped, found = [*schema.mapping.renamed, *schema.mapping.changed], schema.stamps.found
        exact = [column.name for column in mapped if column.is_exact]
        return _Head(schema.reader.layout, schema.timed, found.name if found else None, exact)

    def _keep(self, head: _Head) -> None:
        self.is_learned = True
        self.progress.head = _LEARNED + msgspec.msgpack.encode(head)

    def _recall(self, saved: bytes) -> None:
        time = self.source.settings.time
        if saved.startswith(_LEARNED):
            head = msgspec.msgpack.decode(saved[1:], type=_Head)
        else:
            head = self._head_from_rows(saved)
        if head.layout is not None:
            self.reader.use_layout(head.layout)
        schema = self.schema = Schema(self.reader, self._chooser)
        for column in (*schema.mapping.renamed, *schema.mapping.changed):
            column.is_exact = column.name in head.exact
        if head.time_key and time is None:
            schema.stamps.found = Column(head.time_key)
        schema.timed = bool(time) or (head.timed and time is None)
        schema.spare_unused_keys()
        self._keep(head)

    def _head_from_rows(self, rows: bytes) -> _Head:
        """Those of version 0.1.0, or of a file that an earlier run took as finite."""
        trial, form = self._new_reader(Progress()), format_of(self.source.settings)
        if form.is_xml and (declaration := re.match(rb"<\?xml\s.*?\?>", rows, re.DOTALL)):
            self.progress.opening = self.progress.opening or declaration[0]
        with suppress(ConfigError):
            if not form.has_records and trial.find_layout(rows, True):
                schema, cuts = Schema(trial, self._chooser), _in_pieces(trial, rows, False)
                first_rows.learn(schema, first_rows.sample_of(schema, cuts))
                return self._head_of(schema)
        return _Head(trial.layout, self.progress.has_times, None, [])


def plain_decoder(types: EventTypes) -> Decoder:
    """For JSON Lines that were passed on as they stood, since each has a "type" and a "time"."""
    settings = SourceSettings(format="jsonl", time="time", type_field="type")
    progress = Progress(_LEARNED + msgspec.msgpack.encode(_Head("lines", True, None, [])))
    return Decoder(Source(settings, "", is_live=True), Chooser(settings, types, [], None), progress)


def _in_pieces(reader: Reader, data: bytes, ends: bool) -> Iterator[Rows | Failure]:
    """So that no more is cut than is looked at."""
    at, progress = 0, reader.progress
    while at < len(data):
        start, at = at, at + PIECE // 4 + at // 2 + len(progress.rest)
        yield from reader.cut(progress.rest + data[start:at], ends and at >= len(data), False)


def _foreign_encoding(settings: SourceSettings) -> str | None:
    name = codecs.lookup(settings.encoding or "utf-8").name
    return None if name.startswith("utf-8") else name

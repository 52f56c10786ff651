"""Decodes live input in any `Format`."""

import codecs
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgpack
import msgspec
from msgspec.structs import replace

from ...runtime.errors import ConfigError
from ..files.content import LINE_LIMIT
from ..formats.format import make_format
from ..formats.format_reader import TOO_LONG, UNFINISHED, decode_records, open_format_reader, shown
from ..formats.problems import cause_of, row_failure
from ..schema.kinds import Chooser
from ..schema.rows import SAMPLE_ROWS, Rows
from ..settings import SourceSettings
from .decoder import LiveDecoder, Piece, Progress


class RecordDecoder(LiveDecoder):
    """The head of its progress holds the first rows, already decoded."""

    def __init__(
        self,
        settings: SourceSettings,
        chooser: Chooser,
        progress: Progress,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(settings, chooser, replace(progress, head=b""), warn)
        self.progress, self._form = progress, make_format(settings)
        self._window.show(b"", 0, 1)
        if progress.head:
            rows = [(b"", row) for row in msgspec.msgpack.decode(progress.head)]
            self._learn_from(Rows(rows, range(1, len(rows) + 1), 0))

    def stream(self, data: bytes, ends: bool, now: float, plain_from: float) -> Piece:
        piece, progress = Piece(), self.progress
        if progress.is_skipping:
            _, line_end, data = data.partition(b"\n")
            progress.is_skipping = not line_end
        progress.rest = self._take(progress.rest + data, ends, now, piece)
        if len(progress.rest) > LINE_LIMIT:
            self._refuse(TOO_LONG, progress.rest, piece)
            progress.rest, progress.is_skipping = b"", self._form.is_text
        return piece

    def message(
        self, data: bytes, now: float, plain_from: float, fields: Mapping[str, Any] | None = None
    ) -> Piece:
        piece, self.progress.line = Piece(), 1
        self._give(fields)
        if len(data) > LINE_LIMIT:
            self._refuse(TOO_LONG, data, piece)
        elif rest := self._take(data, True, now, piece):
            self._refuse(UNFINISHED, rest, piece)
        return piece

    def _take(self, data: bytes, ends: bool, now: float, piece: Piece) -> bytes:
        """Returns what has come of the next record."""
        form, progress, window = self._form, self.progress, self._window
        if form.is_text and progress.line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        records = form.cut(data, ends)
        rest = data[sum(map(len, records)) :]
        if form.is_text and (encoding := self._settings.encoding):
            records = [each.decode(encoding, "backslashreplace").encode() for each in records]
        form.state = msgspec.msgpack.decode(progress.state)
        if progress.line == 1:
            form._look_ahead(records)
        rows, failures = decode_records(form, window.name, records, progress.line)
        progress.state = msgspec.msgpack.encode(form.state)
        progress.line += len(records)
        piece.failures += failures
        try:
            if rows.raw and self._reader is None:
                self._learn_from(rows)
                sample = [row for _, row in rows.raw[:SAMPLE_ROWS]]
                with suppress(ValueError):  # If they nest too deeply, a restart learns anew.
                    progress.head = msgpack.packb(sample, default=str)
        except ConfigError as error:
            cause = cause_of(error)
            for (record, _), line in zip(rows.raw, rows.lines, strict=True):
                piece.failures.append(row_failure(window.name, line, cause, shown(form, record)))
        if self._reader is not None:
            self._start_piece(now)
            self._add(self._reader, rows, now, piece)
        return rest

    def _learn_from(self, sample: Rows) -> None:
        reader = open_format_reader(self._window, 0, self._chooser, sample)
        self._check_clock(reader)
        self._reader, self.progress.has_times = reader, reader.timed

    def _refuse(self, cause: str, data: bytes, piece: Piece) -> None:
        name, progress = self._window.name, self.progress
        piece.failures.append(row_failure(name, progress.line, cause, shown(self._form, data)))
        progress.line += 1

"""Decodes live input a piece at a time, with the readers that files have."""

import codecs
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from ...runtime.durations import seconds
from ...runtime.errors import ConfigError
from ...runtime.events import Failure
from ..files.content import LINE_LIMIT, PIECE, Content
from ..files.order import in_order, is_json_object, line_times
from ..files.spool import FAILED
from ..formats.problems import NOT_UTF8, Unreadable, cause_of, row_failure
from ..formats.readers import open_reader
from ..ordering.wild_stamps import Spread, shown_time
from ..schema.kinds import Chooser
from ..schema.rows import SAMPLE_ROWS, Reader, Rows, encode_rows
from ..settings import (
    STANDARD_STREAM,
    SourceSettings,
    format_of,
    ignores_times,
    is_table,
    source_name,
)

_LATER = 1 << 40
"""The offset at which a reader finds each piece but the first: beyond any header."""
_HEAD_LINES = 2 * SAMPLE_ROWS


class Progress(msgspec.Struct, array_like=True):
    """All that a decoder needs to go on after a restart."""

    head: bytes = b""
    """The first rows, which show the columns. Empty until they have been seen."""
    rest: bytes = b""
    """What has come of the next row."""
    line: int = 1
    is_skipping: bool = False
    has_times: bool = True
    opening: bytes = b""
    """Of XML: the declaration, and the start tags of the elements that are open around `rest`."""
    state: bytes = msgspec.msgpack.encode(None)
    """That of a `Format`."""


class Lines(NamedTuple):
    """JSON Lines that a context can decode as they stand."""

    data: bytes
    first: int
    lines: int
    rows: int
    span: tuple[float, float] | None = None
    """If given, `data` is a MessagePack array instead, with these first and last times."""


class Piece(msgspec.Struct):
    """Good rows as columns, or else as `plain` lines; and the bad ones."""

    times: list[float] = []
    records: list[bytes] = []
    plain: Lines | None = None
    failures: list[Failure] = []
    untimed_at: float | None = None
    """The time that rows with none were given, if that is not the `now` of the call."""
    is_table: bool = False
    """Whether it is part of a whole that was judged like a file, and so may lie in the future."""


class _Window(Content):
    """The piece of live input that is being decoded."""

    is_live = True

    def __init__(self, settings: SourceSettings) -> None:
        super().__init__(SourceSettings(path=STANDARD_STREAM, format=format_of(settings).name))
        self.settings, self.name = settings, source_name(settings)
        self.may_grow, self.lines_put_back = True, 0
        self.is_json_lines = self.format.name == "jsonl"

    def show(self, data: bytes, start: int, line: int) -> None:
        self._data, self._start, self._line, self.lines_put_back = data, start, line, 0
        self.size, self.text_start = start + len(data), start

    def find_layout(self, data: bytes) -> bool:
        """Whether `data` starts as JSON Lines, which `is_json_lines` remembers."""
        self.text_start, self._head = 0, data[:PIECE]
        del self.is_json_lines
        return self.is_json_lines

    def read(self, start: int, end: int) -> bytes:
        return self._data[start - self._start : end - self._start]

    def line_number(self, offset: int) -> int:
        return self._line + self._data.count(b"\n", 0, max(0, offset - self._start))

    def put_back(self, lines: list[str]) -> bool:
        self.lines_put_back = len(lines) * self.may_grow
        return self.may_grow


class LiveDecoder:
    """For one stream, or for messages.

    `now` is when the data came. Lines are left `plain` only if none is older than `plain_from`.
    """

    def __init__(
        self,
        settings: SourceSettings,
        chooser: Chooser,
        progress: Progress,
        warn: Callable[[str], None],
    ) -> None:
        self.progress = progress
        self.latest = -math.inf
        """The source's latest time so far, beside which a stamp may be wild."""
        self._ignores_times = ignores_times(settings)
        self._settings, self._chooser, self._warn = settings, chooser, warn
        self._max_ahead, self._max_gap = seconds(settings.max_ahead), seconds(settings.max_gap)
        self._window = _Window(settings)
        self._is_json = self._window.is_json_lines
        self._reader: Reader | None = None
        if progress.head:
            self._window.show(progress.head, 0, 1)
            self._reader = open_reader(self._window, len(progress.head), chooser)
            self._window.lines_put_back = progress.rest.count(b"\n")

    @property
    def is_stuck(self) -> bool:
        """Whether the lines after an open quote are waiting for it to be closed."""
        return self._window.lines_put_back > 1 and self._reader is not None

    def begin(self) -> list[Failure]:
        """Start on another stream. Gives what the last one left unfinished."""
        last, self._reader = self.progress, None
        self.progress = Progress(has_times=last.has_times)
        cause = "the input was cut off before this row was whole"
        failure = row_failure(self._window.name, last.line, cause, last.rest)
        return [failure] if last.rest.strip() else []

    def stream(self, data: bytes, ends: bool, now: float, plain_from: float) -> Piece:
        """The rows that `data` completes. With no data, it gives up on an open quote."""
        piece, progress, window = Piece(), self.progress, self._window
        window.may_grow, window.lines_put_back = bool(data) and not ends, 0
        if progress.is_skipping:
            _, line_end, data = data.partition(b"\n")
            progress.is_skipping, progress.line = not line_end, progress.line + len(line_end)
        data = progress.rest + data
        if self._reader is None:
            data = data.removeprefix(codecs.BOM_UTF8)
            window.find_layout(data)
        cut = len(data) if ends else self._end_of_rows(data)
        if cut:
            cut = self._take_rows(data[:cut], ends, now, plain_from, piece)
        progress.rest = data[cut:]
        if len(progress.rest) > LINE_LIMIT:
            self._drop_long_row(piece)
        return piece

    def message(
        self, data: bytes, now: float, plain_from: float, fields: Mapping[str, Any] | None = None
    ) -> Piece:
        """It stands alone, and goes to the error table if it cannot be read at all."""
        piece, window, line = Piece(), self._window, self.progress.line
        data = data.removeprefix(codecs.BOM_UTF8)
        data += b"\n" * (not data.endswith(b"\n"))
        window.may_grow = False
        window.find_layout(data)
        if not self._is_json:  # each has its own header
            self._reader, self.progress.line = None, 1
        self._give(fields)
        plain_from = math.inf if fields else plain_from
        try:
            self._check_size(data)
            self._take_rows(data, True, now, plain_from, piece)
        except ConfigError as error:
            cause = cause_of(error)
            rows = data.splitlines() if is_table(self._settings) else [data]
            if is_table(self._settings) and (line == 1 or len(rows) >= SAMPLE_ROWS):
                raise  # its settings are wrong, and the cursor must not move past the whole table
            failures = [row_failure(window.name, n, cause, row) for n, row in enumerate(rows, line)]
            piece = Piece(failures=failures)
            self.progress.line = line + data.count(b"\n")
        self.progress.head = b""
        return piece

    def _give(self, fields: Mapping[str, Any] | None) -> None:
        """A reader is made either for messages that come with fields, or for those that do not."""
        if (fields is None) != (self._window.given is None):
            self._forget_readers()
        self._window.given = fields

    def _forget_readers(self) -> None:
        self._reader = None

    def _check_size(self, message: bytes) -> None:
        if len(message) > LINE_LIMIT:
            cause = f"the message is longer than the limit of {LINE_LIMIT >> 20} MiB"
            raise Unreadable(self._window.name, cause)

    def _start_piece(self, now: float) -> None:
        settings = self._settings
        may_mix = settings.clock is None and (settings.url or not self.progress.has_times)
        self._window.untimed_at = now
        self._window.on_wall_clock = self._ignores_times or bool(may_mix)

    def _end_of_rows(self, data: bytes) -> int:
        if not self._is_json:
            return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not self._window.is_json_lines:  # an indented object ends in the first column
            return data.rfind(b"\n}\n") + 3 if b"\n}\n" in data else 0
        if self._reader is None and data.strip() in (b"{", b"["):
            return 0
        return data.rfind(b"\n") + 1

    def _take_rows(
        self, raw: bytes, ends: bool, now: float, plain_from: float, piece: Piece
    ) -> int:
        """Returns how much of `raw` was used."""
        window, progress, reader = self._window, self.progress, self._reader
        data, unreadable = self._as_utf8(raw)
        start = 0 if reader is None else _LATER
        window.show(data, start, progress.line)
        if reader is None and (reader := self._open(data, ends)) is None:
            return 0
        self._start_piece(now)
        lines = data.count(b"\n") + (not data.endswith(b"\n"))
        times = line_times(data, lines) if plain_from < math.inf and window.is_json_lines else None
        if times and self._is_next(times, now, plain_from):
            piece.plain = Lines(data, progress.line, lines, len(times))
        if piece.plain is None:
            reader.end = window.size
            for rows in reader.cut(start):
                if isinstance(rows, Failure):
                    piece.failures.append(rows)
                else:
                    self._add(reader, rows, now, piece)
        kept = raw.splitlines(keepends=True)[-n:] if (n := window.lines_put_back) else []
        progress.line += lines - len(kept)
        piece.failures += [each for each in unreadable if (each.line or 0) < progress.line]
        return len(raw) - sum(map(len, kept))

    def _is_next(self, times: list[float], now: float, plain_from: float) -> bool:
        """Whether rows with these times can go on as they stand."""
        if self._ignores_times:
            return in_order(sorted(times))
        is_near = plain_from <= times[0] and times[-1] <= min(now, times[0] + self._max_gap)
        return is_near and in_order(times)

    def _wild(self, times: list[float], now: float) -> dict[float, str]:
        """What is wrong with each of these times that cannot be right."""
        if self._ignores_times or not times:
            return {}
        limit, causes = max(now, time.time()) + self._max_ahead, {}
        if (last := max(times)) > limit:
            far = f"further in the future than the source's max_ahead, {self._settings.max_ahead}"
            causes = {t: f"the time {shown_time(t)} is {far}" for t in times if t > limit}
        if max(last, self.latest) - min(times) > self._max_gap:
            spread = Spread([self._settings], None)
            spread.add([t for t in (*times, self.latest) if t != now and t <= limit])
            if plausible := spread.plausible():
                early = [t for t in times if FAILED < t < plausible.first]
                causes |= plausible.problems([*early, plausible.first])
        return causes

    def _open(self, data: bytes, ends: bool) -> Reader | None:
        """None if more must come first. One that has seen no row is not kept."""
        window, lines = self._window, data.splitlines(keepends=True)[:_HEAD_LINES]
        try:
            reader = open_reader(window, len(data), self._chooser)
            self._check_clock(reader)
        except ConfigError as error:
            if ends or len(lines) >= SAMPLE_ROWS:
                raise
            self._warn(f"{error}; waiting to see whether the next rows can be read")
            return None
        if window.is_json_lines:
            if not any(map(is_json_object, lines)):
                return reader
        elif not (ends or any(type(rows) is Rows and rows.raw for rows in reader.cut(0))):
            return None
        self._reader, self.progress.has_times = reader, reader.timed
        if window.is_json_lines or not self._is_json:
            self.progress.head = b"".join(lines)
        return reader

    def _check_clock(self, reader: Reader) -> None:
        if self._settings.clock == "event" and not reader.timed:
            raise Unreadable(
                self._window.name,
                'the source has clock = "event", but no column or key named time or timestamp;'
                ' name it in the source, time = "column"',
            )

    def _add(self, reader: Reader, rows: Rows, now: float, piece: Piece) -> None:
        times, records = encode_rows(reader, rows.raw, rows.lines)
        wild = self._wild(times, now)
        if not wild and FAILED not in times:
            piece.times += times
            piece.records += records
            return
        for stamp, record, raw, line in zip(times, records, rows.raw, rows.lines, strict=True):
            if stamp == FAILED:
                piece.failures.append(msgspec.msgpack.decode(record, type=Failure))
            elif cause := wild.get(stamp):
                piece.failures.append(row_failure(self._window.name, line, cause, reader.text(raw)))
            else:
                piece.times.append(stamp)
                piece.records.append(record)

    def _as_utf8(self, data: bytes) -> tuple[bytes, list[Failure]]:
        """A line that is not in the encoding is left blank, since it must not stop the source."""
        encoding = self._settings.encoding
        if encoding is None and self._window.is_json_lines:
            return data, []
        try:
            return data.decode(encoding or "utf-8").encode(), []
        except UnicodeError:
            lines, failures = data.splitlines(keepends=True), []
        for at, line in enumerate(lines):
            try:
                lines[at] = line.decode(encoding or "utf-8").encode()
            except UnicodeError:
                cause = (
                    f"the text does not have the encoding {encoding!r}" if encoding else NOT_UTF8
                )
                number, text = self.progress.line + at, line.decode(errors="replace")
                failures.append(row_failure(self._window.name, number, cause, text))
                lines[at] = b"\n"
        return b"".join(lines), failures

    def _drop_long_row(self, piece: Piece) -> None:
        progress, name = self.progress, self._window.name
        if self._is_json and not self._window.is_json_lines:
            raise ConfigError(
                f"{name} is one JSON value of more than {LINE_LIMIT >> 20} MiB; write one object to"
                " a line, or set follow = false to read it to its end first"
            )
        cause = f"the line is longer than the limit of {LINE_LIMIT >> 20} MiB"
        text = progress.rest[:1000].decode(errors="replace")
        piece.failures.append(row_failure(name, progress.line, cause, text))
        progress.line += progress.rest.count(b"\n")
        progress.rest, progress.is_skipping = b"", True


def decoder_class(settings: SourceSettings) -> type[LiveDecoder] | None:
    """That of a format which needs its own."""
    form = format_of(settings)
    if form.name == "xml":
        from .xml_decoder import XmlDecoder

        return XmlDecoder
    if form.has_records:
        from .record_decoder import RecordDecoder

        return RecordDecoder
    return None

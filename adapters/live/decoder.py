"""Hands the bytes of a stream, or messages, to a decoder as they come."""

import codecs
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from ...runtime.durations import seconds
from ...runtime.errors import ConfigError
from ...runtime.events import Failure
from ..decoder import Decoder
from ..files.content import marked_encoding
from ..formats.json_reader import JsonReader
from ..formats.problems import Unreadable, cause_of, row_failure
from ..formats.reader import LINE_LIMIT, Progress, Source
from ..formats.rows import Rows
from ..ordering.plain_lines import in_order, line_times
from ..ordering.wild_stamps import Spread, shown_time
from ..schema.first_rows import SAMPLE_ROWS
from ..schema.kinds import Chooser
from ..schema.pages import FAILED
from ..settings import SourceSettings, format_of, ignores_times, is_table, source_name
from .transport import Undecodable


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


class LiveDecoder:
    """For one stream, or for messages.

    `now` is when the data came. Lines are left `plain` only if none is older than `plain_from`.
    What the first rows only suggest to be wrong is refused for a stream, unless it `is_lenient`.
    """

    def __init__(
        self,
        settings: SourceSettings,
        chooser: Chooser,
        progress: Progress,
        warn: Callable[[str], None],
        is_lenient: bool = False,
    ) -> None:
        self.latest = -math.inf
        """The source's latest time so far, beside which a stamp may be wild."""
        self._settings, self._chooser, self._warn = settings, chooser, warn
        self._name, self._is_xml = source_name(settings), format_of(settings).is_xml
        self._ignores_times = ignores_times(settings)
        self._max_ahead, self._max_gap = seconds(settings.max_ahead), seconds(settings.max_gap)
        self._is_lenient = is_lenient or settings.url is not None
        self._start(progress)

    @property
    def is_stuck(self) -> bool:
        """Whether the lines after an open quote are waiting for it to be closed."""
        return self._decoder.reader.is_stuck

    def begin(self) -> list[Failure]:
        """Start on another stream. Gives what the last one left unfinished."""
        last, cause = self.progress, "the input was cut off before this row was whole"
        progress = Progress(has_times=last.has_times)
        if format_of(self._settings).name == "syslog":  # Its year and repeats outlast a rotation.
            progress.state = last.state
        self._start(progress)
        return [self._failure(last.line, cause, last.rest)] if last.rest.strip() else []

    def stream(self, data: bytes, ends: bool, now: float, plain_from: float) -> Piece:
        """The rows that `data` completes. With no data, it gives up on an open quote."""
        if self._decoder.is_learned or self._decoder.learn(data, ends, self._warn):
            return self._take(data, ends, now, plain_from)
        self.progress.rest += data
        return Piece()

    def message(
        self, data: bytes, now: float, plain_from: float, fields: Mapping[str, Any] | None = None
    ) -> Piece:
        """It stands alone, and goes to the error table if it cannot be read at all."""
        decoder, line = self._decoder, self.progress.line
        if isinstance(data, Undecodable):
            self.progress.line += 1
            return Piece(failures=[self._failure(line, data.cause, data.hex().encode())])
        try:
            if len(data) > LINE_LIMIT:
                cause = f"the message is longer than the limit of {LINE_LIMIT >> 20} MiB"
                raise Unreadable(self._name, cause)
            encoding = (
                marked_encoding(data) if self._is_xml and not self._settings.encoding else None
            )
            text = data.decode(encoding).encode() if encoding else data
            text = text.removeprefix(codecs.BOM_UTF8) if decoder.reader.is_text else text
            decoder.begin_message(text, fields, is_converted=encoding is not None)
            return self._take(text, True, now, math.inf if fields else plain_from)
        except (ConfigError, UnicodeError) as error:
            rows = data.splitlines() if is_table(self._settings) else [data]
            if is_table(self._settings) and (line == 1 or len(rows) >= SAMPLE_ROWS):
                raise  # its settings are wrong, and the cursor must not move past the whole table
            line = line if decoder.reader.counts_on else 1
            self.progress.line, cause = line + data.rstrip().count(b"\n") + 1, cause_of(error)
            return Piece(
                failures=[self._failure(n, cause, row) for n, row in enumerate(rows, line)]
            )

    def _start(self, progress: Progress) -> None:
        self.progress = progress
        self._decoder = Decoder(Source(self._settings, self._name, True), self._chooser, progress)
        self._decoder.doubt = self._warn if self._is_lenient else None

    def _take(self, data: bytes, ends: bool, now: float, plain_from: float) -> Piece:
        piece, decoder, settings = Piece(), self._decoder, self._settings
        schema, reader = decoder.schema, decoder.reader
        may_mix = settings.clock is None and (settings.url is not None or not schema.timed)
        schema.untimed_at, schema.may_mix = now, self._ignores_times or may_mix

        def pass_on(lines: bytes, first: int, count: int) -> bool:
            if (times := line_times(lines, count)) and self._is_next(times, now, plain_from):
                piece.plain = Lines(lines, first, count, len(times))
            return piece.plain is not None

        if isinstance(reader, JsonReader):
            is_plain = plain_from < math.inf and schema.stamps.names in ([], ["time"])
            reader.takes_lines = pass_on if is_plain else None
        for rows in decoder.cut(data, ends, pauses=not data and reader.is_stuck):
            page = schema.encode(rows)
            if isinstance(rows, Rows) and (wild := self._wild(page.times, now)):
                for stamp, one in zip(page.times, schema.singles(rows), strict=True):
                    if cause := wild.get(stamp):
                        text = schema.text(one)
                        piece.failures.append(row_failure(self._name, one.lines[0], cause, text))
                page = page.where([stamp not in wild for stamp in page.times])
            page, failures = page.sifted()
            piece.times += page.times
            piece.records += page.records
            piece.failures += failures
        return piece

    def _failure(self, line: int, cause: str, text: bytes) -> Failure:
        reader = self._decoder.reader
        shown = "" if self._settings.drop else text if reader.is_text else reader.text(text)
        return row_failure(self._name, line, cause, shown)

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
            if self._settings.zone is None and last < limit + 14 * 3600:
                far += "; if it is a local time, set the source's zone"
            causes = {t: f"the time {shown_time(t)} is {far}" for t in times if t > limit}
        if max(last, self.latest) - min(times) > self._max_gap:
            spread = Spread([self._settings], None)
            spread.add([t for t in (*times, self.latest) if t != now and t <= limit])
            if plausible := spread.plausible():
                early = [t for t in times if FAILED < t < plausible.first]
                causes |= plausible.problems([*early, plausible.first])
        return causes

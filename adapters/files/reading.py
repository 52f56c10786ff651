"""Hands the bytes of a finite file to a decoder."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...runtime.events import Failure
from ..decoder import Decoder
from ..formats.reader import HEAD_BYTES, PIECE, Progress, Source
from ..formats.rows import Rows
from ..schema.kinds import Chooser
from ..schema.pages import Page
from ..schema.stamps import FIRST_NAMES
from .content import Content


class FileReader:
    """Reads the bytes before `end`, once. Refuses a source whose first rows show it unusable.

    `is_old` says that version 0.1.0 began it, so that it must go on as that read it.
    """

    def __init__(self, content: Content, end: int, chooser: Chooser, is_old: bool = False) -> None:
        self.content, self.end, self.is_old = content, end, is_old
        start, size = content.text_start, HEAD_BYTES
        decoder = self.decoder = Decoder(
            Source(content.settings, content.name), chooser, Progress()
        )
        decoder.is_converted = decoder.reader.is_converted = content.encoding is not None
        if is_old:
            decoder.usual_times, decoder.doubt = FIRST_NAMES, lambda problem: None
        while not decoder.learn(content.read(start, min(start + size, end)), start + size >= end):
            size *= 4
        self.schema = decoder.schema
        self.schema.clock.dates.survey = self._all_stamps

    def cut(self, start: int, end: int | None = None) -> Iterator[tuple[Rows | Failure, int]]:
        """The rows from `start` on, with the offset that was reached."""
        content, decoder, end = self.content, self.decoder, end or self.end
        at, start = content.text_start, max(start, content.text_start)
        by_lines = decoder.reader.starts_at_any_line
        if by_lines:
            before = max(at, start - decoder.reader.looks_back)
            decoder.progress.line += before > at  # so that it is not taken for the file's start
            decoder.cut(content.read(before, start), True)
            at, decoder.progress.line = start, content.line_number(start)
        while at < end:  # What lies before `start` is cut too, for the lines and the state.
            stop, size = start if at < start else end, PIECE + len(decoder.progress.rest)
            step = content.next_line((at + size) // PIECE * PIECE, stop) if by_lines else at + size
            data = content.read(at, at := min(step, stop))
            found = decoder.cut(data, at == end, at == start)
            yield from ((rows, at) for rows in found if at > start)

    def pages(self, start: int, end: int | None = None) -> Iterator[tuple[Page, int]]:
        return ((self.schema.encode(rows), reached) for rows, reached in self.cut(start, end))

    def _all_stamps(self) -> Iterator[Any]:
        again = FileReader(self.content, self.end, self.schema.chooser, self.is_old)
        schema = again.schema
        for rows, _ in again.cut(0):
            for one in schema.singles(rows) if isinstance(rows, Rows) else ():
                with suppress(Exception):
                    yield from schema.stamps.of(schema.mapped(schema.parsed(one)))

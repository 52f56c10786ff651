"""Decodes live XML: a stream that may break off anywhere, or messages that each stand alone."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ...runtime.errors import ConfigError
from ...runtime.events import Failure
from ..files.content import LINE_LIMIT, marked_encoding
from ..formats.problems import RowError, Unreadable, cause_of, row_failure
from ..formats.xml_cutting import Cutter
from ..formats.xml_files import encoding_of, gathered
from ..formats.xml_layout import SAMPLE_BYTES, Layout
from ..formats.xml_reader import XmlReader, layout_of
from ..schema.kinds import Chooser
from ..settings import SourceSettings
from .decoder import LiveDecoder, Piece, Progress

_ROOT = re.compile(rb"<[^!?\s/>][^\s/>]*")
_DECLARATION = re.compile(rb"(<\?xml\s.*?\?>)?", re.DOTALL)
_MOST_ROOTS = 256


class XmlDecoder(LiveDecoder):
    def __init__(
        self,
        settings: SourceSettings,
        chooser: Chooser,
        progress: Progress,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__(settings, chooser, progress, warn)
        self._cutter: Cutter | None = None
        self._readers: dict[bytes, XmlReader] = {}  # of messages, by their root

    @property
    def is_stuck(self) -> bool:
        return False

    def begin(self) -> list[Failure]:
        self._cutter = None
        return super().begin()

    def stream(self, data: bytes, ends: bool, now: float, plain_from: float) -> Piece:
        piece, progress = Piece(), self.progress
        if self._reader is None:
            data = progress.rest = (progress.rest + data).removeprefix(codecs.BOM_UTF8)
            self._reader = self._first_reader(data, ends or len(data) >= SAMPLE_BYTES)
            if self._reader is None:
                return piece
            progress.head, progress.rest = data[:SAMPLE_BYTES], b""
        assert isinstance(self._reader, XmlReader)
        if self._cutter is None:
            self._cutter = self._new_cutter(self._reader.layout)
            declaration = _DECLARATION.match(progress.head)
            assert declaration  # A file that was first read as finite has no `opening`.
            deque(self._cutter.feed(progress.opening or declaration[0]), maxlen=0)
            self._cutter.line, self._cutter.waiting = progress.line, progress.rest
        cutter = self._cutter
        self._feed(cutter, self._reader, data, ends, now, piece)
        progress.rest, progress.line, progress.opening = cutter.waiting, cutter.line, cutter.opening
        return piece

    def message(
        self, data: bytes, now: float, plain_from: float, fields: Mapping[str, Any] | None = None
    ) -> Piece:
        piece, window = Piece(), self._window
        self._give(fields)
        try:
            self._check_size(data)
            window.encoding = marked_encoding(data)
            if window.encoding:
                data = data.decode(window.encoding).encode()
            data = data.removeprefix(codecs.BOM_UTF8)
            root = _ROOT.search(data)
            if (reader := self._readers.get(root[0]) if root else None) is None:
                reader = self._first_reader(data, True)
                assert reader is not None
                # A root that was empty, or held no good event, shows nothing of the next.
                if root and reader.has_sample and len(self._readers) < _MOST_ROOTS:
                    self._readers[root[0]] = reader
            self._feed(self._new_cutter(reader.layout), reader, data, True, now, piece)
        except (ConfigError, UnicodeError) as error:
            return Piece(failures=[row_failure(window.name, 1, cause_of(error), data)])
        return piece

    def _forget_readers(self) -> None:
        self._readers.clear()

    def _new_cutter(self, layout: Layout) -> Cutter:
        window = self._window
        return Cutter(window.name, layout.role, LINE_LIMIT, encoding_of(window), is_live=True)

    def _feed(
        self, cutter: Cutter, reader: XmlReader, data: bytes, ends: bool, now: float, piece: Piece
    ) -> None:
        self._start_piece(now)
        for found in gathered(cutter.feed(data, final=ends)):
            if isinstance(found, Failure):
                piece.failures.append(found)
            else:
                self._add(reader, found, now, piece)

    def _first_reader(self, data: bytes, is_all: bool) -> XmlReader | None:
        """None if more must come first."""
        window = self._window
        window.show(data, 0, 1)
        try:
            if not (is_all or layout_of(window, len(data), self._chooser, is_all=False)):
                return None
            reader = XmlReader(window, len(data), self._chooser)
            self._check_clock(reader)
        except (ConfigError, RowError) as error:
            problem = Unreadable(window.name, str(error)) if isinstance(error, RowError) else error
            if is_all:
                raise problem from None
            self._warn(f"{problem}; waiting to see whether the next events can be read")
            return None
        if not (is_all or reader.has_sample):
            return None
        self.progress.has_times = reader.timed
        return reader

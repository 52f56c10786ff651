"""The bytes of a source, as one finite UTF-8 file that can be read at any offset."""

import codecs
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise, starmap
from pathlib import Path
from typing import IO, Any

from ...runtime.errors import ConfigError, CorrelatorError
from ..formats.json_reader import is_document
from ..formats.problems import Unreadable
from ..formats.reader import LINE_LIMIT, PIECE, TOO_LONG, line_ends
from ..scratch import discard, no_room, scratch_file
from ..settings import LINE_FORMATS, SourceSettings, descriptor_of, format_of, source_name

_LINE_END = re.compile(rb"\n")
_CSV_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_RECORD_ENDS = b"\n\r}>\0"


class Content:
    """A plain file is read in place. A pipe, gzip or another encoding is copied on first use."""

    encoding: str | None = None
    """That which the text was converted from."""
    known_line = 0, 1
    """An offset and its line, from which later lines are counted."""

    def __init__(
        self, settings: SourceSettings, scratch: Path | None = None, stream: IO[bytes] | None = None
    ) -> None:
        """`stream` takes the place of standard input."""
        self._stream = stream
        self.settings = settings
        self.format = format_of(settings)
        self.name = source_name(settings)
        self._path = None if descriptor_of(settings) == 0 else settings.path
        self._scratch = scratch
        self._line_end = _CSV_LINE_END if self.format.has_header else _LINE_END
        is_file = self._path is not None and _is_regular_file(self._path)
        self.encoding = settings.encoding
        if is_file and not self.format.gzip and self._may_be_utf16():
            with open(settings.path, "rb") as file:
                self.encoding = marked_encoding(file.read(2))
        self.in_place = is_file and not self.format.gzip and self.encoding is None

    @cached_property
    def size(self) -> int:
        """The length when first asked for. What is added later waits for the next run."""
        return self._file.seek(0, os.SEEK_END)

    @cached_property
    def text_start(self) -> int:
        if self._head.startswith(b"\0") and self.format.name in LINE_FORMATS:
            # A hole, left by a writer that kept its place while the file was truncated.
            holes = (len(piece) - len(piece.lstrip(b"\0")) for piece in self.pieces(0, self.size))
            return next(
                (n * PIECE + size for n, size in enumerate(holes) if size < PIECE), self.size
            )
        return len(codecs.BOM_UTF8) if self._head.startswith(codecs.BOM_UTF8) else 0

    @cached_property
    def is_json_lines(self) -> bool:
        """Whether it is JSON with one value to a line."""
        return self.format.name == "jsonl" and not is_document(self._head[self.text_start :])

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        data = self._file.read(end - start)
        if len(data) != end - start:
            raise CorrelatorError(f"{self.name} became shorter while it was being read")
        return data

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        for offset in range(start, end, PIECE):
            yield self.read(offset, min(offset + PIECE, end))

    def chunks(self, start: int, end: int, size: int = PIECE) -> Iterator[bytes]:
        return starmap(self.read, pairwise(self.cuts(start, end, size)))

    def cuts(self, start: int, end: int, size: int) -> Iterator[int]:
        """Between whole lines, and at the same places from whichever cut the reading starts."""
        yield start
        while start < end:
            yield (start := self.next_line((start // size + 1) * size, end))

    def next_line(self, offset: int, end: int) -> int:
        """Where the first line at or after `offset` starts; `end` if there is none.

        A line that is over the limit is cut there.
        """
        reach = 256
        while offset < end:
            if found := self._line_end.search(self.read(offset - 1, min(offset + reach, end))):
                return offset - 1 + found.end()
            if offset + reach >= end:
                break
            if reach >= LINE_LIMIT:
                return offset + reach
            reach *= 16
        return end

    def line_number(self, offset: int) -> int:
        start, line = self.known_line if self.known_line[0] <= offset else (0, 1)
        for at in range(start, offset, PIECE):
            size = min(PIECE, offset - at)
            piece = self.read(at, min(at + size + 1, self.size))
            line += line_ends(piece[:size])
            if self.format.has_header and b"\r" in piece:  # CR alone ends a line of CSV too
                line += piece.count(b"\r", 0, size) - piece.count(b"\r\n")
        self.known_line = offset, line
        return line

    def checksum(self, start: int, end: int, so_far: int = 0) -> int:
        for piece in self.pieces(start, end):
            so_far = zlib.crc32(piece, so_far)
        return so_far

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _head(self) -> bytes:
        return self.read(0, min(PIECE, self.size))

    @cached_property
    def _file(self) -> IO[bytes]:
        if self.in_place:
            return open(self.settings.path, "rb")
        import gzip

        with ExitStack() as on_error:
            try:
                on_error.callback(discard, copy := scratch_file(self._scratch))
                copy.writelines(self._limited(self._unpacked()))
                copy.flush()
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise ConfigError(
                    f"{self.name} is cut short, damaged or not gzip: {error}"
                ) from None
            except UnicodeError as error:
                raise ConfigError(
                    f"{self.name} does not have the encoding {self.encoding!r}: {error}"
                ) from None
            except OSError as error:
                raise no_room(f"cannot unpack {self.name}", self._scratch, error) from None
            on_error.pop_all()
        return copy

    def _limited(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Refuses a record that is too long before it has filled the disk."""
        is_text, length = self.format.name in LINE_FORMATS or self.format.is_xml, 0
        for piece in pieces:
            length = 0 if any(end in piece for end in _RECORD_ENDS) else length + len(piece)
            if is_text and length > LINE_LIMIT:
                raise Unreadable(self.name, TOO_LONG.replace("the line", "a line"))
            yield piece

    def _unpacked(self) -> Iterator[bytes]:
        import gzip

        with ExitStack() as stack:
            stream: Any = self._path and stack.enter_context(open(self._path, "rb"))
            stream = stream or self._stream or sys.stdin.buffer
            if self.format.gzip:
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            if self._may_be_utf16():
                self.encoding = marked_encoding(stream.peek(2))
            if self.encoding:
                stream = io.TextIOWrapper(stream, self.encoding, newline="")
            while piece := stream.read(PIECE):
                yield piece.encode() if self.encoding else piece

    def _may_be_utf16(self) -> bool:
        """XML says so itself, with a byte order mark."""
        return self.format.is_xml and self.settings.encoding is None


def marked_encoding(start: bytes) -> str | None:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None


def _is_regular_file(path: str) -> bool:
    """False for a pipe or device. Refuses what cannot be read at all."""
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if stat.S_ISDIR(mode):
        raise ConfigError(f"cannot read {path}: it is a folder")
    if not os.access(path, os.R_OK):
        raise ConfigError(f"cannot read {path}: permission denied")
    # Another process would find another file under the name of a descriptor.
    return stat.S_ISREG(mode) and not path.startswith("/dev/fd/")

"""Writes output to a file that can be cut back to a commit, or to a stream that cannot."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ...runtime.errors import ConfigError, CorrelatorError, StateError
from ..settings import STANDARD_STREAM, SinkSettings, format_of
from .archives import archives_of
from .output import split_records
from .output_file import Change, OutputFiles

_STANDARD_STREAMS = {STANDARD_STREAM: "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}
_TAIL_BYTES = 4096
_MOST_ARCHIVED = 64 << 20


class OutputGone(StateError):
    """The file that the saved state continues is missing or empty, and has no archive."""


class _Committed(msgspec.Struct, omit_defaults=True):
    format: tuple[str, bool]
    length: int
    tail_checksum: int
    """CRC-32 of the last bytes, so that some other file in its place is not cut."""
    header: str | None
    held: bytes | None = None
    """After a rotation: what follows `length`, and is written once it is committed."""
    archived: bytes = b""
    """The next output, which a killed run wrote to a file that has since been rotated."""


class Resumption(NamedTuple):
    committed: _Committed | None = None
    """None if the output starts afresh."""
    archive: Path | None = None
    """The file that has the output so far, if it was rotated."""


class _Writer:
    """What files and streams share: the header, and compression."""

    def __init__(self, settings: SinkSettings) -> None:
        self._format = format_of(settings)
        self._header: str | None = None
        is_stdout = _STANDARD_STREAMS.get(settings.path) == "stdout"
        self._name = "standard output" if is_stdout else settings.path

    def _text(self, data: bytes) -> bytes:
        if self._format.has_header:
            from ..formats.csv_writer import csv_text

            self._header, data = csv_text(self._name, self._header, data)
        elif self._format.has_records:
            from ..formats.format import from_lines

            data = from_lines(data)
        return data

    def _packed(self, text: bytes) -> bytes:
        # One member for each write, with no date, so the file can be cut between any two.
        return zlib.compress(text, wbits=31) if self._format.gzip else text

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # The reader has had enough, as `head` does; that needs no message.
        except OSError as error:
            raise CorrelatorError(f"cannot write {self._name}: {error.strerror}") from error


class StreamSink(_Writer):
    """A standard stream, a pipe or a device."""

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        self._standard = _STANDARD_STREAMS.get(settings.path)
        with self._naming_the_file():
            self._stream: IO[bytes] = (
                getattr(sys, self._standard).buffer
                if self._standard
                else Path(settings.path).open("ab")  # noqa: SIM115
            )
        if self._format.gzip:
            self._put(b"")  # No bytes at all are not valid gzip.

    def write(self, data: bytes) -> None:
        if data:
            self._put(self._text(data))

    def close(self) -> None:
        # Every write is flushed, so an error here is one that `write` has raised already.
        with suppress(OSError):
            if not self._standard:
                self._stream.close()

    def _put(self, text: bytes) -> None:
        with self._naming_the_file():
            self._stream.write(self._packed(text))
            self._stream.flush()


class FileSink(_Writer):
    """A regular file. `rotated` is told each time that it goes on in a new one.

    If the run has snapshots, the first output to such a file is held until one has it. So a
    recovery never finds a file of which its snapshot knows nothing.
    """

    def __init__(
        self,
        settings: SinkSettings,
        files: OutputFiles,
        committed: _Committed | None = None,
        has_snapshots: bool = False,
        rotated: Callable[[Change], None] = lambda change: None,
    ) -> None:
        super().__init__(settings)
        self._file, self._has_snapshots = files.open(settings.path), has_snapshots
        self._rotated, self._is_synced = rotated, False
        self.waiting_bytes = 0
        """Above zero while it waits for a snapshot, after which `release` must be called."""
        self._held: bytearray | None = None
        self._archived = memoryview(committed.archived if committed else b"")
        with self._naming_the_file():
            self._file.cut_back(committed.length if committed else 0)
            if committed is None and self._format.gzip:
                self._file.append(self._packed(b""))  # An empty file is not valid gzip.
        if committed:
            self._header = committed.header
            self._held = None if committed.held is None else bytearray(committed.held)
            self.release()

    def write(self, data: bytes) -> None:
        data = self._beyond_the_archive(data) if self._archived else data
        while data:
            self.follow()
            is_new = not (self._file.length or self._held)
            header = self._header.encode() if is_new and self._header else b""
            if self._put(self._packed(header + self._text(data))):
                return

    def follow(self) -> None:
        """Notice a rotation."""
        with self._naming_the_file():
            if (change := self._file.follow()) is None:
                return
            self._is_synced = False
            is_text = not (self._format.gzip or self._format.has_records)
            if is_text and self._file.last(1) not in (b"", b"\n"):
                self._file.append(b"\n")
        if self._has_snapshots:
            self._held = self._held or bytearray()
            self.waiting_bytes += 1
        self._rotated(change)

    def position(self) -> bytes:
        """The place after what was written, to be stored once `sync` has returned."""
        self.follow()
        with self._naming_the_file():
            checksum = zlib.crc32(self._file.last(_TAIL_BYTES))
        held = None if self._held is None else bytes(self._held)
        return msgspec.msgpack.encode(
            _Committed(
                self._format, self._file.length, checksum, self._header, held, bytes(self._archived)
            )
        )

    def sync(self) -> None:
        """Make what was written durable. Another thread may go on writing meanwhile."""
        if not self._is_synced:
            self._is_synced = True  # first, so that a write meanwhile is not forgotten
            with self._naming_the_file():
                self._file.sync()

    def release(self) -> None:
        """Write what was held, which the last snapshot has."""
        self.waiting_bytes = 0
        if self._held:
            held, self._held = bytes(self._held), None
            if not self._put(held):
                self._held, self.waiting_bytes = bytearray(held), len(held)

    def close(self) -> None:
        with suppress(OSError):
            if self._format.gzip and not self._file.length:
                self._file.append(self._packed(b""))

    def _put(self, packed: bytes) -> bool:
        if self._held is not None:
            self._held += packed
            self.waiting_bytes += len(packed)
            return True
        with self._naming_the_file():
            is_written = self._file.append(packed)
        self._is_synced = False
        return is_written

    def _beyond_the_archive(self, data: bytes) -> bytes:
        """Only the very same bytes are left out, so nothing is lost if this run differs."""
        for at, record in enumerate(records := split_records(data)):
            text = self._text(record)
            if self._archived[: len(text)] != text:
                self._archived = memoryview(b"")
                return b"".join(records[at:])
            self._archived = self._archived[len(text) :]
        return b""


def is_durable(path: str) -> bool:
    if path in _STANDARD_STREAMS or path.startswith("/dev/fd/"):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def holds_output(saved: bytes) -> bool:
    """Whether a `position` has output that may not have reached its file."""
    committed = _decoded(saved, "an output")
    return bool(committed and committed.held)


def resumption(settings: SinkSettings, saved: bytes | None, files: OutputFiles) -> Resumption:
    """How a sink goes on from a former `position`. Raises if it cannot, and touches nothing."""
    path = Path(settings.path)
    if settings.path not in _STANDARD_STREAMS:
        _check_writable(path)
    committed = _decoded(saved, settings.path) if saved and is_durable(settings.path) else None
    if committed is None:
        return Resumption()
    size = path.stat().st_size if path.exists() else 0
    refusal = StateError
    if format_of(settings) != committed.format:
        problem = "has another format than when the state was saved"
    elif not size and (rotated := _from_an_archive(path, committed, files)):
        return rotated
    elif size < committed.length:
        refusal = StateError if size else OutputGone
        problem = (
            f"is shorter than when the state was saved ({size} bytes, not {committed.length})"
            if path.exists()
            else "is missing, and the saved state continues it"
        )
    elif not size:
        return Resumption(committed)
    else:
        with path.open("rb") as file:
            if _has_the_tail(file, committed) and _has_only_what_was_held(file, committed):
                return Resumption(committed)
        problem = "has changed since the state was saved"
    raise refusal(f"the output {path} {problem}; put it back, or use a new state directory")


def _from_an_archive(path: Path, committed: _Committed, files: OutputFiles) -> Resumption | None:
    held = committed.held or b""
    for archive, file in archives_of(path, files.taken) if committed.length or held else ():
        try:
            if not (_has_the_tail(file, committed) and file.read(len(held)) == held):
                continue
            rest = file.read(_MOST_ARCHIVED)
        except Exception:  # each decompressor has its own
            continue
        rest = _unzipped(rest) if committed.format[1] else rest
        # What the archive has beyond the commit was written after all that `archived` holds.
        archived = committed.archived + rest
        return Resumption(
            _Committed(committed.format, 0, 0, committed.header, b"", archived), archive
        )
    return None


def _unzipped(members: bytes) -> bytes:
    """The last may be torn."""
    from gzip import GzipFile

    text, file = bytearray(), GzipFile(fileobj=BytesIO(members))
    with suppress(EOFError, OSError, zlib.error):
        while len(text) < _MOST_ARCHIVED and (part := file.read1()):
            text += part
    return bytes(text)


def _has_the_tail(file: IO[bytes], committed: _Committed) -> bool:
    """Leaves the file at the committed length."""
    count = min(committed.length, _TAIL_BYTES)
    file.seek(committed.length - count)
    return zlib.crc32(file.read(count)) == committed.tail_checksum


def _has_only_what_was_held(file: IO[bytes], committed: _Committed) -> bool:
    """Other bytes after a rotation are not the run's to cut: the former file may be back."""
    if committed.held is None:
        return True
    held = committed.held or (zlib.compress(b"", wbits=31) if committed.format[1] else b"")
    # A loss of power may leave zeros.
    return held.startswith(file.read(len(held) or 1).rstrip(b"\0"))


def _decoded(saved: bytes, name: str) -> _Committed | None:
    try:
        committed: _Committed | None = msgspec.msgpack.decode(saved, type=_Committed | None)
    except msgspec.DecodeError as error:
        raise StateError(f"the saved position of {name} is damaged: {error}") from None
    return committed


def _check_writable(path: Path) -> None:
    nearest = next(entry for entry in (path, *path.parents) if os.path.exists(entry))
    if nearest.is_dir() == (nearest == path):
        what = "it is a folder" if nearest == path else f"{nearest} is not a folder"
        raise ConfigError(f"cannot write {path}: {what}")
    if not os.access(nearest, os.W_OK):
        raise ConfigError(f"cannot write {path}: permission denied")

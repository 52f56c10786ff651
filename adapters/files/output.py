"""Encoding emitted events, and writing them to files that can be cut back to a commit."""

import os
import sys
import zlib
from binascii import a2b_base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import msgspec

from ...runtime.errors import ConfigError, CorrelatorError, StateError
from ...runtime.events import Event, Record, as_written
from ..settings import STANDARD_STREAM, SinkSettings, format_of

_STANDARD_STREAMS = {STANDARD_STREAM: "stdout", "/dev/stdout": "stdout", "/dev/stderr": "stderr"}
_TAIL_BYTES = 4096
_encode_lines = msgspec.json.Encoder().encode_lines


def make_encoder(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    """The function that gives what `FileSink.write` takes. It raises if an event has no form."""
    encode = _encoder_of_format(settings)
    if settings.time_format is None and settings.zone is None:
        return encode
    from ..time_format import formatted

    pattern, zone = settings.time_format, settings.zone or "UTC"
    return lambda events: encode(
        [msgspec.structs.replace(each, time=formatted(each.time, pattern, zone)) for each in events]
    )


def check_times(settings: SinkSettings) -> None:
    """Refuse a `time_format` or `zone` that times cannot be written with."""
    if settings.time_format is None and settings.zone is None:
        return
    if settings.url is not None or format_of(settings).has_records:
        raise ConfigError("time_format and zone are for a path in JSON Lines, CSV or XML")
    from ..time_format import Settings

    try:
        Settings(settings.zone or "UTC", settings.time_format)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _encoder_of_format(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    form = format_of(settings)
    if form.name == "jsonl":
        return encode_json
    if form.name == "xml":
        from ..formats.xml_writer import encode_xml

        return encode_xml
    if form.has_records:
        from ..formats.format import make_line_encoder

        return make_line_encoder(settings)
    from ..formats.csv_writer import make_csv_encoder

    return make_csv_encoder(form.delimiter)


def encode_json(events: list[Event]) -> bytes:
    return _encode_lines(rows_of(events))


def rows_of(events: list[Event]) -> list[Any]:
    """What is encoded for them."""
    return list(map(as_written, events)) if Record in map(type, events) else events


def split_records(data: bytes) -> list[bytes]:
    """An encoder's bytes as one item for each event, to be joined again in any order."""
    return BytesIO(data).readlines()


def message_of(settings: SinkSettings, record: bytes) -> bytes:
    """One record of `split_records` as a document that stands alone."""
    if format_of(settings).has_records:
        return a2b_base64(record)
    if not format_of(settings).has_header:
        return record[:-1]
    from ..formats.csv_writer import csv_text

    return csv_text("", None, record)[1]


def with_ids(
    settings: SinkSettings, records: list[bytes], first: int, run: str = ""
) -> list[bytes]:
    """The records of `split_records`, each with its number under the name "_id".

    With a `run` the id is text, "RUN-NUMBER", which no other run gives.
    """
    form = format_of(settings)
    prefix = f"{run}-" if run else ""
    if form.name == "jsonl":
        layout = b'%%b,"_id":"%b%%d"}\n' % prefix.encode() if run else b'%b,"_id":%d}\n'
        return [layout % (line[:-2], n) for n, line in enumerate(records, first)]
    if form.name == "xml":
        from ..formats.xml_writer import add_id

        return [add_id(line, f"{prefix}{n}") for n, line in enumerate(records, first)]
    if form.has_records:
        from ..formats.format import add_ids

        numbers = range(first, first + len(records))
        return add_ids(settings, records, [f"{prefix}{n}" for n in numbers] if run else numbers)
    from ..formats.csv_writer import add_column

    return [
        add_column(line, form.delimiter, "_id", f"{prefix}{n}")
        for n, line in enumerate(records, first)
    ]


class _Committed(msgspec.Struct):
    format: tuple[str, bool]
    length: int
    tail_checksum: int
    """CRC-32 of the last bytes, so that some other file in its place is not cut."""
    header: str | None


class FileSink:
    """Writes to a file, a pipe or a standard stream. `saved` is a former `position()`."""

    def __init__(self, settings: SinkSettings, saved: bytes | None) -> None:
        committed = _verified(settings, saved)
        self.durable = is_durable(settings.path)
        self._format = format_of(settings)
        self._stream = _STANDARD_STREAMS.get(settings.path)
        self._name = "standard output" if self._stream == "stdout" else settings.path
        self._header = committed.header if committed else None
        self._is_synced = False
        with self._naming_the_file():
            self._file = self._open(Path(settings.path), committed)
        if self._format.gzip and not committed:
            self._put(b"")  # An empty file is not valid gzip.

    @staticmethod
    def check(settings: SinkSettings, saved: bytes | None) -> None:
        """Raise what opening the sink would raise, without touching it."""
        _verified(settings, saved)

    def write(self, data: bytes) -> None:
        if not data:
            return
        if self._format.has_header:
            from ..formats.csv_writer import csv_text

            self._header, data = csv_text(self._name, self._header, data)
        elif self._format.has_records:
            from ..formats.format import from_lines

            data = from_lines(data)
        self._put(data)

    def position(self) -> bytes:
        """The place after what was written, to be stored once `sync` has returned."""
        if not self.durable:
            return msgspec.msgpack.encode(None)
        with self._naming_the_file():
            length = self._file.tell()
            checksum = _tail_checksum(self._file, length)
        return msgspec.msgpack.encode(_Committed(self._format, length, checksum, self._header))

    def sync(self) -> None:
        """Make what was written durable. Another thread may go on writing meanwhile."""
        if self.durable and not self._is_synced:
            self._is_synced = True  # first, so that a write meanwhile is not forgotten
            with self._naming_the_file():
                os.fsync(self._file.fileno())

    def close(self) -> None:
        # Every write is flushed, so an error here is one that `write` has raised already.
        with suppress(OSError):
            if self._stream is None:
                self._file.close()

    def _open(self, path: Path, committed: _Committed | None) -> IO[bytes]:
        if self._stream is not None:
            stream: IO[bytes] = getattr(sys, self._stream).buffer
            return stream
        if not self.durable:
            return path.open("ab")
        if committed:
            file = path.open("r+b")
            if file.seek(0, os.SEEK_END) > committed.length:
                file.truncate(file.seek(committed.length))
            return file
        new_entries = [entry for entry in (path, *path.parents) if not entry.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w+b")
        for entry in new_entries:
            _sync_folder(entry.parent)
        return file

    def _put(self, data: bytes) -> None:
        if self._format.gzip:
            # One member for each write, with no date, so the file can be cut between any two.
            data = zlib.compress(data, wbits=31)
        with self._naming_the_file():
            self._file.write(data)
            self._file.flush()
        self._is_synced = False

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # The reader has had enough, as `head` does; that needs no message.
        except OSError as error:
            raise CorrelatorError(f"cannot write {self._name}: {error.strerror}") from error


def is_durable(path: str) -> bool:
    if path in _STANDARD_STREAMS or path.startswith("/dev/fd/"):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _tail_checksum(file: IO[bytes], length: int) -> int:
    start = file.seek(max(0, length - _TAIL_BYTES))
    return zlib.crc32(file.read(length - start))


def _check_writable(path: Path) -> None:
    nearest = next(entry for entry in (path, *path.parents) if os.path.exists(entry))
    if nearest.is_dir() == (nearest == path):
        what = "it is a folder" if nearest == path else f"{nearest} is not a folder"
        raise ConfigError(f"cannot write {path}: {what}")
    if not os.access(nearest, os.W_OK):
        raise ConfigError(f"cannot write {path}: permission denied")


def _verified(settings: SinkSettings, saved: bytes | None) -> _Committed | None:
    """What the file is to be cut back to; None if the output starts afresh."""
    form, path = format_of(settings), settings.path
    if path not in _STANDARD_STREAMS:
        _check_writable(Path(path))
    if saved is None or not is_durable(path):
        return None
    try:
        committed: _Committed | None = msgspec.msgpack.decode(saved, type=_Committed | None)
    except msgspec.DecodeError as error:
        raise StateError(f"the saved position of {path} is damaged: {error}") from None
    if committed and (problem := _mismatch(path, form, committed)):
        raise StateError(
            f"the output {path} {problem}; put it back, or use a new state directory to start again"
        )
    return committed


def _mismatch(path: str, form: tuple[str, bool], committed: _Committed) -> str | None:
    if form != committed.format:
        return "has another format than when the state was saved"
    if not os.path.exists(path):
        return "is missing, and the saved state continues it"
    if (size := os.path.getsize(path)) < committed.length:
        return f"is shorter than when the state was saved ({size} bytes, not {committed.length})"
    with open(path, "rb") as file:
        if _tail_checksum(file, committed.length) != committed.tail_checksum:
            return "has changed since the state was saved"
    return None

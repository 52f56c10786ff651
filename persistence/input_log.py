"""Numbered records in a folder of append-only files: the live input since the last snapshot.

Each file is named after its first record. A frame is the magic bytes, the record's number, length
and CRC-32, a CRC-32 of those, and the record.
"""

import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO
from zlib import crc32

from ..memstore.folders import flush
from ..runtime.errors import StateError

FOLDER_NAME = "input-log"

_MAGIC = b"\xc1LG1"
_FIELDS = struct.Struct(">4sQII")
_HEADER_BYTES = _FIELDS.size + 4
_SMALL_FILE = 64 << 10
_LARGE_FILE = 64 << 20


class InputLog:
    """Before the first `append`, `read` must have been taken to its end."""

    def __init__(self, folder: Path) -> None:
        self.last = 0
        """The number of the last record."""
        self.stored = 0
        """That of the last one that `read` found, which may be older than what it was asked for."""
        self._folder = folder
        self._descriptor: int | None = None
        self._size = 0
        self._is_synced = True
        self._torn: tuple[Path, int] | None = None

    def read(self, after: int) -> Iterator[tuple[int, bytes]]:
        """The records beyond `after`. A torn last frame is left out; other damage is refused."""
        self.last, self._torn = after, None
        with self._naming_the_folder("read"):
            files = _files(self._folder)
            for at, (first, path) in enumerate(files):
                is_last = at + 1 == len(files)
                if is_last or files[at + 1][0] > after + 1:
                    yield from self._read_file(path, first, is_last)

    def append(self, record: bytes) -> None:
        """It outlasts the process at once, and a loss of power after `sync`."""
        descriptor = self._descriptor
        if descriptor is None or self._size > _LARGE_FILE:
            descriptor = self._next_file()
        with self._naming_the_folder("write"):
            fields = _FIELDS.pack(_MAGIC, self.last + 1, len(record), crc32(record))
            frame = memoryview(b"".join([fields, crc32(fields).to_bytes(4), record]))
            self._size, self._is_synced = self._size + len(frame), False
            while frame:
                frame = frame[os.write(descriptor, frame) :]
        self.last += 1

    def sync(self) -> None:
        if self._descriptor is not None and not self._is_synced:
            with self._naming_the_folder("write"):
                getattr(os, "fdatasync", os.fsync)(self._descriptor)
            self._is_synced = True

    def mark(self) -> None:
        """A snapshot is about to cover the records so far."""
        if self._size > _SMALL_FILE:
            self._next_file()

    def trim(self, upto: int) -> None:
        """Free the space of records that a snapshot covers. Any thread may call it."""
        with self._naming_the_folder("trim"):
            files = _files(self._folder)
            for (_, path), (following, _) in pairwise(files):
                if following <= upto + 1:
                    path.unlink()

    def clear(self) -> None:
        """A snapshot covers every record."""
        self.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        """A file is synced before the next is begun, so that only the last can be torn."""
        if self._descriptor is not None:
            try:
                self.sync()
            finally:
                os.close(self._descriptor)
                self._descriptor, self._size = None, 0

    def _next_file(self) -> int:
        self.close()
        with self._naming_the_folder("write"):
            self._descriptor = self._create()
        return self._descriptor

    def _create(self) -> int:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._torn is not None:
            with suppress(FileNotFoundError), self._torn[0].open("r+b") as file:
                file.truncate(self._torn[1])
                os.fsync(file.fileno())
            self._torn = None
        path = self._folder / f"{self.last + 1:020}.log"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        for folder in (self._folder, self._folder.parent):
            flush(folder)
        return descriptor

    def _read_file(self, path: Path, first: int, is_last: bool) -> Iterator[tuple[int, bytes]]:
        if first > self.last + 1:
            raise _damaged(
                self._folder, f"the records from {self.last + 1} to {first - 1} are gone"
            )
        data, offset, expected = path.read_bytes(), 0, first
        self.stored = first - 1
        while offset < len(data):
            if (frame := _frame_at(data, offset)) is None:
                if not is_last or _has_frame_after(data, offset):
                    raise _damaged(path, f"the record at byte {offset} fails its checksum")
                break
            number, record = frame
            if number != expected:
                raise _damaged(path, f"record {number} stands where {expected} should")
            offset, expected = offset + _HEADER_BYTES + len(record), expected + 1
            self.stored = number
            if number > self.last:
                self.last = number
                yield number, record
        if is_last:
            self._torn = path, offset

    @contextmanager
    def _naming_the_folder(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot {verb} {self._folder}: {error.strerror}") from None


@contextmanager
def copying(source: Path, target: Path) -> Iterator[None]:
    """Copy the snapshot inside this, and the log that goes with it is copied too.

    Both are state directories. The files are opened first, as a run may trim them meanwhile.
    """
    source, target = source / FOLDER_NAME, target / FOLDER_NAME
    with ExitStack() as stack:
        opened: list[tuple[str, IO[bytes]]] = []
        for _, path in reversed(_files(source)):
            with suppress(FileNotFoundError):
                opened.append((path.name, stack.enter_context(path.open("rb"))))
        shutil.rmtree(target, ignore_errors=True)
        yield
        for name, file in reversed(opened):
            target.mkdir(0o700, exist_ok=True)
            with open(os.open(target / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                shutil.copyfileobj(file, copy)
            flush(target / name)
            flush(target)


def _files(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(path.stem), path) for path in folder.glob("*.log") if path.stem.isdecimal())


def _frame_at(data: bytes, offset: int) -> tuple[int, bytes] | None:
    start = offset + _HEADER_BYTES
    fields = data[offset : offset + _FIELDS.size]
    if start > len(data) or crc32(fields).to_bytes(4) != data[start - 4 : start]:
        return None
    magic, number, length, checksum = _FIELDS.unpack(fields)
    record = data[start : start + length]
    is_whole = magic == _MAGIC and len(record) == length and crc32(record) == checksum
    return (number, record) if is_whole else None


def _has_frame_after(data: bytes, offset: int) -> bool:
    while (offset := data.find(_MAGIC, offset + 1)) >= 0:
        if _frame_at(data, offset) is not None:
            return True
    return False


def _damaged(path: Path, cause: str) -> StateError:
    return StateError(
        f"{path} is damaged: {cause}. It was left untouched; restore a backup, or remove the"
        " folder of the log to go on without the input that it holds"
    )

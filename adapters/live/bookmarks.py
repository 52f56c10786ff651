"""A place in a file, by which the file is known under any name, compressed or not."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from zlib import crc32

from .rotation import open_unpacked

MARK_BYTES = 1024


class Bookmark(NamedTuple):
    inode: int
    modified: float
    """A file that was last written before this cannot be a copy."""
    offset: int
    head: int
    tail: int
    """CRC-32 of the first bytes, and of the last before `offset`."""
    is_gone: bool = False
    """Whether the file was seen to be deleted or truncated when all of it had been read."""
    earlier: Sequence[Any] = ()
    """The ends of files that had the name before, and now have one that does not show it."""

    def fits_head(self, head: bytes) -> bool:
        return crc32(head[: min(self.offset, MARK_BYTES)]) == self.head

    def next_byte(self, path: Path) -> bytes | None:
        """Empty if the file ends at this place, and None if it does not have the place."""
        with suppress(Exception), open_unpacked(path) as file:  # Each codec has its own errors.
            return self.next_byte_of(file)
        return None

    def next_byte_of(self, file: IO[bytes]) -> bytes | None:
        if self.fits_head(file.read(size := min(self.offset, MARK_BYTES))):
            file.seek(self.offset - size)
            if crc32(file.read(size)) == self.tail:
                return file.read(1)
        return None


def bookmark(path: Path, offset: int) -> Bookmark:
    with open_unpacked(path) as file:
        head = file.read(size := min(offset, MARK_BYTES))
        file.seek(offset - size)
        status = path.stat()
        return Bookmark(status.st_ino, status.st_mtime, offset, crc32(head), crc32(file.read(size)))

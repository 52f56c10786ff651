"""A quick look at the pages of an LMDB file, for damage that the checksums of rows cannot show.

Such a page can hide rows, abort the process that reads it, or have the next commit overwrite
others. The library's own verifier also looks at every row, and takes ten times as long.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cache
from operator import itemgetter
from pathlib import Path

_PAGE = struct.Struct("Q2xHHH")  # its own number, its kind, and the two ends of its free space
_TREE = "6xH24xQQ"  # depth, entries, root
_META = struct.Struct(f"40x{_TREE}{_TREE}8xQ")  # the free list, the rows, the commit's number
_CHILD = struct.Struct("I")
_NODE = struct.Struct("IHH")  # the value's size, whether it is on pages of its own, the key's size
_BRANCH, _LEAF = 1, 2


class _Doubt(Exception):
    pass


def looks_sound(path: Path, page_size: int) -> bool:
    """False also for a layout that is not LMDB 0.9's on a 64-bit, little-endian machine."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        data.madvise(mmap.MADV_WILLNEED)
        try:
            _Pages(data, page_size).check()
        except _Doubt, struct.error, IndexError, OverflowError:
            return False
    return True


class _Pages:
    def __init__(self, data: mmap.mmap, page_size: int) -> None:
        self._data, self._size = data, page_size
        self._is_taken = bytearray(b"\1\1".ljust(len(data) // page_size, b"\0"))

    def check(self) -> None:
        metas = (_META.unpack_from(self._data, at) for at in (0, self._size))
        meta = max(metas, key=lambda each: each[-1])
        self._check_sizes(self._leaves(*meta[3:6]))
        nodes = [start + at for start, offsets in self._leaves(*meta[:3]) for at in offsets]
        for node in nodes:
            commit = struct.unpack_from("Q", self._data, node + _NODE.size)[0]
            start, size = self._value(node)
            count, *free = struct.unpack_from(f"{size // 8 or 1}Q", self._data, start)
            if count > len(free) or not 0 < commit <= meta[-1]:
                raise _Doubt
            for number in free[:count]:
                if number < len(self._is_taken):  # free pages at the end need not be in the file
                    if self._is_taken[number]:
                        raise _Doubt
                    self._is_taken[number] = 1

    def _check_sizes(self, leaves: Iterator[tuple[int, tuple[int, ...]]]) -> None:
        """To read a row that seems to go beyond the file's end would end the process."""
        data, size, near_the_end = self._data, self._size, len(self._data) - (2 << 16) - self._size
        for start, offsets in leaves:
            of_each, page = itemgetter(offsets[0], *offsets), data[start + 2 : start + size]
            if start > near_the_end or any(of_each(page)) or any(of_each(page[1:])):  # >= 64 KiB
                for at in offsets:
                    if sum(self._value(start + at)) > len(data):
                        raise _Doubt

    def _leaves(self, depth: int, entries: int, root: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Where each starts, and the offsets of its nodes."""
        level, child = [root] if depth else [], _CHILD.unpack_from
        for _ in range(depth - 1):
            branches = self._pages(level, _BRANCH)
            level = [child(self._data, start + at)[0] for start, own in branches for at in own]
        for leaf in self._pages(level, _LEAF):
            entries -= len(leaf[1])
            yield leaf
        if entries:
            raise _Doubt

    def _pages(self, numbers: list[int], kind: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        data, size, header, is_taken = self._data, self._size, _PAGE.unpack_from, self._is_taken
        for number in sorted(numbers):
            own_number, own_kind, lower, upper = header(data, start := number * size)
            offsets = _offsets(lower).unpack_from(data, start)
            if (own_number, own_kind, is_taken[number]) != (number, kind, 0) or not (
                offsets and len(set(offsets)) == len(offsets) and min(offsets) == upper
            ):
                raise _Doubt
            is_taken[number] = 1
            yield start, offsets

    def _value(self, node: int) -> tuple[int, int]:
        """Its start and size."""
        size, is_apart, key_size = _NODE.unpack_from(self._data, node)
        start = node + _NODE.size + key_size
        if is_apart:
            start = struct.unpack_from("Q", self._data, start)[0] * self._size + _PAGE.size
        return start, size


@cache
def _offsets(lower: int) -> struct.Struct:
    """They follow a page's header, as far as `lower`."""
    return struct.Struct(f"{_PAGE.size}x{(lower - _PAGE.size) / 2:g}H")

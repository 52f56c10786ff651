"""A queue of items for a window that may be far larger than the processor's cache.

As objects, numbers lie all over the memory, and each is a cache miss when its item leaves. So
between the two ends they are packed, which also takes a fifth of the space.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import length_hint
from types import NoneType
from typing import Any, Self

from msgspec import msgpack

from .stages import Item

BLOCK = 512
"""How many items are packed together."""

_PLAIN = {int, float, bool, NoneType}

Columns = list[list[Any]]
Block = list[bytes | list[Any]]
"""The columns of some items."""


class Queue:
    """Items are `width` values, the first a time. Generated source works on both ends.

    It appends an item's values to the lists of `newest`. The oldest item's time is `front`, and
    `oldest` yields the next `front` with that item's other values. Once it has run out, `front` is
    minus infinity, and the source calls `refill`.
    """

    __slots__ = ("_blocks", "_fronts", "_leaving", "_refilled", "front", "newest", "oldest")

    def __init__(self, width: int) -> None:
        self._refilled = 0  # how many items have ever reached `oldest`
        self._blocks: list[Block] = []
        self.newest: Columns = [[] for _ in range(width)]
        self.clear()

    def __len__(self) -> int:
        return length_hint(self._fronts) + len(self._blocks) * BLOCK + len(self.newest[0])

    def __iter__(self) -> Iterator[Item]:
        return iter(self.tail(len(self)))

    def __iadd__(self, items: Iterable[Item]) -> Self:
        for column, values in zip(self.newest, zip(*items, strict=True), strict=False):
            column += values
        return self

    @property
    def entered(self) -> int:
        """Goes up by one with each item that is appended."""
        return self._refilled + len(self._blocks) * BLOCK + len(self.newest[0])

    def clear(self) -> None:
        self._blocks.clear()
        for column in self.newest:
            column.clear()
        self.refill()

    def refill(self) -> bool:
        """False if there are no more items."""
        newest, count = self.newest, len(self.newest[0])
        if count >= BLOCK:
            whole = count - count % BLOCK
            for at in range(0, whole, BLOCK):
                self._blocks.append(_packed([column[at : at + BLOCK] for column in newest]))
            for column in newest:
                del column[:whole]
        if self._blocks:
            leaving = _unpacked(self._blocks.pop(0))
        else:
            leaving = []
            for column in newest:
                leaving.append(column[:])
                column.clear()
        times = leaving[0]
        self._refilled += len(times)
        self._leaving, self._fronts = leaving, iter([*times, -math.inf])
        self.front = next(self._fronts)
        self.oldest = zip(self._fronts, *leaving[1:])  # noqa: B905 (a keyword makes it slow)
        return bool(times)

    def move_back(self, time: float) -> int:
        """Give the last item this earlier time, and its place. Returns how many are behind it."""
        newest = self.newest
        item = [time, *[column.pop() for column in newest][1:]]
        while not (newest[0] and newest[0][0] <= time) and (older := self._take_newest_block()):
            for column, values in zip(newest, older, strict=True):
                column[:0] = values
        at = bisect_right(newest[0], time)
        for column, value in zip(newest, item, strict=True):
            column.insert(at, value)
        return len(newest[0]) - at - 1

    def _take_newest_block(self) -> Columns | None:
        if self._blocks:
            return _unpacked(self._blocks.pop())
        if not (left := length_hint(self._fronts)):
            return None
        self._refilled -= left
        self._fronts, self.oldest, self.front = iter(()), zip(), -math.inf
        return [column[-left:] for column in self._leaving]

    def tail(self, count: int) -> list[Item]:
        """The newest `count` items, or all if there are fewer; oldest first."""
        wanted = min(count, len(self))
        older = len(self._blocks) - math.ceil((wanted - len(self.newest[0])) / BLOCK)
        parts = [self._leaving] if older < 0 and length_hint(self._fronts) else []
        parts += [*map(_unpacked, self._blocks[max(older, 0) :]), self.newest]
        surplus = sum(len(part[0]) for part in parts) - wanted
        parts[0] = [column[surplus:] for column in parts[0]]
        return list(chain.from_iterable(zip(*part, strict=True) for part in parts))


def _packed(columns: Columns) -> Block:
    block: Block = [*columns]
    for at, column in enumerate(columns):
        if at == 0 or _PLAIN.issuperset(map(type, column)):
            with suppress(OverflowError, TypeError):  # beyond 64 bits, or a time of odd class
                block[at] = msgpack.encode(column)
    return block


def _unpacked(block: Block) -> Columns:
    return [msgpack.decode(column) if isinstance(column, bytes) else column for column in block]

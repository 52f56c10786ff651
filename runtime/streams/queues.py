"""A queue of items for a window that may be far larger than the processor's cache.

As objects, numbers lie all over the memory, and each is a cache miss when its item leaves. So
between the two ends they are packed, which also takes a fifth of the space.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any, Self

from msgspec import msgpack

from .stages import Item

BLOCK = 512
"""How many items are packed together."""

_PLAIN = {int, float, bool, NoneType}

Block = list[bytes | list[Any]]
"""The columns of some items."""


class Queue:
    """Items are `width` values, the first a time. Generated source works on both ends.

    It appends an item's values to `newest`. To take the oldest item, whose time is `front`, it
    pops the other values from `oldest`, and then the next `front`. If that list is empty, `front`
    is minus infinity, and it calls `refill`.
    """

    __slots__ = ("_blocks", "_refilled", "_width", "front", "newest", "oldest")

    def __init__(self, width: int) -> None:
        self._width, self.front = width, -math.inf
        self._refilled = 0  # how many items have ever reached `oldest`
        self._blocks: list[Block] = []
        self.newest: list[Any] = []
        self.oldest: list[Any] = []

    def __len__(self) -> int:
        return (len(self.oldest) + len(self.newest)) // self._width + len(self._blocks) * BLOCK

    def __iter__(self) -> Iterator[Item]:
        return iter(self.tail(len(self)))

    def __iadd__(self, items: Iterable[Item]) -> Self:
        self.newest += chain.from_iterable(items)
        return self

    @property
    def entered(self) -> int:
        """Goes up by one with each item that is appended."""
        return self._refilled + len(self._blocks) * BLOCK + len(self.newest) // self._width

    def clear(self) -> None:
        self.front = -math.inf
        for part in (self.oldest, self._blocks, self.newest):
            part.clear()

    def refill(self) -> bool:
        """False if there are no more items."""
        newest, size = self.newest, BLOCK * self._width
        if len(newest) >= size:
            whole = len(newest) - len(newest) % size
            self._blocks += [self._pack(newest[at : at + size]) for at in range(0, whole, size)]
            del newest[:whole]
        flat = self._unpack(self._blocks.pop(0)) if self._blocks else newest
        self._refilled += len(flat) // self._width
        flat.append(-math.inf)
        flat.reverse()
        self.front = flat.pop()
        self.oldest += flat
        flat.clear()
        return bool(self.oldest)

    def tail(self, count: int) -> list[Item]:
        """The newest `count` items, or all if there are fewer; oldest first."""
        wanted = min(count, len(self)) * self._width
        older = len(self._blocks) - math.ceil((wanted - len(self.newest)) / BLOCK / self._width)
        flat = [self.front, *self.oldest[:0:-1]] if older < 0 else []
        for block in self._blocks[max(older, 0) :]:
            flat += self._unpack(block)
        flat += self.newest[max(len(self.newest) - wanted, 0) :]
        return list(zip(*[iter(flat[len(flat) - wanted :])] * self._width, strict=True))

    def _pack(self, flat: list[Any]) -> Block:
        block: Block = []
        for at in range(self._width):
            block.append(column := flat[at :: self._width])
            if at == 0 or _PLAIN.issuperset(map(type, column)):
                with suppress(OverflowError, TypeError):  # beyond 64 bits, or a time of odd class
                    block[at] = msgpack.encode(column)
        return block

    def _unpack(self, block: Block) -> list[Any]:
        flat: list[Any] = [None] * (BLOCK * self._width)
        for at, column in enumerate(block):
            flat[at :: self._width] = msgpack.decode(column) if type(column) is bytes else column
        return flat

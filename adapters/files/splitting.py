"""Finds each line's partition while a file's order is checked, so that a partition decodes only
its own lines."""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import compress
from typing import Any, Union
from zlib import crc32

import msgspec

from ...runtime.hashing import NOT_QUICK, QUICK_HASHES
from ...runtime.source import define
from ..schema.blocks import Block

_MOST_KNOWN = 4096
"""Where there are no more keys than this, to look one up is quicker than to hash it."""


class Split(msgspec.Struct, array_like=True):
    """How a context shares out its input."""

    context: str
    partitions: int
    keys: dict[str, str]
    """By the wire name of a type, that of its key, which is text or an integer."""


class Span(Block, kw_only=True):
    """A block whose `data` is still in the file, for each of its readers to fetch."""

    path: str
    start: int
    end: int


class _Other(msgspec.Struct, tag="\0"):
    """Only a union insists that each line names its type."""


class Splitter:
    def __init__(self, split: Split) -> None:
        fields: Any = [("time", float), ("key", str | int)]
        headings = tuple(
            msgspec.defstruct("Keyed", fields, tag=name, rename={"key": key}, gc=False)
            for name, key in split.keys.items()
        )
        self._decode = msgspec.json.Decoder(Union[(*headings, _Other)]).decode_lines
        self._known: dict[str | int, int] = {}
        self._hashers: list[Callable[[list[Any]], list[int]]] = [
            define(
                "keys",
                [f"return [{source.format('key')} % {split.partitions} for key in keys]"],
                {"crc32": crc32},
            )
            for source in QUICK_HASHES.values()
        ]

    def read(self, data: bytes, lines: int) -> tuple[list[float], bytes] | None:
        """The time and the partition of each line, or None if any line is out of the ordinary."""
        try:
            rows = self._decode(data)
            owners = self._owners([row.key for row in rows])
        except ValueError, RecursionError, AttributeError:
            return None
        return ([row.time for row in rows], owners) if len(owners) == lines else None

    def _owners(self, keys: list[Any]) -> bytes:
        with suppress(KeyError):
            return bytes(map(self._known.__getitem__, keys))
        for hasher in self._hashers:
            with suppress(*NOT_QUICK):
                owners = bytes(hasher(keys))
                if len(self._known) < _MOST_KNOWN:
                    self._known.update(zip(keys, owners, strict=True))
                return owners
        return b""


def shares(block: Block, owners: bytes, partitions: int) -> list[tuple[Block, bytes]]:
    """For each partition, a block of its lines, and a byte for each line: 1 if it has that one.

    A span stays whole, and goes with `owners`: its reader takes its own `share`.
    """
    if type(block) is Span:
        return [(block, owners)] * partitions
    lines = BytesIO(block.data).readlines()
    return [share(block, lines, owners, partition) for partition in range(partitions)]


def share(block: Block, lines: list[bytes], owners: bytes, partition: int) -> tuple[Block, bytes]:
    ours = owners.translate(bytes(partition) + b"\1" + bytes(255 - partition))
    data = b"".join(compress(lines, ours))
    return msgspec.structs.replace(block, data=data, rows=ours.count(1)), ours

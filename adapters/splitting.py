"""Finds each line's partition while a file's order is checked, so that a partition decodes only
its own lines."""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from itertools import compress
from typing import Any, Union
from zlib import crc32

import msgspec

from ..runtime.hashing import NOT_QUICK, QUICK_HASHES
from ..runtime.source import define
from .blocks import Block


class Split(msgspec.Struct, array_like=True):
    """How a context shares out its input."""

    context: str
    partitions: int
    keys: dict[str, str]
    """By the wire name of a type, that of its key, which is text or an integer."""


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
        self._hashers: list[Callable[[list[Any]], list[int]]] = [
            define(
                "rows",
                [f"return [{source.format('row.key')} % {split.partitions} for row in rows]"],
                {"crc32": crc32},
            )
            for source in QUICK_HASHES.values()
        ]

    def read(self, data: bytes, lines: int) -> tuple[list[float], bytes] | None:
        """The time and the partition of each line, or None if any line is out of the ordinary."""
        try:
            rows = self._decode(data)
        except (ValueError, RecursionError):
            return None
        for hasher in self._hashers if len(rows) == lines else ():
            with suppress(*NOT_QUICK):
                return [row.time for row in rows], bytes(hasher(rows))
        return None


def shares(block: Block, owners: bytes, partitions: int) -> list[tuple[Block, bytes]]:
    """For each partition, a block of its lines, and a byte for each line: 1 if it has that one."""
    lines, found = BytesIO(block.data).readlines(), []
    for partition in range(partitions):
        ours = owners.translate(bytes(partition) + b"\1" + bytes(255 - partition))
        data = b"".join(compress(lines, ours))
        found.append((msgspec.structs.replace(block, data=data, rows=ours.count(1)), ours))
    return found

"""The stored form of rows, which the live store, a `path` store and a snapshot have in common.

A row's key is its table's name, a zero byte and the user's key, in UTF-8. One that is too long is
cut and given a digest. Its record is the MessagePack array [version, expiry, body, long key].
UTF-8 never has the bytes FE and FF, so keys that start with them are the store's own.
"""

import os
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import count, groupby
from typing import Any

from ..runtime.errors import StateError
from ..runtime.storing.codec import Codec
from ..runtime.storing.records import Row

FORMAT_VERSION = 1

CUT = 364
"""Keys are stored in order as far as this. With a digest and a mark's prefix, 400 bytes suffice."""

MARKS = b"\xfe"
"""Marks are records that go wherever the rows go."""
PRELOADED = MARKS + b"p"
WAITING = MARKS + b"w"
"""Holds the time to live of a row that was put before the clock started."""

LOCAL = b"\xff"
"""What belongs to one file, and is never copied."""

_LONGEST_NAME = 100

# Rows move between files, so a version starts at random and is not counted by any of them. It
# always takes nine bytes, which keeps the expiry at a fixed place in the record.
next_version = count(1 << 62 | int.from_bytes(os.urandom(8)) >> 2).__next__
EXPIRY_AT = 10
NO_EXPIRY = 0xC0


def table_prefix(name: str) -> bytes:
    if not (isinstance(name, str) and name.isprintable() and name):
        raise ValueError(f"a table is named by printable text, not by {name!r}")
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"a table's name has at most {_LONGEST_NAME} bytes: {name!r}")
    return name.encode() + b"\0"


def stored_key(prefix: bytes, key: str) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"a row's key is text, not {type(key).__name__}; write str({key!r})")
    stored = prefix + key.encode("utf-8", "surrogatepass")
    if len(stored) > CUT:
        return stored[:CUT] + blake2b(stored, digest_size=32).digest()
    return stored


def pack_record(codec: Codec, stored: bytes, key: str, body: Any, expires: float | None) -> bytes:
    return codec.pack((next_version(), expires, body, key if len(stored) > CUT else None))


def table_of(stored: bytes) -> str:
    return stored[: stored.index(0)].decode()


def key_of(stored: bytes, record: bytes) -> str:
    if len(stored) > CUT:
        return str(Codec.unpack(record)[3])
    return stored[stored.index(0) + 1 :].decode("utf-8", "surrogatepass")


def scan_prefix(prefix: bytes, start: str) -> bytes:
    """What the stored keys begin with, if the user's keys begin with `start`."""
    return stored_key(prefix, start)[:CUT]


def in_key_order(rows: Iterable[Row], start: str) -> Iterator[tuple[str, bytes, bytes]]:
    """The key, stored key and record of the rows whose key begins with `start`."""
    for _, alike in groupby(rows, lambda row: row[0][:CUT]):
        for each in sorted((key_of(*row), *row) for row in alike):
            if each[0].startswith(start):
                yield each


def check_format(version: int, where: object) -> None:
    if version > FORMAT_VERSION:
        raise StateError(
            f"{where} has MemoryStore format {version}, and this release reads up to"
            f" {FORMAT_VERSION}; it was left untouched. Upgrade correlator to use it"
        )

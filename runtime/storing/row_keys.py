"""The keys of a context's rows in a snapshot.

An instance's key is the monitor's name, a zero byte, and one of:

    k + length + the session's key      h + a digest of that key, if it is long
    i + partition + the instance's id

The key of a node is that of its instance, and its serial number. So an instance's rows lie
together, in the order in which they were made.

A session with a timer also has an empty row that says when to fetch it at the latest:

    a zero byte + partition + that time + the session's row key
"""

import dataclasses
import struct
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import blake2b
from typing import Any

import msgspec

from ..scalars import native

FIRST_INSTANCE = b"\1"
"""All wake-up rows sort before this, and all others after."""

_LONGEST_KEY = 128
_SIGN = 1 << 63
_DOUBLE = struct.Struct(">d")


def key_bytes(key: Any) -> bytes:
    """The same in every process, and for keys that are equal, as 1 and 1.0 are."""
    if isinstance(key, str):
        return b"s" + key.encode(errors="surrogatepass")
    if isinstance(key, int):
        return b"n%x" % key
    if isinstance(key, float | Decimal | Fraction) and key == key and abs(key) != float("inf"):
        above, below = key.as_integer_ratio()
        return b"n%x" % above if below == 1 else b"n%x/%x" % (above, below)
    if (plain := native(key)) is not key:
        return key_bytes(plain)
    if isinstance(key, msgspec.Struct):
        key = msgspec.structs.astuple(key)
    elif dataclasses.is_dataclass(key):
        key = tuple(getattr(key, each.name) for each in dataclasses.fields(key) if each.compare)
    if isinstance(key, tuple | frozenset):
        parts = [b"%d:%b" % (len(part), part) for part in map(key_bytes, key)]
        return b"t" + b"".join(parts if isinstance(key, tuple) else sorted(parts))
    if isinstance(key, datetime) and key.tzinfo:
        key = key.astimezone(UTC)
    return b"r" + ascii(key.value if isinstance(key, Enum) else key).encode()


def session_row(monitor: bytes, key: Any) -> bytes:
    packed = b"s" + key.encode() if type(key) is str and key.isascii() else key_bytes(key)
    if len(packed) > _LONGEST_KEY:
        return b"%b\0h%b" % (monitor, digest(packed))
    return b"%b\0k%c%b" % (monitor, len(packed), packed)


def instance_row(monitor: str, partition: int, number: int) -> bytes:
    return b"%b\0i%b%b" % (monitor.encode(), partition.to_bytes(2), number.to_bytes(8))


def node_row(instance: bytes, serial: int) -> bytes:
    return instance + serial.to_bytes(8)


def parse_row(row: bytes) -> tuple[str, int | None, int | None]:
    """The monitor of an instance's row; and its partition and id, unless it is a session."""
    name, _, rest = row.partition(b"\0")
    if rest[:1] != b"i":
        return name.decode(), None, None
    return name.decode(), int.from_bytes(rest[1:3]), int.from_bytes(rest[3:])


def wake_row(partition: int, due: float, session: bytes) -> bytes:
    bits = int.from_bytes(_DOUBLE.pack(due + 0.0))
    sortable = bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN)
    return b"\0%b%b%b" % (partition.to_bytes(2), sortable.to_bytes(8), session)


def parse_wake_row(row: bytes) -> tuple[int, float, bytes]:
    sortable = int.from_bytes(row[3:11])
    bits = sortable ^ (_SIGN if sortable & _SIGN else 2 * _SIGN - 1)
    return int.from_bytes(row[1:3]), _DOUBLE.unpack(bits.to_bytes(8))[0], row[11:]


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()

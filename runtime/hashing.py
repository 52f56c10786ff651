"""The hash that gives a key its partition. Saved state depends on it, so it never changes."""

from typing import Any
from zlib import crc32

from .storing.row_keys import key_bytes

QUICK_HASHES = {
    str: f"crc32({{}}.encode(), {crc32(key_bytes(''))})",
    int: "crc32(b'n%x' % {})",
}
"""`stable_hash` as source, for a key of that class. Each raises for a key of another."""

NOT_QUICK = (AttributeError, TypeError, UnicodeError)


def stable_hash(key: Any) -> int:
    return crc32(key_bytes(key))

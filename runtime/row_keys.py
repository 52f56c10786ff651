"""The keys of a context's rows in a snapshot.

A row's key is the monitor's name, a zero byte, and one of:

    k + the session's key, packed       h + a digest of that, if it is long
    i + partition + the instance's id

The key of a node is that of its instance, and its serial number. So an instance's rows lie
together, in the order in which they were made.
"""

from hashlib import blake2b

_LONGEST_KEY = 128


def session_row(monitor: str, packed_key: bytes) -> bytes:
    if len(packed_key) > _LONGEST_KEY:
        return b"%b\0h%b" % (monitor.encode(), digest(packed_key))
    return b"%b\0k%b" % (monitor.encode(), packed_key)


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


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()

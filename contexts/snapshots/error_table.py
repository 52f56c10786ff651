"""The entries of the error table as a snapshot holds them, until they are dealt with."""

from collections.abc import Iterator

import msgspec

from ...persistence.snapshots import Snapshots
from ...runtime.events import Failure
from ...runtime.storing.records import Row

SPACE = "errors"


class Entry(msgspec.Struct, omit_defaults=True):
    failure: Failure
    sink: str | None = None
    """The sink that refused the event, if one did."""
    record: bytes = b""
    """What that sink was given."""


def row_of(number: int, entry: Entry) -> Row:
    return number.to_bytes(8), msgspec.json.encode(entry)


def entries(snapshots: Snapshots) -> Iterator[tuple[int, Entry]]:
    decode = msgspec.json.Decoder(Entry).decode
    return ((int.from_bytes(key), decode(row)) for key, row in snapshots.rows(SPACE))

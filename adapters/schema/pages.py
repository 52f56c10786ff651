"""Events as they leave the schema, to be put in order."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import msgspec

from ...runtime.events import Failure

FAILED = -math.inf
"""The time of a failure, so that failures come first."""

read_failure = msgspec.msgpack.Decoder(Failure).decode


class Page(msgspec.Struct, array_like=True):
    """Rows, as columns. A record is a packed event, or a packed Failure."""

    times: list[float] = []
    origins: list[int] = []
    """Each row's line; or, for sorting, its number among those of all sources."""
    records: list[bytes] = []
    nanos: list[int] = []
    """What puts rows of one time in order, as a float is too coarse. Empty if all are zero."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def all_nanos(self) -> list[int]:
        return self.nanos or [0] * len(self)

    def part(self, start: int, stop: int | None = None) -> Page:
        return self.pick(lambda column: column[start:stop])

    def pick(self, get: Callable[[Any], Any]) -> Page:
        nanos = self.nanos and get(self.nanos)
        return Page(get(self.times), get(self.origins), get(self.records), nanos)

    def where(self, kept: list[bool]) -> Page:
        return self.pick(lambda column: list(compress(column, kept)))

    def extend(self, other: Page) -> None:
        if self.nanos or other.nanos:
            self.nanos = self.all_nanos
            self.nanos += other.all_nanos
        self.times += other.times
        self.origins += other.origins
        self.records += other.records

    def sifted(self) -> tuple[Page, list[Failure]]:
        """The good rows, and the bad."""
        if FAILED not in self.times:
            return self, []
        bad = compress(self.records, map(FAILED.__eq__, self.times))
        return self.where([time != FAILED for time in self.times]), list(map(read_failure, bad))


def failed(failure: Failure, origin: int) -> Page:
    return Page([FAILED], [origin], [msgspec.msgpack.encode(failure)])

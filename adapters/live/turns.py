"""What one epoch of live input consists of."""

import math
from typing import Any

import msgspec

from ...runtime.events import Failure
from ..formats.reader import Progress
from ..ordering.batches import Batch
from .far_rows import Stretch, near

AT_ONCE = -math.inf
"""The key of a row that is delivered at whatever the clock reads."""


class Place(msgspec.Struct, array_like=True):
    """How far one partition of a source has been read."""

    position: Any = None
    progress: Progress = msgspec.field(default_factory=Progress)
    latest: float = -math.inf
    lead: float = -math.inf
    allowance: float = 0.0
    delay: float = 0.0
    """These four are its Watermark."""
    withheld: int = 0
    """The size of half a row that is left out of `progress`, as it may have dropped columns."""


class Run(msgspec.Struct, array_like=True):
    """Rows that came together. A row is delivered at its key, or at the clock if that is later."""

    channel: str
    keys: list[float]
    records: list[bytes]


class Turn(msgspec.Struct):
    """A record of the input log. The same turns make the same epochs, with no source or clock."""

    epoch: int
    plain: Batch | None = None
    """Input that needs no ordering, in place of `runs` and `released`."""
    stamp: float | None = None
    """The clock reading for all of `plain`, if that is not each row's own time."""
    runs: list[Run] = []
    released: int = 0
    """How many rows, of these and of those held before, the epoch takes."""
    until: float | None = None
    failures: list[Failure] = []
    late: int = 0
    places: list[tuple[str, str, Place, bool]] = []
    """Source, partition, place, and whether the head, which is then left out, is as before."""
    files: bytes | None = None
    """The position of the finite sources, if it moved."""
    receipts: dict[str, bytes] = {}
    """By source, end to end."""
    answered: dict[str, int] = {}
    """By sink, the number of the last event whose response is among `runs`."""
    stretches: list[Stretch] = []
    """The messages whose rows are far, and are not logged."""
    stamped: list[str] | None = None
    """The channels whose rows are on the wall clock. None stands for all."""

    deferred: Batch | None = None
    """What would be `plain`, had it not to wait."""
    takes_batch: bool = False
    """Whether the epoch is the first that was deferred, in place of `released` rows."""
    unpacked: Run | None = None
    """The rows of the first that was deferred, if others must go between them."""
    wall: float | None = None
    """The wall clock, by which outages are timed."""
    down: dict[str, bool] = {}
    """The sources that went down, or came back."""

    def for_the_log(self) -> Turn:
        if not self.stretches:
            return self
        replace, far = msgspec.structs.replace, {each.run for each in self.stretches}
        runs = [replace(run, records=[]) if at in far else run for at, run in enumerate(self.runs)]
        plain = self.plain and replace(self.plain, blocks=list(map(near, self.plain.blocks)))
        return replace(self, runs=runs, plain=plain)

    @property
    def rows(self) -> int:
        """How many it brings."""
        batch = self.plain or self.deferred
        return batch.count if batch else sum(len(run.keys) for run in self.runs)

    @property
    def is_empty(self) -> bool:
        rows = self.plain, self.runs, self.released, self.deferred, self.takes_batch, self.unpacked
        return not (any(rows) or self.failures or self.places or self.files) and self.until is None

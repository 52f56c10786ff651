"""The coordinator's part of a snapshot."""

from typing import Literal

import msgspec

from ...adapters.courier import Response
from ...persistence.snapshots import Snapshots, Update
from ..app.config import ContextSettings
from ..messages import Parcel
from ..operating.amendments import Amendments

_SPACE, _KEY = "run", b"ledger"


class Feedback(msgspec.Struct):
    """What waits for an epoch to open."""

    parcels: list[tuple[str, Parcel]] = []
    """Each with the context that it is for."""
    created: list[tuple[tuple[int, int], str, ContextSettings]] = []
    """New contexts, each after the host that asked for it."""

    @property
    def count(self) -> int:
        return sum(parcel.count for _, parcel in self.parcels)


class Totals(msgspec.Struct):
    """Since the input was last read to its end."""

    events: int = 0
    emitted: int = 0
    errors: int = 0
    late: int = 0
    ignored: dict[str, int] = {}


class Ledger(msgspec.Struct):
    epoch: int = 0
    """The number of the next one."""
    clock: float | None = None
    taken: int = 0
    """The position after the last input."""
    shift: int = 0
    """The number of feedback events so far."""
    feedback: dict[int, Feedback] = {}
    created: dict[str, ContextSettings] = {}
    heads: dict[str, list[bytes]] = {}
    plugins: list[str] = []
    """Those whose shared part has rows in the snapshot."""
    stage: Literal["input", "draining", "drained", "ending", "ended", "finished"] = "input"
    deadline: float = 0.0
    """What the clock is moved to while draining."""
    input: bytes | None = None
    sinks: dict[str, bytes] = {}
    ids: dict[str, int] = {}
    """For each sink that numbers its events, the last number."""
    totals: Totals = msgspec.field(default_factory=Totals)
    amendments: Amendments = msgspec.field(default_factory=Amendments)
    responses: list[Response] = []
    """Those that have not been taken as input yet."""

    def update(self) -> dict[str, Update]:
        stored = msgspec.structs.replace(self, amendments=self.amendments.stored())
        return {_SPACE: Update([], [(_KEY, msgspec.msgpack.encode(stored))])}


def read_ledger(snapshots: Snapshots) -> Ledger | None:
    stored = dict(snapshots.rows(_SPACE)).get(_KEY)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Ledger)

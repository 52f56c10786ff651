"""The coordinator's part of a snapshot."""

from typing import Literal

import msgspec

from ...adapters.courier import Response
from ...adapters.ordering.wild_stamps import shown_time
from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import ConfigError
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
    stage: Literal[
        "input", "draining", "closing", "aiming", "drained", "ending", "ended", "finished"
    ] = "input"
    deadline: float = 0.0
    """What the clock is moved to while draining. Zero once later input has come."""
    drains: int = 0
    """How often this drain has closed batches."""
    input: bytes | None = None
    sinks: dict[str, bytes] = {}
    ids: dict[str, int] = {}
    """For each sink that numbers its events, the last number."""
    totals: Totals = msgspec.field(default_factory=Totals)
    amendments: Amendments = msgspec.field(default_factory=Amendments)
    responses: list[Response] = []
    """Those that have not been taken as input yet."""

    def admit(self, time: float) -> None:
        """Raises if input that starts at `time` is from a stretch that a drain took to be empty."""
        if self.deadline and time < self.deadline:
            raise ConfigError(
                f"--drain moved the saved clock on to {shown_time(self.deadline)}, so input from"
                f" {shown_time(time)} can no longer be judged rightly. Run all the input again with"
                " a new state directory, and use --drain only once no more will come"
            )
        if time > self.deadline:
            self.deadline = 0.0

    def update(self) -> dict[str, Update]:
        stored = msgspec.structs.replace(self, amendments=self.amendments.stored())
        return {_SPACE: Update([], [(_KEY, msgspec.msgpack.encode(stored))])}


def read_ledger(snapshots: Snapshots) -> Ledger | None:
    stored = dict(snapshots.rows(_SPACE)).get(_KEY)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Ledger)

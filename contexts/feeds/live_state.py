"""What a snapshot holds of live input, and how a logged turn becomes an epoch again."""

import msgspec

from ...adapters.live.hold import Hold
from ...adapters.live.turns import Place, Turn
from ...adapters.ordering.batches import Batch
from ...persistence.input_log import InputLog
from ...persistence.stored_log import StoredLog, has_records
from ...runtime.errors import StateError
from ..coordinating.conductor import Conductor
from ..coordinating.launch import Launch
from .feed import LIVE_POSITION, is_live_position

encode = msgspec.msgpack.Encoder().encode
decode_turn = msgspec.msgpack.Decoder(Turn).decode


class LiveState(msgspec.Struct):
    turns: int = 0
    """How many there have been, which is the number of the last in the log."""
    places: dict[str, dict[str, Place]] = {}
    """By source and partition."""
    files: bytes | None = None
    hold: Hold = msgspec.field(default_factory=Hold)
    answered: dict[str, int] = {}
    down: list[str] = []
    """The sources whose last word was SourceDown."""

    def position(self) -> bytes:
        self.hold.bring_near()
        return LIVE_POSITION + encode(self)

    def note(self, turn: Turn) -> None:
        """Move the positions past `turn`."""
        self.turns += 1
        self.files = turn.files or self.files
        self.answered |= turn.answered
        if turn.down:
            known = dict.fromkeys(self.down, True) | turn.down
            self.down = [name for name, is_down in known.items() if is_down]
        for source, partition, place, same_head in turn.places:
            own = self.places.setdefault(source, {})
            if same_head:
                place.progress.head = own[partition].progress.head
            own[partition] = place

    def repeat(self, turn: Turn, conductor: Conductor) -> None:
        """Open the epoch that a logged turn once did."""
        catch_up(conductor, turn.epoch)
        self.note(turn)
        open_epoch(conductor, turn, self.hold.repeat(turn, conductor.ledger.clock))


def read_state(saved: bytes | None) -> LiveState:
    """`saved` may be the position of a run that had only finite files."""
    if saved is None or not is_live_position(saved):
        return LiveState(files=saved)
    try:
        return msgspec.msgpack.decode(saved[1:], type=LiveState)
    except msgspec.DecodeError as error:
        raise StateError(f"the saved position of the input is damaged: {error}") from None


def open_log(launch: Launch) -> InputLog | StoredLog | None:
    """A directory has a stored log only if a backup from a server was restored to it."""
    settings, snapshots = launch.app.persistence, launch.snapshots
    if settings and snapshots and (settings.url or has_records(snapshots)):
        return StoredLog(snapshots)
    return None if launch.log_folder is None else InputLog(launch.log_folder)


def catch_up(conductor: Conductor, epoch: int) -> None:
    """Epochs that carried nothing but feedback are not logged."""
    while conductor.ledger.epoch < epoch:
        conductor.open()


def open_epoch(conductor: Conductor, turn: Turn, batch: Batch) -> None:
    first = conductor.ledger.taken
    batch.failures, batch.late = turn.failures, turn.late
    for block in batch.blocks:
        block.first_position += first
        block.positions = block.positions and [first + each for each in block.positions]
        if turn.stamp is not None:
            block.clocks = float(turn.stamp)
        block.is_stamped |= turn.stamped is None or block.channel in turn.stamped
    conductor.on_wall_clock = turn.stamped != []
    in_order = all(block.clocks is None for block in batch.blocks)
    conductor.open(batch, in_order=in_order, wall=turn.wall)

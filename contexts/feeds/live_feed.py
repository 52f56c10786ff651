"""Feeds a run from live sources: first the input log again, then what comes, as it comes."""

import math
import time
from collections.abc import Iterator

from ...adapters.live.turns import AT_ONCE, Turn
from ...adapters.ordering.batches import Batch
from ...adapters.ordering.clocks import steady, wall_clock
from ...persistence.snapshots import Update
from ...runtime.durations import seconds
from ...runtime.events import Failure
from .. import logs
from ..app.catalog import Catalog
from ..coordinating.conductor import Conductor
from ..coordinating.launch import Launch
from ..coordinating.links import Address
from ..messages import Status
from ..snapshots.ledger import Ledger
from .feed import input_types, loaded, refuse_untimed
from .live_input import LiveInput
from .live_state import decode_turn, encode, open_epoch, open_log, read_state
from .receipts import Receipts
from .recording import Recorder
from .responses import Responses

_LONGEST_WAIT = 0.05
_ROWS_PER_INTERVAL = 50_000
_HELD_FOR = 3.0
_SYNC_EVERY = 0.1
"""What a loss of power can cost a source that is not acknowledged and cannot send again."""


class LiveFeed:
    live = True
    is_keeping_up = False

    def __init__(self, launch: Launch, saved: bytes | None) -> None:
        self._launch, self._state = launch, read_state(saved)
        self._log, self._receipts = open_log(launch), Receipts(launch.snapshots)
        self._covered = self._committed = self._state.turns
        self._recovering = saved is not None
        self._wait, self._synced_at, self._repeated, self._has_warned = 0.0, 0.0, 0, False
        if launch.live is None:
            ahead, receipts = read_state(saved), Receipts(launch.snapshots)
            for record in self._logged():
                ahead.note(turn := decode_turn(record))
                receipts.note(turn)
                self._recovering = True
            launch.live = LiveInput(launch, ahead, receipts)
            if launch.record is not None:
                in_snapshot = None if saved is None else self._state.turns
                launch.recorder = Recorder(launch.record, launch, in_snapshot, ahead.turns)
                launch.lasting.callback(launch.recorder.close)
        self._input, self._recorder = launch.live, launch.recorder
        self._syncs = bool(self._input.weaknesses())
        self._stood_at: tuple[float | None, float] = None, steady()
        self._held_by: str | None = None
        self._ledger: Ledger | None = None
        self._again: Iterator[bytes] | None = self._logged()

    def has_unread(self) -> bool:
        return bool(self._state.hold.count or next(self._logged(), None) or self._input.has_more())

    def prepare(self, catalog: Catalog, conductor: Conductor) -> dict[Address, Status]:
        logs.logger()  # imported now, and not when an event is waiting
        statuses, self._ledger = loaded(conductor), conductor.ledger
        self._responses = Responses(catalog)
        types = input_types(catalog, conductor, statuses)
        if not self._input.is_prepared:
            for path in self._input.prepare(*types):
                refuse_untimed(path, conductor, statuses)
        if self._launch.cluster is not None and self._recorder is None:
            self._state.hold.bring_near()  # its readers may be about to end
            self._input.delegate(catalog, types[1], next(iter(statuses)))
        return statuses

    def weaknesses(self) -> list[str]:
        return self._input.weaknesses()

    def step(self, conductor: Conductor) -> bool:
        if self._again is not None:
            self._recover(conductor, self._again)
            return True
        self._input.check_readers()
        if self._syncs and self._log and time.monotonic() > self._synced_at + _SYNC_EVERY:
            self._log.sync()
            self._synced_at = time.monotonic()
        has_news = False
        while conductor.flights and conductor.step(0):
            has_news = True
        if not conductor.make_room():
            conductor.open()
            return True
        self._say_if_held(conductor)
        if self._turn(conductor, None):
            return True
        if self._input.is_done() and not self._state.hold.count:
            return False
        if conductor.ledger.feedback and not conductor.flights:
            conductor.settle_step()
        elif not has_news:
            conductor.step(self._wait)
        return True

    def stop(self, conductor: Conductor) -> None:
        while self._again is not None:
            self._recover(conductor, self._again)
        unreachable = self._input.unreachable
        self._input.stop()
        # With no snapshot to keep them, the rows that wait for earlier ones go now or never.
        horizon = math.inf if self._log is None and not unreachable else None
        while self._input.has_waiting():
            self._turn(conductor, None)
        self._input.stop()  # again, now that nothing more is to be taken
        while self._state.hold.count and self._turn(conductor, horizon):
            pass
        if self._log is None and (count := self._state.hold.count):
            cause = (
                f"{count:,} event(s) were not processed, as they waited for the source"
                f" {unreachable[0]}, which could not be reached; with --state they would be kept"
            )
            conductor.make_room()
            self.push(conductor, Batch([], 0, None, None, [Failure(cause)]))
        if self._log is None:
            self._settle(conductor)
        if self._recorder is not None:
            self._recorder.end("stopped", conductor.ledger.epoch)

    @property
    def has_recovered(self) -> bool:
        return self._again is None and self._input.is_started

    @property
    def spacing(self) -> float:
        """The rows that wait are in every snapshot, and the log has them meanwhile."""
        return max(1.0, self._state.hold.count / _ROWS_PER_INTERVAL)

    @property
    def held(self) -> int:
        return self._state.hold.count

    def free_until(self, conductor: Conductor) -> float:
        """How far the clock may move and pass no input. Infinite once there is none to come."""
        if conductor.ledger.clock is None and self._input.is_silent:
            return wall_clock.now()
        due = min(conductor.next_due.values(), default=math.inf)
        horizon = self._input.horizon(_ceiling(conductor, due), self._state.hold)
        return -math.inf if self._state.hold.has_ready(horizon) else horizon

    def holder(self, conductor: Conductor) -> tuple[str, str] | None:
        """The source that the clock waits for, and why."""
        due = min(conductor.next_due.values(), default=math.inf)
        return self._input.holder(_ceiling(conductor, due), self._state.hold)

    def push(self, conductor: Conductor, batch: Batch) -> None:
        """Log and open an epoch that no source gave. The conductor must have room for it."""
        turn = Turn(conductor.ledger.epoch, batch, failures=batch.failures)
        self._keep(turn)
        if self._log is not None and (batch.count or batch.failures):
            self._log.sync()
        open_epoch(conductor, turn, batch)
        if batch.closing is not None:
            self._input.go_on_from(batch.closing)

    def position(self) -> bytes:
        self._covered = self._state.turns
        if self._log is not None:
            self._log.mark()
        if self._recorder is not None:
            self._recorder.sync()  # the log that could make up for a loss is about to be trimmed
        return self._state.position()

    def cut(self) -> dict[str, Update]:
        return self._receipts.cut()

    def committed(self) -> None:
        self._committed = self._covered
        if self._log is not None:
            self._log.trim(self._committed)

    def close(self) -> None:
        self._input.end_rereading()
        if self._recorder and self._ledger and self._ledger.stage == "finished":
            self._recorder.end("finished")
        if self._log is not None:
            if self._again is None and self._committed == self._log.last:
                self._log.clear()
            self._log.close()

    def _settle(self, conductor: Conductor) -> None:
        """Likewise for feedback and slow work, but a cycle may never end."""
        deadline = time.monotonic() + seconds(self._launch.app.engine.stuck_after)
        while conductor.settle_step():
            if time.monotonic() > deadline:
                logs.warn("stopping with feedback or slow work still on its way; it is dropped")
                return

    def _logged(self) -> Iterator[bytes]:
        records = self._log.read(self._state.turns) if self._log else ()
        return (record for _, record in records)

    def _recover(self, conductor: Conductor, records: Iterator[bytes]) -> None:
        if (record := next(records, None)) is not None:
            turn = decode_turn(record)
            if turn.stretches:
                self._input.rereading.complete(turn)
                record = encode(turn) if self._recorder else b""
            self._record(record)
            self._repeated += turn.rows
            self._receipts.note(turn)
            self._state.repeat(turn, conductor)
            return
        self._input.end_rereading()
        conductor.wait()
        if self._repeated:
            logs.logger().info("took the input log again", events=self._repeated)
        self._again = None
        if not self._input.is_started and not self._launch.stopping:
            self._input.start(conductor.ledger.clock, self._recovering)

    def _turn(self, conductor: Conductor, horizon: float | None) -> bool:
        """Log and open an epoch, if there is anything for one to do.

        No host is waited for between taking input and logging it, as its death would lose it.
        """
        hold, ledger, source = self._state.hold, conductor.ledger, self._input
        turn, due = Turn(ledger.epoch), min(conductor.next_due.values(), default=math.inf)
        ceiling = _ceiling(conductor, due)
        now = turn.wall = wall_clock.now()
        if ledger.responses:
            present = source.horizon(ceiling, hold) if source.is_current else math.inf
            self._responses.take(
                ledger.responses, self._state.answered, turn, ledger.clock, present
            )
        if not (hold.count and hold.has_ready(source.horizon(ceiling, hold))):
            source.take(turn, ledger.clock, ceiling, hold)
            if ledger.deadline and turn.rows > len(turn.down):
                keys = [key for run in turn.runs for key in run.keys if key > AT_ONCE]
                ledger.admit(min([*keys, now if source.has_wall_clock else ledger.deadline]))
        horizon = source.horizon(ceiling, hold) if horizon is None else horizon
        if not turn.plain and math.isfinite(horizon) and self._must_move(conductor, due, horizon):
            turn.until = horizon
        batch = hold.decide(turn, horizon, ledger.clock, source.types)
        outage_due = min(conductor.outage_due.values(), default=math.inf)
        if turn.is_empty and (now < outage_due or conductor.flights):
            self.is_keeping_up = not source.is_behind()
            wait = min(min(due, hold.first) - horizon, outage_due - now)
            self._wait = min(_LONGEST_WAIT, max(0.001, wait))
            return False
        self.is_keeping_up = not (turn.files or source.has_backlog() or hold.has_ready(horizon))
        self._keep(turn)
        if turn.late and not self._has_warned:
            self._has_warned = True
            logs.logger().warning(
                "events are coming out of order, and are delivered as they come; to sort them set"
                " the source's lateness, or follow = false to read a pipe to its end first"
            )
        open_epoch(conductor, turn, batch)
        return True

    def _say_if_held(self, conductor: Conductor) -> None:
        """Once the clock has stood still for a while, with rows or timers waiting on it."""
        clock, now = conductor.ledger.clock, steady()
        if clock != self._stood_at[0]:
            if self._held_by is not None:
                logs.logger().info(f"the clock is no longer held by the source {self._held_by}")
            self._stood_at, self._held_by = (clock, now), None
        elif now > self._stood_at[1] + _HELD_FOR:
            self._stood_at, waiting = (clock, now), self._state.hold.count
            has_timers = min(conductor.next_due.values(), default=math.inf) < math.inf
            name, why = self.holder(conductor) or (None, "")
            is_stuck = self._state.hold.first <= wall_clock.now() or (
                has_timers and self._input.is_unheard(name)
            )
            if is_stuck and name not in (None, self._held_by):
                self._held_by = name
                message = f"the clock is held by the source {name}: {why}"
                say = logs.logger().info if self._input.has_backlog() else logs.logger().warning
                say(message, waiting_events=waiting)

    def _must_move(self, conductor: Conductor, due: float, horizon: float) -> bool:
        """With no input, the clock moves only for a timer, so as to make no event late in vain."""
        clock = conductor.ledger.clock
        if clock is None:
            return self._input.has_wall_clock
        return due <= horizon and not (conductor.flights and due <= clock)

    def _keep(self, turn: Turn) -> None:
        turn.stamped = self._input.stamped_channels() if self._launch.app.sources else None
        acknowledgements = self._input.acknowledgements()
        variables = self._launch.app.variables
        turn.failures = list(map(variables.masked_failure, turn.failures))
        batch = turn.plain or turn.deferred
        for block in batch.blocks if batch and variables else ():
            block.file = variables.masked(block.file)
        record = encode(turn.for_the_log()) if self._log or self._recorder else b""
        if self._log is not None:
            self._log.append(record)
            self._receipts.note(turn)
            if acknowledgements:
                self._log.sync()
        self._record(record)
        self._state.note(turn)
        for acknowledge in acknowledgements:
            acknowledge()
        self._input.answered()

    def _record(self, record: bytes) -> None:
        if self._recorder is not None:
            self._recorder.add(self._state.turns + 1, record)


def _ceiling(conductor: Conductor, due: float) -> float:
    """How far the clock can move with no timer firing. An epoch in flight may be making one."""
    clock = conductor.ledger.clock
    if clock is None:
        return math.inf
    return clock if conductor.flights else math.nextafter(due, -math.inf)

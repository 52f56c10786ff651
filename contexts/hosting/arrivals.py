"""Puts what reaches a context in one epoch in order, and has the context take it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, islice, repeat
from operator import attrgetter, gt, itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...adapters.schema.blocks import Block, BlockDecoder, Decoded
from ...runtime.context import Context
from ...runtime.events import Event
from ..app.partitions import Partitioning
from ..messages import Done, Epoch, Mark, Parcel
from .parcels import Packer
from .services import Services

Arrival = tuple[float, int, str | None, Event]
"""The clock, the position, the channel (None if it was sent by name), and the event."""

_clock_and_position = itemgetter(0, 1)
_time = attrgetter("time")


class _Run(NamedTuple):
    """Events from one place, as columns."""

    clocks: Iterable[float]
    positions: Iterable[int]
    channel: str | None
    events: Sequence[Event]


class Intake:
    def __init__(
        self,
        services: Services,
        packer: Packer,
        partitioning: Partitioning | None,
        mark: Callable[[Mark], None],
    ) -> None:
        self.decode: Callable[[Block], Decoded] = BlockDecoder(services.context.types).decode
        self.spread: Callable[[int, Event], bool] | None = None
        """By position and event, what this partition takes, if keys alone do not decide that."""
        self._services, self._context = services, services.context
        self._packer, self._partitioning, self._mark = packer, partitioning, mark

    def take(self, epoch: Epoch, done: Done) -> None:
        context = self._context
        late = self._services.late = {n: t for each in epoch.parcels for n, t in each.late.items()}
        blocks = [(block, self._decoded(block, epoch.ours, done)) for block in epoch.blocks]
        subscribes = self._services.settings.subscriptions
        special = subscribes or epoch.feedback or epoch.careful or epoch.skip or self.spread
        is_lone = len(blocks) + len(epoch.parcels) == 1 and not (special or late)
        if is_lone and blocks and epoch.in_order:
            events, positions, *_ = blocks[0][1]
            self._take_in_order(events, _shifted(positions, epoch.shift), sifted=bool(epoch.ours))
            return
        if is_lone and epoch.parcels:
            self._take_parcel(epoch.parcels[0])
            return
        arrivals = self._merged(epoch, blocks, done)
        if subscribes:  # looked up as each one's turn comes, since an action may change it
            subscribed = self._services.subscribed
            arrivals = (each for each in arrivals if each[2] is None or each[2] in subscribed)
        if epoch.careful or epoch.skip:
            arrivals = self._guarded(arrivals, epoch, context)
        context.process_stamped(self._marking_late(arrivals) if late else arrivals)

    def _marking_late(self, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
        set_late, late = self._context.set_late, self._services.late
        for arrival in arrivals:
            set_late(late.get(arrival[1]))
            yield arrival
        set_late(None)

    def _take_parcel(self, parcel: Parcel) -> None:
        """The quick loop serves if each event's time is the clock at which it was sent."""
        context, (_, run) = self._context, self._opened(parcel)
        positions = list(run.positions)
        is_on_time = run.clocks == [event.time for event in run.events]
        if context.started and is_on_time and positions == sorted(positions):
            self._take_in_order(run.events, positions, sifted=False)
        else:
            context.process_stamped(sorted(self._ours(run), key=_clock_and_position))

    def _take_in_order(
        self, events: Sequence[Event], positions: Iterable[int], sifted: bool
    ) -> None:
        if self._partitioning is not None and not sifted:
            ours = self._partitioning.sieve.sift(events)
            events, positions = list(compress(events, ours)), compress(positions, ours)
        self._context.process(events, positions if self._context.outbox.stamped else None)

    def _opened(self, parcel: Parcel) -> tuple[list[int], _Run]:
        """The order of sending, and the events."""
        self._services.learn_of(parcel.contexts)
        (clocks, positions, orders), events = self._packer.unpack(parcel)
        return orders, _Run(clocks, positions, None if parcel.by_name else parcel.to, events)

    def _decoded(self, block: Block, ours: bytes, done: Done) -> Decoded:
        decoded = self.decode(block)
        if ours:
            decoded = _renumbered(decoded, block, ours)
        if ours or self._services.partition == 0:
            done.rejected += decoded.failures
            done.ignored[block.channel] = dict(decoded.ignored)
        return decoded

    def _merged(
        self, epoch: Epoch, blocks: list[tuple[Block, Decoded]], done: Done
    ) -> Iterable[Arrival]:
        """By clock, then position, then sender, then the order of sending."""
        runs = self._feedback(epoch)
        for block, (events, positions, _, _, floors) in blocks:
            clocks: Iterable[float]
            numbers = _shifted(positions, epoch.shift)
            if isinstance(floors, float):
                clocks = repeat(max(floors, self._context.now))
            else:
                clocks = times = floors or [event.time for event in events]
                if not epoch.in_order:
                    clocks = list(
                        islice(accumulate(times, max, initial=self._context.now), 1, None)
                    )
                    if not block.is_stamped:
                        numbers = list(numbers)
                        late = _late(events, numbers, clocks, times)
                        self._services.late |= late
                        done.late += len(late) * (floors is None)  # live input counts its own
            runs.append(_Run(clocks, numbers, block.channel, events))
        if len(runs) == 1 and not epoch.parcels:
            return self._ours(runs[0])
        arrivals = [arrival for run in runs for arrival in self._ours(run)]
        arrivals += self._sent(epoch.parcels, self._ours)
        arrivals.sort(key=_clock_and_position)
        return arrivals

    def _feedback(self, epoch: Epoch) -> list[_Run]:
        """It comes first, at the present clock, and is numbered like input."""
        sent = sorted(self._sent(epoch.feedback, _zipped), key=_clock_and_position)
        runs: list[_Run] = []
        late = {n: time for each in epoch.feedback for n, time in each.late.items()}
        for position, (_, cause, channel, event) in enumerate(sent, epoch.base):
            if late and late.get(cause) == event.time:
                self._services.late[position] = event.time
            if not runs or runs[-1].channel != channel:
                events: list[Event] = []
                runs.append(
                    _Run(
                        repeat(self._context.now),
                        range(position, epoch.base + len(sent)),
                        channel,
                        events,
                    )
                )
            events.append(event)
        return runs

    def _sent(
        self, parcels: list[Parcel], arrivals: Callable[[_Run], Iterable[Arrival]]
    ) -> list[Arrival]:
        """By sender, then in the order of sending."""
        by_sender: dict[tuple[int, int], list[tuple[list[int], _Run]]] = {}
        for parcel in parcels:
            by_sender.setdefault(parcel.sender, []).append(self._opened(parcel))
        found: list[Arrival] = []
        for _, own in sorted(by_sender.items()):
            if len(own) == 1:
                found += arrivals(own[0][1])
            else:
                pairs = [p for orders, run in own for p in zip(orders, _zipped(run), strict=True)]
                for _, (clock, position, channel, event) in sorted(pairs, key=itemgetter(0)):
                    found += arrivals(_Run((clock,), (position,), channel, (event,)))
        return found

    def _ours(self, run: _Run) -> Iterable[Arrival]:
        if self._partitioning is None:
            return _zipped(run)
        if (spread := self.spread) is not None:
            return (each for each in _zipped(run) if spread(each[1], each[3]))
        return compress(_zipped(run), self._partitioning.sieve.sift(run.events))

    def _guarded(
        self, arrivals: Iterable[Arrival], epoch: Epoch, context: Context
    ) -> Iterator[Arrival]:
        """Says what is about to run, so that the coordinator can tell what killed the process."""
        for number, arrival in enumerate(arrivals):
            if epoch.careful:
                self._mark(Mark(None))
            if context.started:
                context.advance(arrival[0])
            if number in epoch.skip:
                problem = RuntimeError("this event ended its process each time, so it was skipped")
                context.report(None, arrival[3], problem)
                continue
            if epoch.careful:
                self._mark(Mark(number))
            yield arrival
        if epoch.careful:
            self._mark(Mark(None))


def _renumbered(decoded: Decoded, block: Block, ours: bytes) -> Decoded:
    """With the positions and lines that a partition's share of a block had in the whole."""
    first, line = block.first_position, block.first_line or 0
    if len(decoded.events) == block.rows:
        lazily: Any = compress(count(first), ours)  # positions are only ever iterated, once
        return decoded._replace(positions=lazily)
    places = list(compress(count(), ours))
    return decoded._replace(
        positions=[first + places[each - first] for each in decoded.positions],
        failures=[replace(f, line=line + places[(f.line or 0) - line]) for f in decoded.failures],
    )


def _late(
    events: list[Event], positions: list[int], clocks: list[float], keys: list[float]
) -> dict[int, float]:
    """A row whose key is minus infinity has no time of its own to be late by."""
    times = list(map(_time, events))
    behind = compress(zip(positions, times, keys, strict=True), map(gt, clocks, times))
    return {position: time for position, time, key in behind if key > -math.inf}


def _shifted(positions: Iterable[int], shift: int) -> Iterable[int]:
    return map(shift.__add__, positions) if shift else positions


def _zipped(run: _Run) -> Iterable[Arrival]:
    return zip(run.clocks, run.positions, repeat(run.channel), run.events, strict=False)

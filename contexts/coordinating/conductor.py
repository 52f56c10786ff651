"""Moves epochs through the graph of contexts, with a bounded number in flight."""

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from ...adapters.files.splitting import shares
from ...adapters.ordering.batches import Batch
from ...adapters.ordering.wild_stamps import END_OF_1970
from ...runtime.errors import ConfigError, CorrelatorError
from ...runtime.events import Failure
from ..app.config import MAX_PROCESSES, App
from ..app.graph import Graph, too_many
from ..messages import (
    WINDOW,
    Done,
    Epoch,
    Hook,
    Inspect,
    Mark,
    Parcel,
    Ready,
    Refusal,
    Request,
    Start,
)
from ..snapshots.ledger import Feedback, Ledger
from .links import Address, Links
from .suspects import Suspects

_FEW_ROWS = 10
FEEDBACK_LIMIT = 20_000
"""An epoch that opens with more feedback events than this takes no input."""


class Finished(NamedTuple):
    """An epoch that every context has taken. `replies` is by rank, then partition."""

    batch: Batch | None
    closing: float | None
    replies: list[Done]


class _Flight(msgspec.Struct):
    number: int
    epoch: Epoch
    batch: Batch | None
    feedback: Feedback
    blocked: dict[str, set[str]]
    """Each context that has not been given the epoch, with those that it waits for."""
    running: dict[str, int]
    """For each context that there was as it opened, how many partitions have yet to finish it."""
    parcels: dict[str, list[Parcel]] = {}
    replies: dict[tuple[int, int], Done] = {}
    unfinished: set[str] = set()
    """The contexts that have more of `on_end` to run. Those downstream have yet to begin it."""


class Conductor:
    def __init__(
        self,
        app: App,
        ledger: Ledger,
        links: Links,
        implicit: list[str],
        deliver: Callable[[Finished], None],
        suspects: Suspects | None = None,
    ) -> None:
        self.ledger = ledger
        self.graph = Graph(app.contexts, implicit)
        self.flights: deque[_Flight] = deque()
        self.waiting: dict[Address, deque[tuple[Request, Callable[[Any], None]]]] = {}
        """For each host, the requests that it has yet to answer."""
        self.next_due: dict[Address, float] = {}
        self.outage_due: dict[Address, float] = {}
        self.max_gap = math.inf
        """A jump of more than this from 1970, or from the first few rows, starts the clock anew."""
        self.suspects = suspects or Suspects()
        self.split_context: str | None = None
        """The context that the `owners` of a batch refer to."""
        self.live = False
        """Whether the input is. Set before `start`."""
        self.on_wall_clock = False
        """Whether any of the input is, as of the last epoch."""
        self.untimed: str | None = None
        """A source that has no times and does not say so, which a timer must not meet."""
        self.managed = False
        """Whether an operator may look into the run. Set before `start`."""
        self.taps: dict[str, list[str] | None] = {}
        self._working: set[Address] = set()  # hosts that will say when their slow work is ready
        self._links, self._implicit, self._deliver = links, implicit, deliver
        self._handles: dict[str, Any] = {}
        self._kept: tuple[int, dict[int, Feedback]] | None = None
        self._hooks: list[Hook] = []
        for name, settings in ledger.created.items():
            if name not in app.contexts:
                self.graph.add(name, settings)

    def start(self, handles: dict[str, Any]) -> None:
        """Start every host. `wait` or `ask` shows whether they could."""
        self._handles = handles
        for name in self.graph.contexts:
            self._start(name)

    def ask(self, request: Request) -> dict[Address, Any]:
        """Every host's reply, once no epoch is in flight."""
        self.wait()
        replies: dict[Address, Any] = dict.fromkeys(self.waiting)
        for address in replies:
            self.request(address, request, partial(replies.__setitem__, address))
        self.wait()
        return replies

    def request(self, address: Address, request: Request, then: Callable[[Any], None]) -> None:
        self.waiting.setdefault(address, deque()).append((request, then))
        self._links.send(address, request)

    def step(self, timeout: float | None = None) -> bool:
        """Take one reply, if one comes in time."""
        if (received := self._links.receive(timeout)) is None:
            return False
        address, reply = received
        if isinstance(reply, Refusal):
            raise (ConfigError if reply.exit_status == 2 else CorrelatorError)(reply.message)
        if isinstance(reply, Mark):
            self.suspects.marks[address] = reply.arrival
        elif isinstance(reply, Ready):
            self.ledger.feedback.setdefault(self.ledger.epoch, Feedback())
        else:
            self.waiting[address].popleft()[1](reply)
        return True

    def wait(self) -> None:
        while any(self.waiting.values()):
            self.step()

    def make_room(self) -> bool:
        """Wait until the next epoch may open, and say whether it may take input."""
        while not self._has_room(self.ledger.epoch):
            self.step()
        due = self.ledger.feedback.get(self.ledger.epoch)
        return due is None or due.count <= FEEDBACK_LIMIT

    def open(
        self,
        batch: Batch | None = None,
        *,
        until: float | None = None,
        hook: Hook | None = None,
        in_order: bool = True,
        wall: float | None = None,
    ) -> None:
        """Open the next epoch. It moves the clock to the end of `batch`, or to `until`."""
        self.make_room()
        ledger = self.ledger
        if batch and batch.count and batch.opening:
            ledger.admit(batch.opening)
        number, ledger.epoch = ledger.epoch, ledger.epoch + 1
        feedback = ledger.feedback.pop(number, None) or Feedback()
        epoch = Epoch(
            None if self._kept else number, ledger.clock, ledger.clock, hook, taps=self.taps
        )
        epoch.on_wall_clock = self.on_wall_clock
        epoch.wall = wall
        failures = self._create(epoch, feedback)
        epoch.base = ledger.taken + ledger.shift
        epoch.shift = ledger.shift = ledger.shift + feedback.count
        first, last = (batch.opening, batch.closing) if batch else (until, until)
        if first is not None and last is not None:
            clock = ledger.clock
            if batch and batch.count and clock is not None and first > clock + self.max_gap:
                epoch.restarts = clock <= END_OF_1970 or ledger.taken <= _FEW_ROWS
            epoch.opening = first if clock is None or epoch.restarts else clock
            epoch.closing = ledger.clock = max(epoch.opening, last)
            epoch.in_order = in_order and first >= epoch.opening
        for block in batch.blocks if batch else ():
            end = block.positions[-1] + 1 if block.positions else block.first_position + block.rows
            ledger.taken = max(ledger.taken, end)
        blocked = {name: set(upstream) for name, upstream in self.graph.upstream.items()}
        running = {name: each.partitions for name, each in self.graph.contexts.items()}
        self.flights.append(_Flight(number, epoch, batch, feedback, blocked, running))
        if failures:
            self.flights[-1].replies[MAX_PROCESSES, 0] = Done(failures=failures)
        self._release(self.flights[-1])

    def settle_step(self) -> bool:
        """Do a little towards having no feedback left and no epoch in flight. False once so."""
        due = min(self.ledger.feedback, default=None)
        if due is not None and self._has_room(due):
            self.ledger.epoch = due  # the epochs before it would do nothing
            self.open()
        elif self.flights or (self._working and self._kept is None):
            self.step()
        else:
            return False
        return True

    def settle(self) -> None:
        while self.settle_step():
            pass

    def drain_step(self) -> bool:
        """Move the clock towards the ledger's deadline. False once it is there.

        The steps share an epoch number, so feedback waits for the last, and their size is of no
        consequence.
        """
        ledger = self.ledger
        horizons = [status.horizon for status in self.ask(Inspect(horizon=True)).values()]
        until = min(ledger.deadline, *horizons)
        self.open(until=until, hook="drain")
        self.wait()
        if until < ledger.deadline:
            ledger.epoch -= 1
        return until < ledger.deadline

    def close_batches(self) -> bool:
        """Whether any was unfinished."""
        self.open(hook="close_batches")
        replies = self.flights[-1].replies
        self.wait()
        return any(done.closed_batch for done in replies.values())

    def end_step(self) -> bool:
        """Run a part of `on_end`. False after the last, which feedback waits for."""
        self.open(hook="on_end")
        unfinished = self.flights[-1].unfinished
        self.wait()
        if unfinished:
            self.ledger.epoch -= 1
            self.ledger.shift += 1  # so that what the next part sends has a later position
        return bool(unfinished)

    def begin(self, recovering: bool) -> None:
        """Start to load the monitors that were not restored. `aside_step` does the rest."""
        if recovering:
            self.aside("on_begin_recovery", "load", "on_conclude_recovery")
        else:
            self.aside("load")

    def aside(self, *hooks: Hook) -> None:
        """Start on hooks that run wherever a run happens to start or stop.

        They settle their own feedback, and what was waiting keeps its turn.
        """
        ledger = self.ledger
        self._kept, ledger.feedback = (ledger.epoch, ledger.feedback), {}
        self._hooks = list(hooks)
        self.aside_step()

    def aside_step(self) -> bool:
        """False once the hooks are done."""
        if self._kept is not None and not self.settle_step():
            if self._hooks:
                self.open(hook=self._hooks.pop(0))
            else:
                (self.ledger.epoch, self.ledger.feedback), self._kept = self._kept, None
        return self._kept is not None

    def finish_aside(self) -> None:
        while self.aside_step():
            pass

    def _has_room(self, number: int) -> bool:
        return not self.flights or self.flights[0].number > number - WINDOW

    def _create(self, epoch: Epoch, feedback: Feedback) -> list[Failure]:
        """Each host keeps to the cap on processes, but several may pass it together."""
        contexts, now = self.graph.contexts, self.ledger.clock or 0.0
        lost: Counter[str] = Counter()
        for _, name, settings in sorted(feedback.created, key=lambda each: each[0]):
            if name in contexts:
                continue
            if sum(each.partitions for each in contexts.values()) < MAX_PROCESSES:
                epoch.created[name] = self.ledger.created[name] = settings
                self.graph.add(name, settings)
            else:
                lost[name] = 0
        for name in epoch.created:
            self._start(name)
        for name, parcel in feedback.parcels:
            if name not in contexts:
                lost[name] += parcel.count
        return [
            Failure(f"{too_many(name)}; {count} event(s) sent to it were dropped", time=now)
            for name, count in lost.items()
        ]

    def start_of(self, address: Address) -> Start:
        """What starts that host from the last snapshot."""
        name, partition = address
        heads = self.ledger.heads.get(name, [])
        created = {
            n: each for n, each in self.ledger.created.items() if each is self.graph.contexts[n]
        }
        start = Start(name, partition, self._implicit, created, heads, self._handles)
        start.live, start.managed, start.amendments = (
            self.live,
            self.managed,
            self.ledger.amendments,
        )
        return start

    def _start(self, name: str) -> None:
        for partition in range(self.graph.contexts[name].partitions):
            address = Address(name, partition)
            self.request(address, self.start_of(address), lambda status: None)

    def _release(self, flight: _Flight) -> None:
        for name in [name for name, upstream in flight.blocked.items() if not upstream]:
            del flight.blocked[name]
            settings = self.graph.contexts[name]
            blocks = flight.batch.blocks if flight.batch else []
            epoch = msgspec.structs.replace(
                flight.epoch,
                blocks=[block for block in blocks if block.channel in settings.channels],
                feedback=[parcel for to, parcel in flight.feedback.parcels if to == name],
                parcels=flight.parcels.pop(name, []),
            )
            if not flight.unfinished.isdisjoint(self.graph.upstream[name]):
                flight.unfinished.add(name)
                epoch.hook = None
            epochs = [epoch] * settings.partitions
            if name == self.split_context and flight.batch and flight.batch.owners:
                epochs = [
                    msgspec.structs.replace(epoch, blocks=[block], ours=ours)
                    for block, ours in shares(blocks[0], flight.batch.owners, settings.partitions)
                ]
            for partition, own in enumerate(epochs):
                address = Address(name, partition)
                guarded = self.suspects.guard(address, own)
                self.request(address, guarded, partial(self._done, flight, address))

    def _done(self, flight: _Flight, address: Address, done: Done) -> None:
        sender, host = address.context, (self.graph.ranks[address.context], address.partition)
        if self.untimed is not None and done.timed is not None:
            raise no_clock(self.untimed, done.timed, sender)
        flight.replies[host] = done
        self.next_due[address], self.outage_due[address] = done.next_due, done.outage_due
        if done.unfinished:
            flight.unfinished.add(sender)
        for parcel in done.parcels:
            edges = [(parcel.to, False)] if parcel.by_name else self.graph.edges(sender, parcel.to)
            for receiver, forward in edges:
                if receiver in flight.blocked and forward:
                    flight.parcels.setdefault(receiver, []).append(parcel)
                elif parcel.by_name or receiver in flight.running:
                    self._feedback(flight).parcels.append((receiver, parcel))
        if self.live:
            (self._working.add if done.answers_due else self._working.discard)(address)
        else:
            turns = self.ledger.feedback if self._kept is None else self._kept[1]
            for due in done.answers_due:
                if due >= (self.ledger.epoch if self._kept is None else self._kept[0]):
                    turns.setdefault(due, Feedback())
        if done.created:
            self._feedback(flight).created += [(host, *each) for each in done.created.items()]
        flight.running[sender] -= 1
        if not flight.running[sender]:
            for upstream in flight.blocked.values():
                upstream.discard(sender)
            self._release(flight)
        while self.flights and not any(self.flights[0].running.values()):
            over = self.flights.popleft()
            replies = [over.replies[host] for host in sorted(over.replies)]
            self._deliver(Finished(over.batch, over.epoch.closing, replies))

    def _feedback(self, flight: _Flight) -> Feedback:
        return self.ledger.feedback.setdefault(flight.number + WINDOW, Feedback())


def no_clock(path: str, monitor: str, context: str) -> ConfigError:
    return ConfigError(
        f"{path} has no column or key named time or timestamp, but the monitor"
        f" {monitor} in context {context} has timers or windows. Name the"
        ' column in the source, time = "column", or set time = false to run with no clock'
    )

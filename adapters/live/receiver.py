"""Reads a transport on a thread of its own, a little ahead of the run, and reconnects it."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...persistence.outages import pauses
from ...persistence.urls import shown
from ...runtime.durations import seconds
from ...runtime.errors import CorrelatorError
from ...runtime.source_events import SourceDown, SourceUp
from ..ordering.clocks import steady
from ..settings import source_name
from .transport import Received, Transport

_LOOK_EVERY = 0.02
_STALL = 0.25
_AHEAD_BYTES = 1 << 20
_BYTES_PER_DELIVERY = 64
_CLOSING_TIME = 2.0
_RESENDING = 5.0
"""How long producers that lost their connection are given to send again."""


class Resumed(NamedTuple):
    partition: str


Item = Received | Resumed | SourceDown | SourceUp


class Arrival(NamedTuple):
    item: Item
    at: float
    is_backlog: bool
    """Whether it may have waited to be read since long before `at`."""
    missed_at: float = -math.inf
    """When the source was last found empty before it."""


def weight(delivery: Received) -> int:
    """About how many bytes it takes to keep."""
    return (delivery.far.size if delivery.far else len(delivery.data)) + _BYTES_PER_DELIVERY


class Receiver:
    """Read `empty_at` and `has_ended` before `waiting`: they are set after it is added to.

    Its times are steady times.
    """

    def __init__(self, name: str, transport: Transport, ring: Callable[[], None]) -> None:
        self.transport = transport
        self.waiting: deque[Arrival] = deque()
        self.empty_at = -math.inf
        """When it was last found empty."""
        self.is_pipe = transport.source.url is None and not transport.can_resend
        self.has_ended = False
        self.error: BaseException | None = None
        self._name, self._ring = name, ring
        grace = transport.source.grace
        self.grace = math.inf if grace is None else seconds(grace)
        """The longest that the clock waits for it."""
        self._resent_by = -math.inf
        self._listening_until = 0.0  # a read that is waiting would return if anything came
        self._down_since: float | None = None
        self._is_open = False
        self._is_behind = True
        self._added = self._taken = 0
        self._room = threading.Event()
        self._wishes: deque[tuple[str, bool]] = deque()
        self._paused: set[str] = set()
        self._thread: threading.Thread | None = None

    def start(self, positions: dict[str, Any], recovering: bool, was_down: bool = False) -> None:
        self._positions, self._may_resend = positions, recovering
        self._down_since = steady() if was_down else self._down_since
        self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """About how many bytes are in `waiting`."""
        return self._added - self._taken

    def take(self) -> Arrival:
        arrival = self.waiting.popleft()
        if type(arrival.item) is Received:
            self._taken += weight(arrival.item)
            if not self._room.is_set() and self.backlog <= _AHEAD_BYTES // 2:
                self._room.set()
        return arrival

    def succeed(self, other: Receiver) -> None:
        """Take over from one that has stopped, and whose deliveries are to be read again."""
        self._down_since = other._down_since
        self.waiting += [e for e in other.waiting if isinstance(e.item, SourceDown | SourceUp)]

    def pause(self, partition: str, is_paused: bool) -> None:
        """Each wish to go on is answered with a Resumed."""
        self._wishes.append((partition, is_paused))

    @property
    def is_down(self) -> bool:
        """Whether it cannot be reached, and input may be waiting in it."""
        since = self._down_since
        if since is None or self._is_open:
            return since is not None
        # A file that has never been there has no rows yet.
        has_input = bool(self.transport.source.url or self._positions)
        return steady() < since + (self.grace if has_input else min(self.grace, _RESENDING))

    @property
    def is_resending(self) -> bool:
        """Whether its producers have yet to show that they have nothing more after a break."""
        return self.empty_at < self._resent_by and not (self.has_ended or self._down_since)

    def quiet_until(self) -> float:
        """No input that came before this is still to be read. An outage that is over its grace
        counts as quiet."""
        now, is_given_up = steady(), self._down_since is not None and not self.is_down
        return now if is_given_up or now < self._listening_until else self.empty_at

    def stop(self) -> None:
        """Read no more. What is in `waiting` stays."""
        self.transport.closing.set()
        self._room.set()
        if self._thread is not None:
            self._thread.join(_CLOSING_TIME)
        self._thread = None

    def _run(self) -> None:
        try:
            self._stay_connected()
        except EOFError:
            self.has_ended = True
        except CorrelatorError as error:
            self.error = error
        except BaseException as error:
            name = source_name(self.transport.source)
            self.error = CorrelatorError(f"cannot read {name}: {self._describe(error)}")
        self._ring()

    def _stay_connected(self) -> None:
        transport, waits = self.transport, pauses()
        while not transport.closing.is_set():
            try:
                transport.open(dict(self._positions))
                self._is_open = True
                self._read_on()
            except transport.outages as error:
                self._is_open = False
                self._may_resend = True
                self._is_behind |= steady() > self._listening_until + _STALL
                if self._down_since is None:
                    self._add(SourceDown(self._name, self._describe(error)), steady())
                    self._down_since, waits = steady(), pauses()
            finally:
                transport.close()
            transport.closing.wait(next(waits))
            self._grant_wishes()  # or the clock would wait for a paused partition beyond the grace

    def _read_on(self) -> None:
        transport, before, timeout = self.transport, steady(), 0.0
        self._is_behind = True
        if self._may_resend and not transport.knows_backlog:
            # The writer of a pipe may be a query that takes any time to give its first row.
            is_bounded = self.is_pipe or self.grace < math.inf
            self._resent_by = before + (self.grace if is_bounded else _RESENDING)
        if self._paused:
            transport.pause(self._paused)
        while not transport.closing.is_set():
            if self._wishes:
                self._grant_wishes()
                transport.pause(self._paused)
            listens = not self._is_behind and transport.looked_at is None
            self._listening_until = before + _LOOK_EVERY if listens else 0.0
            delivery = transport.read(timeout)
            self._listening_until, now = 0.0, steady()
            if self._down_since is not None:  # not before a read, which shows that it works
                self._down_since = None
                self._add(SourceUp(self._name), now)
            if delivery is None:
                age = 0.0 if transport.looked_at is None else time.time() - transport.looked_at
                self.empty_at = now - max(0.0, age)
                self._is_behind = age > _STALL or self.is_resending
                self._ring()
            else:
                if self._resent_by == math.inf:  # the writer is heard, and may be slow to go on
                    self._resent_by = now + _STALL
                self._is_behind |= transport.is_behind or now - before > _STALL
                self._positions[delivery.partition] = delivery.position
                self._added += weight(delivery)
                self._add(delivery, now)
                self._wait_for_room()
            # A steady source is empty for too short a time to be found so by a read that waits.
            before, timeout = now, 0.0 if delivery and self._is_behind else _LOOK_EVERY

    def _grant_wishes(self) -> None:
        while self._wishes:
            partition, is_paused = self._wishes.popleft()
            if is_paused:
                self._paused.add(partition)
            else:
                self._paused.discard(partition)
                self._is_behind = True
                self._add(Resumed(partition), steady())

    def _add(self, item: Item, now: float) -> None:
        missed_at = -math.inf if self.is_resending else self.empty_at
        self.waiting.append(Arrival(item, now, self._is_behind, missed_at))
        self._ring()

    def _wait_for_room(self) -> None:
        while self.backlog > _AHEAD_BYTES and not self.transport.closing.is_set():
            self._is_behind = True
            self._room.clear()
            self._room.wait(_LOOK_EVERY)

    def _describe(self, error: BaseException) -> str:
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        url = self.transport.source.url or ""
        text = text.replace(url, shown(url)) if url else text
        password = url.partition("://")[2].rpartition("@")[0].partition(":")[2]
        for secret in {password, unquote(password)} - {""}:
            text = text.replace(secret, "***")
        return text

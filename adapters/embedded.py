"""The source through which a program sends events to the correlator inside it."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec

from ..runtime.errors import ConfigError, CorrelatorError
from ..runtime.events import UNTIMED, Event, Failure
from .live.decoder import Lines, LiveDecoder, Piece
from .live.transport import Received, Transport
from .ordering.clocks import wall_clock
from .ordering.wild_stamps import Plausible
from .schema.blocks import has_moments, is_plain, join_records, pack_events
from .settings import SourceSettings

SCHEME = "embedded"

_WAITING_BYTES = 4 << 20
_SENDER_PAUSE = 0.005
_OWN_EPOCH = 200
"""This many events that need no sorting go on as one block. Fewer are better joined to others."""
_pack = msgspec.msgpack.Encoder().encode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_time = attrgetter("time")


class Inbox:
    """What the program has sent on one channel, until the run reads it."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.waiting: deque[Received] = deque()
        self.size = 0
        self.untaken = 0
        """How many deliveries the run has yet to take, and to log if it has a log."""
        self.senders = 0
        """How many lists or DataFrames are being sent. Each is a backlog until it is whole."""
        self.is_read_out = True
        """Whether the run has found it empty since the last delivery."""
        self.is_shut = False
        """It takes no more."""
        self.is_closed = False
        """And the input ends after what it has."""

    def has_room(self) -> bool:
        return self.size < _WAITING_BYTES

    def put(self, events: list[Event], taken: threading.Event, table: Plausible | None) -> None:
        """`taken` is set once the run has them, and has logged them. One with no time is now.

        `table` is given if they are part of a DataFrame.
        """
        times, now = list(map(_time, events)), wall_clock.now()
        if not math.isfinite(sum(times)):
            events = list(map(partial(_timed, now), events))
            times = list(map(_time, events))
        data, fields = _as_array(events), {"times": times, "now": now, "table": table}
        with self.changed:
            if self.is_shut:
                raise not_running()
            acknowledge = partial(self._acknowledge, taken)
            self.waiting.append(Received(data, acknowledge=acknowledge, fields=fields))
            self.untaken, self.is_read_out = self.untaken + 1, False
            self.size += len(data)
            self.changed.notify_all()

    @contextmanager
    def sending(self) -> Iterator[None]:
        with self.changed:
            self.senders += 1
        try:
            yield
        finally:
            with self.changed:
                self.senders -= 1
                self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.is_shut = self.is_closed = True
            self.changed.notify_all()

    def drain(self) -> None:
        """Take no more, and wait until the run has all of it, or has ended."""
        with self.changed:
            self.is_shut = True
            self.changed.wait_for(lambda: self.is_closed or (self.is_read_out and not self.untaken))

    def _acknowledge(self, taken: threading.Event) -> None:
        taken.set()
        with self.changed:
            self.untaken -= 1
            if self.is_shut:
                self.changed.notify_all()


def not_running() -> CorrelatorError:
    return CorrelatorError("the correlator is not running")


def _timed(now: float, event: Event) -> Event:
    if event.time == UNTIMED:
        return msgspec.structs.replace(event, time=now)
    if not math.isfinite(event.time):
        raise ValueError(f"the time of {event!r} is out of range")
    return event


def _as_array(events: list[Event]) -> bytes:
    """In one call, unless some need an envelope."""
    if all(is_plain(kind) and not has_moments(kind) for kind in set(map(type, events))):
        with suppress(OverflowError):
            return _pack(events)
    runs = (pack_events(kind, list(alike)) for kind, alike in groupby(events, type))
    return join_records(list(chain.from_iterable(runs)))


inboxes: dict[str, Inbox] = {}
"""By URL. It is filled only in the process of the program."""


class _Packed(LiveDecoder):
    def message(self, data: bytes, now: float, plain_from: float, fields: Any = None) -> Piece:
        times, table = list(map(float, fields["times"])), fields["table"]
        piece = Piece(untimed_at=fields["now"], is_table=table is not None)
        wild = self._wild(times, fields["now"]) if table is None else table.problems(times)
        # Those with no time are all in order, but must be known for what they are.
        is_untimed = fields["now"] in times and not self._ignores_times
        is_large = len(times) >= _OWN_EPOCH and plain_from < math.inf and not (wild or is_untimed)
        if is_large and self._is_next(times, math.inf if table else now, plain_from):
            piece.plain = Lines(data, 0, len(times), len(times), (times[0], times[-1]))
            return piece
        piece.times, piece.records = times, list(map(bytes, _split(data)))
        if wild:
            rows = list(zip(times, piece.records, strict=True))
            texts = ((wild[t], repr(msgspec.msgpack.decode(row))) for t, row in rows if t in wild)
            piece.failures = [Failure(cause, text=text) for cause, text in texts]
            piece.times = [stamp for stamp, _ in rows if stamp not in wild]
            piece.records = [record for stamp, record in rows if stamp not in wild]
        return piece


class EmbeddedSource(Transport):
    outages = ()
    knows_backlog = True
    decoder = _Packed

    def __init__(self, source: SourceSettings, options: Any) -> None:
        super().__init__(source, options)
        if source.url not in inboxes:
            raise ConfigError(f"{source.url}: only a Correlator inside a program has such a source")
        self._inbox = inboxes[source.url]

    def read(self, timeout: float) -> Received | None:
        inbox = self._inbox
        with inbox.changed:
            while not inbox.changed.wait_for(lambda: inbox.waiting or inbox.is_closed, timeout):
                if not inbox.senders or self.closing.is_set():
                    inbox.is_read_out = True
                    inbox.changed.notify_all()
                    return None
                timeout = _SENDER_PAUSE
            if not inbox.waiting:
                raise EOFError
            received = inbox.waiting.popleft()
            inbox.size -= len(received.data)
            inbox.changed.notify_all()
        return received

"""Reads every partition of Kafka topics, from the offsets that the snapshot and input log hold."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from ...runtime.errors import ConfigError, StateError
from ..endpoints import Refused
from ..live.transport import Received, Transport
from ..settings import SourceSettings, source_name
from .clients import (
    ANSWER_SECONDS,
    EARLIEST,
    LATEST,
    Clients,
    Key,
    Offsets,
    bounds,
    checked,
    places,
)
from .fetcher import Fetched, Fetcher, Fetching, FieldOptions, Unpacker
from .rereader import Rereader

_REFRESH_SECONDS = 30
_COMMIT_SECONDS = 1


class KafkaSource(Transport):
    """A position is a list of topic, partition and next offset.

    On the wall clock all partitions are one to the engine, which can then pass rows on undecoded.
    """

    can_pause = True
    elsewhere: Callable[[threading.Event], Fetching] | None = None
    """If set before `open`, it is given `closing`, and gives what fetches the messages."""

    class Options(FieldOptions, Transport.Options, kw_only=True):
        topic: str | Annotated[list[str], msgspec.Meta(min_length=1)]
        start: Literal["earliest", "latest"] = "earliest"
        group: str | None = None
        readers: Annotated[int, msgspec.Meta(ge=0, le=64)] | None = None

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        self._topics = [options.topic] if isinstance(options.topic, str) else options.topic
        self.clients = Clients(source, options, self._topics)
        self._unpacker = Unpacker(source, options)
        self._keeps_apart = source.clock == "event"
        self._consumer: Any = None
        self._has_worked = False

    def open(self, positions: Mapping[str, Any]) -> None:
        self._ready: deque[Received] = deque()
        self._saved: Offsets = {}
        for position in positions.values():
            for topic, partition, offset in position:
                self._saved[topic, partition] = max(offset, self._saved.get((topic, partition), 0))
        self._next: Offsets = {}
        self._backlog_ends: Offsets = {}
        self._paused: set[Key] = set()
        self._committed_at, own = time.monotonic(), self.connect()
        self._fetcher: Fetching = self.elsewhere(self.closing) if self.elsewhere else own
        try:
            with self.clients.asking():
                self._assign_new()
        except Refused as refusal:
            if self._has_worked:
                raise
            raise ConfigError(f"cannot read {source_name(self.source)}: {refusal}") from None
        if not self._has_worked:
            self.log.info(f"reading {', '.join(self._topics)}", partitions=len(self._next))
        self._has_worked = True

    def connect(self) -> Fetcher:
        """It has no partitions yet, and lasts until `close`."""
        self._logged: deque[Offsets] = deque()
        self.clients.forget()
        self._consumer = self.clients.consumer(self.options.group or "correlator")
        return Fetcher(self.clients, self._consumer, self._unpacker)

    def rereader(self) -> Rereader:
        clients = Clients(self.source, self.options, self._topics)
        return Rereader(clients, self._unpacker, self._within)

    def read(self, timeout: float) -> Received | None:
        deadline = time.monotonic() + timeout
        with self.clients.asking():
            while not (self._ready or self.closing.is_set()):
                for fetched in self._fetcher.fetch(timeout):
                    self._take(fetched)
                self._keep_house()
                timeout = 0.02 if self._fetcher.is_behind else deadline - time.monotonic()
                if timeout <= 0:
                    break
        self.is_behind, self.looked_at = self._fetcher.is_behind, self._fetcher.looked_at
        return self._ready.popleft() if self._ready else None

    def pause(self, partitions: Set[str]) -> None:
        paused = {key for key in self._next if _name(key) in partitions}
        with self.clients.asking():
            if stopped := paused - self._paused:
                self._fetcher.unassign(stopped)
            if resumed := self._paused - paused:
                ends = {key: end for key, end in self._backlog_ends.items() if key in resumed}
                self._fetcher.assign({key: self._next[key] for key in resumed}, ends)
        self._paused = paused

    def close(self) -> None:
        consumer, self._consumer, self.is_behind = self._consumer, None, False
        if consumer is not None:
            self._commit(consumer)
            consumer.close()

    def _assign_new(self) -> None:
        consumer, self._refreshed_at = self._consumer, time.monotonic()
        # Once it has partitions, a poll would take messages.
        poll = (lambda: None) if self._next else partial(consumer.poll, 0)
        keys = [(t, n) for t in self._topics for n in self.clients.partitions(consumer, t, poll)]
        if not (keys := [key for key in keys if key not in self._next]):
            return
        firsts, ends = bounds(consumer, keys, EARLIEST), bounds(consumer, keys, LATEST)
        known = {topic for topic, _ in (*self._saved, *self._next)}
        starts = {
            key: ends[key]
            if self.options.start == "latest" and key[0] not in known
            else firsts[key]
            for key in keys
        }
        if self.options.group and (fresh := {k: 0 for k in keys if k[0] not in known}):
            answers = checked(consumer.committed(places(fresh), ANSWER_SECONDS))
            starts |= {(a.topic, a.partition): a.offset for a in answers if a.offset >= 0}
        for key in keys:
            starts[key] = self._within(
                key, self._saved.get(key, starts[key]), firsts[key], ends[key]
            )
        self._fetcher.assign(starts, ends)
        self._next |= starts
        self._backlog_ends |= {key: ends[key] for key in keys if starts[key] < ends[key]}
        self._announce(keys)

    def _within(self, key: Key, offset: int, first: int, end: int) -> int:
        place = f"partition {key[1]} of {key[0]}"
        if offset > end:
            raise StateError(
                f"{source_name(self.source)}: {place} was read up to offset {offset}, and now ends"
                f" at {end}; if the topic was made anew, give the source another name"
            )
        if offset < first:
            self.log.error(f"{first - offset} messages of {place} were deleted before being read")
        return max(offset, first)

    def _announce(self, keys: list[Key]) -> None:
        """Logs where each starts. On event time, the clock then waits for those with a backlog."""
        for key in keys if self._keeps_apart else keys[:1]:
            ends = bool(self._backlog_ends) and key not in self._backlog_ends
            self._give(Received(b"", ends=ends and self._keeps_apart), {key: self._next[key]})

    def _take(self, fetched: Fetched) -> None:
        reached = {(topic, partition): end for topic, partition, _, end in fetched.ranges}
        caught_up = [k for k, end in reached.items() if end >= self._backlog_ends.get(k, end + 1)]
        if fetched.received is None:
            caught_up = [key for key in reached if key in self._backlog_ends]
        for key in caught_up:
            del self._backlog_ends[key]
        # One that has caught up must not hold back the rest, until they all have. They are waited
        # for again ahead of the last one's messages, which may reach beyond its backlog.
        announces = caught_up and self._keeps_apart
        if announces and not self._backlog_ends:
            self._announce(list(self._next))
        if fetched.received is not None:
            self._next |= reached
            self._give(fetched.received, reached)
        if announces and self._backlog_ends:
            self._announce(caught_up)

    def _give(self, received: Received, reached: Offsets) -> None:
        offsets = reached if self._keeps_apart else self._next
        self._ready.append(
            received._replace(
                position=[(*each, offset) for each, offset in offsets.items()],
                partition=_name(*reached) if self._keeps_apart else "",
                acknowledge=partial(self._logged.append, reached) if self.options.group else None,
            )
        )

    def _keep_house(self) -> None:
        now = time.monotonic()
        if now - self._committed_at > _COMMIT_SECONDS:
            self._committed_at = now
            self._commit(self._consumer)
            if self.elsewhere:  # its notices would pile up, and outages are for the readers to tell
                self._consumer.poll(0)
                self.clients.forget()
        if now - self._refreshed_at > _REFRESH_SECONDS:
            self._assign_new()

    def _commit(self, consumer: Any) -> None:
        """For tools that watch a group's lag, and for a run with no saved offsets."""
        offsets: Offsets = {}
        while self._logged:
            offsets |= self._logged.popleft()
        if offsets:
            consumer.commit(offsets=places(offsets), asynchronous=True)


def _name(key: Key) -> str:
    return f"{key[0]}/{key[1]}"

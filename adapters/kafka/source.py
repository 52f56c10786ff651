"""Reads every partition of Kafka topics, from the offsets that the snapshot and input log hold."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from ...persistence.outages import Unavailable
from ...runtime.errors import ConfigError, StateError
from ..endpoints import Refused
from ..live.transport import Received, Transport
from ..settings import SourceSettings, ignores_times, source_name
from .backlog import Backlog
from .clients import ANSWER_SECONDS, EARLIEST, Clients, Key, Offsets, bounds
from .fetcher import Fetched, Fetcher, Fetching, FieldOptions, Unpacker
from .group import Group
from .rereader import Rereader
from .surveyor import Survey, Surveyor

_BEHIND_SECONDS = 0.25
_FRESH_SECONDS, _STUCK_SECONDS = 0.1, 1
"""A survey that takes longer than the first allows no None, and than the second no reading."""
_SILENT_SECONDS = 3 * ANSWER_SECONDS
_COMMIT_SECONDS = 1


class KafkaSource(Transport):
    """A position is a list of topic, partition, next offset and, if it is known, the topic's id.

    On the wall clock all partitions are one to the engine, which can then pass rows on undecoded.
    """

    can_pause = knows_backlog = True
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
        if registry := self._unpacker.registry:
            self.clients.is_tied_here |= registry.is_tied_here
        self._keeps_apart = not ignores_times(source)
        self._consumer: Any = None
        self._surveyor: Surveyor | None = None
        self.looked_at = -math.inf
        self._has_worked = False

    def open(self, positions: Mapping[str, Any]) -> None:
        self._ready: deque[Received] = deque()
        self._saved: Offsets = {}
        for position in positions.values():
            for topic, partition, offset, *_ in position:
                self._saved[topic, partition] = max(offset, self._saved.get((topic, partition), 0))
        self._ids = _ids_in(positions.values())
        self._next: Offsets = {}
        self._backlog_ends: Offsets = {}
        self._backlog = Backlog(self._next)
        self._last_empty: Survey | None = None
        self._surveyed: Survey | None = None
        own = self.connect()
        self._fetcher: Fetching = self.elsewhere(self.closing) if self.elsewhere else own
        self._surveyor = Surveyor(Clients(self.source, self.options, self._topics))
        try:
            with self.clients.asking():
                self._take_survey(self._surveyor.first())
                self._surveyor.start()
        except Refused as refusal:
            if self._has_worked:
                raise
            raise ConfigError(f"cannot read {source_name(self.source)}: {refusal}") from None
        if not self._has_worked:
            self.log.info(f"reading {', '.join(self._topics)}", partitions=len(self._next))
        self._has_worked = True

    def connect(self) -> Fetcher:
        """It has no partitions yet, and lasts until `close`."""
        self.clients.forget()
        self._group = Group(self.options.group, self.log) if self.options.group else None
        own = {"on_commit": self._group.on_commit} if self._group else {}
        self._consumer = self.clients.consumer(self.options.group, **own)
        self._kept_house_at = time.monotonic()
        return Fetcher(self.clients, self._consumer, self._unpacker)

    def rereader(self, positions: list[Any]) -> Rereader:
        """For the topics that these positions are in. May raise Unavailable."""
        clients = Clients(self.source, self.options, self._topics)
        self._check_ids(_ids_in(positions), Surveyor(clients).first())
        return Rereader(clients, self._unpacker, self._within)

    def read(self, timeout: float) -> Received | None:
        """It outlasts `timeout` for as long as a partition has more, or is out of reach."""
        assert self._surveyor is not None
        left, deadline = timeout, time.monotonic() + timeout
        with self.clients.asking():
            while not (self._ready or self.closing.is_set()):
                survey = self._drained_by(self._surveyor, waited=timeout - left)
                # Under a steady flow no fetch is empty, so each survey gives a None.
                if survey and not self._ready and (survey is not self._last_empty or left < 0):
                    self._last_empty, self.looked_at = survey, self._backlog.read_until
                    break
                if self._surveyor.overdue > _STUCK_SECONDS:
                    # The others' rows would pile up behind a partition that is away.
                    self.closing.wait(0.02)
                    continue
                for fetched in self._fetcher.fetch(max(left, 0) if survey else 0.02):
                    self._take(fetched)
                self._keep_house()
                left = deadline - time.monotonic()
        self.is_behind = time.time() > self._backlog.read_until + _BEHIND_SECONDS
        return self._ready.popleft() if self._ready else None

    def pause(self, partitions: Set[str]) -> None:
        paused, before = {k for k in self._next if _name(k) in partitions}, self._backlog.paused
        with self.clients.asking():
            if stopped := paused - before:
                self._fetcher.unassign(stopped)
            if resumed := before - paused:
                self._fetcher.assign({key: self._next[key] for key in resumed})
        self._backlog.paused = paused

    def close(self) -> None:
        consumer, self._consumer, self.is_behind = self._consumer, None, False
        if self._surveyor is not None:
            self._surveyor.stop()
        if consumer is not None:
            if self._group:
                self._group.commit(consumer)
            consumer.close()

    def _drained_by(self, surveyor: Surveyor, waited: float) -> Survey | None:
        """The last survey, if it is recent and all that it found has been read."""
        if (survey := surveyor.latest()) is not self._surveyed:
            self._take_survey(survey)
        key = self._backlog.lagging(survey)
        if key and waited > _SILENT_SECONDS:
            raise Unavailable(f"partition {key[1]} of {key[0]} gave nothing for {waited:.0f} s")
        return None if key or surveyor.overdue > _FRESH_SECONDS else survey

    def _take_survey(self, survey: Survey) -> None:
        self._check_ids(self._ids, survey)
        if keys := sorted(survey.ends.keys() - self._next.keys()):
            self._assign(keys, survey)
        self._surveyed = survey

    def _check_ids(self, known: dict[str, str], survey: Survey) -> None:
        for topic, found in survey.ids.items():
            if known.setdefault(topic, found) != found:
                raise StateError(
                    f"{source_name(self.source)}: topic {topic} was deleted and made anew; to read"
                    " it from its start, give the source another name"
                )

    def _assign(self, keys: list[Key], survey: Survey) -> None:
        consumer = self._consumer
        # Once it has partitions, a poll would take messages.
        poll = (lambda: None) if self._next else partial(consumer.poll, 0)
        for topic in {topic for topic, _ in keys}:
            self.clients.partitions(consumer, topic, poll)
        starts = firsts = bounds(consumer, keys, EARLIEST)
        known = {topic for topic, _ in (*self._saved, *self._next)}
        fresh = [key for key in keys if key[0] not in known]
        if self.options.start == "latest":
            starts = starts | {key: survey.readable[key] for key in fresh}
        if self._group and fresh:
            starts = starts | self._group.committed(consumer, fresh)
        ends = survey.ends
        starts = {
            key: self._within(key, self._saved.get(key, starts[key]), firsts[key], ends[key])
            for key in keys
        }
        self._fetcher.assign(starts)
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
        for group in [[key] for key in keys] if self._keeps_apart else [keys]:
            ends = bool(self._backlog_ends) and group[0] not in self._backlog_ends
            nothing = Received(b"", ends=ends and self._keeps_apart)
            self._give(nothing, {key: self._next[key] for key in group})

    def _take(self, fetched: Fetched) -> None:
        reached = {(topic, partition): end for topic, partition, _, end in fetched.ranges}
        caught_up = [k for k, end in reached.items() if end >= self._backlog_ends.get(k, end + 1)]
        for key in caught_up:
            del self._backlog_ends[key]
        # One that has caught up must not hold back the rest, until they all have. They are waited
        # for again ahead of the last one's messages, which may reach beyond its backlog.
        announces = caught_up and self._keeps_apart
        if announces and not self._backlog_ends:
            self._announce(list(self._next))
        self._next |= reached
        if fetched.received is not None:
            self._give(fetched.received, reached)
        elif self._group:
            self._group.skipped(fetched.ranges)
        if announces and self._backlog_ends:
            self._announce(caught_up)

    def _give(self, received: Received, reached: Offsets) -> None:
        offsets, ids = reached if self._keeps_apart else self._next, self._ids
        self._ready.append(
            received._replace(
                position=[(*key, offset, ids.get(key[0])) for key, offset in offsets.items()],
                partition=_name(*reached) if self._keeps_apart else "",
                acknowledge=partial(self._group.logged.append, reached) if self._group else None,
            )
        )

    def _keep_house(self) -> None:
        if (now := time.monotonic()) > self._kept_house_at + _COMMIT_SECONDS:
            self._kept_house_at = now
            if self._group:
                self._group.commit(self._consumer)
            if self.elsewhere:  # its notices would pile up, and outages are for others to tell
                self._consumer.poll(0)
                self.clients.forget()


def _ids_in(positions: Iterable[Any]) -> dict[str, str]:
    return {topic: known[0] for each in positions for topic, _, _, *known in each if any(known)}


def _name(key: Key) -> str:
    return f"{key[0]}/{key[1]}"

"""Reads every partition of Kafka topics, from the offsets that the snapshot and input log hold."""

import time
from collections import deque
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec

from ...persistence.outages import Unavailable
from ...runtime.errors import ConfigError, StateError
from ..endpoints import Refused
from ..live.broker_messages import Bundler
from ..live.transport import Received, Transport
from ..settings import SourceSettings, source_name
from .clients import (
    ANSWER_SECONDS,
    EARLIEST,
    LATEST,
    Clients,
    KafkaOptions,
    Offsets,
    bounds,
    checked,
    places,
)

_MOST_MESSAGES = 2000
_FULL_FETCH_BYTES = 256 << 10
_REFRESH_SECONDS = 30
_COMMIT_SECONDS = 1

_Key = tuple[str, int]


class KafkaSource(Transport):
    """A position is a list of topic, partition and next offset.

    On the wall clock all partitions are one to the engine, which can then pass rows on undecoded.
    """

    class Options(KafkaOptions, Transport.Options, kw_only=True):
        topic: str | Annotated[list[str], msgspec.Meta(min_length=1)]
        start: Literal["earliest", "latest"] = "earliest"
        group: str | None = None
        key_field: str | None = None
        timestamp_field: str | None = None
        header_fields: dict[str, str] = {}
        payload_field: str | None = None

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        self._topics = [options.topic] if isinstance(options.topic, str) else options.topic
        self._clients = Clients(source, options, self._topics)
        self._bundler = Bundler(source, options.payload_field)
        self._has_fields = bool(
            options.key_field or options.timestamp_field or options.header_fields
        )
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
        self._behind: set[_Key] = set()
        self._backlog_ends: Offsets = {}
        self._fetched, self._fetched_bytes = set[_Key](), 0
        self._logged: deque[Offsets] = deque()
        self._committed_at = self._heard_at = time.monotonic()
        self._clients.forget()
        self._consumer = self._clients.consumer(self.options.group or "correlator")
        try:
            with self._clients.asking():
                self._assign_new()
        except Refused as refusal:
            if self._has_worked:
                raise
            raise ConfigError(f"cannot read {source_name(self.source)}: {refusal}") from None
        if not self._has_worked:
            self.log.info(f"reading {', '.join(self._topics)}", partitions=len(self._next))
        self._has_worked = True

    def read(self, timeout: float) -> Received | None:
        deadline = time.monotonic() + timeout
        with self._clients.asking():
            while not (self._ready or self.closing.is_set()):
                if not (messages := self._consumer.consume(_MOST_MESSAGES, 0)):
                    self._find_backlog()
                self._take(messages or self._await(timeout))
                self._clients.check()
                self._keep_house()
                timeout = 0.02 if self._behind else deadline - time.monotonic()
                if timeout <= 0:
                    break
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            self._commit(consumer)
            consumer.close()

    def _await(self, timeout: float) -> list[Any]:
        """`consume` would wait to have all that it was asked for."""
        first = self._consumer.poll(timeout) if timeout > 0 else None
        return [] if first is None else [first, *self._consumer.consume(_MOST_MESSAGES, 0)]

    def _find_backlog(self) -> None:
        """The client has given all that it fetched. The broker has more only if that was much.

        Under a steady flow a partition's end is never reported, and its last offset may be that
        of an open transaction.
        """
        self._behind -= self._fetched - self._backlog_ends.keys()
        if self._fetched_bytes >= _FULL_FETCH_BYTES:
            for place in places({key: self._next[key] for key in self._fetched}):
                if self._consumer.get_watermark_offsets(place, cached=True)[1] > place.offset:
                    self._behind.add((place.topic, place.partition))
        self._fetched, self._fetched_bytes = set(), 0

    def _assign_new(self) -> None:
        consumer, self._refreshed_at = self._consumer, time.monotonic()
        # Once it has partitions, a poll would take messages.
        poll = (lambda: None) if self._next else partial(consumer.poll, 0)
        keys = [(t, n) for t in self._topics for n in self._clients.partitions(consumer, t, poll)]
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
        consumer.incremental_assign(places(starts))
        self._next |= starts
        self._backlog_ends |= {key: ends[key] for key in keys if starts[key] < ends[key]}
        self._behind.update(self._backlog_ends)
        self._announce(keys)

    def _within(self, key: _Key, offset: int, first: int, end: int) -> int:
        place = f"partition {key[1]} of {key[0]}"
        if offset > end:
            raise StateError(
                f"{source_name(self.source)}: {place} was read up to offset {offset}, and now ends"
                f" at {end}; if the topic was made anew, give the source another name"
            )
        if offset < first:
            self.log.error(f"{first - offset} messages of {place} were deleted before being read")
        return max(offset, first)

    def _announce(self, keys: list[_Key]) -> None:
        """Logs where each starts. On event time, the clock then waits for those with a backlog."""
        for key in keys if self._keeps_apart else keys[:1]:
            ends = bool(self._backlog_ends) and key not in self._backlog_ends
            self._give(Received(b"", ends=ends and self._keeps_apart), key)

    def _take(self, messages: list[Any]) -> None:
        if not messages:
            return
        self._heard_at, kind = time.monotonic(), type(messages[0])
        start, errors = 0, list(map(kind.error, messages))
        for at in [at for at, error in enumerate(errors) if error] if any(errors) else ():
            self._take_records(messages[start:at])
            self._take_notice(messages[at])
            start = at + 1
        self._take_records(messages[start:])

    def _take_records(self, messages: list[Any]) -> None:
        if not messages:
            return
        kind = type(messages[0])
        topics = groupby(messages, kind.topic) if self._topics[1:] else [("", iter(messages))]
        for _, by_topic in topics:
            for _, same in groupby(by_topic, kind.partition):
                self._take_run(list(same))

    def _take_run(self, messages: list[Any]) -> None:
        """Of one partition."""
        key = messages[0].topic(), messages[0].partition()
        payloads = list(map(type(messages[0]).value, messages))
        if not all(payloads):  # a tombstone has no value, and is no event
            payloads = [each or b"" for each in payloads]
        fields = list(map(self._fields_of, messages)) if self._has_fields else None
        for received, count in self._bundler.bundle(payloads, fields):
            self._next[key] = messages[count - 1].offset() + 1
            self._fetched_bytes += len(received.data)
            self._give(received, key)
        self._fetched.add(key)
        if key in self._backlog_ends and self._next[key] >= self._backlog_ends[key]:
            self._caught_up(key)

    def _take_notice(self, notice: Any) -> None:
        error, key = notice.error(), (notice.topic(), notice.partition())
        if error.name() != "_PARTITION_EOF":
            # On opening again, an offset that is out of range is told from other faults.
            raise self._clients.outage_of(error)
        self._behind.discard(key)
        self._fetched.discard(key)
        self._caught_up(key)

    def _caught_up(self, key: _Key) -> None:
        if self._backlog_ends.pop(key, None) is not None and self._keeps_apart:
            # One that has caught up must not hold back the rest, until they all have.
            self._announce([key] if self._backlog_ends else list(self._next))

    def _give(self, received: Received, key: _Key) -> None:
        offsets = {key: self._next[key]} if self._keeps_apart else self._next
        self._ready.append(
            received._replace(
                position=[(*each, offset) for each, offset in offsets.items()],
                partition=f"{key[0]}/{key[1]}" if self._keeps_apart else "",
                acknowledge=partial(self._logged.append, {key: self._next[key]})
                if self.options.group
                else None,
            )
        )

    def _fields_of(self, message: Any) -> dict[str, Any]:
        options, given = self.options, {}
        if options.header_fields:
            headers = dict(message.headers() or ())
            given = {field: headers.get(name) for name, field in options.header_fields.items()}
        if options.key_field:
            given[options.key_field] = message.key()
        fields = {
            name: value.decode(errors="backslashreplace")
            for name, value in given.items()
            if value is not None
        }
        if options.timestamp_field and (milliseconds := message.timestamp()[1]) >= 0:
            fields[options.timestamp_field] = milliseconds / 1000
        return fields

    def _keep_house(self) -> None:
        now = time.monotonic()
        if self._behind and now - self._heard_at > 3 * ANSWER_SECONDS:
            topic, partition = min(self._behind)
            raise Unavailable(f"partition {partition} of {topic} does not answer")
        if now - self._committed_at > _COMMIT_SECONDS:
            self._committed_at = now
            self._commit(self._consumer)
        if now - self._refreshed_at > _REFRESH_SECONDS:
            self._assign_new()

    def _commit(self, consumer: Any) -> None:
        """For tools that watch a group's lag, and for a run with no saved offsets."""
        offsets: Offsets = {}
        while self._logged:
            offsets |= self._logged.popleft()
        if offsets:
            consumer.commit(offsets=places(offsets), asynchronous=True)

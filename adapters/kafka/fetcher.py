"""Takes the messages of the partitions that it is given, and knows whether more are waiting."""

import time
from collections.abc import Collection
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from ...persistence.outages import Unavailable
from ..live.broker_messages import Bundler
from ..live.transport import Received
from ..settings import SourceSettings
from .clients import ANSWER_SECONDS, Clients, KafkaOptions, Key, Offsets, places

MOST_MESSAGES = 4000
_FULL_FETCH_BYTES = 256 << 10
_NEXT_FETCH_SECONDS = 0.25

Range = tuple[str, int, int, int]
"""A topic, a partition, the first offset and the one after the last."""


class FieldOptions(KafkaOptions, kw_only=True):
    key_field: str | None = None
    timestamp_field: str | None = None
    header_fields: dict[str, str] = {}
    payload_field: str | None = None


class Fetched(NamedTuple):
    received: Received | None
    """None says that the partition of the one range has caught up."""
    ranges: list[Range]


class Unpacker:
    """Makes deliveries of a partition's messages."""

    def __init__(self, source: SourceSettings, options: FieldOptions) -> None:
        self._options, self._bundler = options, Bundler(source, options.payload_field)
        self._has_fields = options.key_field or options.timestamp_field or options.header_fields

    def unpack(self, messages: list[Any]) -> list[tuple[Received, int]]:
        """Each delivery, with the offset that follows it."""
        payloads = list(map(type(messages[0]).value, messages))
        if not all(payloads):  # a tombstone has no value, and is no event
            payloads = [each or b"" for each in payloads]
        fields = list(map(self._fields_of, messages)) if self._has_fields else None
        bundles = self._bundler.bundle(payloads, fields)
        return [(received, messages[count - 1].offset() + 1) for received, count in bundles]

    def _fields_of(self, message: Any) -> dict[str, Any]:
        options, given = self._options, {}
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


class Fetching(Protocol):
    """A Fetcher, or what has others do its work."""

    @property
    def is_behind(self) -> bool: ...
    @property
    def looked_at(self) -> float | None: ...
    def assign(self, starts: Offsets, ends: Offsets) -> None: ...
    def unassign(self, keys: Collection[Key]) -> None: ...
    def fetch(self, timeout: float) -> list[Fetched]: ...


class Fetcher:
    looked_at = None

    def __init__(self, clients: Clients, consumer: Any, unpacker: Unpacker) -> None:
        self._clients, self._consumer, self._unpacker = clients, consumer, unpacker
        self._next: Offsets = {}
        self._behind: set[Key] = set()
        self._backlog_ends: Offsets = {}
        self._fetched, self._fetched_bytes = set[Key](), 0
        self._heard_at = time.monotonic()
        self._doubt_ends = 0.0
        self._found: list[Fetched] = []

    @property
    def is_behind(self) -> bool:
        """Whether the broker seems to have more."""
        return bool(self._behind) or time.monotonic() < self._doubt_ends

    def assign(self, starts: Offsets, ends: Offsets) -> None:
        """A partition is behind until it reaches its end, or without one until it answers."""
        self._consumer.incremental_assign(places(starts))
        self._next |= starts
        self._backlog_ends |= {key: end for key, end in ends.items() if starts[key] < end}
        self._behind.update(key for key in starts if key in self._backlog_ends or key not in ends)
        self._heard_at = time.monotonic()

    def unassign(self, keys: Collection[Key]) -> None:
        """The client drops what it has fetched of them."""
        self._consumer.incremental_unassign(places({key: self._next.pop(key) for key in keys}))
        self._behind.difference_update(keys)
        self._fetched.difference_update(keys)
        for key in keys:
            self._backlog_ends.pop(key, None)

    def fetch(self, timeout: float) -> list[Fetched]:
        messages = self._consumer.consume(MOST_MESSAGES, 0)
        if (self._fetched or self._fetched_bytes) and not messages:
            self._find_backlog()
        self._take(messages or self._await(timeout))
        self._clients.check()
        if self._behind and time.monotonic() - self._heard_at > 3 * ANSWER_SECONDS:
            topic, partition = min(self._behind)
            raise Unavailable(f"partition {partition} of {topic} does not answer")
        found, self._found = self._found, []
        return found

    def _await(self, timeout: float) -> list[Any]:
        """`consume` would wait to have all that it was asked for."""
        first = self._consumer.poll(timeout) if timeout > 0 else None
        return [] if first is None else [first, *self._consumer.consume(MOST_MESSAGES, 0)]

    def _find_backlog(self) -> None:
        """The client has given all that it fetched. The broker has more only if that was much.

        Under a steady flow a partition's end is never reported, and its last offset may be that
        of an open transaction. So one that a full fetch left out is waited for only briefly.
        """
        self._behind -= self._fetched - self._backlog_ends.keys()
        self._doubt_ends = 0.0
        for place in places(self._next) if self._fetched_bytes >= _FULL_FETCH_BYTES else ():
            if self._consumer.get_watermark_offsets(place, cached=True)[1] <= place.offset:
                continue
            if (key := (place.topic, place.partition)) in self._fetched:
                self._behind.add(key)
            else:
                self._doubt_ends = time.monotonic() + _NEXT_FETCH_SECONDS
        self._fetched, self._fetched_bytes = set(), 0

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
        kind, has_several = type(messages[0]), len(self._clients.topics) > 1
        for _, by_topic in groupby(messages, kind.topic) if has_several else [("", iter(messages))]:
            for _, same in groupby(by_topic, kind.partition):
                self._take_run(list(same))

    def _take_run(self, messages: list[Any]) -> None:
        """Of one partition."""
        key = messages[0].topic(), messages[0].partition()
        for received, end in self._unpacker.unpack(messages):
            self._found.append(Fetched(received, [(*key, self._next[key], end)]))
            self._next[key] = end
            self._fetched_bytes += len(received.data)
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
        if key in self._next:  # past the marker that ends a transaction
            self._next[key] = max(self._next[key], notice.offset())
        self._caught_up(key)

    def _caught_up(self, key: Key) -> None:
        if self._backlog_ends.pop(key, None) is not None:
            self._found.append(Fetched(None, [(*key, self._next[key], self._next[key])]))

"""Reads again the ranges of offsets that the input log names."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ...persistence.outages import Unavailable
from ..live.transport import Received
from .clients import (
    ANSWER_SECONDS,
    EARLIEST,
    LATEST,
    Clients,
    Key,
    Offsets,
    bounds,
    is_about_group,
    places,
)
from .fetcher import MOST_MESSAGES, Range, Unpacker

_MOST_AHEAD_BYTES = 2 << 20


class Rereader:
    """Each partition's ranges must be asked for in order.

    `within` takes a partition, an offset and its bounds, and gives the offset to read from.
    """

    def __init__(
        self, clients: Clients, unpacker: Unpacker, within: Callable[[Key, int, int, int], int]
    ) -> None:
        self._clients, self._unpacker, self._within = clients, unpacker, within
        self._consumer: Any = None

    def read(self, ranges: list[Range]) -> list[Received]:
        """After an outage it may be called again with the same ranges."""
        try:
            with self._clients.asking():
                found = [self._messages((topic, n), start, end) for topic, n, start, end in ranges]
        except Unavailable:
            self.close()
            raise
        return [each for run in found if run for each, _ in self._unpacker.unpack(run)]

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _messages(self, key: Key, start: int, end: int) -> list[Any]:
        if self._consumer is None:
            self._connect(key[0])
        if key not in self._next:
            [first], [last] = (
                bounds(self._consumer, [key], n).values() for n in (EARLIEST, LATEST)
            )
            self._next[key], self._ends[key] = self._within(key, start, first, last), last
            self._ahead[key], self._ahead_bytes[key] = deque(), 0
        self._within(key, end, 0, self._ends[key])
        if self._next[key] < end and key not in self._assigned:
            self._consumer.incremental_assign(places({key: self._next[key]}))
            self._assigned.add(key)
        deadline = time.monotonic() + 3 * ANSWER_SECONDS
        while self._next[key] < end:
            self._fetch(key)
            if time.monotonic() > deadline:
                raise Unavailable(f"partition {key[1]} of {key[0]} does not answer")
        ahead, messages = self._ahead[key], []
        while ahead and ahead[0].offset() < end:
            messages.append(ahead.popleft())
        self._ahead_bytes[key] -= sum(map(len, messages))
        return [each for each in messages if each.offset() >= start]

    def _connect(self, topic: str) -> None:
        self._clients.forget()
        consumer = self._clients.consumer(None, **{"fetch.wait.max.ms": 10})
        self._consumer, self._assigned = consumer, set[Key]()
        self._next: Offsets = {}
        self._ends: Offsets = {}
        self._ahead: dict[Key, deque[Any]] = {}
        self._ahead_bytes: dict[Key, int] = {}
        self._clients.partitions(consumer, topic, lambda: consumer.poll(0))

    def _fetch(self, wanted: Key) -> None:
        for message in self._consumer.consume(MOST_MESSAGES, 0.01):
            key, error = (message.topic(), message.partition()), message.error()
            if error is None:
                self._ahead[key].append(message)
                self._ahead_bytes[key] += len(message)
                self._next[key] = message.offset() + 1
            elif error.name() == "_PARTITION_EOF":
                self._next[key] = max(self._next[key], message.offset())
            elif not is_about_group(error):
                raise self._clients.outage_of(error)
        self._clients.check()
        if full := {
            k for k in self._assigned - {wanted} if self._ahead_bytes[k] > _MOST_AHEAD_BYTES
        }:
            self._consumer.incremental_unassign(places(dict.fromkeys(full, 0)))
            self._assigned -= full

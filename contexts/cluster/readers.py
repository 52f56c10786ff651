"""Shares out a Kafka source's partitions among readers, and stands in for its fetcher.

All readers are asked together, in rounds, so that one which is slow or lost holds the clock.
"""

import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import msgspec
import ray

from ...adapters.kafka.clients import Key, Offsets
from ...adapters.kafka.fetcher import Fetched
from ...adapters.live.far_rows import Stock
from ...adapters.live.transport import Received
from ...persistence.outages import Unavailable
from ...runtime.errors import CorrelatorError
from ..coordinating.links import Address, HostDied
from .links import cause_of
from .reader import Catch, Round

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02
"""Between rounds that find no backlog. It doubles while they find nothing."""
_TRIAL_SECONDS = 60

_decode = msgspec.msgpack.Decoder(Catch).decode


class Readers:
    """`start` makes the reader of that number. Their loss is told as that of the host `blamed`."""

    def __init__(
        self,
        source: str,
        most: int,
        start: Callable[[int], Any],
        blamed: Address,
        ring: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self.have_worked = False
        """Whether they have read something, or lasted a while with nothing to read."""
        self._made_at = time.time()
        self.loss: HostDied | None = None
        self._source, self._most, self._start = source, most, start
        self._blamed, self._ring, self._warn = blamed, ring, warn
        self._actors: list[Any] = []
        self._owners: dict[Key, int] = {}
        self._is_over, self._starting = False, threading.Lock()

    def open(self, closing: threading.Event) -> Readers:
        """They connect anew in the next round, with no partition."""
        self._closing, self._rounds = closing, [Round() for _ in self._actors]
        self._pause = 0.0
        return self

    def assign(self, starts: Offsets) -> None:
        for key in sorted(starts):
            number = self._owners.setdefault(key, len(self._owners) % self._most)
            if number == len(self._actors):
                with self._starting:
                    self._actors.append(None if self._is_over else self._start(number))
                self._rounds.append(Round())
            self._rounds[number].starts[key] = starts[key]

    def unassign(self, keys: Collection[Key]) -> None:
        for key in keys:
            coming = self._rounds[self._owners[key]]
            if coming.starts.pop(key, None) is None:
                coming.drop.add(key)

    def fetch(self, timeout: float) -> list[Fetched]:
        if self._closing.wait(min(timeout, self._pause)):
            return []
        began, fetched = time.time(), list[Fetched]()
        if (answers := self._ask(began)) is None:
            return []
        catches = [(_decode(data), references) for data, references in answers]
        for catch, references in catches:
            fetched += self._fetched(catch, references)
        self.have_worked |= bool(fetched) or began > self._made_at + _TRIAL_SECONDS
        if fetched:
            self._pause = 0.0 if any(each.is_behind for each, _ in catches) else _SHORTEST_PAUSE
        else:
            self._pause = min(max(_SHORTEST_PAUSE, 2 * self._pause), _LONGEST_PAUSE)
        return fetched

    def close(self) -> None:
        """Their stocks go with them."""
        with self._starting:
            actors, self._is_over = [] if self._is_over else self._actors, True
        for actor in actors:
            ray.kill(actor)

    def _ask(self, now: float) -> list[Any] | None:
        """None once the source is closing, which a loss waits for."""
        rounds, self._rounds = self._rounds, [Round(reopens=False) for _ in self._actors]
        calls = [
            actor.read.remote(msgspec.msgpack.encode(msgspec.structs.replace(order, at=now)))
            for actor, order in zip(self._actors, rounds, strict=True)
        ]
        while not self._closing.is_set():
            try:
                return list(ray.get(calls, timeout=0.1))
            except ray.exceptions.GetTimeoutError:
                pass
            except ray.exceptions.RayTaskError as error:
                raise CorrelatorError(
                    f"a reader of source {self._source} failed: {error}"
                ) from None
            except ray.exceptions.RayError as error:
                self.loss = self._death(error)
                self._ring()
                self._closing.wait()
        return None

    def _fetched(self, catch: Catch, references: list[Any]) -> list[Fetched]:
        if catch.refusal is not None:
            raise CorrelatorError(catch.refusal)
        if catch.outage is not None:
            raise Unavailable(catch.outage)
        for warning in catch.warnings:
            self._warn(warning)
        stock = Stock(references[0], partial(self._bring, references[0])) if references else None
        skipped, fetched = iter(catch.skipped), []
        for far in catch.found:
            if far is None:
                fetched.append(Fetched(None, [next(skipped)]))
            else:
                far.stock = stock
                fetched.append(Fetched(Received(b"", far=far), far.ranges))
        return fetched

    def _bring(self, reference: Any) -> bytes:
        try:
            return ray.get(reference)  # type: ignore[no-any-return]
        except ray.exceptions.RayError as error:
            self.loss = self._death(error)
            raise self.loss from None

    def _death(self, error: Exception) -> HostDied:
        return HostDied(self._blamed, f"lost a reader of source {self._source} ({cause_of(error)})")

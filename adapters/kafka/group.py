"""Reports a source's position to a consumer group, of which the source is no member."""

from collections import deque
from typing import Any

from ..endpoints import Refused
from .clients import ANSWER_SECONDS, Key, Offsets, checked, places
from .fetcher import Range


class Group:
    """For tools that watch lag, and for a run with no saved offsets."""

    def __init__(self, name: str, log: Any) -> None:
        self._name, self._log, self._complaint = name, log, ""
        self.logged: deque[Offsets] = deque()
        """Another thread adds the offsets that the input log has."""
        self._offsets: Offsets = {}
        self._reported: Offsets = {}
        self._skipped: dict[Key, tuple[int, int]] = {}

    def committed(self, consumer: Any, keys: list[Key]) -> Offsets:
        """Before it has partitions, as only a poll tells that the group is forbidden."""
        from confluent_kafka import KafkaException

        for patience in 0.5, 2, ANSWER_SECONDS:
            try:
                answers = checked(consumer.committed(places(dict.fromkeys(keys, 0)), patience))
                break
            except KafkaException as error:
                errors = [error.args[0], *(each.error() for each in consumer.consume(100, 0))]
                if any(each.name() == "GROUP_AUTHORIZATION_FAILED" for each in errors):
                    raise Refused(f"group {self._name}: the broker does not authorize it") from None
                if patience == ANSWER_SECONDS:
                    raise
        return {(each.topic, each.partition): each.offset for each in answers if each.offset >= 0}

    def skipped(self, ranges: list[Range]) -> None:
        """Stretches with no message. The marker that ends a transaction would count as lag."""
        for topic, partition, start, end in ranges:
            first, last = self._skipped.get((topic, partition), (start, start))
            self._skipped[topic, partition] = first if last == start else start, end

    def commit(self, consumer: Any) -> None:
        while self.logged:
            self._offsets |= self.logged.popleft()
        for key, (start, end) in self._skipped.items():
            if start <= self._offsets.get(key, -1) < end:
                self._offsets[key] = end
        if self._offsets != self._reported:
            consumer.commit(offsets=places(self._offsets), asynchronous=True)
            self._reported = dict(self._offsets)

    def on_commit(self, error: Any, answers: list[Any]) -> None:
        if error := error or next((each.error for each in answers if each.error), None):
            self._reported = {}
            if error.str() != self._complaint:
                self._complaint = error.str()
                self._log.warning(f"cannot report to the group {self._name}: {error.str()}")

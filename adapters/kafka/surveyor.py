"""Keeps asking the brokers where the topics end, which alone shows that nothing is waiting.

A consumer is as silent about a partition whose leader is away as about one that is empty.
"""

import threading
import time
from typing import Any, NamedTuple

from ...persistence.outages import Unavailable
from .clients import ANSWER_SECONDS, Clients, Offsets, answered, has_controller

_PAUSE_SECONDS, _PAUSE_PER_PARTITION = 0.05, 0.0005
_IDS_SECONDS = 1
_OUTAGE_SECONDS = 5
"""A change of leader that is over sooner is no outage."""


class Survey(NamedTuple):
    at: float
    """Whatever was written before this time lies before `ends`."""
    ends: Offsets
    readable: Offsets
    """Where the first open transaction begins, or else the end."""
    ids: dict[str, str]
    """A topic that is made anew has another."""


class Surveyor:
    """After `first`, `start` has a thread of its own take further surveys."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._stopping = clients, threading.Event()
        self._error: Exception | None = None
        self._ids: dict[str, str] = {}
        self._ids_due = 0.0

    def first(self) -> Survey:
        admin = self._admin = self._clients.admin()
        for topic in self._clients.topics:
            self._clients.partitions(admin, topic, lambda: admin.poll(0))
        self._insist(admin)
        return self._latest

    def start(self) -> None:
        threading.Thread(target=self._work, args=[self._admin], daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def latest(self) -> Survey:
        """Raises Unavailable once a partition has been out of reach for a while."""
        if self._error is not None:
            raise self._error
        return self._latest

    @property
    def overdue(self) -> float:
        """For how many seconds the next survey has been under way."""
        return time.monotonic() - self._next_at

    def _work(self, admin: Any) -> None:
        try:
            while not self._stopping.wait(self._next_at - time.monotonic()):
                self._insist(admin)
        except Exception as error:
            self._error = error

    def _insist(self, admin: Any) -> None:
        """Counts its waits, not the clock, as it is no outage if this process was held up."""
        patience, waited = 1.0, 0.0
        while True:
            began = time.monotonic()
            try:
                with self._clients.asking():
                    self._latest = self._take(admin, patience)
                break
            except Unavailable:
                admin.poll(0)
                self._clients.check()
                if self._stopping.wait(_PAUSE_SECONDS) or waited > _OUTAGE_SECONDS:
                    raise
                waited += min(time.monotonic() - began, patience)
                patience = min(patience + waited / 2, ANSWER_SECONDS)
        admin.poll(0)
        self._clients.forget()
        pause = _PAUSE_SECONDS + _PAUSE_PER_PARTITION * len(self._latest.ends)
        self._next_at = time.monotonic() + pause

    def _take(self, admin: Any, patience: float) -> Survey:
        from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
        from confluent_kafka.admin import OffsetSpec

        at, wanted, topics = time.time(), dict[Any, Any](), self._clients.topics
        for topic in topics:
            metadata = admin.list_topics(topic, patience)
            if (found := metadata.topics[topic]).error is not None:
                raise Unavailable(f"topic {topic}: {found.error.str()}")
            wanted |= {TopicPartition(topic, n): OffsetSpec.latest() for n in found.partitions}
        asked = [
            admin.list_offsets(wanted, isolation_level=level, request_timeout=patience)
            for level in (IsolationLevel.READ_UNCOMMITTED, IsolationLevel.READ_COMMITTED)
        ]
        ends, readable = map(_offsets, asked)
        if time.monotonic() > self._ids_due and has_controller(metadata):
            answers = admin.describe_topics(TopicCollection(topics), request_timeout=patience)
            self._ids = {name: str(each.result().topic_id) for name, each in answers.items()}
            self._ids_due = time.monotonic() + _IDS_SECONDS
        return Survey(at, ends, readable, self._ids)


def _offsets(answers: dict[Any, Any]) -> Offsets:
    for place, answer in answers.items():
        if (error := answer.exception()) is not None:
            cause = error.args[0].str()
            raise Unavailable(f"a leader of {place.topic} does not answer: {cause}")
    return answered(
        {(at.topic, at.partition): each.result().offset for at, each in answers.items()}
    )

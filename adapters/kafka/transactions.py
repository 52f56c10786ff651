"""A producer that commits messages together with the record of its progress.

All runs from one state share a transactional id. To begin with it ends any transaction that an
earlier run left open, and makes the broker refuse that run's producer. The record then says
exactly what was committed.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import msgspec

from ...persistence.outages import Unavailable
from ...runtime.errors import StateError
from .clients import ANSWER_SECONDS, Clients
from .progress import Progress, prepare_topic, read_progress

Message = tuple[int, bytes, str | None, list[tuple[str, bytes | str]]]
"""An event's number, and its value, key and headers."""

_BAD_MESSAGES = ("MSG_SIZE_TOO_LARGE", "INVALID_RECORD", "RECORD_LIST_TOO_LARGE", "INVALID_MSG")
_PATIENCE_SECONDS = 3 * ANSWER_SECONDS
_encode = msgspec.json.Encoder().encode


class Topics(NamedTuple):
    output: str
    progress: str


class Aborted(Exception):
    """The transaction has been aborted, and another may begin."""


class Dropped(Unavailable):
    """The broker ended the transaction for a reason that a new connection mends."""


class Rejected(Aborted):
    """That was because the broker would not take some of the messages."""


class Transactions:
    """It outlasts its connections. With no `identity` it follows no earlier run."""

    def __init__(self, clients: Clients, topics: Topics, identity: str | None) -> None:
        self._clients, self._topics = clients, topics
        self.progress = Progress(os.urandom(8).hex())
        self._id = f"correlator-{identity or self.progress.writer}"
        self._is_new, self._has_claimed = identity is None, False
        self._producer: Any = None

    def connect(self, is_closing: Callable[[], bool]) -> None:
        clients, reports = self._clients, list[Any]()
        clients.forget()
        self._reports, self._was_rejected = reports, False
        producer = self._producer = clients.producer(self._id, lambda e, _: reports.append(e))
        clients.partitions(producer, self._topics.output, lambda: producer.poll(0))
        prepare_topic(clients, self._topics.progress)
        clients.partitions(producer, self._topics.progress, lambda: producer.poll(0))
        self._await(producer.init_transactions)
        found = None if self._is_new else read_progress(clients, self._topics.progress, self._id)
        # The broker's refusal alone does not tell: a transaction that timed out gets it too.
        if self._has_claimed and found and found.writer != self.progress.writer:
            raise StateError(
                f"a later run from the same state has taken over topic {self._topics.output}"
            )
        if is_closing():  # its successor in this process may have begun
            raise Unavailable("the sink is closing")
        self.progress = Progress(self.progress.writer, (found or self.progress).runs)
        if not self._has_claimed:
            self.begin()
            try:
                self.commit(self.progress)
            except Rejected as cause:
                raise Unavailable(f"topic {self._topics.progress}: {cause}") from None
            self._is_new, self._has_claimed = False, True

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge()

    def begin(self) -> None:
        self._producer.poll(0)
        self._clients.forget()  # a broker may have come and gone since the last one
        self._producer.begin_transaction()

    def produce(self, messages: Iterable[Message]) -> dict[int, str]:
        """Gives the cause for each that the client itself refuses. May raise Aborted."""
        from confluent_kafka import KafkaException

        produce, topic, failures = self._producer.produce, self._topics.output, {}
        for number, value, key, headers in messages:
            try:
                try:
                    produce(topic, value, key, headers=headers)
                except BufferError:
                    self.flush()
                    produce(topic, value, key, headers=headers)
            except KafkaException as error:
                if error.args[0].name() not in _BAD_MESSAGES:
                    self.flush()  # for the report that says what spoilt the transaction
                    raise
                failures[number] = error.args[0].str()
        return failures

    def flush(self) -> None:
        """Until the broker has all that was produced. May raise Aborted."""
        left, moved_at = len(self._producer), time.monotonic()
        # Only failures are reported, so a success does not cut the wait short.
        while (now_left := self._producer.flush(0.001)) and not self._reports:
            self._clients.check()
            if now_left < left:
                left, moved_at = now_left, time.monotonic()
            elif time.monotonic() > moved_at + _PATIENCE_SECONDS:
                raise Unavailable(f"no message was confirmed for {_PATIENCE_SECONDS} s")
        if self._reports:
            self._abort()

    def _abort(self) -> NoReturn:
        self._await(self._producer.abort_transaction)
        self._producer.poll(0)
        reports, self._reports[:] = list(self._reports), []
        bad = [each for each in reports if each.name() in _BAD_MESSAGES]
        was_rejected, self._was_rejected = self._was_rejected, bool(bad)
        if bad:
            raise Rejected(bad[0].str())
        # A rejected batch leaves a gap in the sequence numbers, which only the next abort mends.
        if was_rejected:
            raise Aborted
        causes = [each for each in reports if not each.name().startswith("_PURGE")]
        raise (
            self._clients.outage_of(causes[0])
            if causes
            else Dropped("the broker ended the transaction, or had forgotten an idle producer")
        )

    def commit(self, progress: Progress) -> None:
        """May raise Aborted."""
        from confluent_kafka import KafkaException

        try:
            self._producer.produce(self._topics.progress, _encode(progress), self._id, 0)
        except KafkaException:
            self.flush()
            raise
        except BufferError:
            self.flush()
            return self.commit(progress)
        self.flush()
        self._await(self._producer.commit_transaction)
        self.progress = progress

    def _await(self, step: Callable[[float], None]) -> None:
        """In short turns, as only a poll between them tells why there is no answer."""
        from confluent_kafka import KafkaException

        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return step(0.5)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
            self._producer.poll(0)
            self._clients.check()
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"no coordinator of transactions has answered for {_PATIENCE_SECONDS} s; with"
                    " under three brokers, see their transaction.state.log.replication.factor"
                )

"""Writes each event to a Kafka topic once.

An idempotent producer doubles nothing while it lives. After a crash or an outage, the sink reads
the end of the topic for the ids that got there. A bookmark says where to read from: the offsets of
a consumer group named after the run, with the number of the last event that lies before them.
"""

import time
from typing import Any

from ...persistence.outages import Unavailable
from ..formats.problems import RowError
from ..message_sink import MessageSink
from ..placeholders import Text
from ..settings import SinkSettings
from ..sinks import Delivery, Sink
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

ID_HEADER = "correlator-id"

_BOOKMARK_SECONDS = 5
_BAD_MESSAGES = ("MSG_SIZE_TOO_LARGE", "INVALID_RECORD", "RECORD_LIST_TOO_LARGE")


class KafkaSink(MessageSink):
    class Options(KafkaOptions, Sink.Options, kw_only=True):
        topic: str
        key: str | None = None
        headers: dict[str, str] = {}

    exactly_once = True

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        self._clients = Clients(settings, self.options, [self.options.topic])
        self._key = None if self.options.key is None else Text(self.options.key)
        self._headers = [(name, Text(value)) for name, value in self.options.headers.items()]
        self._producer: Any = None
        self._reader: Any = None

    def connect(self) -> None:
        self._clients.forget()
        self._run, self._rejected = "", list[tuple[Any, Any]]()
        rejected = self._rejected
        self._producer = self._clients.producer(lambda *pair: rejected.append(pair))
        with self.naming_outages():
            self._list_partitions()

    def send(self, delivery: Delivery) -> dict[int, str]:
        with self.naming_outages(), self._clients.asking():
            if delivery.run != self._run:
                self._take_over(delivery.run)
            failures = self._produce(delivery)
            if not failures and time.monotonic() > self._marked_at + _BOOKMARK_SECONDS:
                self._mark_if_past(delivery.first + len(delivery.records) - 1)
        return failures

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge()
        self._close_reader()

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _list_partitions(self) -> list[tuple[str, int]]:
        topic, producer = self.options.topic, self._producer
        return [
            (topic, n) for n in self._clients.partitions(producer, topic, lambda: producer.poll(0))
        ]

    def _take_over(self, run: str) -> None:
        """Find which of that run's events the topic has."""
        self._close_reader()
        group = f"correlator-{run}"
        reader = self._clients.consumer(group, **{"isolation.level": "read_uncommitted"})
        self._reader, keys = reader, self._list_partitions()
        answers = checked(reader.committed(places(dict.fromkeys(keys, 0)), ANSWER_SECONDS))
        marks = [each for each in answers if each.offset >= 0]
        self._covered = max((int(each.metadata or 0) for each in marks), default=0)
        self._present: set[int] = set()
        if marks:
            starts = bounds(reader, keys, EARLIEST)
            for each in marks:
                key = each.topic, each.partition
                starts[key] = max(starts[key], each.offset)
            self._read_back(f"{run}-".encode(), starts, bounds(reader, keys, LATEST))
            self._marked_at = time.monotonic()
        else:
            self._mark_if_past(0)
        self._run = run

    def _read_back(self, prefix: bytes, starts: Offsets, ends: Offsets) -> None:
        left = {key[1]: end for key, end in ends.items() if starts[key] < end}
        self._reader.assign(places({key: at for key, at in starts.items() if key[1] in left}))
        heard_at = time.monotonic()
        while left:
            for message in self._reader.consume(2000, 0.05):
                heard_at, error, partition = time.monotonic(), message.error(), message.partition()
                if error and error.name() != "_PARTITION_EOF":
                    raise self._clients.outage_of(error)
                if error or message.offset() + 1 >= left.get(partition, 0):
                    left.pop(partition, None)
                found = b"" if error else dict(message.headers() or ()).get(ID_HEADER) or b""
                if found.startswith(prefix) and found[len(prefix) :].isdigit():
                    self._present.add(int(found[len(prefix) :]))
            self._clients.check()
            if time.monotonic() > heard_at + ANSWER_SECONDS:
                raise Unavailable(f"partition {min(left)} does not answer")
        self._reader.unassign()

    def _mark_if_past(self, last: int) -> None:
        """A bookmark must not pass over an event that is yet to be sent again."""
        from confluent_kafka import TopicPartition

        if last >= max(self._covered, *self._present, 0):
            ends = bounds(self._reader, self._list_partitions(), LATEST)
            marks = [TopicPartition(*key, end, str(last)) for key, end in ends.items()]
            checked(self._reader.commit(offsets=marks, asynchronous=False))
            self._covered, self._present, self._marked_at = last, set(), time.monotonic()

    def _produce(self, delivery: Delivery) -> dict[int, str]:
        from confluent_kafka import KafkaException

        produce, topic, failures = self._producer.produce, self.options.topic, {}
        payloads, has_places = self.messages(delivery, has_ids=False), self._key or self._headers
        self._producer.poll(0)
        self._clients.forget()  # a broker may have come and gone since the last delivery
        prefix, present, key = f"{delivery.run}-%d".encode(), self._present, None
        skipped = max(0, self._covered + 1 - delivery.first)
        for number, payload in enumerate(payloads[skipped:], delivery.first + skipped):
            if number in present:
                continue
            headers: list[tuple[str, bytes | str]] = [(ID_HEADER, prefix % number)]
            try:
                if has_places:
                    row = self.row(delivery, number - delivery.first)
                    key = self._key and self._key.fill(row)
                    headers += [(name, text.fill(row)) for name, text in self._headers]
                try:
                    produce(topic, payload, key, headers=headers)
                except BufferError:
                    self._flush()
                    produce(topic, payload, key, headers=headers)
            except RowError as error:
                failures[number] = str(error)
            except KafkaException as error:
                failures[number] = self._cause(error.args[0])
        self._flush()
        # A report does not have its message's headers, so the event is known by its bytes.
        causes = {message.value(): self._cause(answer) for answer, message in self._rejected}
        self._rejected.clear()
        for number, payload in enumerate(payloads, delivery.first) if causes else ():
            if payload in causes:
                failures[number] = causes[payload]
        return failures

    def _flush(self) -> None:
        left, moved_at = len(self._producer), time.monotonic()
        while now_left := self._producer.flush(0.1):
            self._clients.check()
            if now_left < left:
                left, moved_at = now_left, time.monotonic()
            elif time.monotonic() > moved_at + 3 * ANSWER_SECONDS:
                raise Unavailable(f"no message was confirmed for {3 * ANSWER_SECONDS} s")

    def _cause(self, error: Any) -> str:
        """Raises unless the fault lies with the message."""
        if error.name() not in _BAD_MESSAGES:
            raise self._clients.outage_of(error)
        return str(error.str())

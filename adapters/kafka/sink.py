"""Writes each event to a Kafka topic once, in transactions that also record how far it has got."""

import math
import time
from collections import deque
from collections.abc import Iterator
from functools import cache, cached_property, partial
from itertools import batched

from ...persistence.outages import Unavailable
from ..formats.problems import RowError
from ..message_sink import MessageSink
from ..placeholders import Text
from ..settings import SinkSettings
from ..sinks import Delivery, Sink
from .clients import Clients, KafkaOptions
from .transactions import Aborted, Dropped, Message, Rejected, Topics, Transactions
from .untracked import ID_HEADER, Untracked

_MOST_MESSAGES = 50_000
"""In a transaction, which must end before the broker gives up on it."""
_CAUTION_SECONDS = 60

Part = tuple[Message, ...]


class KafkaSink(MessageSink):
    class Options(KafkaOptions, Sink.Options, kw_only=True):
        topic: str
        progress_topic: str | None = None
        key: str | None = None
        headers: dict[str, str] = {}

    exactly_once = fences = True

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        topic = self.options.topic
        usual = f"correlator-progress-{topic}"[:249]
        self._topics = Topics(topic, self.options.progress_topic or usual)
        self._clients = Clients(settings, self.options, list(self._topics))
        self._key = None if self.options.key is None else Text(self.options.key)
        self._headers = [(name, Text(value)) for name, value in self.options.headers.items()]
        self._untracked = cache(partial(Untracked, self._clients, topic))
        self._batch_bytes, self._rejected_at = 0, -math.inf

    @cached_property
    def _transactions(self) -> Transactions:
        return Transactions(self._clients, self._topics, self.identity)

    def connect(self) -> None:
        with self.naming_outages(), self._clients.asking():
            try:
                self._transactions.connect(self.closing.is_set)
            except Dropped:  # which would end a first run
                self._transactions.close()
                self._transactions.connect(self.closing.is_set)

    def send(self, delivery: Delivery) -> dict[int, str]:
        failures: dict[int, str] = {}
        with self.naming_outages(), self._clients.asking():
            parts = deque(batched(self._unsent(delivery, failures), _MOST_MESSAGES, strict=False))
            while parts:
                parts.extendleft(reversed(self._try(delivery, parts.popleft(), failures)))
        return failures

    def close(self) -> None:
        self._transactions.close()

    def _unsent(self, delivery: Delivery, failures: dict[int, str]) -> list[Message]:
        run, first, values = delivery.run, delivery.first, self.messages(delivery, has_ids=False)
        prefix, has_places = f"{run}-%d".encode(), self._key or self._headers
        messages, key = list[Message](), None
        for number in self._transactions.progress.unsent(run, range(first, first + len(values))):
            headers: list[tuple[str, bytes | str]] = [(ID_HEADER, prefix % number)]
            if has_places:
                try:
                    row = self.row(delivery, number - first)
                    key = self._key.fill(row) if self._key else None
                    headers += [(name, text.fill(row)) for name, text in self._headers]
                except RowError as error:
                    failures[number] = str(error)
                    continue
            messages.append((number, values[number - first], key, headers))
        if first <= self.identified_after:
            return [each for each in messages if not self._untracked(run).has(each[0], each[2])]
        return messages

    def _try(self, delivery: Delivery, part: Part, failures: dict[int, str]) -> list[Part]:
        """One transaction. Gives what to try in its place, if the broker rejects a batch.

        The broker does not say which message is at fault, or whether there are just too many. So
        batches are halved until a message is rejected alone.
        """
        transactions, at, batch = self._transactions, 0, part
        is_cautious = time.monotonic() < self._rejected_at + _CAUTION_SECONDS
        transactions.begin()
        try:
            for batch in _batches(part, self._batch_bytes) if is_cautious else [part]:
                failures |= transactions.produce(batch)
                if is_cautious:
                    transactions.flush()
                    at += len(batch)
            progress = transactions.progress
            if sent := {each[0] for each in part} - failures.keys():
                progress = progress.with_more(delivery.run, delivery.first, sent, self.settled)
            transactions.commit(progress)
        except Rejected as cause:
            if at == len(part):
                raise Unavailable(f"topic {self._topics.progress}: {cause}") from None
            if len(batch) == 1 and is_cautious:
                failures[batch[0][0]] = str(cause)
                return [each for each in (part[:at], part[at + 1 :]) if each]
            self._batch_bytes = sum(map(_size, batch)) // 2
            self._rejected_at = time.monotonic()
            return [each for each in (part[:at], part[at:]) if each]
        except Aborted:
            return [part]
        return []


def _batches(part: Part, most_bytes: int) -> Iterator[Part]:
    """A message that is larger is a batch by itself."""
    start = size = 0
    for at, message in enumerate(part):
        size += _size(message)
        if size > most_bytes and at > start:
            yield part[start:at]
            start, size = at, _size(message)
    yield part[start:]


def _size(message: Message) -> int:
    _, value, key, headers = message
    return len(value) + len(key or "") + sum(len(name) + len(text) for name, text in headers)

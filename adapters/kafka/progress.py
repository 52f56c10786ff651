"""The record of what a sink has sent, which each of its transactions writes to a compacted topic.

A group's offsets could be committed in its place, but the broker lets those expire.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from ...runtime.errors import ConfigError, StateError
from ..endpoints import Refused
from .clients import ANSWER_SECONDS, Clients, has_controller
from .scanner import committed_messages, extent

_TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(4 << 20)}


class Sent(msgspec.Struct, omit_defaults=True):
    """The events of one run up to `last`, but for those that are left out."""

    last: int
    left_out: str = "0"
    """In hexadecimal, a bit for each event. The lowest stands for `last`."""

    def gaps(self) -> set[int]:
        bits = f"{int(self.left_out, 16):b}"
        return {self.last - back for back, bit in enumerate(reversed(bits)) if bit == "1"}

    def with_more(self, numbers: set[int], settled: int) -> Sent:
        last = max(self.last, max(numbers))
        gaps = {n for n in self.gaps() if n > settled}
        gaps = gaps.union(range(max(self.last, settled) + 1, last)) - numbers
        bits = "".join("01"[n in gaps] for n in range(min(gaps, default=last), last + 1))
        return Sent(last, f"{int(bits, 2):x}")


class Progress(msgspec.Struct):
    writer: str
    """Names the one sink, of all with this identity, that may write."""
    runs: dict[str, Sent] = {}

    def unsent(self, run: str, numbers: range) -> Iterable[int]:
        """One that was refused is among them, as a crash may have kept it from the error table."""
        sent = self.runs.get(run, Sent(0))
        gaps = sent.gaps()
        return (
            numbers
            if sent.last < numbers.start
            else [n for n in numbers if n > sent.last or n in gaps]
        )

    def with_more(self, run: str, first: int, numbers: set[int], settled: int) -> Progress:
        """`first` begins the delivery that has these. What is `settled` is forgotten."""
        runs = {name: each for name, each in self.runs.items() if each.last > settled}
        runs[run] = runs.get(run, Sent(first - 1)).with_more(numbers, settled)
        return Progress(self.writer, runs)


def read_progress(clients: Clients, topic: str, key: str) -> Progress | None:
    """The last one with this key. It is looked for from the end, in ever longer stretches."""
    place, length = (topic, 0), 256
    first, end = (each[place] for each in extent(clients, topic))
    while end > first:
        start = max(first, end - length)
        messages = committed_messages(clients, {place: start}, {place: end})
        if values := [each.value() for each in messages if each.key() == key.encode()]:
            try:
                return msgspec.json.decode(values[-1] or b"", type=Progress)
            except msgspec.DecodeError as error:
                raise StateError(f"topic {topic} has a strange record for {key}: {error}") from None
        end, length = start, 8 * length
    return None


def prepare_topic(clients: Clients, topic: str) -> None:
    """Create it if it is missing, and refuse one that is known to let records expire."""
    from confluent_kafka.admin import ConfigResource, NewTopic

    admin = clients.admin()
    metadata = admin.list_topics(topic, ANSWER_SECONDS)
    if not has_controller(metadata):
        return
    if metadata.topics[topic].error is not None:
        wanted = NewTopic(topic, 1, config=_TOPIC_CONFIG)
        error = _error_of(admin.create_topics([wanted], request_timeout=ANSWER_SECONDS)[topic])
        if error and error.name() not in ("TOPIC_ALREADY_EXISTS", "_UNSUPPORTED_FEATURE"):
            raise Refused(
                f"topic {topic} is needed, with cleanup.policy=compact, and cannot be created:"
                f" {error.str()}"
            )
        return
    asked = admin.describe_configs([ConfigResource("topic", topic)], request_timeout=ANSWER_SECONDS)
    [answer] = asked.values()
    if not _error_of(answer) and (policy := answer.result()["cleanup.policy"].value) != "compact":
        raise ConfigError(
            f"topic {topic} has cleanup.policy={policy}; set it to compact, since it records"
            " what has been sent"
        )


def _error_of(answer: Any) -> Any:
    return answer.exception() and answer.exception().args[0]

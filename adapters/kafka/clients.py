"""Makes Kafka consumers and producers from the settings of a source or sink."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from ...persistence.outages import Unavailable
from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ..endpoints import ClientOptions, Endpoint, Refused, endpoint_of
from ..settings import SinkSettings, SourceSettings

ANSWER_SECONDS = 10
EARLIEST, LATEST = -2, -1
"""As times, these ask for the first offset and for the one after the last."""

Key = tuple[str, int]
"""A topic and a partition."""
Offsets = dict[Key, int]

_GUARANTEES = {
    "enable.idempotence": True,
    "acks": "all",
    "delivery.report.only.error": True,
}
_OWN_OFFSETS = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_RESERVED = {*_GUARANTEES, *_OWN_OFFSETS, "group.id", "transactional.id", "bootstrap.servers"}


class KafkaOptions(ClientOptions, kw_only=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    client: dict[str, Any] = {}
    """More properties for librdkafka."""


class Clients:
    def __init__(
        self, settings: SourceSettings | SinkSettings, options: KafkaOptions, topics: list[str]
    ) -> None:
        self.topics = topics
        endpoint = endpoint_of(settings, options, (9092, 9093))
        if endpoint.rest.strip("/"):
            raise ConfigError('a Kafka url has no path; set topic = "..."')
        for topic in topics:
            if not re.fullmatch(r"[\w.-]{1,249}", topic, re.ASCII):
                raise ConfigError(f"topic {topic!r}: a name has letters, digits and any of _ . -")
        own = dict(_flattened(options.client))
        for name in own.keys() & _RESERVED:
            raise ConfigError(f"client: {name} is set by the correlator, which depends on it")
        require("confluent_kafka", "kafka")
        layer = "ssl" if endpoint.is_secure else "plaintext"
        config = {
            "bootstrap.servers": ",".join(addresses(endpoint)),
            "client.id": "correlator",
            "security.protocol": f"sasl_{layer}" if endpoint.username else layer,
            "sasl.mechanism": options.mechanism if endpoint.username else None,
            "sasl.username": endpoint.username,
            "sasl.password": endpoint.password,
            "ssl.ca.location": options.ca_file,
            "ssl.certificate.location": options.certificate,
            "ssl.key.location": options.private_key or options.certificate,
            "socket.timeout.ms": 2000 * ANSWER_SECONDS,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "log_level": 0,
        }
        self._config = {name: value for name, value in config.items() if value is not None} | own
        self.is_tied_here = any(is_loopback(host) for host, _ in endpoint.hosts) or any(
            name.endswith((".location", ".keytab")) for name in self._config
        )
        """Whether the settings name this machine, or files on it."""
        self._secrets = [
            str(v) for name, v in self._config.items() if re.search("pass|secret", name)
        ]
        self.forget()

    def forget(self) -> None:
        """The errors of clients that have been closed."""
        self._outage: Unavailable | None = None
        self._cause = "no broker can be reached"

    def admin(self) -> Any:
        from confluent_kafka.admin import AdminClient

        return self._make(AdminClient, self._config | {"allow.auto.create.topics": False})

    def consumer(self, group: str | None = None, **fixed: Any) -> Any:
        """The client insists on a group. If it is given none, it needs no right to the stand-in."""
        from confluent_kafka import Consumer

        # Left at its default, librdkafka pauses for a second whenever its queue is full.
        tuning = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 100}
        tuning["session.timeout.ms"] = 3000  # it joins no group; `close` waits this long for one
        # It unpacks a fetch whole, and one of 50 MB is far out of the caches when its turn comes.
        if "message.max.bytes" not in self._config:  # which a fetch must not be below
            tuning["fetch.max.bytes"] = 2 << 20
        fixed |= _OWN_OFFSETS | {"group.id": group or "correlator"}
        return self._make(Consumer, tuning | self._config | fixed)

    def producer(self, transactional_id: str, on_failure: Callable[[Any, Any], None]) -> Any:
        from confluent_kafka import Producer

        tuning: dict[str, str | int] = {
            "partitioner": "murmur2_random"
        }  # as Java's client places keys
        tuning["retry.backoff.ms"] = 5  # a transaction is put off until the last one has ended
        own = {"transactional.id": transactional_id, "on_delivery": on_failure}
        return self._make(Producer, tuning | self._config | _GUARANTEES | own)

    def check(self) -> None:
        """Raise what a client has reported during a poll."""
        if self._outage is not None:
            raise self._outage

    def partitions(self, client: Any, topic: str, poll: Callable[[], object]) -> list[int]:
        """Asks in short turns, as only a `poll` between them tells why there is no answer."""
        from confluent_kafka import KafkaException

        deadline, patience = time.monotonic() + ANSWER_SECONDS, 0.1
        while True:
            try:
                found = client.list_topics(topic, patience).topics[topic]
            except KafkaException:
                poll()
                self.check()
                problem = Unavailable(f"no broker has answered for {ANSWER_SECONDS} s")
            else:
                if found.error is None:
                    return sorted(found.partitions)
                problem = Refused(f"topic {topic}: {found.error.str()}")
                time.sleep(patience)  # it may be being created
                deadline = min(deadline, time.monotonic() + 1)
            if time.monotonic() > deadline:
                raise problem
            patience = min(2 * patience, 4)

    @contextmanager
    def asking(self) -> Iterator[None]:
        from confluent_kafka import KafkaException

        try:
            yield
        except KafkaException as error:
            raise self.outage_of(error.args[0]) from None

    def outage_of(self, error: Any) -> Unavailable:
        is_refusal = re.search("AUTHENTICATION|AUTHORIZATION", error.name())
        is_refusal = is_refusal or re.search(
            "certificate verify failed|alert.* certificate", error.str()
        )
        return (Refused if is_refusal else Unavailable)(self._hidden(error.str()))

    def _make(self, kind: Any, config: dict[str, Any]) -> Any:
        from confluent_kafka import KafkaException

        try:
            return kind(config | {"error_cb": self._on_error})
        except KafkaException as error:
            raise ConfigError(f"Kafka's client: {self._hidden(error.args[0].str())}") from None

    def _on_error(self, error: Any) -> None:
        if is_about_group(error):
            return
        outage = self.outage_of(error)
        if isinstance(outage, Refused) or error.fatal():
            self._outage = outage
        elif error.name() == "_ALL_BROKERS_DOWN":
            self._outage = self._outage or Unavailable(self._cause)
        else:
            self._cause = re.sub(r" \(after \d+ms.*", "", str(outage))

    def _hidden(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def is_about_group(error: Any) -> bool:
    """A consumer looks for its group's coordinator unasked, and reads as well without it."""
    return bool(error.name() == "GROUP_AUTHORIZATION_FAILED" or "FindCoordinator" in error.str())


def has_controller(metadata: Any) -> bool:
    """Without one, the client waits in vain to describe or create a topic."""
    return metadata.controller_id in metadata.brokers


def places(offsets: Offsets) -> list[Any]:
    from confluent_kafka import TopicPartition

    return [TopicPartition(*key, offset) for key, offset in offsets.items()]


def bounds(consumer: Any, keys: list[Key], which: int) -> Offsets:
    """The EARLIEST or LATEST offset of each partition."""
    found = consumer.offsets_for_times(places(dict.fromkeys(keys, which)), ANSWER_SECONDS)
    return answered({(each.topic, each.partition): each.offset for each in checked(found)})


def answered(offsets: Offsets) -> Offsets:
    """For a partition that is between leaders, the client may give neither offset nor error."""
    for (topic, partition), offset in offsets.items():
        if offset < 0:
            raise Unavailable(f"partition {partition} of {topic} has no leader")
    return offsets


def checked(answers: list[Any]) -> list[Any]:
    from confluent_kafka import KafkaException

    for each in answers:
        if each.error is not None:
            raise KafkaException(each.error)
    return answers


def addresses(endpoint: Endpoint) -> list[str]:
    return [
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in endpoint.hosts
    ]


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads linger.ms, without quotes, as a table in a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value

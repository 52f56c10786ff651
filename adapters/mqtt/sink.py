"""Publishes each event to an MQTT topic with QoS 1."""

import os
import re
from collections import Counter
from typing import Any

from ...runtime.errors import ConfigError
from ..formats.problems import RowError, quote
from ..message_sink import MessageSink
from ..placeholders import Text
from ..settings import SinkSettings
from ..sinks import Delivery, Sink
from .link import Link, Lost, MqttOptions

_MOST_IN_FLIGHT = 1000
_USUAL_OLD_WINDOW = 20
"""MQTT 3.1.1 has no way to learn how many messages may be in flight."""
_MOST_LOSSES = 3
_MOST_BYTES = 255 << 20
_PACKET_BYTES = 12
# A broker closes the connection on these, so that the event would be tried for ever.
_ENDS_OF_PLANES = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_UNFIT = re.compile(f"[+#\0-\x1f\x7f-\x9f\ufdd0-\ufdef{_ENDS_OF_PLANES}]")
_MOST_LEVELS = 200


class MqttSink(MessageSink):
    class Options(MqttOptions, Sink.Options, kw_only=True):
        topic: str
        retain: bool = False

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        self._link, self._topic = Link(settings, self.options), Text(self.options.topic)
        topic = self.options.topic
        if not topic or _UNFIT.search(topic) or topic.count("/") >= _MOST_LEVELS:
            raise ConfigError(f"{topic!r} cannot be published to; a sink's topic has no + or #")
        self._delivery: Delivery | None = None

    def connect(self) -> None:
        client_id = self.options.client_id or f"correlator{os.urandom(6).hex()}"
        with self.naming_outages():
            self._link.connect(client_id, 0, on_publish=self._on_publish)
        limits, problem = self._link.limits, f"cannot send to {self.name}: the broker"
        if getattr(limits, "MaximumQoS", 1) < 1:
            raise ConfigError(f"{problem} allows only QoS 0, which can lose events; allow QoS 1")
        if self.options.retain and not getattr(limits, "RetainAvailable", True):
            raise ConfigError(f"{problem} retains no messages; take out retain = true")
        usual = _MOST_IN_FLIGHT if self._link.is_v5 else _USUAL_OLD_WINDOW
        self._window = min(getattr(limits, "ReceiveMaximum", usual), _MOST_IN_FLIGHT)
        self._most_bytes = getattr(limits, "MaximumPacketSize", _MOST_BYTES)
        self._largest_payload = self._largest_packet = 0

    def send(self, delivery: Delivery) -> dict[int, str]:
        """Some brokers refuse a message by closing the connection, so a suspect goes alone."""
        if delivery is not self._delivery:  # else it goes on where an outage stopped it
            self._delivery, self._done, self._suspects = delivery, dict[int, object](), set[int]()
        payloads, losses = self.messages(delivery, has_ids=True), Counter[int]()
        while len(self._done) < len(payloads):
            if not self._link.is_alive():  # no ping is sent between deliveries
                self.close()
                self.connect()
            # Only now is it plain that the broker was not going down.
            for at in [at for at, count in losses.items() if count == _MOST_LOSSES]:
                del losses[at]
                self._done[at] = (
                    f"the connection broke each of the {_MOST_LOSSES} times that it was sent; the"
                    f" broker may not allow its topic, or its {len(payloads[at])} bytes"
                )
            with self.naming_outages():
                try:
                    self._publish(delivery, payloads)
                except Lost:
                    if not (flying := list(self._flying.values())):
                        raise
                    self._suspects.update(flying)
                    losses.update(() if flying[1:] else flying)
        return {delivery.first + at: str(cause) for at, cause in self._done.items() if cause}

    def close(self) -> None:
        self._link.close()

    def _publish(self, delivery: Delivery, payloads: list[bytes]) -> None:
        self._flying: dict[int, int] = {}
        topic = "" if self._topic.names else self._topic.fill({})
        for at, payload in enumerate(payloads):
            if at in self._done:
                continue
            try:
                if self._topic.names:
                    topic = self._topic.fill(self.row(delivery, at), _level)
                if (size := len(topic.encode())) > 65535:
                    raise RowError("the topic is longer than 65535 bytes")
                if (size := size + len(payload)) + _PACKET_BYTES > self._most_bytes:
                    raise RowError(f"the broker takes at most {self._most_bytes} bytes")
            except RowError as error:
                self._done[at] = error
                continue
            # A limit may be unstated. What followed a message beyond it would be sent twice.
            is_largest = len(payload) > self._largest_payload or size > self._largest_packet
            is_alone = is_largest or at in self._suspects
            self._wait_for_room(0 if is_alone else self._window - 1)
            self._flying[self._link.client.publish(topic, payload, 1, self.options.retain).mid] = at
            if is_alone:
                self._wait_for_room(0)
                if self._done[at] is None:
                    self._largest_payload = max(self._largest_payload, len(payload))
                    self._largest_packet = max(self._largest_packet, size)
        self._wait_for_room(0)

    def _wait_for_room(self, most_in_flight: int) -> None:
        while (count := len(self._flying)) > most_in_flight:
            self._link.until(lambda: len(self._flying) < count)

    def _on_publish(self, _client: Any, _data: Any, number: int, answer: Any, _: Any) -> None:
        cause = f"the broker refused it: {answer}" if answer.is_failure else None
        self._done[self._flying.pop(number)] = cause


def _level(text: str) -> str:
    """A field must not choose another topic than the one that it is a part of."""
    if not text or "/" in text or text.startswith("$") or _UNFIT.search(text):
        raise RowError(f"{quote(text)} cannot be a level of a topic")
    return text

"""Publishes each event to an MQTT topic with QoS 1."""

import os
import re
from typing import Any

from ...runtime.errors import ConfigError
from ..formats.problems import RowError, quote
from ..message_sink import MessageSink
from ..placeholders import Text
from ..settings import SinkSettings
from ..sinks import Delivery, Sink
from .link import USUAL_OLD_WINDOW, Link, MqttOptions

_MOST_IN_FLIGHT = 1000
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
        usual = _MOST_IN_FLIGHT if self._link.is_v5 else USUAL_OLD_WINDOW
        self._window = min(getattr(self._link.limits, "ReceiveMaximum", usual), _MOST_IN_FLIGHT)
        self._most_bytes = getattr(self._link.limits, "MaximumPacketSize", _MOST_BYTES)

    def send(self, delivery: Delivery) -> dict[int, str]:
        if delivery is not self._delivery:  # else it goes on where an outage stopped it
            self._delivery, self._done = delivery, dict[int, object]()
        if not self._link.is_alive():  # no ping is sent between deliveries
            self.close()
            self.connect()
        with self.naming_outages():
            self._publish(delivery)
        return {delivery.first + at: str(cause) for at, cause in self._done.items() if cause}

    def close(self) -> None:
        self._link.close()

    def _publish(self, delivery: Delivery) -> None:
        link, flying = self._link, dict[int, int]()
        self._flying, topic = flying, "" if self._topic.names else self._topic.fill({})
        for at, payload in enumerate(self.messages(delivery, has_ids=True)):
            if at in self._done:
                continue
            try:
                if self._topic.names:
                    topic = self._topic.fill(self.row(delivery, at), _level)
                if (size := len(topic.encode())) > 65535:
                    raise RowError("the topic is longer than 65535 bytes")
                if size + len(payload) + _PACKET_BYTES > self._most_bytes:
                    raise RowError(f"the broker takes at most {self._most_bytes} bytes")
            except RowError as error:
                self._done[at] = error
                continue
            if len(flying) >= self._window:
                link.until(lambda: len(flying) < self._window)
            flying[link.client.publish(topic, payload, 1, self.options.retain).mid] = at
        while count := len(flying):
            link.until(lambda: len(flying) < count)

    def _on_publish(self, _client: Any, _data: Any, number: int, answer: Any, _: Any) -> None:
        cause = f"the broker refused it: {answer}" if answer.is_failure else None
        self._done[self._flying.pop(number)] = cause


def _level(text: str) -> str:
    """A field must not choose another topic than the one that it is a part of."""
    if not text or "/" in text or text.startswith("$") or _UNFIT.search(text):
        raise RowError(f"{quote(text)} cannot be a level of a topic")
    return text

"""Paho's client, with short cuts past its cost for each message that it receives.

Paho makes three system calls and a table of properties for each, and a fourth call to acknowledge
it, which at 10,000 messages a second is half a core. The short cuts use its private members, so
pyproject.toml bounds its version.
"""

from typing import Any, NamedTuple

from paho.mqtt.client import PUBACK, Client, MQTTv5
from paho.mqtt.enums import MQTTErrorCode

_READ_BYTES = 64 << 10


class Message(NamedTuple):
    """The members of paho's own that a source needs."""

    topic: str
    payload: bytes
    mid: int
    qos: int
    retain: int
    dup: int


class QuickClient(Client):
    _read, _read_at = b"", 0

    @property
    def has_unread(self) -> bool:
        """Whether it has bytes that waiting on its socket would not show."""
        pending = getattr(self.socket(), "pending", int)  # of TLS
        return self._read_at < len(self._read) or pending() > 0

    def acknowledge(self, ids: list[int]) -> None:
        """For QoS 1, in one write."""
        packets = b"".join([b"%c\x02%b" % (PUBACK, each.to_bytes(2)) for each in ids])
        self._packet_queue(PUBACK, packets, 0, 1)

    def _sock_recv(self, bufsize: int) -> bytes:
        if self._read_at == len(self._read):
            self._read, self._read_at = super()._sock_recv(max(bufsize, _READ_BYTES)), 0
        data = self._read[self._read_at : self._read_at + bufsize]
        self._read_at += len(data)
        return data

    def _handle_publish(self) -> MQTTErrorCode:
        """Takes a well-formed message with no properties, and leaves any other to paho."""
        flags, packet = self._in_packet["command"], bytes(self._in_packet["packet"])
        qos, has_properties = flags >> 1 & 3, self._protocol == MQTTv5
        topic_end = 2 + int.from_bytes(packet[:2])
        id_end = topic_end + 2 * qos
        start = id_end + has_properties
        if qos > 1 or start > len(packet) or (has_properties and packet[id_end]):
            return super()._handle_publish()
        topic, number = packet[2:topic_end].decode(), int.from_bytes(packet[topic_end:id_end])
        message: Any = Message(topic, packet[start:], number, qos, flags & 1, flags & 8)
        if self._on_message is not None:
            self._on_message(self, None, message)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

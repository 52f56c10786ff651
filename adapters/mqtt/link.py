"""One connection to an MQTT broker, driven by the thread that uses it."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from ...persistence.outages import Unavailable
from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ..endpoints import ClientOptions, Refused, duration_of, endpoint_of, tls_context
from ..settings import SinkSettings, SourceSettings

_WINDOW = 2000
"""How many messages a broker may send before the first is acknowledged."""
_ANSWER_SECONDS = 10
_LOGIN_REFUSALS = ("Bad user name or password", "Not authorized", "Unsupported protocol version")


class Lost(Unavailable):
    """A connection that had been made was closed."""


class MqttOptions(ClientOptions, kw_only=True):
    client_id: str | None = None
    version: Literal["5", "3.1.1"] = "5"
    keepalive: float | str = 15.0


class Link:
    def __init__(self, settings: SourceSettings | SinkSettings, options: MqttOptions) -> None:
        self._options, self._endpoint = options, endpoint_of(settings, options, (1883, 8883))
        if self._endpoint.rest.strip("/") or self._endpoint.hosts[1:]:
            raise ConfigError('an MQTT url has one host and no path; set topic = "..."')
        self._keepalive = min(65535, max(1, round(duration_of("keepalive", options.keepalive))))
        require("paho", "mqtt")
        self.is_v5 = options.version == "5"
        self.client: Any = None
        self._answers: list[Any] = []
        self.has_session = False
        self.limits: Any = None
        """The properties with which the broker accepted the connection."""

    def connect(self, client_id: str, expiry: int, **callbacks: Callable[..., None]) -> None:
        """The broker keeps the session for `expiry` seconds after the connection is lost."""
        import ssl

        from paho.mqtt import client as mqtt
        from paho.mqtt.enums import CallbackAPIVersion

        self.client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.is_v5 else not expiry,
            protocol=mqtt.MQTTv5 if self.is_v5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client: Any = self.client
        client.max_inflight_messages = 0  # the sink keeps to the broker's limit itself
        client.username_pw_set(self._endpoint.username, self._endpoint.password)
        if self._endpoint.is_secure:
            client.tls_set_context(tls_context(self._options))
        self._answers.clear()
        self._farewell = ""
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        for name, callback in callbacks.items():
            setattr(client, name, callback)
        session: dict[str, Any] = {}
        if self.is_v5:
            session = {"clean_start": not expiry, "properties": _wishes(expiry)}
        try:
            client.connect(*self._endpoint.hosts[0], self._keepalive, **session)
        except ssl.SSLCertVerificationError as error:
            raise Refused(f"its certificate is not trusted: {error.verify_message}") from None
        except OSError as error:
            raise Unavailable(error.strerror or str(error)) from None
        self._socket = client.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self.until(lambda: self._answers)
        except Unavailable:
            if not self._answers:
                raise
        if (answer := self._answers[0]).is_failure:
            kind = Refused if str(answer) in _LOGIN_REFUSALS else Unavailable
            hint = '; try version = "3.1.1"' * ("version" in str(answer) and self.is_v5)
            raise kind(f"the broker refused the connection: {answer}{hint}")

    def is_alive(self) -> bool:
        """After a time in which it was not used."""
        with suppress(Unavailable):
            while self.wait(0):
                self.read()
            return True
        return False

    def until(self, is_done: Callable[[], object]) -> None:
        """Read on, for as long as the broker keeps answering."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not is_done():
            if self.wait(0.5):
                self.read()
            elif time.monotonic() > deadline:
                raise Unavailable(f"the broker has not answered for {_ANSWER_SECONDS} s")

    def wait(self, timeout: float, *others: socket.socket) -> bool:
        """Whether there is something to read. It also wakes for `others`."""
        client, own = self.client, self._socket
        self._check(client.loop_misc())
        if getattr(own, "pending", int)():  # TLS has bytes that the socket would not show
            return True
        poll = select.poll()
        poll.register(own, select.POLLIN | select.POLLOUT * client.want_write())
        for other in others:
            poll.register(other, select.POLLIN)
        ready = dict(poll.poll(timeout * 1000)).get(own.fileno(), 0)
        if ready & select.POLLOUT:
            self._check(client.loop_write())
        return bool(ready & ~select.POLLOUT)

    def read(self) -> None:
        """Calls the callback of a packet, if one has come."""
        self._check(self.client.loop_read())

    def acknowledge(self, ids: list[int]) -> None:
        """For QoS 1. Paho writes each by itself, so TCP is left to gather them."""
        self._check()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)
        for each in ids:
            self._check(self.client.ack(each, 1))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        client, self.client = self.client, None
        if client is None or client.socket() is None:
            return
        # To close with input unread would reset the connection, and lose the last that was sent.
        own = client.socket()
        with suppress(OSError), socket.fromfd(own.fileno(), own.family, own.type) as twin:
            client.disconnect()
            twin.settimeout(0.5)
            deadline = time.monotonic() + 1
            while twin.recv(1 << 16) and time.monotonic() < deadline:
                pass
        own.close()

    def _check(self, status: int = 0) -> None:
        if status or self.client.socket() is None:
            raise Lost(f"the connection was lost{self._farewell}")

    def _on_connect(self, _client: Any, _data: Any, flags: Any, answer: Any, limits: Any) -> None:
        self._answers.append(answer)
        self.has_session, self.limits = flags.session_present, limits

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: Any, _: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._farewell = f": {reason}"


def _wishes(expiry: int) -> Any:
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval, properties.ReceiveMaximum = expiry, _WINDOW
    return properties

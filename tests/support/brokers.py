"""Mosquitto, a Kafka cluster and a web service on loopback, and a live run that talks to them."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
import uuid
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple

import trustme
from paho.mqtt import client as mqtt

from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.adapters.sinks import Delivery, make_sink

from .kafka_cluster import Kafka as Kafka
from .running import wait_until
from .servers import Server, program

PASSWORD = "hunter2"


def certificates(folder):
    """Writes ca.pem, and server.pem and client.pem with their keys."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in ("server", "127.0.0.1"), ("client", "tester"):
        issued = authority.issue_cert(subject)
        issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")


def post(port, body, path="/", method="POST", **headers):
    """The status and the JSON of the answer."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, named)
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read())


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_log(run, pattern, times=1):
    """The last match, once there are that many."""
    run.until(lambda: len(re.findall(pattern, run.log())) >= times)
    return re.findall(pattern, run.log())[-1]


class Mosquitto(Server):
    """It saves its sessions as it goes down. With `tls`, a folder of `certificates`, it wants a
    client certificate and a password."""

    crash_signal = signal.SIGTERM

    def __init__(self, *settings, tls=None):
        super().__init__()
        self._program = program("mosquitto", "mosquitto", folders=["/usr/sbin"])
        self._settings, self._tls = settings, tls
        self.url = f"mqtt{'s' if tls else ''}://127.0.0.1:{self.port}"

    def prepare(self):
        lines = [f"listener {self.port} 127.0.0.1", "user root" * (os.getuid() == 0)]
        lines += ["persistence true", "max_queued_messages 0", "set_tcp_nodelay true"]
        if self._tls:
            tool = program("mosquitto", "mosquitto_passwd")
            subprocess.run([tool, "-c", "-b", "users", "tester", PASSWORD], cwd=self.folder)
            lines += [f"{key}file {self._tls}/server.pem" for key in ("cert", "key")]
            lines += [f"cafile {self._tls}/ca.pem", "require_certificate true"]
        lines.append("password_file users" if self._tls else "allow_anonymous true")
        (self.folder / "mosquitto.conf").write_text("\n".join([*lines, *self._settings, ""]))

    def command(self):
        return [self._program, "-c", "mosquitto.conf"]

    def is_ready(self):
        return is_listening(self.port)

    @contextmanager
    def client(self, name="", **options):
        """One with a name keeps its session."""
        client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2, name, False if name else None, **options
        )
        client.reconnect_delay_set(0.05, 0.05)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, *messages, retain=False):
        """Each is a topic and a payload."""
        with self.client() as client:
            for sent in [client.publish(*each, qos=1, retain=retain) for each in messages]:
                sent.wait_for_publish()

    @contextmanager
    def subscribed(self, topic):
        """A list that fills with topics and payloads."""
        got, granted = [], threading.Event()
        with self.client(uuid.uuid4().hex) as client:
            client.on_message = lambda _, __, message: got.append((message.topic, message.payload))
            client.on_subscribe = lambda *_: granted.set()
            client.subscribe(topic, 1)
            wait_until(granted.is_set)
            yield got


class Request(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


@contextmanager
def service(answer=lambda request: (200, {}), port=0, tls=None):
    """A web server with `url` and `requests`. `answer` gives a status, a body and any headers."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def serve(self):
            size = int(self.headers.get("content-length", 0))
            request = Request(self.command, self.path, self.headers, self.rfile.read(size))
            if len(request.body) < size:
                return
            server.requests.append(request)
            status, body, *headers = answer(request)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for header in [("content-length", len(body)), *headers]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = serve

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.handle_error = [], lambda *_: None
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def connected(url, format=None, **options):
    """A sink, used as a run would."""
    sink = make_sink(SinkSettings(url=url, format=format, options=options))
    with closing(sink):
        sink.connect()
        yield sink


def delivery(sink, *events, first=1, run="r"):
    return Delivery(run, first, sink.encoder()(list(events)).splitlines(keepends=True))


@contextmanager
def opened(url, positions=None, settings=None, **options):
    """A transport, with what it logs in `transport.lines`."""
    transport = make_transport(SourceSettings(url=url, options=options, **settings or {}))
    lines = transport.lines = []
    transport.log = SimpleNamespace(
        **dict.fromkeys(["info", "warning", "error"], lambda text, **_: lines.append(text))
    )
    with closing(transport):
        transport.open(positions or {})
        yield transport


def read_rows(transport, count):
    """Acknowledges what it reads, until it has that many JSON rows. Also gives the positions."""
    found, positions = [], {}

    def read():
        if received := transport.read(0.01):
            found.extend(json.loads(each) for each in received.data.splitlines())
            positions[received.partition] = received.position
            if received.acknowledge:
                received.acknowledge()
        return received is None and len(found) >= count

    wait_until(read)
    return found, positions

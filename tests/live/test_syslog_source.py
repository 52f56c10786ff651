"""The syslog:// source, on sockets of the loopback address."""

import logging.handlers
import re
import socket
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from correlator import ConfigError
from correlator.adapters.formats.format import make_format
from correlator.adapters.live import syslog_source
from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SourceSettings
from support.live import live
from support.running import rows, write

HEAD = b"<14>1 2026-03-02T09:00:00Z h p - - - "


class Server:
    def __init__(self, transport):
        self.transport, self.form = transport, make_format(transport.source)
        self.address = "127.0.0.1", transport.log.info.call_args.kwargs["port"]

    def udp(self, *messages):
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            for message in messages:
                client.sendto(message, self.address)

    def rows(self, count):
        """Each row, or the cause of its failure."""
        found, deadline = [], time.monotonic() + 30
        while len(found) < count and time.monotonic() < deadline:
            if received := self.transport.read(1):
                for record in self.form.cut(received.data, True):
                    try:
                        found.append(self.form.decode(record) | received.fields)
                    except ValueError as error:
                        found.append({"message": str(error)})
        return found

    def messages(self, count):
        return [row["message"] for row in self.rows(count)]

    def warnings(self):
        return [call.args[0] for call in self.transport.log.warning.call_args_list]


@contextmanager
def listening(url="syslog://:0", **settings):
    with closing(make_transport(SourceSettings(url=url, **settings))) as transport:
        transport.log = Mock()
        transport.open({})
        yield Server(transport)


def test_frames_of_each_kind_are_whole_however_they_come():
    counted = HEAD + b"two\nlines"
    data = b"%bone\r\n%d %b%bthree\0%bfour" % (HEAD, len(counted), counted, HEAD, HEAD)
    with listening() as server, socket.create_connection(server.address) as other:
        other.sendall(HEAD + b"slow")
        with socket.create_connection(server.address) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            found = []
            for at in range(len(data)):
                client.sendall(data[at : at + 1])
                found += filter(None, [server.transport.read(0)])
        records = [record for each in found for record in server.form.cut(each.data, True)]
        messages = [server.form.decode(record)["message"] for record in records]
        assert messages + server.messages(4 - len(messages)) == [
            "one",
            "two\nlines",
            "three",
            "four",
        ]
        other.close()
        assert server.messages(1) == ["slow"]


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_message_that_is_too_long_or_cut_short_costs_only_itself(monkeypatch, is_counted):
    for module in "live.syslog_source", "formats.syslog_format":
        monkeypatch.setattr(f"correlator.adapters.{module}.MOST_BYTES", 1 << 10)
    monkeypatch.setattr(syslog_source, "_READ_BYTES", 300)
    long = HEAD + b"x" * 5000
    with listening() as server:
        with socket.create_connection(server.address) as client:
            client.sendall(b"%d %b" % (len(long), long) if is_counted else long + b"\n")
            client.sendall(HEAD + b"next\n99 " + HEAD)
        too_long, after, short = server.messages(3)
    assert "limit of 1 KiB" in too_long and after == "next" and "says 99" in short


def test_connections_beyond_the_limit_are_closed(monkeypatch):
    monkeypatch.setattr(syslog_source, "MOST_CONNECTIONS", 1)
    with listening() as server, socket.create_connection(server.address) as first:
        with socket.create_connection(server.address, timeout=30) as second:
            first.sendall(HEAD + b"one\n")
            assert server.messages(1) == ["one"]
            assert server.transport.read(0) is None and second.recv(1) == b""
        assert "is refused" in server.warnings()[0]


def test_lost_datagrams_are_counted(monkeypatch):
    monkeypatch.setattr(syslog_source, "_SOCKET_BUFFER", 1)
    with listening() as server:
        server.udp(*[HEAD] * 100)
        kept = server.transport.read(30).data.count(HEAD)
        server.udp(HEAD)
        server.rows(1)
        assert server.warnings()[0].startswith(f"{100 - kept} datagrams")


def local(seconds):
    return f"<14>{datetime.fromtimestamp(seconds, UTC):%b %e %T} h p: m".encode()


@pytest.mark.parametrize("hours", [-8, -1, 1, 5.75, 14])
def test_a_sender_in_another_zone_gets_the_time_of_arrival_and_is_named(hours):
    with listening() as server:
        server.udp(*[local((now := time.time()) + hours * 3600)] * 2)
        assert all(now - 1 < float(row["time"]) <= time.time() for row in server.rows(2))
        [warning] = server.warnings()
    assert "127.0.0.1" in warning and "set the source's zone" in warning


@pytest.mark.parametrize(
    ("zone", "offsets", "warnings"), [("+02:00", [2], 0), ("UTC", [-5], 1), (None, [0, -5], 0)]
)
def test_stamps_are_kept_if_the_zone_is_set_or_the_sender_was_on_time(zone, offsets, warnings):
    stamps = [time.time() + hours * 3600 for hours in offsets]
    with listening(zone=zone) as server:
        server.udp(*map(local, stamps))
        found = [row["time"] for row in server.rows(len(stamps))]
        assert found == [f"{datetime.fromtimestamp(each, UTC):%FT%T}" for each in stamps]
        assert len(server.warnings()) == warnings


def test_it_listens_on_loopback_and_refuses_a_port_that_is_taken():
    with listening() as server:
        assert server.transport.log.info.call_args.kwargs["host"] == "127.0.0.1"
        for protocol in "udp", "tcp":
            again = listening(f"syslog://:{server.address[1]}", options={"protocol": protocol})
            with pytest.raises(ConfigError, match="cannot listen"), again:
                pass
    with pytest.raises(ConfigError, match="host and port"):
        make_transport(SourceSettings(url="syslog://localhost:port"))


def test_a_run_takes_what_a_logger_and_a_relay_send(tmp_path):
    write(
        tmp_path,
        monitors_py="""
        from correlator import Event, Monitor, on

        class Failed(Event):
            user: str
            sender: str

        class Echo(Monitor):
            @on(Failed)
            def echo(self, event):
                self.emit(event)
        """,
        app_toml="""
        contexts.main.monitors = ["monitors:Echo"]
        sinks.out.path = "out.jsonl"
        [sources.net]
        url = "syslog://:0"
        types.Failed = '^failed for (?P<user>.*)'
        """,
    )
    out, start = tmp_path / "out.jsonl", time.time()
    with live(tmp_path) as run:
        run.until(lambda: "port=" in run.log())
        address = "127.0.0.1", int(re.search(r"port=(\d+)", run.log())[1])
        with closing(logging.handlers.SysLogHandler(address)) as handler:
            handler.emit(logging.makeLogRecord({"msg": "app: failed for ann", "levelname": "INFO"}))
        with socket.create_connection(address) as client:
            fold = b"message repeated 2 times: [ failed for bob]\n"
            client.sendall(local(time.time() + 7200)[:-1] + fold)
        run.until(lambda: out.exists() and out.read_text().count("\n") == 3)
        run.stop()
    found = rows(out)
    assert sorted(row["user"] for row in found) == ["ann", "bob", "bob"]
    assert all(start < row["time"] < time.time() and row["sender"] == "127.0.0.1" for row in found)

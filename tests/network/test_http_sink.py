import json
import select
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

import msgpack
import pytest
from lxml import etree

from correlator import Event
from correlator.persistence.outages import Unavailable, patiently
from correlator.runtime.errors import CorrelatorError
from support.brokers import connected, delivery, service
from support.running import correlator, rows, write
from support.servers import free_port

AWKWARD = 'a/b?c=d&e#f "g" <h> {id} 100% é'


class Order(Event):
    id: str
    size: int = 1
    price: Decimal = Decimal("0.10")


def send(sink, *ids):
    return sink.send(delivery(sink, *[Order(each, time=1) for each in ids]))


def answering(*answers):
    """The last one is given from then on."""
    left = list(answers)
    return lambda _: left.pop(0) if left[1:] else left[0]


def test_batches_have_ids_and_go_on_after_an_outage():
    answers = answering((200, {}), (503, {}), (500, {}), (200, {}))
    with service(answers) as server, connected(server.url, batch=2, token="s3") as sink:
        three = delivery(sink, Order("a", time=1), Order("b", time=1), Order("c", time=1))
        assert patiently(lambda: sink.send(three), print, lambda: False) == {}
    assert [each.headers["idempotency-key"] for each in server.requests] == ["r-1-2"] + ["r-3"] * 3
    first = server.requests[0]
    assert [(row["id"], row["_id"]) for row in rows(first.body)] == [("a", "r-1"), ("b", "r-2")]
    assert first.headers["authorization"] == "Bearer s3"


def test_another_format_is_one_event_to_a_request():
    with service() as server, connected(server.url, format="csv") as sink:
        send(sink, "a\tb", "c")
    assert [each.body for each in server.requests] == [
        b"type,time,id,size,price,_id\nOrder,1,a\tb,1,0.10,r-1\n",
        b"type,time,id,size,price,_id\nOrder,1,c,1,0.10,r-2\n",
    ]


def test_a_binary_format_is_sent_as_it_is():
    with service() as server, connected(server.url, format="msgpack") as sink:
        send(sink, "a\t\r\n")
    row = msgpack.unpackb(server.requests[0].body)
    assert (row["id"], row["_id"]) == ("a\t\r\n", "r-1")


def test_a_field_stays_text_in_the_url_the_headers_and_a_json_body():
    body = {"text": "order {id} {{id}}", "size": "{size}", "lines": [{"price": "{price}"}], "n": 3}
    with (
        service() as server,
        connected(f"{server.url}/o/{{id}}?q={{id}}", body=body, headers={"X-Id": "{id}"}) as sink,
    ):
        refused = send(sink, AWKWARD, "..", "", "a\r\nX-Admin: 1")
    [request] = server.requests
    path, query = request.path.split("?")
    assert list(map(unquote, path.split("/"))) == ["", "o", AWKWARD]
    assert parse_qs(query) == {"q": [AWKWARD]}
    assert request.headers["x-id"].encode("latin-1").decode() == AWKWARD
    assert request.headers["idempotency-key"] == "r-1"
    text = f"order {AWKWARD} {{id}}"
    assert json.loads(request.body) == {
        "text": text,
        "size": 1,
        "lines": [{"price": "0.10"}],
        "n": 3,
    }
    assert sorted(refused) == [2, 3, 4]
    assert "another path" in refused[2] and "line end" in refused[4]


@pytest.mark.parametrize(
    ("media_type", "body", "read"),
    [
        ("application/xml", "<a b='{id}'/>", lambda body: etree.fromstring(body).get("b")),
        (
            "application/x-www-form-urlencoded",
            {"a": "{id}"},
            lambda b: parse_qs(b.decode())["a"][0],
        ),
        (None, "{id}", bytes.decode),
    ],
    ids=["xml", "form", "text"],
)
def test_a_field_stays_text_in_other_bodies(media_type, body, read):
    with service() as server, connected(server.url, body=body, content_type=media_type) as sink:
        send(sink, f"{AWKWARD}'")
    assert read(server.requests[0].body) == f"{AWKWARD}'"


def test_a_call_that_keeps_failing_is_refused_and_the_next_is_made():
    released = threading.Event()

    def answer(request):
        if request.path == "/slow":
            released.wait()
        statuses = {"/broken": 500, "/unknown": 404, "/moved": 307}
        echo = request.headers["authorization"].encode()
        return statuses.get(request.path, 200), echo, ("location", "/good")

    with service(answer) as server:
        with connected(f"{server.url}/{{id}}", retries=1, token="hunter2") as sink:
            refused = send(sink, "broken", "unknown", "moved", "good")
        paths = [each.path for each in server.requests]
        with connected(f"{server.url}/{{id}}", retries=0, timeout=0.05) as sink:
            assert send(sink, "slow") == {1: "it did not answer within 0.05 s; tried once"}
        released.set()
    assert paths == ["/broken", "/broken", "/unknown", "/moved", "/good"]
    assert refused == {
        1: "it answered 500: Bearer ***; tried 2 times",
        2: "it answered 404: Bearer ***",
        3: "it answered 307: Bearer ***",
    }


def test_a_wrong_address_or_token_ends_the_run_and_loses_nothing():
    with (
        service(answering((404, b""))) as server,
        connected(f"{server.url}/hooks/hunter2") as sink,
        pytest.raises(CorrelatorError, match=f"^cannot send to {server.url}: it answered 404$"),
    ):
        send(sink, "a")


def test_an_outage_is_waited_out_unless_there_is_a_limit():
    with connected(f"http://127.0.0.1:{free_port()}/{{id}}", give_up_after=0.2) as sink:
        began = time.monotonic()
        with pytest.raises(Unavailable, match="Connection refused"):
            send(sink, "a")
        refused = patiently(lambda: send(sink, "a", "b"), print, lambda: False)
    assert time.monotonic() - began >= 0.2
    assert refused == dict.fromkeys([1, 2], "Connection refused; gave up after 0.2 s")


@pytest.mark.parametrize(
    ("wait", "requests"),
    [("60", 1), ("Fri, 01 Jan 2100 00:00:00 GMT", 1), ("Sun Nov  6 08:49:37 1994", 2), ("soon", 2)],
)
def test_retry_after_is_obeyed(wait, requests):
    with (
        service(answering((429, b"", ("retry-after", wait)))) as server,
        connected(server.url) as sink,
    ):
        for _ in range(2):
            with pytest.raises(Unavailable, match="429"):
                send(sink, "a")
    assert len(server.requests) == requests


def send_without_pauses(sink, count):
    whole = delivery(sink, *[Order(str(n), time=1) for n in range(1, count + 1)])
    for _ in range(100):
        with suppress(Unavailable):
            return sink.send(whole)
    return "still waiting"


@contextmanager
def picky(status, *bad, down_for=0):
    """A server that refuses any request with one of these ids, and lists the ids that it takes."""

    def answer(request):
        ids = [int(row["id"]) for row in rows(request.body)]
        if set(ids) & set(bad) or len(server.requests) <= down_for:
            return status, b"no"
        server.taken += ids
        return 200, b""

    with service(answer) as server:
        server.taken = []
        yield server


@pytest.mark.parametrize("bad", [[1], [51], [1, 2, 30]])
@pytest.mark.parametrize(("status", "retries"), [(400, None), (413, None), (500, None), (500, 0)])
def test_a_refused_event_goes_to_the_error_table_without_its_batch(status, retries, bad):
    with picky(status, *bad) as server, connected(server.url, retries=retries) as sink:
        refused = send_without_pauses(sink, 51)
    assert sorted(refused) == bad and f"it answered {status}: no" in refused[bad[0]]
    assert sorted(server.taken) == [n for n in range(1, 52) if n not in bad]
    calls = {(each.headers["idempotency-key"], each.body) for each in server.requests}
    assert len(dict(calls)) == len(calls)  # no key is used for two bodies


@pytest.mark.parametrize("down_for", [7, 40, 41])
def test_a_server_that_fails_for_every_event_is_waited_for(down_for):
    with picky(500, down_for=down_for) as server, connected(server.url) as sink:
        assert send_without_pauses(sink, 9) == {}
    assert sorted(server.taken) == list(range(1, 10))


def test_an_event_by_itself_is_not_tried_for_ever(monkeypatch):
    with picky(500, 1) as server, connected(server.url) as sink:
        assert send_without_pauses(sink, 1) == "still waiting"
        monkeypatch.setattr("correlator.adapters.http.batches._LONGEST_SECONDS", 0)
        assert list(send_without_pauses(sink, 1)) == [1]


@pytest.mark.parametrize("path", ["/batches", "/{id}"])
def test_a_409_to_a_try_that_went_unanswered_is_waited_out(path):
    def hang_up_and_then(request):
        if len(server.requests) == 1:
            raise ConnectionError
        return 409 if len(server.requests) < 10 else 200, b""

    with service(hang_up_and_then) as server, connected(server.url + path) as sink:
        assert send_without_pauses(sink, 1) == {}
    assert [each.headers["idempotency-key"] for each in server.requests] == ["r-1"] * 10


def test_a_409_after_a_crash_is_waited_out_for_a_time_and_its_batch_stays_whole(monkeypatch):
    with picky(409, 1, 2) as server:
        with connected(server.url) as sink:
            sink.earlier_runs.add("r")
            assert send_without_pauses(sink, 2) == "still waiting"
            later = time.monotonic() + 101
            monkeypatch.setattr(time, "monotonic", lambda: later)
            refused = send_without_pauses(sink, 2)
        monkeypatch.undo()
    assert refused == dict.fromkeys([1, 2], "it answered 409: no; it may have taken an earlier try")
    assert {each.headers["idempotency-key"] for each in server.requests} == {"r-1-2"}


def test_what_no_further_try_could_change_ends_the_run():
    with service(answering((501, b""))) as server:
        for url, problem in (
            (server.url, "501"),
            (server.url.replace("http", "https"), "TLS failed"),
        ):
            with connected(url) as sink, pytest.raises(CorrelatorError, match=problem) as raised:
                send(sink, "a")
            assert not isinstance(raised.value, Unavailable)


def test_the_environment_names_a_proxy(monkeypatch):
    with service() as server, service() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p%40ss@"))
        for direct in "localhost", "localhost,127.0.0.1":
            monkeypatch.setenv("NO_PROXY", direct)
            with connected(f"{server.url}/a?b") as sink:
                assert send(sink, "a") == {}
    [through], [straight] = proxy.requests, server.requests
    assert (through.path, through.headers["host"]) == (f"{server.url}/a?b", server.url[7:])
    assert through.headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert straight.path == "/a?b" and "proxy-authorization" not in straight.headers


def test_tls_goes_through_a_tunnel_that_the_proxy_may_refuse(tls, monkeypatch):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls / "server.pem")

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response_only(200 if "proxy-authorization" in self.headers else 407)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", server.server_port)) as far:
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with service(tls=context) as server, ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"me:secret@127.0.0.1:{proxy.server_port}")
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        with connected(server.url, ca_file=str(tls / "ca.pem")) as sink:
            assert send(sink, "a") == {}
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.server_port}")
        with connected(server.url) as sink, pytest.raises(CorrelatorError, match="answered 407"):
            send(sink, "a")
        proxy.shutdown()
    [request] = server.requests
    assert request.path == "/" and "proxy-authorization" not in request.headers


def test_tls_checks_both_sides(tls):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls / "ca.pem")
    context.load_cert_chain(tls / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    files = {"ca_file": str(tls / "ca.pem"), "certificate": str(tls / "client.pem")}
    with service(tls=context) as server:
        with connected(server.url) as sink, pytest.raises(CorrelatorError, match="not trusted"):
            send(sink, "a")
        with connected(server.url.replace("//", "//me:p%40ss@"), **files) as sink:
            assert send(sink, "a") == {}
    assert [each.headers["authorization"] for each in server.requests] == ["Basic bWU6cEBzcw=="]


def test_a_run_on_a_file_ends_once_the_responses_have_come_back(tmp_path):
    def answer(request):
        name = request.path[1:]
        return (409, b"sold out") if name == "b" else (200, {"ticket": [] if name == "c" else 7})

    with service(answer) as server:
        write(
            tmp_path,
            monitors_py="""
            from correlator import Event, Monitor, on

            class Order(Event):
                id: str

            class Placed(Event):
                order: str
                ticket: int
                http_status: int

            class Shop(Monitor):
                @on(Order)
                def place(self, order):
                    self.emit(order, "calls")

                @on(Placed)
                def placed(self, placed):
                    self.emit(placed)
                    if placed.order == "a":
                        self.emit(Order("again"), "calls")
            """,
            in_jsonl=[{"type": "Order", "id": each, "time": 5} for each in "abc"],
            app_toml=f"""
            contexts.shop.monitors = ["monitors:Shop"]
            sources.orders.path = "in.jsonl"
            sinks.out = {{ path = "-", channels = [""] }}
            errors.path = "errors.jsonl"
            [sinks.broker]
            url = "{server.url}/{{id}}"
            channels = ["calls"]
            response = "monitors:Placed"
            response_fields = {{ order = "{{id}}" }}
            """,
        )
        result = correlator(tmp_path, "run", "app.toml", status=3)
    placed = {"type": "Placed", "time": 5, "ticket": 7, "http_status": 200}
    assert rows(result.stdout) == [placed | {"order": "a"}, placed | {"order": "again"}]
    refused, misfit = sorted(rows(tmp_path / "errors.jsonl"), key=lambda row: row["cause"])
    assert (refused["cause"], refused["event"]["id"]) == ("it answered 409: sold out", "b")
    assert "is no Placed: Expected `int`, got `array`" in misfit["cause"]

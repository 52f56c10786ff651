"""The rules that hold for HTTP, MQTT and Kafka alike."""

import time

import msgpack
import pytest

from support.brokers import post, wait_for_log
from support.live import line, live, notes, shop
from support.running import rows


class Http:
    def __init__(self, request):
        self.source = 'url = "http://127.0.0.1:0"'

    def send(self, run, *messages):
        port = int(wait_for_log(run, r"listening on http://127.0.0.1:(\d+)"))
        assert {post(port, each)[0] for each in messages} == {202}


class Mqtt:
    def __init__(self, request):
        self.broker = request.getfixturevalue("mosquitto")
        self.source = f'url = "{self.broker.url}"\ntopic = "shop/#"'

    def send(self, run, *messages):
        wait_for_log(run, "subscribed to")
        self.broker.publish(*[("shop/1", each) for each in messages])


class Kafka:
    def __init__(self, request):
        self.cluster = request.getfixturevalue("kafka")
        self.topic = self.cluster.new_topic(3)
        self.source = f'url = "{self.cluster.url}"\ntopic = "{self.topic}"'

    def send(self, run, *messages):
        self.cluster.publish(self.topic, *messages, partition=1)


@pytest.fixture(params=[Http, Mqtt, Kafka])
def way(request):
    return request.param(request)


@pytest.mark.parametrize("clock", ["wall", "event"])
def test_an_absence_is_reported_on_time_with_no_further_input(tmp_path, way, clock):
    shop(tmp_path, way.source, "0.4s", more=f'clock = "{clock}"\nidle_after = 0.1')
    stamp = 1000 if clock == "event" else None
    with live(tmp_path) as run:
        wait_for_log(run, "listening|subscribed|reading")
        began = time.time()
        way.send(
            run, line("Order", "a", stamp) + line("Order", "b", stamp) + line("Payment", "b", stamp)
        )
        run.expect("unpaid a")
        assert 0.4 <= time.time() - began < 10
        run.stop()
    assert notes(tmp_path) == ["order a", "order b", "payment b", "unpaid a"]
    first, *_, last = rows(tmp_path / "out.jsonl")
    assert last["time"] - first["time"] == pytest.approx(0.4, abs=1e-5)


def test_no_bad_message_stops_the_source_or_spoils_the_next(tmp_path, way):
    shop(tmp_path, way.source, more='[errors]\npath = "errors.jsonl"')
    bad = [
        b"\xff\xfe\0",
        b"not json",
        b'{"type": "Order", "id": "cut',
        b'{"type": "Order", "id": 7}',
        b'{"type": "Order", "id": "when", "time": "soon"}',
        b'{"type": "Order", "id": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        b"[" * 100_000,
        b'[{"type": "Order", "id": ' + b'{"a":' * 50_000,
        b"12",
    ]
    good = [
        line("Order", "0"),
        line("Order", "1", 5),
        '{\n  "type": "Order",\n  "id": "2"\n}',
        f"[{line('Order', '3')}, {line('Order', '4')}]",
        "\ufeff" + line("Order", "5"),
    ]
    with live(tmp_path) as run:
        way.send(run, *bad, b"", *[each.encode() for each in good], *bad, line("Order", "6"))
        run.expect("order 6")
        run.stop(3)
    assert notes(tmp_path) == [f"order {n}" for n in range(7)]
    assert len(rows(tmp_path / "errors.jsonl")) == 2 * len(bad)


def test_a_binary_format(tmp_path, way):
    """These ids end in bytes that would be white space in text."""
    shop(tmp_path, way.source, more='format = "msgpack"')
    with live(tmp_path) as run:
        way.send(run, *[msgpack.packb({"type": "Order", "id": each}) for each in ("a ", "b\n")])
        run.until(lambda: notes(tmp_path)[1:] or "error" in run.log())
    assert notes(tmp_path) == ["order a ", "order b\n"], run.log()

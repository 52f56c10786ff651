import json
import os
import resource
import shutil
from contextlib import ExitStack, closing
from threading import Timer

import msgpack
import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from correlator import Event
from correlator.adapters.courier import Courier, Packet
from correlator.adapters.mqtt.topics import Topics
from correlator.adapters.settings import SinkSettings
from correlator.adapters.sinks import make_sink
from correlator.persistence.outages import Unavailable
from correlator.runtime.errors import ConfigError, CorrelatorError
from support.brokers import (
    PASSWORD,
    Mosquitto,
    connected,
    delivery,
    opened,
    read_rows,
    wait_for_log,
)
from support.live import live, notes, shop
from support.running import ROOT, rows, wait_until


class Alert(Event):
    sensor: str
    text: str = ""


@pytest.mark.parametrize(
    ("wanted", "topic", "fields"),
    [
        ("a/{b}/+/{c}", "a/1/2/", {"b": "1", "c": ""}),
        ("a/{b}", "a/1/2", None),
        ("a.b/{rest...}", "a.b/1/2", {"rest": "1/2"}),
        ("a.b/{rest...}", "a.b", {"rest": ""}),
        ("a.b/#", "axb/1", None),
        ("$share/group/{a}/x", "1/x", {"a": "1"}),
    ],
)
def test_topic_levels(wanted, topic, fields):
    assert Topics([wanted]).fields_of(topic) == fields


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_what_is_not_acknowledged_comes_again(mosquitto, version):
    options = {"topic": "plant/{sensor}", "version": version, "client_id": "engine"}
    mosquitto.publish(("plant/kept", '{"n": 0}'), retain=True)
    with opened(mosquitto.url, **options) as source:
        found, positions = read_rows(source, 1)
        mosquitto.publish(("plant/a", '{"n": 1, "sensor": "forged"}'))
        wait_until(lambda: source.read(0.01))
    mosquitto.publish(("plant/b", '{\n"n": 2}'), ("other/c", '{"n": 3}'))
    with opened(mosquitto.url, positions, **options, payload_field="text") as source:
        again, _ = read_rows(source, 2)
    assert found == [{"n": 0, "sensor": "kept"}]
    assert [(each["sensor"], json.loads(each["text"])["n"]) for each in again] == [
        ("a", 1),
        ("b", 2),
    ]


@pytest.mark.parametrize(("version", "window"), [("3.1.1", 1), ("3.1.1", 7), ("5", 20)])
def test_there_is_no_silence_until_a_kept_session_is_drained(version, window):
    options = {"topic": "a", "version": version, "payload_field": "n", "client_id": "engine"}
    with Mosquitto(f"max_inflight_messages {window}") as broker:
        with opened(broker.url, **options) as source:
            read_rows(source, 0)
        broker.publish(*[("a", str(n)) for n in range(60)])
        with opened(broker.url, **options) as source:
            found = []
            for received in iter(lambda: source.read(0), None):
                found += [row["n"] for row in rows(received.data)]
                if received.acknowledge:
                    Timer(0.002, received.acknowledge).start()
    assert found == list(range(60))


def test_messages_with_properties_of_any_size_and_of_qos_0(mosquitto):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = "a", "b"
    with opened(mosquitto.url, topic="é/{level}", payload_field="text") as source:
        read_rows(source, 0)
        with mosquitto.client(protocol=MQTTv5) as client:
            client.publish("é/a", "x", 0)
            client.publish("é/b", "y" * 3_000_000, 1)
            client.publish("é/c", "z", 1, properties=properties).wait_for_publish()
        found = [(row["level"], row["text"]) for row in read_rows(source, 3)[0]]
    assert found == [("a", "x"), ("b", "y" * 3_000_000), ("c", "z")]


def test_a_changed_topic_and_a_lost_session(mosquitto):
    with opened(mosquitto.url, topic="old") as source:
        _, positions = read_rows(source, 0)
    mosquitto.publish(("old", '{"n": 0}'))
    with opened(mosquitto.url, positions, topic="new") as source:
        assert read_rows(source, 0)[0] == []
        mosquitto.publish(("old", '{"n": 1}'), ("new", '{"n": 2}'))
        assert read_rows(source, 1)[0] == [{"n": 2}]
        assert source.lines == ["subscribed to new"]
        source.closing.set()  # as a run with no persistence ends
    with opened(mosquitto.url, positions, topic="new") as source:
        assert "no longer has the session" in source.lines[0]


@pytest.mark.parametrize(
    ("format", "payloads"),
    [
        ("jsonl", ['{"type": "Order", "id": "x"}', '[{"type": "Order"}]', '{"type": "Order"}']),
        ("csv", ["type,id\nOrder,x", "type,size\nOrder,1", "type,size\nOrder,1"]),
        ("xml", ["<Order><id>x</id></Order>", *["<Order><size>1</size></Order>"] * 2]),
        ("msgpack", [msgpack.packb({"type": "Order", "id": "x"})] * 3),
    ],
    ids=["jsonl", "csv", "xml", "msgpack"],
)
def test_a_level_is_a_field_in_any_format(tmp_path, mosquitto, format, payloads):
    shop(tmp_path, f'url = "{mosquitto.url}"\ntopic = "shop/{{id}}"\nformat = "{format}"')
    with live(tmp_path) as run:
        wait_for_log(run, "subscribed")
        mosquitto.publish(*[(f"shop/{n}", each) for n, each in enumerate(payloads)])
        run.until(lambda: len(notes(tmp_path)) == 3 or "error" in run.log())
    assert notes(tmp_path) == ["order 0", "order 1", "order 2"], run.log()


def test_the_sink_fills_its_topic_and_refuses_what_the_broker_would():
    events = [Alert(each, time=1) for each in ("a", "b/c", "#", "$SYS", "\x01")]
    events += [Alert("big", "x" * 2000, time=1), Alert("z", time=1)]
    with (
        Mosquitto("max_packet_size 1000") as broker,
        broker.subscribed("#") as got,
        connected(broker.url, topic="{sensor}/alert") as sink,
    ):
        assert sorted(sink.send(delivery(sink, *events))) == [2, 3, 4, 5, 6]
        wait_until(lambda: len(got) == 2)
        with broker.down():
            pass
        assert sink.send(delivery(sink, Alert("later", time=1), first=8)) == {}
    sent = [(topic, json.loads(payload)["_id"]) for topic, payload in got[:2]]
    assert sent == [("a/alert", "r-1"), ("z/alert", "r-7")]


def test_tls_and_a_password(tls):
    files = {"ca_file": str(tls / "ca.pem"), "certificate": str(tls / "client.pem")}
    with Mosquitto(tls=tls) as broker:
        url = broker.url.replace("//", f"//tester:{PASSWORD}@")
        with opened(url, topic="a", **files) as source, connected(url, topic="a", **files) as sink:
            read_rows(source, 0)
            sink.send(delivery(sink, *[Alert("a", "x" * 5000, time=1)] * 50))
            assert len(read_rows(source, 50)[0]) == 50
        with pytest.raises(ConfigError, match="certificate is not trusted"), opened(url, topic="a"):
            pass
        refusal = (
            f"^cannot send to {broker.url}: the broker refused the connection: Not authorized$"
        )
        with (
            pytest.raises(Unavailable, match=refusal),
            connected(url, topic="a", password="wrong", **files),
        ):
            pass


def test_the_sample_reports_the_sensor_that_goes_silent(tmp_path, mosquitto):
    folder = shutil.copytree(ROOT / "samples/silent_sensor", tmp_path / "copy")
    text = (folder / "app.toml").read_text().replace('"10s"', '"0.5s"')
    (folder / "app.toml").write_text(text.replace("mqtt://127.0.0.1:1883", mosquitto.url))
    with mosquitto.subscribed("alerts/#") as got, live(folder) as run:
        wait_for_log(run, "subscribed")
        mosquitto.publish(("plant/boiler/temperature", "71.5"))
        run.until(lambda: got)
        mosquitto.publish(("plant/boiler/temperature", "70"))
        run.until(lambda: got[1:])
        run.stop()
    assert {topic for topic, _ in got} == {"alerts/boiler"}
    silent, back = rows(b"\n".join(payload for _, payload in got[:2]))
    assert (silent["type"], silent["last_value"], back["type"]) == ("Silent", 71.5, "Back")


def test_a_level_that_is_no_character_does_not_hold_up_the_sink(mosquitto):
    with connected(mosquitto.url, topic="alerts/{sensor}") as sink:
        events = [Alert(each, time=1) for each in ("\U0001fffe", "\U0001f600", "\U0010ffff")]
        assert sorted(sink.send(delivery(sink, *events))) == [1, 3]


def test_filters_that_would_double_a_message_are_refused():
    Topics(["a", "a/+", "a/+/b", "b/#", "$SYS/#"])
    Topics(["#", "$SYS/#"])
    for pair in ["a/{x}", "{y}/b"], ["a", "a/#"], ["$share/g/a", "a"], ["a/+/c", "a/{b...}"]:
        with pytest.raises(ConfigError, match="would send it twice"):
            Topics(pair)


def test_a_payload_of_two_objects_cannot_pass_for_another_sender(tmp_path, mosquitto):
    shop(tmp_path, f'url = "{mosquitto.url}"\ntopic = "shop/{{id}}"')
    with live(tmp_path) as run:
        wait_for_log(run, "subscribed")
        two = '{"type": "Order", "id": "forged"} {"type": "Order"}'
        mosquitto.publish(("shop/a", two), ("shop/b", '{"type": "Order"}'))
        run.expect("order b")
    assert "order forged" not in notes(tmp_path)


def test_a_program_with_many_open_files_can_publish(mosquitto):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2000), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            stack.enter_context(open(os.devnull))
        with connected(mosquitto.url, topic="a") as sink:
            assert sink.send(delivery(sink, Alert("a", time=1))) == {}


@pytest.mark.parametrize(
    ("limit", "version"), [("message_size_limit", "5"), ("max_packet_size", "3.1.1")]
)
def test_a_message_that_breaks_the_connection_is_refused_alone(limit, version):
    events = [Alert(str(n), "x" * (2000 if n in (0, 7, 8, 29) else n), time=1) for n in range(30)]
    with (
        Mosquitto(f"{limit} 1000") as broker,
        broker.subscribed("a") as got,
        connected(broker.url, topic="a", version=version) as sink,
    ):
        refused = sink.send(delivery(sink, *events))
        sink.send(delivery(sink, Alert("30", time=1), first=31))
        wait_until(lambda: got and b'"r-31"' in got[-1][1])
    assert sorted(refused) == [1, 8, 9, 30] and "the connection broke" in refused[8]
    sent = [int(json.loads(payload)["sensor"]) for _, payload in got]
    assert sent == [n for n in range(31) if n + 1 not in refused]


def test_a_topic_for_which_the_broker_hangs_up_is_refused_alone(mosquitto, monkeypatch):
    monkeypatch.setattr("correlator.adapters.mqtt.sink._level", str)
    events = [Alert("a", "x" * 99, time=1), *(Alert(each, time=1) for each in "b\x01c")]
    with connected(mosquitto.url, topic="{sensor}") as sink:
        assert list(sink.send(delivery(sink, *events))) == [3]


@pytest.mark.parametrize(
    ("limit", "problem"), [("max_qos 0", "only QoS 0"), ("retain_available false", "retains no")]
)
def test_a_broker_that_could_take_no_message_is_refused(limit, problem):
    with (
        Mosquitto(limit) as broker,
        pytest.raises(ConfigError, match=problem),
        connected(broker.url, topic="a", retain=True),
    ):
        pass


def test_a_refused_login_is_not_waited_out_after_a_restart():
    with Mosquitto("allow_anonymous false") as broker:
        sink = make_sink(SinkSettings(url=broker.url, options={"topic": "a"}))
        with closing(Courier(sink, print)) as courier:
            courier.start(must_connect=False)
            courier.add(Packet("out", "r", 1, sink.encoder()([Alert("a", time=1)])))
            courier.wait(0, lambda: False)
            with pytest.raises(CorrelatorError, match="Not authorized"):
                courier.collect()

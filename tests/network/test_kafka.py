import json
import ssl

import pytest
from confluent_kafka import TopicPartition

from correlator import Event
from correlator.persistence.outages import Unavailable
from correlator.runtime.errors import ConfigError, StateError
from support.brokers import connected, delivery, opened, read_rows, service
from support.live import line, live, notes, shop
from support.running import wait_until
from support.servers import free_port


class Alert(Event):
    id: str
    text: str = ""


def test_keys_headers_and_timestamps_become_fields(kafka):
    topic = kafka.new_topic()
    details = {"key": 'k"1', "headers": {"trace-id": "t"}, "timestamp": 1_000_000_000_500}
    kafka.publish(topic, '{"n": 1}', **details)
    kafka.publish(topic, None, key="deleted")
    options = {"key_field": "k", "timestamp_field": "time", "header_fields": {"trace-id": "trace"}}
    with opened(kafka.url, topic=topic, **options) as source:
        found, positions = read_rows(source, 1)
    assert found == [{"n": 1, "k": 'k"1', "trace": "t", "time": 1_000_000_000.5}]
    assert positions == {"": [(topic, 0, 2)]}


def test_where_reading_starts(kafka):
    one, two = topics = [kafka.new_topic(2), kafka.new_topic()]
    kafka.publish(one, '{"n": 0}')
    with opened(kafka.url, topic=topics, start="latest") as source:
        found, positions = read_rows(source, 0)
    kafka.publish(one, '{"n": 1}')
    kafka.publish(two, '{"n": 2}')
    with opened(kafka.url, positions, topic=topics, start="latest", group=two) as source:
        found += read_rows(source, 2)[0]
    assert sorted(each["n"] for each in found) == [1, 2]
    with kafka.consumer(two) as watcher:
        wait_until(lambda: watcher.committed([TopicPartition(two, 0)], 60)[0].offset == 1)
    kafka.publish(two, '{"n": 3}')
    with opened(kafka.url, topic=two, group=two) as source:
        assert read_rows(source, 1)[0] == [{"n": 3}]


def test_offsets_that_the_topic_no_longer_has(kafka):
    url, topic = kafka.url, kafka.new_topic()
    for n in range(4):
        kafka.publish(topic, json.dumps({"n": n}))
    kafka.delete_before(topic, 0, 3)
    with opened(url, {"": [[topic, 0, 1]]}, topic=topic) as source:
        assert read_rows(source, 1)[0] == [{"n": 3}]
    assert source.lines[0] == f"2 messages of partition 0 of {topic} were deleted before being read"
    with (
        pytest.raises(StateError, match="read up to offset 9, and now ends at 4"),
        opened(url, {"": [[topic, 0, 9]]}, topic=topic),
    ):
        pass


def test_each_partition_has_its_own_event_time(tmp_path, kafka):
    """The payments are far behind in their partition, and one partition is empty."""
    topic, count = kafka.new_topic(3), 3000
    kafka.publish(topic, *[line("Order", str(n), 10 * n) for n in range(count)], partition=0)
    payments = [line("Payment", str(n), 10 * n + 1) for n in range(count) if n != 7]
    kafka.publish(topic, *[each.replace("}", " " * 900 + "}") for each in payments], partition=1)
    shop(
        tmp_path, f'url = "{kafka.url}"\ntopic = "{topic}"\nclock = "event"\nidle_after = 0.1', "5s"
    )
    with live(tmp_path) as run:
        run.expect(f"payment {count - 1}")
    expected = [f"{kind} {n}" for n in range(count) for kind in ("order", "payment")]
    expected[15] = "unpaid 7"
    assert notes(tmp_path) == expected


def test_what_the_topic_has_is_not_sent_again(kafka, monkeypatch):
    topic, events = kafka.new_topic(3), [Alert(str(n), time=1) for n in range(30)]
    options = {"topic": topic, "key": "{id}", "headers": {"kind": "{type}"}}
    for start, end, pause in (0, 10, 60), (0, 15, 0), (0, 5, 0), (5, 20, 60), (5, 30, 0):
        monkeypatch.setattr("correlator.adapters.kafka.sink._BOOKMARK_SECONDS", pause)
        with connected(kafka.url, **options) as sink:
            assert sink.send(delivery(sink, *events[start:end], first=start + 1, run=topic)) == {}
        kafka.publish(topic, "from another producer")
    sent = {each.key(): each for each in kafka.messages(topic) if each.key()}
    assert len(kafka.messages(topic)) - 5 == len(sent) == 30
    assert sent[b"3"].headers() == [("correlator-id", f"{topic}-4".encode()), ("kind", b"Alert")]
    assert json.loads(sent[b"3"].value()) == {"type": "Alert", "time": 1, "id": "3", "text": ""}


def test_a_message_that_is_too_large_is_refused_alone(kafka):
    topic = kafka.new_topic()
    with connected(kafka.url, topic=topic) as sink:
        events = Alert("a", "x" * 2_000_000, time=1), Alert("b", time=1)
        refused = sink.send(delivery(sink, *events, run=topic))
    assert list(refused) == [1] and "too large" in refused[1]
    assert len(kafka.messages(topic)) == 1


def test_errors_name_their_cause_and_no_password():
    url = f"kafka://me:hunter2@127.0.0.1:{free_port()}"
    with (
        pytest.raises(Unavailable, match="Connection refused") as caught,
        connected(url, topic="a"),
    ):
        pass
    assert "hunter2" not in str(caught.value)
    with (
        pytest.raises(ConfigError, match=r'No such configuration property: "lingr\.ms"'),
        opened(url, topic="a", client={"lingr": {"ms": 5}}),
    ):
        pass


def test_a_certificate_that_is_not_trusted_ends_the_run(tls):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls / "server.pem")
    with (
        service(tls=context) as server,
        pytest.raises(ConfigError, match="certificate verify failed"),
        opened(server.url.replace("https", "kafkas"), topic="a"),
    ):
        pass


def test_a_steady_flow_is_found_empty_between_its_messages(kafka, monkeypatch):
    """A real broker reports no end of a partition while messages keep coming."""
    monkeypatch.setattr("correlator.adapters.kafka.fetcher.Fetcher._take_notice", lambda *_: None)
    topic = kafka.new_topic()
    kafka.publish(topic, '{"n": 0}')
    with opened(kafka.url, topic=topic) as source:
        assert read_rows(source, 1)[0] == [{"n": 0}]
        kafka.publish(topic, '{"n": 1}')
        assert read_rows(source, 1)[0] == [{"n": 1}]

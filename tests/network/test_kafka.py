import json
import time

import pytest
from confluent_kafka import OFFSET_INVALID, TopicPartition
from confluent_kafka.admin import ListOffsetsResultInfo, NewPartitions

from correlator.persistence.outages import Unavailable
from correlator.runtime.errors import ConfigError, StateError
from support.brokers import connected, opened, read_rows
from support.live import line, live, notes, shop
from support.running import wait_until
from support.servers import free_port


def test_keys_headers_and_timestamps_become_fields(kafka):
    topic = kafka.new_topic()
    details = {"key": 'k"1', "headers": {"trace-id": "t"}, "timestamp": 1_000_000_000_500}
    kafka.publish(topic, '{"n": 1}', **details)
    kafka.publish(topic, None, key="deleted")
    options = {"key_field": "k", "timestamp_field": "time", "header_fields": {"trace-id": "trace"}}
    with opened(kafka.url, topic=topic, **options) as source:
        found, positions = read_rows(source, 1)
    assert found == [{"n": 1, "k": 'k"1', "trace": "t", "time": 1_000_000_000.5}]
    assert [each[:3] for [each] in positions.values()] == [(topic, 0, 2)]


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


def test_an_answer_with_no_offset_is_an_outage_and_not_an_empty_partition(kafka, monkeypatch):
    """The client gives one now and then while a leader is being elected."""
    topic = kafka.new_topic()
    monkeypatch.setattr(
        ListOffsetsResultInfo,
        "offset",
        property(lambda _: OFFSET_INVALID, lambda *_: None),
        raising=False,
    )
    monkeypatch.setattr("correlator.adapters.kafka.surveyor._OUTAGE_SECONDS", -1)
    with pytest.raises(Unavailable, match="has no leader"), opened(kafka.url, topic=topic):
        pass


def test_a_topic_that_was_made_anew_is_refused(kafka):
    topic = kafka.new_topic()
    kafka.publish(topic, *['{"n": 0}'] * 3)
    with opened(kafka.url, topic=topic) as source:
        _, positions = read_rows(source, 3)
    kafka.delete_topic(topic)
    kafka.publish(kafka.new_topic(name=topic), *['{"n": 1}'] * 5)
    with (
        pytest.raises(StateError, match=f"topic {topic} was deleted and made anew"),
        opened(kafka.url, positions, topic=topic),
    ):
        pass
    with pytest.raises(StateError, match="made anew"):  # nor is the input log filled in from it
        source.rereader(list(positions.values()))


def test_only_committed_messages_are_read_and_an_open_transaction_holds_the_clock(kafka):
    topic = kafka.new_topic()
    producer = kafka.new_producer(**{"transactional.id": topic})
    producer.init_transactions(60)

    def begin(n):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"n": n}))
        producer.flush(60)
        return time.time()

    with opened(kafka.url, topic=topic, group=topic) as source, kafka.consumer(topic) as watcher:
        begin(1)
        producer.abort_transaction(60)
        written = begin(2)
        kafka.publish(topic, '{"n": 3}')
        wait_until(lambda: read_rows(source, 0)[0] or source._surveyed.at > written)
        assert read_rows(source, 0)[0] == [] and source.looked_at < written
        producer.commit_transaction(60)
        assert read_rows(source, 2)[0] == [{"n": 2}, {"n": 3}]
        wait_until(lambda: source.read(0.01) is None and source.looked_at > written)

        def reported():
            source.read(0.01)
            return watcher.committed([TopicPartition(topic, 0)], 60)[0].offset

        wait_until(lambda: reported() == 5)  # past both markers, so that no lag is shown


def test_a_new_partition_is_read_from_its_start_before_the_clock_passes_it(kafka):
    topic = kafka.new_topic()
    with opened(kafka.url, topic=topic, start="latest") as source:
        read_rows(source, 0)
        kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        wait_until(lambda: kafka.is_served(topic, 2))
        producer = kafka.new_producer()
        producer.produce(topic, '{"n": 1}', partition=1)
        producer.flush(60)
        written, found = time.time(), []
        wait_until(lambda: found.extend(read_rows(source, 0)[0]) or source.looked_at > written)
    assert found == [{"n": 1}]


def test_the_clock_moves_under_a_flow_that_never_pauses(kafka):
    topic, producer = kafka.new_topic(), kafka.new_producer(**{"linger.ms": 0})
    with opened(kafka.url, topic=topic) as source:
        began = time.time()

        def has_moved():
            producer.produce(topic, '{"n": 0}')
            source.read(60)
            return source.looked_at > began

        wait_until(has_moved)

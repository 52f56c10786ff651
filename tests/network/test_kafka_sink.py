import json
import shutil
import signal

import pytest
from confluent_kafka import TopicPartition
from hypothesis import given, settings
from hypothesis import strategies as st

from correlator import Event
from correlator.adapters.kafka.progress import Progress
from correlator.adapters.kafka.transactions import Transactions
from correlator.adapters.settings import SinkSettings
from correlator.adapters.sinks import make_sink
from correlator.persistence.outages import Unavailable
from correlator.runtime.errors import ConfigError, StateError
from support.brokers import connected, delivery, wait_for_log
from support.live import line, live, shop
from support.running import wait_until


class Alert(Event):
    id: str
    text: str = ""


ALERTS = [Alert(str(n), time=1) for n in range(30)]


@pytest.fixture
def start(kafka):
    """Connects a sink, as each run from one state would."""
    sinks = []

    def start(topic, identity=None, identified_after=0, **options):
        sink = make_sink(SinkSettings(url=kafka.url, options={"topic": topic, **options}))
        sink.identity, sink.identified_after = identity or topic, identified_after
        sinks.append(sink)
        sink.connect()
        return sink

    yield start
    for sink in sinks:
        sink.close()


def send(sink, start, end, events=ALERTS, run="r"):
    return sink.send(delivery(sink, *events[start:end], first=start + 1, run=run))


def ids(kafka, topic):
    return sorted(int(json.loads(each.value())["id"]) for each in kafka.messages(topic))


def test_what_was_committed_is_not_sent_again(kafka, start):
    topic = kafka.new_topic(3)
    for first, end in (0, 10), (0, 15), (0, 5), (5, 30):
        assert send(start(topic, key="{id}", headers={"kind": "{type}"}), first, end) == {}
    assert ids(kafka, topic) == list(range(30))
    [third] = [each for each in kafka.messages(topic) if each.key() == b"3"]
    assert third.headers() == [("correlator-id", b"r-4"), ("kind", b"Alert")]
    assert json.loads(third.value()) == {"type": "Alert", "time": 1, "id": "3", "text": ""}


def test_it_does_not_depend_on_what_the_topic_keeps_or_on_who_else_writes(kafka, start):
    """Compaction or retention has removed the messages, and its own record is far from the end."""
    topic = kafka.new_topic()
    send(start(topic), 0, 2)
    wait_until(lambda: ids(kafka, topic) == [0, 1])
    kafka.delete_before(topic, 0, 2)
    kafka.publish(f"correlator-progress-{topic}", *["{}"] * 3000, key="another app")
    send(start(topic), 0, 3)
    assert ids(kafka, topic) == [2]


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_commit_with_no_answer_counts_once(kafka, start, monkeypatch, is_committed):
    topic, wait = kafka.new_topic(2), Transactions._await
    sink = start(topic)

    def lose_the_answer(self, step):
        if is_committed:
            wait(self, step)
        raise Unavailable("lost")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Transactions, "_await", lose_the_answer)
        send(sink, 0, 10)
    sink.close()
    sink.connect()
    send(sink, 0, 10)
    assert ids(kafka, topic) == list(range(10))


def test_a_replaced_sink_cannot_come_back_and_its_successor_goes_on(kafka, start):
    topic = kafka.new_topic()
    send(old := start(topic), 0, 5, run="old")
    new = start(topic)
    with pytest.raises(Unavailable):
        send(old, 5, 10, run="old")
    old.close()
    with pytest.raises(StateError, match="a later run from the same state has taken over"):
        old.connect()
    with pytest.raises(Unavailable):  # by the other's attempt
        send(new, 5, 10)
    new.close()
    new.connect()
    send(new, 5, 10)
    assert ids(kafka, topic) == list(range(10))


def test_a_run_from_a_copy_of_the_state_fences_off_the_first(tmp_path, kafka):
    topic, (old, new) = kafka.new_topic(), (tmp_path / "old", tmp_path / "new")
    old.mkdir()
    shop(old, interval="0.1s", more=f'[sinks.broker]\nurl = "{kafka.url}"\ntopic = "{topic}"')
    with live(old) as first:
        first.send(line("Order", "1"))
        first.until(lambda: ids(kafka, topic))
        first.process.send_signal(signal.SIGSTOP)
        shutil.copytree(old, new)
        with live(new) as second:
            progress = f"correlator-progress-{topic}"

            def writers():
                return {json.loads(each.value())["writer"] for each in kafka.messages(progress)}

            second.until(lambda: len(writers()) == 2)  # with no output of its own yet
            first.process.send_signal(signal.SIGCONT)
            first.send(line("Order", "2"))
            assert first.process.wait() == 1
            wait_for_log(first, "a later run from the same state")
            second.send(line("Order", "3"))
            second.until(lambda: 3 in ids(kafka, topic))
    assert ids(kafka, topic) == [1, 3]


def test_only_the_messages_that_are_too_large_are_refused_and_again_after_a_crash(kafka, start):
    """The client refuses one and the broker another. The others are too large as one batch."""
    topic, events = kafka.new_topic(max_message_bytes=1000), list(ALERTS)
    events[3], events[20] = Alert("3", "x" * 2_000_000, time=1), Alert("20", "x" * 1500, time=1)
    for _ in range(2):
        refused = send(start(topic), 0, 30, events)
        assert sorted(refused) == [4, 21] and all("too large" in why for why in refused.values())
    sent = [int(json.loads(each.value())["id"]) for each in kafka.messages(topic)]
    assert sent == [n for n in range(30) if n not in (3, 20)]


def test_a_message_with_no_key_is_refused_by_a_compacted_topic(kafka):
    with connected(kafka.url, topic=kafka.new_topic(cleanup_policy="compact")) as sink:
        assert sorted(send(sink, 0, 2)) == [1, 2]


def test_a_progress_topic_whose_records_expire_is_refused(kafka, start):
    with pytest.raises(ConfigError, match=r"has cleanup\.policy=delete; set it to compact"):
        start(kafka.new_topic(), progress_topic=kafka.new_topic())


@pytest.mark.parametrize("has_bookmark", [True, False])
def test_what_a_release_without_transactions_sent_is_not_sent_again(kafka, start, has_bookmark):
    """It sent 0 to 5 and 7. Compaction has removed 2, whose key 5 has too."""
    topic, numbers = kafka.new_topic(), [0, 1, 3, 4, 5, 7]
    events = [Alert(str(n), "same" if n in (2, 5) else str(n), time=1) for n in range(10)]
    for n in numbers:
        header = {"correlator-id": f"{topic}-{n + 1}"}
        kafka.publish(topic, json.dumps({"id": n}), key=events[n].text, headers=header)
    if has_bookmark:
        with kafka.consumer(f"correlator-{topic}") as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 0, 2, "2")], asynchronous=False)
    for end in 8, 10:
        assert send(start(topic, None, 10, key="{text}"), 0, end, events, topic) == {}
    assert ids(kafka, topic) == [0, 1, *range(3, 10)]


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(st.tuples(st.sets(st.integers(1, 40), min_size=1), st.integers(0, 3))))
def test_the_record_knows_each_event_that_may_be_given_again(steps):
    progress, sent, settled = Progress("writer"), set(), 0
    for numbers, more in steps:
        settled += more
        if numbers := {n for n in numbers if n > settled}:
            progress = progress.with_more("r", settled + 1, numbers, settled)
            sent |= numbers
        owed = range(settled + 1, 41)
        assert list(progress.unsent("r", owed)) == [n for n in owed if n not in sent]

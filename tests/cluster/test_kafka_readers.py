"""On Ray, readers take Kafka's messages, and the coordinator has only their offsets."""

import json
import time
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

import pytest

from support.brokers import Kafka, wait_for_log
from support.live import line, little_room, live, logged_turns, notes, shop
from support.operating import listening
from support.ray_cluster import long_form, processes_of_session, two_nodes
from support.running import correlator, kill, rows, wait_until


@pytest.fixture(scope="module")
def kafka():
    with Kafka() as brokers:
        yield brokers


@contextmanager
def on_ray(cluster, folder, *arguments):
    with live(folder, "--ray", cluster.address, *arguments, env=cluster.env) as run:
        yield run


def source(kafka, topic, clock, more=""):
    return f'url = "{kafka.url}"\ntopic = "{topic}"\nclock = "{clock}"\nreaders = 2\n{more}'


def readers_on(node):
    found = []
    for pid in processes_of_session(node.process.pid):
        with suppress(OSError):
            found += [pid] * Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::Reader")
    return found


class Orders:
    """One for each second, dealt out to three partitions."""

    def __init__(self, kafka):
        self._kafka, self.topic, self.count = kafka, kafka.new_topic(3), 0

    def add(self, count):
        numbers, self.count = range(self.count, self.count + count), self.count + count
        for partition in range(3):
            lines = [line("Order", f"o{n}", n) for n in numbers if n % 3 == partition]
            self._kafka.publish(self.topic, *lines, partition=partition)

    def await_most(self, run):
        """On event time the last ones wait for the other partitions."""
        run.until(lambda: len(notes(run.folder)) >= self.count - 2)

    def check(self, folder, clock):
        expected, found = [f"order o{n}" for n in range(self.count)], notes(folder)
        if clock == "event":
            assert found == expected[:-2]
        else:
            assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("clock", ["event", pytest.param("wall", marks=long_form)])
def test_a_lost_reader_and_a_killed_run_lose_and_double_nothing(cluster, kafka, clock, tmp_path):
    orders = Orders(kafka)
    shop(tmp_path, source(kafka, orders.topic, clock, 'idle_after = "1h"'), "9h", interval="1h")
    orders.add(3000)
    with on_ray(cluster, tmp_path) as run:
        orders.await_most(run)
        [first, _] = readers_on(cluster.worker)
        kill(first)
        orders.add(3000)
        orders.await_most(run)
        assert "lost a reader of source shop" in run.log()
    before = (tmp_path / "out.jsonl").read_bytes()
    assert sum(turn.rows for turn in logged_turns(tmp_path)) == 6000
    assert not any(b"o29" in path.read_bytes() for path in tmp_path.glob("state/input-log/*"))
    orders.add(300)
    with live(tmp_path) as run:  # with no Ray
        run.expect("order o6290")
        orders.await_most(run)
        run.stop()
    assert (tmp_path / "out.jsonl").read_bytes().startswith(before)
    orders.check(tmp_path, clock)


@long_form
@pytest.mark.parametrize("clock", ["event", "wall"])
def test_a_lost_node_loses_and_doubles_nothing(kafka, clock, tmp_path):
    orders = Orders(kafka)
    settings = source(kafka, orders.topic, clock, 'idle_after = "1h"')
    shop(tmp_path, settings, "99h", interval="0.2s")
    with two_nodes(head_cpus=1) as cluster, on_ray(cluster, tmp_path) as run:
        orders.add(3000)
        orders.await_most(run)
        assert len(readers_on(cluster.worker)) == 1
        orders.add(90_000)
        cluster.kill_worker()
        orders.add(3000)
        wait_for_log(run, "recovered from the last snapshot")
        orders.await_most(run)
        run.stop()
    orders.check(tmp_path, clock)


@long_form
@pytest.mark.parametrize("clock", ["event", "wall"])
def test_timers_wait_for_input_and_then_fire_with_no_more(cluster, kafka, clock, tmp_path):
    """The payment is behind a backlog, and comes through a broker's restart."""
    topic = kafka.new_topic(2)
    shop(tmp_path, source(kafka, topic, clock, "idle_after = 0.2"), "1s")
    stamp = 1000 if clock == "event" else None
    with on_ray(cluster, tmp_path) as run:
        kafka.publish(topic, line("Payment", "warm", stamp), partition=0)
        run.expect("payment warm")
        with kafka.down():
            run.expect("SourceDown shop")
        run.expect("SourceUp shop")
        stamp = stamp and stamp + 100
        filler = [line("Other", "x", stamp)] * 20_000
        lines = [line("Order", "a", stamp), line("Order", "b", stamp), line("Stall", "", stamp)]
        lines[2] = lines[2].replace('"id": ""', '"seconds": 1.5')
        began = time.time()
        kafka.publish(topic, *lines, *filler, line("Payment", "b", stamp), partition=1)
        run.expect("unpaid a")
        assert time.time() - began >= 1
        run.stop()
    assert notes(tmp_path)[3:] == ["order a", "order b", "payment b", "unpaid a"]


MESSAGES = {
    "plain": ("", [line("Order", "a", 1), "{broken}", '{"type": "Order", "id": 7, "time": 2}']),
    "mixed": ("", [line("Order", "a", 1), b"\xff", None, f"[{line('Payment', 'a', 2)}]", "12"]),
    "keys": ('key_field = "id"\nevent = "monitors:Order"', ['{"time": 1}', '{"time": "soon"}']),
    "csv": ('format = "csv"', ["type,id,time\nOrder,a,1\nOrder,b,x", "time;id;type\n2;a;Payment"]),
}


@long_form
@pytest.mark.parametrize("clock", ["event", "wall", "wall, with another source"])
@pytest.mark.parametrize("kind", MESSAGES)
def test_the_output_and_errors_are_those_of_a_local_run(cluster, kafka, kind, clock, tmp_path):
    topic, (more, messages), results = kafka.new_topic(), MESSAGES[kind], []
    last = "type,id,time\nOrder,z,3" if kind == "csv" else line("Order", "z", 3)
    kafka.publish(topic, *messages * (1 if kind == "csv" else 2), key="k")
    kafka.publish(topic, last, key="z")
    more += '\n[errors]\npath = "errors.jsonl"'
    more += '\n[sources.web]\nurl = "http://127.0.0.1:0"' * ("," in clock)
    for name, arguments in ("local", []), ("ray", ["--ray", cluster.address]):
        (folder := tmp_path / name).mkdir()
        shop(folder, source(kafka, topic, clock.partition(",")[0], more), interval="1h")
        for is_last in False, True:  # the second takes the log again
            with live(folder, *arguments, env=cluster.env) as run:
                wait_for_log(run, "reading", 1 + is_last)
                run.expect("order z")
                if is_last:
                    run.stop(3)
        errors = [(e["line"], e["cause"], e["text"]) for e in rows(folder / "errors.jsonl")]
        results.append((notes(folder), sorted(errors)))
    assert results[0] == results[1]


@long_form
def test_messages_that_were_deleted_since_they_were_logged_are_reported(cluster, kafka, tmp_path):
    orders = Orders(kafka)
    shop(tmp_path, source(kafka, orders.topic, "event", "idle_after = 0.1"), interval="1h")
    orders.add(30)
    with on_ray(cluster, tmp_path) as run:
        run.expect("order o29")
    kafka.delete_before(orders.topic, 1, 2)
    with kafka.down(), live(tmp_path) as run:
        wait_for_log(run, "waiting for it")
    with live(tmp_path) as run:
        wait_for_log(run, "took the input log again")
        run.stop()
    assert f"2 messages of partition 1 of {orders.topic} were deleted" in run.log()
    assert notes(tmp_path) == [f"order o{n}" for n in range(30) if n not in (1, 4)]


@long_form
def test_a_recording_has_the_messages(cluster, kafka, tmp_path):
    orders = Orders(kafka)
    shop(tmp_path, source(kafka, orders.topic, "wall"))
    orders.add(30)
    with on_ray(cluster, tmp_path, "--record", "tape") as run:
        run.until(lambda: len(notes(tmp_path)) == 30)
        assert not readers_on(cluster.worker)
        run.stop()
    with kafka.down():
        again = correlator(tmp_path, "replay", "app.toml", "tape").stdout
    assert list(map(json.loads, again.splitlines())) == rows(tmp_path / "out.jsonl")


@long_form
def test_readers_follow_a_change_of_the_code(cluster, kafka, tmp_path):
    topic = kafka.new_topic()
    shop(tmp_path, source(kafka, topic, "event", "lateness = 10\nidle_after = 3600"))
    kafka.publish(topic, line("Order", "a", 0), line("Order", "held", 15))
    with listening(tmp_path, "app.toml", "--ray", cluster.address, env=cluster.env) as run:
        assert wait_until(lambda: notes(tmp_path), run.process), run.log()
        run.inject(
            "more.py",
            "from correlator import Event, Monitor, on\nfrom monitors import Note\n"
            "class Refund(Event):\n    id: str\nclass More(Monitor):\n    @on(Refund)\n"
            "    def more(self, refund): self.emit(Note('refund', refund.id))\n",
        )
        kafka.publish(topic, line("Refund", "b", 16), line("Order", "c", 30))
        assert wait_until(lambda: "refund b" in notes(tmp_path), run.process), run.log()
        run.stop()
    assert notes(tmp_path) == ["order a", "order held", "refund b", "order c"]


@long_form
def test_readers_pause_the_partitions_that_are_ahead(cluster, kafka, tmp_path):
    """Each partition begins where the last ends, and has twice what may be parked."""
    topic, each = kafka.new_topic(4), 40_000
    for partition in range(4):
        times = range((3 - partition) * each, (4 - partition) * each)
        lines = [line("Order", f"{at:060}", at) for at in times]
        kafka.publish(topic, *lines, partition=partition)
    shop(tmp_path, source(kafka, topic, "event", "idle_after = 0.05"), "99h", interval="1h")
    last = f'"{4 * each - 1:060}"'.encode()
    with live(tmp_path, "--ray", cluster.address, env=cluster.env | little_room(tmp_path)) as run:
        wait_for_log(run, "reading")
        run.until(lambda: last in (tmp_path / "out.jsonl").read_bytes())
    assert notes(tmp_path) == [f"order {at:060}" for at in range(4 * each)]
    turns = logged_turns(tmp_path)
    assert not any(turn.late for turn in turns)
    assert max(accumulate(turn.rows - turn.released for turn in turns)) < each

import asyncio
import math
import queue
import shutil
import subprocess
import sys
import time

import pandas
import pytest

from correlator import (
    ConfigError,
    Correlator,
    CorrelatorError,
    Event,
    Monitor,
    Session,
    every,
    match,
    on,
    wait,
)
from correlator.contexts import embedded_receiver
from support.running import ROOT, wait_until, write


class Reading(Event):
    sensor: str
    value: float
    unit: str = "C"
    note: int | None = 0


class Total(Event):
    sensor: str
    count: int


class Echo(Monitor):
    @on(Reading)
    def echo(self, reading):
        self.emit(reading)


class Counting(Session):
    correlate_by = "sensor"
    count: int = 0

    @on(Reading)
    def add(self, reading):
        self.count += 1
        if reading.value < 0:
            self.on_end()

    def on_end(self):
        self.emit(Total(self.key, self.count))


def emitted(monitor, *inputs, event=None, **options):
    found = []
    with Correlator(monitor, **options) as correlator:
        correlator.subscribe(found.append)
        for each in inputs:
            correlator.send(each, event=event)
    return found


def test_all_that_was_sent_comes_out_in_order_before_it_stops():
    readings = [Reading("a", n, time=n) for n in range(30_000)]
    assert emitted(Echo, readings, iter(readings[-1:])) == readings + readings[-1:]


@pytest.mark.parametrize("clock", ["wall", "event"])
def test_a_timer_fires_with_no_further_input(clock):
    class Silence(Monitor):
        @on(every(match(Reading)) >> wait(0.05))
        def later(self, reading):
            self.emit(Total(reading.sensor, 0))

    found = queue.Queue()
    with Correlator(Silence, clock=clock) as correlator:
        correlator.subscribe(found.put, Total)
        began = time.time()
        correlator.send(Reading("a", 1, time=7))
        due = found.get(timeout=60).time
    assert due == 7.05 if clock == "event" else began + 0.05 <= due <= time.time()


def test_a_frame_with_missing_values():
    frame = pandas.DataFrame(
        {
            "Timestamp": pandas.to_datetime(["1970-01-01 00:00:01", "1970-01-01 00:00:02"]),
            "sensor": ["a", "b"],
            "value": [None, 2],
            "unit": [None, "F"],
            "note": [None, 7],
        }
    )
    first, second = emitted(Echo, frame, event=Reading, clock="event")
    assert math.isnan(first.value) and (first.unit, first.note, first.time) == ("C", None, 1)
    assert second == Reading("b", 2, "F", 7, time=2)


def test_a_bad_row_is_refused_to_the_caller():
    with Correlator(Echo) as correlator:
        with pytest.raises(ValueError, match=r"'much'.* is not a Reading.*\$.value"):
            correlator.send([{"sensor": "a", "value": "much"}], event=Reading)
        with pytest.raises(TypeError, match="event=Class"):
            correlator.send({"sensor": "a"})
        with pytest.raises(ConfigError, match="channel 'x'"):
            correlator.send(Reading("a", 1), channel="x")
    with pytest.raises(CorrelatorError, match="not running"):
        correlator.send(Reading("a", 1))


def test_a_monitor_that_cannot_load_fails_the_start():
    class Broken(Monitor):
        def on_load(self):
            raise KeyError("rules")

    with pytest.raises(ConfigError, match="rules"):
        Correlator(Broken).start()


def test_a_subscriber_may_send_raise_and_cancel():
    found = queue.Queue()
    with Correlator(Echo) as correlator:
        correlator.subscribe(lambda reading: 1 / 0)
        correlator.subscribe(lambda r: r.value and correlator.send(Reading("a", r.value - 1)))
        correlator.subscribe(found.put)()
        correlator.subscribe(found.put)
        correlator.send(Reading("a", 2))
        assert [found.get(timeout=60).value for _ in range(3)] == [2, 1, 0]
    assert found.empty()


def test_the_input_ends_at_a_stop_unless_there_is_state(tmp_path):
    readings = [Reading("a", 1), Reading("a", 2)]
    assert [total.count for total in emitted(Counting, readings)] == [2]
    assert emitted(Counting, readings, state=tmp_path) == []
    assert [total.count for total in emitted(Counting, Reading("a", -1), state=tmp_path)] == [3]


def test_receive_ends_when_the_correlator_stops():
    async def main():
        async with Correlator(Echo) as correlator:
            readings = correlator.receive()
            await correlator.send_async([Reading("a", 1), Reading("b", 2)])
        return [reading.sensor async for reading in readings]

    assert asyncio.run(main()) == ["a", "b"]


def test_a_receiver_holds_up_the_run_until_it_is_read_dropped_or_stopped(monkeypatch):
    monkeypatch.setattr(embedded_receiver, "MOST_WAITING", 10)
    readings, seen = [Reading("a", n, time=n) for n in range(300)], []

    async def held_at(count):
        await asyncio.to_thread(wait_until, lambda: len(seen) >= count)
        return len(seen)

    async def main():
        async with Correlator(Echo, clock="event") as correlator:
            correlator.subscribe(seen.append)
            received, dropped = correlator.receive(), correlator.receive()
            await correlator.send_async(readings)
            assert await held_at(11) == 11
            del dropped
            taken = [await anext(received) for _ in range(100)]
            assert await held_at(100) <= 111
        return taken + [each async for each in received]

    assert asyncio.run(main()) == readings


@pytest.mark.parametrize("clock", ["event", "wall"])
def test_a_large_batch_is_taken_as_its_events_are_one_by_one(clock):
    readings = [Reading("a", n, time=n) for n in range(1000)]
    readings[250] = Reading("a", "no number", time=250)
    readings[600] = Reading("a", 2**70, time=600)
    readings[900] = Reading("late", 1, time=900 if clock == "event" else 3)
    batches = [readings[at : at + 250] for at in range(0, 1000, 250)]
    found = emitted(Echo, *batches, clock=clock)
    assert found == emitted(Echo, iter(readings), clock=clock) == readings[:250] + readings[251:]


def test_a_time_that_is_no_number_is_refused():
    with Correlator(Echo, clock="event") as correlator, pytest.raises(ValueError, match="range"):
        correlator.send(Reading("a", 1, time=math.nan))


def test_a_stop_loses_nothing_that_was_sent_to_an_app_with_other_sources(tmp_path):
    echo = """
        import time
        from correlator import Event, Monitor, on

        class Tick(Event):
            n: int

        class Echo(Monitor):
            @on(Tick)
            def echo(self, tick):
                time.sleep(0.1 if tick.n == 0 else 0)
                self.emit(tick)
    """
    app = """
        contexts.a.monitors = ["echoing:Echo"]
        sources.file = { path = "in.jsonl", follow = true, clock = "wall" }
    """
    write(tmp_path, echoing_py=echo, app_toml=app, in_jsonl="")
    found = []
    with Correlator(tmp_path / "app.toml") as correlator:
        correlator.subscribe(found.append)
        for first in range(0, 6000, 200):
            correlator.send([{"type": "Tick", "n": n} for n in range(first, first + 200)])
    assert [tick.n for tick in found] == list(range(6000))


def test_a_subscriber_gets_the_class_and_the_values_that_were_emitted():
    def make():
        class Found(Event):
            what: object

        class Finder(Monitor):
            @on(Reading)
            def find(self, reading):
                self.emit(Found((reading, {2**70}), time=1))

        return Found, Finder

    (kind, monitor), _ = make(), make()
    reading = Reading("a", 1, time=1)
    assert emitted(monitor, reading) == [kind((reading, {2**70}), time=1)]


def test_what_send_returned_for_survives_a_kill_and_a_script_needs_no_guard(tmp_path):
    shutil.copy(ROOT / "samples/unpaid_orders/monitors.py", tmp_path)
    script = """
        import os, signal, sys
        from correlator import Correlator
        from monitors import Order

        with Correlator("app.toml", state="state", clock="event") as correlator:
            correlator.subscribe(lambda unpaid: print(unpaid.id))
            if sys.argv[1] == "die":
                correlator.send([Order("a", 1, time=0), Order("b", 1, time=1)])
                os.kill(os.getpid(), signal.SIGKILL)
            correlator.send(Order("c", 1, time=4000))
    """
    app = '[contexts.a]\nmonitors = ["monitors:*"]\npartitions = 2\npartition_by = "id"'
    write(tmp_path, script_py=script, app_toml=app)
    results = [
        subprocess.run([sys.executable, "script.py", word], cwd=tmp_path, capture_output=True)
        for word in ("die", "live")
    ]
    assert [(r.returncode, r.stdout) for r in results] == [(-9, b""), (0, b"a\nb\n")], results

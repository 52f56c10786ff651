"""What windows cost in snapshots and in memory, and how they are shared among partitions."""

import gc
import random
import tracemalloc

import pytest

import correlator as c
from correlator.persistence.snapshots import MemorySnapshots, Update
from support.running import correlator, rows, write
from support.streaming import Reading, watching

ALL = c.stream(Reading)
EACH = ALL.by("key")
SUMMARY = [c.mean("value"), c.maximum("value"), c.percentile("value", 50)]


def silent(pattern):
    return watching(pattern.where(lambda *row: False))


@pytest.fixture
def written(monkeypatch):
    """The bytes that each snapshot writes."""
    sizes, commit = [], MemorySnapshots.commit

    def measure(self, updates):
        updates = {
            name: Update(list(each.delete), list(each.put)) for name, each in updates.items()
        }
        parts = [[*each.delete, *map(b"".join, each.put)] for each in updates.values()]
        sizes.append(sum(len(part) for each in parts for part in each))
        commit(self, updates)

    monkeypatch.setattr(MemorySnapshots, "commit", measure)
    return sizes


LARGE = {
    "within": EACH.within(19_000).aggregate(*SUMMARY),
    "leaving": ALL.within(19_000).on_leave().aggregate(*SUMMARY),
    "last": ALL.last(19_000).aggregate(*SUMMARY),
    "last of each key": EACH.last(5).aggregate(*SUMMARY),
    "tumbling": ALL.tumbling("1d").aggregate(*SUMMARY, c.distinct_count("value")),
    "hopping": ALL.hopping("2d", "1d").aggregate(*SUMMARY),
    "unique": ALL.unique("key").aggregate(*SUMMARY),
    "join": ALL.within(19_000).join(c.stream(Reading, key="none"), on="value"),
    "once_per": EACH.once_per("1d"),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_snapshot_of_a_large_window_writes_only_what_changed(name, written):
    events = (Reading(n / 7, f"key {n % 9000}", time=float(n)) for n in range(30_000))
    harness = silent(LARGE[name])
    harness.send(*[next(events) for _ in range(20_000)])
    harness.snapshot()
    for save in (harness.restart, harness.snapshot):
        harness.send(*[next(events) for _ in range(10)])
        save()
    whole, *changes = written
    assert whole > 200_000
    assert max(changes) < 12_000
    assert harness.errors == []


EMPTYING = {
    "within": EACH.within(9).aggregate(c.count()),
    "within and last": EACH.within(9).last(2).aggregate(c.count()),
    "leaving": EACH.within(9).on_leave(),
    "tumbling": EACH.tumbling(9).aggregate(c.count()),
    "hopping": EACH.hopping(9, 3).aggregate(c.count()),
    "gap": EACH.gap(9).aggregate(c.count()),
    "batch": EACH.batch(1).aggregate(c.count()),
    "unique": ALL.within(9).unique("key").aggregate(c.count()),
    "join": EACH.within(9).join(EACH.within(9)),
    "once_per": EACH.once_per(9),
}


@pytest.mark.parametrize("name", EMPTYING)
def test_a_key_whose_window_is_empty_costs_nothing(name):
    harness = silent(EMPTYING[name])

    def memory_after(keys):
        harness.send(*[Reading(1.0, str(key)) for key in keys])
        harness.snapshot()
        harness.send(Reading(1.0))
        harness.advance(30)
        harness.snapshot()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = memory_after(range(1000)), memory_after(range(1000, 2000))
    finally:
        tracemalloc.stop()
    assert after - before < 10_000
    assert harness.open_timers == 0


MONITORS = """
from correlator import *

class Reading(Event):
    key: str
    value: float

class Found(Event):
    key: str
    what: str
    value: float

each = stream(Reading).by("key")
peaks = each.last(3).aggregate(mean("value")).having(lambda r, m: r.value > m + 30).once_per(20)

class Windows(Monitor):
    @on(each.within(15).aggregate(total("value")))
    def slide(self, reading, value):
        self.emit(Found(reading.key, "slide", value))

    @on(each.tumbling(10).aggregate(count()).hopping(40, 20).aggregate(maximum(lambda w, n: n)))
    def roll(self, window, value):
        self.emit(Found(window.key, "roll", value))

    @on(each.gap(4).aggregate(percentile("value", 50)))
    def pause(self, window, value):
        self.emit(Found(window.key, "pause", value))

    @on(each.within(9).join(stream(Reading, value=above(90)).by("key")))
    def pair(self, low, high):
        self.emit(Found(low.key, "pair", high.value - low.value))

    @on(peaks >> within(30, match(Reading, key=peaks.key, value=below(20))))
    def drop(self, peak, usual, low):
        self.emit(Found(low.key, "drop", peak.value - low.value))
"""


def test_windows_give_the_same_in_partitions_whose_number_changes(tmp_path):
    draw = random.Random(5)
    events = [
        {
            "type": "Reading",
            "time": n / 4,
            "key": draw.choice("abcdefgh"),
            "value": draw.randrange(99),
        }
        for n in range(1200)
    ]
    write(tmp_path, monitors_py=MONITORS, in_jsonl=events)
    run = ["run", "monitors.py", "--input", "in.jsonl"]
    expected = rows(correlator(tmp_path, *run).stdout)
    run += ["--output", "out.jsonl", "--state", "state", "--partition-by", "key", "--partitions"]
    for count, partitions in (403, 2), (801, 3), (1200, 1):
        write(tmp_path, in_jsonl=events[:count])
        correlator(tmp_path, *run, partitions)
    found = rows(tmp_path / "out.jsonl")
    assert {row["what"] for row in expected} == {"slide", "roll", "pause", "pair", "drop"}
    for key in "abcdefgh":
        assert [r for r in found if r["key"] == key] == [r for r in expected if r["key"] == key]

"""Sessions that are read uncommitted."""

import pytest

from correlator import DefinitionError, Event, Session, StateError, match, on, param
from correlator.runtime.events import EventTypes
from correlator.testing import Harness
from support.running import correlator, rows, write

STORE = {"memstore": {}}
UNCOMMITTED = "read uncommitted"


class Add(Event):
    id: str | int
    amount: int = 1


class Close(Event):
    id: str | int


class Note(Event):
    what: str
    id: str | int
    value: object = None


class Basket(Session):
    correlate_by = "id"
    timeout = 10
    least = param(0)
    total: int = 0
    amounts: list[int] = []

    def on_load(self):
        self.opened = self.now

    @property
    def summary(self):
        return self.opened, self.total, list(self.amounts)

    @on(Add)
    def add(self, event):
        self.amounts.append(event.amount)
        with self.serialized():
            self.total += event.amount - self.least
        assert event.amount, "nothing added"

    @on(Close)
    def close(self, event):
        self.invalidate()
        self.emit(Note("closed", self.key, self.summary))

    def on_timeout(self):
        self.emit(Note("idle", self.key, self.summary))

    def on_die(self):
        self.emit(Note("died", self.key, self.total))

    def on_end(self):
        self.emit(Note("open", self.key, self.summary))

    def on_unload(self):
        self.emit(Note("unloaded", self.key))


def uncommitted(base=Basket, **members):
    return type(base.__name__, (base,), {"isolation": UNCOMMITTED, **members})


def story(cls):
    harness = Harness(cls, params={"least": 1}, plugins=STORE)
    harness.send(Add("a", 5, time=0), Add(7, 2, time=1), Add("7", 0, time=2), Add("a", 3, time=3))
    harness.restart()
    harness.send(Close("a", time=4), Add("a", 9, time=5), Add("b", time=6), Close("b", time=6))
    counts = [harness.open_sessions]
    harness.advance(6)
    harness.restart()
    harness.end()
    harness.unload()
    notes = [(note.what, note.id, note.value) for note in harness.emitted]
    return notes, [*counts, harness.open_sessions], [error.cause for error in harness.errors]


def test_in_one_partition_it_acts_like_a_serialized_session():
    notes, counts, errors = story(uncommitted())
    assert (notes, counts, errors) == story(Basket)
    assert {what for what, _, _ in notes} == {"closed", "idle", "died", "open", "unloaded"}
    assert (counts, len(errors)) == ([3, 1], 1)


def test_its_attributes_are_a_row_and_an_ended_key_leaves_none():
    harness = Harness(uncommitted(), plugins=STORE)
    harness.send(Add("a", 5))
    assert harness.store.table("sessions/main/Basket")["a"]["amounts"] == [5]
    harness.send(Close("a"))
    assert harness.store.tables() == []


def test_a_timeout_comes_late_and_an_event_before_that_keeps_the_session():
    harness = Harness(uncommitted(), plugins=STORE)
    harness.send(Add("a", time=0), Add("b", time=0), Add("a", time=15))
    assert harness.emitted[0] == Note("idle", "b", (0, 1, [1]), time=15)
    harness.advance(10)
    assert harness.emitted[2] == Note("idle", "a", (0, 2, [1, 1]), time=25)


def test_a_serialized_block_that_fails_changes_nothing():
    def add(self, event):
        with self.serialized():
            self.total, self.amounts = 5, [5]
            self.amounts.append(6)
            raise ValueError

    harness = Harness(uncommitted(add=add), plugins=STORE)
    harness.send(Add("a", time=0), Close("a"))
    assert harness.emitted[-1].value == (0, 0, [])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda self, event: self.listen(match(Close), self.close), "neither listen"),
        (lambda self, event: setattr(self, "least", 2), "cannot set least"),
        (lambda self, event: setattr(self, "file", object()), "cannot be stored"),
        (lambda self, event: self.amounts.append(object()), "cannot be stored"),
        (lambda self, event: self.missing, "no attribute 'missing'"),
    ],
)
def test_mistakes_go_to_the_error_table(action, message):
    harness = Harness(uncommitted(add=action), plugins=STORE)
    harness.send(Add("a"))
    assert [message in error.cause for error in harness.errors] == [True]


@pytest.mark.parametrize(
    ("members", "plugins", "message"),
    [
        ({}, {}, r"add \[memstore\]"),
        ({"isolation": "read committed"}, STORE, "did you mean 'read uncommitted'"),
        ({"pair": on(match(Add) >> match(Close))(lambda *_: None)}, STORE, "has a pattern"),
        ({"broadcast": [Close]}, STORE, "broadcast"),
        ({"on_begin_recovery": lambda self: None}, STORE, "has on_begin_recovery"),
    ],
)
def test_what_it_cannot_do_is_refused_at_load(members, plugins, message):
    with pytest.raises(DefinitionError, match=message):
        Harness(uncommitted(**members), plugins=plugins)


@pytest.mark.parametrize("timeout", [None, 10])
@pytest.mark.parametrize("before", ["serialized", UNCOMMITTED])
def test_isolation_changes_only_when_no_session_is_open(before, timeout):
    after = UNCOMMITTED if before == "serialized" else "serialized"
    harness = Harness(uncommitted(isolation=before, timeout=timeout), plugins=STORE)
    harness.send(Add("a"), Close("a"))
    harness.advance(10)
    harness.restart(uncommitted(isolation=after, timeout=timeout))
    harness.send(Add("a"))
    with pytest.raises(StateError, match=f'open sessions of Basket .* "{after}"'):
        harness.restart(uncommitted(isolation=before, timeout=timeout))


MONITORS = """
import os, signal, time
from pathlib import Path
from correlator import *

class Add(Event):
    id: str
    n: int

class Sum(Event):
    id: str
    total: int
    numbers: int
    loads: int

class Counter(Session):
    correlate_by = "id"
    timeout = 50
    total: int = 0
    numbers: set[int] = set()

    def on_load(self):
        self.store.table("loads").mutate(self.key, lambda n: n + 1, default=0)

    @on(Add)
    def add(self, event):
        if event.n < 3:  # these three events of one key can only end if they run at once
            setattr(self, f"arrived{event.n}", True)
            while not all(hasattr(self, f"arrived{n}") for n in range(3)):
                time.sleep(0.001)
        if event.n % 500 == 0:
            self.request_snapshot()
        if event.n == 1700 and not os.path.exists("died"):
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        with self.serialized():
            self.total += event.n
            self.numbers.add(event.n)

    def on_timeout(self):
        loads = self.store.table("loads")[self.key]
        self.emit(Sum(self.key, self.total, len(self.numbers), loads))

    on_end = on_timeout

class Other(Monitor):
    pass
"""
APP = """
memstore = {}
engine.batch_bytes = 4000
persistence.path = "state"
sources.in.path = "in.jsonl"
sinks.out.path = "out.jsonl"
contexts.main.partitions = 3
contexts.main.monitors = [{ class = "monitors:Counter", isolation = "read uncommitted" }]
"""


def test_one_key_runs_on_all_partitions_and_loses_nothing_across_a_kill(tmp_path):
    adds = [{"type": "Add", "time": n, "id": f"k{n // 100}", "n": n} for n in range(2500)]
    write(tmp_path, app_toml=APP, monitors_py=MONITORS, in_jsonl=adds)
    assert "add: repeats, on Add" in correlator(tmp_path, "check", "app.toml").stdout
    said = correlator(tmp_path, "run", "app.toml").stderr
    assert "going back to the last snapshot" in said
    assert "open_sessions=1 " in said
    sums = [(r["id"], r["total"], r["numbers"], r["loads"]) for r in rows(tmp_path / "out.jsonl")]
    expected = [(f"k{k}", sum(range(100 * k, 100 * k + 100)), 100, 1) for k in range(25)]
    assert sorted(sums) == sorted(expected)


def test_its_partitioned_context_holds_nothing_else(tmp_path):
    app = APP.replace("}]", '}, "monitors:Other"]')
    write(tmp_path, app_toml=app, monitors_py=MONITORS, in_jsonl=[])
    assert "but Other is not" in correlator(tmp_path, "run", "app.toml", status=2).stderr


def test_each_resubmitted_event_runs_once(tmp_path):
    monitors = MONITORS.replace("event.n < 3", 'not os.environ["FIXED"]')
    adds = [{"type": "Add", "time": 0, "id": f"k{n % 2}", "n": n} for n in range(12)]
    write(tmp_path, app_toml=APP, monitors_py=monitors, in_jsonl=adds)
    correlator(tmp_path, "run", "app.toml", status=3)
    correlator(tmp_path, "errors", "resubmit", "app.toml", "--all")
    correlator(tmp_path, "run", "app.toml", env={"FIXED": "1"})
    assert sorted(row["total"] for row in rows(tmp_path / "out.jsonl")) == [0, 0, 30, 36]


FAULTY = """
from correlator import *

class Add(Event):
    id: object
    n: int

class Counter(Session):
    correlate_by = "id"
    timeout = 50

    @on(every(match(Add, lambda add: 1 / add.n)))
    def add(self, add): ...
"""


def test_an_event_that_no_session_can_take_is_reported_once(tmp_path):
    write(tmp_path, app_toml=APP, monitors_py=FAULTY)
    harness = Harness.from_app(tmp_path / "app.toml")
    kind = EventTypes().find("Add")
    harness.send(*(kind(key, n) for key, n in [(None, 1), ([], 1), ("a", 0)] for _ in range(3)))
    causes = [failure.cause.partition(":")[0] for failure in harness.errors]
    assert sorted(causes) == sorted(["MissingKey", "TypeError", "ZeroDivisionError"] * 3)

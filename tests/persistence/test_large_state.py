"""Sessions leave memory and come back, and nothing shows but the memory that is used."""

import random
from contextlib import closing
from dataclasses import dataclass, field

import pytest

from correlator import Event, Session, StateError, on
from correlator.contexts.hosting.host import context_space
from correlator.persistence import staged_rows
from correlator.persistence.lmdb_snapshots import LmdbSnapshots
from correlator.runtime import ending
from correlator.runtime.storing import restoring, shelf
from correlator.testing import Harness
from support.letters import notes, stream
from support.resuming import HEADER, Installation
from support.running import write

CASES = """
class Case(Session):
    correlate_by = "n"
    timeout = 5000
    seen: list = []

    @on(A)
    def see(self, a):
        self.seen.append(a.time)

    @on(every(match(B)) >> (wait(7000) & ~match(C)))
    def absent(self, b):
        self.emit(Note(["absent", self.key, self.now]))

    @on(D)
    def close(self, d):
        self.emit(Note(["closed", self.key, self.seen]))
        self.invalidate()

    def on_timeout(self):
        self.emit(Note(["timed out", self.key, self.now, self.seen]))

    def on_end(self):
        self.emit(Note(["open", self.key, self.seen]))
"""
KEYS, BUDGET = 1500, 40
FEW = KEYS // 4  # the budget, what the epochs in flight add, and what waits for a commit


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    monkeypatch.setattr(ending, "PART", 30)
    monkeypatch.setattr(restoring, "_FEW", 10)
    monkeypatch.setattr(shelf, "_RUN", 400)
    monkeypatch.setattr(staged_rows, "_PIECE_BYTES", 5000)


def traffic(start, count):
    chance = random.Random(start)
    kinds = chance.choices("ABCD", [10, 3, 1, 1], k=count)
    return " ".join(f"{k}{chance.randrange(KEYS)}@{start + n}" for n, k in enumerate(kinds))


@pytest.mark.parametrize("drain", [False, True], ids=["on_end", "drain"])
def test_the_output_is_the_same_and_few_sessions_are_in_memory(tmp_path, drain):
    roomy, tight = (Installation(tmp_path / name, CASES, "Case") for name in ("roomy", "tight"))
    expected = roomy.run(traffic(1, 3000), drain=drain)
    assert tight.run(traffic(1, 3000), drain=drain, sessions_in_memory=BUDGET) == expected
    assert tight.summary == roomy.summary
    assert {note[0] for note in expected} >= ({"timed out", "absent"} if drain else {"open"})
    assert tight.most_in_memory < FEW < roomy.most_in_memory / 2


def test_a_restart_fetches_only_the_sessions_that_are_needed(tmp_path):
    code = CASES.replace("def on_end", "def unused")
    app = Installation(tmp_path, code, "Case")
    app.run(" ".join(f"A{n}@{n}" for n in range(KEYS)))
    app.edit(code.replace("seen: list = []", "seen: list = []\n    added: int = 0"))
    assert app.run("D700@5000.5") == [["timed out", 0, 5000, [0]], ["closed", 700, [700]]]
    assert app.most_in_memory < FEW
    assert app.summary.sessions == KEYS - 2
    assert f"instances={KEYS}" in app.log


FOR_ALL = """
    broadcast = [G]

    @on(G)
    def tell(self, g):
        self.emit(Note(["told", self.key, self.seen]))
        self.seen.append(-1)
        if self.key % 7 == g.n:
            self.invalidate()

    @on(G, n=1)
    def wait_for_more(self, g):
        self.listen(within(90, match(A)), self.see)

    def on_begin_recovery(self):
        self.seen.append(-2)
        self.route(A(self.key ^ 1)) if self.key % 50 == 0 else None

    def on_conclude_recovery(self):
        self.emit(Note(["recovered", self.key, self.seen]))
"""
MIGRATING = """
    version = 2

    def on_migrate(self, state, version):
        state["seen"] = [len(state["seen"])]
"""


def test_what_concerns_every_session_keeps_few_in_memory_at_once(tmp_path):
    def story(name, budget):
        app = Installation(tmp_path / name, CASES + FOR_ALL, "Case")
        notes, most = [], 0
        for step, partitions in enumerate([1, 1, 3, 2]):
            if step == 1:
                app.edit(CASES + FOR_ALL + MIGRATING)
            text = f"{traffic(1700 * step + 1, 600)} G{step} G6 A1 D2"
            notes.append(app.run(text, partitions=partitions, sessions_in_memory=budget))
            most = max(most, app.most_in_memory)
        notes[-1].sort(key=repr)  # two former partitions have no common order of age
        return notes, app.summary, most

    *expected, most = story("roomy", 10**6)
    *found, few = story("tight", BUDGET)
    assert found == expected
    assert few < FEW < most / 1.5


def test_a_partial_match_that_waits_for_a_broadcast_gets_it(tmp_path):
    listener = """
    broadcast = [G]

    @on(E)
    def await_it(self, e):
        self.listen(match(G), self.told)

    def told(self, g):
        self.emit(Note(self.key))
    """
    app, waiting = Installation(tmp_path, CASES + listener, "Case"), list(range(0, 600, 2))
    text = " ".join([*(f"A{n}" for n in range(600)), *(f"E{n}" for n in waiting), "G"])
    assert app.run(text, sessions_in_memory=5)[: len(waiting)] == waiting


def test_a_migration_that_is_refused_late_leaves_the_state_untouched(tmp_path):
    app = Installation(tmp_path, CASES, "Case")
    app.run(" ".join(f"A{n}" for n in range(300)))
    before = app.snapshot
    app.edit(CASES + MIGRATING + "        self.key = min(self.key, 99) + 1000 * (self.key > 99)")
    with pytest.raises(StateError, match="two sessions have the key 1099"):
        app.run("A1", sessions_in_memory=5)
    assert app.snapshot == before


INTERRUPTED = """
import os

class Case(Session):
    correlate_by = "n"

    @on(A)
    def see(self, a): ...

    def on_end(self):
        self.emit(Note(self.key))
        self.request_snapshot()
        if self.key == 70 and "CRASH" in os.environ:
            raise KeyboardInterrupt
"""


def test_on_end_goes_on_where_it_was_stopped(tmp_path, monkeypatch):
    app = Installation(tmp_path, INTERRUPTED, "Case")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("CRASH", "1")
        app.run(" ".join(f"A{n}" for n in range(100, 0, -1)))
    with pytest.raises(StateError, match="part of the way through on_end"):
        app.run(partitions=2)
    assert app.run() == list(range(100, 0, -1))


CHAIN = """
class First(Session):
    correlate_by = "n"

    @on(A)
    def see(self, a): ...

    @on(C)
    def answer(self, c):
        self.emit(Note(f"answer {c.n}"))

    def on_end(self):
        self.send(B(self.key), "ends")

class Second(Monitor):
    heard: int = 0

    @on(B)
    def hear(self, b):
        self.heard += 1
        self.send(C(b.n), "first")

    def on_end(self):
        self.emit(Note(f"heard {self.heard}"))
"""


def test_those_downstream_and_feedback_wait_for_every_part_of_on_end(tmp_path):
    app = """
    contexts.first = { monitors = ["chain:First"], outputs = ["ends"] }
    contexts.second = { monitors = ["chain:Second"], inputs = ["ends"] }
    """
    write(tmp_path, chain_py=HEADER + CHAIN, app_toml=app)
    harness = Harness.from_app(tmp_path / "app.toml")
    harness.send(*stream(" ".join(f"A{n}" for n in range(200))))
    harness.end()
    assert notes(harness) == ["heard 200", *(f"answer {n}" for n in range(200))]


ENDING_KEYS = """
class Case(Session):
    correlate_by = "n"
    timeout = 30

    @on(A)
    def see(self, a):
        self.listen(wait(5) & ~match(B), self.invalidate)
        self.request_snapshot()

class Pairs(Monitor):
    a = match(A)

    @on(every(a) >> within(20, match(B, n=a.n)))
    def pair(self, a, b): ...

    @on(stream(A).by("n").within(10).aggregate(count()))
    def window(self, a, number): ...
"""


def test_with_ever_new_keys_the_state_levels_off(tmp_path):
    app, sizes = Installation(tmp_path, ENDING_KEYS, "Case", "Pairs"), []
    for keys in (range(500), range(500, 2500)):
        app.run(" ".join(f"A{n}@{n} B{n - n % 2}" for n in keys), sessions_in_memory=5)
        with closing(LmdbSnapshots(tmp_path / "state", writable=False)) as snapshots:
            rows = sum(1 for _ in snapshots.rows(context_space("main")))
        sizes.append((rows, len(app.snapshot)))
    assert sizes[1][0] <= sizes[0][0] + 20 < 150
    assert sizes[1][1] <= sizes[0][1] * 1.5


@dataclass(frozen=True)
class Secret:
    text: str = field(repr=False)


def test_keys_that_look_alike_keep_their_own_sessions():
    class Said(Event):
        secret: Secret

    class Counter(Session):
        correlate_by = "secret"
        times: int = 0

        @on(Said)
        def count(self, event):
            self.times += 1
            self.publish("times", self.times)

    harness = Harness(Counter)
    harness.send(Said(Secret("a")), Said(Secret("b")))
    harness.restart()
    harness.send(Said(Secret("a")), Said(Secret("b")))
    assert [each.value for each in harness.emitted] == [1, 1, 2, 2]


def test_ever_new_type_names_do_not_make_the_state_grow(tmp_path):
    app = Installation(tmp_path, CASES, "Case")
    write(tmp_path, in_jsonl=[{"type": f"unheard {n}", "time": n} for n in range(1500)])
    app.run()
    ignored = app.summary.totals.ignored
    assert sum(ignored.values()) == 1500 and len(ignored) <= 1001


def test_on_end_reaches_sessions_that_first_leave_memory_between_its_parts(tmp_path):
    app = Installation(tmp_path, INTERRUPTED, "Case")
    keys = list(range(200, 100, -1))
    assert app.run(" ".join(f"A{n}" for n in keys), sessions_in_memory=1) == keys

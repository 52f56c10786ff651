"""Any number of partitions resumes any snapshot, but for state that has no key."""

import random
from itertools import permutations

import pytest

from correlator import StateError
from support.resuming import Installation

KEYED = """
class Watcher(Monitor):
    floor = param(0)
    a = match(A)
    b = match(B, n=a.n)

    def on_load(self):
        self.names = {"rule": "from load"}
        c = match(C, n=at_least(self.floor))
        self.listen(every(c) >> within(30, match(D, n=c.n)), self.ruled, self.names)

    def ruled(self, names, *events):
        self.note(names["rule"], *events)

    def note(self, what, *events):
        self.emit(Note(f"{what} {' '.join(map(label, events))} at {self.now}"))

    @on(every(a) >> (wait(20) & ~b))
    def absent(self, a):
        self.note("absent", a)

    @on(every(a) >> within(60, (b & match(C, n=a.n)) >> repeat(2, match(D, n=a.n))))
    def nested(self, *events):
        self.note("nested", *events)

    @on(every(a) >> within(40, every(b) >> (match(C, n=a.n) | match(G))))
    def fanned(self, *events):
        self.note("fanned", *events)

    @on(stream(B).by("n").within(25).aggregate(count()))
    def window(self, b, number):
        self.note(f"window {number}", b)

    @on(E)
    def later(self, e):
        self.listen(within(50, every(match(B, n=e.n))), self.note, "listened")
        self.listen(wait(15), self.note, "waited", e)
        self.listen(match(G), self.note, "until G", e)
        self.spawn(self.follow, e.n)

    def follow(self, n):
        self.listen(within(45, match(C, n=n) >> match(D, n=n)), self.note, "spawned")

class Case(Session):
    correlate_by = "n"
    timeout = 35
    seen: int = 0

    @on(A, B)
    def see(self, event):
        self.seen += 1
        if self.seen == 2:
            self.spawn(self.aside)

    def aside(self):
        self.listen(within(30, match(D)), self.found)

    def found(self, d):
        self.emit(Note(f"spawned by a session {label(d)} at {self.now}"))

    def on_timeout(self):
        self.emit(Note(f"case {self.key} saw {self.seen} at {self.now}"))
"""


def letters(seed, start, count):
    chance = random.Random(seed)
    kinds = chance.choices("ABCDEG", [10, 10, 10, 12, 5, 1], k=count)
    return " ".join(f"{k}{chance.randrange(9)}@{start + n}" for n, k in enumerate(kinds))


@pytest.mark.parametrize("counts", [*permutations([1, 2, 3]), (4, 2, 4, 1, 5)], ids=str)
def test_keyed_partial_matches_listeners_and_instances_follow_their_key(tmp_path, counts):
    parts = [letters(f"{counts} {n}", 1 + 70 * n, 70) for n in range(len(counts))]
    steady = Installation(tmp_path / "steady", KEYED, "Watcher", "Case")
    moved = Installation(tmp_path / "moved", KEYED, "Watcher", "Case")
    expected = []
    for part, partitions in zip(parts, counts, strict=True):
        expected += (notes := steady.run(part))
        assert sorted(moved.run(part, partitions=partitions)) == sorted(notes)
        assert moved.summary[2:] == steady.summary[2:]
    assert moved.errors == []
    kinds = "from absent nested fanned window listened waited spawned case"
    assert {note.split()[0] for note in expected} >= set(kinds.split())


def test_a_pattern_of_broadcast_events_is_copied_and_not_multiplied(tmp_path):
    code = """
    class Pairs(Monitor):
        @on(every(match(G) >> match(G)))
        def pair(self, first, second):
            self.emit(Note(f"{first.n} {second.n}"))
    """
    app = Installation(tmp_path, code, "Pairs")
    assert app.run("G1") == []
    assert app.run("G2 G3", partitions=3) == ["1 2"] * 3
    assert app.run("G4") == ["3 4"]


def test_a_parameter_that_was_set_in_every_partition_is_kept(tmp_path):
    code = """
    class Limit(Monitor):
        floor = param(0)

        @on(G)
        def move(self, g):
            self.floor = g.n

        @on(A, n=above(floor))
        def over(self, a):
            self.emit(Note(a.n))
    """
    app = Installation(tmp_path, code, "Limit")
    app.run("G5", partitions=2)
    assert app.run("A4 A5 A6 A7", partitions=3) == [6, 7]


TOTALS = """
class Totals(Monitor):
    totals: dict = {}

    @on(A)
    def add(self, a):
        self.totals[a.n] = self.totals.get(a.n, 0) + 1
        self.emit(Note([a.n, self.totals[a.n]]))

    @on(G)
    def size(self, g):
        self.emit(Note(len(self.totals)))
"""
SHARING = """
    def on_repartition(self, states, owns):
        self.totals = {n: t for each in states for n, t in each["totals"].items() if owns(n)}
"""


@pytest.mark.parametrize("counts", [(1, 2), (2, 1), (2, 3)], ids=str)
def test_an_attribute_is_refused_by_name_until_the_monitor_shares_it_out(tmp_path, counts):
    app = Installation(tmp_path, TOTALS, "Totals")
    app.run("A1 A2 A3 A4 A5 A5", partitions=counts[0])
    before = app.snapshot
    with pytest.raises(StateError, match=r"monitor Totals.*'totals' has no key.*on_repartition"):
        app.run("A1 A2 A3 A4 A5", partitions=counts[1])
    assert app.snapshot == before
    app.edit(TOTALS + SHARING)
    assert app.run(partitions=counts[1]) == [[1, 2], [2, 2], [3, 2], [4, 2], [5, 3]]
    assert sum(app.run("G", partitions=counts[1])) == 5


KEYLESS = """
class Keyless(Monitor):
    version = {version}
    a = match(A)

    @on(every(a) >> match(F, n=a.n))
    def kept(self, a, f):
        self.emit(Note(f"kept {{a.n}}"))

    @on(B)
    def start(self, b):
        {start}

    def wait_a_while(self):
        self.listen(wait(5), self.ring)

    def wait_for_all(self):
        for n in range(9):
            self.listen(match(C, n=n), self.ring)

    def ring(self, *events):
        self.emit(Note("ring"))
"""


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("self.wait_a_while()", "listener ring has no key"),
        ("self.listen(match(C), self.ring)", "listener ring is not tied to the key"),
        ("self.spawn(self.wait_a_while)", "spawned, with ring, has no key"),
        ("self.spawn(self.wait_for_all)", "has keys of several partitions"),
    ],
)
def test_what_has_no_key_is_refused_by_name_unless_the_version_is_raised(tmp_path, start, said):
    app = Installation(tmp_path, KEYLESS.format(version=1, start=start), "Keyless")
    app.run("A1 A2 B")
    with pytest.raises(StateError, match=f"monitor Keyless in context main .*{said}"):
        app.run("C3 F1@9 F2", partitions=2)
    app.edit(KEYLESS.format(version=2, start=start))
    assert app.run(partitions=2) == ["kept 1", "kept 2"]
    assert "dropped_listeners" in app.log


def test_one_partition_has_room_for_listeners_with_no_key(tmp_path):
    app = Installation(tmp_path, KEYLESS.format(version=1, start="self.wait_a_while()"), "Keyless")
    app.run(" ".join(f"B{n}" for n in range(12)), partitions=2)
    assert app.run("A@9") == ["ring"] * 12


def test_the_code_and_the_partitions_may_change_at_once(tmp_path):
    app = Installation(tmp_path, KEYLESS.format(version=1, start="pass"), "Keyless")
    app.run("A1 A2 A3", partitions=2)
    edited = KEYLESS.format(version=1, start="self.ring()").replace("@on(B)", "@on(C)")
    app.edit(
        edited.replace(
            "class Keyless(Monitor):", 'class New(Monitor):\n    renamed_from = "Keyless"'
        ),
        "New",
    )
    assert app.run("B C F3 F1", partitions=3) == ["ring", "kept 3", "kept 1"]

"""A monitor's state comes back from a snapshot exactly as it was."""

import enum
import io
import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from correlator import Monitor, Session, StateError, every, match, on, wait
from correlator.testing import Harness
from support.letters import A, B, C, Note, label, notes, run, stream, timed_notes, watcher


class Side(enum.Enum):
    BUY = 1


class Level(enum.IntEnum):
    HIGH = 3


class Word(enum.StrEnum):
    YES = "yes"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass
class Position:
    size: int
    fills: list[Any] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Account:
    number: int


class Pair(NamedTuple):
    left: Any
    right: Any


def restored(value):
    """What `value` has become after two recoveries."""
    found = []

    class Keeper(Monitor):
        def on_load(self):
            self.kept = value

        @on(A)
        def show(self, event):
            found.append(self.kept)

    harness = Harness(Keeper)
    for _ in range(2):
        harness.restart()
        harness.send(A())
    assert harness.errors == []
    return found[-1]


VALUES = [
    None,
    True,
    -0.0,
    float("inf"),
    2**64,
    -(2**63) - 1,
    10**100,
    "\ud800 é \0",
    b"\xff",
    bytearray(b"ab"),
    1 + 2j,
    (),
    (1, [2, (3,)], 1.0, True),
    ["tuple", [1]],
    {1, 2},
    frozenset({(1, 2)}),
    deque([1, (2,)], maxlen=3),
    Counter({"a": 2, "b": 0, ("c",): -1}),
    defaultdict(list, {1: [2]}),
    defaultdict(Counter),
    OrderedDict(b=1, a=2),
    {2: "int", "2": "text", (1, 2): None, None: 0, 2.5: 1, b"": 2, Side.BUY: 3, Account(1): 4},
    Decimal("1.10"),
    Fraction(1, 3),
    UUID(int=5),
    date(2024, 2, 29),
    time(1, 2, 3, 4),
    timedelta(days=-1, microseconds=1),
    datetime(2024, 1, 1, 0, 0, 0, 1),
    datetime(2024, 1, 1, tzinfo=UTC),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    [Side.BUY, Level.HIGH, Word.YES, Access.READ | Access.WRITE],
    Position(1, [Position(2), Decimal(3)]),
    Pair(1, Pair((), [])),
    A(1, time=2.5),
    Note({1: (A(), {2})}),
    A,
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_class_and_contents(value):
    back = restored(value)
    assert back == value
    assert repr(back) == repr(value)


def test_nan_is_kept():
    assert repr(restored([float("nan"), Decimal("NaN")])) == "[nan, Decimal('NaN')]"


def test_what_was_shared_is_shared_and_what_was_not_is_not():
    shared, position = [1], Position(1)
    position.fills += [position, shared]
    back = restored({"one": shared, "two": (shared,), "equal": [1], "position": position})
    assert back["one"] is back["two"][0] is back["position"].fills[1]
    assert back["one"] is not back["equal"]
    assert back["position"].fills[0] is back["position"]


def test_a_random_generator_goes_on_where_it_was():
    assert restored(random.Random(7)).random() == random.Random(7).random()


def test_attributes_and_the_arguments_of_listeners_share_values():
    class Sharing(Monitor):
        def on_load(self):
            self.first = self.second = []
            self.listen(every(match(A)), self.add, self.first)

        def add(self, items, event):
            items.append(event.n)
            self.emit(Note((self.second, self.first is items)))

    harness = Harness(Sharing)
    for event in stream("A1 A2"):
        harness.restart()
        harness.send(event)
    assert notes(harness) == [([1], True), ([1, 2], True)]


def test_changes_in_place_and_deletions_reach_later_snapshots():
    class Changing(Monitor):
        seen: dict[str, list[int]] = {"all": []}

        def on_load(self):
            self.fresh = True

        @on(A)
        def add(self, event):
            self.seen["all"].append(event.n)

        @on(B)
        def forget(self, event):
            del self.fresh

        def on_end(self):
            self.emit(Note((self.seen, hasattr(self, "fresh"))))

    harness = Harness(Changing)
    for event in stream("A1 B A2"):
        harness.snapshot()
        harness.send(event)
    harness.restart()
    harness.end()
    assert notes(harness) == [({"all": [1, 2]}, False)]


def test_a_handle_still_quits_its_listener():
    class Handles(Monitor):
        handles: dict[int, Any] = {}

        @on(A)
        def start(self, event):
            self.handles[event.n] = self.listen(match(B, n=event.n), self.fire)

        @on(C)
        def stop(self, event):
            self.handles[event.n].quit()
            self.emit(Note([handle.active for handle in self.handles.values()]))

        def fire(self, event):
            self.emit(Note(label(event)))

    harness = run(Handles, "A1 A2 A3 B3")
    harness.restart()
    harness.send(*stream("C1 B1 B2"))
    assert notes(harness) == ["B3", [False, True, False], "B2"]


class Plain:
    pass


@pytest.mark.parametrize(
    "value",
    [
        io.StringIO(),
        threading.Lock(),
        Plain(),
        {"deep": [Plain()]},
        defaultdict(lambda: 0),
        iter(""),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("base", [Monitor, Session])
def test_an_attribute_that_cannot_be_saved_is_named_at_the_snapshot(base, value):
    class Hoarder(base):
        correlate_by = "n" if base is Session else None

        @on(A)
        def keep(self, event):
            self.fine, self.hoard = 1, value

    harness = run(Hoarder, "A")
    assert harness.errors == []
    with pytest.raises(StateError, match=r"attribute 'hoard' of monitor Hoarder"):
        harness.snapshot()


def test_a_listener_that_cannot_be_saved_is_named_at_the_snapshot():
    class Anonymous(Monitor):
        def on_load(self):
            self.listen(match(A), lambda event: None)

    with pytest.raises(StateError, match=r"listener for <lambda> of monitor Anonymous"):
        Harness(Anonymous).snapshot()


def test_a_monitor_that_is_not_persistent_starts_afresh():
    class Scratch(Monitor):
        persistent = False

        def on_load(self):
            self.file = io.StringIO()

        @on(A)
        def write(self, event):
            self.file.write(label(event))
            self.emit(Note(self.file.getvalue()))

    harness = run(Scratch, "A1")
    harness.restart()
    harness.send(A(2))
    assert notes(harness) == ["A1", "A2"]


def test_state_survives_an_edit_of_the_code():
    class Total(Monitor):
        total: int = 0

        @on(match(A) >> wait(5))
        def add(self, event):
            self.total += event.n

        @on(B)
        def double(self, event):
            self.total += 2 * event.n

    harness = run(Total, "B1 A3")

    class Total(Monitor):
        total: int = 0
        units: list[str] = ["kg"]

        @on(C)
        def show(self, event):
            self.emit(Note((self.total, self.units)))

        @on(match(A) >> wait(5))
        def add(self, event):
            self.total += 10 * event.n

    harness.restart(Total)
    harness.send(*stream("B1 C@6"))
    assert timed_notes(harness) == [((32, ["kg"]), 6)]


def test_a_changed_pattern_starts_afresh_unless_it_has_partial_matches():
    harness = run(watcher(match(A) >> match(B)), "C")
    harness.restart(watcher(match(A) >> match(C)))
    harness.send(*stream("A1 B1 C1"))
    assert notes(harness) == ["A1 C1"]

    harness = run(watcher(match(A) >> match(B)), "A")
    with pytest.raises(StateError, match=r"monitor Watcher.*listener fire has partial matches"):
        harness.restart(watcher(match(A) >> match(C)))

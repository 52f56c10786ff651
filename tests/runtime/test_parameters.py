"""Parameters: defaults, config, changes at run time, and recovery."""

import enum
from datetime import timedelta
from decimal import Decimal

import pytest

from correlator import DefinitionError, Monitor, Session, above, every, match, on, param, wait
from correlator.testing import Harness
from support.letters import A, B, C, Note, label, notes, run, stream, timed_notes


class Side(enum.Enum):
    BUY = "buy"
    SELL = "sell"


def limits(default=5):
    class Limits(Monitor):
        ceiling = param(default)

        @on(A, n=above(ceiling))
        def breach(self, event):
            self.emit(Note(label(event)))

        @on(B)
        def change(self, event):
            self.ceiling = event.n

        @on(C)
        def show(self, event):
            self.emit(Note(self.ceiling))

    return Limits


def test_a_parameter_is_a_plain_value_and_serves_in_conditions():
    assert notes(run(limits(), "A5 A6 C")) == ["A6", 5]


def test_the_config_sets_a_parameter():
    harness = Harness(limits(), params={"ceiling": 1})
    harness.send(*stream("A1 A2 C"))
    assert notes(harness) == ["A2", 1]


def test_a_subclass_gives_a_new_default():
    class Strict(limits()):
        ceiling = 1

    assert notes(run(Strict, "A2 B3 A3 A4")) == ["A2", "A4"]


def test_a_change_reaches_the_matches_that_are_waiting():
    class Margin(Monitor):
        margin = param(10)
        first = match(A)

        @on(every(first) >> match(C, n=above(first.n + margin)))
        def fire(self, a, c):
            self.emit(Note(f"{label(a)} {label(c)}"))

        @on(B)
        def change(self, event):
            self.margin = event.n

    assert notes(run(Margin, "A1 A5 C7 B2 C7 C8")) == ["A1 C7", "A5 C8"]


def test_a_running_timer_keeps_its_duration_and_the_next_takes_the_new_one():
    class Delay(Monitor):
        delay = param("1m")

        @on(every(match(A)) >> wait(delay))
        def fire(self, event):
            self.emit(Note(label(event)))

        @on(B)
        def change(self, event):
            self.delay = event.n

    assert timed_notes(run(Delay, "A1@0 B5 A2", then=100)) == [("A2", 5), ("A1", 60)]


def test_a_listener_made_at_run_time_follows_the_class_s_parameter_but_not_its_value():
    class Late(limits()):
        breach = None

        def on_load(self):
            self.listen(every(match(A, n=above(self.ceiling))), self.fire, "value")
            self.listen(every(match(A, n=above(type(self).ceiling))), self.fire, "parameter")

        def fire(self, word, event):
            self.emit(Note(word))

    harness = run(Late, "")
    harness.restart()
    harness.send(*stream("B1 A2"))
    assert notes(harness) == ["parameter"]


def test_each_session_has_its_own_value():
    class Own(Session):
        correlate_by = "n"
        floor = param(0)
        seen = param([])

        @on(A, n=above(floor))
        def fire(self, event):
            self.seen.append(event.n)
            self.emit(Note(self.seen))

        @on(B)
        def mute(self, event):
            self.floor = 99

    assert notes(run(Own, "A1 A2 B1 A1 A2")) == [[1], [2], [2, 2]]


@pytest.mark.parametrize(
    ("default", "given", "expected"),
    [
        (1.0, 2, 2.0),
        (1, 2.5, 2.5),
        (None, "any", "any"),
        (Decimal(1), "0.1", Decimal("0.1")),
        (Side.BUY, "sell", Side.SELL),
        (frozenset("a"), ["b"], frozenset("b")),
        (timedelta(1), "5m", timedelta(minutes=5)),
        (60.0, "5m", 300.0),
    ],
)
def test_a_configured_value_takes_the_class_of_the_default(default, given, expected):
    class Shower(Monitor):
        value = param(default)

        def on_load(self):
            self.emit(Note(self.value))

    [value] = notes(Harness(Shower, params={"value": given}))
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cieling": 1}, "did you mean 'ceiling'"),
        ({"ceiling": "high"}, "'ceiling'.* is int.*'high'"),
    ],
)
def test_a_wrong_parameter_is_refused(params, message):
    with pytest.raises(DefinitionError, match=message):
        Harness(limits(), params=params)


@pytest.mark.parametrize("params", [{}, {"ceiling": 7}])
def test_a_change_survives_recovery(params):
    harness = Harness(limits(), params=params)
    harness.send(B(1))
    harness.restart()
    harness.send(*stream("A2 C"))
    assert notes(harness) == ["A2", 1]


def test_an_edit_of_the_config_wins_over_the_snapshot_once():
    harness = Harness(limits(), params={"ceiling": 7})
    harness.send(B(1))
    harness.restart(params={"ceiling": 3})
    harness.restart()
    harness.send(*stream("A3 A4 B8"))
    harness.restart()
    harness.send(C())
    assert notes(harness) == ["A4", 8]


def test_an_edit_of_the_default_takes_effect():
    harness = run(limits(5), "A4")
    harness.restart(limits(3))
    harness.send(*stream("A4 C"))
    assert notes(harness) == ["A4", 3]

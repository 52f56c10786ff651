"""Exceptions in a monitor's code: `on_error` and the error table."""

import pytest

from correlator import Monitor, above, every, match, on, wait
from correlator.testing import Harness
from support.letters import A, B, Note, label, notes, run, stream


class Divider(Monitor):
    @on(A)
    def divide(self, event):
        self.emit(Note(6 // event.n))


def test_an_exception_is_recorded_and_the_instance_lives_on():
    harness = run(Divider, "A0@4 A2")
    [failure] = harness.errors
    assert failure.cause.startswith("ZeroDivisionError")
    assert (failure.monitor, failure.context, failure.time) == ("Divider", "main", 4)
    assert failure.event == {"type": "A", "time": 4, "n": 0}
    assert failure.traceback.count("File ") == 1
    assert "6 // event.n" in failure.traceback
    assert harness.emitted == [Note(3, time=4)]


def test_other_listeners_still_get_the_event():
    class Bystander(Monitor):
        @on(A)
        def see(self, event):
            self.emit(event)

    harness = Harness(Divider, Bystander)
    harness.send(*stream("A0"))
    assert (harness.emitted, len(harness.errors)) == (stream("A0"), 1)


def test_on_error_may_keep_an_exception_out_of_the_table():
    class Handling(Divider):
        def on_error(self, event, error):
            self.emit(Note((label(event), type(error).__name__)))
            return True

    assert notes(run(Handling, "A0")) == [("A0", "ZeroDivisionError")]


def test_an_exception_in_on_error_is_recorded_with_the_first():
    class Clumsy(Divider):
        def on_error(self, event, error):
            raise KeyError("second")

    causes = sorted(failure.cause.partition(":")[0] for failure in run(Clumsy, "A0").errors)
    assert causes == ["KeyError", "ZeroDivisionError"]


first = match(A)


@pytest.mark.parametrize(
    "rest",
    [
        match(B, n=above(6 // first.n)),
        wait(6 // first.n),
        match(B, lambda event: 6 // event.n),
    ],
    ids=["condition", "duration", "predicate"],
)
def test_an_exception_inside_a_pattern_spares_its_later_matches(rest):
    class Computing(Monitor):
        @on(every(first) >> rest)
        def fire(self, a, *others):
            self.emit(Note(label(a)))

    harness = run(Computing, "A0 B0 A3 B5", then=10)
    assert [failure.cause.partition(":")[0] for failure in harness.errors] == ["ZeroDivisionError"]
    assert harness.emitted[-1].what == "A3"

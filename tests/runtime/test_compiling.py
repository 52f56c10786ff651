"""Patterns whose size or failures take the generated source to its corners."""

import operator
from functools import reduce

from correlator import Event, Monitor, every, match, on, wait, within
from correlator.testing import Harness
from support.letters import A, B, C, Note, notes, run, stream, timed_notes, watcher


def test_a_pattern_as_deep_as_is_allowed_fires_and_is_freed():
    pattern = match(B)
    for depth in range(48):
        pattern = within(100 + depth, pattern & ~match(C))
    harness = run(watcher(every(match(A)) >> pattern), "A1 B2 A3 C4 B5 A6@10", then=200)
    assert notes(harness) == ["A1 B2"]
    assert harness.open_timers == 0


def test_hundreds_of_alternatives_and_stages():
    sides = reduce(operator.or_, [match(A, n=n) for n in range(300)])
    assert notes(run(watcher(sides), "A299 A0")) == ["- " * 299 + "A299"]
    stages = reduce(operator.rshift, [match(A, n=n) for n in range(200)])
    events = " ".join(f"A{n}" for n in range(200))
    assert notes(run(watcher(within(5, stages)), events)) == [events]


def test_on_error_may_quit_the_listener_whose_value_failed():
    class Giving(Monitor):
        def on_load(self):
            first = match(A)
            pattern = every(first) >> (match(B) & match(C, n=1 // first.n) & wait(5))
            self.handle = self.listen(pattern, self.fire)

        def fire(self, *events):
            self.emit(Note("fired"))

        def on_error(self, event, error):
            self.emit(Note(type(error).__name__))
            self.handle.quit()
            return True

    harness = run(Giving, "A1 A0 B1 C1")
    assert harness.open_timers == 0
    harness.advance(10)
    assert notes(harness) == ["ZeroDivisionError"]


def test_listeners_for_a_whole_class_may_come_and_go_without_end():
    class Restless(Monitor):
        @on(A)
        def start(self, event):
            self.handle = self.listen(every(match(B)), self.fire)

        @on(C)
        def stop(self, event):
            self.handle.quit()

        def fire(self, event):
            self.emit(Note(event.n))

    harness = Harness(Restless)
    harness.send(*stream(" ".join(f"A B{n} B{n} C B999" for n in range(30))))
    assert notes(harness) == [n for n in range(30) for _ in "12"]


class Order(Event):
    is_urgent: bool

    @property
    def patience(self):
        return 1 if self.is_urgent else 60


def test_a_value_may_be_a_property_of_an_earlier_event():
    order = match(Order)

    class Waiting(Monitor):
        @on(every(order) >> wait(order.patience))
        def due(self, order):
            self.emit(Note(order.is_urgent))

    harness = Harness(Waiting)
    harness.send(Order(False, time=0), Order(True, time=0))
    harness.advance(100)
    assert timed_notes(harness) == [(True, 1), (False, 60)]

"""The total order of timers, listeners, routed events, `unmatched` and `completed`."""

import pytest

import correlator
from correlator import (
    Event,
    Monitor,
    Session,
    between,
    completed,
    count,
    every,
    match,
    on,
    unmatched,
    wait,
)
from correlator.testing import Harness
from support.letters import (
    A,
    B,
    C,
    D,
    Letter,
    Note,
    label,
    notes,
    run,
    stream,
    timed_notes,
    watcher,
)


class Noting(Monitor):
    def note(self, what, *events):
        self.emit(Note(what))


def test_timers_then_listeners_then_routed_then_completed_then_input():
    class Steps(Noting):
        @on(completed(match(A)))
        def done(self, event):
            self.note("completed")

        @on(B)
        def routed(self, event):
            self.note("routed")

        @on(A)
        def first(self, event):
            self.route(B())
            self.note("first")

        @on(A)
        def second(self, event):
            self.note("second")

        @on(wait(5))
        def timer(self):
            self.note("timer")

        @on(C)
        def later(self, event):
            self.note("input")

    expected = ["timer", "first", "second", "routed", "completed", "input"]
    assert notes(run(Steps, "D@0 A@5 C@5")) == expected


def test_timers_run_by_due_time_then_creation_with_the_clock_at_their_due_time():
    class Timers(Noting):
        def on_load(self):
            for name, span in [("late", 7), ("older", 3), ("younger", 3), ("early", 1)]:
                self.listen(wait(span), self.ring, name)

        def ring(self, name):
            self.note((name, self.now))

    expected = [("early", 101), ("older", 103), ("younger", 103), ("late", 107)]
    assert notes(run(Timers, "A@100 A@200")) == expected


def test_what_a_timer_routes_comes_before_the_next_timer():
    class Timers(Noting):
        @on(wait(1))
        def first(self):
            self.route(B())

        @on(wait(1))
        def second(self):
            self.note("second")

        @on(B)
        def routed(self, event):
            self.note("routed")

    assert notes(run(Timers, "A", then=1)) == ["routed", "second"]


def test_listeners_run_in_order_of_creation_whatever_their_templates():
    class Early(Noting):
        @on(A, n=1)
        def declared(self, event):
            self.note("early")

        @on(match(B))
        def add(self, event):
            self.listen(match(A, n=1), self.note, "made first")
            self.listen(match(Letter), self.note, "made second")
            self.listen(match(A, n=1), self.note, "made third")

    class Keyed(Session):
        correlate_by = "n"

        @on(match(A))
        def once(self, event):
            self.emit(Note("session pattern"))

        @on(A)
        def each(self, event):
            self.emit(Note("session"))

    class Late(Noting):
        @on(A)
        def declared(self, event):
            self.note("late")

    harness = Harness(Early, Keyed, Late)
    harness.send(*stream("B A1"))
    declared = ["early", "session pattern", "session", "late"]
    assert notes(harness) == [*declared, "made first", "made second", "made third"]


def test_a_listener_keeps_its_place_as_its_pattern_moves_on():
    class Two(Noting):
        @on(every(match(B) >> match(A)))
        def older(self, b, a):
            self.note("older")

        @on(A)
        def younger(self, event):
            self.note("younger")

    harness = run(Two, "B A B")
    harness.restart()
    harness.send(A())
    assert notes(harness) == ["older", "younger"] * 2


def test_routing_is_depth_first():
    class Tree(Noting):
        @on(A)
        def visit(self, event):
            self.note(event.n)
            for child in {1: [2, 5], 2: [3, 4]}.get(event.n, []):
                self.route(A(child))

        @on(A, n=1)
        def also(self, event):
            self.route(A(6))

    assert notes(run(Tree, "A1 A7")) == [1, 2, 3, 4, 5, 6, 7]


def test_routing_goes_deeper_than_the_stack():
    class Deep(Noting):
        @on(A)
        def descend(self, event):
            if event.n < 100_000:
                self.route(A(event.n + 1))

        @on(every(completed(match(A, lambda event: event.n % 50_000 == 0))))
        def done(self, event):
            self.note(event.n)

    assert notes(run(Deep, "A0")) == [100_000, 50_000, 0]


def test_what_is_routed_at_load_reaches_monitors_that_load_later():
    class Early(Monitor):
        def on_load(self):
            self.route(A(1))

    assert notes(Harness(Early, watcher(match(A)))) == ["A1"]


def test_a_new_listener_misses_the_event_but_sees_what_it_routed():
    class Maker(Noting):
        @on(match(A))
        def make(self, event):
            self.route(A(2))
            self.listen(every(match(A)), self.seen, "ordinary")
            self.listen(every(completed(match(A))), self.seen, "completed")

        def seen(self, how, event):
            self.note((how, event.n))

    assert notes(run(Maker, "A1")) == [("ordinary", 2), ("completed", 2)]


def test_a_bare_not_is_queued_like_a_routed_event():
    class Queued(Noting):
        @on(A)
        def act(self, event):
            self.route(B(1))
            self.listen(~match(C), self.note, "not")
            self.route(B(2))
            self.note("action")

        @on(B)
        def routed(self, event):
            self.note(event.n)

    assert notes(run(Queued, "A")) == ["action", 1, "not", 2]


def test_a_late_event_keeps_its_time_and_does_not_move_the_clock_back():
    class Clock(Noting):
        @on(A)
        def read(self, event):
            self.note(event.time)

    assert timed_notes(run(Clock, "A@10 A@4")) == [(10, 10), (4, 10)]


leftovers = watcher(every(unmatched(match(Letter))))


def unmatched_beside(monitor, text):
    harness = Harness(monitor, leftovers)
    harness.send(*stream(text))
    return notes(harness)


def test_unmatched_is_what_no_monitor_of_the_context_took():
    class Taker(Monitor):
        @on(A, lambda event: event.n != 2)
        def take(self, event):
            pass

    assert unmatched_beside(Taker, "A1 A2 B1") == ["A2", "B1"]


def test_a_step_of_a_pattern_takes_an_event_only_while_it_waits():
    class Taker(Monitor):
        @on(match(A) >> (match(B) & ~match(C)))
        def take(self, a, b):
            pass

    assert unmatched_beside(Taker, "B1 A1 A2 C1 C2 B2") == ["B1", "A2", "C2", "B2"]


def test_a_session_takes_events():
    class Taker(Session):
        correlate_by = "n"

        @on(A, n=1)
        def take(self, event):
            pass

    assert unmatched_beside(Taker, "A1 A2") == ["A2"]


def test_unmatched_and_completed_templates_take_nothing():
    class Onlooker(Noting):
        @on(completed(match(D)))
        def done(self, event):
            self.note("completed")

        @on(unmatched(match(D)))
        def missed(self, event):
            self.note(f"also {label(event)}")

    assert unmatched_beside(Onlooker, "D1") == ["also D1", "D1", "completed"]


def test_completed_as_a_later_step_misses_the_event_that_started_it():
    assert notes(run(watcher(match(A) >> completed(match(A))), "A1 A2")) == ["A1 A2"]


class Joined(Event):
    member: int


class Quoted(Event):
    price: int


@pytest.mark.parametrize("restarts", [False, True])
def test_a_broadcast_reaches_the_streams_of_sessions_by_age_whatever_the_index(restarts):
    class Member(Session):
        correlate_by, broadcast = "member", [Quoted]

        @on(Joined)
        def join(self, joined):
            pass

        @on(correlator.stream(match(Quoted, price=between(1, 9))).within(60).aggregate(count()))
        def quoted(self, quote, seen):
            self.emit(Note(self.key))

    harness = Harness(Member)
    harness.send(*map(Joined, range(30)), Quoted(5), *map(Joined, range(30, 35)))
    if restarts:
        harness.restart()
    harness.send(Quoted(5))
    assert notes(harness) == [*range(30), *range(35)]

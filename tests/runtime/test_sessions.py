"""Sessions: keys, timeouts, broadcast and their end."""

import gc
import tracemalloc
import weakref

import pytest

from correlator import Event, Session, above, at, every, match, on, wait, within
from correlator.testing import Harness
from support.letters import A, B, C, D, G, Note, label, notes, run, stream, timed_notes


class Keyed(Session):
    correlate_by = "n"

    def note(self, *words):
        self.emit(Note(" ".join([str(self.key), *map(str, words)])))


class Counting(Keyed):
    count: int = 0

    @on(A)
    def add(self, event):
        self.count += 1
        self.note(self.count)

    @on(B)
    def finish(self, event):
        self.invalidate()


class Timed(Counting):
    timeout = 10

    def on_timeout(self):
        self.note("timeout")


class Order(Event):
    shop: str | None
    number: int = 0


class Payment(Event):
    payee: str
    order: int = 0


@pytest.fixture(params=["straight", "restarting"])
def play(request):
    """Like `run`, but one of the two variants recovers after every event."""

    def play(session, text, then=0):
        harness = Harness(session)
        for event in stream(text):
            harness.send(event)
            if request.param == "restarting":
                harness.restart()
        if then:
            harness.advance(then)
        return harness

    return play


def test_each_key_has_its_own_state(play):
    harness = play(Counting, "A1 A2 A1 A0")
    assert (notes(harness), harness.open_sessions) == (["1 1", "2 1", "1 2", "0 1"], 3)


def test_mutable_defaults_are_not_shared_between_keys():
    class Collecting(Keyed):
        seen: list[int] = []

        @on(A)
        def add(self, event):
            self.seen.append(event.n)
            self.note(self.seen)

    assert notes(run(Collecting, "A1 A2 A1")) == ["1 [1]", "2 [2]", "1 [1, 1]"]


@pytest.mark.parametrize(
    ("setting", "keys"),
    [
        ({Order: "shop", Payment: "payee"}, ["x", "x", "x"]),
        ({Order: ("shop", "number"), Payment: ("payee", "order")}, [("x", 1), ("x", 2), ("x", 1)]),
    ],
)
def test_each_class_may_hold_the_key_in_other_fields(setting, keys):
    class Paying(Session):
        correlate_by = setting

        @on(Order, Payment)
        def see(self, event):
            self.emit(Note(self.key))

    harness = Harness(Paying)
    harness.send(Order("x", 1), Order("x", 2))
    harness.restart()
    harness.send(Payment("x", 1))
    assert (notes(harness), harness.open_sessions) == (keys, len(set(keys)))


def test_a_key_of_several_fields_holds_in_patterns():
    class Twice(Session):
        correlate_by = ("shop", "number")

        @on(match(Order) >> match(Order))
        def again(self, first, second):
            self.emit(Note(self.key))

    harness = Harness(Twice)
    harness.send(Order("x", 1), Order("x", 2), Order("y", 1), Order("x", 2))
    assert notes(harness) == [("x", 2)]


def test_an_event_whose_key_is_none_goes_to_the_error_table():
    class ByShop(Session):
        correlate_by = "shop"

        @on(Order)
        def see(self, event):
            self.emit(Note(self.key))

    harness = Harness(ByShop)
    harness.send(Order(None), Order("x"))
    [failure] = harness.errors
    assert "the key shop is None" in failure.cause
    assert (harness.emitted, harness.open_sessions) == ([Note("x", time=0)], 1)


def test_only_an_event_that_fits_a_template_makes_a_session():
    class Picky(Keyed):
        @on(match(A, n=above(5)) >> match(B, lambda event: event.n == 3))
        def fire(self, a, b):
            pass

        def on_load(self):
            self.note("made")

    assert notes(run(Picky, "A1 C7 A7 B4 B3 A7")) == ["7 made", "3 made"]


def test_a_pattern_sees_only_its_key_from_the_first_event_on(play):
    class Pairing(Keyed):
        @on(every(match(A)) >> within(5, match(B)))
        def fire(self, a, b):
            self.note(label(a), label(b))

    assert notes(play(Pairing, "A1 A2 B3 B2@4 B1@5")) == ["2 A2 B2"]


def test_a_pattern_without_every_fires_once_for_each_session(play):
    class Once(Counting):
        @on(match(C))
        def fire(self, event):
            self.note("first")

    assert notes(play(Once, "C1 C1 C2 B1 C1")) == ["1 first", "2 first", "1 first"]


def test_a_listener_made_at_run_time_sees_only_its_key_and_makes_no_session(play):
    class Later(Keyed):
        @on(A)
        def start(self, event):
            self.listen(every(match(C)), self.fire)

        def fire(self, event):
            self.note(label(event))

    harness = play(Later, "C1 A1 C2 C1")
    assert (notes(harness), harness.open_sessions) == (["1 C1"], 1)


def test_a_routed_event_reaches_the_session_of_its_own_key():
    class Passing(Counting):
        @on(C)
        def forward(self, event):
            self.route(A(event.n + 1))

    assert notes(run(Passing, "A2 C1")) == ["2 1", "2 2"]


def test_the_timeout_counts_from_the_last_event_of_the_key(play):
    harness = play(Timed, "A1@0 A2@1 A1@9", then=100)
    assert timed_notes(harness)[3:] == [("2 timeout", 11), ("1 timeout", 19)]
    assert harness.open_sessions == 0


def test_an_event_at_the_timeout_starts_a_new_session(play):
    assert notes(play(Timed, "A1@0 A1@10")) == ["1 1", "1 timeout", "1 1"]


def test_timeouts_due_together_run_in_the_order_of_their_last_events(play):
    assert notes(play(Timed, "A1 A2 A3 A1", then=10))[4:] == ["2 timeout", "3 timeout", "1 timeout"]


def test_a_session_that_was_invalidated_does_not_time_out(play):
    assert notes(play(Timed, "A1 B1", then=100)) == ["1 1"]


def test_a_pending_timer_holds_off_the_timeout(play):
    class Waiting(Timed):
        @on(every(match(A)) >> wait(15) >> wait(15))
        def late(self, event):
            self.note("late")

    harness = play(Waiting, "A1@0 C1@12 C1@20", then=100)
    assert timed_notes(harness) == [("1 1", 0), ("1 late", 30), ("1 timeout", 30)]


def test_a_pending_deadline_holds_off_the_timeout(play):
    class Waiting(Timed):
        @on(match(A) >> within(30, match(C)))
        def answered(self, a, c):
            self.note("answered")

    harness = play(Waiting, "A1@0 A2@0 C1@25", then=100)
    assert timed_notes(harness)[2:] == [("1 answered", 25), ("2 timeout", 30), ("1 timeout", 35)]


@pytest.mark.parametrize("timer", [wait(4), at("* * * * *")])
def test_a_recurring_timer_does_not_hold_off_the_timeout(play, timer):
    class Ticking(Timed):
        @on(every(timer))
        def tick(self):
            pass

    harness = play(Ticking, "A1@0", then=1000)
    assert (timed_notes(harness)[-1], harness.open_timers) == (("1 timeout", 10), 0)


def test_a_session_ends_even_if_on_timeout_raises():
    class Raising(Timed):
        def on_timeout(self):
            raise ValueError("no")

    harness = run(Raising, "A1", then=10)
    assert ([each.cause for each in harness.errors], harness.open_sessions) == (
        ["ValueError: no"],
        0,
    )


class Hearing(Timed):
    broadcast = [G]

    @on(G)
    def hear(self, event):
        self.note(label(event))


def test_a_broadcast_reaches_live_sessions_oldest_first_and_makes_none(play):
    harness = play(Hearing, "G1 A3 A1 A2 B1 A1 G9")
    assert (notes(harness)[4:], harness.open_sessions) == (["3 G9", "2 G9", "1 G9"], 3)


def test_a_broadcast_does_not_put_off_the_timeout(play):
    assert timed_notes(play(Hearing, "A1@0 G1@9", then=100))[-1] == ("1 timeout", 10)


def test_a_broadcast_is_a_step_of_each_session_s_pattern(play):
    class Closing(Keyed):
        broadcast = [G]

        @on(match(A) >> match(G))
        def close(self, a, g):
            self.note(label(g))
            self.invalidate()

    harness = play(Closing, "A2 A1 G7 G8")
    assert (notes(harness), harness.open_sessions) == (["2 G7", "1 G7"], 0)


def test_invalidate_stops_the_other_listeners_and_the_next_event_starts_afresh(play):
    class Ending(Counting):
        @on(B)
        @on(match(A) >> wait(5))
        def too_late(self, event):
            self.note("too late")

        def on_die(self):
            self.note("died")

    harness = play(Ending, "A1 A1 B1")
    assert (harness.open_sessions, harness.open_timers) == (0, 0)
    harness.send(A(1))
    assert notes(harness) == ["1 1", "1 2", "1 died", "1 1"]


def test_the_end_of_input_reaches_each_live_session_and_times_none_out():
    class Reporting(Timed):
        def on_end(self):
            self.note("end")

    harness = run(Reporting, "A2 A1 A3 B3")
    harness.end()
    assert notes(harness)[3:] == ["2 end", "1 end"]


class Brief(Session):
    correlate_by = "n"
    timeout = "30d"

    @on(match(A) >> (wait("1h") & ~match(C, n=above(-1))))
    def absent(self, event):
        pass

    @on(D)
    def finish(self, event):
        self.invalidate()


def test_ended_sessions_are_freed_as_their_timers_are_swept():
    alive = weakref.WeakSet()

    class Tracked(Brief):
        def on_load(self):
            alive.add(self)

    harness = Harness(Tracked)
    harness.send(*map(A, range(3000)), *map(D, range(1, 3000)))
    gc.collect()
    assert (harness.open_sessions, 0 in {session.key for session in alive}) == (1, True)
    assert len(alive) < 130


@pytest.mark.parametrize("snapshots", [False, True])
def test_ended_keys_take_no_memory(snapshots):
    harness = Harness(Brief)

    def bytes_after(keys):
        for start in keys[::100]:
            harness.send(*map(A, range(start, start + 100)))
            if snapshots:
                harness.snapshot()
            harness.send(*map(D, range(start, start + 100)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = bytes_after(range(1000))
        growth = bytes_after(range(1000, 9000)) - before
    finally:
        tracemalloc.stop()
    # Cancelled timers are swept in batches, so a fixed number may linger.
    assert growth / 8000 < 40
    assert (harness.open_sessions, harness.open_timers, harness.errors) == (0, 0, [])


def test_what_only_another_session_listens_for_does_not_put_off_a_timeout():
    class Case(Session):
        correlate_by = "n"
        timeout = 10

        @on(A)
        def open(self, event):
            if self.key == 1:
                self.listen(match(B), self.hear)

        def hear(self, event): ...

        def on_timeout(self):
            self.emit(Note(self.key))

    assert timed_notes(run(Case, "A1 A2 B1@5 B2", then=20)) == [(2, 10), (1, 15)]

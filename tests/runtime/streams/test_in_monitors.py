"""Streams in sessions, patterns and scenarios, at run time, and with parameters."""

import pytest

import correlator as c
from correlator.testing import Harness
from support.streaming import Reading, Row, at_times, readings, rows_of, seen

ALL = c.stream(Reading)


class Reset(c.Event):
    key: str = "a"


def reaches(reading, n, least):
    return n >= least


def play(harness, *events):
    """With a restart after each."""
    for event in events:
        harness.send(event)
        harness.restart()
    assert harness.errors == []


def test_a_session_has_its_own_window_which_ends_with_it():
    class Sensor(c.Session):
        correlate_by = "key"

        @c.on(ALL.within(99).aggregate(c.count()))
        def see(self, reading, n):
            self.emit(Row((self.key, n)))

        @c.on(Reset)
        def reset(self, reset):
            self.invalidate()

    harness = Harness(Sensor)
    play(harness, Reading(0), Reading(0, "b"), Reading(0), Reset(), Reading(0), Reading(0, "b"))
    assert [row[1:] for row in seen(harness)] == [("a", 1), ("b", 1), ("a", 2), ("a", 1), ("b", 2)]


def test_a_session_outlives_its_timeout_until_its_window_has_closed():
    class Sensor(c.Session):
        correlate_by = "key"
        timeout = 5

        @c.on(ALL.tumbling(60).aggregate(c.count()))
        def see(self, window, n):
            self.emit(Row((n,)))

    harness = Harness(Sensor)
    play(harness, *at_times(1, 30))
    harness.advance(31)
    assert (seen(harness), harness.open_sessions) == ([(60, 2)], 0)


def test_each_row_starts_the_rest_of_a_pattern_which_may_refer_to_it():
    means = ALL.by("key").batch(2).aggregate(c.mean("value"))
    higher = c.match(Reading, key=means.key, value=c.above(means[1] * 2))
    events = [*readings(1, 3), Reading(9, "b", time=2), Reading(4, time=3), Reading(5, time=4)]
    found = rows_of(means >> c.within(10, higher), events)
    assert found == [(4, c.Window("a", 0, 1), 2, 5)]


def test_a_stream_starts_with_its_place_in_a_pattern_and_ends_with_it():
    start = c.match(Reset)
    counting = c.stream(Reading, key=start.key).aggregate(c.count())
    events = [*at_times(0), Reset(time=1), *at_times(2, 3), *at_times(4, key="b"), *at_times(6)]
    found = rows_of(c.every(start) >> c.within(5, counting), events)
    assert [(time, n) for time, _, _, n in found] == [(2, 1), (3, 2)]


def test_a_negated_event_ends_a_stream():
    pattern = ALL.tumbling(5).aggregate(c.count()) & ~c.match(Reset)
    found = rows_of(pattern, [*at_times(0, 6), Reset(time=7), *at_times(8)], then=99)
    assert found == [(5, c.Window(None, 0, 5), 1)]


def test_a_stream_triggers_a_scenario_and_starts_afresh_with_its_state():
    class Flood(c.Scenario):
        key = c.param("a")
        least = c.param(3)
        calm, flooded = c.State(), c.State()
        burst = c.stream(Reading, key=key).within(10).aggregate(c.count()).having(reaches, least)

        @c.transition(calm, flooded, on=burst)
        def rise(self, reading, n):
            self.emit(Row((self.instance, n)))

        fall = c.transition(flooded, calm, after=1)

    harness = Harness(Flood)
    play(harness, c.CreateScenario("Flood", "x"), c.CreateScenario("Flood", "y", {"least": 2}))
    play(harness, *at_times(1, 3, 5, 7))
    found = [(row.time, *row.values) for row in harness.emitted if isinstance(row, Row)]
    assert found == [(3, "y", 2), (5, "x", 3), (7, "y", 2)]


class OnDemand(c.Monitor):
    running: dict[str, c.Listener] = {}

    @c.on(Reset)
    def toggle(self, reset):
        if reset.key in self.running:
            self.running.pop(reset.key).quit()
        else:
            sums = c.stream(Reading, key=reset.key).tumbling(10).aggregate(c.total("value"))
            self.running[reset.key] = self.listen(sums, self.see, reset.key)

    def see(self, key, window, total):
        self.emit(Row((key, total)))


def test_streams_are_made_and_quit_at_run_time():
    harness = Harness(OnDemand)
    play(harness, *at_times(1), Reset("a"), Reset("b"), *at_times(2, 3), *at_times(4, key="b"))
    play(harness, *at_times(11), Reset("a"), *at_times(12), Reset("a"), *at_times(13))
    play(harness, Reset("b"))
    harness.advance(99)
    assert seen(harness) == [(10, "a", 5), (10, "b", 4), (20, "a", 13)]
    assert harness.open_timers == 0


@pytest.mark.parametrize("window", [ALL.within(9), ALL.last(9), ALL.last(1).on_leave()])
def test_an_action_may_end_its_own_stream(window):
    class Twice(c.Monitor):
        def on_load(self):
            self.listener = self.listen(window.aggregate(c.count()), self.see)

        def see(self, reading, n):
            self.emit(Row((n,)))
            if reading.value == 1:
                self.listener.quit()

    harness = Harness(Twice)
    harness.send(*readings(0, 1, 2, 3, 4))
    harness.restart()
    assert (len(harness.emitted), harness.errors) == (2, [])


class Tuned(c.Monitor):
    span = c.param(10)
    size = c.param(3)

    @c.on(ALL.within(span).aggregate(c.count()).last(size).aggregate(c.count()))
    def see(self, reading, by_time, by_count):
        self.emit(Row((by_time, by_count)))

    @c.on(Reset)
    def shrink(self, reset):
        self.span, self.size = 2, 1


def test_windows_follow_parameters_as_they_change():
    harness = Harness(Tuned)
    harness.send(*at_times(0, 1, 2, 3), Reset(), *at_times(4))
    assert seen(harness)[-2:] == [(3, 4, 3), (4, 2, 1)]


def test_windows_follow_an_edited_config_and_keep_their_items():
    harness = Harness(Tuned)
    harness.send(*at_times(0, 5, 6, 12))
    harness.restart(params={"span": 99, "size": 9})
    harness.send(*at_times(50))
    assert seen(harness)[-1] == (50, 4, 4)


@pytest.mark.parametrize("window", [ALL.within(9), ALL.last(9), ALL.unique("time")])
def test_a_function_or_action_that_raises_costs_only_its_row(window):
    class Picky(c.Monitor):
        @c.on(window.aggregate(c.total(lambda reading: 6 // reading.value)))
        def see(self, reading, total):
            self.emit(Row((total, 1 // (reading.value - 2))))

    harness = Harness(Picky)
    harness.send(*readings(1, 0, 2, 3))
    assert [row[1] for row in seen(harness)] == [6, 11]
    assert [each.event["value"] for each in harness.errors] == [0, 2]


def test_recovery_refuses_other_steps():
    def counting(window):
        class Counting(c.Monitor):
            @c.on(window.aggregate(c.count()))
            def see(self, reading, n):
                self.emit(Row((n,)))

        return Counting

    harness = Harness(counting(ALL.last(2)))
    harness.send(*readings(0, 0, 0))
    harness.restart(counting(ALL.last(2)))
    with pytest.raises(c.StateError, match="see"):
        harness.restart(counting(ALL.within(9)))

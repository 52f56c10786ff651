"""Each window, step and join, on an example."""

from datetime import UTC, datetime

import pytest

from correlator import Event, Window, above, collect, count, match, mean, stream, total
from support.streaming import Reading, at_times, readings, rows_of, seen, watching

ALL = stream(Reading)
HELD = collect("value")


class Limit(Event):
    sensor: str
    most: float


class Level(Event):
    sensor: str
    average: float


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def contents(window, events, then=0):
    return [row[-1] for row in rows_of(window.aggregate(HELD), events, then)]


def test_an_item_leaves_when_its_age_reaches_the_span():
    assert contents(ALL.within(10), at_times(0, 9, 10, 19.5)) == [[0], [0, 9], [9, 10], [10, 19.5]]


def test_a_late_event_counts_its_age_from_its_own_time():
    assert contents(ALL.within(10), at_times(20, 13, 22, 23))[2:] == [[13, 20, 22], [20, 22, 23]]


def test_by_count_and_by_both():
    events = at_times(0, 1, 2, 11.5)
    assert contents(ALL.last(2), events) == [[0], [0, 1], [1, 2], [2, 11.5]]
    assert contents(ALL.within(10).last(2), at_times(0, 1, 2, 12)) == [[0], [0, 1], [1, 2], [12]]


def test_unique_and_last_apply_in_the_order_written():
    events = [Reading(n, key) for n, key in enumerate("abcc")]
    assert contents(ALL.unique("key"), events)[-1] == [0, 1, 3]
    assert contents(ALL.unique("key").last(3), events)[-1] == [0, 1, 3]
    assert contents(ALL.last(3).unique("key"), events)[-1] == [1, 3]


def test_aggregates_with_no_window_are_of_all_so_far():
    for window in (ALL, ALL.unbounded()):
        found = rows_of(window.aggregate(total("value")), at_times(1, 2, 10**6))
        assert [row[-1] for row in found] == [1, 3, 10**6 + 3]


def test_tumbling_windows_close_on_time_with_no_event_and_skip_empty_ones():
    assert rows_of(ALL.tumbling(10).aggregate(count()), at_times(3, 9, 10, 45), then=60) == [
        (10, Window(None, 0, 10), 2),
        (20, Window(None, 10, 20), 1),
        (50, Window(None, 40, 50), 1),
    ]


def test_a_tumbling_window_can_give_its_running_result():
    found = rows_of(ALL.tumbling(10).on_arrival().aggregate(count()), at_times(3, 9, 10), then=60)
    assert found == [(3, 3, 1), (9, 9, 2), (10, 10, 1)]


def test_hopping_windows_overlap():
    assert rows_of(ALL.hopping(10, 5).aggregate(total("value")), at_times(1, 2, 7), then=60) == [
        (5, Window(None, -5, 5), 3),
        (10, Window(None, 0, 10), 10),
        (15, Window(None, 5, 15), 7),
    ]


@pytest.mark.parametrize(
    ("size", "zone", "time", "start", "end"),
    [
        ("day", "Europe/Berlin", (2026, 3, 29, 12), (2026, 3, 28, 23), (2026, 3, 29, 22)),
        ("1d", "Europe/Berlin", (2026, 10, 25, 12), (2026, 10, 24, 22), (2026, 10, 25, 23)),
        ("1h", "Europe/Berlin", (2026, 10, 25, 1, 30), (2026, 10, 25, 1), (2026, 10, 25, 2)),
        ("1h", "Asia/Kolkata", (2026, 1, 1, 1), (2026, 1, 1, 0, 30), (2026, 1, 1, 1, 30)),
        ("week", None, (2026, 1, 1), (2025, 12, 29), (2026, 1, 5)),
        ("month", "America/New_York", (2024, 3, 1, 4), (2024, 2, 1, 5), (2024, 3, 1, 5)),
        ("quarter", None, (2026, 12, 31), (2026, 10, 1), (2027, 1, 1)),
        ("year", None, (2024, 1, 1), (2024, 1, 1), (2025, 1, 1)),
    ],
)
def test_calendar_windows(size, zone, time, start, end):
    found = rows_of(ALL.tumbling(size, tz=zone).on_close(), at_times(utc(*time)), then="400d")
    assert found == [(utc(*end), Window(None, utc(*start), utc(*end)))]


def test_batches_close_by_count():
    events = readings(0, 1, 2, 3, 4)
    assert contents(ALL.batch(2), events, then=99) == [[0, 1], [2, 3]]
    assert contents(ALL.batch(3, every=2), events) == [[0, 1], [1, 2, 3]]


def test_a_gap_closes_a_keys_window():
    events = [*at_times(0, 4), *at_times(5, key="b"), *at_times(8, 13)]
    assert rows_of(ALL.by("key").gap(5).aggregate(count()), events, then=60) == [
        (10, Window("b", 5, 10), 1),
        (13, Window("a", 0, 13), 3),
        (18, Window("a", 13, 18), 1),
    ]


def test_on_leave_gives_each_item_as_it_goes_with_what_is_left():
    found = rows_of(ALL.within(10).on_leave().aggregate(mean("value")), at_times(0, 4), then=60)
    assert found == [(10, 0, 4), (14, 4, None)]
    assert rows_of(ALL.last(1).on_leave(), readings(7, 8, 9)) == [(1, 7), (2, 8)]


def test_a_window_can_report_every_change():
    changes = ALL.within(10).on_arrival().on_leave().aggregate(count())
    assert rows_of(changes, at_times(0, 4), then=60) == [
        (0, 0, 1),
        (4, 4, 2),
        (10, 0, 1),
        (14, 4, 0),
    ]


def test_by_groups_the_aggregates_until_it_is_ended():
    events = [Reading(1, "a"), Reading(2, "b"), Reading(4, "a")]
    each = ALL.by("key").last(5).aggregate(total("value"))
    assert rows_of(each.by().aggregate(count()), events) == [
        (0, 1, 1, 1),
        (0, 2, 2, 2),
        (0, 4, 5, 3),
    ]
    assert contents(ALL.by("key", lambda r: r.value > 3).last(5), events) == [[1], [2], [4]]


def test_rows_that_where_drops_take_no_place_in_the_window():
    for source in (ALL.where(lambda r: r.value > 0), stream(match(Reading, value=above(0)))):
        assert contents(source.last(2), readings(1, -1, 2)) == [[1], [1, 2]]


def test_select_makes_the_row_that_later_steps_read():
    def level(reading, average) -> Level:
        return Level(reading.key, average)

    levels = ALL.by("key").last(2).aggregate(mean("value")).select(level)
    highest = levels.by("sensor").aggregate(total("average")).select(lambda level, n: n)
    assert rows_of(highest, readings(2, 4, 8)) == [(0, 2), (1, 5), (2, 11)]


def test_minutes_roll_up_into_hours():
    minutes = ALL.tumbling("1m").aggregate(count())
    hours = minutes.tumbling("1h").aggregate(collect(lambda window, n: n))
    found = rows_of(hours, at_times(0, 1, 3599, 3600), then="2h")
    assert [(time, counts) for time, _, counts in found] == [(3600, [2, 1]), (7200, [1])]


def test_once_per_holds_back_each_key_on_its_own():
    events = [*at_times(0), *at_times(1, key="b"), *at_times(9, 10, 11)]
    assert [row[0] for row in rows_of(ALL.by("key").once_per(10), events)] == [0, 1, 10]


def test_five_in_a_minute_is_found_where_counting_from_the_first_would_miss_it():
    five = ALL.by("key").within(60).aggregate(count()).having(lambda _, n: n >= 5)
    assert rows_of(five, at_times(0, 50, 55, 61, 62, 63), then=999) == [(63, 63, 5)]
    assert rows_of(five.once_per(60), at_times(0, 50, 55, 61, 62, 63, 64)) == [(63, 63, 5)]


def test_a_side_with_no_window_looks_up_the_other():
    limits = stream(Limit).unique("sensor")
    joined = ALL.join(limits, on="key", other_on="sensor").select(lambda r, limit: limit.most)
    events = [Reading(0), Limit("a", 5), Limit("b", 6), Reading(0), Limit("a", 7), Reading(0)]
    assert rows_of(joined, events) == [(0, 5), (0, 7)]


def test_a_cross_join_pairs_each_arrival_with_the_other_window():
    joined = stream(Reading, key="a").within(10).join(stream(Reading, key="b").last(2))
    events = [*at_times(0), *at_times(1, 2, 10, key="b"), *at_times(11)]
    assert rows_of(joined, events) == [(1, 0, 1), (2, 0, 2), (11, 11, 2), (11, 11, 10)]


def test_two_aggregates_of_one_source_are_compared_by_a_join():
    fast, slow = (ALL.by("key").last(n).aggregate(mean("value")) for n in (1, 3))
    pairs = fast.last(1).join(slow).select(lambda _, quick, __, steady: (quick, steady))
    assert rows_of(pairs, readings(3, 9)) == [(0, (3, 3)), (1, (9, 6))]


@pytest.mark.parametrize("window", [ALL.by("value").within(5), ALL.unique("value")])
def test_nan_as_a_key_fails_that_event_alone(window):
    harness = watching(window.aggregate(count()))
    harness.send(*readings(float("nan"), 1))
    assert seen(harness) == [(1, 1, 1)]
    assert "the key value is NaN" in harness.errors[0].cause

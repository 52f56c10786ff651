"""Each aggregate on an example, on missing values and on none; and those that users write."""

import math
import random
import statistics
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import pytest

import correlator as c
from support.streaming import Reading, at_times, readings, rows_of, seen, watching

ALL = c.stream(Reading)
WINDOWS = {
    "within": ALL.within(99),
    "last": ALL.last(99),
    "unique": ALL.unique("time"),
    "unbounded": ALL.unbounded(),
}
inf, nan = math.inf, math.nan

# The result for 4, None, 1, NaN, 4, 7; and for an empty window.
RESULTS = {
    "count of values": (c.count("value"), 4, 0),
    "count where": (c.count(where=lambda reading: reading.value == 4), 2, 0),
    "total": (c.total("value"), 16, 0),
    "mean": (c.mean("value"), 4, None),
    "weighted_mean": (c.weighted_mean("value", "time"), 53 / 11, None),
    "stddev": (c.stddev("value"), math.sqrt(6), None),
    "population": (c.stddev("value", population=True), math.sqrt(4.5), None),
    "minimum": (c.minimum("value"), 1, None),
    "maximum": (c.maximum("value"), 7, None),
    "first": (c.first("value"), 4, None),
    "last": (c.last("value"), 7, None),
    "nth": (c.nth("value", 1), 1, None),
    "nth from the newest": (c.nth("value", -3), 1, None),
    "nth beyond the end": (c.nth("value", 4), None, None),
    "distinct_count": (c.distinct_count("value"), 3, 0),
    "percentile": (c.percentile("value", 90), 6.1, None),
    "collect": (c.collect("value"), [4, 1, 4, 7], []),
}


def result(window, aggregate, *values):
    return rows_of(window.aggregate(aggregate), readings(*values))[-1][-1]


@pytest.mark.parametrize("name", RESULTS)
def test_an_aggregate_skips_none_and_nan(name):
    aggregate, expected, empty = RESULTS[name]
    for window in WINDOWS.values():
        assert result(window, aggregate, 4.0, None, 1.0, nan, 4.0, 7.0) == expected
        assert result(window, aggregate, None, nan) == empty
    emptied = rows_of(ALL.within(5).on_leave().aggregate(aggregate), at_times(4), then=9)
    assert emptied == [(9, 4, empty)]


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_a_bare_count_counts_every_item(window):
    assert result(window, c.count(), 1, None, nan) == 3


def test_one_value_has_no_sample_deviation_and_no_weight_has_no_mean():
    assert result(ALL, c.stddev("value"), 5) is None
    assert result(ALL, c.stddev("value", population=True), 5) == 0
    assert result(ALL, c.weighted_mean("value", "time"), 5) is None


@pytest.mark.parametrize("window", [ALL.within(3), ALL.last(3)], ids=["within", "last"])
@pytest.mark.parametrize("gone", [1e20, 1e300, 1e-300, inf, 10**30, Decimal("0.1"), Fraction(1, 3)])
def test_a_value_that_has_left_leaves_no_trace(window, gone):
    sums = window.aggregate(c.total("value"), c.mean("value"), c.stddev("value"))
    found = rows_of(sums, readings(0.7, gone, 0.1, 0.1, 0.1))[-1][2:]
    assert repr(found) == repr((math.fsum([0.1] * 3), 0.1, 0.0))


def test_a_long_run_does_not_drift():
    harness = watching(ALL.last(10).aggregate(c.total("value")).having(lambda r, _: r.key == "z"))
    harness.send(*readings(*[1.1 ** (n % 300) for n in range(30_000)], *[0.1] * 9))
    harness.send(Reading(0.1, "z"))
    assert seen(harness)[0][-1] == 1.0


@pytest.mark.parametrize("distinct", [3, 1000])
def test_ranks_of_a_long_run_agree_with_sorting(distinct):
    draw = random.Random(distinct).randrange
    events = [Reading(draw(distinct) + n // 50, str(draw(40))) for n in range(3000)]
    ranks = [c.minimum("value"), c.percentile("value", 50), c.maximum("value")]
    for window in (ALL.last(40), ALL.unique("key")):
        harness = watching(window.aggregate(c.collect("value"), *ranks))
        harness.send(*events)
        assert len(harness.emitted) == len(events)
        for _, _, values, *found in seen(harness):
            assert found == [min(values), statistics.median(values), max(values)]


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_ranks_of_text_and_of_decimals(window):
    assert result(window, c.maximum("value"), "b", "c", "a") == "c"
    prices = [Decimal(text) for text in ("100.00", "100.0", "12.50", "200")]
    assert repr(result(window, c.percentile("value", 50), *prices)) == "Decimal('100')"
    assert result(window, c.percentile("value", 10), *prices) == Decimal("38.75")


@pytest.mark.parametrize("odd", [None, 2**70, -0.0, True, Decimal("0.5")])
def test_a_window_of_thousands_keeps_its_values_as_they_are(odd):
    events = readings(*[odd if n % 700 == 0 else n % 9 + 1 for n in range(6000)])
    harness = watching(ALL.within(2000).aggregate(c.total("value"), c.first("value")))
    for at, save in enumerate([harness.snapshot, harness.snapshot, harness.restart] * 2):
        harness.send(*events[at * 1000 : at * 1000 + 1000])
        save()
    for time, _, total, first in seen(harness)[1999::50]:
        values = [e.value for e in events[int(time) - 1999 : int(time) + 1] if e.value is not None]
        assert (total, repr(first)) == (sum(values), repr(values[0]))


def test_infinities():
    assert result(ALL, c.total("value"), 1, inf) == result(ALL, c.mean("value"), 1, inf) == inf
    assert math.isnan(result(ALL, c.total("value"), -inf, inf))
    assert math.isnan(result(ALL, c.stddev("value"), 1, inf))
    assert result(ALL, c.total("value"), 1e308, 1e308) == inf


def test_a_total_keeps_the_class_of_its_values():
    assert repr(result(ALL, c.total("value"), 2**70, 1)) == repr(2**70 + 1)
    assert repr(result(ALL, c.total("value"), Decimal("0.1"), Decimal("0.2"))) == "Decimal('0.3')"
    assert result(ALL, c.mean("value"), Fraction(1, 3), 1) == Fraction(2, 3)


@pytest.mark.parametrize("window", ["within", "last"])
def test_ints(window):
    class Sale(c.Event):
        units: int | None

    sums = getattr(c.stream(Sale), window)(2)
    sales = [Sale(units, time=time) for time, units in enumerate([9, None, 2, 6])]
    found = rows_of(sums.aggregate(c.total("units"), c.mean("units"), c.stddev("units")), sales)
    assert repr(found[-1][2:]) == repr((8, 4.0, math.sqrt(8)))


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_a_value_that_is_no_number_fails_alone(window):
    harness = watching(window.aggregate(c.total("value"), c.maximum("value"), c.count()))
    harness.send(*readings(1, "two", 3))
    harness.restart()
    harness.advance(999)
    assert [row[2:] for row in seen(harness)] == [(1, 1, 1), (1, 1, 2), (4, 3, 3)]
    assert [each.event["value"] for each in harness.errors] == ["two", "two"]


class Commonest(c.Aggregate):
    def __init__(self, how_many=1):
        self.how_many, self.counts = how_many, Counter()

    def add(self, value):
        self.counts[value] += 1

    def remove(self, value):
        self.counts -= Counter([value])

    def value(self):
        return sorted(self.counts, key=lambda value: (-self.counts[value], value))[: self.how_many]


class Replayed(Commonest):
    replayed = True


class Smoothed(c.Aggregate):
    level = None

    def add(self, value):
        self.level = value if self.level is None else (self.level + value) / 2

    def value(self):
        return self.level


@pytest.mark.parametrize("cls", [Commonest, Replayed])
@pytest.mark.parametrize("window", [ALL.within(4), ALL.last(4)], ids=["within", "last"])
def test_a_users_aggregate(cls, window):
    assert result(window, cls.of("value", how_many=2), 1, 1, 1, 3, None, 3, 2) == [3, 2]


def test_a_users_aggregate_needs_no_remove_where_nothing_leaves():
    assert result(ALL, Smoothed.of("value"), 8, 4, 0) == 3
    closed = rows_of(ALL.tumbling(2).aggregate(Smoothed.of("value")), readings(8, 4, 0), then=9)
    assert [row[-1] for row in closed] == [6, 0]


def test_a_total_of_decimals_has_the_places_of_those_in_the_window():
    values = map(Decimal, ["0.125", "1.25", "1.25", "0.75", "7", "3"])
    rows = rows_of(ALL.last(2).aggregate(c.total("value")), readings(*values))
    assert [str(row[-1]) for row in rows] == ["0.125", "1.375", "2.50", "2.00", "7.75", "10"]

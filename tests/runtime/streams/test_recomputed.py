"""Streams agree with recomputing each window from scratch, and a restore changes no bit."""

import math
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import correlator as c
from correlator.runtime.streams import panes, queues, ranks, windows
from correlator.testing import Harness
from support.naive_windows import (
    AGGREGATES,
    ROUNDED,
    TIMED,
    Item,
    contents,
    expected_rows,
    has_closed,
    windowed,
    with_item,
)

SENSORS = Path(__file__).parents[4] / "shared/data/sensors/machine_temperature_system_failure.csv"

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
small = st.integers(1, 5)
limits = st.lists(
    st.tuples(st.just("last"), small) | st.just(("unique", "tag")),
    min_size=1,
    max_size=2,
    unique_by=lambda step: step[0],
)
timed = (
    st.tuples(st.sampled_from(["within", "tumbling", "gap"]), small)
    | st.tuples(st.just("hopping"), small, small)
).map(lambda step: [step])
by_time = timed | st.builds(lambda step, more: step + more, timed, limits)
by_count = limits | st.just([("unbounded",)])
batches = st.lists(small, min_size=1, max_size=2).map(lambda sizes: [("batch", *sizes)])
trails = small.map(lambda span: [("within", span + 2)])
BY_PLACE = ("first", "last", "second", "third last", "minimum", "maximum")
VALUES = [None, math.nan, 0, 1, 1.0, 2, -3, 0.1, 0.7, 2.5, 1e16, 1e-30, -0.0]


class Seen(c.Event):
    row: tuple


class Never(c.Event):
    key: str


@pytest.fixture(autouse=True, scope="module")
def tiny_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(panes, "CHUNK", 2)
        patch.setattr(windows, "_SPARE", 0)
        patch.setattr(queues, "BLOCK", 3)
        patch.setattr(ranks, "_SLACK", 0)
        yield


@st.composite
def inputs(draw):
    """Events with ties and late ones, and before each whether to snapshot or restart."""
    random = draw(st.randoms(use_true_random=True))
    size = draw(st.integers(1, 30))
    times = accumulate(random.choices([0, 0, 0, 1, 1, 1, 2, 3, 7], k=size))
    events = [
        Item(
            n,
            random.choice("aab"),
            random.randrange(4),
            random.choice(VALUES),
            random.randrange(4),
            time=float(max(0, time - random.choice([0, 0, 0, 0, 0, 1, 2, 4]))),
        )
        for n, time in enumerate(times)
    ]
    return events, random.choices([None, "snapshot", "restart"], [12, 4, 1], k=size + 1)


def arrivals(events, key):
    clocks = accumulate((event.time for event in events), max)
    return [(now, x) for now, x in zip(clocks, events, strict=True) if key in (None, x.key)]


def run(pattern, events, breaks, in_session=False):
    class Watcher(c.Session if in_session else c.Monitor):
        correlate_by = "key" if in_session else None

        @c.on(pattern)
        def see(self, *row):
            self.emit(Seen((self.key if in_session else None, *row)))

    whole, broken = Harness(Watcher), Harness(Watcher)
    whole.send(*events)
    for event, interruption in zip([*events, None], breaks, strict=True):
        if interruption:
            getattr(broken, interruption)()
        if event:
            broken.send(event)
    for harness in (whole, broken):
        harness.advance(12)
        assert all(each.cause.startswith("LateEvent") for each in harness.errors), harness.errors
        assert harness.open_timers == 0
    assert repr(broken.emitted) == repr(whole.emitted)
    left_out = [each.event["n"] for each in whole.errors]
    return [(seen.time, *seen.row) for seen in whole.emitted], int(whole.now), left_out


@pytest.mark.parametrize(
    "kinds", [by_time, by_count, batches, trails], ids=["time", "count", "batch", "trail"]
)
@settings(seeded, max_examples=400)
@given(data=st.data(), given_input=inputs())
def test_windows_agree_with_recomputing(kinds, data, given_input):
    steps = data.draw(kinds)
    triggers = ["on_arrival"] if kinds is trails else ["on_arrival", "on_leave", "on_close"]
    triggers = triggers[: {"within": 2, "last": 2, "unique": 2, "unbounded": 1}.get(steps[0][0])]
    trigger = data.draw(st.sampled_from(triggers[::-1]))
    choices = list(AGGREGATES)
    if steps[0][0] in TIMED and ("unique", "tag") in steps:  # there these go by arrival
        choices = [each for each in choices if each not in BY_PLACE]
    names = data.draw(st.lists(st.sampled_from(choices), min_size=2, max_size=6))
    keyed = data.draw(st.sampled_from(["by", "session", None]))
    source = c.stream(Item).by("key") if keyed == "by" else c.stream(Item)
    pattern = getattr(windowed(source, steps), trigger)()
    pattern = pattern.aggregate(*[AGGREGATES[name][0] for name in names])
    if data.draw(st.booleans()):
        pattern &= ~c.match(Never)

    rows, end, left_out = run(pattern, *given_input, in_session=keyed == "session")

    too_late = []
    for key in "ab" if keyed else [None]:
        found = [
            (time, (subject.start, subject.end) if trigger == "on_close" else subject.n, results)
            for time, session, subject, *results in rows
            if key in (None, session or subject.key)
        ]
        expected = expected_rows(steps, trigger, arrivals(given_input[0], key), end, too_late)
        if trigger == "on_leave":  # a replaced item goes before an older one that it pushes out
            found, expected = (sorted(each, key=lambda row: row[:2]) for each in (found, expected))
        assert [row[:2] for row in found] == [row[:2] for row in expected]
        for (*_, results), (*_, items) in zip(found, expected, strict=True):
            for name, result in zip(names, results, strict=True):
                wanted = AGGREGATES[name][1](items)
                if name in ROUNDED and wanted is not None:
                    assert result == pytest.approx(float(wanted), rel=1e-9, abs=0), name
                else:
                    assert repr(result) == repr(wanted), name
    assert left_out == sorted(too_late)


@settings(seeded, max_examples=300)
@given(
    left=by_time | by_count | st.just([]),
    right=by_time | by_count,
    keyed=st.booleans(),
    equal=st.booleans(),
    given_input=inputs(),
)
def test_joins_agree_with_a_nested_loop(left, right, keyed, equal, given_input):
    sides = [c.stream(Item, weight=c.below(3)), c.stream(Item, weight=c.above(1))]
    sides = [side.by("key") if keyed else side for side in sides]
    on = ("tag", "weight") if equal else ()
    rows, *_ = run(windowed(sides[0], left).join(windowed(sides[1], right), *on), *given_input)

    expected, by_key = [], {}
    for now, item in arrivals(given_input[0], None):
        lefts, rights = by_key.get(keyed and item.key, ([], []))
        closed = has_closed(left, lefts, now, item.time)
        if item.weight < 3 and not (closed if left else has_closed(right, rights, now, item.time)):
            looks_back = not left and right[0][0] in TIMED
            held = contents(right, rights, now)[0]
            expected += [(now, item, x) for x in held if not (looks_back and x.time > item.time)]
            lefts = with_item(left, lefts, now, item)
        if item.weight > 1 and not has_closed(right, rights, now, item.time):
            expected += [(now, x, item) for x in (contents(left, lefts, now)[0] if left else [])]
            rights = with_item(right, rights, now, item)
        by_key[keyed and item.key] = lefts, rights
    expected = [(now, a.n, b.n) for now, a, b in expected if not equal or a.tag == b.weight]
    assert [(now, a.n, b.n) for now, _, a, b in rows] == expected


@settings(seeded, max_examples=60)
@given(sizes=st.lists(st.integers(1, 3), min_size=2, max_size=3), given_input=inputs())
def test_a_rollup_counts_each_item_in_the_window_of_its_time(sizes, given_input):
    lengths = list(accumulate(sizes[:2] + [1] * (len(sizes) - 2), lambda a, b: a * b))
    pattern = c.stream(Item).by("key").tumbling(lengths[0]).aggregate(c.count())
    for length in lengths[1:]:
        pattern = pattern.tumbling(length).aggregate(c.total(lambda window, n: n))
    rows, end, left_out = run(pattern, *given_input)
    for key in "ab":
        own = [pair for pair in arrivals(given_input[0], key) if pair[1].n not in left_out]
        expected = expected_rows([("tumbling", lengths[-1])], "on_close", own, end)
        found = [(time, n) for time, _, window, n in rows if window.key == key]
        assert found == [(time, len(items)) for time, _, items in expected]


@pytest.mark.skipif(not SENSORS.exists(), reason="the outside data is absent")
@pytest.mark.parametrize("window", ["6h", 50])
def test_rolling_statistics_of_a_real_sensor_agree_with_pandas(window):
    import pandas

    class Reading(c.Event):
        value: float

    series = pandas.read_csv(SENSORS, index_col=0, parse_dates=True)["value"]
    series = series.sort_index(kind="stable")
    readings = c.stream(Reading).within(window) if window == "6h" else c.stream(Reading).last(50)
    found = []

    class Rolling(c.Monitor):
        @c.on(readings.aggregate(*[f("value") for f in (c.mean, c.minimum, c.maximum, c.stddev)]))
        def note(self, reading, *results):
            found.append(results)

    Harness(Rolling).send(*[Reading(v, time=t.timestamp()) for t, v in series.items()])
    expected = series.rolling(window, min_periods=1).agg(["mean", "min", "max", "std"])
    actual = pandas.DataFrame(found, index=series.index, columns=expected.columns)
    assert len(actual) > 20_000
    pandas.testing.assert_frame_equal(actual, expected, rtol=1e-7)

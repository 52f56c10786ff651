"""The values that templates compare with: numbers of two classes, sets, and those that fail."""

import enum
import re
from decimal import Decimal

import pytest

import correlator as c
from correlator import DefinitionError, Event, Monitor, every, match, on, param
from correlator.testing import Harness
from support.streaming import watching


class Side(enum.Enum):
    BUY = "buy"
    SELL = "sell"


class Fill(Event):
    exact: Decimal = Decimal("19.99")
    rough: float | None = 19.99
    side: Side = Side.BUY


class Halt(Event):
    pass


first = match(Fill)


@pytest.mark.parametrize(
    ("conditions", "fits"),
    [
        ({"exact": 19.99}, True),
        ({"exact": c.at_most(19.99)}, True),
        ({"exact": c.above(19.99)}, False),
        ({"exact": c.between(0.1, 19.99)}, True),
        ({"exact": c.one_of(5, 19.99)}, True),
        ({"exact": c.other_than(19.99)}, False),
        ({"exact": first.rough}, True),
        ({"exact": c.at_most(first.rough * 1)}, True),
        ({"exact": c.at_most(first.exact * 1.1 - 1.999 + 0.0)}, True),
        ({"exact": c.below(first.exact * 1.1 - 1.999)}, False),
        ({"rough": Decimal("19.99")}, True),
        ({"rough": c.at_least(first.exact)}, True),
        ({"rough": abs(-first.exact) + 0}, True),
    ],
)
def test_a_float_equals_the_decimal_that_is_written_alike(conditions, fits):
    harness = watching(first >> match(Fill, **conditions))
    harness.send(Fill())
    harness.restart()
    harness.send(Fill())
    assert (len(harness.emitted), harness.errors) == (fits, [])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (
            match(Fill, side=c.one_of("buy")),
            "is Side and cannot be compared with the str in one_of",
        ),
        (match(Fill, side=c.other_than(Side.BUY, "sell")), "the str in other_than()"),
        (match(Fill, rough=c.one_of(Decimal("0.1"))), "the Decimal in one_of()"),
        (match(Fill, Halt), "write match(Fill) | match(Halt)"),
        (match(Fill, lambda one, other: True), "a predicate takes one event"),
    ],
)
def test_a_template_that_would_fit_the_wrong_events_is_refused(template, message):
    class Later(Monitor):
        def on_load(self):
            self.listen(template, self.emit)

    for make in (lambda: watching(template)), (lambda: Harness(Later)):
        with pytest.raises(DefinitionError, match=rf"test_values.py:\d+: .*{re.escape(message)}"):
            make()


def test_the_duration_of_within_comes_first():
    with pytest.raises(DefinitionError, match="the duration comes first"):
        c.within(first, "5m")


def test_the_members_of_a_configured_parameter_take_the_class_of_the_defaults():
    class Desk(Monitor):
        sides = param({Side.SELL})
        limits = param({Side.SELL: Decimal(1)})

        @on(Fill, side=c.one_of(sides))
        def act(self, fill):
            self.emit(Fill(self.limits[fill.side]))

    harness = Harness(Desk, params={"sides": ["buy"], "limits": {"buy": 0.1}})
    harness.send(Fill())
    assert [fill.exact for fill in harness.emitted] == [Decimal("0.1")]
    with pytest.raises(DefinitionError, match="cannot be"):
        Harness(Desk, params={"sides": ["hold"]})


higher = match(Fill, rough=c.above(first.rough))


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    "repeated",
    [higher >> match(Halt), higher & match(Halt), c.repeat(2, higher), c.wait(0) >> higher],
)
def test_every_does_not_restart_for_ever_what_has_no_value(repeated):
    harness = watching(every(first) >> every(repeated))
    harness.send(Fill(rough=None))
    harness.advance(1)
    harness.restart()
    assert [error.cause for error in harness.errors] == [
        "ValueError: the field 'rough' cannot be compared with None"
    ]
    harness.send(Fill(rough=1), Fill(rough=3), Fill(rough=2), Halt())
    assert {row.values[0].rough for row in harness.emitted} == {1}


def test_a_timer_that_has_no_duration_holds_no_session_open():
    class Waits(c.Session):
        correlate_by = "side"
        timeout = 5

        @on(first >> every(c.wait(first.rough) >> match(Fill)))
        def act(self, *fills):
            pass

    harness = Harness(Waits)
    harness.send(Fill(rough=None))
    harness.advance(5)
    assert (harness.open_sessions, len(harness.errors)) == (0, 1)


@pytest.mark.parametrize("step", [100, 200, 1700])
def test_edges_are_exact_for_fractions_of_a_second(step):
    span, fills = f"{step}ms", c.stream(Fill)
    times = [(1772442000_007 + n * step) / 1000 for n in range(51)]

    def rows(pattern, times=times):
        harness = watching(pattern)
        harness.send(*(Fill(rough=step / 1000, time=time) for time in times))
        return harness.emitted

    assert rows(every(first) >> c.within(span, match(Fill))) == []
    assert rows(every(first) >> c.within(first.rough, match(Fill))) == []
    assert [row.time for row in rows(every(first) >> c.wait(span))] == times[1:]
    assert [row.time for row in rows(fills.within(span).on_leave())] == times[1:]
    assert len(rows(fills.once_per(span))) == len(times)
    on_boundaries = [(1772442000_000 // step + n) * step / 1000 for n in range(51)]
    for window in fills.within, fills.gap, fills.tumbling:
        found = rows(window(span).aggregate(c.count()), on_boundaries)
        assert {row.values[-1] for row in found} == {1}

"""Which events fit a template."""

import enum
import math
from datetime import date
from decimal import Decimal
from typing import Any

import pytest

from correlator import (
    Event,
    Monitor,
    Session,
    above,
    at_least,
    at_most,
    below,
    between,
    every,
    match,
    on,
    one_of,
    other_than,
    regex,
    starts_with,
)
from correlator.testing import Harness
from support.letters import A, B, Letter, Note, notes, run, watcher


class Side(enum.Enum):
    BUY = 1
    SELL = 2


NUMBERS = [1, 2, 3, 4, None, math.nan]
WORDS = ["", "ab", "abc", "ac", "b", "xab", "ab\U0010ffff", None]
DAYS = [date(2024, 1, day) for day in (1, 2, 3)]

CASES = [
    (float | None, NUMBERS, 2, [2]),
    (float | None, NUMBERS, None, [None]),
    (float | None, NUMBERS, math.nan, []),
    (float | None, NUMBERS, above(2), [3, 4]),
    (float | None, NUMBERS, at_least(2), [2, 3, 4]),
    (float | None, NUMBERS, below(2), [1]),
    (float | None, NUMBERS, at_most(2), [1, 2]),
    (float | None, NUMBERS, between(1, 3), [1, 2, 3]),
    (float | None, NUMBERS, between(3, 1), [1, 2, 3]),
    (float | None, NUMBERS, between(1, 3, include_lo=False), [2, 3]),
    (float | None, NUMBERS, between(1, 3, include_hi=False), [1, 2]),
    (float | None, NUMBERS, between(1, 3, include_lo=False, include_hi=False), [2]),
    (float | None, NUMBERS, between(-math.inf, math.inf), [1, 2, 3, 4]),
    (float | None, NUMBERS, one_of(1, 4, None), [1, 4, None]),
    (float | None, NUMBERS, one_of([1, 1, 1.0]), [1]),
    (float | None, NUMBERS, one_of(n for n in (2, 3)), [2, 3]),
    (float | None, NUMBERS, one_of(), []),
    (int | None, [1, 2, 3, None], other_than(1, 3), [2, None]),
    (Any, NUMBERS, above(2), [3, 4]),
    (Any, [[1], {"k": 1}, 1], 1, [1]),
    (str | None, WORDS, "ab", ["ab"]),
    (str | None, WORDS, one_of("ab"), ["ab"]),
    (str | None, WORDS, between("abc", "b"), ["abc", "ac", "b", "ab\U0010ffff"]),
    (str | None, WORDS, starts_with("ab"), ["ab", "abc", "ab\U0010ffff"]),
    (str | None, WORDS, starts_with(""), WORDS[:-1]),
    (str | None, WORDS, regex("ab$"), ["ab", "xab"]),
    (bool, [True, False], False, [False]),
    (Side, list(Side), Side.SELL, [Side.SELL]),
    (date, DAYS, at_least(DAYS[1]), DAYS[1:]),
    (Decimal, [Decimal("0.1"), Decimal("0.11")], above(Decimal("0.1")), [Decimal("0.11")]),
    (Decimal, [Decimal("NaN"), Decimal(2)], above(1), [Decimal(2)]),
    (int, [2**70, 2**70 + 1], above(2**70), [2**70 + 1]),
    (list[int], [[1], [1, 2]], [1, 2], [[1, 2]]),
    (tuple[int, ...], [(1, 2), (1,)], one_of([(1, 2)]), [(1, 2)]),
]


@pytest.mark.parametrize("base", [Monitor, Session])
@pytest.mark.parametrize(("annotation", "values", "condition", "fitting"), CASES)
def test_condition(base, annotation, values, condition, fitting):
    class Reading(Event):
        value: annotation
        key: int = 0

    class Filter(base):
        correlate_by = "key" if base is Session else None

        @on(Reading, value=condition)
        def fit(self, event):
            self.emit(Note(event.value))

    harness = Harness(Filter)
    harness.send(*map(Reading, values))
    assert notes(harness) == fitting


class Trade(Event):
    symbol: str
    price: float
    size: int = 1


def test_all_conditions_must_hold_and_predicates_are_tried_last():
    tried = []

    def is_odd(trade):
        tried.append(trade.size)
        return trade.size % 2

    class Filter(Monitor):
        @on(Trade, is_odd, symbol=other_than("Y"), price=above(5))
        def fit(self, trade):
            self.emit(Note(trade.size))

    harness = Harness(Filter)
    harness.send(Trade("Y", 9, 1), Trade("X", 1, 3), Trade("X", 9, 4), Trade("X", 9, 5))
    assert (notes(harness), tried) == ([5], [4, 5])


def test_one_of_on_two_fields():
    class Filter(Monitor):
        @on(Trade, symbol=one_of("X", "Y"), size=one_of(1, 2))
        def fit(self, trade):
            self.emit(Note((trade.symbol, trade.size)))

    harness = Harness(Filter)
    harness.send(Trade("X", 0, 2), Trade("Z", 0, 1), Trade("Y", 0, 3), Trade("Y", 0, 1))
    assert notes(harness) == [("X", 2), ("Y", 1)]


a = match(A)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (a.n + 1, 8),
        (10 - a.n, 3),
        (2 * a.n, 14),
        (14 / a.n, 2),
        (a.n // 2, 3),
        (a.n % 4, 3),
        (a.n**2, 49),
        (abs(-a.n + 2), 5),
        (a.n * a.n - a.time, 49),
        (one_of(a.n + 1, 60), 8),
        (between(a.n + 9, a.n + 2), 9),
    ],
    ids=range(11),
)
def test_arithmetic_on_an_earlier_match(value, expected):
    events = " ".join(f"B{n}" for n in range(60))
    assert notes(run(watcher(a >> match(B, n=value)), f"A7 {events}")) == [f"A7 B{expected}"]


def test_a_reference_reaches_into_a_field():
    class Basket(Event):
        sizes: dict[str, int]
        trade: Trade

    basket = match(Basket)

    class Finder(Monitor):
        @on(basket >> match(Trade, symbol=basket.trade.symbol, size=basket.sizes["X"]))
        def fit(self, basket, trade):
            self.emit(Note(trade.price))

    harness = Harness(Finder)
    harness.send(Basket({"X": 3}, Trade("X", 0)), Trade("X", 1), Trade("Y", 2, 3), Trade("X", 3, 3))
    assert notes(harness) == [3]


def test_a_template_takes_events_of_subclasses():
    assert notes(run(watcher(every(match(Letter, n=1))), "A1 B2 B1")) == ["A1", "B1"]


def test_a_template_does_not_take_events_of_its_base_class():
    harness = Harness(watcher(every(a)))
    harness.send(Letter(1), A(2))
    assert notes(harness) == ["A2"]


def test_on_with_overlapping_classes_runs_once_for_an_event():
    class Both(Monitor):
        @on(A, Letter, A)
        def fit(self, event):
            self.emit(Note(event.n))

    assert notes(run(Both, "A1 B2")) == [1, 2]

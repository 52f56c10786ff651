"""The engine agrees with a naive interpreter on random patterns and streams."""

import pytest
from hypothesis import HealthCheck, given, note, reject, settings
from hypothesis import strategies as st

from support.layouts import NESTED
from support.naive import TooMuchWork
from support.random_patterns import Maker, engine_firings, naive_firings, source


@st.composite
def cases(draw):
    maker = Maker(lambda options: options[draw(st.integers(0, len(options) - 1))])
    tree = maker.pattern(maker.choose([1, 2, 3, 3, 4, 4, 5, 6, 7]))
    if maker.choose([False, True]):
        tree = maker.every(tree)
    events = maker.stream()
    points = range(len(events) + 1)
    return (
        tree,
        events,
        maker.choose(points),
        maker.choose(points),
        maker.choose([False, False, True]),
    )


@pytest.mark.parametrize("keyed", [False, True], ids=["monitor", "session"])
@settings(
    max_examples=700,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(case=cases())
def test_engine_agrees_with_the_naive_interpreter(keyed, case):
    tree, events, snapshot_at, restart_at, explain = case
    note(source(tree))
    try:
        expected = naive_firings(tree, events, keyed)
    except TooMuchWork:
        reject()
    assert engine_firings(tree, events, keyed, snapshot_at, restart_at, explain) == expected


@pytest.mark.parametrize("layout", NESTED)
@settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(case=cases(), keyed=st.booleans())
def test_nested_fields_give_what_flat_ones_do(layout, case, keyed):
    tree, events, *options = case
    note(source(tree))
    try:
        expected = naive_firings(tree, events, keyed)
    except TooMuchWork:
        reject()
    assert engine_firings(tree, events, keyed, *options, NESTED[layout]) == expected

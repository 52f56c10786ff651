"""The index finds what a scan of all templates would, with logarithmic work."""

import random
import sys

import pytest

from correlator import (
    Event,
    Monitor,
    above,
    between,
    every,
    match,
    on,
)
from correlator.testing import Harness
from support.letters import Note, notes
from support.ranges import SHAPES, Change, Filters, Point, random_point


class Box(Event):
    lo: float
    hi: float


@pytest.mark.parametrize("shape", SHAPES)
def test_the_index_agrees_with_a_scan_as_listeners_come_and_go(shape):
    rng, harness = random.Random(shape), Harness(Filters)
    live, made, hits = {}, 0, 0
    rounds = [(1500, 0), (3, 0.1), (40, 0.5), (200, 0), (0, 0.9), (20, 0.2), (300, 0.3), (9, 1)]
    for turn, (added, dropped) in enumerate(rounds):
        change = dict.fromkeys(rng.sample(sorted(live), int(len(live) * dropped)))
        for number in change:
            del live[number]
        for number in range(made, made + added):
            live[number] = {field: make(rng) for field, make in SHAPES[shape].items()}
            change[number] = {field: pair[0] for field, pair in live[number].items()}
        made += added
        harness.send(Change(change))
        if turn == 5:
            harness.restart()
        for point in [random_point(rng) for _ in range(25)]:
            harness.emitted.clear()
            harness.send(point)
            assert notes(harness) == [
                number
                for number, tests in live.items()
                if all(
                    (value := getattr(point, field)) is not None and test(value)
                    for field, (_, test) in tests.items()
                )
            ]
            hits += len(harness.emitted)
    assert hits > 100


class Ranges(Monitor):
    box = match(Box)

    @on(every(box) >> match(Point, x=between(box.lo, box.hi)))
    def hit(self, box, point):
        self.emit(Note(box))


def test_waiting_partial_matches_agree_with_a_scan():
    rng, harness = random.Random(1), Harness(Ranges)
    waiting, expected, events = [], [], []
    for _ in range(4000):
        x = rng.uniform(0, 1000)
        if rng.random() < 0.8:
            waiting.append(Box(x, x + rng.choice([0.1, 1, 1, 20, 300]), time=0))
            events.append(waiting[-1])
        else:
            expected += [box for box in waiting if box.lo <= x <= box.hi]
            waiting = [box for box in waiting if not box.lo <= x <= box.hi]
            events.append(Point(x))
    harness.send(*events)
    assert notes(harness) == expected


def lines_run(harness, events):
    """The lines of Python that the events take: a measure of work that no clock disturbs."""
    count, previous = 0, sys.gettrace()

    def trace(frame, kind, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        harness.send(*events)
    finally:
        sys.settrace(previous)
    return count


def cell(n, size):
    row, column = divmod(n, int(size**0.5))
    return {"x": between(row, row + 0.9), "y": between(column, column + 0.9)}


def on_grid(rng, size):
    return Point(rng.uniform(0, size**0.5), rng.uniform(0, size**0.5))


def on_line(rng, size):
    return Point(rng.uniform(0, size), rng.uniform(0, size), rng.randrange(size))


def mixed_width(n, size):
    """Widths of every scale, but a point still fits only a few."""
    return {"x": between(n, n + (0.5 if n % 64 else (n & -n or size) / 8))}


LAYOUTS = {
    "equality": (lambda n, size: {"z": n}, on_line),
    "one range": (lambda n, size: {"x": between(n, n + 1.5)}, on_line),
    "mixed widths": (mixed_width, on_line),
    "grid": (cell, on_grid),
    "only the second field selects": (
        lambda n, size: {"x": between(-n, size + n), "y": between(n, n + 1)},
        on_line,
    ),
    "a ray and a range": (lambda n, size: {"x": above(-n), "y": between(n, n + 1)}, on_line),
}
SMALL, LARGE = 256, 16384


@pytest.mark.parametrize("layout", LAYOUTS)
def test_64_times_the_templates_take_at_most_3_times_the_work(layout):
    conditions, point = LAYOUTS[layout]

    def work(size):
        rng, harness = random.Random(size), Harness(Filters)
        numbers = rng.sample(range(size), size)
        harness.send(Change({n: conditions(n, size) for n in numbers}), point(rng, size))
        look_ups = lines_run(harness, [point(rng, size) for _ in range(200)])
        churn = []
        for n in numbers[:200]:
            churn += [Change({n: None}), Change({n: conditions(n, size)}), point(rng, size)]
        with_churn = lines_run(harness, churn)
        assert len(notes(harness)) > 200
        return look_ups, with_churn

    small, large = work(SMALL), work(LARGE)
    assert large[0] < 3 * small[0]
    assert large[1] < 3 * small[1]


def test_waiting_partial_matches_are_not_scanned():
    def work(size):
        harness = Harness(Ranges)
        harness.send(*(Box(n, n + 0.5) for n in range(size)), Point(0.75))  # builds the index
        lines = lines_run(harness, [Point(n + 0.25) for n in range(0, size, size // 128)])
        assert len(notes(harness)) == 128
        return lines

    assert work(LARGE) < 3 * work(SMALL)

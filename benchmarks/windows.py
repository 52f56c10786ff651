"""The cost of an event in a small window and a large one, for each aggregate and for joins."""

import argparse
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

from measuring import report

import correlator as c
from correlator.testing import Harness

SMALL, LARGE = 100, 100_000


class Item(c.Event):
    n: int
    slot: int
    value: float


class Probe(c.Event):
    slot: int


# Each aggregate, and what it must give for a window's values.
AGGREGATES: dict[str, tuple[Any, Callable[[list[float]], float]]] = {
    "count": (c.count(), len),
    "total": (c.total("value"), math.fsum),
    "mean": (c.mean("value"), statistics.fmean),
    "weighted_mean": (c.weighted_mean("value", "value"), lambda v: statistics.fmean(v, v)),
    "stddev": (c.stddev("value"), statistics.stdev),
    "minimum": (c.minimum("value"), min),
    "maximum": (c.maximum("value"), max),
    "first": (c.first("value"), lambda values: values[0]),
    "last": (c.last("value"), lambda values: values[-1]),
    "nth": (c.nth("value", 50), lambda values: values[50]),
    "distinct_count": (c.distinct_count("value"), lambda values: len(set(values))),
    "percentile": (c.percentile("value", 50), statistics.median),
}
WINDOWS: dict[str, Callable[[int], c.Stream]] = {
    "within": c.stream(Item).within,
    "last": c.stream(Item).last,
    "unique": lambda size: c.stream(Item).unique("slot"),
}


def items(slots: int) -> Iterator[Item]:
    """One a second, so that each kind of window holds the newest `slots` of them."""
    draw = random.Random(1).uniform
    return (Item(n, n % slots, round(draw(1, 1000), 3), time=float(n)) for n in count())


class Trial:
    """One stream, whose rows are counted."""

    def __init__(self, pattern: c.Stream) -> None:
        self.rows, self.row = 0, ()

        class Watcher(c.Monitor):
            @c.on(pattern)
            def see(_, *row: Any) -> None:
                self.rows, self.row = self.rows + 1, row

        self.harness = Harness(Watcher)

    def cost(self, events: list[Any]) -> float:
        """Microseconds of CPU for each event, in the best of five stretches."""
        costs, step = [], len(events) // 5
        for at in range(0, len(events), step):
            start = time.process_time()
            self.harness.send(*events[at : at + step])
            costs.append((time.process_time() - start) / step * 1e6)
        return min(costs)

    def expect(self, found: float, expected: float) -> None:
        if self.harness.errors or not math.isclose(found, expected):
            sys.exit(f"expected {expected}, got {found}; errors: {self.harness.errors[:1]}")


def aggregate_cost(window: str, name: str, size: int, events: list[Item]) -> float:
    aggregate, recompute = AGGREGATES[name]
    trial = Trial(WINDOWS[window](size).aggregate(aggregate))
    trial.harness.send(*events[:size])
    cost = trial.cost(events[size:])
    trial.expect(trial.row[1], recompute([item.value for item in events[-size:]]))
    return cost


def join_cost(size: int, matches: int, probes: int) -> float:
    slots = size // matches
    trial = Trial(c.stream(Item).last(size).join(c.stream(Probe).last(size), on="slot"))
    trial.harness.send(*islice(items(slots), size))
    draw = random.Random(2).randrange
    cost = trial.cost([Probe(draw(slots), time=float(size)) for _ in range(probes)])
    trial.expect(trial.rows, probes * matches)
    return cost


def compare(label: str, small: float, large: float) -> None:
    report(f"{label}: {small:.2f} and {large:.2f} µs an event", large / small, "x", at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", nargs="+", choices=WINDOWS, default=WINDOWS)
    parser.add_argument("--thousands", type=int, default=50, help="of events, in each timing")
    arguments = parser.parse_args()
    timed = arguments.thousands * 1000
    print(f"With {SMALL:,} items in the window, and with {LARGE:,}")
    inputs = {size: list(islice(items(size), size + timed)) for size in (SMALL, LARGE)}
    for window in arguments.windows:
        for name in AGGREGATES:
            costs = (aggregate_cost(window, name, *each) for each in inputs.items())
            compare(f"{window}, {name}", *costs)
    for matches in (1, 10, 100):
        costs = (join_cost(size, matches, timed // matches) for size in inputs)
        compare(f"join, {matches} match(es)", *costs)


if __name__ == "__main__":
    main()

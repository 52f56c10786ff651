"""RULES standing listeners of one SHAPE, over ticks. It reads a clock at each event `Lap`."""

import os
import random
import time
from collections.abc import Iterator

from correlator import Event, Monitor, above, between, every, match, on

PRICES = 10**9
SHAPES = ("an equality and two ranges", "ranges alone", "mixed widths", "churn")

Rule = tuple[str | None, int, int, int]


def rules(shape: str, count: int, seed: int = 1) -> Iterator[Rule]:
    """The symbol, price range and least volume. Whatever the count, a tick fits about one."""
    rng = random.Random(seed)
    keyed = shape == SHAPES[0]
    for number in range(count):
        width = 2 * PRICES * (100 if keyed else 1) / count
        if shape == "mixed widths":  # as much is covered by each of five classes, 1 to 10,000 wide
            scale = rng.choices(range(5), [10**-n for n in range(5)])[0]
            width *= 10**scale / 4.5
        low = rng.randrange(-int(width), PRICES)
        yield f"S{number % 100}" if keyed else None, low, low + int(width), rng.randrange(1000)


class Tick(Event):
    symbol: str
    price: int
    volume: int


class Lap(Event):
    pass


class Hit(Event):
    rule: int


class Reading(Event):
    seconds: float


class Templates(Monitor):
    def on_load(self) -> None:
        self.churns = os.environ["SHAPE"] == "churn"
        for number, rule in enumerate(rules(os.environ["SHAPE"], int(os.environ["RULES"]))):
            self.watch(number, rule)

    def watch(self, number: int, rule: Rule) -> None:
        symbol, low, high, volume = rule
        keys = {"symbol": symbol} if symbol else {}
        tick = match(Tick, **keys, price=between(low, high), volume=above(volume))
        if self.churns:
            self.listen(tick, self.renew, number, rule)
        else:
            self.listen(every(tick), self.report, number)

    def renew(self, number: int, rule: Rule, tick: Tick) -> None:
        self.report(number, tick)
        self.watch(number, rule)

    def report(self, number: int, tick: Tick) -> None:
        self.emit(Hit(number))

    @on(Lap)
    def lap(self, lap: Lap) -> None:
        self.emit(Reading(time.perf_counter()))

"""The cost per event with 100 and 100,000 waiting templates, on flat and on nested fields."""

import random
import sys
import time
from typing import Any

import msgspec
from measuring import report

from correlator import Event, Monitor, Record, between, every, match
from correlator.testing import Harness

COUNTS = (100, 100_000)
EVENTS = 40_000
PER_HOST, WIDTH = 10, 100


class Source(msgspec.Struct, frozen=True):
    ip: str
    port: int


class Flat(Event):
    ip: str
    port: int


class InStruct(Event):
    source: Source | None


class InDict(Event):
    source: dict[str, Any]


LAYOUTS = {
    "flat fields": Flat,
    "an optional struct": lambda ip, port: InStruct(Source(ip, port)),
    "a dict": lambda ip, port: InDict({"ip": ip, "port": port}),
    "a nested Record": lambda ip, port: Record("R", {"source": {"ip": ip, "port": port}}),
    "a Record from CSV": lambda ip, port: Record("R", {"source.ip": ip, "source.port": str(port)}),
}


def microseconds(make: Any, count: int) -> float:
    """Each event fits one template. The best of three rounds, in processor time."""
    kind, rng, hits = type(make("", 0)), random.Random(1), []
    ip, port = ("ip", "port") if kind is Flat else ("source.ip", "source.port")

    class Rules(Monitor):
        persistent = False

        def on_load(self) -> None:
            for rule in range(count):
                host, low = rule // PER_HOST, rule % PER_HOST * WIDTH
                wanted = {ip: f"host {host}", port: between(low, low + WIDTH - 1)}
                self.listen(every(match(kind, **wanted)), self.hit, rule)

        def hit(self, rule: int, event: Event) -> None:
            hits.append(rule)

    rules = [rng.randrange(count) for _ in range(EVENTS)]
    events = [make(f"host {rule // PER_HOST}", rule % PER_HOST * WIDTH + 1) for rule in rules]
    events = [msgspec.structs.replace(event, time=0.0) for event in events]
    harness, rounds = Harness(Rules), []
    for _ in range(3):
        start = time.process_time()
        harness.send(events)
        rounds.append(time.process_time() - start)
    if hits != rules * 3:
        sys.exit(f"wrong matches among {count} templates of {kind.__name__}")
    return min(rounds) / EVENTS * 1e6


def main() -> None:
    for name, make in LAYOUTS.items():
        few, many = costs = [microseconds(make, count) for count in COUNTS]
        for count, cost in zip(COUNTS, costs, strict=True):
            report(f"{name}: {count:,} templates", cost, "us/event")
        report(f"{name}: growth", many / few, "x")


if __name__ == "__main__":
    main()

"""Counts the window workload's ticks. At the end it says so, with the CPU time of its process."""

import os
import time
from functools import cache

from window import Tick

from correlator import Event, Monitor, Session, on


class Tally(Event):
    count: int
    process: int
    cpu: float


first_cpu = cache(time.process_time)


def tally(count: int) -> Tally:
    return Tally(count, os.getpid(), time.process_time() - first_cpu())


class Count(Session):
    correlate_by = "symbol"
    count = 0

    def on_load(self) -> None:
        first_cpu()

    @on(Tick)
    def tick(self, tick: Tick) -> None:
        self.count += 1

    def on_end(self) -> None:
        self.emit(tally(self.count))


class Relay(Monitor):
    @on(Tick)
    def relay(self, tick: Tick) -> None:
        first_cpu()
        self.send(tick, "relayed")

    def on_end(self) -> None:
        self.emit(tally(0))

"""Hands each event of the window workload to another context."""

from window import Tick

from correlator import Monitor, on


class Relay(Monitor):
    @on(Tick)
    def relay(self, tick: Tick) -> None:
        self.send(tick, "relayed")

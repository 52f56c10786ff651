"""A sliding window: prices over 2% above their symbol's mean of the last minute."""

from correlator import Event, Monitor, mean, on, stream


class Tick(Event):
    symbol: str
    price: int
    volume: int


class Spike(Event):
    symbol: str


class AboveMean(Monitor):
    @on(stream(Tick).by("symbol").within("1m").aggregate(mean("price")))
    def compare(self, tick: Tick, usual: float) -> None:
        if tick.price > 1.02 * usual:
            self.emit(Spike(tick.symbol))

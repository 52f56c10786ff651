"""Keeps the last price of each symbol, and reports a jump."""

from correlator import Event, Session, on


class Tick(Event):
    symbol: str
    price: float
    sent: float


class Jump(Event):
    sent: float


class Watch(Session):
    correlate_by = "symbol"
    last: float = 100.0

    @on(Tick)
    def tick(self, tick: Tick) -> None:
        if tick.price > 1.5 * self.last:
            self.emit(Jump(tick.sent))
        else:
            self.last = tick.price

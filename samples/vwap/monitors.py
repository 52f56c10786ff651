"""One-minute bars with their volume-weighted price, and trades far from the running one."""

from correlator import (
    Event,
    Monitor,
    Window,
    above,
    first,
    last,
    on,
    param,
    stream,
    total,
    weighted_mean,
)


class Trade(Event):
    symbol: str
    price: float
    volume: int


class Bar(Event):
    symbol: str
    start: float
    open: float
    close: float
    volume: int
    vwap: float


class Outlier(Event):
    symbol: str
    price: float
    vwap: float


class VolumeWeighted(Monitor):
    tolerance = param(0.02)

    trades = stream(Trade, volume=above(0)).by("symbol")
    vwap = weighted_mean("price", "volume")

    @on(trades.tumbling("1m").aggregate(first("price"), last("price"), total("volume"), vwap))
    def bar(self, minute: Window, opening: float, closing: float, volume: int, vwap: float) -> None:
        self.emit(Bar(minute.key, minute.start, opening, closing, volume, round(vwap, 4)))

    @on(trades.within("5m").aggregate(vwap))
    def compare(self, trade: Trade, vwap: float) -> None:
        if abs(trade.price - vwap) > self.tolerance * vwap:
            self.emit(Outlier(trade.symbol, trade.price, round(vwap, 4)))

"""One context finds price drops after news, and another turns them into alerts."""

from correlator import Event, Monitor, Session, at_most, every, match, on, param, within


class News(Event):
    symbol: str
    headline: str


class Tick(Event):
    symbol: str
    price: float


class Drop(Event):
    symbol: str
    headline: str
    before: float
    after: float


class Alert(Event):
    symbol: str
    text: str


class PriceDrop(Monitor):
    """News, then within five minutes a fall from the first price after it."""

    fall = param(0.05)

    news = match(News)
    base = match(Tick, symbol=news.symbol)
    drop = match(Tick, symbol=news.symbol, price=at_most(base.price * (1 - fall)))

    @on(every(news) >> within("5m", base >> drop))
    def found(self, news: News, base: Tick, drop: Tick) -> None:
        self.send(Drop(news.symbol, news.headline, base.price, drop.price), "drops")


class Desk(Session):
    """Words each drop, and counts those of a symbol until it has had none for an hour."""

    correlate_by = "symbol"
    timeout = "1h"
    drops: int = 0

    @on(Drop)
    def alert(self, drop: Drop) -> None:
        self.drops += 1
        text = f"fell {1 - drop.after / drop.before:.1%} after '{drop.headline}'"
        self.emit(Alert(drop.symbol, text if self.drops == 1 else f"{text} (drop {self.drops})"))

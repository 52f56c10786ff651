"""A timed sequence: a price falls by 5% within five minutes of news."""

from correlator import Event, Monitor, at_most, every, match, on, within


class News(Event):
    symbol: str


class Tick(Event):
    symbol: str
    price: int


class Alert(Event):
    symbol: str
    news_time: float
    base: int
    price: int


class FallAfterNews(Monitor):
    news = match(News)
    first = match(Tick, symbol=news.symbol)
    fallen = match(Tick, symbol=news.symbol, price=at_most(first.price * 0.95))

    @on(every(news) >> within(300, first >> fallen))
    def report(self, news: News, first: Tick, fallen: Tick) -> None:
        self.emit(Alert(news.symbol, news.time, first.price, fallen.price))

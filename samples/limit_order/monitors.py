"""Buy a stock once its price is down to a limit, and give up after some time."""

from correlator import Event, Scenario, State, at_most, match, output, param, transition


class Tick(Event):
    symbol: str
    price: float


class Fill(Event):
    order: str
    quantity: int


class PlaceOrder(Event):
    order: str
    symbol: str
    quantity: int
    price: float


class CancelOrder(Event):
    order: str


class LimitOrder(Scenario):
    symbol = param("")
    limit = param(0.0)
    quantity = param(100)
    patience = param("10m")

    order = output("")
    filled = output(0)

    watching = State()
    placed = State()
    done = State(final=True)
    expired = State(final=True)

    def on_load(self) -> None:
        if not self.symbol or self.limit <= 0:
            raise ValueError("a limit order needs a symbol, and a limit above zero")

    @transition(watching, placed, on=match(Tick, symbol=symbol, price=at_most(limit)))
    def place(self, tick: Tick) -> None:
        self.order = f"{self.instance}-{tick.time:.0f}"
        self.emit(PlaceOrder(self.order, self.symbol, self.quantity, self.limit))

    give_up = transition(watching, expired, after=patience)

    @transition(placed, on=match(Fill, order=order))
    def count(self, fill: Fill) -> None:
        self.filled += fill.quantity

    complete = transition(placed, done, when=lambda self: self.filled >= self.quantity)
    stall = transition(placed, expired, after="1m")

    def on_die(self) -> None:
        if self.order and self.filled < self.quantity:
            self.emit(CancelOrder(self.order))

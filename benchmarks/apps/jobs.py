"""One small monitor for each job of the matrix. Each id has an Order, and most a Payment later."""

from correlator import (
    Event,
    Monitor,
    Session,
    above,
    at_least,
    completed,
    every,
    field,
    match,
    on,
    param,
    repeat,
    unmatched,
    wait,
    within,
)


class Order(Event):
    id: str
    amount: int


class Payment(Event):
    id: str
    amount: int


class Found(Event):
    id: str


order = match(Order)
payment = match(Payment, id=order.id)


class Large(Monitor):
    @on(Order, Payment, amount=above(990))
    def large(self, event: Order | Payment) -> None:
        self.emit(Found(event.id))


class Nested(Event):
    id: str = field(name="order.id")
    amount: int = field(name="order.total.amount")
    address: str = field(name="source.ip")


class LargeNested(Monitor):
    @on(Nested, amount=above(990))
    def large(self, event: Nested) -> None:
        self.emit(Found(event.id))


class Echo(Monitor):
    @on(Order, Payment)
    def echo(self, event: Event) -> None:
        self.emit(event)


def finding(name: str, pattern: object) -> type[Monitor]:
    def found(self: Monitor, first: Order, *others: object) -> None:
        self.emit(Found(first.id))

    return type(name, (Monitor,), {"found": on(pattern)(found), "__module__": __name__})


Then = finding("Then", every(order) >> payment)
Within = finding("Within", every(order) >> within(2000, payment))
Absence = finding("Absence", every(order) >> (wait(2000) & ~payment))
Both = finding("Both", every(order) >> (payment & match(Payment, id=order.id, amount=at_least(0))))
Either = finding("Either", every(order) >> (payment | match(Order, id=order.id)))
Exactly = finding("Exactly", every(order) >> (payment ^ match(Order, id=order.id)))
Repeat = finding("Repeat", every(order) >> repeat(1, payment))
Unmatched = finding("Unmatched", every(unmatched(order)))
Completed = finding("Completed", every(completed(order)))
Timers = finding("Timers", every(order) >> wait(1_000_000))
# About 100,000 orders wait at once with no key, and each payment is tried against them.
HotKey = finding(
    "HotKey", every(order) >> within(200_000, match(Payment, amount=at_least(order.amount + 990)))
)


class InSession(Session):
    correlate_by = "id"

    @on(match(Order) >> (wait(2000) & ~match(Payment)))
    def unpaid(self, first: Order) -> None:
        self.emit(Found(first.id))
        self.invalidate()

    @on(Payment)
    def paid(self, payment: Payment) -> None:
        self.invalidate()


class OneOfMany(Monitor):
    amount = param(0)

    @on(Order, amount=amount)
    def found(self, first: Order) -> None:
        self.emit(Found(first.id))

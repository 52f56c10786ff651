"""Orders that are neither paid nor canceled within an hour."""

from correlator import Event, Monitor, every, match, on, param, wait


class Order(Event):
    id: str
    amount: float


class Payment(Event):
    id: str


class Cancellation(Event):
    id: str


class Unpaid(Event):
    id: str
    amount: float


class PaymentDeadline(Monitor):
    deadline = param("1h")

    order = match(Order)
    payment = match(Payment, id=order.id)
    cancellation = match(Cancellation, id=order.id)

    @on(every(order) >> (wait(deadline) & ~payment & ~cancellation))
    def unpaid(self, order: Order) -> None:
        self.emit(Unpaid(order.id, order.amount))

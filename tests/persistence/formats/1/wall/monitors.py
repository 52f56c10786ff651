from correlator import Event, Monitor, every, match, on, wait


class Order(Event):
    id: str


class Payment(Event):
    id: str


class Note(Event):
    what: str
    id: str


class Deadline(Monitor):
    order = match(Order)

    @on(Order, Payment)
    def seen(self, event):
        self.emit(Note(type(event).__name__.lower(), event.id))

    @on(every(order) >> (wait("1h") & ~match(Payment, id=order.id)))
    def unpaid(self, order):
        self.emit(Note("unpaid", order.id))

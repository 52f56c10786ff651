from correlator import Event, Monitor, every, match, on, param, wait


class Order(Event):
    id: str
    units: int


class Payment(Event):
    id: str


class Note(Event):
    what: str
    id: str


class Shop(Monitor):
    label = param("ordered")
    order = match(Order)

    @on(every(order) >> (wait(10) & ~match(Payment, id=order.id)))
    def unpaid(self, order):
        self.emit(Note("unpaid", order.id))

    @on(Order)
    def ordered(self, order):
        self.publish("share", 1 / order.units)
        self.emit(Note(self.label, order.id))

from correlator import Event, Monitor, on


class Order(Event):
    id: int


class Counted(Event):
    id: int
    count: int


class Counter(Monitor):
    count: int = 0

    @on(Order)
    def ordered(self, order):
        self.count += 1
        self.emit(Counted(order.id, self.count))

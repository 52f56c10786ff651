"""An app with one of everything that can be looked at."""

from .running import write

MONITORS = """
from correlator import *

class Order(Event):
    id: int
    amount: float
    note: str = ""

class Paid(Event):
    id: int

class Noted(Event):
    note: str

class Settled(Event):
    id: int

class Orders(Session):
    correlate_by = "id"
    note: str = ""

    @on(Order, amount=above(0))
    def take(self, order):
        self.note = order.note
        self.store.table("notes").put(f"order {order.id}", order.note)
        self.emit(Noted(order.note), "notes")

    @on(match(Order) >> match(Paid))
    def settle(self, order, paid):
        self.send(Settled(order.id), "settled")

class Till(Monitor):
    ceiling = param(100.0)

    @on(Order, amount=above(ceiling))
    def large(self, order):
        raise ValueError(f"too large: {order.note}")

    @on(stream(Order).last(2).aggregate(mean("amount")).having(lambda order, usual: usual > 10))
    def usual(self, order, usual):
        self.publish("usual", usual, note=order.note)

class Books(Monitor):
    @on(Settled)
    def book(self, settled):
        self.emit(settled)

class Watcher(Scenario):
    limit = param(10.0)
    tag = param("")
    waiting = State()
    seen = State()
    sees = transition(waiting, seen, on=match(Order, amount=above(limit)))
"""

APP = """
[contexts.shop]
monitors = ["monitors:Orders", "monitors:Till", "monitors:Watcher"]
outputs = ["settled"]

[contexts.books]
monitors = ["monitors:Books"]
inputs = ["settled"]

[memstore]

[sinks.out]
path = "out.jsonl"
"""


def write_shop(folder, more=""):
    write(folder, monitors_py=MONITORS, app_toml=APP + more)


def order(number, amount=5.0, note="", **more):
    return {"type": "Order", "id": number, "amount": amount, "note": note, **more}

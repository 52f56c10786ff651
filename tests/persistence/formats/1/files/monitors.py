"""Monitors that hold every kind of state, and show all of it in what they emit.

Each row of the store has one writer, or is only added to, so no run can differ by a race.
"""

from correlator import (
    Event,
    Monitor,
    Plugin,
    Session,
    above,
    count,
    every,
    match,
    maximum,
    on,
    param,
    repeat,
    stream,
    total,
    wait,
    within,
)


class Placed(Event):
    id: str
    customer: str
    amount: int


class Instalment(Event):
    id: str
    amount: int


class Shipped(Event):
    id: str


class Withdrawn(Event):
    id: str


class Settled(Event):
    id: str
    customer: str
    amount: int


class Queried(Event):
    id: str
    customer: str
    amount: int


class Remark(Event):
    customer: str
    amount: int


class Rated(Event):
    id: str
    rating: int


class Seen(Event):
    what: str
    key: str
    values: list[int]


class _Speaks:
    def say(self, what, *values):
        self.emit(Seen(what, getattr(self, "key", ""), list(values)))


class Purchase(_Speaks, Session):
    correlate_by = "id"
    timeout = 40
    customer: str = "nobody"
    paid: list[int] = []
    reminder = None
    settles_at_end = param(True)

    placed, instalment = match(Placed), match(Instalment)

    @on(Placed)
    def place(self, event):
        self.customer = event.customer
        self.store.table("open").put(self.key, event.amount, ttl=60)
        self.reminder = self.listen(wait(7) & ~match(Shipped), self.remind, self.paid)

    def remind(self, paid):
        self.say("reminder", *paid)
        if len(paid) == 1:
            self.listen(repeat(2, match(Instalment)), self.catch_up, len(paid))

    def catch_up(self, before, instalments):
        self.say("caught up", before, *(each.amount for each in instalments))

    @on(Instalment)
    def pay(self, event):
        self.paid.append(event.amount)
        self.store.table("sums").mutate("paid", lambda paid: paid + event.amount, default=0)
        if event.amount > 90 and self.reminder:
            self.reminder.quit()
        if event.amount == 13:
            raise ValueError("an unlucky amount")

    @on(every(placed) >> within(25, instalment >> match(Shipped)))
    def prompt(self, placed, instalment, shipped):
        self.say("prompt", placed.amount, instalment.amount)
        self.send(Settled(self.key, placed.customer, placed.amount), "settled")

    @on(every(placed) >> (wait(55) & ~match(Shipped)))
    def overdue(self, placed):
        self.say("overdue", placed.amount, self.store.table("open").get(self.key, -1))

    @on(stream(Instalment).within(12).aggregate(total("amount"), count()))
    def burst(self, event, amount, number):
        self.say("burst", amount, number)

    @on(Queried)
    def answer(self, event):
        self.say("queried", event.amount, *self.paid)
        if event.amount > 20:
            self.send(Settled(self.key, event.customer, event.amount // 2), "settled")

    @on(Withdrawn)
    def withdraw(self, event):
        self.store.table("open").discard(self.key)
        self.invalidate()

    def on_timeout(self):
        self.send(Settled(self.key, self.customer, sum(self.paid)), "settled")

    def on_die(self):
        self.say("over", *self.paid)

    def on_end(self):
        if self.settles_at_end:
            self.send(Settled(self.key, self.customer, len(self.paid)), "settled")


class Tally(_Speaks, Session):
    """With no timer and no listener of its own, it takes the runtime's shortest paths."""

    correlate_by = "id"
    events: int = 0

    @on(Placed, Instalment)
    def note(self, event):
        self.events += 1

    @on(Shipped)
    def close(self, event):
        self.say("tally", self.events)
        self.invalidate()

    def on_end(self):
        self.say("unshipped", self.events)


class Auditor(Monitor):
    """No session, yet all that it holds belongs to one key or another."""

    placed = match(Placed)
    paid = match(Instalment, id=placed.id)

    def on_load(self):
        self.least = 60
        large = match(Instalment, amount=above(self.least))
        self.listen(every(large) >> within(30, match(Shipped, id=large.id)), self.both)

    @on(every(placed) >> (wait(20) & ~paid))
    def unpaid(self, placed):
        self.note("unpaid", placed)
        self.listen(within(40, match(Instalment, id=placed.id)), self.note, "paid late")

    @on(every(placed) >> within(30, paid & match(Shipped, id=placed.id)))
    def done(self, placed, paid, shipped):
        self.note("done", paid)

    @on(stream(Instalment).by("id").within(15).aggregate(count()))
    def often(self, event, number):
        self.note(f"{number} lately", event)

    @on(Withdrawn)
    def withdrawn(self, event):
        self.listen(wait(9), self.note, "withdrawn", event)
        self.spawn(self.watch, event.id)

    def watch(self, id):
        self.listen(within(50, every(match(Placed, id=id))), self.note, "placed again")

    def both(self, instalment, shipped):
        self.note("large", instalment)

    def note(self, what, event):
        self.emit(Seen(what, event.id, [self.least, getattr(event, "amount", 0)]))


class Account(_Speaks, Session):
    correlate_by = "customer"
    timeout = 70
    balance: int = 0

    @on(Settled)
    def book(self, event):
        self.balance += event.amount
        booked = self.store.table("booked").mutate(self.key, lambda n: n + 1, default=0)
        self.say("booked", self.balance, booked)
        self.send(Remark(self.key, self.balance), "remarks")
        if event.amount % 2 == 0:
            self.send(Queried(event.id, self.key, event.amount), "queries")

    @on(every(wait(31)))
    def statement(self):
        self.say("statement", self.balance)

    @on(stream(Settled).tumbling(20).aggregate(maximum("amount"), count()))
    def period(self, window, largest, number):
        self.say("period", largest, number)

    def on_timeout(self):
        self.say("dormant", self.balance)

    def on_end(self):
        self.say("closing balance", self.balance)


class Ratings(Plugin):
    asked = 0

    def ask(self, id):
        self.asked += 1
        self.host.submit(Rated, id, self.asked)

    def save(self):
        return self.asked or None

    def restore(self, state):
        self.asked = state


class Desk(_Speaks, Monitor):
    """Has no key, and uses what reaches beyond its context."""

    seen: int = 0

    first = match(Settled)

    @on(Settled)
    def look(self, event):
        self.seen += 1
        (self.subscribe if self.seen % 10 < 5 else self.unsubscribe)("remarks")
        if self.seen % 3 == 0:
            self.plugin("ratings").ask(event.id)
        if self.seen % 4 == 0:
            self.spawn(self.follow, event.customer)
        if self.seen % 7 == 0:
            annex = self.create_context("annex", inputs=["settled"])
            self.spawn(self.follow, event.customer, to=annex)
        if self.seen % 11 == 0:
            self.request_snapshot()

    def follow(self, customer):
        self.listen(within(90, match(Settled, customer=customer)), self.found)

    def found(self, event):
        self.say("followed", self.seen, event.amount)

    @on(every(first) >> within(20, match(Settled, customer=first.customer)))
    def twice(self, first, second):
        self.say("twice", first.amount, second.amount)

    @on(stream(Settled).by("customer").last(3).aggregate(total("amount")))
    def recent(self, event, amount):
        self.say("recent", amount)

    @on(Remark)
    def hear(self, event):
        self.say("remark", event.amount)

    @on(Rated)
    def rated(self, event):
        self.say("rated", event.rating)

    def on_end(self):
        self.say("desk closed", self.seen)


class Porter(_Speaks, Monitor):
    persistent = False

    def on_unload(self):
        self.say("unloaded")

"""Has every operator, condition, step and aggregate part of the way through a match."""

from zlib import crc32

from monitors import Seen, Settled

import correlator as c
from correlator import every, match, on, param, stream, wait, within


class Unheard(c.Event):
    amount: int


class Spread(c.Aggregate):
    def __init__(self, start):
        self.sum = start

    def add(self, value):
        self.sum += value

    def remove(self, value):
        self.sum -= value

    def value(self):
        return self.sum


def is_odd(event):
    return event.amount % 2


def exceeds(event, limit):
    return event.amount > limit


def eighth(event):
    return event.amount / 8


def patterns(limit):
    a, odd, large = match(Settled), match(Settled, is_odd), match(Settled, amount=c.above(limit))
    never = match(Settled, amount=c.below(0))
    conditions = [
        *(c.at_least(90), c.at_most(3), c.one_of(1, 2, 3), c.other_than(a.amount, 0)),
        *(c.between(9, 20, include_lo=lo, include_hi=hi) for lo in (0, 1) for hi in (0, 1)),
        c.above((abs(-a.amount) * 2 + 1 - 3) / 2 // 1 % 50**1 + a.amount.real),
    ]
    texts = [c.starts_with(a.customer[0]), c.regex("[12]$")]
    later = [
        *(large & odd, large | wait(9), (large >> odd) ^ (odd >> large), wait(12) & ~never),
        *(~never >> large, c.at("* * * * *"), c.repeat(5, odd), c.completed(large)),
        c.unmatched(match(Unheard, amount=c.above(limit))),
        *(match(Settled, amount=each) for each in conditions),
        *(match(Settled, customer=each) for each in texts),
    ]
    return [every(a >> within(50, each)) for each in later]


def streams(limit):
    aggregates = [
        *(c.count(), c.count(where=is_odd), c.weighted_mean("amount", eighth)),
        *(c.nth("amount", 1), c.percentile("amount", 30), Spread.of("amount", start=1)),
        *(each("amount") for each in (c.total, c.mean, c.stddev, c.minimum, c.maximum)),
        *(each(eighth) for each in (c.total, c.first, c.last, c.distinct_count, c.collect)),
    ]
    rows = stream(Settled)
    windows = [
        *(rows.within(30), rows.last(9), rows.unique("customer"), rows.unbounded()),
        *(rows.tumbling(33), rows.tumbling("day", tz="Europe/Paris"), rows.hopping(40, 20)),
        *(rows.batch(7), rows.batch(7, every=3), rows.gap(4), rows.within(9).on_leave()),
        *(rows.by("customer").within(40), rows.tumbling(50).on_arrival(), rows.gap(3).on_close()),
    ]
    return [
        *(each.aggregate(*aggregates) for each in windows),
        rows.within(20).aggregate(c.total("amount")),
        rows.where(exceeds, limit).by("customer").once_per(25).select("amount"),
        rows.within(9).join(stream(Settled, is_odd).last(3), on="customer"),
    ]


class _Digesting(c.Monitor):
    """Gives out one line for each event, which any difference in what it has heard changes."""

    limit = param(60)
    heard: int = 0
    digest: int = 0

    def note(self, *row):
        self.heard += 1
        self.digest = crc32(repr(row).encode(), self.digest)

    @on(Settled)
    def tell(self, event):
        self.emit(Seen(type(self).__name__, "", [self.heard, self.digest]))


def _declaring(number, pattern):
    def action(self, *row):
        self.note(number, *row)

    action.__name__ = f"action_{number}"
    return action.__name__, on(pattern)(action)


def _all():
    return [*patterns(_Digesting.limit), *streams(_Digesting.limit)]


Declared = type("Declared", (_Digesting,), dict(map(_declaring, range(99), _all())))


class Listening(_Digesting):
    def on_load(self):
        for number, pattern in enumerate(_all()):
            self.listen(pattern, self.note, number)


class Holding(_Digesting):
    """Listens late for patterns that it has kept in an attribute."""

    def on_load(self):
        self.kept = [*patterns(_Digesting.limit), *streams(_Digesting.limit)]
        self.listen(wait(110), self.begin)

    def begin(self):
        for number, pattern in enumerate(self.kept):
            self.listen(pattern, self.note, number)


class Busy(c.Monitor):
    """Always has a new instance on its way to another context."""

    @on(Settled)
    def look(self, event):
        self.route(Unheard(event.amount))
        self.publish("amount", event.amount, customer=event.customer)

    @on(every(wait(1)))
    def tick(self):
        self.spawn(self.arrive, int(self.now), to=self.create_context("lodge"))

    def arrive(self, sent):
        self.emit(Seen("arrived", "", [sent]))


class Swing(c.Scenario):
    instances = {"small": {"limit": 20}, "large": {}}
    limit = param(70)
    swings = c.output(0)

    low = c.State()
    high = c.State()

    @c.transition(low, high, on=match(Settled, amount=c.above(limit)) >> match(Settled, is_odd))
    def rise(self, large, odd):
        self.swings += 1

    fall = c.transition(high, low, after=15)


class Uncommitted(c.Session):
    correlate_by = "id"
    isolation = "read uncommitted"
    timeout = 2
    sum: int = 0

    @on(Settled)
    def add(self, event):
        self.sum += event.amount

    def on_timeout(self):
        self.emit(Seen("uncommitted", self.key, [self.sum]))

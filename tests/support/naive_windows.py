"""Windows and aggregates worked out from scratch at every instant: the oracle for streams."""

import math
import statistics
from fractions import Fraction

import correlator as c


class Item(c.Event):
    n: int
    key: str
    tag: int
    value: float | None
    weight: int


class Product(c.Aggregate):
    """Rounds as it goes, so only its saved state gives the same bits after a restore."""

    def __init__(self):
        self.product = 1.0

    def add(self, weight):
        self.product *= weight + 0.1

    def remove(self, weight):
        self.product /= weight + 0.1

    def value(self):
        return self.product


def _exact(values):
    return sum(map(Fraction, values))


def _total(values):
    return sum(values) if all(type(each) is int for each in values) else float(_exact(values))


def _percentile(values):
    rank, ordered = (len(values) - 1) * 0.3, sorted(values)
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


def _weighted(items):
    weight = sum(item.weight for item in _present(items))
    return _exact(x.value * x.weight for x in _present(items)) / weight if weight else None


def _present(items):
    return [item for item in items if item.value is not None and not math.isnan(item.value)]


def _over(function, least=1, otherwise=None):
    def result(items):
        values = [item.value for item in _present(items)]
        return function(values) if len(values) >= least else otherwise

    return result


AGGREGATES = {
    "count": (c.count(), len),
    "present": (c.count("value"), _over(len, 0)),
    "odd": (c.count(where=lambda item: item.n % 2), lambda items: sum(x.n % 2 for x in items)),
    "total": (c.total("value"), _over(_total, 0)),
    "mean": (c.mean("value"), _over(lambda values: float(_exact(values) / len(values)))),
    "minimum": (c.minimum("value"), _over(min)),
    "maximum": (c.maximum("value"), _over(max)),
    "first": (c.first("value"), _over(lambda values: values[0])),
    "last": (c.last("value"), _over(lambda values: values[-1])),
    "second": (c.nth("value", 1), _over(lambda values: values[1], 2)),
    "third last": (c.nth("value", -3), _over(lambda values: values[-3], 3)),
    "distinct": (c.distinct_count("value"), _over(lambda values: len(set(values)), 0)),
    "collect": (c.collect("value"), _over(list, 0)),
    "stddev": (c.stddev("value"), _over(statistics.stdev, 2)),
    "population": (c.stddev("value", population=True), _over(statistics.pstdev)),
    "percentile": (c.percentile("value", 30), _over(_percentile)),
    "weighted": (c.weighted_mean("value", "weight"), _weighted),
    "product": (Product.of("weight"), lambda items: math.prod(x.weight + 0.1 for x in items)),
}
ROUNDED = {"stddev", "population", "percentile", "weighted", "product"}


def windowed(stream, steps):
    for name, *values in steps:
        options = {"every": values.pop()} if name == "batch" and len(values) > 1 else {}
        stream = getattr(stream, name)(*values, **options)
    return stream


def contents(steps, arrived, now):
    """What a window holds at `now`, of the (time, item) pairs that have arrived, and its start."""
    held, start = list(arrived), None
    for name, *values in steps:
        if name == "within":
            held = [(time, item) for time, item in held if now - time < values[0]]
        elif name in ("tumbling", "hopping"):
            start = (now // values[-1] + 1) * values[-1] - values[0]
            held = [(time, item) for time, item in held if time >= start]
        elif name == "gap":
            times = [*sorted(time for time, _ in arrived), now]
            breaks = [n for n in range(1, len(times)) if times[n] - times[n - 1] >= values[0]]
            start = min(times[max(breaks, default=0) : -1], default=None)
            held = [(time, item) for time, item in held if start is not None and time >= start]
        elif name == "last":
            held = held[-values[0] :]
        elif name == "unique":
            latest = {item.tag: item for _, item in held}
            held = [(time, item) for time, item in held if latest[item.tag] is item]
        held = [pair for pair in held if pair[1] is not None]  # one that came replaced
    return [item for _, item in held], start


TIMED = ("within", "tumbling", "hopping", "gap")


def has_closed(steps, arrived, now, time):
    """Whether a row of that time comes too late at `now`."""
    if time == now or not steps or steps[0][0] not in TIMED:
        return False
    (name, size, *_), start = steps[0], contents(steps[:1], arrived, now)[1]
    if name == "gap":
        return time + size <= (now if start is None else start)
    return now - time >= size if name == "within" else time < start


def is_replaced(steps, arrived, now, item):
    held = contents(steps, arrived, now)[0] if ("unique", "tag") in steps else []
    return steps[0][0] in TIMED and any(x.tag == item.tag and x.time > item.time for x in held)


def with_item(steps, arrived, now, item, in_order=True):
    """In a window of time, an item goes by its own time."""
    if not steps or steps[0][0] not in TIMED:
        return [*arrived, (now, item)]
    if steps[0][0] == "gap":  # a window that has closed stays so
        start = contents(steps[:1], arrived, now)[1]
        arrived = [pair for pair in arrived if start is not None and pair[0] >= start]
    more = [*arrived, (item.time, None if is_replaced(steps, arrived, now, item) else item)]
    return sorted(more, key=lambda pair: pair[0]) if in_order else more


def expected_rows(steps, trigger, arrivals, end, left_out=None):
    """(time, subject, the window's items) for one key. All times are whole seconds."""
    if steps[0][0] == "batch":
        return list(_batch_rows(steps[0][1], steps[0][-1], trigger, arrivals))
    rows, arrived = [], []
    slides = steps[0][0] in ("within", "hopping") or len(steps) > 1 or trigger == "on_leave"
    for now in range(end + 1):
        (before, start), (held, _) = (contents(steps, arrived, t) for t in (now - 0.5, now))
        if trigger == "on_close":
            periodic = steps[0][0] != "gap"
            if before and (now % steps[0][-1] == 0 if periodic else not held):
                rows.append((now, (start, now), before))
        elif trigger == "on_leave":
            rows += [(now, item.n, held) for item in before if item not in held]
        for item in [item for time, item in arrivals if time == now]:
            if has_closed(steps, arrived, now, item.time):
                left_out.append(item.n)
                continue
            enters = not is_replaced(steps, arrived, now, item)
            arrived = with_item(steps, arrived, now, item, slides)
            before, (held, start) = held, contents(steps, arrived, now)
            if steps[0][0] == "hopping" and now < start:
                continue
            if trigger == "on_arrival":
                rows.append((now, item.n, held))
            elif trigger == "on_leave" and enters:
                rows += [(now, each.n, held) for each in [*before, item] if each not in held]
    return rows


def _batch_rows(size, every, trigger, arrivals):
    held = []
    for number, (now, item) in enumerate(arrivals, 1):
        left, held = [*held, (now, item)][:-size], [*held, (now, item)][-size:]
        items = [item for _, item in held]
        if trigger == "on_arrival":
            yield now, item.n, items
        elif trigger == "on_leave":
            yield from ((now, each.n, items) for _, each in left)
        if number % every == 0:
            if trigger == "on_close":
                yield now, (held[0][0], now), items
            cut = max(0, len(held) - (size - every))
            left, held = held[:cut], held[cut:]
            if trigger == "on_leave":
                yield from ((now, each.n, [item for _, item in held]) for _, each in left)

"""Random templates on ranges, each with a plain test for it, and points to try them on."""

from correlator import (
    Event,
    Monitor,
    above,
    at_least,
    at_most,
    below,
    between,
    every,
    match,
    on,
    one_of,
    other_than,
    starts_with,
)
from support.letters import Note


class Point(Event):
    x: float | None = 0.0
    y: float = 0.0
    z: int = 0
    name: str = ""


class Change(Event):
    """Gives each number a listener for its conditions; None quits that listener."""

    templates: dict


class Filters(Monitor):
    handles: dict = {}

    @on(Change)
    def change(self, event):
        for number, conditions in event.templates.items():
            if conditions is None:
                self.handles.pop(number).quit()
            else:
                template = match(Point, **conditions)
                self.handles[number] = self.listen(every(template), self.hit, number)

    def hit(self, number, point):
        self.emit(Note(number))


def interval(rng, widths):
    """A condition and a plain test for it. Whole numbers make ties at the ends common."""
    lo = rng.randrange(200)
    hi = lo + rng.choice(widths)
    with_lo, with_hi = rng.random() < 0.7, rng.random() < 0.7
    return (
        between(lo, hi, include_lo=with_lo, include_hi=with_hi),
        lambda v: (lo < v or (with_lo and v == lo)) and (v < hi or (with_hi and v == hi)),
    )


def narrow(rng):
    return interval(rng, [0, 1, 2.5])


def mixed(rng):
    return interval(rng, [0, 1, 1, 3, 10, 60, 500])


def ray(rng):
    end = rng.randrange(200)
    return rng.choice(
        [
            (above(end), lambda v: v > end),
            (at_least(end), lambda v: v >= end),
            (below(end), lambda v: v < end),
            (at_most(end), lambda v: v <= end),
        ]
    )


def word(rng):
    return "".join(rng.choices("ab", k=rng.randrange(4)))


def equal(rng):
    value = word(rng)
    return value, lambda v: v == value


def text(rng):
    one, two = word(rng), word(rng)
    return rng.choice(
        [
            (one_of(one, two), lambda v: v in (one, two)),
            (other_than(one), lambda v: v != one),
            (starts_with(one), lambda v: v.startswith(one)),
        ]
    )


SHAPES = {
    "narrow": {"x": narrow},
    "mixed widths": {"x": mixed},
    "rays": {"x": ray},
    "two ranges": {"x": mixed, "y": mixed},
    "two rays": {"x": ray, "y": ray},
    "three ranges": {"x": mixed, "y": ray, "z": mixed},
    "equality and range": {"name": equal, "x": mixed},
    "text and range": {"name": text, "z": mixed},
}


def random_point(rng):
    x = rng.choice([None, float("nan"), float("inf")]) if rng.random() < 0.1 else rng.randrange(210)
    return Point(x, rng.randrange(420) / 2, rng.randrange(210), word(rng))

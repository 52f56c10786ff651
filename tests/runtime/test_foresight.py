"""Events that are looked up a batch at a time do just what they do one by one."""

import math
import random
from decimal import Decimal

import pytest

from correlator import (
    Event,
    Monitor,
    Record,
    Session,
    above,
    at_most,
    between,
    completed,
    every,
    match,
    on,
    param,
    unmatched,
    wait,
)
from correlator.runtime import foresight
from correlator.runtime.counts import Counts
from correlator.runtime.flat_trees import FlatTrees
from correlator.testing import Harness
from support.letters import Note, notes
from support.ranges import SHAPES, Change, Filters, Point, random_point


@pytest.fixture
def foreseen(monkeypatch):
    """The size of each batch that was looked up as one."""
    sizes, look_up = [], FlatTrees.look_up

    def noting(trees, events, fewest):
        if hits := look_up(trees, events, fewest):
            sizes.append(len(events))
        return hits

    monkeypatch.setattr(FlatTrees, "look_up", noting)
    return sizes


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(foresight, "_LEAST_CALM", 0)
    monkeypatch.setattr(foresight, "_LEAST_TEMPLATES", 20)


def both_ways(monitors, batches, restart_after=None):
    """What a run gives out, once it has proved the same in batches that are too small."""
    results = []
    for size in (10**6, 100):
        harness = Harness(*monitors)
        for number, batch in enumerate(batches):
            for start in range(0, len(batch), size):
                harness.send(*batch[start : start + size])
            if restart_after is not None and number >= restart_after:
                harness.restart() if batch is batches[-2] else harness.snapshot()
        results.append((harness.emitted, [(each.cause, each.event) for each in harness.errors]))
    assert results[0] == results[1]
    return results[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_tree_and_of_forest(shape, impatient, foreseen):
    rng, batches, made = random.Random(shape), [], 0
    for added in (300, 70, 3):
        new = range(made, made := made + added)
        rules = {n: {field: make(rng)[0] for field, make in SHAPES[shape].items()} for n in new}
        batches.append([Change(rules | dict.fromkeys(range(added, added + 3)[: made - 300]))])
        for _ in range(4):
            points = (random_point(rng) for _ in range(900 if "name" in SHAPES[shape] else 280))
            batches.append([each for each in points if each.x != math.inf])
    emitted, errors = both_ways([Filters], batches)
    assert len(emitted) > 1000 and errors == []
    assert len(foreseen) >= 3


def test_nested_values_that_are_text_or_missing(impatient, foreseen):
    class Bands(Monitor):
        def on_load(self):
            for low in range(100):
                self.listen(every(match(Record, a__n=between(low, low + 0.5))), self.note, low)

        def note(self, low, record):
            self.emit(Note(low))

    values = [7, "8", 9.25, 9.75, None, "none"] * 60
    batch = [Record("R", {"a": {"n": value}}) for value in values]
    emitted, errors = both_ways([Bands], [batch] * 3)
    assert ([note.what for note in emitted], errors) == ([7, 8, 9] * 180, [])
    assert foreseen


class Tick(Event):
    symbol: str
    price: float


class OddLot(Tick):
    pass


class Interlude(Event):
    pass


class Meddler(Monitor):
    """Now and then an action changes what later ones depend on."""

    floor = param(50.0)

    def on_load(self):
        self.handles, self.hits = {}, 0
        self.add(60)
        self.listen(every(self.template(7)), self.with_two, "two", 2)
        self.listen(every(self.template(9)) >> match(Interlude), self.in_sequence)

    @on(every(match(Tick, symbol="A", price=between(floor, floor + 5))) >> wait(0))
    def near_floor(self, tick):
        self.emit(Note(("floor", tick)))

    def template(self, low):
        return match(Tick, symbol="AB"[low % 2], price=between(float(low), low + 12.0))

    def add(self, count):
        for number in range(len(self.handles), len(self.handles) + count):
            template = every(self.template(number * 37 % 100))
            self.handles[number] = self.listen(template, self.hit, number)

    def hit(self, number, tick):
        self.hits += 1
        self.emit(Note((number, self.hits, self.now)))
        if tick.price % 1 == 0.5:
            deed = int(self.now) % 6
            if deed == 0:
                for later in range(number + 1, len(self.handles), 2):
                    self.handles[later].quit()
            elif deed == 1:
                self.add(20)
            elif deed == 2:
                self.floor = tick.price - 1
            elif deed == 3:
                self.route(Tick(tick.symbol, tick.price + 0.25))
            elif deed == 4:
                self.listen(wait(30), self.quit_one, number)
            else:
                raise ValueError(number)

    def quit_one(self, number):
        self.handles[number].quit()

    def with_two(self, word, number, tick):
        self.emit(Note((word, tick)))

    def in_sequence(self, tick, other):
        self.emit(Note(("then", tick)))


class Onlooker(Monitor):
    @on(every(match(Tick, price=above(80))))
    def high(self, tick):
        self.emit(Note("high"))

    @on(every(match(Tick, lambda tick: tick.price % 7 == 0, price=at_most(30))))
    def low(self, tick):
        self.emit(Note("low"))

    @on(every(completed(match(Tick, price=above(90)))))
    def done(self, tick):
        self.emit(Note("done"))


class Leftovers(Monitor):
    @on(every(unmatched(match(Tick))))
    def left(self, tick):
        self.emit(Note("left"))


class BySymbol(Session):
    correlate_by = "symbol"

    @on(Tick, price=at_most(20))
    def cheap(self, tick):
        self.emit(Note(("session", self.key)))


def market(rng, batches):
    def event(time):
        if rng.random() < 0.03:
            return Interlude(time=time)
        price = rng.randrange(120) + 0.5 * (rng.random() < 0.001)
        return rng.choice([Tick, OddLot])(rng.choice("AAABBBC"), price, time=time)

    return [[event(700 * n + each) for each in range(700)] for n in range(batches)]


@pytest.mark.parametrize(
    "monitors",
    [[Meddler], [Onlooker, Meddler], [Meddler, Onlooker, Leftovers], [BySymbol, Meddler]],
    ids=lambda monitors: "+".join(each.__name__ for each in monitors),
)
@pytest.mark.parametrize("seed", range(2))
def test_actions_and_timers_may_change_the_index_in_mid_batch(monitors, seed, impatient, foreseen):
    emitted, _ = both_ways(monitors, market(random.Random(seed), 14), seed * 10 or None)
    assert len(emitted) > 5000
    assert len(foreseen) >= 6


class Edges(Monitor):
    def on_load(self):
        for n in range(30):
            self.listen(every(match(Tick, symbol="A", price=above(n / 10))), self.hit, n)
            self.listen(every(match(Tick, symbol="A", price=above(2.0**53 + n))), self.hit, -n)

    def hit(self, number, tick):
        self.emit(Note(number))


@pytest.mark.parametrize(
    "strange",
    [
        Tick("A", 2**53 + 1),
        Tick("A", 10**400),
        Tick("A", math.inf),
        Tick("A", math.nan),
        Tick("A", Decimal("0.3")),
        Tick("A", True),
        Tick("A", "1.5"),
        Tick("A", None),
        Tick(["A"], 1.0),
    ],
    ids=lambda tick: repr(tick)[:40],
)
@pytest.mark.parametrize("usual", [1, 0.15])
def test_a_value_that_no_float_holds(strange, usual, impatient, foreseen):
    plain = [Tick("A", usual)] * 300
    emitted, _ = both_ways([Edges], [plain, plain, [*plain, strange, *plain], plain])
    assert len(emitted) >= 3000
    assert foreseen


def test_an_event_that_fails_before_its_turn_leaves_no_hits_for_the_next(impatient, foreseen):
    class Named(Event):
        symbol: str
        price: float
        name: str

    class Two(Monitor):
        def on_load(self):
            self.listen(every(match(Named, name="x")), self.hit, "x")
            for n in range(30):
                self.listen(every(match(Named, price=between(n, n))), self.hit, n)

        def hit(self, number, event):
            self.emit(Note(number))

    plain = [Named("A", n % 30, "y") for n in range(300)]
    _, errors = both_ways([Two], [plain, plain, [*plain, Named("A", 7, []), *plain]])
    assert len(errors) == 1
    assert foreseen[-1] == 601


def test_it_begins_once_a_large_table_has_been_calm_and_again_after_a_change(foreseen):
    harness = Harness(Filters)
    harness.send(Change({n: {"z": between(n, n)} for n in range(1000)}))
    points = [Point(z=n % 1000) for n in range(30_000)]
    harness.send(*points)
    assert foreseen == []
    harness.send(*points, *points)
    assert sum(foreseen) > 20_000
    assert notes(harness) == [point.z for point in points] * 3
    foreseen.clear()
    harness.send(Change({5: None}), *points)
    assert sum(foreseen) <= foresight.LONGEST
    harness.send(*points, *points)
    assert sum(foreseen) > 20_000
    assert notes(harness).count(5) == 90


def test_very_many_hits_are_not_held_all_at_once(impatient, foreseen):
    class Counting(Filters):
        count = 0

        def hit(self, number, point):
            Counting.count += 1

    harness = Harness(Counting)
    harness.send(Change({n: {"z": above(-n)} for n in range(1, 1001)}), Point())
    harness.send(*[Point()] * 1100)
    assert Counting.count == 1101 * 1000
    assert foreseen == []


def test_a_listener_that_an_earlier_one_quits_misses_that_very_event(impatient, foreseen):
    class Quitter(Monitor):
        def on_load(self):
            template = every(match(Tick, price=above(0)))
            self.handles = [self.listen(template, self.hit, n) for n in range(30)]

        def hit(self, number, tick):
            self.emit(Note(number))
            if tick.symbol == "quit" and number == 27:
                self.handles[28].quit()

    plain = [Tick("A", 1)] * 300
    emitted, _ = both_ways([Quitter], [plain, plain, [*plain, Tick("quit", 1)]])
    assert [note.what for note in emitted[-3:]] == [26, 27, 29]
    assert foreseen[-1] == 301


def test_a_session_that_opens_may_change_what_its_first_event_fits(impatient, foreseen):
    class Floors(Monitor):
        floor = param(0.0)

        def on_load(self):
            Opener.floors = self
            for n in range(30):
                self.listen(every(match(Tick, price=above(Floors.floor + n))), self.hit, n)

        def hit(self, number, tick):
            self.emit(Note((tick.symbol, number)))

    class Opener(Session):
        correlate_by = "symbol"

        def on_load(self):
            if self.key == "B":
                self.floors.floor = 1.0

        @on(Tick)
        def tick(self, tick):
            pass

    plain = [Tick("A", 2)] * 300
    emitted, _ = both_ways([Floors, Opener], [plain, plain, [*plain, Tick("B", 2)]])
    assert [note.what for note in emitted[-2:]] == [("A", 1), ("B", 0)]
    assert foreseen[-1] == 301


def test_events_and_matches_are_counted(impatient, foreseen):
    harness = Harness(Filters)
    [host] = harness._links.hosts.values()
    counts = host.context.counts = Counts()
    for listener in next(iter(host.context.groups.values())).original._engine_listeners:
        listener.meter = counts.of_action(listener.owner._engine_group, len, listener.plan)
    host.context.dispatchers.clear()
    harness.send(Change({n: {"z": between(n, n + 1)} for n in range(30)}))
    for _ in range(3):
        harness.send(*(Point(z=n % 40) for n in range(400)))
    [meters] = counts.groups.values()
    assert foreseen == [400, 400]
    assert counts.events[Point].count == 1200
    assert meters.actions[Filters.hit.__code__].count == len(notes(harness)) == 1800

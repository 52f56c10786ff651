"""A monitor's state, listeners, calls and hooks."""

import msgspec
import pytest

from correlator import Event, Metric, Monitor, at_most, every, field, match, on, wait, within
from correlator.testing import Harness
from support.letters import A, B, C, D, Note, label, notes, run, stream, timed_notes


class News(Event):
    symbol: str


class Tick(Event):
    symbol: str
    price: float


def test_news_then_a_price_drop():
    class PriceDrop(Monitor):
        news = match(News)
        base = match(Tick, symbol=news.symbol)
        drop = match(Tick, symbol=news.symbol, price=at_most(base.price * 0.95))

        @on(every(news) >> within("5m", base >> drop))
        def alert(self, news: News, base: Tick, drop: Tick) -> None:
            self.emit(Note((news.symbol, drop.price)))

    harness = Harness(PriceDrop)
    harness.send(News("X", time=0), News("Y"), Tick("X", 100, time=1), Tick("Y", 100))
    harness.send(Tick("X", 96, time=2), Tick("X", 95, time=3), Tick("Y", 50, time=300))
    assert timed_notes(harness) == [(("X", 95), 3)]


def test_an_event_is_frozen_and_its_time_is_given_by_keyword():
    with pytest.raises(AttributeError):
        News("X").symbol = "Y"
    with pytest.raises(TypeError):
        News("X", 1.5)


def test_wire_names():
    class Trade(Event, tag="com.acme.Trade"):
        case: str = field(name="case:concept:name")

    class Block(Trade):
        pass

    events = [News("X", time=1.5), Trade("c", time=1), Block("c", time=1)]
    assert msgspec.to_builtins(events) == [
        {"type": "News", "time": 1.5, "symbol": "X"},
        {"type": "com.acme.Trade", "time": 1, "case:concept:name": "c"},
        {"type": "Block", "time": 1, "case:concept:name": "c"},
    ]


def test_mutable_defaults_are_copied_for_each_instance():
    class Collector(Monitor):
        flat: list[int] = []
        nested: dict[str, list[int]] = {"seen": []}

        @on(A)
        def collect(self, event):
            self.flat.append(event.n)
            self.nested["seen"].append(event.n)
            self.emit(Note((self.flat, self.nested)))

    run(Collector, "A1")
    assert notes(run(Collector, "A2")) == [([2], {"seen": [2]})]


def test_forms_of_on():
    class Forms(Monitor):
        @on(match(A))
        def once(self, event):
            self.emit(Note(f"once {label(event)}"))

        @on(B, C)
        def either(self, event):
            self.emit(Note(label(event)))

        @on(D, n=1)
        @on(D, n=2)
        def stacked(self, event):
            self.emit(Note(label(event)))

    assert notes(run(Forms, "A1 A2 C1 B1 C2 D2 D3 D1")) == ["once A1", "C1", "B1", "C2", "D2", "D1"]


def test_a_subclass_inherits_overrides_and_removes_listeners():
    class Base(Monitor):
        word: str = "base"

        @on(A)
        def kept(self, event):
            self.emit(Note(f"{self.word} kept"))

        @on(B)
        def new_body(self, event):
            self.emit(Note("old body"))

        @on(C)
        def new_pattern(self, event):
            self.emit(Note("old pattern"))

        @on(A)
        def removed(self, event):
            self.emit(Note("removed"))

    class Derived(Base):
        word = "derived"
        removed = None

        def new_body(self, event):
            self.emit(Note("new body"))

        @on(D)
        def new_pattern(self, event):
            self.emit(Note("new pattern"))

    assert notes(run(Derived, "A B C D")) == ["derived kept", "new body", "new pattern"]
    assert notes(run(Base, "A B C D")) == ["base kept", "removed", "old body", "old pattern"]


def test_listen_passes_its_arguments_before_the_events():
    class Maker(Monitor):
        @on(A)
        def make(self, event):
            self.listen(match(B, n=event.n) >> match(C), self.fire, "x", event)

        def fire(self, word, *events):
            self.emit(Note([word, *map(label, events)]))

    assert notes(run(Maker, "A1 A2 B2 C1 B2 C2")) == [["x", "A2", "B2", "C1"]]


def test_a_listener_that_was_quit_does_not_run_even_for_the_current_event():
    class Quitter(Monitor):
        @on(A, n=2)
        def stop(self, event):
            self.handle.quit()
            self.handle.quit()

        def on_load(self):
            self.handle = self.listen(every(match(A) | wait(5)), self.fire)

        def fire(self, event):
            self.emit(Note(label(event)))

    harness = run(Quitter, "A1 A2 A3")
    assert (notes(harness), harness.open_timers) == (["A1"], 0)


def test_a_listener_that_quits_itself_drops_its_other_firings():
    class Quitter(Monitor):
        def on_load(self):
            self.handle = self.listen(every(match(A)) >> match(B), self.fire)

        def fire(self, a, b):
            self.emit(Note(label(a)))
            self.handle.quit()

    assert notes(run(Quitter, "A1 A2 B1 A3 B2")) == ["A1"]


def test_an_event_given_out_gets_the_clock_unless_it_has_a_time():
    class Stamper(Monitor):
        @on(A)
        def give(self, event):
            for given in (B(), B(time=0), B()):
                self.emit(given)
                self.send(given, "out")
            self.route(C())

        @on(C)
        def routed(self, event):
            self.emit(D(int(event.time)))

    harness = Harness(Stamper, outputs=["out"])
    harness.send(A(time=7))
    assert harness.sent["out"] == [B(time=7), B(time=0), B(time=7)]
    assert harness.emitted == [*harness.sent["out"], D(7, time=7)]


def test_an_event_given_out_is_safe_from_later_changes():
    class Batch(Event):
        items: list[list[int]]

    class Mutator(Monitor):
        items: list[list[int]] = [[]]

        @on(A)
        def give(self, event):
            self.emit(Batch(self.items))
            self.send(Batch(self.items), "out")
            self.route(Batch(self.items))
            self.items[0].append(event.n)

        @on(Batch)
        def routed(self, batch):
            self.emit(batch)

    harness = Harness(Mutator, outputs=["out"])
    harness.send(*stream("A1 A2"))
    assert [batch.items for batch in harness.emitted] == [[[]], [[]], [[1]], [[1]]]
    assert [batch.items for batch in harness.sent["out"]] == [[[]], [[1]]]


def test_publish_routes_sends_and_emits_a_metric():
    class Gauge(Monitor):
        @on(A)
        def measure(self, event):
            self.publish("depth", event.n, name="inbox")

        @on(Metric, name="depth")
        def routed(self, metric):
            self.emit(Note(metric.value))

    harness = run(Gauge, "A3@5")
    metric = Metric("depth", 3, {"name": "inbox"}, time=5)
    assert harness.emitted == [metric, Note(3, time=5)]
    assert harness.sent == {"metrics": [metric]}


class Spawner(Monitor):
    seen: list[int] = []

    @on(A)
    def start(self, event):
        self.seen.append(event.n)
        self.spawn(self.follow, event.n)
        self.seen.append(0)

    def follow(self, n):
        self.listen(match(B, n=n), self.finish)

    def finish(self, event):
        self.emit(Note(self.seen))

    def on_die(self):
        self.emit(Note(f"died {self.seen[-1]}"))


@pytest.mark.parametrize("restart", [False, True])
def test_a_spawned_copy_has_the_state_but_no_listeners_and_ends_with_its_last(restart):
    harness = run(Spawner, "A1 A2")
    if restart:
        harness.restart()
    harness.send(*stream("B2 B1 B1"))
    assert notes(harness) == [[1, 0, 2], "died 2", [1], "died 1"]


def test_a_spawn_is_queued_like_a_routed_event():
    class Queued(Monitor):
        @on(A)
        def start(self, event):
            self.route(B(1))
            self.spawn(self.begin)
            self.route(B(2))

        def begin(self):
            self.listen(match(B), self.emit)

    assert run(Queued, "A").emitted == [B(2, time=0)]


def test_a_spawned_copy_lives_on_if_its_last_action_listens_again():
    class Chain(Spawner):
        def finish(self, event):
            self.emit(Note(event.n))
            if event.n < 2:
                self.follow(event.n + 1)

    assert notes(run(Chain, "A1 B1 B2")) == [1, 2, "died 1"]


def test_a_spawned_copy_that_never_listens_ends_at_once():
    class Brief(Spawner):
        def follow(self, n):
            self.emit(Note("ran"))

    assert notes(run(Brief, "A1")) == ["ran", "died 1"]


def test_a_spawned_copy_cannot_quit_the_listeners_of_its_parent():
    class Parent(Monitor):
        def on_load(self):
            self.handle = self.listen(match(A), self.emit)
            self.spawn(self.meddle)

        def meddle(self):
            self.handle.quit()

    harness = run(Parent, "A1")
    assert (harness.emitted, harness.errors) == ([A(1, time=0)], [])


def test_die_ends_the_instance_its_listeners_and_its_timers():
    class Mortal(Monitor):
        @on(A)
        def end(self, event):
            self.die()
            self.die()
            self.listen(match(B), self.fire)

        @on(A, B)
        @on(wait(5))
        def fire(self, *events):
            self.emit(Note("alive"))

        def on_die(self):
            self.emit(Note("died"))

    harness = run(Mortal, "B A B")
    assert harness.open_timers == 0
    harness.restart()
    harness.send(B(time=10))
    assert notes(harness) == ["alive", "died"]


def test_a_spawned_copy_outlives_its_parent():
    class Parent(Spawner):
        @on(C)
        def end(self, event):
            self.die()

    assert notes(run(Parent, "A1 C A2 B1 B2")) == ["died 0", [1], "died 1"]


class Hooked(Monitor):
    name: str = "original"

    @on(A)
    def start(self, event):
        self.spawn(self.follow)

    def follow(self):
        self.name = "copy"
        self.listen(match(B), self.emit)

    def on_load(self):
        self.emit(Note(f"load at {self.now}"))

    def on_begin_recovery(self):
        self.emit(Note(f"begin {self.name}"))

    def on_conclude_recovery(self):
        self.emit(Note(f"conclude {self.name}"))

    def on_end(self):
        self.emit(Note(f"end {self.name}"))

    def on_unload(self):
        self.emit(Note("unload"))


def test_hooks_of_a_plain_run():
    harness = run(Hooked, "A@9")
    harness.end()
    harness.unload()
    assert notes(harness) == ["load at 0.0", "end original", "end copy", "unload"]


def test_hooks_of_a_recovery():
    harness = run(Hooked, "A")
    harness.restart()
    expected = ["begin original", "begin copy", "conclude original", "conclude copy"]
    assert notes(harness) == ["load at 0.0", *expected]


def test_the_end_of_input_fires_no_timer():
    class Waiting(Monitor):
        @on(match(A) >> wait(5))
        def fire(self, event):
            self.emit(event)

    harness = run(Waiting, "A@1")
    harness.end()
    assert (harness.emitted, harness.now, harness.open_timers) == ([], 1, 1)

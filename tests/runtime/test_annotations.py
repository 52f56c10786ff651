"""Annotations may name what is defined later, or only for a type checker."""

import pytest

from support.running import correlator, rows, write

MONITORS = """
    from dataclasses import dataclass
    from typing import TYPE_CHECKING

    import msgspec
    from correlator import Aggregate, Event, Monitor, Plugin, Scenario, Session, State
    from correlator import at_most, match, on, param, stream, transition

    if TYPE_CHECKING:
        from collections.abc import Sequence
        from datetime import date
        from decimal import Decimal
        from fractions import Fraction
        from pathlib import PurePath
        from uuid import UUID

        from only_stubs import Extra

    class Order(Event):
        id: str
        price: Decimal
        place: Place
        extra: Extra | None = None

    class Count(Aggregate):
        seen: Fraction = 0

        def add(self, order: Order) -> Fraction:
            self.seen += 1

        def value(self) -> Fraction:
            return self.seen

    class Rates(Plugin):
        class Settings(msgspec.Struct):
            key: UUID

        def note(self, order: Order) -> Seen:
            return Seen("plug-in", self.settings.key.version)

    def itself(order: Order) -> PurePath:
        return order

    class Watch(Monitor):
        seen: list[Seen] = []
        paths: Sequence[PurePath] = ()
        most: Fraction = param(3)

        @on(Order, price=at_most(19.99))
        def cheap(self, order: Order) -> PurePath:
            self.seen.append(Seen(type(order.price).__name__, order.place.since.year))
            self.emit(self.seen[-1])
            self.emit(self.plugin("rates").note(order))
            self.store.table("rows", Row).put("k", Row(["a"]))
            self.listen(match(Order), self.again)

        def again(self, order: PurePath) -> None:
            self.emit(Seen("again", len(self.seen)))

        @on(stream(Order).aggregate(Count.of(itself)))
        def counted(self, order: Order, n: Fraction) -> None:
            self.emit(Seen("count", n))

    class Each(Session):
        correlate_by = "id"
        last: Seen | None = None

        @on(Order)
        def see(self, order: Order | PurePath) -> None:
            self.last = Seen("session", 0)

    class Machine(Scenario):
        note: PurePath | None = None
        waiting = State()

        @transition(waiting, on=Order)
        def take(self, order: PurePath) -> Seen:
            pass

    @dataclass
    class Row:
        names: Sequence[str]

    class Place(msgspec.Struct, frozen=True):
        since: date

    class Seen(Event):
        what: str
        value: int
"""
APP = """
    contexts.main.monitors = ["monitors:*"]
    sources.in.path = "in.jsonl"
    sinks.out.path = "out.jsonl"
    plugins.rates = { class = "monitors:Rates", key = "8c1f6b0e-5a51-4c8e-9d55-0c6f0f2a7b11" }
    memstore = {}
    persistence.path = "state"
"""


@pytest.mark.parametrize(
    "head", ["", "    from __future__ import annotations"], ids=["lazy", "text"]
)
def test_a_run_and_its_recovery(head, tmp_path):
    order = {"type": "Order", "id": "a", "place": {"since": "2020-01-02"}, "extra": [1]}
    orders = [{**order, "price": "19.99", "time": 1}, {**order, "price": "20", "time": 2}]
    write(tmp_path, monitors_py=head + MONITORS, app_toml=APP)
    for count in (1, 2):
        write(tmp_path, in_jsonl=orders[:count])
        correlator(tmp_path, "run", "app.toml")
    found = [(row["what"], row["value"]) for row in rows(tmp_path / "out.jsonl")]
    assert found == [("Decimal", 2020), ("plug-in", 4), ("count", 1), ("count", 2), ("again", 1)]

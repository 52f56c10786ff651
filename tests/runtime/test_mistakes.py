"""Python that looks right, and would silently do something else, is refused as it is defined."""

from datetime import datetime
from typing import ClassVar

import pytest

from correlator import (
    DefinitionError,
    Event,
    Monitor,
    Session,
    every,
    field,
    match,
    on,
    one_of,
    param,
    stream,
    wait,
)
from correlator.testing import Harness


class Bid(Event):
    side: str


bid = match(Bid)


def appends(self):
    self.seen["buy"].append(1)


def counts(self):
    self.seen["buy"] += 1


def reads(self):
    return self.seen["buy"], self.seen.get("sell"), sorted(self.seen.items())


@pytest.mark.parametrize(
    "body",
    [{"seen": []}, {"seen": {"buy": []}, "act": appends}, {"seen": {"buy": 0}, "act": counts}],
)
def test_state_with_no_annotation_is_not_shared_between_sessions(body):
    with pytest.raises(DefinitionError, match=r"test_mistakes.py:\d+: seen has no annotation"):
        type("Wrong", (Session,), body)


def test_a_constant_table_and_a_class_variable_stay_shared():
    class Tables(Session):
        correlate_by = "side"
        seen = {"buy": 1}
        calls: ClassVar[list] = []

        @on(Bid)
        def act(self, bid):
            self.calls.append(self.seen.get(bid.side))

        read = reads

    Harness(Tables).send(Bid("buy"), Bid("sell"))
    assert Tables.calls == [1, None]


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ({"seen": field(default_factory=list)}, "takes a plain default"),
        ({"on_time_out": reads}, "the hook is named on_timeout"),
        ({"onLoad": reads}, "the hook is named on_load"),
    ],
)
def test_what_would_never_be_used(body, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        type("Wrong", (Session,), body)


def test_a_lambda_that_names_a_parameter():
    with pytest.raises(DefinitionError, match="a function cannot see wanted"):

        class Wrong(Monitor):
            wanted = param("buy")

            @on(stream(Bid).where(lambda bid: bid.side == wanted))  # noqa: F821
            def act(self, bid):
                pass


@pytest.mark.parametrize(
    "use",
    [
        lambda: {"buy": "sell"}.get(bid.side),
        lambda: f"to-{bid.side}",
        lambda: str(param(5)),
        lambda: bid.side.upper(),
    ],
)
def test_a_reference_is_not_taken_for_its_value(use):
    with pytest.raises(DefinitionError, match="has no value yet"):
        use()


def test_event_classes_are_not_patterns():
    with pytest.raises(DefinitionError, match=r"write match\(Bid\)"):
        Bid >> Bid


def test_the_fields_that_every_event_has():
    with pytest.raises(DefinitionError, match="take it out of Dated"):

        class Dated(Event):
            time: datetime

    with pytest.raises(DefinitionError, match="rename"):

        class Typed(Event):
            type: str


def test_a_second_method_does_not_replace_a_listener():
    with pytest.raises(DefinitionError, match="a second method named act"):

        class Twice(Monitor):
            @on(Bid, side="buy")
            def act(self, bid):
                pass

            @on(Bid, side="sell")
            def act(self, bid):  # noqa: F811
                pass


@pytest.mark.parametrize(
    ("base", "body", "remedy"),
    [
        (Monitor, {"correlate_by": "side"}, "make the class a Session"),
        (Monitor, {"on_timeout": reads}, "make the class a Session"),
        (Session, {"timeout": param("5m")}, "the config can set it"),
    ],
)
def test_the_settings_of_a_session(base, body, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        type("Wrong", (base,), body)


def test_state_that_a_pattern_would_not_follow():
    with pytest.raises(DefinitionError, match=r"(?s)first value of delay.*first value of sides"):

        class Stale(Monitor):
            sides: set[str] = set()
            delay: str = "5m"

            @on(every(match(Bid, side=one_of(sides))) >> wait(delay))
            def act(self, bid):
                self.sides.add(bid.side)
                self.delay = "1m"


def test_a_constant_that_a_subclass_cannot_change():
    class Buys(Monitor):
        side = "buy"

        @on(Bid, side=side)
        def act(self, bid):
            self.emit(Bid(self.side))

    class Same(Buys):
        side = "buy"

    with pytest.raises(DefinitionError, match=r"write side = param\("):

        class Sells(Buys):
            side = "sell"


def test_a_parameter_that_is_changed_in_place_must_be_assigned():
    class Watch(Monitor):
        sides = param({"buy"})

        @on(Bid, side=one_of(sides))
        def act(self, bid):
            self.emit(bid)
            self.sides.add("sell")
            self.sides = self.sides

    harness = Harness(Watch)
    harness.send(Bid("sell"), Bid("buy"), Bid("sell"))
    assert [bid.side for bid in harness.emitted] == ["buy", "sell"]
    with pytest.raises(DefinitionError, match="act changes the parameter sides in place"):

        class Forgetful(Watch):
            def act(self, bid):
                self.sides.add("sell")

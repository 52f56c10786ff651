"""Python that looks right, and would silently do something else, is refused as it is defined."""

from datetime import datetime
from typing import ClassVar

import pytest

from correlator import DefinitionError, Event, Monitor, Session, field, match, on, param, stream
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

"""What is wrong with a monitor is refused early, at the user's line, with a remedy."""

import gc
import re
import weakref
from pathlib import Path

import pytest

from correlator import (
    DefinitionError,
    Event,
    Monitor,
    Session,
    above,
    at,
    below,
    every,
    match,
    on,
    regex,
    repeat,
    starts_with,
    unmatched,
    wait,
    within,
)
from correlator.testing import Harness
from support.letters import A, B, C, run

a, b, c = match(A), match(B), match(C)
LINES = Path(__file__).read_text().splitlines()


class Tick(Event):
    symbol: str
    price: float
    tags: list[str] = []

    @property
    def double(self):
        return 2 * self.price


def refusal(function):
    """The message, and the text of each line of this file that it points to."""
    with pytest.raises(DefinitionError) as caught:
        function()
    numbers = re.findall(r"test_definitions\.py:(\d+)", str(caught.value))
    return str(caught.value), [LINES[int(number) - 1].strip() for number in numbers]


def define(pattern, base=Monitor, **settings):
    return type("Wrong", (base,), {"fire": on(pattern)(lambda self, *events: None), **settings})


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: a and b, "p & q for 'and'"),
        (lambda: not a, "~p for 'not'"),
        (lambda: a.n > 5, "Write a condition instead"),
        (lambda: a.n or 5, "has no value yet"),
        (lambda: above(1) & below(5), "between(lo, hi)"),
        (lambda: a >> B, "write match(B)"),
        (lambda: define(a >> match(B, n=A.n)), "Name the earlier template"),
        (lambda: define(match(Tick, double=2)), "is a property, not a field"),
        (lambda: every(A), "write match(A)"),
        (lambda: 5 | a, "5 is not a pattern"),
        (lambda: match(A(1)), "takes an Event class first"),
        (lambda: match(A, above(5)), "conditions by field name"),
        (lambda: wait("5 minutes"), "is not a duration"),
        (lambda: within(-1, a), "is not a duration"),
        (lambda: at("noon"), "at('noon'"),
        (lambda: at("0 9 * * *", tz="Mars/Base"), "Mars/Base"),
        (lambda: repeat(0, a), "count of 1 or more"),
        (lambda: unmatched(a >> b), "takes one template"),
        (lambda: regex("("), "regex('(')"),
        (lambda: on(a, b), "@on takes one pattern"),
        (lambda: on(a, n=1), "@on takes one pattern"),
        (lambda: on(A)(staticmethod(print)), "plain method"),
        (lambda: define(match(Tick, prize=1)), "no field 'prize'; did you mean 'price'"),
        (lambda: define(match(Tick, price="1")), "is float and cannot be compared with str"),
        (lambda: define(match(Tick, symbol=["X"])), "one_of(...)"),
        (lambda: define(match(Tick, price=above(None))), "cannot be compared with None"),
        (lambda: define(match(Tick, price=starts_with("1"))), "needs text"),
        (lambda: define(a >> match(B, n=a.m)), "A has no field 'm'"),
        (lambda: define(a >> match(Tick, symbol=a.n)), "is str and cannot be compared with int"),
        (lambda: define(match(B, n=a.n) >> a), "may not have matched yet"),
        (lambda: define(a & match(B, n=a.n)), "may not have matched yet"),
        (lambda: define((a | c) >> match(B, n=a.n)), "may not have matched yet"),
        (lambda: define((c & ~a) >> match(B, n=a.n)), "may not have matched yet"),
        (lambda: define(match(A) >> match(B, n=a.n)), "may not have matched yet"),
        (lambda: define(match(Tick), Session, correlate_by="id"), "add Tick to broadcast"),
        (lambda: define(match(Tick), Session, correlate_by={A: "n"}), "the key of Tick"),
        (lambda: define(match(Tick), Session, correlate_by="tags"), "cannot be a key"),
        (lambda: define(match(Tick), Session, correlate_by=5), "is a field name"),
    ],
)
def test_a_mistake_is_refused_at_its_line(write, message):
    text, lines = refusal(write)
    assert message in text
    assert lines == [LINES[write.__code__.co_firstlineno - 1].strip()]


@pytest.mark.parametrize(
    "pattern", [~a, wait(0), within(0, a), a | ~b, ~a >> wait(0), a & ~wait(0), every(a) | wait(0)]
)
def test_every_must_wait_for_something(pattern):
    assert "without end at one instant" in refusal(lambda: define(every(pattern)))[0]


@pytest.mark.parametrize("depth", [101, 5000])
def test_patterns_nest_at_most_100_deep(depth):
    pattern = a
    for _ in range(depth):
        pattern = within(5, pattern)
    assert "at most 100 deep" in refusal(lambda: define(pattern))[0]


def test_all_problems_of_a_class_are_reported_together():
    def write():
        class Sloppy(Monitor):
            misspelt = match(Tick, sybmol="X")

            @on(misspelt)
            def first(self, tick):
                pass

            @on(a >> (b & ~c))
            def too_few(self, one):
                pass

            @on(A)
            def wrong_class(self, event: B):
                pass

            @on(repeat(2, a))
            def not_a_list(self, events: A):
                pass

            @on(C)
            async def waits(self, event):
                pass

    text, lines = refusal(write)
    assert lines == [
        'misspelt = match(Tick, sybmol="X")',
        "@on(a >> (b & ~c))",
        "@on(A)",
        "@on(repeat(2, a))",
        "@on(C)",
    ]
    parts = ["Sloppy", "'symbol'", "2 event argument(s) (A, B)", "passes A", "passes list", "async"]
    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"timeout": "soon"}, "timeout: 'soon'"), ({"broadcast": A}, "list of event classes")],
)
def test_wrong_session_settings(settings, message):
    assert message in refusal(lambda: define(a, Session, correlate_by="n", **settings))[0]


def test_what_is_refused_at_load():
    class Keyless(Session):
        pass

    class Failing(Monitor):
        def on_load(self):
            raise OSError("no such device")

    class Equal(Monitor):
        def __eq__(self, other):
            return True

    twin = type(A)("A", (Event,), {})
    assert "needs a key" in refusal(lambda: Harness(Keyless))[0]
    assert "no such device" in refusal(lambda: Harness(Failing))[0]
    assert "__eq__" in refusal(lambda: Harness(Equal))[0]
    assert "two monitors named Wrong" in refusal(lambda: Harness(define(a), define(b)))[0]
    assert "wire name 'A'" in refusal(lambda: Harness(define(a >> match(twin))))[0]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda self: self.listen(match(B, m=1), self.fire), "B has no field 'm'"),
        (lambda self: self.listen(a >> b, self.fire), "2 event argument(s)"),
        (lambda self: self.listen(a, self.fire, 1), "cannot take"),
        (lambda self: self.listen(a, None), "takes the action itself"),
        (lambda self: self.listen(A, self.fire), "write match(A)"),
        (lambda self: self.spawn(print), "method of this monitor"),
        (lambda self: self.emit(A), "instance of an Event class"),
        (lambda self: self.route("A"), "instance of an Event class"),
        (lambda self: self.send(A(), "nowhere"), "nowhere"),
    ],
)
def test_a_wrong_call_in_an_action_goes_to_the_error_table(act, message):
    class Caller(Monitor):
        @on(C)
        def start(self, event):
            act(self)

        def fire(self, event):
            self.emit(event)

    harness = run(Caller, "C A B")
    [failure] = harness.errors
    assert message in failure.cause
    assert harness.emitted == []


def test_a_cycle_through_an_event_is_collected():
    class Plain(Event):
        symbol: str

    class Holder(Plain):
        held: list

    class Witness:
        pass

    event = Holder("X", [Witness()])
    event.held.append(event)
    witness = weakref.ref(event.held[0])
    del event
    gc.collect()
    assert witness() is None

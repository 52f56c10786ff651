"""What is wrong with a scenario is refused as its class is defined, at the user's line."""

import re
from pathlib import Path

import pytest

from correlator import DefinitionError, Scenario, State, match, on, param, transition, wait
from correlator.testing import Harness
from support.letters import A, B

LINES = Path(__file__).read_text().splitlines()


class Base(Scenario):
    idle = State()
    done = State(final=True)
    finish = transition(idle, done, on=A)


def refusal(function):
    """The message, and the text of each line of this file that it points to."""
    with pytest.raises(DefinitionError) as caught:
        function()
    numbers = re.findall(r"test_scenario_definitions\.py:(\d+)", str(caught.value))
    return str(caught.value), [LINES[int(number) - 1].strip() for number in numbers]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: transition("idel", "done", on=A), "did you mean 'idle'"),
        (lambda: transition("idle", 5, on=A), "5 is not a state"),
        (lambda: transition([], "done", on=A), "needs a state to start from"),
        (lambda: transition("done", "idle", on=A), "done is final"),
        (lambda: transition("idle", "done"), "needs on, after, or both when and a target"),
        (lambda: transition("idle", when=bool), "needs on, after, or both when and a target"),
        (lambda: transition("idle", "done", on=A, after=5), "not both"),
        (lambda: transition("idle", on=A), "does nothing"),
        (lambda: transition("idle", "done", on=A()), "on is a pattern or an event class"),
        (lambda: transition("idle", "done", on=match(A, m=1)), "A has no field 'm'"),
        (lambda: transition("idle", "done", on=match(A, lambda a: a)), "move the test to when="),
        (lambda: transition("idle", "done", after="soon"), "is not a duration"),
        (lambda: transition("idle", "done", after=""), "is not a duration"),
        (lambda: transition("idle", "done", on=A, when=True), "when is a function"),
        (lambda: transition("idle", "done", on=A, when=lambda a: a), "1 event argument(s)"),
        (lambda: transition("idle", "done", after=1)(lambda self, a: a), "0 event argument(s)"),
        (lambda: transition("idle", "done", on=A)(State()), "one plain method"),
        (lambda: State(), "no transition leads to part"),
        (lambda: State()(lambda self, a: a), "0 event argument(s)"),
        (lambda: on(wait(1))(lambda self: None), "transitions in place of @on"),
    ],
)
def test_a_mistake_is_refused_at_its_line(write, message):
    text, lines = refusal(lambda: type("Wrong", (Base,), {"part": write()}))
    assert message in text
    assert set(lines) == {LINES[write.__code__.co_firstlineno - 1].strip()}


def test_all_problems_of_a_class_are_reported_together():
    def write():
        class Sloppy(Base):
            send = State()
            one = two = transition("idle", "done", after=1)

            @transition("idle", "done", on=A)
            def wrong_class(self, event: B):
                pass

            def on_unload(self):
                pass

    text, lines = refusal(write)
    assert lines == [
        "send = State()",
        'one = two = transition("idle", "done", after=1)',
        '@transition("idle", "done", on=A)',
        "def on_unload(self):",
    ]
    parts = ["scenario Sloppy", "uses the name 'send'", "one object", "passes A", "use on_end"]
    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize("name", ["state", "instance", "scenario", "route"])
def test_the_attributes_of_an_instance_cannot_be_declared(name):
    assert f"uses the name '{name}'" in refusal(lambda: type("Wrong", (Base,), {name: param(1)}))[0]


def test_a_class_with_no_state_may_be_a_base_but_cannot_run():
    class Empty(Scenario):
        pass

    assert "has no state" in refusal(lambda: Harness(Empty))[0]

"""What the body of a scenario class is written with: states, transitions and outputs."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Self, cast

from ..durations import Duration
from ..errors import DefinitionError, caller
from ..events import Event
from ..expressions import Parameter
from ..patterns import Pattern


class Part:
    """Known by the name of its attribute. As a decorator, it takes a method as its action."""

    def __init__(self) -> None:
        self.name = ""
        self.place = caller()
        self.action: Callable[..., object] | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    def __call__(self, action: Callable[..., object]) -> Self:
        if self.action is not None or not isinstance(action, FunctionType):
            raise DefinitionError(
                f"{self.place}: a state or transition decorates one plain method, not {action!r};"
                " to share code, call one method from several"
            )
        self.action = action
        return self


class State(Part):
    """A state of a scenario. An instance starts in the first, and ends in one that is `final`."""

    def __init__(self, *, final: bool = False) -> None:
        super().__init__()
        self.final = final

    def __get__(self, instance: object, owner: type) -> Any:
        """On an instance it is its name, so that `self.state == self.placed` can be true."""
        return self if instance is None else self.name


class Transition(Part):
    def __init__(self, sources: Any, target: Any, on: Any, after: Any, when: Any) -> None:
        super().__init__()
        self.sources = list(sources) if isinstance(sources, list | tuple) else [sources]
        self.target, self.on, self.after, self.when = target, on, after, when

    def __get__(self, instance: object, owner: type) -> Any:
        """Its method can be called like any other, through `super()` too."""
        if instance is None or self.action is None:
            return self
        return self.action.__get__(instance, owner)


class Output(Parameter):
    """A parameter that only the scenario sets, so its patterns can follow it."""

    __slots__ = ()


def transition(
    source: State | str | Sequence[State | str],
    target: State | str | None = None,
    *,
    on: Pattern | type[Event] | None = None,
    after: Duration | None = None,
    when: Callable[..., object] | None = None,
) -> Transition:
    """Go from `source` to `target` on a pattern, after some time there, or once `when` is true.

    With no target the instance stays where it is. `when` and the action take self and the events.
    """
    return Transition(source, target, on, after, when)


def output[T](default: T) -> T:
    """Declare a value that each instance of a scenario shows in its status."""
    return cast(T, Output(default))

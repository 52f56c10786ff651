"""Checks that an action fits the pattern that will call it."""

import inspect
import typing
from collections.abc import Callable

from .fields import classes_of, comparable, describe, signature_of
from .plans import Plan


def action_problems(function: Callable[..., object], leading: int, plan: Plan) -> list[str]:
    """`leading` counts the arguments before the events: self, and those given to `listen`."""
    name = getattr(function, "__name__", repr(function))
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        return [f"the action {name} must be a plain function, not async and with no yield"]
    try:
        signature = signature_of(function)
    except ValueError:  # some built-ins have none
        return []
    slots = [plan.slots[slot] for slot in plan.arguments]
    try:
        given = signature.bind(*[None] * leading, *slots).arguments
    except TypeError:
        events = ", ".join(f"list[{k.__name__}]" if many else k.__name__ for k, many in slots)
        streams = any(step.operator == "stream" for step in plan.steps)
        return [
            f"the action {name}({', '.join(signature.parameters)}) cannot take the pattern's"
            f" {len(slots)} event argument(s) ({events}); there is one for each template outside ~"
            + (", and one for each value of a stream's row" if streams else "")
        ]
    try:
        annotations = typing.get_type_hints(function)
    except NameError, TypeError:  # they name local classes
        return []
    problems = []
    for parameter, slot in given.items():
        if parameter in annotations and any(slot is each for each in slots):
            wanted, passed = classes_of(annotations[parameter]), list if slot[1] else slot[0]
            protocol = any(getattr(cls, "_is_protocol", False) for cls in wanted)
            if not protocol and not comparable(wanted, (passed,)):
                problems.append(
                    f"the action {name} declares {parameter} as {describe(wanted)},"
                    f" but the pattern passes {passed.__name__} there"
                )
    return problems

"""Tries a template's conditions one by one, to say which of them an event fails."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..events import Event
from ..fields import NUMBERS
from ..source import as_tuple, define
from ..templates import TemplatePlan
from .explanations import short

_WORDS = {
    "equal": "{}",
    "[]": "between {} and {}",
    "[)": "at least {} and below {}",
    "(]": "above {} and at most {}",
    "()": "above {} and below {}",
    "starts_with": "text that starts with {}",
    "regex": "text that fits {}",
}


class Verdict(NamedTuple):
    failed: list[str]
    distance: tuple[int, float]
    """How many conditions it fails, and by how much in all."""


class Judge:
    """`given` is the events matched so far, the listener's constants and its owner."""

    def __init__(self, template: TemplatePlan) -> None:
        self._template, checks = template, template.checks

        def function(arguments: str, lines: list[str], values: list[str]) -> Any:
            body = [*lines, f"return {as_tuple(values)}"]
            return define(f"bound, constants, owner{arguments}", body, template.names)

        self._operands = function("", [], [as_tuple(check.operands) for check in checks])
        steps = [step for check in checks for step in check.steps]
        self._passes = function(", event", steps, [check.test for check in checks])
        self._predicates = function("", [], template.predicates)

    def wants(self, given: Sequence[Any]) -> str:
        template = self._template
        pairs = zip(template.checks, self._operands(*given), strict=True)
        parts = [f"{check.field} {_words(check.operator, values)}" for check, values in pairs]
        parts += [f"{_name(predicate)} true" for predicate in self._predicates(*given)]
        return str(template.kind.__name__) + f" with {', '.join(parts)}" * bool(parts)

    def verdict(self, given: Sequence[Any], event: Event) -> Verdict:
        try:
            return self._verdict(given, event)
        except Exception as error:  # the engine meets it too, and reports it
            return Verdict([f"trying it raised {error!r}"], (1, 0.0))

    def _verdict(self, given: Sequence[Any], event: Event) -> Verdict:
        failed, gap = [], 0.0
        results = zip(self._operands(*given), self._passes(*given, event), strict=True)
        for check, (values, passes) in zip(self._template.checks, results, strict=True):
            if not passes:
                found, wanted = getattr(event, check.attribute), _words(check.operator, values)
                failed.append(f"{check.field} is {short(found)}, not {wanted}")
                gap += min((_gap(found, value) for value in values), default=math.inf)
        for predicate in () if failed else self._predicates(*given):
            if not predicate(event):
                return Verdict([f"{_name(predicate)} is false"], (1, 0.0))
        return Verdict(failed, (len(failed), gap))


def _words(operator: str, values: Sequence[Any]) -> str:
    if operator in ("one_of", "other_than"):
        if len(values) == 1 and isinstance(values[0], frozenset | set | list | tuple):
            values = sorted(values[0], key=repr)
        return f"{operator.replace('_', ' ')} {short(list(values))}"
    shown = [short(getattr(value, "pattern", value)) for value in values]
    return _WORDS.get(operator, f"{operator.replace('_', ' ')} {{}}").format(*shown)


def _gap(found: Any, wanted: Any) -> float:
    numeric = isinstance(found, NUMBERS) and isinstance(wanted, NUMBERS)
    return abs(float(found) - float(wanted)) if numeric else math.inf


def _name(predicate: Any) -> str:
    name = getattr(predicate, "__name__", "<lambda>")
    return "its predicate" if name == "<lambda>" else f"the predicate {name}"

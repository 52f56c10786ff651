"""Checks one template of a pattern, and writes the functions that index and test it."""

import re
import sys
from collections.abc import Callable
from decimal import Decimal
from types import MemberDescriptorType, NoneType
from typing import Any, NamedTuple

from .errors import suggest
from .events import Event
from .expressions import ARITHMETIC, OPERATIONS, Form
from .fields import Classes, comparable, describe, field_classes, hashable, total_order
from .matcher import Shape
from .source import as_tuple, define, grouped
from .sweeps import Axis

_RANGES = {
    "above": ("<", None),
    "at_least": ("<=", None),
    "below": (None, "<"),
    "at_most": (None, "<="),
    "[]": ("<=", "<="),
    "[)": ("<=", "<"),
    "(]": ("<", "<="),
    "()": ("<", "<"),
    "starts_with": ("<=", "<"),
}
_SETS = ("one_of", "other_than")

Admits = Callable[[Event], bool] | None
"""A test that each of a monitor's templates makes first, if there is one."""

Scope = dict[int, tuple[int, ...]]
"""The templates that are sure to have matched, each with the slots that may hold its event."""


class Values:
    """Turns the expressions of a form into source, in the order in which they were flattened."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.problems: list[tuple[int | None, str]] = []  # with the number of the template
        self.parameters_used: set[str] = set()
        self.slots: list[tuple[type[Event], bool]] = []  # the class, and whether it is a list
        self.widths: dict[int, int] = {}  # of the rows of streams, which take several slots
        self._parameters = parameters
        self._constants = 0

    def constant(self) -> str:
        self._constants += 1
        return f"constants[{self._constants - 1}]"

    def source(self, form: Any, scope: Scope, number: int | None) -> tuple[str, Classes]:
        """The source of a value, and the classes that it may have."""
        if isinstance(form, type):
            return self.constant(), (form,)
        if form[0] == "operation":
            operands = [self.source(operand, scope, number) for operand in form[2:]]
            operation = OPERATIONS[form[1]]
            if operation in ARITHMETIC and any(Decimal in classes for _, classes in operands):
                sources = [_fitted((Decimal,), *each) for each in operands]
                return operation.format(*sources), (object, Decimal)
            return operation.format(*(source for source, _ in operands)), (object,)
        if form[0] == "param":
            name = form[1]
            if name not in self._parameters:
                return self._refuse(number, "a param() of another class cannot be used here")
            self.parameters_used.add(name)
            default = self._parameters[name]
            return f"owner.{name}", (object if default is None else type(default),)
        _, template, name = form
        if template not in scope:
            return self._refuse(
                number,
                f".{name} is taken from a template that may not have matched yet; use one that"
                " comes before >>, outside ~ and not on just one side of | or ^",
            )
        kind: Any = self.slots[scope[template][0]][0]
        column = int(name) if name.isdigit() else 0
        if column >= (width := self.widths.get(template, 1)):
            return self._refuse(number, f"[{name}] is beyond the stream's row of {width} value(s)")
        is_computed = isinstance(getattr(kind, name, None), property)
        known = kind is not object and not name.isdigit() and not is_computed
        if name not in (classes := field_classes(kind) if known else {name: (object,)}):
            return self._refuse(number, no_field(kind, name))
        events = [f"bound[{slot + column}]" for slot in scope[template]]
        source = "".join(f"{event} if {event} is not None else " for event in events[:-1])
        source = f"({source}{events[-1]})"
        if any(self.slots[slot][1] for slot in scope[template]):
            source = f"last({source})"
        return source if name.isdigit() else f"{source}.{name}", classes[name]

    def _refuse(self, number: int | None, problem: str) -> tuple[str, Classes]:
        self.problems.append((number, problem))
        return "None", (object,)


class Check(NamedTuple):
    """The source of one condition: `steps` prepare its `operands` for `test`."""

    field: str
    operator: str
    operands: list[str]
    steps: list[str]
    test: str


class TemplatePlan:
    """The functions of one template. All take the listener's `constants`.

    `evaluate(bound, constants, owner)` gives the hash key, the bounds, and the values for `test`.
    Their sources hold after the lines of `preparation`. With `has_choices` there is a set of keys.
    `test(event, values, constants)` tries what the index does not cover.
    `fits(event, constants, owner)` tries all that does not depend on an earlier match.
    """

    def __init__(
        self, form: Form, values: Values, scope: Scope, session_key: tuple[str, ...], admits: Admits
    ) -> None:
        _, self.kind, self.number, self.conditions, predicates, self.phase, self.count = form
        self.equal_to: dict[str, Any] = {}  # field -> the form of the value that it must equal
        self._equal_sources: dict[str, str] = {}
        self._key_makers: dict[tuple[str, ...], Callable[..., Any]] = {}
        self._values, self._scope = values, scope
        self._equal = [session_key] if session_key else []
        self._key = ["owner.key"] if session_key else []
        self._axes: list[tuple[Axis, list[str]]] = []
        self._choices = ""
        self.preparation: list[str] = []
        self._tests: list[str] = []
        self.tested_values: list[str] = []
        self._fits: list[str] = []
        self.names = dict(HELPERS)
        self.checks: list[Check] = []
        for field, operator, *operands in self.conditions:
            self._add(field, operator, operands)
        self.predicates = [values.constant() for _ in range(predicates)]
        if admits is not None:
            self.names["admits"] = admits
            self.predicates.insert(0, "admits")
        calls = [f"{predicate}(event)" for predicate in self.predicates]
        self._tests += calls
        self._fits += [f"if not {call}: return False" for call in calls]
        # A look-up sweeps on the first axis where it can, and two ends exclude more than one.
        self._axes.sort(key=lambda pair: (-len(pair[1]), pair[0].field))
        axes = tuple(axis for axis, _ in self._axes)
        self.shape = Shape(self.kind, self.phase, tuple(self._equal), axes, bool(self._tests))
        self.bounds = [name for _, names in self._axes for name in names]
        self.has_choices, key = bool(self._choices), grouped(self._key)
        self.key_source = f"{{{key} for choice in {self._choices}}}" if self._choices else key
        self.evaluate = self._make_evaluate()
        self.test = self._make_test() if self._tests else None
        self.fits = self._make_fits() if self._fits else None

    def values_of(self, fields: tuple[str, ...]) -> Callable[..., Any]:
        """`function(constants, owner)` gives what these fields must equal, as a key holds it."""
        if fields not in self._key_makers:
            key = grouped([self._equal_sources[field] for field in fields])
            self._key_makers[fields] = define("constants, owner", [f"return {key}"], self.names)
        return self._key_makers[fields]

    def _add(self, field: str, operator: str, operands: list[Any]) -> None:
        found = [self._values.source(form, self._scope, self.number) for form in operands]
        classes = field_classes(self.kind).get(field)
        if classes is None:
            self._values.problems.append((self.number, no_field(self.kind, field)))
            return
        if problem := _mismatch(classes, operator, [classes for _, classes in found]):
            self._values.problems.append((self.number, f"{self.kind.__name__}.{field} {problem}"))
        found = [(_fitted(classes, *each), each[1]) for each in found]
        names, steps = self._prepare(field, operator, [source for source, _ in found])
        test = _test_source(f"event.{field}", operator, names)
        self.checks.append(Check(field, operator, [source for source, _ in found], steps, test))
        self.preparation += steps
        if not any("bound[" in source for source, _ in found):
            self._fits += [*steps, f"if not ({test}): return False"]
        if operator == "equal":
            self.equal_to[field], self._equal_sources[field] = operands[0], found[0][0]
        if operator in _RANGES and (family := total_order(classes)):
            kinds = f"family_{self.number}_{field}"
            self.names[kinds] = family
            self.preparation += [
                f"if not (isinstance({n}, {kinds}) and {n} == {n}): refuse({field!r}, {n})"
                for n in names
            ]
            self._axes.append((Axis(field, *_RANGES[operator]), names))
        elif hashable(classes) and (
            operator == "equal" or (operator == "one_of" and not self._choices)
        ):
            if operator == "one_of":
                self._choices, names = names[0], ["choice"]
            elif not {int, str}.issuperset(classes):  # a dict would find NaN by identity
                self.preparation.append(f"if {names[0]} != {names[0]}: {names[0]} = object()")
            self._equal.append((field,))
            self._key += names
        else:
            self._tests.append(test)
            self.tested_values += names

    def _prepare(self, field: str, operator: str, found: list[str]) -> tuple[list[str], list[str]]:
        """Names for the values that the field is compared with, and the lines that set them."""
        a, b = f"a_{field}", f"b_{field}"
        if operator in _SETS:
            return [a], [f"{a} = members({', '.join(found)})"]
        if operator == "regex":
            return [a], [f"{a} = compile({found[0]}).search"]
        if operator == "starts_with":
            return [a, b], [f"{a} = {found[0]}", f"{b} = after({a})"]
        if len(found) == 2:
            swap = f"if {b} < {a}: {a}, {b} = {b}, {a}"
            return [a, b], [f"{a} = {found[0]}", f"{b} = {found[1]}", swap]
        return [a], [f"{a} = {found[0]}"]

    def _make_evaluate(self) -> Callable[..., tuple[Any, Any, Any]]:
        result = f"return {self.key_source}, {as_tuple(self.bounds)}, "
        result += as_tuple(self.tested_values)
        return define("bound, constants, owner", [*self.preparation, result], self.names)

    def _make_test(self) -> Callable[..., object]:
        tests = " and ".join(f"({test})" for test in self._tests)
        body = [f"{as_tuple(self.tested_values)} = values", f"return {tests}"]
        return define("event, values, constants", body, self.names)

    def _make_fits(self) -> Callable[..., bool]:
        return define("event, constants, owner", [*self._fits, "return True"], self.names)


def no_field(kind: type[Event], name: str) -> str:
    if isinstance(getattr(kind, name, None), property):
        return f"{kind.__name__}.{name} is a property, not a field; test it in a predicate"
    return f"{kind.__name__} has no field {name!r}{suggest(name, kind.__struct_fields__)}"


def _mismatch(field: Classes, operator: str, operands: list[Classes]) -> str | None:
    if operator in ("regex", "starts_with") and not comparable(field, (str,)):
        return f"is {describe(field)}, but {operator}() needs text"
    for classes in operands:
        if classes == (MemberDescriptorType,):
            return (
                "is compared with a field of a class, not of an event. Name the earlier template,"
                " order = match(Order), and write order.field"
            )
        if operator == "regex" or (operator in _SETS and comparable(classes, _COLLECTIONS)):
            continue
        if not comparable(field, classes) or (operator in _RANGES and classes == (NoneType,)):
            hint = "; for several values write one_of(...)" if classes[0] in _COLLECTIONS else ""
            return f"is {describe(field)} and cannot be compared with {describe(classes)}{hint}"
    return None


def _fitted(field: Classes, source: str, classes: Classes) -> str:
    """To Python the float 19.99 is less than the Decimal, so a value takes its field's class."""
    if Decimal in field and float not in field and not {Decimal, int}.issuperset(classes):
        return f"as_decimal({source})"
    if float in field and Decimal not in field and Decimal in classes:
        return f"as_float({source})"
    return source


def _test_source(value: str, operator: str, names: list[str]) -> str:
    if operator in _RANGES:
        low, high = _RANGES[operator]
        chain = f"{names[0]} {low} {value}" if low else value
        chain += f" {high} {names[-1]}" if high else ""
        return f"{value} is not None and {value} == {value} and {chain}"
    if operator == "regex":
        return f"{value} is not None and {names[0]}({value})"
    symbol = {"equal": "==", "one_of": "in", "other_than": "not in"}[operator]
    return f"{value} {symbol} {names[0]}"


_COLLECTIONS = (frozenset, set, list, tuple)


def _members(*values: Any) -> Any:
    return values[0] if len(values) == 1 and isinstance(values[0], _COLLECTIONS) else values


def _as_decimal(value: Any) -> Any:
    if isinstance(value, float):
        return Decimal(str(value))
    return type(value)(map(_as_decimal, value)) if type(value) in _COLLECTIONS else value


def _as_float(value: Any) -> Any:
    return float(value) if isinstance(value, Decimal) else value


def _after(prefix: str) -> str:
    """Text that sorts after everything that starts with `prefix`, and before all else after it."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else prefix + chr(sys.maxunicode) * 8


def _last(match: Any) -> Any:
    return match[-1] if type(match) is list else match


def _refuse(field: str, value: object) -> None:
    raise ValueError(f"the field {field!r} cannot be compared with {value!r}")


HELPERS: dict[str, Any] = {
    "after": _after,
    "as_decimal": _as_decimal,
    "as_float": _as_float,
    "compile": re.compile,
    "last": _last,
    "members": _members,
    "refuse": _refuse,
}

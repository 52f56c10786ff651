"""Checks one template of a pattern, and writes the functions that index and test it."""

import re
import sys
from collections.abc import Callable
from decimal import Decimal
from types import MemberDescriptorType, NoneType
from typing import Any, NamedTuple

from .attributes import Field, field_at
from .dotted import value_at
from .events import Event
from .expressions import Form, has_reference
from .fields import NUMBERS, Classes, but_none, comparable, describe, hashable, total_order
from .keys import missing_source, no_key
from .matcher import Shape
from .source import as_tuple, define, grouped, literal
from .sweeps import Axis
from .untyped import (
    READINGS,
    Reading,
    as_flag,
    as_hashable,
    as_member,
    as_number,
    as_number_if_any,
    as_number_or_text,
    as_text,
    as_text_or_whole,
    is_among,
)
from .values import OfRecord, Scope, Values, are_numbers, fitted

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
_ON_TEXT = ("regex", "starts_with")
_TAKES_NOTHING = "the template that must equal it takes no event"

Admits = Callable[[Event], bool] | None
"""A test that each of a monitor's templates makes first, if there is one."""


class Check(NamedTuple):
    """The source of one condition: `steps` prepare its `operands` for `test`."""

    field: str
    attribute: str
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
        self.equal_to: dict[str, Any] = {}  # by a key's attribute: the form of what it must equal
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

    def _add(self, name: str, operator: str, forms: list[Any]) -> None:
        found = [self._values.source(form, self._scope, self.number) for form in forms]
        try:
            field = field_at(self.kind, name)
        except LookupError as error:
            self._values.problems.append((self.number, str(error)))
            return
        given = [classes for _, classes in found]
        if problem := _mismatch(field.classes, operator, given):
            problem = f"{self.kind.__name__}.{field.path} {problem}"
            self._values.problems.append((self.number, problem))
        ours, theirs = _readings(field, operator, given)
        attribute = field.attribute(ours)
        classes = (*READINGS[ours], NoneType) if ours else field.classes
        each_member = theirs if operator in _SETS else None
        if theirs and not each_member:
            found = [(f"{theirs.__name__}({source})", (object,)) for source, _ in found]
        sources = [fitted(classes, *each) for each in found]
        names, steps = self._prepare(operator, sources)
        a, refers = names[0], any(map(has_reference, forms))
        if each_member:
            steps.append(f"{a} = read_each({each_member.__name__}, {a})")
        if refers and operator == "equal":
            missing = missing_source(a, classes)
            steps.append(f"if {missing}: no_key({literal(field.path)}, {a}, {_TAKES_NOTHING!r})")
        elif refers and operator == "one_of":
            steps.append(f"{a} = present({literal(field.path)}, {a}, {NoneType in forms})")
        test = _test_source(f"event.{attribute}", operator, names)
        if ours is as_number_or_text:
            test = "not " * (operator == "other_than") + f"is_among(event.{field.attribute()}, {a})"
        self.checks.append(Check(field.path, field.attribute(), operator, sources, steps, test))
        self.preparation += steps
        if not refers:
            self._fits += [*steps, f"if not ({test}): return False"]
        if operator == "equal":
            self._note_equality(field, forms[0], sources[0])
        is_settled = self._index(field.path, attribute, classes, operator, names)
        if is_settled and ours is as_number_or_text:  # the index takes "07" for "7"
            self._choices, is_settled = f"map(as_number_or_text, {a})", False
        if not is_settled:
            self._tests.append(test)
            self.tested_values += names

    def _index(
        self, path: str, attribute: str, classes: Classes, operator: str, names: list[str]
    ) -> bool:
        """False if the index cannot take the condition."""
        if operator in _RANGES and (family := total_order(classes)):
            kinds = f"family_{self.number}_{len(self.checks)}"
            self.names[kinds] = family
            self.preparation += [
                f"if not (isinstance({n}, {kinds}) and {n} == {n}): refuse({literal(path)}, {n})"
                for n in names
            ]
            self._axes.append((Axis(attribute, *_RANGES[operator]), names))
            return True
        is_choice, a = operator == "one_of" and not self._choices, names[0]
        if not (hashable(classes) and (operator == "equal" or is_choice)):
            return False
        if is_choice:
            self._choices = a
        elif not {int, str}.issuperset(classes):  # a dict would find NaN by identity
            self.preparation.append(f"if {a} != {a}: {a} = object()")
        self._equal.append((attribute,))
        self._key.append("choice" if is_choice else a)
        return True

    def _note_equality(self, field: Field, form: Any, source: str) -> None:
        """As partitioning must know it: between the keys that it hashes."""
        if (other := self._values.field(form, self._scope)) is not None:
            if (field.is_in_record or other.is_in_record) and not all(
                each.is_in_record or total_order(each.classes) == (str,) for each in (field, other)
            ):
                return  # 17 equals "17" here, but the two are in different partitions
            form = ("field", form[1], other.key)
        self.equal_to[field.key] = form
        self._equal_sources[field.key] = f"as_text_key({source})" if field.is_in_record else source

    def _prepare(self, operator: str, found: list[str]) -> tuple[list[str], list[str]]:
        """Names for the values that the field is compared with, and the lines that set them."""
        a, b = f"a_{len(self.checks)}", f"b_{len(self.checks)}"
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


def _readings(
    field: Field, operator: str, operands: list[Classes]
) -> tuple[Reading | None, Reading | None]:
    """How to read the field and its operands. A side with no class is read as the other's."""
    given = tuple(cls for classes in operands for cls in classes)
    if field.is_in_record and operator in _SETS:  # each member may be of another class
        return as_number_or_text, as_member
    if field.is_untyped:
        ours = theirs = _reading(operator, given, field.is_in_record)
    elif OfRecord in given and object not in field.classes:
        ours, theirs = None, _reading(operator, field.classes, in_record=True)
    else:
        return None, None
    if theirs is as_number:
        return ours, as_number_if_any
    return ours, None if theirs is as_text and OfRecord not in given else theirs


def _reading(operator: str, other: Classes, in_record: bool) -> Reading | None:
    other = but_none(other)
    if operator in _ON_TEXT or (operator in _RANGES and total_order(other) == (str,)):
        return as_text
    if operator in _RANGES:
        return as_number if comparable(other, NUMBERS) else None
    if not in_record:
        return as_hashable
    if other == (bool,):
        return as_flag
    return as_number if are_numbers(other) else as_text_or_whole


def _mismatch(field: Classes, operator: str, operands: list[Classes]) -> str | None:
    if operator in _ON_TEXT and not comparable(field, (str,)):
        return f"is {describe(field)}, but {operator}() needs text"
    for classes in operands:
        if classes == (MemberDescriptorType,):
            return (
                "is compared with a field of a class, not of an event. Name the earlier template,"
                " order = match(Order), and write order.field"
            )
        if operator == "regex" or (operator in _SETS and comparable(classes, _COLLECTIONS)):
            continue
        classes = (str, int, bool) if OfRecord in classes else but_none(classes)
        if not comparable(field, classes) or (operator in _RANGES and classes == (NoneType,)):
            hint = "; for several values write one_of(...)" if classes[0] in _COLLECTIONS else ""
            return f"is {describe(field)} and cannot be compared with {describe(classes)}{hint}"
    return None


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


def _read_each(reading: Reading, members: Any) -> Any:
    """A set stays as it is, since a session would read it again for each event."""
    return members if isinstance(members, set | frozenset) else set(map(reading, members))


def _present(name: str, members: Any, takes_none: bool) -> list[Any]:
    """Those of the values from earlier matches that can be keys."""
    present = [each for each in members if each == each and (each is not None or takes_none)]
    if members and not present:
        no_key(name, next(iter(members)), _TAKES_NOTHING)
    return present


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
    "is_among": is_among,
    "last": _last,
    "members": _members,
    "no_key": no_key,
    "present": _present,
    "read_each": _read_each,
    "refuse": _refuse,
    "value_at": value_at,
    **{reading.__name__: reading for reading in READINGS},
}

"""Writes the source of a value in a pattern: a constant, a parameter, a field or arithmetic."""

from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any

from .attributes import Field, field_at
from .events import Event
from .expressions import ARITHMETIC, OPERATIONS, Form, is_reference
from .fields import NUMBERS, Classes
from .source import is_plain_name, literal
from .untyped import (
    as_number_if_any,
    as_text,
)

Scope = dict[int, tuple[int, ...]]
"""The templates that are sure to have matched, each with the slots that may hold its event."""


class OfRecord:
    """Among a value's classes, it says that a number may come as text."""


class Values:
    """Turns the expressions of a form into source, in the order in which they were flattened.

    `mark` goes before each use of `constants`, `bound` and `owner`.
    """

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

    def source(
        self, form: Any, scope: Scope, number: int | None, mark: str = ""
    ) -> tuple[str, Classes]:
        """The source of a value, and the classes that it may have."""
        if isinstance(form, type):
            return mark + self.constant(), (form,)
        if form[0] == "operation":
            operands = [self.source(operand, scope, number, mark) for operand in form[2:]]
            return _operation(OPERATIONS[form[1]], operands)
        if form[0] == "param":
            name = form[1]
            if name not in self._parameters:
                return self._refuse(number, "a param() of another class cannot be used here")
            self.parameters_used.add(name)
            default = self._parameters[name]
            return f"{mark}owner.{name}", (object if default is None else type(default),)
        _, template, name, *more = form
        self._constants += len(more)
        if template not in scope:
            return self._refuse(
                number,
                f".{name} is taken from a template that may not have matched yet; use one that"
                " comes before >>, outside ~ and not on just one side of | or ^",
            )
        column = int(name) if name.isdigit() else 0
        if column >= (width := self.widths.get(template, 1)):
            return self._refuse(number, f"[{name}] is beyond the stream's row of {width} value(s)")
        events = [f"{mark}bound[{slot + column}]" for slot in scope[template]]
        source = "".join(f"{event} if {event} is not None else " for event in events[:-1])
        source = f"({source}{events[-1]})"
        if any(self.slots[slot][1] for slot in scope[template]):
            source = f"last({source})"
        kind, path = self._referred(form, scope)
        if kind is object or not path:
            return unchecked_source(source, path), (object,)
        try:
            field = field_at(kind, path, computed=True)
        except LookupError as error:
            return self._refuse(number, str(error))
        classes = (object, OfRecord) if field.is_in_record else field.classes
        return f"{source}.{field.attribute()}", classes

    def field(self, form: Any, scope: Scope) -> Field | None:
        """The field of a row's first value that the form is, if it is just that."""
        if is_reference(form) and form[1] in scope and not form[2].isdigit():
            kind, path = self._referred(form, scope)
            with suppress(LookupError):
                return None if kind is object else field_at(kind, path, computed=True)
        return None

    def _referred(self, form: Form, scope: Scope) -> tuple[Any, str]:
        _, template, *names = form
        column = int(names.pop(0)) if names[0].isdigit() else 0
        return self.slots[scope[template][0] + column][0], ".".join(names)

    def _refuse(self, number: int | None, problem: str) -> tuple[str, Classes]:
        self.problems.append((number, problem))
        return "None", (object,)


def unchecked_source(source: str, path: str) -> str:
    """For a value whose class is unknown, where a plain name that it lacks is an error."""
    if not path:
        return source
    return f"{source}.{path}" if is_plain_name(path) else f"value_at({source}, {literal(path)})"


def _operation(operation: str, operands: list[tuple[str, Classes]]) -> tuple[str, Classes]:
    if operation not in ARITHMETIC:
        return operation.format(*(source for source, _ in operands)), (object,)
    every = tuple(cls for _, classes in operands for cls in classes)
    reading = (as_text if str in every else as_number_if_any).__name__
    operands = [(f"{reading}({s})" if OfRecord in each else s, each) for s, each in operands]
    if Decimal in every:
        sources = [fitted((Decimal,), *each) for each in operands]
        return operation.format(*sources), (object, Decimal)
    result = (object, float) if are_numbers(every) else (object,)
    return operation.format(*(source for source, _ in operands)), result


def are_numbers(classes: Classes) -> bool:
    """As far as they are known."""
    known = [cls for cls in classes if cls not in (object, OfRecord, NoneType)]
    return bool(known) and all(issubclass(cls, NUMBERS) for cls in known)


def fitted(field: Classes, source: str, classes: Classes) -> str:
    """To Python the float 19.99 is less than the Decimal, so a value takes its field's class."""
    if Decimal in field and float not in field and not {Decimal, int}.issuperset(classes):
        return f"as_decimal({source})"
    if float in field and Decimal not in field and Decimal in classes:
        return f"as_float({source})"
    return source

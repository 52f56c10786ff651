"""What Python allows in the body of a monitor class, but would not do what its writer meant."""

import ast
import builtins
import dataclasses
import dis
import inspect
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from textwrap import dedent
from types import CodeType, FunctionType, NoneType
from typing import TYPE_CHECKING, Any

import msgspec

from .attributes import field_at
from .conditions import Condition
from .durations import seconds
from .events import Event
from .expressions import Flattening, Parameter
from .fields import ATOMS, comparable, describe, signature_of
from .patterns import Pattern, Template

if TYPE_CHECKING:
    from .plans import Plan

_CONTAINERS = (list, dict, set, deque, bytearray)
_READ_ONLY = {"copy", "get", "items", "keys", "values", "most_common", "count", "index"}
_CHANGERS = {name for kind in _CONTAINERS for name in dir(kind)} - _READ_ONLY
_CHANGERS -= {name for kind in (frozenset, bytes) for name in dir(kind)}
_FIELDS = (dataclasses.Field, type(msgspec.field()))


def attribute_mistakes(cls: type, declared: Collection[str]) -> Iterator[str]:
    """`declared` names the attributes that are annotated, parameters or settings."""
    members, methods = _members(cls)
    hooks = {_letters(name): name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    for name, value in members.items():
        if isinstance(value, _FIELDS):
            yield f"{name} takes a plain default, such as [], which each instance gets a copy of"
        elif isinstance(value, FunctionType):
            hook = hooks.get(_letters(name), name)
            if hook.startswith("on_") and hook != name and name in vars(cls) and not vars(value):
                yield f"{name} would never be called; the hook is named {hook}"
        elif name in declared or name.startswith(("__", "_engine_")):
            continue
        elif isinstance(value, _CONTAINERS) and (
            not value or any(_changes(method, name) for method in methods)
        ):
            kind = type(value).__name__
            yield (
                f"{name} has no annotation, so all instances would share it and no snapshot"
                f" would hold it. Write {name}: {kind} = ... for state, or"
                f" {name}: ClassVar[{kind}] = ... to share it"
            )


def scope_mistakes(cls: type, constants: Iterable[Any]) -> Iterator[str]:
    """A function in a class body does not see the names of that body."""
    for function in constants:
        if isinstance(function, FunctionType):
            for step in dis.get_instructions(function):
                name = step.argval
                if (
                    step.opname == "LOAD_GLOBAL"
                    and name not in function.__globals__
                    and not hasattr(builtins, name)
                    and isinstance(getattr(cls, name, None), Parameter | Pattern)
                ):
                    yield (
                        f"a function cannot see {name}, which is a name of the class. Use it in a"
                        " condition, as in price=above(limit), or pass it to a step of a stream,"
                        " as in having(lambda tick, n, limit: n > limit, limit)"
                    )


def stale_values(cls: type, flat: Flattening, plan: Plan, is_standing: bool) -> Iterator[str]:
    """The attributes whose changes a declared listener would not see."""
    members, methods = _members(cls)
    bodies = {each._code for each in flat.templates}
    for base in cls.__mro__:
        read = {name for code in bodies if code.co_name == base.__name__ for name in _read(code)}
        for name in sorted(read & vars(base).keys()):
            value = vars(base)[name]
            if _is_among(value, flat.constants) and (
                isinstance(members[name], Parameter)
                or members[name] != value
                or any(_assigns(each, name) or _changes(each, name) for each in methods)
            ):
                yield (
                    f"the pattern keeps the first value of {name}, though a method or a subclass"
                    f" changes it; write {name} = param(...), and assign to it"
                )
    lasting = [step.template for step in plan.templates() if step.repeats and not is_standing]
    sources = [source for each in lasting for check in each.checks for source in check.operands]
    for name in sorted(plan.parameters):
        if any(re.search(rf"owner\.{name}\b", each) for each in sources):
            for method in methods:
                if _changes(method, name) and not _assigns(method, name):
                    yield (
                        f"{method.__name__} changes the parameter {name} in place, which a waiting"
                        f" template does not see; follow that with self.{name} = self.{name}"
                    )


@cache
def _read(body: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(body) if step.opname == "LOAD_NAME"}


def _is_among(value: Any, constants: list[Any]) -> bool:
    """As it is, or as the set or the seconds that a pattern makes of it."""
    is_collection = isinstance(value, list | set | tuple | dict | frozenset)
    if not (is_collection or isinstance(value, ATOMS)):
        return False
    made: object = None
    with suppress(TypeError, ValueError):
        made = frozenset(value) if is_collection else seconds(value)
    return any(
        each is value or (type(each) in (float, frozenset) and each == made) for each in constants
    )


def _assigns(method: FunctionType, name: str) -> bool:
    if name not in method.__code__.co_names:
        return False
    return any(
        isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node) == f"self.{name}"
        for node in _nodes(method)
    )


def _nodes(method: FunctionType) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(dedent(inspect.getsource(method))))
    except OSError, SyntaxError:
        return ()


def template_mistakes(template: Template) -> Iterator[str]:
    """In its predicates and its sets of values, which a plan does not look into."""
    kind = template._kind.__name__
    for predicate in template._predicates:
        if isinstance(predicate, type) and issubclass(predicate, Event):
            yield (
                f"a template has one class; for either write match({kind}) |"
                f" match({predicate.__name__}), or give the two a base class"
            )
        elif isinstance(predicate, FunctionType) and not _takes_one(predicate):
            yield (
                "a predicate takes one event. Compare with an earlier one in a condition, as in"
                " price=above(base.price), or in the action"
            )
    for name, wanted in template._conditions.items():
        try:
            field = field_at(template._kind, name).classes
        except LookupError:  # which the plan reports
            continue
        if type(wanted) is Condition and wanted.operator in ("one_of", "other_than"):
            values = wanted.operands[0]
            values = values._default if isinstance(values, Parameter) else values
            if isinstance(values, frozenset | set | list | tuple):
                for cls in set(map(type, values)) - {NoneType}:
                    is_inexact = cls is Decimal and float in field and Decimal not in field
                    if is_inexact or not comparable(field, (cls,)):
                        yield (
                            f"{kind}.{name} is {describe(field)} and cannot be compared with"
                            f" the {cls.__name__} in {wanted.operator}()"
                        )


def _takes_one(function: FunctionType) -> bool:
    try:
        signature_of(function, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    return True


def _members(cls: type) -> tuple[dict[str, Any], list[FunctionType]]:
    members = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
    return members, [value for value in members.values() if isinstance(value, FunctionType)]


def _letters(name: str) -> str:
    return name[:1] + name[1:].replace("_", "").lower()


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith(f"{__package__}.")


def _changes(method: FunctionType, name: str) -> bool:
    """Whether its source shows that it changes the attribute in place."""
    if name not in method.__code__.co_names:
        return False
    changed: ast.expr
    for node in _nodes(method):
        if isinstance(node, ast.AugAssign):
            changed = node.target
        elif (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)) or (
            isinstance(node, ast.Attribute) and node.attr in _CHANGERS
        ):
            changed = node.value
        else:
            continue
        while isinstance(changed, ast.Subscript):
            changed = changed.value
        if ast.unparse(changed) == f"self.{name}":
            return True
    return False

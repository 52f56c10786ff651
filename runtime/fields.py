"""What annotations say about the fields of an event class and the parameters of a function."""

import enum
import inspect
import types
import typing
from annotationlib import Format
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any
from uuid import UUID

import msgspec

from .annotations import define_names

Classes = tuple[type, ...]

NUMBERS: Classes = (int, float, Decimal, Fraction)
ATOMS: Classes = (*NUMBERS, str, bytes, types.NoneType, enum.Enum, date, time, timedelta, UUID)
"""Immutable values that hold no others."""


@cache
def field_classes(kind: type[msgspec.Struct]) -> dict[str, Classes]:
    """The classes that each field's values may have: `(object,)` where that is unknown."""
    return {name: classes_of(annotation) for name, annotation in annotations_of(kind).items()}


def signature_of(function: Callable[..., object], follow_wrapped: bool = True) -> inspect.Signature:
    """A user's annotation may name what is defined later, or only for a type checker."""
    return inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
    )


def assigned(cls: type) -> set[str]:
    """The attributes that its methods assign through `self`."""
    return {
        f"_{base.__name__.lstrip('_')}{name}" if name[:2] == "__" != name[-2:] else name
        for base in cls.__mro__
        for name in vars(base).get("__static_attributes__", ())
    }


def classes_of(annotation: Any) -> Classes:
    options = (typing.get_origin(option) or option for option in options_of(annotation))
    found = (dict if typing.is_typeddict(option) else option for option in options)
    return tuple(cls if isinstance(cls, type) and cls is not Any else object for cls in found)


def comparable(left: Classes, right: Classes) -> bool:
    """Whether a value of one of `left` can equal a value of one of `right`."""
    return any(
        issubclass(a, b) or issubclass(b, a) or (issubclass(a, NUMBERS) and issubclass(b, NUMBERS))
        for a in left
        for b in right
    )


def but_none(classes: Classes) -> Classes:
    return tuple(cls for cls in classes if cls is not types.NoneType) or classes


def hashable(classes: Classes) -> bool:
    return all(cls is not object and cls.__hash__ is not None for cls in classes)


def total_order(classes: Classes) -> Classes:
    """The family of mutually ordered values that the field holds, None aside; or nothing."""
    present = [cls for cls in classes if cls is not types.NoneType]
    families = (NUMBERS, (str,))
    return next((f for f in families if all(issubclass(cls, f) for cls in present)), ())


def describe(classes: Classes) -> str:
    return " or ".join("None" if cls is types.NoneType else cls.__name__ for cls in classes)


@cache
def is_immutable(kind: type[msgspec.Struct]) -> bool:
    """Whether nothing can change inside an event of this class."""
    return _immutable(kind, ())


def _immutable(annotation: Any, enclosing: Classes) -> bool:
    for option in options_of(annotation):
        if typing.get_origin(option) in (tuple, frozenset):
            parts = [part for part in typing.get_args(option) if part is not ...]
        elif isinstance(option, msgspec.StructMeta) and option.__struct_config__.frozen:
            struct = typing.cast(type[msgspec.Struct], option)
            parts = [] if struct in enclosing else list(annotations_of(struct).values())
            enclosing = (*enclosing, struct)
        elif isinstance(option, type) and issubclass(option, ATOMS):
            continue
        else:
            return False
        if not all(_immutable(part, enclosing) for part in parts):
            return False
    return True


def annotations_of(kind: type[msgspec.Struct]) -> dict[str, Any]:
    define_names(kind)
    try:
        return {field.name: field.type for field in msgspec.structs.fields(kind)}
    except NameError:  # an annotation names a class that is local, or not defined yet
        hints = typing.get_type_hints(kind, format=Format.FORWARDREF)
        return {name: hints[name] for name in kind.__struct_fields__}


def options_of(annotation: Any) -> list[Any]:
    """The alternatives of a union, with the wrappers that do not change a value's class removed."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return [option for argument in arguments for option in options_of(argument)]
    if origin in (typing.Annotated, typing.Final):
        return options_of(arguments[0])
    if origin is typing.Literal:
        return [type(argument) for argument in arguments]
    if isinstance(annotation, typing.NewType):
        return options_of(annotation.__supertype__)
    return [types.NoneType if annotation is None else annotation]

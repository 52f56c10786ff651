"""Values that a pattern learns as it runs: fields of earlier matches, parameters, arithmetic."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn, cast

from .errors import DefinitionError, caller
from .scalars import native, with_native

MAX_DEPTH = 100
_USUAL = frozenset((str, int, float))
_AS_THEY_ARE = (str, float, datetime)
"""Their subclasses serve as they are, and saved listeners are known by them."""

Form = tuple[Any, ...]
"""The structure of a pattern or expression as nested tuples, with each constant's class in its
place. Patterns that differ only in their constants have one form, and so share one plan."""


class Flattening:
    """What is lifted out of a pattern while its form is written."""

    __slots__ = ("constants", "templates")

    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.templates: dict[Any, int] = {}

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind not in _USUAL:
            if issubclass(kind, Expression):
                return value._form(self)
            if not issubclass(kind, _AS_THEY_ARE):
                kind = type(value := native(value))
        self.constants.append(value)
        return kind

    def number(self, template: Any) -> int:
        """Templates are known by identity; in a form, by their order of first mention."""
        return self.templates.setdefault(template, len(self.templates))


def _forward(symbol: str) -> Callable[[Expression, Any], Expression]:
    return lambda self, other: Operation(f"({{}} {symbol} {{}})", self, other)


def _reflected(symbol: str) -> Callable[[Expression, Any], Expression]:
    return lambda self, other: Operation(f"({{}} {symbol} {{}})", other, self)


def _refuse(self: Expression, *_: object) -> NoReturn:
    raise DefinitionError(
        f"{caller()}: a field reference or parameter has no value yet, so it cannot be compared or"
        " used with and, or, not, if. Write a condition instead, as in"
        " match(Tick, symbol=news.symbol, price=above(base.price)), or test it in the action"
    )


def _refuse_use(self: Expression, *_: object, **__: object) -> NoReturn:
    raise DefinitionError(
        f"{caller()}: a field reference or parameter has no value yet, so it cannot be called, put"
        " in text or looked up in a dict. Make a table a parameter, as in limits = param({...}) and"
        " limits[order.level]; or call self.listen in an action, where the event is at hand"
    )


class Expression:
    """Attribute names here start with an underscore, as the others name fields."""

    __slots__ = ()

    def _form(self, flat: Flattening) -> Form:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Attribute("getattr({}, {})", self, name)

    def __getitem__(self, key: Any) -> Any:
        return Operation("{}[{}]", self, key)

    def __neg__(self) -> Expression:
        return Operation("(-{})", self)

    def __abs__(self) -> Expression:
        return Operation("abs({})", self)

    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __pow__, __rpow__ = _forward("**"), _reflected("**")
    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __iter__ = _refuse
    __hash__ = __format__ = __str__ = _refuse_use


OPERATIONS = (
    *(f"({{}} {symbol} {{}})" for symbol in ("+", "-", "*", "/", "//", "%", "**")),
    *("getattr({}, {})", "{}[{}]", "(-{})", "abs({})"),
)
"""The source of each operation. Forms are stored, so they name one by its place here."""
ARITHMETIC = frozenset(OPERATIONS) - {"getattr({}, {})", "{}[{}]"}


class Operation(Expression):
    __slots__ = ("_operands", "_source")

    def __init__(self, source: str, *operands: Any) -> None:
        self._source = source
        self._operands = operands

    __call__ = _refuse_use

    def _form(self, flat: Flattening) -> Form:
        return ("operation", OPERATIONS.index(self._source), *map(flat.value, self._operands))


class Attribute(Operation):
    """Of a field, it lengthens that field's path, so that the plan can check the whole."""

    __slots__ = ()

    def _form(self, flat: Flattening) -> Form:
        form = super()._form(flat)
        return (*form[2], self._operands[1]) if is_reference(form[2]) else form


def is_reference(form: Any) -> bool:
    """Whether it is ("field", the template's number, each name in the path)."""
    return type(form) is tuple and len(form) > 2 and form[0] == "field" and type(form[1]) is int


def has_reference(form: Any) -> bool:
    return is_reference(form) or (type(form) is tuple and any(map(has_reference, form)))


def without_paths(form: Any) -> Any:
    """The form as stored fingerprints have it: the later names of a path are only constants."""
    if is_reference(form) and len(form) > 3:
        return ("operation", OPERATIONS.index("getattr({}, {})"), without_paths(form[:-1]), str)
    return tuple(map(without_paths, form)) if type(form) is tuple else form


class FieldReference(Expression):
    __slots__ = ("_name", "_template")

    def __init__(self, template: Any, name: str) -> None:
        self._template = template
        self._name = name

    def _form(self, flat: Flattening) -> Form:
        return ("field", flat.number(self._template), self._name)


class Parameter(Expression):
    """Has no `__get__`, so an instance reads its own plain value at the usual speed."""

    __slots__ = ("_default", "_name")

    def __init__(self, default: Any) -> None:
        self._default = default
        self._name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: Any, value: Any) -> None:
        instance._engine_group.set_parameter(instance, self._name, with_native(value))

    def _form(self, flat: Flattening) -> Form:
        return ("param", self._name)


def param[T](default: T) -> T:
    """Declare a parameter of a monitor: set by config, usable in its conditions and durations."""
    return cast(T, Parameter(with_native(default)))

"""Functions made from generated source. Only names that were checked are written into it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from keyword import iskeyword
from symtable import symtable
from types import CodeType
from typing import Any


def define(arguments: str, body: Iterable[str], names: dict[str, Any]) -> Callable[..., Any]:
    """A function with that body, whose globals are `names`."""
    names["__name__"] = __name__  # marks its frames as ours in tracebacks
    exec(_compile(_function(arguments, body)), names)
    function: Callable[..., Any] = names.pop("function")
    return function


def globals_read(arguments: str, body: Iterable[str]) -> frozenset[str]:
    """The names that such a function would look up outside itself. Attributes are not names."""
    return _globals_read(_function(arguments, body))


def is_plain_name(name: str) -> bool:
    """Whether source can hold it as it is."""
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def literal(text: str) -> str:
    """Source for text of the user's. It has no `$`, with which a stream's source marks names."""
    return repr(text).replace("$", r"\x24")


class Globals:
    """The values that generated source refers to."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def name(self, value: Any) -> str:
        name = f"g{len(self.values)}"
        self.values[name] = value
        return name


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def grouped(parts: list[str]) -> str:
    """One value stands for itself, and any other number makes a tuple."""
    return parts[0] if len(parts) == 1 else as_tuple(parts)


def as_tuple(parts: Iterable[str]) -> str:
    return f"({''.join(f'{part}, ' for part in parts)})"


def _function(arguments: str, body: Iterable[str]) -> str:
    return "\n    ".join([f"def function({arguments}):", *body])


@lru_cache(maxsize=4096)
def _globals_read(source: str) -> frozenset[str]:
    scopes, found = symtable(source, "<correlator>", "exec").get_children(), set[str]()
    for scope in scopes:  # which grows
        scopes += scope.get_children()
        found.update(each.get_name() for each in scope.get_symbols() if each.is_global())
    return frozenset(found)


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    return compile(source, "<correlator>", "exec")

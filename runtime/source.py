"""Functions made from generated source. Only names that were checked are written into it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType
from typing import Any


def define(arguments: str, body: Iterable[str], names: dict[str, Any]) -> Callable[..., Any]:
    """A function with that body, whose globals are `names`."""
    names["__name__"] = __name__  # marks its frames as ours in tracebacks
    exec(_compile("\n    ".join([f"def function({arguments}):", *body])), names)
    function: Callable[..., Any] = names.pop("function")
    return function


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


@lru_cache(maxsize=4096)
def _compile(source: str) -> CodeType:
    return compile(source, "<correlator>", "exec")

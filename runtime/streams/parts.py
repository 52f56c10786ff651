"""One aggregate of a window, and the source that keeps it up to date."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..source import as_tuple, indent
from .aggregate import Aggregate, Inline

Call = tuple[Any, Sequence[Any]]
"""The serial of an item, and what was read of it for each aggregate."""


class Part(NamedTuple):
    """In the methods, `a` names the aggregate and `v` what was read of an item for it.

    `if_missing` is a statement to run for a value that an inline aggregate does not get.
    """

    cls: type[Aggregate]
    options: str  # source
    inputs: list[str]  # source
    inline: Inline | None = None
    replayed: bool = False
    sparse: bool = False

    def reading(self) -> str:
        return as_tuple(self.inputs) if len(self.inputs) > 1 else "".join(self.inputs) or "True"

    def arguments(self, v: str) -> str:
        given = [f"*{v}" if len(self.inputs) > 1 else v] if self.inputs else []
        return ", ".join(given + ["number"] * self.cls._numbered)

    def calls(self, items: list[Call], index: int) -> list[tuple[Any, ...]]:
        """The arguments that its `add` gets for these items."""
        width, numbered = len(self.inputs), self.cls._numbered
        return [
            (*(values[index] if width > 1 else [values[index]] * width), *[number] * numbered)
            for number, values in items
            if values[index] is not None
        ]

    def add_source(self, a: str, v: str, cause: str, if_missing: str = "") -> list[str]:
        """A value that is missing, or that the aggregate refuses, becomes None."""
        if self.inline:  # the rest is out of line, since long jumps slow the interpreter
            other = f"{v} = $node.add_unusual({a}, {v}, {cause})"
            return self._usually(self.inline.add, a, v, other, if_missing)
        each = [f"{v}[{n}]" for n in range(len(self.inputs))] if len(self.inputs) > 1 else [v]
        missing = " or ".join(f"{value} is None or {value} != {value}" for value in each)
        call = f"{a}.add({self.arguments(v)})"
        return [
            "try:",
            f"    if {missing}: {v} = None",
            f"    elif not {call}: {v} = None" if self.sparse else f"    else: {call}",
            "except Exception as error:",
            f"    {v} = None",
            f"    $node.listener.fail_later({cause}, error)",
        ]

    def remove_source(self, a: str, v: str, if_missing: str = "") -> list[str]:
        if self.inline:
            other = f"$node.remove_unusual({a}, {v})"
            return self._usually(self.inline.remove, a, v, other, if_missing)
        return [
            "try:",
            f"    if {v} is not None: {a}.remove({self.arguments(v)})",
            "except Exception as error:",
            "    $node.listener.fail_later(None, error)",
        ]

    def result_source(self, a: str, target: str, cause: str) -> list[str]:
        result = self.inline.value if self.inline else "{a}.value()"
        return [
            f"try: {target} = {result.format(a=a)}",
            "except Exception as error:",
            f"    {target} = None",
            f"    $node.listener.fail_later({cause}, error)",
        ]

    def _usually(self, usual: str, a: str, v: str, other: str, if_missing: str) -> list[str]:
        assert self.inline is not None
        rest = [other, f"if {v} is None: {if_missing}"] if if_missing else [other]
        return [f"if {self.inline.usual}: {usual}".format(a=a, v=v), "else:", *indent(rest)]


def names(letter: str, parts: Sequence[Part]) -> list[str]:
    return [f"{letter}{n}" for n in range(len(parts))]

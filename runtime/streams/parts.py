"""One aggregate of a window, and the source that keeps it up to date."""

from collections.abc import Sequence
from typing import NamedTuple

from ..source import as_tuple, indent
from .aggregate import Aggregate, Inline


class Part(NamedTuple):
    """In the methods, `a` names the aggregate and `v` what was read of an item for it.

    `if_missing` is a statement to run for a value that the aggregate does not get.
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

    def add_source(self, a: str, v: str, cause: str, if_missing: str = "") -> list[str]:
        """A value that is missing, or that the aggregate refuses, becomes None."""
        each = [f"{v}[{n}]" for n in range(len(self.inputs))] if len(self.inputs) > 1 else [v]
        missing = " or ".join(f"{value} is None or {value} != {value}" for value in each)
        call = f"{a}.add({self.arguments(v)})"
        general = [
            "try:",
            f"    if {missing}: {v} = None",
            f"    elif not {call}: {v} = None" if self.sparse else f"    else: {call}",
            "except Exception as error:",
            f"    {v} = None",
            f"    $node.fail_later({cause}, error)",
        ]
        return self._unless_usual("add", a, v, general, if_missing)

    def remove_source(self, a: str, v: str, if_missing: str = "") -> list[str]:
        general = [
            "try:",
            f"    if {v} is not None: {a}.remove({self.arguments(v)})",
            "except Exception as error:",
            "    $node.fail_later(None, error)",
        ]
        return self._unless_usual("remove", a, v, general, if_missing)

    def result_source(self, a: str, target: str, cause: str) -> list[str]:
        result = self.inline.value if self.inline else "{a}.value()"
        return [
            f"try: {target} = {result.format(a=a)}",
            "except Exception as error:",
            f"    {target} = None",
            f"    $node.fail_later({cause}, error)",
        ]

    def _unless_usual(
        self, method: str, a: str, v: str, general: list[str], if_missing: str
    ) -> list[str]:
        if if_missing:
            general.append(f"if {v} is None: {if_missing}")
        if (inline := self.inline) is None:
            return general
        usual = f"if {inline.usual}: {getattr(inline, method)}".format(a=a, v=v)
        return [usual, "else:", *indent(general)]


def names(letter: str, parts: Sequence[Part]) -> list[str]:
    return [f"{letter}{n}" for n in range(len(parts))]

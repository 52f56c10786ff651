"""The function that is being written."""

from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from ..source import Globals, define, globals_read
from ..templates import HELPERS

if TYPE_CHECKING:
    from ..context import Context

_LOCALS = {
    "listener": "node.listener",
    "constants": "listener.constants",
    "owner": "listener.owner",
    "journal": "context.journal",
    "serials": "context.serials",
}

DEEPEST = 3
"""Steps that lie deeper than this below the function's own are called, not written out."""


class Writer(Globals):
    """Lines may use `context` and any of `_LOCALS`."""

    def __init__(self, context: Context) -> None:
        super().__init__({**HELPERS, "context": context})
        self.context = context
        self._numbers = count()

    def variable(self) -> str:
        return f"n{next(self._numbers)}"

    def function(self, arguments: str, lines: list[str]) -> Callable[..., Any]:
        read = set(globals_read(arguments, lines))
        for local, source in reversed(_LOCALS.items()):
            if local in read:
                lines = [f"{local} = {source}", *lines]
                read |= globals_read(arguments, [source])
        return define(arguments, lines, self.values)

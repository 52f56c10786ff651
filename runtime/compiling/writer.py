"""The function that is being written."""

import re
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from ..source import Globals, define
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
        for local, source in reversed(_LOCALS.items()):
            if local not in arguments and re.search(rf"(?<![.\w]){local}\b", " ".join(lines)):
                lines = [f"{local} = {source}", *lines]
        return define(arguments, lines, self.values)

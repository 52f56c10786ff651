"""Source that runs on behalf of a running stream, as a function or as part of a larger one."""

import re
from collections.abc import Callable
from typing import Any

from ..counts import count_source
from ..source import as_tuple, define
from ..templates import HELPERS

_MARK = re.compile(r"\$([a-z]+)(\d*)(?:_(\d+))?")
_PATHS = {
    "node": "node",
    "owner": "node.listener.owner",
    "context": "node.context",
    "action": "node.action",
    "meter": "node.meter",
    "constants": "node.constants",
    "bound": "node.bound",
    "window": "node.windows[{}]",
    "panes": "node.windows[{}].panes",
    "onward": "node.windows[{}].stage.onward",
    "tallies": "node.windows[{}].tallies",
    "items": "node.windows[{}].items",
    "newest": "node.windows[{}].items.newest[{}]",
}
"""What stays the same for as long as a stream runs."""

_IF_SAVED = "if $context.journal is not None: "
_IF_COUNTED = "if $meter is not None: "

MAY_BE_LATE = "$context.late is not None"
COUNT_SOURCE = _IF_COUNTED + count_source("$meter")


def touch_source(pane: str) -> str:
    return f"{_IF_SAVED}$context.journal.changed[{pane}] = None"


class Fragment:
    """In `lines`, `$name` stands for one of the above, with its indexes after it: `$newest0_1`.

    `function` takes the stream's node, then `arguments`; or the owner first, if `owned`.
    """

    def __init__(self, arguments: str, lines: list[str], owned: bool = False) -> None:
        self._lines = lines
        marks = (mark for line in lines for mark in _MARK.finditer(line))
        self._paths = {mark[0]: _PATHS[mark[1]].format(mark[2], mark[3]) for mark in marks}
        leading = ["owner", "node"] if owned else ["node"]
        found = [f"{m[1:]} = {path}" for m, path in self._paths.items() if m[1:] not in leading]
        body = [*found, *[line.replace("$", "") for line in lines]]
        self.function = define(", ".join([*leading, arguments]), body, dict(HELPERS))

    def inline(self, node: Any, name: Callable[[Any], str]) -> list[str]:
        """The lines for this one node, with what the function would look up already found."""
        values = define("node", [f"return {as_tuple(self._paths.values())}"], {})(node)
        names = dict(zip(self._paths, map(name, values), strict=True))
        is_saved = node.context.journal is not None  # the lines are written again if that changes
        lines = [line for line in self._lines if is_saved or _IF_SAVED not in line]
        if not node.context.has_seen_late:  # likewise
            lines = [line.replace(MAY_BE_LATE, "False") for line in lines]
        if node.meter is None:
            lines = [line for line in lines if _IF_COUNTED not in line]
        lines = [line.replace(_IF_COUNTED, "") for line in lines]
        return [_MARK.sub(lambda mark: names[mark[0]], line) for line in lines]

"""Decides when the trees of a table are walked for a whole batch, before its first event runs.

That is quicker, but needs a copy of the trees, which any change to them spoils. So a table is
copied only once it has stayed the same for long enough to have paid for that.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .events import Event
from .matcher import Matcher, Table

if TYPE_CHECKING:
    from .flat_trees import Hits

LONGEST = 8192
"""The most events that are looked up together."""
_FEWEST = 256
"""With fewer, the calls into numpy cost more than they save."""
_LEAST_TEMPLATES = 500
_LEAST_CALM = 50_000
"""In events. What these would save pays for importing numpy."""
_COPIED_PER_EVENT = 4
"""In a very large table, what one event would save pays for copying this many templates."""


def foresee(
    matcher: Matcher, kinds: Iterable[type[Event]], events: Sequence[Event], wanted: Sequence[str]
) -> dict[tuple[type[Event], Table], Hits]:
    """The hits of each class in its largest calm table, with the attributes that are `wanted`."""
    found: dict[tuple[type[Event], Table], Hits] = {}
    if len(events) < _FEWEST:
        return found
    calm = [table for table in matcher.tables.values() if _is_calm(table, len(events))]
    for kind in kinds if calm else ():
        own = [table for table in calm if issubclass(kind, table.shape.kind)]
        if table := max(own, key=lambda table: table.packed, default=None):
            alike = [event for event in events if type(event) is kind]
            if hits := _look_up(table, alike, wanted):
                found[kind, table] = hits
    for table in calm:
        if not any(table is used for _, used in found):
            table.calm = 0  # so that trying in vain costs little
    return found


def _is_calm(table: Table, count: int) -> bool:
    if table.packed < _LEAST_TEMPLATES or table.shape.tested or table.shape.phase != "ordinary":
        return False
    table.calm += count
    return table.calm > _LEAST_CALM + table.packed // _COPIED_PER_EVENT


def _look_up(table: Table, events: list[Event], wanted: Sequence[str]) -> Any:
    if len(events) < _FEWEST or not table.space.is_numeric:
        return None
    if table.flat is None:
        from .flat_trees import FlatTrees

        table.flat = FlatTrees(table, wanted)
    return table.flat.look_up(events, max(_FEWEST, len(events) // 4))

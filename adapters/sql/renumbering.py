"""Notices when numbers that the SQL source has read may have been given to other rows."""

from typing import TYPE_CHECKING, NamedTuple

from ...runtime.errors import StateError
from .position import RECENT_ROWS, Identity, Position

if TYPE_CHECKING:
    from .polling import Snapshot


class Renumbering(NamedTuple):
    position: Position
    """From which to read on."""
    has_other_rows: bool
    """Whether there are rows already between that and the old position."""


def find_renumbering(
    table: Snapshot, at: Position, identity: Identity, name: str
) -> Renumbering | None:
    if type(at.value) is not int:
        return None
    last = table.rows({"=": at.value})
    if at.last_known(last, identity) is not None:
        return None
    lowest = table.rows({}, "LIMIT 1")
    began_again = bool(lowest) and at.began_again(lowest[0], identity)
    if not identity.is_reused:  # then it takes a reset, and updates must not pass for one
        is_other = bool(last) and at.has_another_time(last[0], identity)
        if not (began_again and (is_other or table.greatest(at.value) is None)):
            return None
    recent = table.rows({">": at.floor, "<=": at.value})
    if (known := at.last_known(recent, identity)) is not None:
        if not identity.is_reused:
            return None
        at.go_back(known, recent, identity)
        return Renumbering(at, recent[-1][0] > known)
    if lowest and at.floor is not None and lowest[0][0] <= at.floor and not began_again:
        raise StateError(
            f"the last {RECENT_ROWS:,} rows that were read from {name} are gone or changed, and"
            " SQLite uses their ids again, so new rows cannot be told from old. Declare the cursor"
            " with AUTOINCREMENT, and give the source another name to read it from the start"
        )
    return Renumbering(Position(at.cursor), bool(lowest) and lowest[0][0] <= at.value)

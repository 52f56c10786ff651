"""The receipts of live input, in rows of their own, so that a snapshot writes only the new ones."""

from ...adapters.live.transport import RECEIPT_BYTES, RECEIPTS_KEPT
from ...adapters.live.turns import Turn
from ...persistence.snapshots import Snapshots, Update

SPACE = "receipts"

_PER_ROW = 100
_ROW_BYTES = _PER_ROW * RECEIPT_BYTES
_ROWS = RECEIPTS_KEPT // _PER_ROW + 1


class Receipts:
    """A row's key is its source and its number. Each is filled before the next is begun."""

    def __init__(self, snapshots: Snapshots | None) -> None:
        self._rows: dict[str, dict[int, bytes]] = {}
        self._changed: set[tuple[str, int]] = set()
        for key, row in sorted(snapshots.rows(SPACE)) if snapshots else ():
            self._rows.setdefault(key[:-8].decode(), {})[int.from_bytes(key[-8:])] = row

    def of(self, source: str) -> bytes:
        return b"".join(self._rows.get(source, {}).values())

    def note(self, turn: Turn) -> None:
        for source, receipts in turn.receipts.items():
            rows = self._rows.setdefault(source, {0: b""})
            last = next(reversed(rows))
            data = rows[last] + receipts
            for number, at in enumerate(range(0, len(data), _ROW_BYTES), last):
                rows[number] = data[at : at + _ROW_BYTES]
                self._changed.add((source, number))
                if rows.pop(number - _ROWS, None) is not None:
                    self._changed.add((source, number - _ROWS))

    def cut(self) -> dict[str, Update]:
        rows = {
            source.encode() + number.to_bytes(8): self._rows[source].get(number)
            for source, number in sorted(self._changed)
        }
        self._changed.clear()
        gone = [key for key, row in rows.items() if row is None]
        kept = [(key, row) for key, row in rows.items() if row is not None]
        return {SPACE: Update(gone, kept)} if rows else {}

"""Remembers where processes died, to tell an event that kills from a kill that came from outside.

A host that dies twice in one epoch then takes it carefully, saying what it is about to run. An
arrival at which it dies twice more is skipped.
"""

from collections import Counter

import msgspec

from ..messages import Epoch, Request
from .links import Address

_BEFORE_CARE = 2
_BEFORE_SKIPPING = 2
_BEFORE_GIVING_UP = 6

_Spot = tuple[Address, object]


class Suspects:
    def __init__(self) -> None:
        self.marks: dict[Address, int | None] = {}
        self._deaths: Counter[_Spot] = Counter()
        self._blamed: Counter[tuple[_Spot, int | None]] = Counter()
        self._skipped: dict[_Spot, list[int]] = {}

    def guard(self, address: Address, epoch: Epoch) -> Epoch:
        spot = address, epoch.number
        if self._deaths[spot] < _BEFORE_CARE:
            return epoch
        return msgspec.structs.replace(epoch, careful=True, skip=self._skipped.get(spot, []))

    def died(self, address: Address, request: Request | None) -> str | None:
        """Note a death during `request`. If to try again is of no use, say what was running."""
        arrival = self.marks.pop(address, None)
        self.marks.clear()
        if request is None:
            return None
        if isinstance(request, Epoch) and request.number is not None:
            spot: _Spot = address, request.number
            doing = f"in {request.hook}" if request.hook else "in a timer's action"
            arrival = arrival if request.careful else None
        else:
            spot, arrival = (address, type(request)), None
            doing = "as it starts, recovers or saves its state"
        self._deaths[spot] += 1
        self._blamed[spot, arrival] += 1
        if arrival is None:
            return doing if self._blamed[spot, None] >= _BEFORE_GIVING_UP else None
        if self._blamed[spot, arrival] >= _BEFORE_SKIPPING:
            self._skipped.setdefault(spot, []).append(arrival)
        return None

    def progressed(self) -> None:
        """A snapshot has been taken, so every host can start and save."""
        for spot, arrival in list(self._blamed):
            if isinstance(spot[1], type):
                del self._blamed[spot, arrival]

"""What a live source keeps of one of its partitions."""

from collections import deque

from ..ordering.watermarks import Watermark
from .decoder import LiveDecoder
from .receiver import Arrival
from .turns import Place


class Partition:
    def __init__(self, place: Place, decoder: LiveDecoder, now: float) -> None:
        self.position, self.decoder = place.position, decoder
        self.watermark = Watermark(place.latest, place.lead, place.allowance, place.delay)
        self.heard_at = self.learned_at = now
        self.logged_head: bytes | None = None
        self.parked: deque[Arrival] = deque()
        """What came while it was ahead of another. That is neither decoded nor logged yet."""
        self.parked_bytes = 0
        self.is_paused = False
        self.pauses = 0
        """How many the receiver has yet to end."""

    @property
    def is_set_aside(self) -> bool:
        """Whether it may have rows that are not being read."""
        return bool(self.parked or self.pauses)

"""Finds in a topic the events that a release without transactions sent before it was killed.

That release marked where to look with the offsets of the group "correlator-RUN". Their metadata is
the number of the last event before them. Only stored state from then still needs this.
"""

from contextlib import closing

from .clients import ANSWER_SECONDS, Clients, checked, places
from .scanner import committed_messages, extent

ID_HEADER = "correlator-id"


class Untracked:
    """If the marks have expired, the whole topic is read."""

    def __init__(self, clients: Clients, topic: str, run: str) -> None:
        starts, ends = extent(clients, topic)
        with closing(clients.consumer(f"correlator-{run}")) as consumer:
            answers = checked(consumer.committed(places(starts), ANSWER_SECONDS))
        marks = [each for each in answers if each.offset >= 0]
        for mark in marks:
            starts[topic, mark.partition] = max(starts[topic, mark.partition], mark.offset)
        self._covered = max((int(each.metadata or 0) for each in marks), default=0)
        self._present, self._last_of_key = set[int](), dict[bytes, int]()
        for message in committed_messages(clients, starts, ends):
            found = dict(message.headers() or ()).get(ID_HEADER) or b""
            sender, _, digits = found.rpartition(b"-")
            if sender == run.encode() and digits.isdigit():
                self._present.add(int(digits))
                self._last_of_key[message.key()] = int(digits)

    def has(self, number: int, key: str | None) -> bool:
        """Compaction may have removed it, but then a later one with its key vouches for it."""
        vouched = 0 if key is None else self._last_of_key.get(key.encode(), 0)
        return number <= max(self._covered, vouched) or number in self._present

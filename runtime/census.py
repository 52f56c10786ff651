"""Counts a monitor's listeners and partial matches, from a sample where there are many."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from .counts import ActionMeter
from .events import UNTIMED, Event
from .groups import Group
from .nodes import And, Branch, Node, Or, Waiter, Xor
from .streams.panes import Pane

EXACT_UP_TO = 200
_FEWEST = 8


class Waiting:
    """What the listeners of one action hold."""

    def __init__(self) -> None:
        self.listeners = self.partial_matches = 0.0
        self.oldest = math.inf
        """The time of the earliest event in a partial match."""


class Census:
    """Takes about the same time however much state the monitor has."""

    def __init__(self, group: Group) -> None:
        self.actions: dict[ActionMeter, Waiting] = defaultdict(Waiting)
        self.is_estimate = False
        if not group.needs_release:  # no instance has ever had a listener of its own
            return
        self.is_estimate = group.shelved > 0
        with_shelved = 1 + group.shelved / (len(group.sessions) or 1)
        for instances, scale in (group.sessions, with_shelved), (group.instances, 1.0):
            for instance, weight, room in self._sample(instances.values(), scale, EXACT_UP_TO):
                listeners = instance._engine_listeners or ()
                for listener, share, left in self._sample(listeners, weight, room):
                    assert listener.root is not None
                    waiting = self.actions[listener.meter]
                    waiting.listeners += share
                    waiting.partial_matches += share * self._partial(listener.root, waiting, left)

    def _partial(self, node: Node, waiting: Waiting, room: int) -> float:
        own = 0
        if node.has_matched():
            times = [event.time for event in held_events(node) if event.time != UNTIMED]
            own, waiting.oldest = 1, min([waiting.oldest, *times])
        if isinstance(node, And):
            own = max(own, sum(map(len, node.results.values())))
        if not isinstance(node, Branch) or isinstance(node, Pane):
            return own
        sample = self._sample(node.children, 1.0, room)
        inner = [weight * self._partial(child, waiting, left) for child, weight, left in sample]
        # The sides of these hold the same events.
        return max([own, *inner]) if own and isinstance(node, And | Or | Xor) else sum(inner) or own

    def _sample[T](
        self, items: Collection[T], weight: float, room: int
    ) -> Iterator[tuple[T, float, int]]:
        """Each with how many it stands for, and the room for its own parts.

        The first two are always there: they are the oldest, and often unlike the rest.
        """
        if len(items) <= max(room, _FEWEST):
            left = room if len(items) <= _FEWEST else room // len(items)
            return ((item, weight, left) for item in items)
        self.is_estimate = True
        rest = iter(items)
        first = [(item, weight, room // 2) for item in islice(rest, 2)]
        step = (len(items) - 2) // max(room // 2, _FEWEST - 2) | 1  # odd, as they may alternate
        picked = list(islice(rest, 0, None, step))
        share = weight * (len(items) - 2) / len(picked)
        return chain(first, ((item, share, 0) for item in picked))


def held_events(node: Node) -> list[Event]:
    """Those of its partial match; of a repeat or a conjunction, the earliest."""
    held: list[Any] = list(node.bound)
    if isinstance(node, Waiter):
        held.append(node.taken)
    elif isinstance(node, And):
        held += [each for firings in node.results.values() if firings for each in firings[0]]
    firsts = [each[0] if type(each) is list and each else each for each in held]
    return list({id(each): each for each in firsts if isinstance(each, Event)}.values())

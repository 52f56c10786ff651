"""A class's sessions in the order of their birth, whether they are in memory or not."""

import math
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from operator import itemgetter
from typing import Any

from ..groups import Group


def all_ages(group: Group) -> list[int]:
    """Two ages between which lie those of all its sessions, and of none that is yet to be born."""
    serials = group.context.serials
    for session in group.sessions.values():
        session._engine_age = session._engine_age or next(serials)
    return [0, next(serials)]


def oldest_first(
    group: Group,
    ages: list[int],
    shelved: Iterable[tuple[int, Any]],
    fetch: Callable[[Any], Any],
) -> Iterator[Any]:
    """Those between `ages` that are alive when their turn comes. Moves the first age past each.

    `shelved` has the ages and keys of those that may be out of memory, in order.
    """
    in_memory = sorted(
        ((each._engine_age, key) for key, each in group.sessions.items()), key=itemgetter(0)
    )
    for age, key in merge(in_memory, shelved, key=itemgetter(0)):
        if ages[0] < age < ages[1]:
            session = group.sessions.get(key)
            if session is None:
                session = fetch(key)
            if session is not None and session._engine_age == age:
                ages[0] = age
                yield session


def sort_by_age(group: Group) -> None:
    """Those that no snapshot has given an age are the youngest, and are in order."""
    by_age = sorted(group.sessions.items(), key=lambda item: item[1]._engine_age or math.inf)
    group.sessions.clear()
    group.sessions.update(by_age)

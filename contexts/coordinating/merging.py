"""Puts together what the hosts of an app gave out in one epoch."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

from ...adapters.formats.rows import TICK
from ...runtime.events import Failure
from ..messages import Output
from .conductor import Finished


def outputs_by_sink(finished: Finished) -> dict[str, list[Output]]:
    found: dict[str, list[Output]] = {}
    for done in finished.replies:
        for output in done.outputs:
            if output.count:
                found.setdefault(output.sink, []).append(output)
    return found


def interleaved[T](outputs: list[Output], split: Callable[[Any], Sequence[T]]) -> list[T]:
    """By clock, then position, then host; and each host's events stay in its own order."""
    records = list(chain.from_iterable(split(output.data) for output in outputs))
    stamps = list(chain.from_iterable(_rising(output.stamps) for output in outputs))
    return [records[n] for n in sorted(range(len(records)), key=stamps.__getitem__)]


def _rising(stamps: list[Any]) -> Any:
    return stamps if sorted(stamps) == stamps else accumulate(stamps, max)


def failures_of(finished: Finished) -> list[Failure]:
    """A bad row is reported once, however many contexts read it."""
    rejected: dict[object, Failure] = {}
    for done in finished.replies:
        seen: Counter[object] = Counter()
        for failure in done.rejected:
            place = failure.file, failure.line
            seen[place] += 1
            rejected.setdefault((place, seen[place]), failure)
    raised = [failure for done in finished.replies for failure in done.failures]
    raised.sort(key=lambda failure: failure.time)
    bad_rows = sorted(rejected.values(), key=lambda each: (each.file or "", each.line or 0))
    return [*(finished.batch.failures if finished.batch else ()), *bad_rows, *raised]


def ignored_in(finished: Finished) -> Counter[str]:
    """By type, the input that no context that read it listens for."""
    ignored = _dropped_in(finished)
    del ignored[TICK]
    return ignored


def events_in(finished: Finished) -> int:
    """How many rows of input it had, other than those that only move the clock."""
    return finished.batch.count - _dropped_in(finished)[TICK] if finished.batch else 0


def _dropped_in(finished: Finished) -> Counter[str]:
    by_channel: dict[str, Counter[str]] = {}
    for done in finished.replies:
        for channel, counts in done.ignored.items():
            by_channel[channel] = by_channel.get(channel, Counter(counts)) & Counter(counts)
    return sum(by_channel.values(), Counter())

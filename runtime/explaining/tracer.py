"""Follows the listeners of contexts, and explains each match and each miss."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from sys import getrefcount
from typing import TYPE_CHECKING, Any, cast

import msgspec

from ..errors import place
from ..events import Event
from ..matcher import Table
from ..nodes import Node, Wait, Waiter, Within
from ..patterns import Template
from ..sequencer import Listener
from .explanations import Awaited, Explanation, Seen, moment
from .trials import (
    Subject,
    Trial,
    events_so_far,
    given_to,
    one_of_each_other_template,
    waiting_leaves,
)
from .verdicts import Judge, Verdict

if TYPE_CHECKING:
    from ..context import Context

_PHASES = ("ordinary", "unmatched", "completed")


class _Record(msgspec.Struct):
    """What one waiting template has seen."""

    took: bool = False
    refused: int = 0
    closest: Seen | None = None
    verdict: Verdict = Verdict([], (0, 0.0))


class _Expired(msgspec.Struct):
    """A template whose deadline has passed, kept to see what it missed."""

    waiter: Waiter
    awaited: Awaited
    until: float
    explanation: Explanation | None  # that of the miss, if it is wanted


class Tracer:
    """Explains only what concerns `monitor`, `key` and the input at `line`, where those are set.

    Likewise it keeps only those with the outcome `only`, and only the first `limit`.
    """

    def __init__(
        self,
        monitor: str | None = None,
        key: str | None = None,
        line: str | None = None,
        only: str | None = None,
        limit: int | None = None,
    ) -> None:
        self.left_out: Counter[str] = Counter()
        """By outcome, how many were dropped for being beyond the limit."""
        self._only, self._limit = only, limit
        self.places: dict[int, str] = {}
        """The file and line of each event that is about to be given, by its id."""
        self._monitor, self._key, self._line = monitor, key, line
        self._told: list[Explanation] = []
        self._taken: dict[int, Seen] = {}
        self._records: dict[Any, _Record] = {}
        self._tidy_at = 1000
        self._expired: dict[tuple[Table, Any], list[_Expired]] = {}
        self._templates: dict[Any, Sequence[Template]] = {}
        self._stirred: set[tuple[str, str, str]] = set()  # listeners that have taken an event
        self._judge = cache(Judge)

    def explanations(self, contexts: Iterable[Context]) -> list[Explanation]:
        """Those so far in order of time, and then what is open in `contexts`."""
        self._trim()
        still_open = (each for context in contexts for each in self._open(context))
        return [*self._told, *filter(self._is_wanted, still_open)]

    def listening(self, listener: Listener, templates: Iterable[Template]) -> None:
        self._templates.setdefault((Subject.of(listener).names, listener.plan.form), [*templates])

    def arriving(self, context: Context, event: Event) -> None:
        if len(self._records) + len(self._taken) + len(self._expired) > self._tidy_at:
            self._tidy(context.now)
        seen = Seen(event, self.places.get(id(event), ""))
        for table in (t for p in _PHASES for t in context.matcher.tables_for(type(event), p)):
            with suppress(TypeError):  # a key that cannot be hashed goes to the error table
                key = table.key_of(event)
                waiters = table.waiting(key)
                if seen.place == self._line:
                    waiters += one_of_each_other_template(table, waiters)
                for waiter in waiters:
                    self._try(Trial.of(waiter), seen)
                self._try_expired(table, key, seen, context.now)
        for trial in (t for group in context.groups.values() for t in Trial.standing_in(group)):
            if isinstance(event, trial.step.template.kind) and self._has_key([event]):
                self._try(trial, seen)

    def matched(self, listener: Listener, events: Iterable[Any]) -> None:
        self._match(Subject.of(listener), events)

    def acting(self, owner: Any, function: Any, events: Iterable[Any]) -> None:
        self._match(Subject(owner._engine_group, function.__name__, function, owner.key), events)

    def _match(self, subject: Subject, events: Iterable[Any]) -> None:
        explanation = subject.explanation("match")
        explanation.events += self._seen(events)
        self._tell(explanation)

    def watching(self, listener: Listener, action: Callable[..., object]) -> Callable[..., object]:
        """The action of a stream, which gets its rows with no match."""

        def watched(*row: Any) -> object:
            self.matched(listener, row)
            return action(*row)

        return watched

    def ending(self, node: Node, cause: str, by: Iterable[Any] | None = None) -> None:
        """`node` is about to stop with no firing: `by` these events, or else from outside."""
        above: Node | None = node
        while above is not None:
            if above.step.negated:
                return
            above = above.parent
        ended_by = list(self._seen(by or ()))
        for explanation, leaves in self._tries(node, "miss"):
            explanation.cause, explanation.ended_by = cause, ended_by
            is_told = (bool(explanation.events) or by is not None) and self._tell(explanation)
            if isinstance(node, Within) and explanation.time == node.due:
                self._keep_expired(node, leaves, explanation, is_told)

    def timed_out(self, node: Within) -> None:
        self.ending(node, f"the deadline of within() passed at {moment(node.due)}", ())

    def _keep_expired(
        self, node: Within, leaves: list[Node], miss: Explanation, is_told: bool
    ) -> None:
        until = node.due + node.step.duration(*given_to(node))
        for leaf, each in zip(leaves, miss.awaited, strict=True):
            if isinstance(leaf, Waiter):
                for key in leaf.keys:
                    kept = self._expired.setdefault((leaf.step.table, key), [])
                    kept.append(_Expired(leaf, each, until, miss if is_told else None))

    def _try(self, trial: Trial, seen: Seen) -> None:
        if self._monitor not in (None, trial.subject.group.name):
            return
        verdict = self._judge(trial.step.template).verdict(trial.given, seen.event)
        record = self._records.setdefault(trial.who, _Record())
        if not verdict.failed:
            record.took, self._taken[id(seen.event)] = True, seen
        elif seen.place == self._line:
            self._tell(self._waiting("miss", trial, _Record(False, 1, seen, verdict)))
        elif self._has_key([seen.event]) or self._key in [*map(str, trial.subject.args)]:
            record.refused += 1
            if record.closest is None or verdict.distance < record.verdict.distance:
                record.closest, record.verdict = seen, verdict

    def _try_expired(self, table: Table, key: Any, seen: Seen, now: float) -> None:
        for each in self._expired.pop((table, key), ()):
            if now <= each.until and each.awaited.too_late is None:
                judge = self._judge(each.waiter.step.template)
                if judge.verdict(given_to(each.waiter), seen.event).failed:
                    self._expired.setdefault((table, key), []).append(each)
                else:
                    miss = each.explanation
                    was_wanted = miss is not None and self._is_wanted(miss)
                    each.awaited.too_late = seen
                    if miss is not None and not was_wanted:  # it may be, now that it has this line
                        self._keep(miss)

    def _tidy(self, now: float) -> None:
        """Forget what no later explanation can need."""
        self._records = {w: r for w, r in self._records.items() if not getattr(w, "done", 0)}
        soon = ((key, [e for e in own if now <= e.until]) for key, own in self._expired.items())
        self._expired = {key: own for key, own in soon if own}
        # Events take no weak references. Two are those of `seen` and of the call.
        self._taken = {n: seen for n, seen in self._taken.items() if getrefcount(seen.event) > 2}
        self._tidy_at = 1000 + 2 * (len(self._records) + len(self._taken) + len(self._expired))

    def _open(self, context: Context) -> Iterator[Explanation]:
        """Partial matches, near misses, and the listeners that have never taken an event."""
        for group in context.groups.values():
            found = [
                explanation
                for instance in group
                for listener in instance._engine_listeners or ()
                if listener.root is not None
                for explanation, _ in self._tries(listener.root, "open")
            ]
            for trial in Trial.standing_in(group):
                found.append(self._waiting("open", trial, self._records.get(trial.who)))
            stirred = self._stirred | {_listener_of(each) for each in found if each.events}
            for each in filter(self._concerns, found):
                if any(each.seen()) or _listener_of(each) not in stirred:
                    yield each

    def _tries(self, top: Node, outcome: Any) -> Iterator[tuple[Explanation, list[Node]]]:
        """One for each set of events that the waiting leaves below `top` have in common."""
        by_bound: dict[int, list[Node]] = {}
        for leaf in waiting_leaves(top):
            record = self._records.get(leaf)
            if not (leaf.step.repeats and record and record.took and outcome == "miss"):
                by_bound.setdefault(id(leaf.bound), []).append(leaf)
        for leaves in by_bound.values():
            events = {id(event): event for leaf in leaves for event in events_so_far(leaf)}
            explanation = Subject.of(top.listener).explanation(outcome)
            explanation.events += self._seen(events.values())
            explanation.awaited += [
                self._awaited(Trial.of(leaf), self._records.get(leaf))
                if isinstance(leaf, Waiter)
                else Awaited(f"the time {moment(cast(Wait, leaf).due)}")
                for leaf in leaves
            ]
            yield explanation, leaves

    def _waiting(self, outcome: Any, trial: Trial, record: _Record | None) -> Explanation:
        explanation = trial.subject.explanation(outcome)
        explanation.events += self._seen(trial.given[0])
        explanation.awaited.append(self._awaited(trial, record))
        return explanation

    def _awaited(self, trial: Trial, record: _Record | None) -> Awaited:
        template, record = trial.step.template, record or _Record()
        what = self._judge(template).wants(trial.given)
        if template.count:
            what = f"{template.count - len(trial.who.taken or ())} more of {what}"
        where = ""
        if written := trial.templates or self._templates.get((trial.subject.names, trial.form)):
            own = written[template.number]
            where = place(own._code.co_filename, own._line)
        return Awaited(what, where, record.refused, record.closest, record.verdict.failed)

    def _seen(self, events: Iterable[Any]) -> Iterator[Seen]:
        for each in events:
            for event in each if type(each) is list else [each] * (each is not None):
                yield self._taken.get(id(event)) or Seen(event)

    def _tell(self, explanation: Explanation) -> bool:
        """Whether it concerns the monitor and the key."""
        if explanation.events:
            self._stirred.add(_listener_of(explanation))
        if concerns := self._concerns(explanation):
            self._keep(explanation)
        return concerns

    def _keep(self, explanation: Explanation) -> None:
        if self._is_wanted(explanation):
            self._told.append(explanation)
            if self._limit is not None and len(self._told) > 2 * self._limit:
                self._trim()

    def _trim(self) -> None:
        self._told.sort(key=lambda each: each.time)
        if self._limit is not None:
            self.left_out.update(each.outcome for each in self._told[self._limit :])
            del self._told[self._limit :]

    def _is_wanted(self, explanation: Explanation) -> bool:
        return self._only in (None, explanation.outcome) and (
            self._line is None or any(seen.place == self._line for seen in explanation.seen())
        )

    def _concerns(self, explanation: Explanation) -> bool:
        return (
            bool(explanation.action)
            and self._monitor in (None, explanation.monitor)
            and (
                str(explanation.key) == self._key
                or self._key in explanation.arguments
                or repr(self._key) in explanation.arguments
                or self._has_key(s.event for s in explanation.seen())
            )
        )

    def _has_key(self, events: Iterable[Any]) -> bool:
        """Any field may be the key, as a pattern need not have one."""
        return self._key is None or any(
            str(value) == self._key
            for event in events
            if isinstance(event, Event)
            for value in _values_in(event)
        )


def _values_in(holder: Any) -> Iterator[Any]:
    """At any depth."""
    parts: Iterable[Any] = holder.values() if isinstance(holder, dict) else ()
    if isinstance(holder, msgspec.Struct):
        parts = msgspec.structs.astuple(holder)
    elif dataclasses.is_dataclass(holder):
        parts = [getattr(holder, each.name) for each in dataclasses.fields(holder)]
    elif isinstance(holder, list | tuple):
        parts = holder
    for part in parts:
        yield part
        yield from _values_in(part)


def _listener_of(explanation: Explanation) -> tuple[str, str, str]:
    return explanation.context, explanation.monitor, explanation.action

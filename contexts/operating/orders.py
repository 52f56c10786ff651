"""Carries out the desk's orders in the coordinator, between one epoch and the next."""

import math
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from ...adapters.ordering.batches import Batch
from ...adapters.ordering.clocks import wall_clock
from ...runtime.errors import ConfigError
from ...runtime.scenarios.scenario import Scenario
from .. import logs
from ..app.catalog import Catalog
from ..app.overlay import imported_files
from ..coordinating.links import Address, HostDied, ReplaceableLinks
from ..feeds.feed import input_types
from ..feeds.file_feed import FileFeed
from ..feeds.live_feed import LiveFeed
from ..messages import Manage, Status
from .amendments import Code, read_code
from .changes import Draft
from .desk import Desk, Needs, NotFound, Order, Refused, Unavailable, fail
from .figures import Changed
from .managed import Command
from .rollout import Rollout

if TYPE_CHECKING:
    from ..coordinating.attempt import Attempt


_LONGEST_WAIT = 0.05


class Operator:
    """That of one attempt."""

    def __init__(self, attempt: Attempt, desk: Desk, statuses: dict[Address, Status]) -> None:
        self.attempt, self.desk, self.launch = attempt, desk, attempt.launch
        self.conductor, self.catalog = attempt.conductor, attempt.catalog
        assert isinstance(attempt.links, ReplaceableLinks)
        self.links = attempt.links
        self.listened = _listened(statuses)
        """The event classes of each host, as "module:Class"."""
        self.is_saving = False
        self._unanswered: set[Future[Any]] = set()
        self._pin(self.conductor.ledger.amendments.code)
        self.catalog.amend(self.conductor.ledger.amendments)
        if self.launch.live is not None and self.launch.attempts > 1:  # it may undo a change
            self.retyping(self.catalog, statuses)()
        desk.operator = self

    @property
    def live_feed(self) -> LiveFeed:
        assert isinstance(self.attempt.feed, LiveFeed)
        return self.attempt.feed

    def step(self) -> None:
        """One order and one step of the feed, so that neither can keep the other waiting."""
        if self.desk.orders and (order := self.desk.take(self._is_met)):
            self._carry_out(order)
            self.desk.bell.ring()
        if self.desk.watch.receivers or self.conductor.taps:
            self.conductor.taps = self.desk.watch.taps()
        attempt = self.attempt
        if attempt.feed.step(self.conductor):
            return
        if isinstance(attempt.feed, LiveFeed):
            return self._idle()
        # The files have been read at their own speed. No log may begin before that is saved.
        attempt.snapshot_now()
        self.launch.has_read_files = True
        files, attempt.feed = attempt.feed, LiveFeed(self.launch, attempt.feed.position())
        files.close()
        attempt.feed.prepare(self.catalog, self.conductor)

    def _idle(self) -> None:
        """Keep the run going for a moment, when no source is left to."""
        conductor, wait = self.conductor, _LONGEST_WAIT
        if self._is_in_the_present() and not conductor.flights:
            due = min(conductor.next_due.values(), default=math.inf)
            wait = min(wait, due - wall_clock.now())
            if wait <= 0 or conductor.ledger.clock is None:
                return self._move_clock()
        if conductor.ledger.feedback and not conductor.flights:
            conductor.settle_step()
        else:
            conductor.step(wait)

    def close(self) -> None:
        self.desk.operator = None
        for answer in self._unanswered.copy():
            fail(answer, Unavailable("the run is recovering or ending; try again"))

    def present(self) -> float | None:
        """The clock; if that follows the present, as far on as waiting input lets it be."""
        clock = self.conductor.ledger.clock
        if self._is_in_the_present():
            reading = self.live_feed.free_until(self.conductor)
            reading = wall_clock.now() if reading == math.inf else reading
            return clock if reading <= (-math.inf if clock is None else clock) else reading
        return clock

    def sent_events_move_the_clock(self) -> bool:
        """Once sources on event time have ended, what is sent goes on where they left off."""
        return (
            not self._is_in_the_present() and self.live_feed.free_until(self.conductor) == math.inf
        )

    def gather[T](self, verb: str, arguments: list[Any], kind: type[T]) -> Future[dict[Address, T]]:
        """Every host's reply. The epochs in flight go on."""
        answer: Future[dict[Address, T]] = Future()
        self._request(verb, arguments, kind, list(self.conductor.waiting), answer)
        return answer

    def ask(
        self, verb: str, arguments: list[Any], kind: Any, hosts: Iterable[Address] | None = None
    ) -> dict[Address, Any]:
        """The replies, once no epoch is in flight. Raises Refused with any host's problem."""
        answer: Future[dict[Address, Any]] = Future()
        self.conductor.wait()
        asked = list(self.conductor.waiting if hosts is None else hosts)
        self._request(verb, arguments, kind, asked, answer)
        self.conductor.wait()
        return answer.result()

    def change(self, write: Callable[[Draft], object]) -> Changed:
        self._pause()
        rollout, draft = Rollout(self), Draft(self.catalog)
        try:
            with redirect_stdout(sys.stderr):
                write(draft)
                changed = rollout.make(draft)
        except (Refused, ConfigError) as error:
            if self.is_saving or self.conductor.ledger.amendments is draft.amendments:
                raise
            self._import_again(afresh=bool(draft.new_code))
            raise error if isinstance(error, Refused) else Refused(str(error)) from None
        self._finish()
        restarted = {"restarted": changed.restarted} if changed.restarted else {}
        logs.logger(monitors=changed.monitors, **restarted).info(draft.summary)
        return changed

    def retyping(self, catalog: Catalog, statuses: dict[Address, Status]) -> Callable[[], None]:
        """Gets the input ready for other event classes, and gives the call that changes to them."""
        feed, types = self.attempt.feed, input_types(catalog, self.conductor, statuses)
        if isinstance(feed, FileFeed):
            return feed.retyping(types)
        return self.launch.live.retyping(types) if self.launch.live else lambda: None

    def changed(self, catalog: Catalog, statuses: dict[Address, Status]) -> None:
        self.catalog, self.listened = catalog, _listened(statuses)
        self._pin(catalog.amendments.code)
        catalog.amend(catalog.amendments)
        if isinstance(self.attempt.feed, LiveFeed):
            self.live_feed.prepare(catalog, self.conductor)

    def command(self, command: Command, context: str | None) -> None:
        context, spec = Draft(self.catalog).find(command.scenario, context)
        if not issubclass(spec.cls, Scenario):
            raise NotFound(f"{spec.name} is not a scenario")
        self._pause()
        try:
            self.ask("command", [context, command], None)
        except Refused:
            self._finish()  # other monitors may have heard it
            raise
        self._finish()

    def snapshot(self) -> None:
        self.is_saving = True
        self.attempt.snapshot_now()
        self.is_saving = False

    def _carry_out(self, order: Order) -> None:
        try:
            result = order.job(self)
        except Refused as error:
            return fail(order.answer, error)
        except HostDied as death:
            if order.needs == "live input":  # nothing was logged yet
                self.desk.put_back(order)
            else:
                what = f"the process of context {death.address.context} {death.how}"
                fail(order.answer, Unavailable(f"{what}, so this was not done"))
            raise
        except BaseException as error:
            fail(order.answer, Unavailable(f"the run has failed: {error}"))
            raise
        if isinstance(result, Future):
            result.add_done_callback(partial(_pass_on, order.answer))
        else:
            order.answer.set_result(result)

    def _is_met(self, needs: Needs) -> bool:
        feed = self.attempt.feed
        if isinstance(feed, LiveFeed):
            return needs == "nothing" or feed.has_recovered
        return needs != "live input"

    def _is_in_the_present(self) -> bool:
        live = self.launch.live
        if live is None or not self._is_met("live input"):
            return False
        return live.is_current or live.is_silent or not self.launch.app.sources

    def _move_clock(self) -> None:
        conductor = self.conductor
        conductor.make_room()
        if (now := self.present()) != conductor.ledger.clock:
            self.live_feed.push(conductor, Batch([], 0, now, now, []))

    def _pause(self) -> None:
        """A new timer must count from now, and not from the last event."""
        if self.launch.record is not None:
            raise Refused("this run is being recorded, and a replay could not repeat a change")
        self._move_clock()
        self.conductor.wait()

    def _finish(self) -> None:
        self.conductor.aside("load")
        self.conductor.finish_aside()
        self.snapshot()
        self.launch.amendments = self.conductor.ledger.amendments

    def _import_again(self, afresh: bool) -> None:
        with redirect_stdout(sys.stderr):
            self.catalog = Catalog(self.launch.app)
            self.catalog.amend(self.conductor.ledger.amendments, afresh)
            for name in self.launch.app.contexts:
                self.catalog.monitors(name)
        self.listened = dict(self.listened)

    def _pin(self, code: dict[str, Code]) -> None:
        """So that a file which is half edited cannot get into the run by a restart of a host."""
        folder = self.launch.app.folder
        for file in set(imported_files(folder).values()) - code.keys():
            if (text := read_code(folder / file)) is not None:
                code[file] = Code.of(text, folder / file, pinned=True)

    def _request(
        self, verb: str, arguments: list[Any], kind: Any, hosts: list[Address], answer: Future[Any]
    ) -> None:
        replies: dict[Address, Manage] = {}

        def note(address: Address | None, reply: Manage) -> None:
            replies.update({address: reply} if address else {})
            if len(replies) < len(hosts):
                return
            self._unanswered.discard(answer)
            if problem := next(filter(None, (each.problem for each in replies.values())), None):
                answer.set_exception(Refused(problem))
            else:
                decode = msgspec.json.Decoder(kind).decode
                answer.set_result({each: decode(replies[each].data) for each in hosts})

        self._unanswered.add(answer)
        request = Manage(verb, msgspec.json.encode(arguments))
        for address in hosts:
            self.conductor.request(address, request, partial(note, address))
        if not hosts:
            note(None, request)


def then[T](future: Future[T], convert: Callable[[T], Any]) -> Future[Any]:
    """The future of what `convert` makes of its result. That may raise Refused."""
    answer: Future[Any] = Future()
    future.add_done_callback(lambda done: _pass_on(answer, done, convert))
    return answer


def _pass_on(
    answer: Future[Any], done: Future[Any], convert: Callable[[Any], Any] = lambda same: same
) -> None:
    try:
        answer.set_result(convert(done.result()))
    except Exception as error:
        fail(answer, error)


def _listened(statuses: dict[Address, Status]) -> dict[Address, list[str]]:
    return {address: list(status.listened.values()) for address, status in statuses.items()}

"""One try at a run: from the last snapshot, if there is one, until the end or a process dies."""

import math
import sys
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING, NamedTuple

from ...runtime.durations import seconds
from .. import logs
from ..app.catalog import Catalog
from ..app.config import App
from ..app.plugins import configured_plugins, implicit_channels
from ..app.sink_filters import unfit_filters
from ..app.validation import doubtful_patterns, unfed_inputs
from ..feeds.choose_feed import open_feed
from ..messages import WINDOW, Inspect, Status
from ..operating.amendments import starting
from ..snapshots.committer import Committer
from ..snapshots.cut import check_contexts, cut
from ..snapshots.ledger import Ledger, Totals, read_ledger
from .conductor import Conductor, Finished
from .launch import Launch
from .links import Address
from .outputs import OUTBOX_LIMIT, Outputs, has_outbox
from .shared_parts import SharedParts

if TYPE_CHECKING:
    from ..operating.orders import Operator

_MOST_DRAINS = 16
"""A batch that feeds itself is never finished."""


class Summary(NamedTuple):
    outcome: str
    """"finished", "stopped", "cut short" (with no way to resume), or "already finished"."""
    totals: Totals
    timers: int = 0
    sessions: int = 0


class Attempt:
    conductor: Conductor

    def __init__(self, app: App, launch: Launch, resources: ExitStack) -> None:
        """`resources` takes all that must be closed afterwards."""
        self._app, self.launch, self._resources = app, launch, resources
        self._snapshots = launch.snapshots
        saved = read_ledger(self._snapshots) if self._snapshots else None
        self._recovering = saved is not None
        self._ledger = saved or Ledger()
        self._interval = seconds(app.persistence.interval) if app.persistence else None
        self._snapshot_at = 0.0
        self._requested = False
        self.committed_at: float | None = None
        self._operator: Operator | None = None
        if launch.amendments is None:
            launch.amendments = starting(app, self._ledger.amendments, launch.desk is not None)
        self._ledger.amendments = launch.amendments

    def run(self) -> Summary:
        app, ledger, launch, snapshots = self._app, self._ledger, self.launch, self._snapshots
        self.feed = open_feed(launch, ledger.input)
        self._resources.callback(lambda: self.feed.close())
        # A first run fingerprints its input later, while the hosts start.
        unread = self._recovering and (self.feed.has_unread() or launch.desk is not None)
        with redirect_stdout(sys.stderr):
            self.catalog = Catalog(app, launch.names)
            self.catalog.amend(ledger.amendments, afresh=bool(ledger.amendments.code))
            plugins = configured_plugins(self.catalog)
            for misfit in unfit_filters(self.catalog) if launch.attempts == 1 else ():
                if launch.desk is None:
                    raise misfit
                logs.warn(f"until the run is changed, {misfit}")
        self.shared = SharedParts(plugins, app.folder, launch.scratch, ledger, snapshots)
        self._resources.callback(self.shared.close)
        if ledger.stage == "finished":
            assert snapshots is not None
            if not (unread or has_outbox(snapshots, ledger)):
                self.shared.finish()
                return Summary("already finished", Totals())
            if unread:
                ledger.totals = Totals()
        if unread:
            ledger.stage = "input"
        self.outputs = Outputs(
            app, ledger, snapshots, launch.output_files, lambda: launch.stopping, launch.bell.ring
        )
        self._resources.callback(self.outputs.close)
        self._committer = Committer(snapshots, self.outputs, self._committed)
        self._resources.callback(self._committer.wait)
        self._start(implicit_channels(plugins))
        finished = self._take_input() and self._end()
        statuses = self.conductor.ask(Inspect()).values()
        if not finished:
            self._close_down()
        self.snapshot_now()
        while self.outputs.deliver_all():
            self.snapshot_now()
        self.links.finish()
        self.shared.finish()
        heard = {name for status in statuses for name in status.listened}
        ledger.totals.ignored = {n: c for n, c in ledger.totals.ignored.items() if n not in heard}
        return Summary(
            "finished" if finished else "stopped" if self.feed.live or snapshots else "cut short",
            ledger.totals,
            sum(status.timers for status in statuses),
            sum(status.sessions for status in statuses),
        )

    def _start(self, implicit: list[str]) -> None:
        app, launch = self._app, self.launch
        self.links = launch.links()
        self._resources.callback(self.links.close)
        conductor = self.conductor = Conductor(
            app, self._ledger, self.links, implicit, self._deliver, launch.suspects
        )
        if self._snapshots is not None:
            check_contexts(conductor, self._snapshots)
        conductor.max_gap = max(
            (seconds(s.max_gap) for s in app.sources.values()), default=math.inf
        )
        conductor.managed = launch.desk is not None
        conductor.live = self.feed.live or conductor.managed
        conductor.start(self.shared.handles)
        conductor.begin(self._recovering)
        with redirect_stdout(sys.stderr):
            monitors = [spec for name in app.contexts for spec in self.catalog.monitors(name)]
        statuses = self.feed.prepare(self.catalog, conductor)
        self.outputs.open(self._recovering, launch.desk is not None)
        if self._recovering:
            self._say_what_was_restored(statuses)
        if launch.attempts == 1:
            for warning in [
                *unfed_inputs(app, conductor.graph.implicit),
                *doubtful_patterns(monitors),
                *self._weaknesses(statuses),
            ]:
                logs.logger().warning(warning)
            for change in self._ledger.amendments.describe():
                logs.logger().info(f"a change is still in force: {change}")
        if launch.desk is not None:
            from ..operating import orders

            self._operator = orders.Operator(self, launch.desk, statuses)
            self._resources.callback(self._operator.close)
        self._snapshot_at = self.launch.seconds()

    def _take_input(self) -> bool:
        """False if the run was told to stop first."""
        conductor, launch = self.conductor, self.launch
        launch.started()
        while self._ledger.stage == "input":
            if launch.stopping:
                self.feed.stop(conductor)
                return False
            self._snapshot_if_due()
            if len(conductor.flights) == WINDOW:
                logs.logger()  # imported while the hosts are busy, and not at the end
            if self.feed.live:  # no epoch may come to bring word of a sink
                self.outputs.collect()
            if self._operator is not None:
                self._operator.step()
            elif not (self.feed.step(conductor) or self._await_responses()):
                break
        return True

    def _await_responses(self) -> bool:
        """At the end of the input. Whether calls to services have brought more."""
        if not self._app.response_channels:
            return False
        before = len(self._ledger.responses)
        self._settle()
        self.conductor.wait()
        self._snapshot()
        self._committer.wait()
        self.outputs.deliver_all()
        return len(self._ledger.responses) > before or self.launch.stopping

    def _end(self) -> bool:
        """Each stage is saved with the epoch that begins it, so that none happens twice."""
        conductor, ledger = self.conductor, self._ledger
        while ledger.stage != "finished":
            if ledger.stage in ("draining", "ending"):
                if self.launch.stopping:
                    return False
                self._snapshot_if_due()
            elif not self._settle():
                return False
            if ledger.stage == "input":
                ledger.stage, ledger.drains = "aiming" if self.launch.drain else "drained", 0
            elif ledger.stage == "aiming":
                ledger.stage = "draining" if self._aim() else "closing"
            elif ledger.stage == "draining":
                ledger.stage = "draining" if conductor.drain_step() else "closing"
            elif ledger.stage == "closing":  # a batch's row may enter a window, or another batch
                ledger.drains += 1
                again = conductor.close_batches() and ledger.drains < _MOST_DRAINS
                ledger.stage = "aiming" if again else "drained"
            elif ledger.stage in ("drained", "ending"):
                ledger.stage = "ending" if conductor.end_step() else "ended"
            else:
                ledger.stage = "finished"
                self._close_down()
        return True

    def _aim(self) -> bool:
        """Note the last deadline in the ledger. False if there is none."""
        statuses = self.conductor.ask(Inspect(deadline=True)).values()
        deadlines = [each.last_deadline for each in statuses if each.last_deadline is not None]
        if deadlines:
            self._ledger.deadline = max(deadlines)
            if self._ledger.clock is None:  # no event came, so timers count from zero
                self.conductor.open(until=0.0)
        return bool(deadlines)

    def _settle(self) -> bool:
        while self.conductor.settle_step():
            if self.launch.stopping:
                return False
            self._snapshot_if_due()
        return True

    def _close_down(self) -> None:
        self.conductor.wait()
        self.conductor.aside("unload")
        self.conductor.finish_aside()

    def _deliver(self, finished: Finished) -> None:
        self.outputs.take(finished)
        if self.launch.desk is not None:
            self.launch.desk.watch.note(finished, self._app.variables)
        self.shared.advance(finished.closing)
        if any(done.wants_snapshot for done in finished.replies):
            self._requested = True

    def _snapshot_if_due(self) -> None:
        if self._interval is not None and (
            self._requested
            or self.outputs.waiting_bytes > (0 if self.feed.is_keeping_up else OUTBOX_LIMIT)
            or (
                self.launch.seconds() >= self._snapshot_at + self._interval * self.feed.spacing
                and self._committer.is_idle()
            )
        ):
            self._snapshot()

    def snapshot_now(self) -> None:
        """When it returns, the snapshot is durable."""
        self._snapshot()
        self._committer.wait()

    def _committed(self) -> None:
        self.feed.committed()
        self.committed_at = self.launch.seconds()

    def _snapshot(self) -> None:
        if self._snapshots is None:
            return
        self._committer.wait()
        updates = cut(self.conductor, self.shared, self.launch.scratch)
        self._ledger.input = self.feed.position()
        updates |= self.feed.cut()
        self._committer.commit(updates | self.outputs.cut() | self._ledger.update())
        self.launch.suspects.progressed()
        self._requested = False
        self._snapshot_at = self.launch.seconds()

    def _say_what_was_restored(self, statuses: dict[Address, Status]) -> None:
        logs.logger().info(
            "recovered from the last snapshot",
            events=self._ledger.totals.events,
            clock=self._ledger.clock,
            instances=sum(status.restored for status in statuses.values()),
            timers=sum(status.timers for status in statuses.values()),
        )

    def _weaknesses(self, statuses: dict[Address, Status]) -> list[str]:
        if self._snapshots is None:
            return []
        volatile = dict.fromkeys(name for each in statuses.values() for name in each.volatile)
        return [
            *self.feed.weaknesses(),
            *(
                f"monitor {name} is not persistent, so it starts afresh after a crash"
                for name in volatile
            ),
            *(
                f"{'standard output' if path == '-' else path} cannot be cut back,"
                " so a crash may repeat its last lines, with the same _id"
                for path in self.outputs.streams
            ),
            *(
                f"after a crash, {name} may get its last events again, with the same ids"
                for name in self.outputs.repeaters
            ),
        ]

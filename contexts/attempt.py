"""One try at a run: from the last snapshot, if there is one, until the end or a process dies."""

import sys
from contextlib import ExitStack, redirect_stdout
from typing import NamedTuple

from ..runtime.durations import seconds
from . import logs
from .catalog import Catalog
from .choose_feed import open_feed
from .committer import Committer
from .conductor import Conductor, Finished
from .config import App
from .cut import check_contexts, cut
from .launch import Launch
from .ledger import Ledger, Totals, read_ledger
from .links import Address
from .messages import WINDOW, Inspect, Status
from .outputs import OUTBOX_LIMIT, Outputs, has_outbox
from .plugins import configured_plugins, implicit_channels
from .shared_parts import SharedParts
from .validation import unfed_inputs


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
        self._app, self._launch, self._resources = app, launch, resources
        self._snapshots = launch.snapshots
        saved = read_ledger(self._snapshots) if self._snapshots else None
        self._recovering = saved is not None
        self._ledger = saved or Ledger()
        self._interval = seconds(app.persistence.interval) if app.persistence else None
        self._snapshot_at = 0.0
        self._requested = False

    def run(self) -> Summary:
        app, ledger, launch, snapshots = self._app, self._ledger, self._launch, self._snapshots
        self._feed = open_feed(launch, ledger.input)
        self._resources.callback(self._feed.close)
        # A first run fingerprints its input later, while the hosts start.
        unread = self._recovering and self._feed.has_unread()
        with redirect_stdout(sys.stderr):
            self._catalog = Catalog(app, launch.names)
            plugins = configured_plugins(self._catalog)
        self._shared = SharedParts(plugins, app.folder, launch.scratch, ledger, snapshots)
        self._resources.callback(self._shared.close)
        if ledger.stage == "finished":
            assert snapshots is not None
            if not (unread or has_outbox(snapshots)):
                self._shared.finish()
                return Summary("already finished", Totals())
            if unread:
                ledger.totals = Totals()
        if unread:
            ledger.stage = "input"
        self._outputs = Outputs(app, ledger, snapshots, lambda: launch.stopping, launch.bell.ring)
        self._resources.callback(self._outputs.close)
        self._committer = Committer(snapshots, self._outputs, self._feed.committed)
        self._resources.callback(self._committer.wait)
        self._start(implicit_channels(plugins))
        finished = self._take_input() and self._end()
        statuses = self.conductor.ask(Inspect()).values()
        if not finished:
            self._close_down()
        self._snapshot()
        self._committer.wait()
        while self._outputs.deliver_all():
            self._snapshot()
            self._committer.wait()
        self._links.finish()
        self._shared.finish()
        heard = {name for status in statuses for name in status.listened}
        ledger.totals.ignored = {n: c for n, c in ledger.totals.ignored.items() if n not in heard}
        return Summary(
            "finished" if finished else "stopped" if self._feed.live or snapshots else "cut short",
            ledger.totals,
            sum(status.timers for status in statuses),
            sum(status.sessions for status in statuses),
        )

    def _start(self, implicit: list[str]) -> None:
        app, launch = self._app, self._launch
        self._links = launch.links()
        self._resources.callback(self._links.close)
        conductor = self.conductor = Conductor(
            app, self._ledger, self._links, implicit, self._deliver, launch.suspects
        )
        if self._snapshots is not None:
            check_contexts(conductor, self._snapshots)
        conductor.live = self._feed.live
        conductor.start(self._shared.handles)
        conductor.begin(self._recovering)
        with redirect_stdout(sys.stderr):
            for name in app.contexts:
                self._catalog.monitors(name)
        statuses = self._feed.prepare(self._catalog, conductor)
        self._outputs.open(self._recovering)
        if self._recovering:
            self._say_what_was_restored(statuses)
        if launch.attempts == 1:
            for warning in [
                *unfed_inputs(app, conductor.graph.implicit),
                *self._weaknesses(statuses),
            ]:
                logs.logger().warning(warning)
        self._snapshot_at = self._launch.seconds()

    def _take_input(self) -> bool:
        """False if the run was told to stop first."""
        conductor, launch = self.conductor, self._launch
        launch.started()
        while self._ledger.stage == "input":
            if launch.stopping:
                self._feed.stop(conductor)
                return False
            self._snapshot_if_due()
            if len(conductor.flights) == WINDOW:
                logs.logger()  # imported while the hosts are busy, and not at the end
            if self._feed.live:  # no epoch may come to bring word of a sink
                self._outputs.collect()
            if not (self._feed.step(conductor) or self._await_responses()):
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
        self._outputs.deliver_all()
        return len(self._ledger.responses) > before or self._launch.stopping

    def _end(self) -> bool:
        """Each stage is saved with the epoch that begins it, so that none happens twice."""
        conductor, ledger = self.conductor, self._ledger
        while ledger.stage != "finished":
            if ledger.stage in ("draining", "ending"):
                if self._launch.stopping:
                    return False
                self._snapshot_if_due()
            elif not self._settle():
                return False
            if ledger.stage == "input":
                ledger.stage = "draining" if self._launch.drain and self._aim() else "drained"
            elif ledger.stage == "draining":
                ledger.stage = "draining" if conductor.drain_step() else "drained"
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
            if self._launch.stopping:
                return False
            self._snapshot_if_due()
        return True

    def _close_down(self) -> None:
        self.conductor.wait()
        self.conductor.aside("unload")
        self.conductor.finish_aside()

    def _deliver(self, finished: Finished) -> None:
        self._outputs.take(finished)
        self._shared.advance(finished.closing)
        if any(done.wants_snapshot for done in finished.replies):
            self._requested = True

    def _snapshot_if_due(self) -> None:
        if self._interval is not None and (
            self._requested
            or self._outputs.waiting_bytes > (0 if self._feed.is_keeping_up else OUTBOX_LIMIT)
            or (
                self._launch.seconds() >= self._snapshot_at + self._interval
                and self._committer.is_idle()
            )
        ):
            self._snapshot()

    def _snapshot(self) -> None:
        if self._snapshots is None:
            return
        self._committer.wait()
        updates = cut(self.conductor, self._shared)
        self._ledger.input = self._feed.position()
        self._committer.commit(updates | self._outputs.cut() | self._ledger.update())
        self._launch.suspects.progressed()
        self._requested = False
        self._snapshot_at = self._launch.seconds()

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
            *self._feed.weaknesses(),
            *(
                f"monitor {name} is not persistent, so it starts afresh after a crash"
                for name in volatile
            ),
            *(
                f"{'standard output' if path == '-' else path} cannot be cut back,"
                " so a crash may repeat its last lines, with the same _id"
                for path in self._outputs.streams
            ),
            *(
                f"after a crash, {name} may get its last events again, with the same ids"
                for name in self._outputs.repeaters
            ),
        ]

"""A correlator that runs inside a program, on a thread of its own."""

import asyncio
import math
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence, Sized
from contextlib import nullcontext
from itertools import chain, count
from operator import attrgetter
from typing import Any, Literal, Self

from ..adapters.embedded import SCHEME, Inbox, inboxes, not_running
from ..adapters.embedded_sink import Outlet, outlets
from ..adapters.ordering.wild_stamps import Plausible, Spread
from ..adapters.schema.frames import batches_of
from ..adapters.settings import SinkSettings, SourceSettings
from ..persistence.snapshots import chunks
from ..runtime.durations import Duration, seconds
from ..runtime.errors import ConfigError, CorrelatorError, suggest
from ..runtime.events import UNTIMED, Event
from ..runtime.monitors import Monitor
from ..runtime.storing.names import Names
from . import logs
from .app.catalog import Catalog
from .app.config import DEFAULT_CHANNEL, App, ContextSettings, state_at
from .app.config_file import Misfit, read_app
from .app.globs import expand_sources
from .app.validation import describe_channel, validate
from .coordinating.launch import Launch
from .coordinating.links import Address, InlineLinks, RunLinks
from .coordinating.supervisor import supervise
from .embedded_receiver import Mailbox, Receiver
from .harness import monitor_entries
from .hosting.host import Host
from .messages import Reply, Start

_BATCH = 2000
_numbers = count(1)


class Correlator:
    """Give it monitor classes, which run in this process; or the path of an app."""

    def __init__(
        self,
        *monitors: type[Monitor] | str | os.PathLike[str],
        params: dict[str, Any] | None = None,
        state: str | os.PathLike[str] | None = None,
        clock: Literal["wall", "event"] | None = None,
        lateness: Duration = 0,
    ) -> None:
        names = Names()
        names.allow_local = state is None
        app = _app_of(monitors, params or {}, names)
        if state is not None:
            app.persistence = state_at(os.fspath(state), app.persistence)
        self._url = f"{SCHEME}://{next(_numbers)}"
        self._inboxes = {c: Inbox() for each in app.contexts.values() for c in each.channels}
        for channel in self._inboxes:
            app.sources[f"{SCHEME}:{channel}"] = SourceSettings(
                url=f"{self._url}/{channel}",
                channel=channel,
                clock=clock,
                lateness=seconds(lateness),
            )
        app.sinks[SCHEME] = SinkSettings(url=self._url)
        self._launch = _Launch(app, names)
        self._subscribers: list[tuple[Callable[[Any], object], tuple[type, ...]]] = []
        self._thread = threading.Thread(target=self._run, name="correlator", daemon=True)
        self._delivering: int | None = None
        self._error: BaseException | None = None
        self._is_stopping = self._is_over = False
        self._outlet = Outlet(self._deliver)
        self._mailboxes: set[Mailbox] = set()

    def start(self) -> Self:
        """Returns once the monitors have loaded or recovered."""
        self._thread.start()
        self._launch.is_ready.wait()
        self._raise_error()
        return self

    def send(
        self, events: Any, *, event: type[Event] | None = None, channel: str | None = None
    ) -> None:
        """An event, a dict, an iterable of them or a DataFrame. `event` is the class of rows.

        It waits while the correlator is behind and, with `state`, until the events are durable.
        """
        inbox, logged = self._inbox(channel), threading.Event()
        may_wait = threading.get_ident() != self._delivering
        is_durable = may_wait and self._launch.app.persistence is not None
        logged.set()
        is_whole = isinstance(events, Sized) and not isinstance(events, Mapping)
        with inbox.sending() if is_whole else nullcontext():
            batches, table = _in_time_order(events, event)
            for batch in batches:
                with inbox.changed:
                    inbox.changed.wait_for(
                        lambda: inbox.has_room() or self._is_over or not may_wait
                    )
                self._raise_error()
                if self._is_over or self._thread.ident is None:
                    raise not_running()
                inbox.put(batch, logged := threading.Event(), table)
            while is_durable and not logged.wait(0.05):
                if self._is_over:
                    self._raise_error()
                    raise CorrelatorError("the correlator stopped before it had taken the events")

    def subscribe(
        self, callback: Callable[[Any], object], *kinds: type[Event]
    ) -> Callable[[], None]:
        """Call `callback`, on another thread, with each emitted event of those classes, or any.

        Returns the function that ends the subscription.
        """
        entry = (callback, kinds or (Event,))
        self._subscribers = [*self._subscribers, entry]

        def cancel() -> None:
            self._subscribers = [each for each in self._subscribers if each is not entry]

        return cancel

    def stop(self) -> None:
        """Returns once all that was sent is processed, and all its output has been delivered."""
        launch, self._is_stopping = self._launch, True
        for mailbox in self._mailboxes.copy():
            mailbox.stop_holding_up()
        has_other_input = len(launch.app.sources) > len(self._inboxes)
        for inbox in self._inboxes.values():
            if launch.app.persistence is None and not has_other_input:
                inbox.close()
            else:
                inbox.drain()
        launch.stopping = launch.app.persistence is not None or has_other_input
        if self._thread.ident is not None:
            self._thread.join()
        self._raise_error()

    async def send_async(
        self, events: Any, *, event: type[Event] | None = None, channel: str | None = None
    ) -> None:
        """`send`, without blocking the event loop."""
        await asyncio.to_thread(self.send, events, event=event, channel=channel)

    def receive(self, *kinds: type[Event]) -> AsyncIterator[Any]:
        """The events that are emitted from now until the correlator stops."""
        mailbox = Mailbox()
        cancel, receiver = self.subscribe(mailbox.put, *kinds), Receiver(mailbox)

        def drop() -> None:
            cancel()
            mailbox.stop_holding_up()
            self._mailboxes.discard(mailbox)

        weakref.finalize(receiver, drop)
        self._mailboxes.add(mailbox)
        if self._is_stopping:
            mailbox.stop_holding_up()
        if self._is_over:
            mailbox.end()
        return receiver

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def _run(self) -> None:
        app = self._launch.app
        urls = {f"{self._url}/{channel}": inbox for channel, inbox in self._inboxes.items()}
        inboxes.update(urls)
        outlets[self._url] = self._outlet
        try:
            expand_sources(app)
            validate(app)
            supervise(self._launch)
        except BaseException as error:
            self._error = error.located(app.file) if isinstance(error, Misfit) else error
        self._is_over = True
        del outlets[self._url]
        for url in urls:
            inboxes.pop(url).close()
        self._launch.is_ready.set()
        for mailbox in self._mailboxes.copy():
            mailbox.end()

    def _deliver(self, records: list[bytes]) -> None:
        self._delivering = threading.get_ident()
        for record in records if self._subscribers else ():
            event = self._outlet.event(record)
            for callback, kinds in self._subscribers:
                if isinstance(event, kinds):
                    try:
                        callback(event)
                    except Exception:
                        logs.logger().exception("a subscriber raised")

    def _inbox(self, channel: str | None) -> Inbox:
        if channel is None:
            channel = next(iter(self._inboxes)) if len(self._inboxes) == 1 else DEFAULT_CHANNEL
        if channel not in self._inboxes:
            problem = f"no context takes input from {describe_channel(channel)}"
            raise ConfigError(problem + suggest(channel, self._inboxes))
        return self._inboxes[channel]

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


def _in_time_order(
    given: Any, kind: type[Event] | None
) -> tuple[Iterable[list[Event]], Plausible | None]:
    """A DataFrame with times is sorted and judged like a file. The rest goes as it comes."""
    batches = batches_of(given, kind)
    if not hasattr(given, "columns"):
        return batches, None
    events = list(chain.from_iterable(batches))
    times, table = [each.time for each in events], None
    if UNTIMED not in times:
        events.sort(key=attrgetter("time"))
        spread = Spread([SourceSettings()], None)
        spread.add(times)
        table = spread.plausible() or Plausible(-math.inf, math.inf)
    return chunks(events, _BATCH), table


def _app_of(monitors: Sequence[Any], params: dict[str, Any], names: Names) -> App:
    if len(monitors) == 1 and isinstance(monitors[0], str | os.PathLike):
        if params:
            raise TypeError("an app has its params in its config")
        return read_app(os.fspath(monitors[0]))
    return App({"main": ContextSettings(monitor_entries(monitors, params, names))})


class _Launch(Launch):
    def __init__(self, app: App, names: Names) -> None:
        super().__init__(app)
        self.names = names
        self.is_ready = threading.Event()

    def links(self) -> RunLinks:
        return super().links() if self.app.file else _OwnLinks(self)

    def started(self) -> None:
        super().started()
        self.is_ready.set()


class _OwnLinks(InlineLinks):
    """To hosts in this process, whose classes no other process could import."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(self._host)
        self._launch = launch

    def receive(self, timeout: float | None = None) -> tuple[Address, Reply] | None:
        if not self._replies and timeout:
            self._launch.bell.wait(timeout)
        return super().receive()

    def finish(self) -> None:
        self.close()

    def _host(self, start: Start) -> Host:
        launch = self._launch
        return Host(Catalog(launch.app, launch.names), start, launch.snapshots)

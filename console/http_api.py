"""The calls of the HTTP API. Each leaves an order at the desk, and waits for its answer."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any, Literal, cast

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ..contexts.app.config import Settings
from ..contexts.coordinating.launch import Launch
from ..contexts.feeds.sending import Sending
from ..contexts.operating import looking
from ..contexts.operating.changes import Draft
from ..contexts.operating.desk import Desk, Needs, Refused
from ..contexts.operating.figures import (
    Changed,
    Instance,
    Recent,
    RunFigures,
    ScenarioFigures,
    StoreRow,
    Taken,
)
from ..contexts.operating.managed import Command
from ..contexts.operating.orders import Operator
from ..contexts.operating.watch import Receiver
from ..runtime.scenarios.events import CreateScenario, DeleteScenario, EditScenario
from . import prometheus
from .endpoints import document, endpoint

Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]

_LINES = "application/x-ndjson"
_FORMATS = {"text/csv": "csv", "text/tab-separated-values": "tsv", "application/xml": "xml"}
_PATIENCE = 2.0
_MOST_RECEIVERS = 64
_INSTANCE = "/scenarios/{scenario}/instances/{instance:path}"


class Health(msgspec.Struct):
    state: Literal["starting", "running"]


class Injection(Settings):
    """`file` is the path that the text has in the app's folder, such as rules.py."""

    file: str
    text: str
    context: str | None = None
    params: dict[str, Any] = {}


class Replacement(Settings):
    """The new text of each file, by its path in the app's folder."""

    files: dict[str, str]


class Parameters(Settings):
    params: dict[str, Any] = {}


class Api:
    """Look into a running correlator, send it events, and change its monitors."""

    def __init__(self, launch: Launch, desk: Desk) -> None:
        self._launch, self._desk = launch, desk
        self._figures = RunFigures(launch.app.file, time.time(), desk.started_at)
        self._asking: asyncio.Future[RunFigures] | None = None

    @endpoint("GET", "/health", public=True)
    async def health(self) -> Health:
        """Say that the process is alive, and whether it takes input yet."""
        return Health("starting" if self._desk.operator is None else "running")

    @endpoint("GET", "/openapi.json")
    async def openapi(self) -> dict[str, Any]:
        """Give this document."""
        return document(self, version("correlator"))

    @endpoint("GET", "/status")
    async def status(self) -> RunFigures:
        """Give the clock, the queues, and the counts of every context, monitor and listener."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.wrap_future(self._desk.order(looking.figures))
            self._asking.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            self._figures = await asyncio.wait_for(asyncio.shield(self._asking), _PATIENCE)
        except TimeoutError, Refused:
            return looking.stale_figures(self._figures, self._desk.operator)
        return self._figures

    @endpoint("GET", "/metrics", gives="text/plain")
    async def metrics(self) -> Response:
        """Give the status, and the last value of each published metric, for Prometheus."""
        text = prometheus.exposition(await self.status(), self._desk.watch.recent().metrics)
        return Response(text, media_type=prometheus.MEDIA_TYPE)

    @endpoint("GET", "/recent")
    async def recent(self, refresh: bool = True) -> Recent:
        """Give the latest output, published metrics and errors.

        With refresh=false, the output and metrics are as of the last status.
        """
        if refresh:
            await self.status()
        return self._desk.watch.recent()

    @endpoint("POST", "/events", takes=[_LINES, "application/json", *_FORMATS])
    async def send(
        self,
        request: Request,
        channel: str | None = None,
        name: str = "request",
        format: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")] | None = None,
    ) -> Taken:
        """Take events, in the `format` of a source or else in that of the media type.

        The answer comes once they are in the input log. The error table calls the body `name`.
        """
        media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        with closing(Sending(name, format or _FORMATS.get(media, "jsonl"), channel)) as sending:
            async for piece in request.stream():
                if piece:
                    await self._order(partial(sending.take, data=piece), "live input")
            while await self._order(partial(sending.take, data=b""), "live input"):
                pass
        return sending.taken

    @endpoint("GET", "/events", gives=_LINES)
    async def receive(self, channel: tuple[str, ...] = ()) -> Response:
        """Stream emitted events from now on, of all channels or of those named.

        A reader that falls behind misses events, and gets a line of the type correlator.Dropped.
        """
        receivers, ready = self._desk.watch.receivers, asyncio.Event()
        if len(receivers) >= _MOST_RECEIVERS:
            raise Refused(f"there are {_MOST_RECEIVERS} receivers, which is the limit")
        wake = partial(_wake, asyncio.get_running_loop(), ready)
        receiver = Receiver(sorted(set(channel)) or None, wake)
        await self._order(lambda _: receivers.add(receiver))

        async def lines() -> AsyncIterator[bytes]:
            has_ended = False
            while not has_ended:
                await ready.wait()
                ready.clear()
                has_ended = receiver.has_ended
                yield receiver.take()

        return _Stream(lines(), partial(receivers.discard, receiver))

    @endpoint("POST", "/monitors")
    async def inject(self, body: Injection) -> Changed:
        """Add the monitors of a Python file to a context."""
        return await self._change(
            lambda d: d.inject(body.file, body.text, body.context, body.params)
        )

    @endpoint("PUT", "/files")
    async def replace(self, body: Replacement) -> Changed:
        """Give Python files of the app new text. Their monitors keep their state."""
        return await self._change(lambda draft: draft.replace(body.files))

    @endpoint("PATCH", "/monitors/{monitor:path}")
    async def set(self, monitor: str, body: Parameters, context: str | None = None) -> Changed:
        """Set parameters of a monitor, in all its instances."""
        return await self._change(lambda d: d.set_parameters(monitor, context, body.params))

    @endpoint("DELETE", "/monitors/{monitor:path}")
    async def remove(self, monitor: str, context: str | None = None) -> Changed:
        """End a monitor, and forget its state."""
        return await self._change(lambda draft: draft.remove(monitor, context))

    @endpoint("GET", "/monitors/{monitor:path}/instances")
    async def instances(
        self, monitor: str, key: str | None = None, context: str | None = None, limit: Limit = 20
    ) -> list[Instance]:
        """Give the session of a key, or the first instances of a monitor."""
        return await self._order(lambda o: looking.instances(o, monitor, context, key, limit))

    @endpoint("GET", "/store")
    async def tables(self) -> list[str]:
        """Name the tables of the MemoryStore."""
        return await self._order(looking.store_tables)

    @endpoint("GET", "/store/{table:path}")
    async def rows(self, table: str, prefix: str = "", limit: Limit = 100) -> list[StoreRow]:
        """Give the first rows of a table whose keys have a prefix."""
        return await self._order(lambda o: looking.store_rows(o, table, prefix, limit))

    @endpoint("GET", "/scenarios")
    async def scenarios(self, limit: Limit = 100) -> list[ScenarioFigures]:
        """List the scenarios, with their instances."""
        return await self._order(lambda operator: looking.scenarios(operator, limit))

    @endpoint("POST", _INSTANCE)
    async def create_instance(
        self, scenario: str, instance: str, body: Parameters, context: str | None = None
    ) -> None:
        """Start an instance of a scenario."""
        await self._command(CreateScenario(scenario, instance, body.params, time=0), context)

    @endpoint("PATCH", _INSTANCE)
    async def edit_instance(
        self, scenario: str, instance: str, body: Parameters, context: str | None = None
    ) -> None:
        """Change parameters of a scenario's instance."""
        await self._command(EditScenario(scenario, instance, body.params, time=0), context)

    @endpoint("DELETE", _INSTANCE)
    async def delete_instance(
        self, scenario: str, instance: str, context: str | None = None
    ) -> None:
        """End an instance of a scenario."""
        await self._command(DeleteScenario(scenario, instance, time=0), context)

    @endpoint("POST", "/snapshot")
    async def snapshot(self) -> None:
        """Take a snapshot now. The answer comes once it is durable."""
        if self._launch.app.persistence is None:
            raise Refused("the run keeps no state; start it with --state or [persistence]")
        await self._order(Operator.snapshot, "recovery")

    @endpoint("POST", "/stop")
    async def stop(self) -> None:
        """Stop the run. The answer comes after its last snapshot."""
        self._launch.stopping = True
        self._desk.bell.ring()
        await asyncio.wrap_future(self._desk.ended)
        if self._desk.failure is not None:
            raise self._desk.failure

    async def _order[T](
        self, job: Callable[[Operator], T | Future[T]], needs: Needs = "nothing"
    ) -> T:
        return cast(T, await asyncio.wrap_future(self._desk.order(job, needs)))

    async def _change(self, write: Callable[[Draft], None]) -> Changed:
        return await self._order(lambda operator: operator.change(write), "recovery")

    async def _command(self, command: Command, context: str | None) -> None:
        await self._order(lambda operator: operator.command(command, context), "recovery")


class _Stream(StreamingResponse):
    """Calls `close` however it ends."""

    def __init__(self, lines: AsyncIterator[bytes], close: Callable[[], None]) -> None:
        super().__init__(lines, media_type=_LINES)
        self._close = close

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            # Under this version Starlette listens for a disconnect, even while nothing is sent.
            await super().__call__({**scope, "asgi": {"spec_version": "2.3"}}, receive, send)
        finally:
            self._close()


def _wake(loop: asyncio.AbstractEventLoop, ready: asyncio.Event) -> None:
    with suppress(RuntimeError):  # the server has stopped
        loop.call_soon_threadsafe(ready.set)

"""The actor that hosts a context, or one partition of it."""

import gc
import io
import os
import sys
import threading
import time
from functools import partial
from typing import Any

import msgspec
import ray

from ...adapters.files.splitting import share
from ...adapters.live.far_rows import picked, records_of
from ...runtime.durations import seconds
from ..app.catalog import Catalog
from ..app.overlay import imported_files
from ..coordinating.stuck import Prober, StuckWatch
from ..hosting.host import Host, context_space
from ..hosting.responder import Responder, encoded, snapshots_of
from ..hosting.worker import keep_freed_pages
from ..messages import Done, Epoch, Job, Mark, Parcel, Ready, Reply, Request, Saved, Start
from .far_snapshots import FarSnapshots
from .far_store import FarStore
from .keeper import call, fetch
from .plan import Plan, look_of, settle_in
from .shipment import Shipment
from .span_reader import SpanReader

SMALL_PARCEL = 16 << 10
"""Below this many bytes, the way through the coordinator costs less than an object in Ray."""

Spans = dict[int, tuple[str, int, int]]
"""By the place of a block in its epoch, the stretch of a file that is its data."""
Held = dict[int, Any]
"""By the place of a parcel in its message, the reference to its events and marks."""
Stocks = dict[int, list[Any]]
"""By the place of a FarBlock in its epoch, the references to its stocks."""

_decode = msgspec.msgpack.Decoder(Request).decode


class HostActor:
    def __init__(self, plan: Plan, shipment: bytes, keeper: Any, name: str) -> None:
        self._log = sys.stdout = sys.stderr = _Log(keeper)
        self._hosting = _Hosting(
            plan, msgspec.msgpack.decode(shipment, type=Shipment), keeper, name
        )

    def answer(self, request: bytes, spans: Spans, held: Held, stocks: Stocks, parts: int) -> Any:
        """The reply and its held parcels; or those and the further parts that it is cut into."""
        hosting = self._hosting
        hosting.spans, hosting.held, hosting.stocks = spans, held, stocks
        hosting.busy_since = time.monotonic()
        reply = hosting.answer(_decode(request))
        kept = hosting.hold_parcels(reply) if isinstance(reply, Done) else {}
        hosting.held, hosting.stocks, hosting.busy_since = {}, {}, None
        self._log.wait()
        data = encoded(reply)
        size = len(data) // parts + 1
        first, *rest = (data[at * size : (at + 1) * size] for at in range(parts))
        return [(first, kept), *rest] if rest else (first, kept)

    def ping(self) -> None:
        """A call is how the coordinator learns that an idle actor is gone."""

    def stop(self) -> None:
        """It is killed next, so the files that the app left open must be closed here."""
        self._hosting.stop()
        self._hosting.empty_instances()
        self._hosting.empty_modules()
        self._log.wait()


class _Hosting(Responder):
    """On the coordinator's node it opens files itself; elsewhere it asks the keeper."""

    def __init__(self, plan: Plan, shipment: Shipment, keeper: Any, name: str) -> None:
        super().__init__(plan.app, self._new_host)
        self.spans: Spans = {}
        self.held: Held = {}
        self.stocks: Stocks = {}
        self._records: dict[bytes, list[bytes]] = {}
        self.busy_since: float | None = None
        self._plan, self._shipment, self._keeper, self._name = plan, shipment, keeper, name
        self._call = partial(call, keeper)
        self._far_snapshots: FarSnapshots | None = None
        self._reader: SpanReader | None = None

    def handle(self, request: Request) -> Reply:
        if isinstance(request, Job) and self._reader is None:
            return Job(self._call("job", request.data))
        if isinstance(request, Epoch):
            self._complete(request)
        reply = super().handle(request)
        if isinstance(reply, Saved) and self._far_snapshots is not None:
            self._far_snapshots.note_saved(reply.changes.put)
        return reply

    def hold_parcels(self, done: Done) -> Held:
        """Leave them in Ray's object store, for their receivers. Feedback belongs in snapshots."""
        return {
            place: _held(parcel)
            for place, parcel in enumerate(done.parcels)
            if len(parcel.events) >= SMALL_PARCEL and self._goes_forward(parcel)
        }

    def empty_modules(self) -> None:
        for name in imported_files(self._app.folder) if self._app.file else ():
            vars(sys.modules[name]).clear()

    def _goes_forward(self, parcel: Parcel) -> bool:
        assert self.host is not None
        services = self.host.services
        edges = [] if parcel.by_name else services.graph.edges(services.name, parcel.to)
        return bool(edges) and all(edge.forward for edge in edges)

    def _complete(self, epoch: Epoch) -> None:
        assert self.host is not None
        if self.held:
            for place, packed in zip(self.held, fetch(list(self.held.values())), strict=True):
                parcel = epoch.parcels[place]
                parcel.events, parcel.marks = msgspec.msgpack.decode(packed)
        if self.stocks:
            self._take_stocks(epoch)
        for place, span in self.spans.items():
            data = self._reader.read(*span) if self._reader else self._call("span", *span)
            if epoch.ours:
                lines, partition = io.BytesIO(data).readlines(), self.host.services.partition
                epoch.blocks[0], epoch.ours = share(epoch.blocks[0], lines, epoch.ours, partition)
            else:
                epoch.blocks[place].data = data

    def _take_stocks(self, epoch: Epoch) -> None:
        """The next epoch may pick from the same ones, so their records are kept until then."""
        before, self._records = self._records, {}
        for place, references in self.stocks.items():
            block, names = epoch.blocks[place], [each.binary() for each in references]
            if not block.data:
                [block.data] = fetch(references)
                continue
            new = {n: each for n, each in zip(names, references, strict=True) if n not in before}
            before |= zip(new, map(records_of, fetch(list(new.values()))), strict=True)
            self._records |= {name: before[name] for name in names}
            block.data = picked(block.data, [before[name] for name in names])

    def _new_host(self, start: Start) -> Host:
        plan, app = self._plan, self._app
        gc.set_threshold(1_000_000, 20, 20)
        keep_freed_pages()
        self._watch(start.context)
        if all(look_of(path) == look for path, look in plan.inputs.items()):
            self._reader = SpanReader(plan.inputs)
        if settle_in(plan, self._shipment):
            return Host(Catalog(app), start, snapshots_of(app), self._tell)
        FarStore.call = partial(self._call, "store", self._name)
        if app.store_table is not None:
            app.store_table.setdefault("class", f"{FarStore.__module__}:{FarStore.__name__}")
        if app.persistence is not None:
            generation = self._name.partition(" ")[0]
            self._far_snapshots = FarSnapshots(self._call, context_space(start.context), generation)
        return Host(Catalog(app), start, self._far_snapshots, self._tell)

    def _tell(self, news: Mark | Ready) -> None:
        if isinstance(news, Mark):  # it must be there before the event can end this process
            fetch(self._keeper.mark.remote(self._name, encoded(news)))
        else:
            self._keeper.tell.remote("ready", self._name)

    def _watch(self, context: str) -> None:
        """The coordinator cannot signal another machine, so a thread probes for it."""
        reading, writing = os.pipe()
        StuckWatch(io.FileIO(writing, "w"))
        prober, patience = (
            Prober(context, io.FileIO(reading)),
            seconds(self._app.engine.stuck_after),
        )

        def watch() -> None:
            while True:
                time.sleep(patience / 4)
                if (since := self.busy_since) is not None and time.monotonic() - since > patience:
                    self.busy_since = time.monotonic()
                    prober.probe(os.getpid())

        threading.Thread(target=watch, daemon=True).start()


def _held(parcel: Parcel) -> Any:
    reference = ray.put(msgspec.msgpack.encode((parcel.events, parcel.marks)))
    parcel.events = parcel.marks = b""
    return reference


class _Log(io.TextIOBase):
    """Whole lines, to the coordinator's standard error. Ray's own forwarding is late and lossy."""

    encoding = "utf-8"

    def __init__(self, keeper: Any) -> None:
        self._keeper, self._begun = keeper, ""
        self._last: Any = None
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            lines, end, self._begun = (self._begun + text).rpartition("\n")
            if end:
                data = (lines + end).encode(errors="backslashreplace")
                self._last = self._keeper.tell.remote("log", data)
        return len(text)

    def fileno(self) -> int:
        return 2

    def wait(self) -> None:
        """Until the keeper has all that was written."""
        last, self._last = self._last, None
        if last is not None:
            fetch(last)

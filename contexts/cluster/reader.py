"""The actor that reads a share of a Kafka source's partitions, and keeps their rows for hosts."""

import gc
from itertools import groupby
from typing import Any

import msgspec
import ray

from ...adapters.formats.reader import Progress
from ...adapters.kafka.clients import Offsets
from ...adapters.kafka.fetcher import Fetched, Range
from ...adapters.kafka.source import KafkaSource
from ...adapters.live.decoders import decode_together, may_be_plain, new_decoder
from ...adapters.live.far_rows import FarPiece
from ...adapters.live.transport import make_transport
from ...adapters.schema.blocks import join_records
from ...adapters.schema.kinds import Chooser
from ...adapters.settings import format_of, ignores_times
from ...persistence.outages import Unavailable
from ...runtime.errors import CorrelatorError
from ...runtime.events import EventTypes
from ..app.catalog import Catalog
from ..operating.amendments import Amendments
from .plan import Plan, settle_in
from .shipment import Shipment

_MOST_ROUND_BYTES = 4 << 20


class Brief(msgspec.Struct):
    """What a reader needs beside the plan."""

    source: str
    listened: dict[str, list[str]]
    """For each source, the event classes that its channel is read for."""
    amendments: Amendments


class Round(msgspec.Struct, array_like=True):
    """What to change before reading, in this order."""

    reopens: bool = True
    drop: set[tuple[str, int]] = set()
    starts: Offsets = {}
    at: float = 0.0


class Catch(msgspec.Struct, array_like=True):
    found: list[FarPiece | None] = []
    skipped: list[Range] = []
    """One for each None of `found`."""
    is_behind: bool = False
    warnings: list[str] = []
    outage: str | None = None
    refusal: str | None = None


_decode = msgspec.msgpack.Decoder(Round).decode


class ReaderActor:
    def __init__(self, plan: Plan, shipment: bytes, brief: bytes) -> None:
        self._start = plan, msgspec.msgpack.decode(shipment, type=Shipment), brief
        self._reading: _Reading | None = None

    def read(self, request: bytes) -> tuple[bytes, list[Any]]:
        """A Catch, and the reference to its stock if it has rows."""
        try:
            self._reading = self._reading or _Reading(*self._start)
            catch, stock = self._reading.read(_decode(request))
        except Unavailable as error:
            catch, stock = Catch(outage=str(error)), b""
        except CorrelatorError as error:
            catch, stock = Catch(refusal=str(error)), b""
        return msgspec.msgpack.encode(catch), [ray.put(stock)] if stock else []


class _Reading:
    def __init__(self, plan: Plan, shipment: Shipment, packed: bytes) -> None:
        gc.set_threshold(50_000, 20, 20)
        settle_in(plan, shipment)
        app, brief = plan.app, msgspec.msgpack.decode(packed, type=Brief)
        catalog, source = Catalog(app), app.sources[brief.source]
        catalog.amend(brief.amendments)
        for context in app.contexts:  # a row may name a class that nothing listens for
            catalog.monitors(context)
        inputs = {name: list(map(catalog.names.find, own)) for name, own in brief.listened.items()}
        types = EventTypes(kind for kinds in inputs.values() for kind in kinds)
        declared = catalog.event(source.event, ()) if source.event else None
        self._chooser = Chooser(source, types, inputs[brief.source], declared)
        transport = make_transport(source)
        assert isinstance(transport, KafkaSource)
        self._transport, self._on_event_time = transport, not ignores_times(source)
        self._is_json = format_of(source).name == "jsonl"
        self._makes_blocks = not self._on_event_time and len(app.sources) == 1
        self._is_plain = self._makes_blocks and may_be_plain(transport, inputs[brief.source])
        self._most_bytes = min(app.engine.batch_bytes, _MOST_ROUND_BYTES)
        self._decoders: dict[object, Any] = {}
        self._warnings: list[str] = []

    def read(self, order: Round) -> tuple[Catch, bytes]:
        catch, records, stock = Catch(), list[bytes](), b""
        fetched, catch.is_behind = self._fetch(order)
        if not self._on_event_time:  # all the partitions are one
            fetched.sort(key=lambda each: each.received is None)
        for (is_notice, partition), same in groupby(fetched, self._group_of):
            group = list(same)
            ranges = [each for one in group for each in one.ranges]
            if is_notice:
                catch.found += [None] * len(ranges)
                catch.skipped += ranges
                continue
            if partition not in self._decoders:
                warn = self._warnings.append
                self._decoders[partition] = new_decoder(
                    self._transport, self._chooser, Progress(), warn
                )
            decoder, deliveries = (
                self._decoders[partition],
                [e.received for e in group if e.received],
            )
            decoder.progress.line = 1
            piece = decode_together(decoder, self._is_json, deliveries, order.at, self._is_plain)
            size, lines = sum(len(each.data) for each in deliveries), decoder.progress.line - 1
            far = FarPiece(
                ranges, order.at, size, lines, len(piece.records), piece.failures, "array"
            )
            if piece.plain is not None:
                far.form, far.rows, stock = "lines", piece.plain.rows, piece.plain.data
            elif self._makes_blocks:
                stock = join_records(piece.records) if piece.records else b""
            else:
                far.form, far.first = "records", len(records)
                far.times = piece.times if self._on_event_time else []
                records += piece.records
            catch.found.append(far)
        catch.warnings, self._warnings[:] = list(self._warnings), []
        return catch, msgspec.msgpack.encode(records) if records else stock

    def _group_of(self, fetched: Fetched) -> tuple[bool, object]:
        return fetched.received is None, fetched.ranges[0][:2] if self._on_event_time else None

    def _fetch(self, order: Round) -> tuple[list[Fetched], bool]:
        """Also says whether it stopped for lack of room."""
        transport, fetched, size = self._transport, list[Fetched](), 0
        if order.reopens:
            transport.close()
            self._fetcher = transport.connect()
        with transport.clients.asking():
            if order.drop:
                self._fetcher.unassign(order.drop)
            if order.starts:
                self._fetcher.assign(order.starts)
            while size < self._most_bytes and (more := self._fetcher.fetch(0)):
                fetched += more
                size += sum(len(each.received.data) + 1 for each in more if each.received)
        return fetched, size >= self._most_bytes

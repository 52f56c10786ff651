"""An app's finite sources as one stream of batches, in time order, that can be resumed."""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from copy import copy, deepcopy
from functools import cached_property
from pathlib import Path

import msgspec

from ...runtime.events import Event, EventTypes, Failure
from ..formats.problems import Unreadable, row_failure
from ..formats.reader import PIECE
from ..ordering.batches import Batch
from ..ordering.spool import SOURCE_SHIFT, Spool
from ..ordering.wild_stamps import Spread
from ..schema.blocks import BlockDecoder, all_plain
from ..schema.kinds import Chooser
from ..schema.pages import FAILED, Page, failed, read_failure
from ..scratch import no_room
from ..settings import SourceSettings, check_source, has_plain_rows
from .content import Content
from .order import OrderCheck, Share
from .position import Extent, Position, plan_segments
from .reading import FileReader
from .segments import Step, direct_batches, sorted_batches, sorted_pages, untaken
from .splitting import Split

Types = tuple[EventTypes, dict[str, list[type[Event]]], dict[str, type[Event]]]
"""All the classes that input may have; by source, those listened for and the one declared."""


class FileInput:
    """Call `prepare`, then `next_batch` until it gives None.

    `saved` is a former `position()`, which can only be resumed if it was made with `fingerprint`.
    With `spans`, what can be sent as it stands is left in the file. `may_retype` allows
    `retyped`.
    """

    def __init__(
        self,
        sources: dict[str, SourceSettings],
        saved: bytes | None,
        scratch: Path | None,
        batch_bytes: int = 256 * 1024,
        *,
        fingerprint: bool = True,
        spans: bool = False,
        may_retype: bool = False,
    ) -> None:
        self.untimed: list[str] = []
        self._saved = saved
        self._scratch = scratch
        self._batch_bytes = batch_bytes
        self._fingerprint, self._spans = fingerprint, spans
        self._checks: dict[int, OrderCheck | None] = {}
        self._steps: list[Iterator[Step]] = []
        self._spools: list[Spool] = []
        self._current = self._done = self._total = 0
        self._inputs: dict[str, list[type[Event]]] = {}
        self._failed: set[tuple[str, int, int]] | None = set() if may_retype else None
        self._overdue: list[Failure] | None = None
        """Once retyped: new failures, whose turn among the spooled rows has passed."""
        self._contents: dict[str, Content] = {}
        with ExitStack() as stack:
            for name, settings in sources.items():
                check_source(settings)
                self._contents[name] = Content(settings, scratch)
                stack.callback(self._contents[name].close)
            if saved is not None:
                self._segments  # noqa: B018 (planning refuses a position that does not fit)
            self._open_files = stack.pop_all()

    @property
    def unread_bytes(self) -> int:
        return sum(segment.unread_bytes for segment in self._segments)

    @property
    def open_checks(self) -> list[OrderCheck]:
        return [check for check in self._checks.values() if check and not check.is_over]

    def begin_check(self, split: Split | None = None) -> None:
        """Start to find what can be sent as it stands."""
        for index, segment in enumerate(self._segments):
            if index not in self._checks:
                self._checks[index] = self._check_of(segment, split)

    def check_order(self, share: Share | None = None) -> None:
        """Find what can be sent as it stands. `share` maps `order.run_job`."""
        self.begin_check()
        for check in self.open_checks:
            check.finish(share)

    def prepare(
        self,
        types: EventTypes,
        inputs: dict[str, list[type[Event]]],
        declared: dict[str, type[Event]],
        progress: Callable[[int, int], None] | None = None,
        share: Share | None = None,
    ) -> None:
        """Decode and sort all that cannot be sent as it stands. `progress` is given bytes.

        `share` maps `stretches.run_job` over its jobs.
        """
        self._inputs = inputs
        self.check_order()
        self._total = self.unread_bytes
        read = 0
        for index, segment in enumerate(self._segments):
            names = list(segment.unread)
            check = self._checks[index]
            spread = self._spread(index)
            spread.add(check.bounds if check else [])
            is_direct = check is not None and check.is_ordered and spread.is_narrow()
            segment.latest = spread.latest if is_direct or not names else segment.latest
            if not names:
                self._steps.append(iter(()))
            elif is_direct and names[0] not in declared and all_plain(inputs.get(names[0], [])):
                content, decoder = self._contents[names[0]], BlockDecoder(types)
                self._open(segment, names[0], (types, inputs, declared))  # for its checks
                self._steps.append(
                    direct_batches(segment, content, check or (), decoder, self._spans)
                )
                read += segment.unread_bytes
            else:
                self._checks[index] = None
                for size in self._sort(index, types, inputs, declared, share):
                    read += size
                    if progress:
                        progress(read, self._total)
                channels = [self._contents[name].settings.channel for name in names]
                spool = self._spools[-1]
                self._steps.append(sorted_batches(segment, spool, channels, self._batch_bytes))

    def pages(
        self,
        types: EventTypes,
        inputs: dict[str, list[type[Event]]],
        declared: dict[str, type[Event]],
        how_many: Callable[[list[float]], int] = len,
    ) -> Iterator[tuple[Page, list[Failure]]]:
        """In place of `prepare` and `next_batch`, for rows that are to be merged with others."""
        self._inputs = inputs
        unread = [index for index, segment in enumerate(self._segments) if segment.unread]
        for index in unread:
            deque(self._sort(index, types, inputs, declared), maxlen=0)

        def read() -> Iterator[tuple[Page, list[Failure]]]:
            if self._overdue:
                yield Page(), self._overdue
            for index, spool in zip(unread, self._spools, strict=True):
                self._current = index
                yield from sorted_pages(self._segments[index], spool, self._batch_bytes, how_many)
            self._current = len(self._segments) - 1

        return read()

    def retyped(self, inputs: dict[str, list[type[Event]]]) -> FileInput | None:
        """What is left of it, to be prepared for these classes; None if it serves them as it is.

        Rows of a class that was not known have been spooled by name alone.
        """
        are_known = all(set(own) <= set(self._inputs.get(n, ())) for n, own in inputs.items())
        is_direct = not self._spools and all(map(all_plain, inputs.values()))
        if are_known or is_direct or not self.unread_bytes:
            return None
        assert self._failed is not None
        other = copy(self)
        other._segments = deepcopy(self._segments[self._current :])
        other._checks, other._steps, other._spools, other._overdue = {}, [], [], []
        other._current = other._done = 0
        other._failed = set(self._failed)
        return other

    def close_spools(self) -> None:
        """For one that `retyped` has replaced. They share their other files."""
        for spool in self._spools:
            spool.close()

    def next_batch(self) -> Batch | None:
        if self._overdue:
            failures, self._overdue = self._overdue, []
            return Batch([], 0, None, None, failures)
        while (step := next(self._steps[self._current], None)) is None:
            if self._current + 1 == len(self._steps):
                self._done = self._total
                return None
            self._current += 1
            self._segments[self._current].taken = self._segments[self._current - 1].taken
        self._done += step[1]
        return step[0]

    def position(self) -> bytes:
        """The place after the batches given out so far."""
        return msgspec.msgpack.encode(self._segments[self._current])

    def progress(self) -> tuple[int, int]:
        return self._done, self._total

    def close(self) -> None:
        self._open_files.close()

    @cached_property
    def _segments(self) -> list[Position]:
        return plan_segments(self._contents, self._saved, self._fingerprint)

    def _check_of(self, segment: Position, split: Split | None) -> OrderCheck | None:
        if len(segment.unread) != 1 or segment.after is not None:
            return None
        [(name, extent)] = segment.unread.items()
        content = self._contents[name]
        if content.is_json_lines and has_plain_rows(content.settings):
            return OrderCheck(content, extent.start, extent.end, self._batch_bytes, split)
        return None

    def _spread(self, index: int) -> Spread:
        sources = (each.settings for each in self._contents.values())
        return Spread(sources, self._segments[max(0, index - 1)].latest)

    def _sort(
        self,
        index: int,
        types: EventTypes,
        inputs: dict[str, list[type[Event]]],
        declared: dict[str, type[Event]],
        share: Share | None = None,
    ) -> Iterator[int]:
        """Spool a segment; and again, with those rows as failures, if it has wild stamps."""
        segment, spread = self._segments[index], self._spread(index)
        is_judged = segment.after is not None or segment.plausible is not None
        yield from self._spool(segment, spread, types, inputs, declared, share)
        if not is_judged and (plausible := spread.plausible()):
            segment.plausible, spread = plausible, self._spread(index)
            self._spools.pop().close()
            deque(self._spool(segment, spread, types, inputs, declared), maxlen=0)
        segment.latest = spread.latest

    def _spool(
        self,
        segment: Position,
        spread: Spread,
        types: EventTypes,
        inputs: dict[str, list[type[Event]]],
        declared: dict[str, type[Event]],
        share: Share | None = None,
    ) -> Iterator[int]:
        """Spool the segment, giving the number of bytes read at each step."""
        from .stretches import shared_pages

        thresholds = gc.get_threshold()
        gc.set_threshold(100_000)  # Rows hold no cycles, and most are gone before that many exist.
        try:
            spool = Spool(self._scratch)
            self._open_files.callback(spool.close)
            for number, (name, extent) in enumerate(segment.unread.items()):
                reader = self._open(segment, name, (types, inputs, declared))
                schema = reader.schema
                if segment.plausible:
                    schema.judge, share = segment.plausible.problem, None
                if not schema.timed and schema.settings.time is None and name not in self.untimed:
                    self.untimed.append(name)
                offset, origin = extent.start, number << SOURCE_SHIFT
                if failure := _taken_in_part(reader, extent):
                    spool.add(untaken(segment, failed(schema.censored(failure), origin)))
                    offset, origin = reader.content.next_line(extent.half, extent.end), origin + 1
                    yield offset - extent.start
                for page, reached in shared_pages(reader, offset, origin, share):
                    if self._failed is not None and FAILED in page.times:
                        self._note_failures(page, name, segment)
                    spread.add(page.times if schema.timed else [])
                    spool.add(untaken(segment, page))
                    yield reached - offset
                    offset = reached
                yield extent.end - offset
            spool.finish()
        except OSError as error:
            raise no_room("cannot sort the input", self._scratch, error) from None
        finally:
            gc.set_threshold(*thresholds)
        self._spools.append(spool)

    def _open(self, segment: Position, name: str, types: Types) -> FileReader:
        content, (known, inputs, declared) = self._contents[name], types
        chooser = Chooser(content.settings, known, inputs.get(name, []), declared.get(name))
        segment.has_first_names |= segment.after is not None and segment.after_nanos is None
        return FileReader(content, segment.sources[name].end, chooser, segment.has_first_names)

    def _note_failures(self, page: Page, source: str, segment: Position) -> None:
        assert self._failed is not None
        for time, origin, record in zip(page.times, page.origins, page.records, strict=True):
            row = source, segment.sources[source].start, origin
            if time == FAILED and row not in self._failed:
                self._failed.add(row)
                if self._overdue is not None and segment.after and (time, origin) <= segment.after:
                    self._overdue.append(read_failure(record))


def _taken_in_part(reader: FileReader, extent: Extent) -> Failure | None:
    """For a row whose first half gave an event in the last run: it must not give another."""
    if extent.start < extent.half:
        content, chooser = reader.content, reader.schema.chooser
        with suppress(Unreadable):
            pages = FileReader(content, extent.half, chooser).pages(extent.start)
            if any(time != FAILED for page, _ in pages for time in page.times):
                end = min(content.next_line(extent.half, extent.end), extent.start + PIECE)
                cause = "an earlier run took this row when it was only written in part"
                line = content.line_number(extent.start)
                return row_failure(content.name, line, cause, content.read(extent.start, end))
    return None

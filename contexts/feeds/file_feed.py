"""Feeds a run from finite files. Hosts that are idle help to check their order and decode them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from ...adapters.files.input import FileInput, Types
from ...adapters.ordering.batches import add_times
from .. import logs
from ..app.catalog import Catalog
from ..app.partitions import split_of
from ..coordinating.conductor import Conductor
from ..coordinating.launch import Launch
from ..coordinating.links import Address
from ..hosting.isolation import is_uncommitted
from ..hosting.responder import run_job
from ..messages import Job, Status
from .feed import Feed, input_types, loaded, refuse_untimed

_SMALL = 8 << 20


class FileFeed(Feed):
    live = is_keeping_up = False

    def __init__(self, launch: Launch, saved: bytes | None) -> None:
        app, self._launch = launch.app, launch
        durable, spans = launch.snapshots is not None, launch.cluster is not None
        self._files = FileInput(
            app.sources,
            saved,
            launch.scratch,
            app.engine.batch_bytes,
            fingerprint=durable,
            spans=spans,
            may_retype=bool(launch.desk),
        )

    def has_unread(self) -> bool:
        return self._files.unread_bytes > 0

    def prepare(self, catalog: Catalog, conductor: Conductor) -> dict[Address, Status]:
        channels = {source.channel for source in catalog.app.sources.values()}
        split = split_of(catalog, channels.pop()) if len(channels) == 1 else None
        if split and any(map(is_uncommitted, catalog.monitors(split.context))):
            split = None
        conductor.split_context = split.context if split else None
        files = self._files
        files.begin_check(split)
        if files.unread_bytes < _SMALL:
            logs.logger()  # its import takes about as long as a host takes to start
        self._check_while_busy(conductor)
        statuses = loaded(conductor)
        files.check_order(partial(_share, conductor, False))
        share = partial(_share, conductor, True) if self._launch.cluster is None else None
        types = input_types(catalog, conductor, statuses)
        files.prepare(*types, self._launch.sorting, share)
        for name in self._files.untimed:
            refuse_untimed(catalog.app.sources[name].path, conductor, statuses)
        return statuses

    def _check_while_busy(self, conductor: Conductor) -> None:
        while any(conductor.waiting.values()) and (checks := self._files.open_checks):
            checks[0].step()
            conductor.step(0)

    def retyping(self, types: Types) -> Callable[[], None]:
        """Gets ready for a change of the app, and gives the call that makes it."""
        if (files := self._files.retyped(types[1])) is None:
            return lambda: None
        files.prepare(*types)

        def adopt() -> None:
            self._files.close_spools()
            self._files = files

        return adopt

    def step(self, conductor: Conductor) -> bool:
        if not conductor.make_room():
            conductor.open()
        elif (batch := self._files.next_batch()) is None:
            return False
        else:
            if len(conductor.flights) > 1:  # the hosts are the busier
                add_times(batch)
            conductor.open(batch)
            self._launch.progress(*self._files.progress())
        return True

    def position(self) -> bytes:
        return self._files.position()

    def close(self) -> None:
        self._files.close()


def _share(conductor: Conductor, decodes: bool, jobs: Iterable[bytes]) -> Iterator[bytes]:
    results: dict[int, bytes] = {}
    numbered, left = enumerate(jobs), deque[tuple[int, bytes]]()
    ahead = 4 * (len(conductor.waiting) + 1)  # which bounds the results that are held
    left.extend(islice(numbered, ahead))
    wanted, count = 0, len(left)

    def note(number: int, reply: Job) -> None:
        results[number] = reply.data

    while wanted < count:
        while conductor.step(0):
            pass
        for address, waiting in conductor.waiting.items():
            # Two each, so that a host has the next at hand; the last is kept for this process.
            while len(left) > 1 and len(waiting) < 2 and all(type(r) is Job for r, _ in waiting):
                number, job = left.popleft()
                conductor.request(address, Job(job, decodes), partial(note, number))
        if wanted in results:
            yield results.pop(wanted)
            wanted += 1
            if following := next(numbered, None):
                left.append(following)
                count += 1
        elif left:
            number, job = left.popleft()
            results[number] = run_job(Job(job, decodes))
        else:
            conductor.step()

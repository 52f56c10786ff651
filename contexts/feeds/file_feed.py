"""Feeds a run from finite files. Hosts that are idle help to check their order and decode them."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from ...adapters.files.input import FileInput
from ...persistence.snapshots import Update
from .. import logs
from ..app.catalog import Catalog
from ..app.partitions import split_of
from ..coordinating.conductor import Conductor
from ..coordinating.launch import Launch
from ..coordinating.links import Address
from ..hosting.isolation import is_uncommitted
from ..hosting.responder import run_job
from ..messages import Job, Status
from .feed import input_types, loaded, refuse_untimed

_SMALL = 8 << 20


class FileFeed:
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
        )

    def has_unread(self) -> bool:
        return self._files.unread_bytes > 0

    def prepare(self, catalog: Catalog, conductor: Conductor) -> dict[Address, Status]:
        channels = {source.channel for source in catalog.app.sources.values()}
        split = split_of(catalog, channels.pop()) if len(channels) == 1 else None
        if split and any(map(is_uncommitted, catalog.monitors(split.context))):
            split = None
        conductor.split_context = split.context if split else None
        self._files.check_order(partial(_share, conductor, False), split)
        if self._files.unread_bytes < _SMALL:
            logs.logger()  # its import takes about as long as a host takes to start
        statuses = loaded(conductor)
        share = partial(_share, conductor, True) if self._launch.cluster is None else None
        self._files.prepare(*input_types(catalog, conductor, statuses), self._launch.sorting, share)
        for name in self._files.untimed:
            refuse_untimed(catalog.app.sources[name].path, statuses)
        return statuses

    def weaknesses(self) -> list[str]:
        return []

    def step(self, conductor: Conductor) -> bool:
        if not conductor.make_room():
            conductor.open()
        elif (batch := self._files.next_batch()) is None:
            return False
        else:
            conductor.open(batch)
            self._launch.progress(*self._files.progress())
        return True

    def stop(self, conductor: Conductor) -> None:
        pass

    def position(self) -> bytes:
        return self._files.position()

    def cut(self) -> dict[str, Update]:
        return {}

    def committed(self) -> None:
        pass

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

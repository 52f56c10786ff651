"""Gets an app's files ready to be read, with help from the hosts that are idle."""

from collections import deque
from collections.abc import Callable
from functools import partial

from ..adapters.input import FileInput
from ..adapters.order import run_job
from ..runtime.errors import ConfigError
from ..runtime.events import Event, EventTypes
from .catalog import Catalog
from .conductor import Conductor
from .links import Address
from .messages import Inspect, Job, Status


def prepare_files(
    files: FileInput, catalog: Catalog, conductor: Conductor, progress: Callable[[int, int], None]
) -> dict[Address, Status]:
    """Monitors may be loading meanwhile. Returns the status of each host once they have."""
    files.check_order(partial(_share, conductor))
    conductor.finish_aside()
    statuses: dict[Address, Status] = conductor.ask(Inspect())
    files.prepare(*input_types(catalog, conductor, statuses), progress)
    for name in files.untimed:
        source = catalog.app.sources[name]
        for address, status in statuses.items():
            if status.timed:
                raise ConfigError(
                    f"{source.path} has no column or key named time or timestamp, but the monitor"
                    f" {status.timed} in context {address.context} has timers or windows. Name the"
                    ' column in the source, time = "column", or set time = false to run with no clock'
                )
    return statuses


def input_types(
    catalog: Catalog, conductor: Conductor, statuses: dict[Address, Status]
) -> tuple[EventTypes, dict[str, list[type[Event]]], dict[str, type[Event]]]:
    """All the classes that input may have; by source, those listened for and the one declared."""
    inputs, declared = {}, {}
    for name, source in catalog.app.sources.items():
        readers = conductor.graph.readers(source.channel)
        listened = [
            n
            for a, status in statuses.items()
            if a.context in readers
            for n in status.listened.values()
        ]
        inputs[name] = list(map(catalog.names.find, dict.fromkeys(listened)))
        if source.event:
            declared[name] = catalog.event(source.event, ("sources", name, "event"))
    return EventTypes(kind for kinds in inputs.values() for kind in kinds), inputs, declared


def _share(conductor: Conductor, jobs: list[bytes]) -> list[bytes]:
    results: dict[int, bytes] = {}
    left = deque(enumerate(jobs))

    def note(number: int, reply: Job) -> None:
        results[number] = reply.data

    while left:
        while conductor.step(0):
            pass
        for address, waiting in conductor.waiting.items():
            # Two each, so that a host has the next at hand; the last is kept for this process.
            while len(left) > 1 and len(waiting) < 2 and all(type(r) is Job for r, _ in waiting):
                number, job = left.pop()
                conductor.request(address, Job(job), partial(note, number))
        number, job = left.popleft()
        results[number] = run_job(job)
    while len(results) < len(jobs):
        conductor.step()
    return [results[number] for number in range(len(jobs))]

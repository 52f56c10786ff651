"""Starts the processes of hosts. It imports little, so that one can boot beside the coordinator."""

import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
PROBE = signal.SIGUSR1

_spares: list[Spawned] = []


class Spawned:
    """A process that waits on `pipe` to be told its app. `stacks` is for a Prober."""

    def __init__(self) -> None:
        from multiprocess import get_context  # which a host on Ray has no use for

        spawning = get_context("spawn")
        self.pipe, theirs = spawning.Pipe()
        self.stacks, for_stacks = spawning.Pipe(duplex=False)
        self.process = spawning.Process(target=_boot, args=(theirs, for_stacks))
        _start(self.process)
        theirs.close()
        for_stacks.close()


def spawned() -> Spawned:
    return _spares.pop() if _spares else Spawned()


@contextmanager
def spare() -> Iterator[None]:
    """Starts the process of the first host that will be needed, if one is."""
    _spares.append(Spawned())
    try:
        yield
    finally:
        while _spares:
            unused = _spares.pop()
            unused.process.kill()
            unused.process.join()
            for each in (unused.process, unused.pipe, unused.stacks):
                each.close()


def _boot(pipe: Any, stacks: Any) -> None:
    gc.set_threshold(1_000_000, 20, 20)  # what is imported and loaded is likely to stay
    from ..hosting.worker import serve

    try:
        app = pipe.recv()
    except EOFError, OSError:  # the coordinator has gone
        return
    serve(pipe, stacks, app)


def _start(process: Any) -> None:
    """The child must not import from the working directory, nor die of a signal as it boots."""
    from multiprocess import resource_tracker, spawn

    # Hosts share no semaphore or memory, so there is no need of a process to clean them up.
    tracker = resource_tracker._resource_tracker
    if tracker._fd is None:
        tracker._fd = os.open(os.devnull, os.O_WRONLY)
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, PROBE))
    # Nor must it run the script of a program that has a correlator inside it.
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {
        key: value for key, value in prepare(name).items() if not key.startswith("init_main")
    }
    try:
        process.start()
    finally:
        spawn.get_preparation_data = prepare
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]

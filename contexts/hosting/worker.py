"""The life of a process that hosts a context."""

import atexit
import fcntl
import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from glob import glob
from typing import Any

import msgspec

from ..app.catalog import Catalog
from ..app.config import App
from ..coordinating.spawning import PROBE, STOP_SIGNALS
from ..coordinating.stuck import StuckWatch
from ..messages import Reply, Request
from ..wire import Wire
from .host import Host
from .responder import Responder, encoded, snapshots_of


def serve(connection: Any, stacks: Any, app: App) -> None:
    """Answer requests until the coordinator closes the pipe."""
    StuckWatch(stacks)
    wire = Wire(connection)
    _set_up_process(app)
    decode, sending = msgspec.msgpack.Decoder(Request).decode, threading.Lock()

    def send(reply: Reply) -> None:
        # If the coordinator has gone, the next read says so.
        with sending, suppress(OSError):
            wire.send(encoded(reply))

    responder = Responder(app, lambda start: Host(Catalog(app), start, snapshots_of(app), send))
    # Before any that the app registers, so it runs last.
    atexit.register(_let_go, responder, _open_files())
    while True:
        try:
            request = decode(wire.receive())
        except EOFError, OSError:
            break
        send(responder.answer(request))
    responder.stop()


def _let_go(responder: Responder, own_files: set[tuple[str, int, int]]) -> None:
    """So that a file which the app left open is closed, as at the end of any program.

    The collector of cycles might close it beneath its buffer, and never looks at what is frozen.
    """
    if own_files and _open_files() <= own_files:
        return  # and save taking a large state apart
    responder.empty_instances()
    gc.unfreeze()


def _open_files() -> set[tuple[str, int, int]]:
    found = set()
    for path in glob("/dev/fd/*"):
        with suppress(OSError):  # the listing's own
            status = os.fstat(int(os.path.basename(path)))
            found.add((path, status.st_dev, status.st_ino))
    return found


def _set_up_process(app: App) -> None:
    from multiprocess import parent_process

    # The coordinator decides when to stop. A handler, unlike SIG_IGN, is not inherited by exec.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (*STOP_SIGNALS, PROBE))
    # When the coordinator dies this pipe closes and raises SIGIO. On Linux that kills by default,
    # even in the middle of C code.
    parent = parent_process()
    if sys.platform != "linux":
        signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not parent.is_alive():
        os._exit(1)
    os.environ.pop("PYTHONSAFEPATH", None)
    if app.writes_to_stdout:
        os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    keep_freed_pages()


def keep_freed_pages() -> None:
    """Once it has freed a large block, malloc stops giving each batch's pages back."""
    bytes(16 << 20)

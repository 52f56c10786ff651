"""The life of a process that hosts a context."""

import fcntl
import gc
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..adapters.order import run_job
from ..runtime.errors import CorrelatorError, Fatal
from .catalog import Catalog
from .config import App
from .config_file import Misfit
from .host import Host
from .messages import Epoch, Job, Refusal, Reply, Request, Start
from .stuck import PROBE, StuckWatch
from .wire import Wire

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(connection: Any, stacks: Any, app: App) -> None:
    """Answer requests until the coordinator closes the pipe."""
    StuckWatch(stacks)
    wire = Wire(connection)
    _set_up_process(app)
    decode, encode = msgspec.msgpack.Decoder(Request).decode, _encoder()
    host: Host | None = None
    reply: Reply | None = None
    sending = threading.Lock()

    def send(reply: Reply) -> None:
        # If the coordinator has gone, the next read says so.
        with sending, suppress(OSError):
            wire.send(encode(reply))

    while True:
        try:
            request = decode(wire.receive())
        except (EOFError, OSError):
            break
        try:
            if isinstance(reply, Refusal):
                pass  # the run is over, and what was already on its way is not done
            elif isinstance(request, Start):
                host = Host(Catalog(app), request, _snapshots(app), send)
                reply = host.status()
            elif isinstance(request, Job):
                reply = Job(run_job(request.data))
            else:
                assert host is not None
                reply = host.handle(request)
        except (Exception, Fatal) as error:
            reply = _refusal(error, app)
        if isinstance(request, Epoch) and request.hook == "load":
            gc.freeze()  # what was loaded or restored is likely to stay
            gc.set_threshold(50_000, 20, 20)
        send(reply)
    if host is not None:
        host.stop()


def _encoder() -> Any:
    encode = msgspec.msgpack.Encoder().encode

    def encode_any_text(reply: Any) -> bytes:
        try:
            return encode(reply)
        except (UnicodeEncodeError, OverflowError):  # in what an error says, or its event
            for number, failure in enumerate(getattr(reply, "failures", ())):
                texts = {n: ascii(getattr(failure, n)) for n in ("cause", "event", "traceback")}
                try:
                    encode(failure)
                except (UnicodeEncodeError, OverflowError):
                    reply.failures[number] = msgspec.structs.replace(failure, **texts)
            return encode(reply)

    return encode_any_text


def _snapshots(app: App) -> Any:
    if app.persistence is None:
        return None
    from ..persistence.lmdb_snapshots import LmdbSnapshots

    return LmdbSnapshots(Path(app.persistence.path), writable=False)


def _refusal(error: BaseException, app: App) -> Refusal:
    if isinstance(error, Misfit):
        error = error.located(app.file)
    known = isinstance(error, CorrelatorError | Fatal)
    message = str(error) if known else "".join(traceback.format_exception(error))
    return Refusal(message.encode(errors="replace").decode(), getattr(error, "exit_status", 1))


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
    gc.set_threshold(1_000_000, 20, 20)
    keep_freed_pages()


def keep_freed_pages() -> None:
    """Once it has freed a large block, malloc stops giving each batch's pages back."""
    bytes(16 << 20)

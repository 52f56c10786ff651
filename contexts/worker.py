"""The life of a process that hosts a context."""

import fcntl
import gc
import os
import signal
import sys
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec

from ..adapters.order import run_job
from ..runtime.errors import CorrelatorError, Fatal, is_ours
from ..runtime.monitors import Monitor
from . import logs
from .catalog import Catalog
from .config import App
from .config_file import Misfit
from .host import Host
from .messages import Epoch, Job, Refusal, Reply, Request, Start

PROBE = signal.SIGUSR1
"""Sent by the coordinator to a host that has been silent for long."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(connection: Any, app: App) -> None:
    """Answer requests until the coordinator closes the pipe."""
    _set_up_process(connection, app)
    decode, encode = msgspec.msgpack.Decoder(Request).decode, _encoder()
    host: Host | None = None
    reply: Reply | None = None

    def send(reply: Reply) -> None:
        connection.send_bytes(encode(reply))

    while True:
        try:
            request = decode(connection.recv_bytes())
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
        try:
            send(reply)
        except OSError:
            break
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


def _set_up_process(connection: Any, app: App) -> None:
    from multiprocess import parent_process

    # The coordinator decides when to stop. A handler, unlike SIG_IGN, is not inherited by exec.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.signal(PROBE, _StuckWatch().look)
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
    os.set_inheritable(connection.fileno(), False)
    os.environ.pop("PYTHONSAFEPATH", None)
    if app.writes_to_stdout:
        os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    gc.set_threshold(1_000_000, 20, 20)
    bytes(16 << 20)  # once it has freed a large block, malloc stops returning each batch's pages


class _StuckWatch:
    """Reports an action that is running at two probes in a row."""

    def __init__(self) -> None:
        self._seen: FrameType | None = None
        self._reported: FrameType | None = None

    def look(self, number: int, frame: FrameType | None) -> None:
        users = [
            (each, line)
            for each, line in reversed(list(traceback.walk_stack(frame)))
            if not is_ours(each)
        ]
        while users and not isinstance(users[0][0].f_locals.get("self"), Monitor):
            del users[0]
        action = users[0][0] if users else None
        if action is not None and action is self._seen and action is not self._reported:
            self._reported, group = action, action.f_locals["self"]._engine_group
            logs.logger(context=group.context.name, monitor=group.name).warning(
                f"the action {action.f_code.co_name} seems stuck",
                exception="".join(traceback.StackSummary.extract(iter(users)).format()).rstrip(),
            )
        self._seen = action

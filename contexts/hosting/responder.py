"""Answers the coordinator's requests for one host, whatever carries them."""

import gc
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ...adapters.files import order
from ...runtime.errors import CorrelatorError, Fatal
from ..app.config import App
from ..app.config_file import Misfit
from ..messages import Epoch, Job, Refusal, Reply, Request, Start
from .host import Host

_encode = msgspec.msgpack.Encoder().encode


class Responder:
    def __init__(self, app: App, make_host: Callable[[Start], Host]) -> None:
        self._app, self._make_host = app, make_host
        self.host: Host | None = None
        self._refusal: Refusal | None = None

    def answer(self, request: Request) -> Reply:
        if self._refusal is not None:
            return self._refusal  # the run is over, and what was already on its way is not done
        try:
            reply = self.handle(request)
        except (Exception, Fatal) as error:
            reply = self._refusal = _refusal(error, self._app)
        if isinstance(request, Epoch) and request.hook == "load":
            gc.freeze()  # what was loaded or restored is likely to stay
            gc.set_threshold(50_000, 20, 20)
        return reply

    def handle(self, request: Request) -> Reply:
        if isinstance(request, Start):
            self.host = self._make_host(request)
            return self.host.status()
        if isinstance(request, Job):
            return Job(run_job(request))
        assert self.host is not None
        return self.host.handle(request)

    def stop(self) -> None:
        if self.host is not None:
            self.host.stop()

    def empty_instances(self) -> None:
        """Last of all, so that the files which they hold are closed."""
        for group in self.host.context.groups.values() if self.host else ():
            for instance in [*group.instances.values(), *group.sessions.values()]:
                vars(instance).clear()


def run_job(job: Job) -> bytes:
    if not job.decodes:
        return order.run_job(job.data)
    from ...adapters.files import stretches

    return stretches.run_job(job.data)


def encoded(reply: Any) -> bytes:
    try:
        return _encode(reply)
    except UnicodeEncodeError, OverflowError:  # in what an error says, or its event
        for number, failure in enumerate(getattr(reply, "failures", ())):
            texts = {n: ascii(getattr(failure, n)) for n in ("cause", "event", "traceback")}
            try:
                _encode(failure)
            except UnicodeEncodeError, OverflowError:
                reply.failures[number] = msgspec.structs.replace(failure, **texts)
        return _encode(reply)


def snapshots_of(app: App) -> Any:
    if app.persistence is None:
        return None
    from ...persistence.lmdb_snapshots import LmdbSnapshots

    return LmdbSnapshots(Path(app.persistence.path), writable=False)


def _refusal(error: BaseException, app: App) -> Refusal:
    if isinstance(error, Misfit):
        error = error.located(app.file)
    known = isinstance(error, CorrelatorError | Fatal)
    message = str(error) if known else "".join(traceback.format_exception(error))
    return Refusal(message.encode(errors="replace").decode(), getattr(error, "exit_status", 1))

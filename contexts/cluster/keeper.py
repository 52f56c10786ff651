"""The actor beside the coordinator. It opens for other nodes what is on this one's disk: the last
snapshot, the live MemoryStore and the input files. It also passes on what hosts say unasked."""

import asyncio
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import ray

from ...adapters.files.order import run_job
from ...runtime.errors import CorrelatorError, Fatal
from ..hosting.responder import snapshots_of
from .far_snapshots import SnapshotServer
from .far_store import StoreOwner
from .plan import Plan
from .span_reader import SpanReader

_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode

_PASSED_ON: dict[str, type[BaseException]] = {
    kind.__name__: kind for kind in (FileExistsError, OSError)
}
"""What `backup` may raise in an action. Any other failure of the storage ends the run."""


class Keeper:
    def __init__(self, plan: Plan) -> None:
        os.chdir(plan.working_directory)
        self._plan = plan
        self._spans = SpanReader(plan.inputs)
        self._store = StoreOwner(plan.folder)
        self._news: list[tuple[str, Any]] = []
        self._has_news = asyncio.Event()
        self._marks: dict[str, bytes] = {}

    async def call(self, request: bytes) -> bytes:
        verb, arguments = _unpack(request)
        try:
            if verb == "store":
                return _pack((None, await asyncio.wrap_future(self._store.submit(*arguments))))
            if verb in ("job", "keys"):  # these take a while
                return _pack((None, await asyncio.to_thread(self._service(verb), *arguments)))
            return _pack((None, self._service(verb)(*arguments)))
        except (CorrelatorError, Fatal, OSError) as error:
            kinds = (name for name, kind in _PASSED_ON.items() if isinstance(error, kind))
            return _pack((next(kinds, ""), str(error)))

    async def tell(self, kind: str, content: Any) -> None:
        self._news.append((kind, content))
        self._has_news.set()

    async def news(self) -> list[tuple[str, Any]]:
        """Waits until there is some."""
        await self._has_news.wait()
        self._has_news.clear()
        news, self._news = self._news, []
        return news

    async def mark(self, host: str, mark: bytes) -> None:
        self._marks[host] = mark

    async def last_mark(self, host: str) -> bytes | None:
        return self._marks.pop(host, None)

    async def forget(self, hosts: list[str]) -> None:
        """They have been ended, perhaps inside a transaction."""
        self._store.forget(hosts)

    def _service(self, verb: str) -> Callable[..., Any]:
        if verb in ("get", "rows", "keys"):
            return getattr(self._snapshots, verb)  # type: ignore[no-any-return]
        return run_job if verb == "job" else self._spans.read

    @cached_property
    def _snapshots(self) -> SnapshotServer:
        return SnapshotServer(snapshots_of(self._plan.app))


def call(keeper: Any, verb: str, *arguments: Any) -> Any:
    """From a host."""
    raised, result = _unpack(fetch(keeper.call.remote(_pack((verb, arguments)))))
    if raised is not None:
        raise _PASSED_ON.get(raised, Fatal)(result)
    return result


def fetch(reference: Any) -> Any:
    """From a host. If the actor or node that has it is lost, the host ends, and all roll back."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise Fatal(str(error)) from None
    except ray.exceptions.RayError:
        os._exit(1)

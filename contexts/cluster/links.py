"""Links to hosts that are actors. Ray keeps the calls to each in order, and notices its death."""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Self

import msgspec
import ray

from ...adapters.files.splitting import Span
from ...adapters.live.far_rows import FarBlock, near
from ...runtime.durations import seconds
from ...runtime.errors import CorrelatorError
from .. import logs
from ..app.config import App
from ..coordinating.bell import Bell
from ..coordinating.links import Address, HostDied
from ..messages import Done, Epoch, Parcel, Ready, Reply, Request, Start
from .actor import Held, Spans, Stocks

if TYPE_CHECKING:
    from .connection import Crew

_PART_BYTES = 80_000
"""A result of over 100 KiB goes through the object store, which costs milliseconds. So a reply
is asked for in as many parts of this size as the last epoch's would fill."""
_MOST_PARTS = 128

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Reply).decode


class _HeldParcel(Parcel):
    """Its events wait in Ray's object store, for as long as this or a call refers to them."""

    reference: Any = None


class _Link:
    def __init__(self, address: Address, name: str, actor: Any) -> None:
        self.address, self.name, self.actor = address, name, actor
        self.calls: deque[Future[Any]] = deque()
        self.further_parts: deque[list[Any]] = deque()  # for each of `calls`
        self.parts = 1
        self.heard_at = time.monotonic()
        self.has_started, self.silences = False, 0


class RayLinks:
    """`on_silence` and `bell` are as for links to processes."""

    def __init__(
        self, app: App, crew: Crew, on_silence: Callable[[Address], None], bell: Bell
    ) -> None:
        self._crew, self._on_silence, self._bell = crew, on_silence, bell
        self._patience = seconds(app.engine.stuck_after)
        self._generation = os.urandom(8).hex()
        self._links: dict[Address, _Link] = {}
        self._answered: deque[_Link] = deque()
        self._death: HostDied | None = None
        self._checked_at = time.monotonic()
        crew.users += 1

    def send(self, address: Address, request: Request) -> None:
        if isinstance(request, Start):
            name = f"{self._generation} {address.partition} {address.context}"
            self._links[address] = _Link(address, name, self._crew.new_host(address.context, name))
        spans: Spans = {}
        held: Held = {}
        stocks: Stocks = {}
        if isinstance(request, Epoch):
            request = _apart(request, spans, held, stocks)
        link = self._links[address]
        parts = link.parts if isinstance(request, Epoch) else 1
        arguments = _encode(request), spans, held, stocks, parts
        if parts == 1:
            self._await(link, link.actor.answer.remote(*arguments))
        else:
            self._await(link, *link.actor.answer.options(num_returns=parts).remote(*arguments))

    def receive(self, timeout: float | None = None) -> tuple[Address, Reply] | None:
        if (found := self._next()) is None:
            longest = self._patience / 4
            self._bell.wait(longest if timeout is None else min(timeout, longest))
            found = self._next()
        self._check_the_silent()
        return found

    def adopt(self, other: Self) -> None:
        for address, new in list(other._links.items()):
            other._links[address], self._links[address] = self._links[address], new
        self._answered.clear()
        other.finish()

    def finish(self) -> None:
        wait([link.actor.stop.remote().future() for link in self._links.values()], self._patience)

    def close(self) -> None:
        for link in self._links.values():
            ray.kill(link.actor)
        self._crew.forget([link.name for link in self._links.values()])
        self._crew.leave()

    def _await(self, link: _Link, reference: Any, *further_parts: Any) -> None:
        link.further_parts.append(list(further_parts))
        if not link.calls:
            link.heard_at = time.monotonic()
        link.calls.append(call := reference.future())
        call.add_done_callback(lambda _: self._bell.ring())

    def _next(self) -> tuple[Address, Reply] | None:
        if self._death is not None:
            raise self._death
        if self._crew.loss is not None:
            raise HostDied(
                next(iter(self._links)), f"lost its keeper ({cause_of(self._crew.loss)})"
            )
        for link in self._links.values() if self._crew.ready else ():
            if link.name in self._crew.ready:
                self._crew.ready.discard(link.name)
                return link.address, Ready()
        while self._answered or self._find_answered():
            link = self._answered.popleft()
            try:
                result, further = link.calls.popleft().result(), link.further_parts.popleft()
                rest = ray.get(further) if further else []
            except ray.exceptions.RayError as error:
                return self._died(link, error)
            link.heard_at, link.has_started, link.silences = time.monotonic(), True, 0
            if result is not None:  # as it is for a ping
                reply = _together(data := b"".join([result[0], *rest]), result[1])
                if isinstance(reply, Done):
                    link.parts = min(len(data) // _PART_BYTES + 1, _MOST_PARTS)
                return link.address, reply
        return None

    def _find_answered(self) -> bool:
        self._answered += [e for e in self._links.values() if e.calls and e.calls[0].done()]
        return bool(self._answered)

    def _died(self, link: _Link, error: Exception) -> tuple[Address, Reply]:
        """Says first what it was about to run, if it had told."""
        if isinstance(error, ray.exceptions.ActorUnschedulableError) or (
            getattr(error, "actor_init_failed", False)
        ):
            raise CorrelatorError(f"Ray cannot start context {link.address.context}: {error}")
        self._death = HostDied(link.address, f"was lost ({cause_of(error)})")
        if (mark := self._crew.last_mark(link.name)) is None:
            raise self._death
        return link.address, _decode(mark)

    def _check_the_silent(self) -> None:
        now = time.monotonic()
        if now - self._checked_at < self._patience / 4:
            return
        self._checked_at = now
        for link in self._links.values():
            if not link.calls:
                self._await(link, link.actor.ping.remote())
            elif not link.calls[0].done() and now - link.heard_at > self._patience:
                link.heard_at, link.silences = now, link.silences + 1
                if link.has_started and link.silences == 3:  # after it could name a stuck action
                    logs.logger(context=link.address.context).warning(
                        "its actor does not answer, and the run is waiting for it"
                    )
                elif not link.has_started and link.silences == 1:
                    logs.logger(context=link.address.context).warning(
                        "still waiting for its actor to start; Ray may have no node with the"
                        " resources and labels that it asks for"
                    )
                self._on_silence(link.address)


def _apart(epoch: Epoch, spans: Spans, held: Held, stocks: Stocks) -> Epoch:
    """The epoch to encode. What its host is to fetch goes into the others."""
    blocks = list(epoch.blocks)
    for place, block in enumerate(blocks):
        if type(block) is Span:
            spans[place] = block.path, block.start, block.end
        elif type(block) is FarBlock:
            blocks[place], stocks[place] = near(block), [each.reference for each in block.stocks]
    parcels = list(epoch.parcels)
    for place, parcel in enumerate(parcels):
        if type(parcel) is _HeldParcel:
            *fields, held[place] = msgspec.structs.astuple(parcel)
            parcels[place] = Parcel(*fields)
    return msgspec.structs.replace(epoch, blocks=blocks, parcels=parcels)


def _together(data: bytes, held: Held) -> Reply:
    reply: Any = _decode(data)
    for place, reference in held.items():
        fields: Any = (*msgspec.structs.astuple(reply.parcels[place]), reference)
        reply.parcels[place] = _HeldParcel(*fields)
    return reply  # type: ignore[no-any-return]


def cause_of(error: Exception) -> str:
    """Ray's first line says only that an actor died."""
    lines = [line for line in str(error).splitlines() if line.strip() and line[0] != "\t"]
    return "; ".join(lines[1:2] or lines[:1])[:240]

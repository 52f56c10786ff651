"""Links to hosts in processes of their own: one pipe each, so that a kill can block no other."""

import selectors
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ...runtime.durations import seconds
from ..app.config import App
from ..hosting.worker import keep_freed_pages
from ..messages import Mark, Ready, Reply, Request, Start
from ..wire import Wire
from .bell import Bell
from .links import Address, HostDied
from .spawning import spawned
from .stuck import Prober


class _Link:
    def __init__(self, address: Address, app: App) -> None:
        self.address, host = address, spawned()
        with suppress(OSError):  # if it has died, the first read says so
            host.pipe.send(app)
        self.process, self.wire = host.process, Wire(host.pipe)
        self.wire.be_patient_for(seconds(app.engine.stuck_after))
        self.prober = Prober(address.context, host.stacks)
        self.unanswered = 0
        self.heard_at = time.monotonic()


class ProcessLinks:
    """`on_silence` is called each time that a host has not answered for `stuck_after`.

    When `bell` is rung, `receive` stops waiting.
    """

    def __init__(self, app: App, on_silence: Callable[[Address], None], bell: Bell) -> None:
        self._app, self._on_silence, self._bell = app, on_silence, bell
        self._patience = seconds(app.engine.stuck_after)
        self._links: dict[Address, _Link] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(bell, selectors.EVENT_READ)
        self._ready: list[_Link] = []
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(Reply).decode
        keep_freed_pages()

    def send(self, address: Address, request: Request) -> None:
        if isinstance(request, Start):
            link = self._links[address] = _Link(address, self._app)
            self._selector.register(link.wire, selectors.EVENT_READ, link)
        link = self._links[address]
        if not link.unanswered:
            link.heard_at = time.monotonic()
        link.unanswered += 1
        link.wire.post(self._encode(request))

    def receive(self, timeout: float | None = None) -> tuple[Address, Reply] | None:
        if not self._ready:
            longest = self._patience / 4
            found = self._selector.select(longest if timeout is None else min(timeout, longest))
            self._ready = [key.data for key, _ in found if key.data]
            if len(self._ready) < len(found):
                self._bell.silence()
            self._probe_the_silent()
            if not self._ready:
                return None
        link = self._ready.pop()
        try:
            reply: Reply = self._decode(link.wire.receive(lambda: self._probe(link)))
        except EOFError, OSError:
            link.process.join(1)
            raise HostDied(link.address, _describe_exit(link.process.exitcode)) from None
        if not isinstance(reply, Ready):  # which comes from another thread, even of a stuck host
            link.unanswered -= not isinstance(reply, Mark)
            link.heard_at = time.monotonic()
            link.prober.heard()
        return link.address, reply

    def adopt(self, other: ProcessLinks) -> None:
        """Its hosts take the place of those at the same addresses, which are idle and end."""
        keys = [*self._selector.get_map().values(), *other._selector.get_map().values()]
        pipes = {key.data: key.fileobj for key in keys}
        for address, new in list(other._links.items()):
            old = other._links[address] = self._links[address]
            self._links[address] = new
            self._selector.unregister(pipes[old])
            self._selector.register(pipes[new], selectors.EVENT_READ, new)
        self._ready = [link for link in self._ready if link in self._links.values()]
        other.finish()

    def finish(self) -> None:
        """Let the processes end by themselves."""
        for link in self._links.values():
            link.wire.close()
        deadline = time.monotonic() + self._patience
        for link in self._links.values():
            link.process.join(max(0.0, deadline - time.monotonic()))

    def close(self) -> None:
        for link in self._links.values():
            link.process.kill()
        for link in self._links.values():
            link.process.join()
            link.wire.close()
            link.process.close()
            link.prober.close()
        self._selector.close()

    def _probe_the_silent(self) -> None:
        now = time.monotonic()
        for link in self._links.values():
            if link.unanswered and link not in self._ready and now - link.heard_at > self._patience:
                self._probe(link)

    def _probe(self, link: _Link) -> None:
        link.heard_at = time.monotonic()
        link.prober.probe(link.process.pid)
        self._on_silence(link.address)


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its pipe"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"

"""Links to hosts in processes of their own: one pipe each, so that a kill can block no other."""

import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import msgspec
import multiprocess

from ..runtime.durations import seconds
from .bell import Bell
from .config import App
from .links import Address, HostDied
from .messages import Mark, Ready, Reply, Request, Start
from .stuck import PROBE, Prober
from .worker import STOP_SIGNALS, keep_freed_pages, serve

_BUFFER_BYTES = 4 << 20


class _Link:
    def __init__(self, address: Address, app: App) -> None:
        spawning = multiprocess.get_context("spawn")
        self.address = address
        self.connection, theirs = spawning.Pipe()
        for end in (self.connection, theirs):
            with socket.socket(fileno=os.dup(end.fileno())) as same, suppress(OSError):
                same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        stacks, for_stacks = spawning.Pipe(duplex=False)
        self.prober = Prober(address.context, stacks)
        arguments = (theirs, for_stacks, app)
        self.process = spawning.Process(target=serve, args=arguments, name=address.context)
        _start(self.process)
        theirs.close()
        for_stacks.close()
        self.unanswered = 0
        self.heard_at = time.monotonic()
        # A thread writes, since the host may itself be waiting for its reply to be read.
        self.outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        self.writer = threading.Thread(target=self._write, daemon=True)
        self.writer.start()

    def _write(self) -> None:
        with suppress(OSError):  # the reading side finds that the process is gone
            while (data := self.outgoing.get()) is not None:
                self.connection.send_bytes(data)

    def hang_up(self) -> None:
        self.outgoing.put(None)
        self.writer.join()
        self.connection.close()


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
            self._selector.register(link.connection, selectors.EVENT_READ, link)
        link = self._links[address]
        if not link.unanswered:
            link.heard_at = time.monotonic()
        link.unanswered += 1
        link.outgoing.put(self._encode(request))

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
            reply: Reply = self._decode(link.connection.recv_bytes())
        except (EOFError, OSError):
            link.process.join(1)
            raise HostDied(link.address, _describe_exit(link.process.exitcode)) from None
        if not isinstance(reply, Ready):  # which comes from another thread, even of a stuck host
            link.unanswered -= not isinstance(reply, Mark)
            link.heard_at = time.monotonic()
        return link.address, reply

    def adopt(self, other: "ProcessLinks") -> None:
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
            link.hang_up()
        deadline = time.monotonic() + self._patience
        for link in self._links.values():
            link.process.join(max(0.0, deadline - time.monotonic()))

    def close(self) -> None:
        for link in self._links.values():
            link.process.kill()
        for link in self._links.values():
            link.process.join()
            link.hang_up()
            link.process.close()
            link.prober.close()
        self._selector.close()

    def _probe_the_silent(self) -> None:
        now = time.monotonic()
        for link in self._links.values():
            if link.unanswered and link not in self._ready and now - link.heard_at > self._patience:
                link.heard_at = now
                link.prober.probe(link.process.pid)
                self._on_silence(link.address)


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its pipe"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"

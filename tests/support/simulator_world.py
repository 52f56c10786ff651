"""Stand-ins for processes, the committing thread, the disk and the clock, all run from one seed."""

import io
import os
from collections import deque
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from correlator.adapters.files.order import run_job
from correlator.contexts.app.catalog import Catalog
from correlator.contexts.coordinating.launch import Launch
from correlator.contexts.coordinating.links import HostDied
from correlator.contexts.hosting.host import Host
from correlator.contexts.messages import Epoch, Job, Reply, Request, Save, Start
from correlator.contexts.snapshots import committer
from correlator.persistence.snapshots import MemorySnapshots

_encode = msgspec.msgpack.Encoder().encode
_decode_request = msgspec.msgpack.Decoder(Request).decode
_decode_reply = msgspec.msgpack.Decoder(Reply).decode


class Killed(BaseException):
    """The coordinator is gone. Nothing that it does while this unwinds has any effect."""


class World:
    """What outlasts a coordinator. `fate(step)` says who is to crash at a step, if anyone."""

    def __init__(self, chance, fate):
        self.chance, self._fate = chance, fate
        self.snapshots = _Snapshots(self)
        self.piped = []
        self.log = io.StringIO()
        self.launch = self.links = self.thread = None
        self._alive = False
        self._synced = {}

    @contextmanager
    def coordinator(self, app, drain):
        self.launch, self._alive, self.thread = _Launch(app, drain, self), True, None
        pipe = SimpleNamespace(write=self._write_to_pipe, flush=lambda: None)
        threading = SimpleNamespace(Thread=lambda target, args: _Thread(self, target, args))
        with ExitStack() as stack:
            stack.enter_context(patch.object(committer, "threading", threading))
            stack.enter_context(patch.object(os, "fsync", self._fsync))
            stack.enter_context(redirect_stdout(SimpleNamespace(buffer=pipe)))
            stack.enter_context(redirect_stderr(self.log))
            yield self.launch

    @contextmanager
    def step(self, name, address=None):
        self._reach(f"before {name}", address)
        yield
        self._reach(f"after {name}", address)

    def check_alive(self):
        if not self._alive:
            raise Killed

    def lose_unsynced(self, path):
        """As a loss of power may: the bytes after the last sync are cut short, or are rubbish."""
        if path.exists():
            size = path.stat().st_size
            safe = min(size, self._synced.get(path.stat().st_ino, 0))
            os.truncate(path, self.chance.choice([safe, self.chance.randint(safe, size)]))
            os.truncate(path, self.chance.choice([path.stat().st_size, size]))

    def _reach(self, point, address):
        self.check_alive()
        victim = self._fate(point)
        if victim == "coordinator":
            self._alive = False
            raise Killed
        if victim == "host":
            self.links.dead.append(address or self.chance.choice(list(self.links.peers)))
        elif victim == "stop":
            self.launch.stopping = True

    def _fsync(self, descriptor):
        status = os.fstat(descriptor)
        with self.step("sync"):
            self._synced[status.st_ino] = status.st_size

    def _write_to_pipe(self, data):
        with self.step("release"):
            self.piped.append(data)


class _Launch(Launch):
    def __init__(self, app, drain, world):
        super().__init__(app, drain)
        self.snapshots, self._world, self.now = world.snapshots, world, 0.0

    def links(self):
        self._world.links = _Links(self._world)
        return self._world.links

    def seconds(self):
        self.now += self._world.chance.random()
        return self.now


class _Snapshots(MemorySnapshots):
    def __init__(self, world):
        super().__init__()
        self._world = world
        self.taken = 0

    def commit(self, updates):
        is_snapshot = "run" in updates
        with self._world.step("commit" if is_snapshot else "clearing"):
            super().commit(updates)
            self.taken += is_snapshot


class _Thread:
    """Runs when the scheduler picks it, or when it is waited for."""

    def __init__(self, world, target, args):
        self._world, self._target, self._args = world, target, args

    def start(self):
        self._world.thread = self

    def is_alive(self):
        return self._world.thread is self

    def join(self):
        if self.is_alive():
            self._world.thread = None
            self._target(*self._args)
        self._world.check_alive()


class _Peer:
    def __init__(self, speed):
        self.host, self.speed = None, speed
        self.requests, self.replies = deque(), deque()


class _Links:
    def __init__(self, world):
        self._world = world
        self.peers, self.dead = {}, []
        self._disk_speed = world.chance.choice([0.02, 0.2, 2])

    def send(self, address, request):
        if isinstance(request, Start):
            self.peers[address] = _Peer(self._world.chance.choice([0.1, 1, 5]))
        self.peers[address].requests.append(_encode(request))

    def receive(self, timeout=None):
        world = self._world
        while True:
            choices = [(1, "notice", address) for address in self.dead]
            for address, peer in self.peers.items():
                if peer.replies:
                    choices.append((1, "reply", address))
                if peer.requests and address not in self.dead:
                    choices.append((peer.speed, "serve", address))
            if not choices:
                assert timeout is not None, "the coordinator waits for a reply that cannot come"
                return None
            if world.thread is not None:
                choices.append((self._disk_speed, "commit", None))
            [(_, action, address)] = world.chance.choices(choices, [each[0] for each in choices])
            if action == "reply":
                return address, _decode_reply(self.peers[address].replies.popleft())
            if action == "notice":
                raise HostDied(address, "was killed")
            if action == "commit":
                world.thread.join()
            else:
                self._serve(address, self.peers[address])

    def finish(self):
        """`close` follows, and does all that is needed."""

    def close(self):
        for peer in self.peers.values():
            if peer.host is not None:
                peer.host.stop()  # or this process would keep the live store open

    def _serve(self, address, peer):
        world, request = self._world, _decode_request(peer.requests.popleft())

        def send(reply):
            if address not in self.dead:
                peer.replies.append(_encode(reply))

        with world.step(_step_of(request), address):
            if address in self.dead:
                return
            if isinstance(request, Start):
                peer.host = Host(Catalog(world.launch.app), request, world.snapshots, send)
                reply = peer.host.status()
            elif isinstance(request, Job):
                reply = Job(run_job(request.data))
            else:
                reply = peer.host.handle(request)
        send(reply)


def _step_of(request):
    if isinstance(request, Start):
        return "restore" if request.heads else "start"
    if isinstance(request, Epoch):
        return request.hook or ("feedback" if request.feedback else "epoch")
    if getattr(request, "deadline", False):
        return "drain"
    return "cut" if isinstance(request, Save) else "question"

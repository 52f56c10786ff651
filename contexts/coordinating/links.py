"""How the coordinator reaches the hosts. Here they are in its own process, and answer at once."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, runtime_checkable

from ..hosting.host import Host
from ..messages import Reply, Request, Start


class Address(NamedTuple):
    context: str
    partition: int


class Links(Protocol):
    def send(self, address: Address, request: Request) -> None:
        """Never waits. A Start opens the link."""

    def receive(self, timeout: float | None = None) -> tuple[Address, Reply] | None:
        """The next reply of any host, or None if none came in time."""


class RunLinks(Links, Protocol):
    def finish(self) -> None:
        """Let the hosts end cleanly."""

    def close(self) -> None:
        """End them, whatever they are doing."""


@runtime_checkable
class ReplaceableLinks(RunLinks, Protocol):
    def adopt(self, other: Self) -> None:
        """Its hosts take the place of those at the same addresses, which end. None is busy."""


class HostDied(Exception):
    def __init__(self, address: Address, how: str) -> None:
        self.address, self.how = address, how


class InlineLinks:
    def __init__(self, make_host: Callable[[Start], Host]) -> None:
        self.hosts: dict[Address, Host] = {}
        self._make_host = make_host
        self._replies: deque[tuple[Address, Reply]] = deque()

    def send(self, address: Address, request: Request) -> None:
        if isinstance(request, Start):
            self.hosts[address] = self._make_host(request)
            self._replies.append((address, self.hosts[address].status()))
        else:
            self._replies.append((address, self.hosts[address].handle(request)))

    def receive(self, timeout: float | None = None) -> tuple[Address, Reply] | None:
        return self._replies.popleft() if self._replies else None

    def close(self) -> None:
        for host in self.hosts.values():
            host.stop()
        self.hosts.clear()

"""Joins the cluster that `--ray` names. Ray is imported here, once its settings are in place."""

import io
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, BinaryIO, TextIO

from ...persistence.urls import require
from ...runtime.errors import ConfigError, CorrelatorError
from ..app.config import App
from .loopback import LoopbackNode, private_environment
from .shipment import Shipment, shipment_of

if TYPE_CHECKING:
    from .connection import Connection

_HOST_AND_PORT = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})")
_CONNECT_SECONDS = 10


class _OnlyEvents(io.StringIO):
    """Sinks write bytes. Text, such as Ray's notice of a lost node, goes to standard error."""

    def __init__(self, stdout: TextIO) -> None:
        super().__init__()
        self._stdout = stdout

    @property
    def buffer(self) -> BinaryIO:
        return self._stdout.buffer

    def write(self, text: str) -> int:
        return sys.stderr.write(text)


@contextmanager
def joined(app: App, address: str) -> Iterator[Connection]:
    require("ray", "ray")
    with ExitStack() as stack:
        if address == "local":
            os.environ.update(private_environment())
            node, shipment = stack.enter_context(closing(LoopbackNode({}))), Shipment({}, {})
        else:
            node, shipment = None, shipment_of(app)
            if address != "auto":
                _check_reachable(address)
        stack.enter_context(redirect_stdout(_OnlyEvents(sys.stdout)))
        from .connection import Connection

        connection = Connection(app, node.address if node else address, shipment)
        yield stack.enter_context(closing(connection))


def _check_reachable(address: str) -> None:
    """Ray would try for many minutes."""
    if not (found := _HOST_AND_PORT.fullmatch(address)) or int(found[2]) > 65535:
        raise ConfigError(
            "--ray takes local, auto or the HOST:PORT of a cluster's head. Run the command on a"
            " node of that cluster; Ray Client's ray:// addresses do not serve"
        )
    try:
        socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
    except OSError as error:
        raise CorrelatorError(f"cannot connect to Ray at {address}: {error}") from None

"""Joins the cluster that `--ray` names. Ray is imported here, once its settings are in place."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ..config import App
from .loopback import LoopbackNode, private_environment
from .shipment import Shipment, shipment_of

if TYPE_CHECKING:
    from .connection import Connection


@contextmanager
def joined(app: App, address: str) -> Iterator["Connection"]:
    require("ray", "ray")
    if "://" in address or not (
        address in ("local", "auto") or address.rpartition(":")[2].isdigit()
    ):
        raise ConfigError(
            "--ray takes local, auto or the HOST:PORT of a cluster's head. Run the command on a"
            " node of that cluster; Ray Client's ray:// addresses do not serve"
        )
    with ExitStack() as stack:
        node = None
        if address == "local":
            os.environ.update(private_environment())
            node = stack.enter_context(closing(LoopbackNode({})))
        shipment = Shipment({}, {}) if node else shipment_of(app)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        from .connection import Connection

        yield stack.enter_context(
            closing(Connection(app, node.address if node else address, shipment))
        )

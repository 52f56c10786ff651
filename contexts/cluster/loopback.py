"""A Ray node that keeps to this machine: it listens on loopback, and calls no other address.

It runs under a process of its own, which ends it when the pipe from its starter closes. So it gets
none of the terminal's signals, and does not outlive a starter that is killed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...runtime.errors import CorrelatorError

_HOST = "127.0.0.1"


def private_environment() -> dict[str, str]:
    """For the nodes and drivers of one cluster. Ray reads it on import."""
    return {
        # Otherwise Ray takes 127.0.0.1 to mean the address by which it would reach the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
        # Whoever can call Ray can run code, and the machine may have other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    }


class LoopbackNode:
    """`options` are Ray's parameters for a node. With a `gcs_address` it joins that cluster."""

    def __init__(self, environment: Mapping[str, str], **options: Any) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment, "PYTHONSAFEPATH": "1"},
            start_new_session=True,
            text=True,
        )

    @cached_property
    def address(self) -> str:
        """That of the cluster. It waits until the node is up."""
        assert self.process.stdout is not None
        if not (address := self.process.stdout.readline().strip()):
            raise CorrelatorError("Ray did not start on this machine")
        return address

    def close(self) -> None:
        self.process.communicate()


def _serve(options: dict[str, Any]) -> None:
    answer = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    # ray.init and `ray start` run the dashboard's process even with include_dashboard=False.
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.services import wait_for_node

    class Bare(Node):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """Even with no page and no statistics, it would ask the clouds' metadata services."""

    # It holds sockets, whose paths must be shorter than those in many a TMPDIR.
    folder = tempfile.mkdtemp(prefix="ray-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    settings: dict[str, Any] = {
        "node_ip_address": _HOST,
        "temp_dir": folder,
        "include_dashboard": False,
        "include_log_monitor": False,
        "no_monitor": True,
        "min_worker_port": 0,
        "max_worker_port": 0,
        "dashboard_agent_listen_port": 0,
        "object_store_memory": 1 << 30,
        **options,
        # On finding such a chip, Ray would ask Google's metadata service about it.
        "resources": {"TPU": 0, **options.get("resources", {})},
    }
    try:
        node = Bare(RayParams(**settings), head="gcs_address" not in options)
        try:
            wait_for_node(node.gcs_address, node.plasma_store_socket_name)
            with suppress(BrokenPipeError):
                answer.write(f"{node.gcs_address}\n".encode())
            sys.stdin.read()
        finally:
            _end(node)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _end(node: Any) -> None:
    import psutil  # Ray brings it

    descendants = psutil.Process().children(recursive=True)
    node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
    for process in descendants:  # workers and agents would take a while to notice
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))

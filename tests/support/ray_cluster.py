"""Ray clusters of two nodes on loopback."""

import os
import signal
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from correlator.contexts.cluster.loopback import LoopbackNode, private_environment

from .running import correlator

IS_LONG = bool(os.environ.get("CORRELATOR_LONG_TESTS"))
long_form = pytest.mark.skipif(not IS_LONG, reason="set CORRELATOR_LONG_TESTS=1 to run it")

# A check of a node that is merely slow still has its ten seconds.
_QUICK_TO_MISS_A_NODE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}


def need_ray():
    if find_spec("ray") is None:
        missing = pytest.fail if os.environ.get("CORRELATOR_NEEDS_SERVERS") else pytest.skip
        missing('Ray is not installed; pip install ".[ray]"')


class Cluster(NamedTuple):
    address: str
    env: dict
    worker: LoopbackNode

    def run(self, folder, *arguments, env=None, **options):
        env = self.env | (env or {})
        return correlator(folder, "run", *arguments, "--ray", self.address, env=env, **options)

    def kill_worker(self):
        """All of the node's processes, with no warning. Its supervisor stays, to clean up."""
        supervisor = self.worker.process.pid
        for pid in processes_of_session(supervisor):
            with suppress(ProcessLookupError):
                if pid != supervisor:
                    os.kill(pid, signal.SIGKILL)


@contextmanager
def two_nodes(head_cpus):
    """A head with no CPU gets only the contexts that are placed beside the coordinator."""
    need_ray()
    env = private_environment()
    with ExitStack() as stack:
        head = LoopbackNode(env, num_cpus=head_cpus, _system_config=_QUICK_TO_MISS_A_NODE)
        stack.callback(head.close)
        offers = {"num_cpus": 1, "resources": {"licence": 1}, "labels": {"zone": "far"}}
        worker = stack.enter_context(closing(LoopbackNode(env, gcs_address=head.address, **offers)))
        yield Cluster(worker.address, env, worker)


def living():
    """The pid, parent and session of each process."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if state != "Z":
                yield int(path.parent.name), int(parent), int(session)


def processes_of_session(leader):
    return sorted(pid for pid, _, session in living() if session == leader)

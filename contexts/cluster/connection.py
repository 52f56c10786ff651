"""A run's connection to Ray, which lasts through its attempts."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import chdir, suppress
from typing import Any

import msgspec
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...adapters.kafka.source import KafkaSource
from ...adapters.live.transport import Transport
from ...runtime.errors import CorrelatorError
from ..app.config import ActorSettings, App, ContextSettings
from ..app.config_file import Misfit
from ..coordinating.bell import Bell
from ..coordinating.links import Address
from ..operating.amendments import Amendments
from .actor import HostActor
from .keeper import Keeper
from .links import RayLinks
from .plan import Plan, inputs_of
from .reader import Brief, ReaderActor
from .readers import Readers
from .shipment import Shipment

_LAST_WORDS_SECONDS = 5


class Connection:
    def __init__(self, app: App, address: str, shipment: Shipment) -> None:
        self._app = app
        try:
            with chdir("/"):  # Ray would have workers import from the working directory first
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise CorrelatorError(f"cannot connect to Ray at {address}: {error}") from None
        self._node = ray.get_runtime_context().get_node_id()
        self._shipment = ray.put(msgspec.msgpack.encode(shipment))
        self._hosts: Any = ray.remote(HostActor)
        self._keepers: Any = ray.remote(Keeper)
        self._readers: Any = ray.remote(ReaderActor)
        self._crew: Crew | None = None
        for name, context in app.contexts.items():
            try:
                self._hosts.options(**_options(context.ray, self._node))
            except (TypeError, ValueError) as error:
                raise Misfit(("contexts", name, "ray"), str(error)) from None

    def links(self, on_silence: Callable[[Address], None], bell: Bell) -> RayLinks:
        """Those that are open at one time share a keeper."""
        if self._crew is None or not self._crew.users:
            plan = self._plan()
            options = _options(ActorSettings(placement="coordinator"), self._node)
            # A call may wait for a transaction, whose next call must still get in.
            keeper = self._keepers.options(**options, max_concurrency=100_000).remote(plan)
            self._crew = Crew(plan, keeper, self._hosts, self._shipment, bell)
        return RayLinks(self._app, self._crew, on_silence, bell)

    def readers(
        self,
        transport: Transport,
        source: str,
        listened: dict[str, list[str]],
        amendments: Amendments,
        blamed: Address,
        bell: Bell,
    ) -> Readers | None:
        """Those that `transport` is to use from now on, if it is one that can."""
        if not isinstance(transport, KafkaSource) or transport.options.readers == 0:
            return None
        nodes = self._nodes(transport.clients.is_tied_here)
        plan, brief = self._plan(), msgspec.msgpack.encode(Brief(source, listened, amendments))

        def start(number: int) -> Any:
            node = NodeAffinitySchedulingStrategy(nodes[number % len(nodes)], soft=False)
            options = {"num_cpus": 0, "scheduling_strategy": node, "enable_task_events": False}
            return self._readers.options(**options).remote(plan, self._shipment, brief)

        most = transport.options.readers or len(nodes)
        readers = Readers(source, most, start, blamed, bell.ring, transport.log.warning)
        transport.elsewhere = readers.open
        return readers

    def close(self) -> None:
        ray.shutdown()

    def _plan(self) -> Plan:
        app = self._app
        return Plan(app, str(app.folder), os.getcwd(), self._node, inputs_of(app))

    def _nodes(self, only_here: bool) -> list[str]:
        """Those that offer a CPU, or failing that the coordinator's."""
        nodes = {each["NodeID"]: each for each in ray.nodes() if each["Alive"]}
        here = nodes[self._node]["NodeManagerAddress"]
        return [
            name
            for name, each in nodes.items()
            if each["Resources"].get("CPU")
            and (not only_here or each["NodeManagerAddress"] == here)
        ] or [self._node]


class Crew:
    """The keeper of one attempt, and what makes the hosts that use it."""

    def __init__(self, plan: Plan, keeper: Any, hosts: Any, shipment: Any, bell: Bell) -> None:
        self.users = 0
        self.ready: set[str] = set()
        """The names of the hosts that have said so."""
        self._plan, self._keeper, self._bell = plan, keeper, bell
        self._hosts, self._shipment = hosts, shipment
        self.loss: Exception | None = None
        """What became of the keeper, if it is gone."""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def new_host(self, context: str, name: str) -> Any:
        settings = self._plan.app.contexts.get(context) or ContextSettings()
        hosts = self._hosts.options(**_options(settings.ray, self._plan.node))
        return hosts.remote(self._plan, self._shipment, self._keeper, name)

    def last_mark(self, name: str) -> Any:
        with suppress(ray.exceptions.RayError):
            return ray.get(self._keeper.last_mark.remote(name), timeout=_LAST_WORDS_SECONDS)

    def forget(self, names: list[str]) -> None:
        self._keeper.forget.remote(names)

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            self._keeper.tell.remote("end", None)
            self._listener.join(_LAST_WORDS_SECONDS)
            ray.kill(self._keeper)
            self._listener.join(_LAST_WORDS_SECONDS)

    def _listen(self) -> None:
        try:
            while True:
                for kind, content in ray.get(self._keeper.news.remote()):
                    if kind == "end":
                        return
                    if kind == "log":
                        print(content.decode(), end="", file=sys.stderr, flush=True)
                    else:
                        self.ready.add(content)
                        self._bell.ring()
        except ray.exceptions.RayError as error:
            self.loss = error
            self._bell.ring()


def _options(settings: ActorSettings | None, node: str) -> dict[str, Any]:
    settings = settings or ActorSettings()
    options: dict[str, Any] = {"num_cpus": settings.cpus, "resources": dict(settings.resources)}
    if "GPU" in settings.resources:
        options["num_gpus"] = options["resources"].pop("GPU")
    if settings.memory is not None:
        options["memory"] = settings.memory
    if settings.labels:
        options["label_selector"] = settings.labels
    if settings.placement == "coordinator":
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
        if settings.cpus == ActorSettings().cpus:  # a head node often offers none
            options["num_cpus"] = 0
    elif settings.placement == "spread":
        options["scheduling_strategy"] = "SPREAD"
    return options | {"enable_task_events": False}

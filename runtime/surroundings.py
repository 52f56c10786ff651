"""What a context needs from whatever hosts it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from .events import Event
from .plans import Plan

if TYPE_CHECKING:
    from .groups import Group, MonitorSpec
    from .monitors import Monitor


class Surroundings(Protocol):
    """Each call raises, inside the user's action, if the app does not allow it."""

    @property
    def plugins(self) -> Mapping[str, Any]: ...

    def check_address(self, to: str) -> None: ...

    def spawn(
        self, parent: Monitor, function: Callable[..., object], args: Sequence[Any], to: str
    ) -> None: ...

    def create_context(
        self, name: str, public: bool, inputs: Sequence[str], subscriptions: Sequence[str]
    ) -> None: ...

    def subscribe(self, channel: str, wanted: bool) -> None: ...

    def neighbours(self) -> list[MonitorSpec]:
        """The monitors of the other contexts that read a channel that this one reads."""

    def logger(self, source: str) -> Any: ...


class PartitionRules(Protocol):
    """For a context that is one of several partitions. The checks raise DefinitionError."""

    def fields(self, kind: type[Event]) -> tuple[str, ...]: ...

    def owns_key(self, key: Any) -> bool: ...

    def owns_session(self, group: Group, key: Any) -> bool: ...

    def keys_of(
        self, group: Group, plan: Plan, constants: Sequence[Any], owner: Any
    ) -> list[Any] | None: ...

    def check_listener(
        self, group: Group, plan: Plan, constants: Sequence[Any], owner: Any
    ) -> None: ...

    def check_routed(self, event: Event, is_heard: Callable[[type[Event]], bool]) -> None: ...

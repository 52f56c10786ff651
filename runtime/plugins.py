"""What a plug-in fills in, and what it is given."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from .events import Event
from .storing.codec import Codec
from .storing.codec import Handle as Handle
from .storing.records import Row


class PluginHost(Protocol):
    """One context, or one partition of it, as its plug-ins see it."""

    name: str
    partition: int
    folder: Path
    """The app's folder, which the paths in its config are relative to."""

    @property
    def now(self) -> float: ...

    @property
    def started(self) -> bool:
        """Whether the clock has started. Until then `now` is zero."""

    @property
    def codec(self) -> Codec: ...

    def logger(self, source: str) -> Any: ...

    def is_read(self, channel: str) -> bool:
        """Whether any context reads the channel."""

    def announce(self, event: Event, channel: str) -> None:
        """Send `event` on one of the plug-in's `channels`."""

    def submit(self, work: Callable[..., Event | None], *args: Any) -> None:
        """Call `work(*args)` on another thread. The event it returns comes to this context."""


class SharedPart:
    """The part of a plug-in that there is one of in a run. It lives in the coordinator."""

    handle: Any = None
    """Plain data for the plug-in in each context, such as the address of what they share."""

    def __init__(
        self, settings: Any, folder: Path, scratch: Path, saved: Iterable[Row] | None, durable: bool
    ) -> None:
        """`scratch` is an empty folder that is removed afterwards. `saved` holds the rows of the
        last snapshot, if it had this plug-in. `durable` says that `changes` will be called."""

    def advance(self, clock: float) -> None:
        """Every context's clock has reached `clock`."""

    def changes(self) -> tuple[list[bytes], list[Row]]:
        """The keys to delete and the rows to put since the last call. No context is running."""
        return [], []

    def finish(self) -> None:
        """The run has ended cleanly, and its last snapshot is taken."""

    def close(self) -> None:
        """Called last, however the run ended."""


class Plugin:
    """A service for monitors. Each process that hosts a context has its own instance."""

    Settings: ClassVar[Any] = dict
    """What its table in the config is converted to: any type that msgspec can convert to."""
    channels: ClassVar[Sequence[str]] = ()
    shared: ClassVar[type[SharedPart] | None] = None
    name: str
    """As the config calls it. Set before `restore` and `start`."""

    def __init__(self, settings: Any, host: PluginHost, handle: Any) -> None:
        self.settings, self.host, self.handle = settings, host, handle

    def start(self) -> None:
        """Called before any monitor is loaded or restored."""

    def start_clock(self, time: float) -> None:
        """The first event has come, at `time`."""

    def revive(self, described: Any) -> Any:
        """The Handle whose `describe` gave this."""
        raise NotImplementedError

    def save(self) -> Any:
        """State for the snapshot, of any kind that a monitor may hold; None for no state."""

    def restore(self, state: Any) -> None:
        """Called before `start` with what `save` returned, unless that was None."""

    def stop(self) -> None:
        """Called as the process ends cleanly."""

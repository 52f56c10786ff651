"""The parts of plug-ins that live in the coordinator."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import StateError
from ...runtime.plugins import SharedPart
from ..app.plugins import Configured
from ..snapshots.ledger import Ledger


def plugin_space(name: str) -> str:
    return f"plug-in {name}"


def check_plugins(plugins: dict[str, Configured], ledger: Ledger, snapshots: Snapshots) -> None:
    for name in ledger.plugins:
        if name not in plugins and any(True for _ in snapshots.rows(plugin_space(name))):
            raise StateError(
                f"the saved state has rows of the plug-in {name}, which the app no longer has;"
                " put it back, or use a new state directory to start again"
            )


class SharedParts:
    def __init__(
        self,
        plugins: dict[str, Configured],
        folder: Path,
        scratch: Path | None,
        ledger: Ledger,
        snapshots: Snapshots | None,
    ) -> None:
        self.parts: dict[str, SharedPart] = {}
        if snapshots is not None:
            check_plugins(plugins, ledger, snapshots)
        with ExitStack() as stack:
            for name, (cls, settings) in plugins.items():
                if cls.shared is not None:
                    own = Path(stack.enter_context(_scratch_folder(scratch)))
                    saved = (
                        snapshots.rows(plugin_space(name))
                        if snapshots and name in ledger.plugins
                        else None
                    )
                    self.parts[name] = cls.shared(
                        settings, folder, own, saved, snapshots is not None
                    )
                    stack.callback(self.parts[name].close)
            self.close = stack.pop_all().close
        ledger.plugins = list(self.parts)

    @property
    def handles(self) -> dict[str, Any]:
        return {name: part.handle for name, part in self.parts.items()}

    def advance(self, clock: float | None) -> None:
        for part in self.parts.values() if clock is not None else ():
            part.advance(clock or 0.0)

    def updates(self) -> dict[str, Update]:
        return {plugin_space(name): Update(*part.changes()) for name, part in self.parts.items()}

    def finish(self) -> None:
        for part in self.parts.values():
            part.finish()


def _scratch_folder(parent: Path | None) -> Any:
    from tempfile import TemporaryDirectory

    if parent is not None:
        parent.mkdir(0o700, exist_ok=True)
    return TemporaryDirectory(prefix="correlator-", dir=parent, ignore_cleanup_errors=True)

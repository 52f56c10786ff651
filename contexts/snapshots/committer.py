"""Makes a snapshot durable on another thread, so that the contexts need not wait for the disk."""

import threading
from collections.abc import Callable

from ...persistence.snapshots import Snapshots, Update
from ..coordinating.outputs import Outputs


class Committer:
    def __init__(
        self, snapshots: Snapshots | None, outputs: Outputs, then: Callable[[], None]
    ) -> None:
        self._then = then
        self._snapshots, self._outputs = snapshots, outputs
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def commit(self, updates: dict[str, Update]) -> None:
        """The one before must have been waited for."""
        self._thread = threading.Thread(target=self._commit, args=(updates,))
        self._thread.start()
        if self._outputs.awaits_commit:
            self.wait()
            self._outputs.release()

    def is_idle(self) -> bool:
        return self._thread is None or not self._thread.is_alive()

    def wait(self) -> None:
        """Raises what the commit raised."""
        if self._thread is not None:
            self._thread.join()
        error, self._error, self._thread = self._error, None, None
        if error is not None:
            raise error

    def _commit(self, updates: dict[str, Update]) -> None:
        assert self._snapshots is not None
        try:
            self._outputs.sync()
            self._snapshots.commit(updates)
            self._outputs.committed()
            self._then()
        except BaseException as error:
            self._error = error

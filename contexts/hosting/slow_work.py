"""Work that plug-ins do on other threads.

On files each result is collected at a fixed epoch, so that the output does not depend on how long
it took. On live input it is collected when it is ready, so that the context need not wait.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from ...runtime.events import Event, Failure

_THREADS = 16
_MOST_WAITING = 1000
"""On live input, a context with more work than this waits for the oldest."""

Work = Callable[..., Event | None]


class Answer(msgspec.Struct):
    due: int | None
    """The epoch that collects it; None for the one that is running."""
    event: Event | None = None
    future: Any = None
    call: tuple[Work, Sequence[Any]] | None = None

    @property
    def is_ready(self) -> bool:
        return self.future is None or self.future.done()


class SlowWork:
    def __init__(self, describe: Callable[[BaseException], Failure]) -> None:
        self.answers: list[Answer] = []
        self.on_ready: Callable[[], None] | None = None
        """Set if the input is live. Called on another thread."""
        self.on_submit: Callable[[], None] = lambda: None
        self._describe = describe
        self._has_told = False

    @cached_property
    def _pool(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(_THREADS, "plug-in")

    def submit(self, due: int | None, work: Work, *args: Any) -> None:
        future = self._pool.submit(work, *args)
        self.answers.append(Answer(due, None, future, (work, args)))
        future.add_done_callback(self._tell)
        self.on_submit()

    def collect(self, epoch: int | None) -> Iterator[Event]:
        """Waits for what is due, and gives it in the order in which it was submitted."""
        answers, self.answers, self._has_told = self.answers, [], False
        for number, answer in enumerate(answers):
            if self.on_ready is not None:
                is_due = answer.is_ready or len(answers) - number > _MOST_WAITING
            else:
                is_due = epoch is not None and (answer.due or 0) <= epoch
            if not (is_due or answer.due is None):
                self.answers.append(answer)
            elif (event := self.wait_for(answer)) is not None:
                yield event

    def collect_all(self) -> list[Event]:
        answers, self.answers = self.answers, []
        return [event for event in map(self.wait_for, answers) if event is not None]

    def wait_for(self, answer: Answer) -> Event | None:
        if answer.future is not None:
            future, answer.future = answer.future, None
            if (error := future.exception()) is None:
                answer.event = future.result()
                if not isinstance(answer.event, Event | None):
                    error = TypeError(f"slow work returns an event or None, not {answer.event!r}")
            if error is not None:
                answer.event = self._describe(error)
        return answer.event

    def stop(self, is_saved: bool) -> None:
        """Waits for what is running. What has not begun is left to the next run, if it is saved."""
        if self.answers:
            self._pool.shutdown(cancel_futures=is_saved)

    def _tell(self, future: Any) -> None:
        if self.on_ready is not None and not self._has_told:
            self._has_told = True
            self.on_ready()

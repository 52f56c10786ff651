"""Work that plug-ins do on other threads. Each result is collected at a fixed epoch, so that
the output does not depend on how long it took."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from ..runtime.events import Event, Failure

_THREADS = 16


class Answer(msgspec.Struct):
    due: int | None
    """The epoch that collects it; None for the one that is running."""
    future: Any
    event: Event | None = None


class SlowWork:
    def __init__(self, describe: Callable[[Exception], Failure]) -> None:
        self.answers: list[Answer] = []
        self._describe = describe

    @cached_property
    def _pool(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(_THREADS, "plug-in")

    def submit(self, due: int | None, work: Callable[..., Event | None], *args: Any) -> None:
        self.answers.append(Answer(due, self._pool.submit(work, *args)))

    def collect(self, epoch: int | None) -> Iterator[Event]:
        """Waits for what is due, and gives it in the order in which it was submitted."""
        answers, self.answers = self.answers, []
        for answer in answers:
            if answer.due is not None and (epoch is None or answer.due > epoch):
                self.answers.append(answer)
            elif (event := self.wait_for(answer)) is not None:
                yield event

    def wait_for(self, answer: Answer) -> Event | None:
        if answer.future is not None:
            future, answer.future = answer.future, None
            try:
                answer.event = future.result()
                if not isinstance(answer.event, Event | None):
                    raise TypeError(f"slow work returns an event or None, not {answer.event!r}")
            except Exception as error:
                answer.event = self._describe(error)
        return answer.event

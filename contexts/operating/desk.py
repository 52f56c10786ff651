"""Where other threads leave orders for the coordinator. It outlasts each attempt at a run."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from ...runtime.errors import CorrelatorError
from ..coordinating.bell import Bell
from .watch import Watch

if TYPE_CHECKING:
    from .orders import Operator


Needs = Literal["nothing", "recovery", "live input"]
"""What an order waits for: the replay of the input log, or the end of the finite files too."""


class Refused(CorrelatorError):
    """An order was not carried out, and the run goes on as it was."""

    exit_status = 2


class NotFound(Refused):
    pass


class Unavailable(Refused):
    """The same order may work later."""

    exit_status = 1


class Order(NamedTuple):
    job: Callable[[Operator], Any]
    """It may return a Future, to answer once the hosts have."""
    needs: Needs
    answer: Future[Any]


class Desk:
    def __init__(self, bell: Bell) -> None:
        self.bell = bell
        self.watch = Watch()
        self.started_at = time.time()
        self.operator: Operator | None = None
        """Set while the run takes input. Other threads may only read through it."""
        self.orders: list[Order] = []
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self.failure: Unavailable | None = None
        self._lock = threading.Lock()

    @overload
    def order[T](self, job: Callable[[Operator], Future[T]], needs: Needs = ...) -> Future[T]: ...

    @overload
    def order[T](self, job: Callable[[Operator], T], needs: Needs = ...) -> Future[T]: ...

    def order(self, job: Callable[[Operator], Any], needs: Needs = "nothing") -> Future[Any]:
        answer: Future[Any] = Future()
        with self._lock:
            if self.ended.done():
                answer.set_exception(Unavailable("the run has ended"))
            else:
                self.orders.append(Order(job, needs, answer))
                self.bell.ring()
        return answer

    def take(self, is_met: Callable[[Needs], bool]) -> Order | None:
        with self._lock:
            while order := next((each for each in self.orders if is_met(each.needs)), None):
                self.orders.remove(order)
                if order.answer.running() or order.answer.set_running_or_notify_cancel():
                    return order
        return None

    def put_back(self, order: Order) -> None:
        with self._lock:
            self.orders.insert(0, order)

    def close(self, error: BaseException | None) -> None:
        self.failure = None if error is None else Unavailable(f"the run has failed: {error}")
        with self._lock:
            self.ended.set_result(None)
            for order in self.orders:
                fail(order.answer, Unavailable("the run has ended"))
        self.watch.close()


def fail(answer: Future[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):
        answer.set_exception(error)

"""A fetch that many callers wait on: an exchange, a provider's token or signing keys, or a probe."""

import asyncio
import contextvars
import copy
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from .._http.failures import closed
from ..errors import TransportError

T = TypeVar("T")


class Demand:
    """Whether anyone still wants the result of some work. If not, it neither queues nor retries."""

    is_wanted = True
    is_background = False  # wanted even after the last caller has left
    is_waiting = False  # in a queue or between attempts, so cancelling it loses no reply
    owner: "Demand | None" = None  # the work that this is a step of. Abandoning that abandons this too

    def abandon(self, task: asyncio.Task[Any]) -> bool:
        """Drop the work that `task` runs, or else let the attempt that has begun be its last. True if dropped."""
        self.is_wanted = False
        return self.is_waiting and task.cancel()

    async def wait(self, waiting: Callable[[], Awaitable[object]]) -> None:
        """Wait before an attempt, unless nobody wants the result any more."""
        if self.owner is not None:
            return await self.owner.wait(waiting)
        if not self.is_wanted:
            raise TransportError("nobody waits for the result any more")
        self.is_waiting = True
        try:
            await waiting()
        finally:
            self.is_waiting = False


# That of the fetch which this task runs.
current_demand: contextvars.ContextVar[Demand | None] = contextvars.ContextVar("current_demand", default=None)


class Fetch(Generic[T]):
    """Runs in a task of its own, so one caller's cancellation does not harm the others."""

    __slots__ = ("_demand", "_on_end", "_waiters", "task")

    def __init__(self, work: Coroutine[Any, Any, T], demand: Demand | None, on_end: Callable[["Fetch[T]"], None]):
        self._demand, self._on_end = demand, on_end
        self._waiters: dict[asyncio.Future[T | BaseException], None] = {}  # in order of arrival
        context = contextvars.copy_context()
        context.run(current_demand.set, demand)
        self.task = asyncio.create_task(work, context=context)
        self.task.add_done_callback(self._finish)

    async def result(self) -> T:
        if demand := self._demand:
            demand.is_wanted = True
        waiter: asyncio.Future[T | BaseException] = self.task.get_loop().create_future()
        self._waiters[waiter] = None
        try:
            outcome = await waiter
        except asyncio.CancelledError:
            self._waiters.pop(waiter, None)
            if demand and not demand.is_background and not self._waiters and demand.abandon(self.task):
                self._on_end(self)  # now, so that no later caller joins a cancelled task
            raise
        if isinstance(outcome, BaseException):
            raise copy.copy(outcome) from outcome.__cause__  # each waiter gets a traceback of its own
        return outcome

    def stop(self) -> None:
        """Fail the waiters at once, because the client is closing."""
        self.task.cancel()
        self._wake(closed())

    def _finish(self, task: asyncio.Task[T]) -> None:
        self._on_end(self)
        self._wake(closed() if task.cancelled() else task.exception() or task.result())

    def _wake(self, outcome: T | BaseException) -> None:
        waiters, self._waiters = self._waiters, {}
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(outcome)


class Fetches(dict[Hashable, Fetch[Any]]):
    """Those that one event loop has in progress, by what they fetch."""

    def start(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, T]],
        demand: Demand | None = None,
        on_end: Callable[[], None] = lambda: None,
    ) -> Fetch[T]:
        """Start `work`, or return the fetch that is in progress for `key`.

        With a `demand`, it is dropped when the last caller has left, unless its request is already on its way.
        """

        def end(fetch: Fetch[T]) -> None:
            if self.get(key) is fetch:
                del self[key]
                on_end()

        if key not in self:
            self[key] = Fetch(work(), demand, end)
        return self[key]

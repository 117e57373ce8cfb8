"""The connection slots of one kind of request, and the deadlines of the queue for them."""

import asyncio

from .._base.semaphore import FairSemaphore
from ..errors import TransportError

# However much the holders move, the first in the queue waits at most this many times `pool_timeout`.
_MOVING_FACTOR = 10


class Lane(FairSemaphore):
    """Every wait in a lane ends: by `pool_timeout`, counted by the pool's timer."""

    __slots__ = ("_ages", "_head", "_head_age", "_is_bulk", "_option", "_pool_timeout", "stalled")

    def __init__(self, capacity: int, option: str, pool_timeout: float, is_bulk: bool = False):
        """`option` is the setting that gives `capacity`. A queue behind bulk transfers waits while they move."""
        super().__init__(capacity)
        self._option, self._pool_timeout, self._is_bulk = option, pool_timeout, is_bulk
        self.stalled = 0.0  # seconds for which no holder got closer to its end. Holders reset it
        self._head: asyncio.Future[None] | None = None
        self._head_age = 0.0  # how long it has been the first in the queue
        self._ages: dict[asyncio.Future[None], float] = {}

    def tick(self, elapsed: float) -> None:
        """Fail the requests that have waited too long."""
        turns = self._turns()
        self.stalled = self.stalled + elapsed if turns else 0
        head = next(iter(turns), None)
        self._head_age = self._head_age + elapsed if head is self._head else 0
        self._head, self._ages = head, {turn: self._ages.get(turn, -elapsed) + elapsed for turn in turns}
        limit = self._pool_timeout
        if self._is_bulk and self.stalled <= limit:
            limit *= _MOVING_FACTOR
            if self._head_age < limit:
                return
        for turn, age in self._ages.items():
            if age >= limit:
                turn.set_exception(self._timed_out(limit))

    def _timed_out(self, seconds: float) -> TransportError:
        return TransportError(
            f"no connection came free in {seconds:g} s. Check that the server answers and that streams and "
            f"listeners get closed, or raise {self._option} ({self.capacity}) or pool_timeout"
        )

"""The memory that a client's transfers share. It is reserved before a part is read."""

import contextlib
import mmap
from typing import Self

from .._base.semaphore import FairSemaphore, User
from .._http.file_range import FileRange
from .._http.reply import Body, without_slot

_HUGE_PAGE = 2 << 20
_FILE_RANGE_MEMORY = 1 << 20


class Budget:
    """Allocates buffers within a memory limit. One larger than the limit waits until only streams hold any."""

    def __init__(self, capacity: int):
        self.semaphore = FairSemaphore(capacity)
        self.lent = 0  # bytes of buffers that a caller's stream is still filling, which may never finish
        self._spares: list[mmap.mmap] = []  # reused, since page faults cost more than filling a buffer

    def charge(self, size: int) -> int:
        """How much of the budget to ask for now. Never the bytes that streams hold, which may not come back."""
        return min(size, self.semaphore.capacity - self.lent)

    def allocate(self, size: int) -> mmap.mmap:
        """The buffer for a reservation that was just made."""
        if (spare := next((spare for spare in self._spares if len(spare) == size), None)) is not None:
            self._spares.remove(spare)
            return spare
        # Spares of other sizes make way.
        self._trim(max(0, min(self.semaphore.free, sum(map(len, self._spares)) - size)))
        buffer = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size >= _HUGE_PAGE:
            _advise(buffer, "MADV_HUGEPAGE")
        return buffer

    def free(self, buffer: mmap.mmap | None, charge: int, user: User) -> None:
        """Return a reservation to the budget, with its buffer if it has one."""
        if buffer is not None and len(buffer) >= _HUGE_PAGE:
            self._spares.append(buffer)
        self.semaphore.give(charge, user)
        if self.semaphore.free == self.semaphore.capacity:
            self._trim(0)

    def _trim(self, room: int) -> None:
        while sum(map(len, self._spares)) > room:
            _advise(self._spares.pop(0), "MADV_DONTNEED")  # free now: a memoryview may still refer to it


def _advise(buffer: mmap.mmap, advice: str) -> None:
    with contextlib.suppress(AttributeError, OSError):  # not every system takes it
        buffer.madvise(getattr(mmap, advice))


class Buffers:
    """One transfer's buffers. Leaving its `with` block returns them all, however the transfer ended."""

    def __init__(self, budget: Budget, user: User):
        self._budget, self._user = budget, user
        self._held: dict[int, tuple[mmap.mmap | None, int]] = {}  # by id: the buffer, if any, and its charge
        self._lent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.filled()
        while self._held:
            self._budget.free(*self._held.popitem()[1], self._user)

    async def take(self, size: int) -> memoryview:
        """A buffer that we will fill without waiting on the caller."""
        return self._hold(size, await self._wait(size))

    async def reserve(self, body: FileRange) -> None:
        """Count the memory that hashing and sending a range of a file takes, which is the same whatever its size."""
        self._held[id(body)] = (None, await self._wait(_FILE_RANGE_MEMORY))

    async def _wait(self, size: int) -> int:
        semaphore, charge = self._budget.semaphore, self._budget.charge(size)
        if semaphore.take(charge, self._user):
            return charge

        async def wait() -> None:
            await semaphore.wait(charge, user=self._user)
            self._held[id(wait)] = (None, charge)  # so that it is returned if the wait for a slot is cancelled

        await without_slot(wait())
        return self._held.pop(id(wait))[1]

    def take_for_stream(self, size: int) -> memoryview | None:
        """A buffer for a caller's stream to fill, if one is free. Such buffers get at most half of the budget."""
        budget = self._budget
        if budget.lent + size > budget.semaphore.capacity // 2 or not budget.semaphore.take(size, self._user):
            return None
        buffer = self._hold(size, size)
        self._lent = size
        budget.lent += size
        budget.semaphore.count(-size, self._user)  # or the user's other transfers would wait for the stream
        return buffer

    def filled(self) -> None:
        """Record that the buffer from `take_for_stream` no longer waits on the caller's stream."""
        self._budget.lent -= self._lent
        self._budget.semaphore.count(self._lent, self._user)
        self._lent = 0

    def give(self, body: Body) -> None:
        """Return what `body` holds of the budget, if anything."""
        if held := self._held.pop(id(body.obj if isinstance(body, memoryview) else body), None):
            self._budget.free(*held, self._user)

    def _hold(self, size: int, charge: int) -> memoryview:
        try:
            buffer = self._budget.allocate(size)
        except BaseException:
            self._budget.semaphore.give(charge, self._user)
            raise
        self._held[id(buffer)] = (buffer, charge)
        return memoryview(buffer)

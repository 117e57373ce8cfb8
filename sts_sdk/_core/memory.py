"""The memory that a client's transfers share. It is reserved before a part is read."""

import contextlib
import mmap
from collections.abc import AsyncIterator
from typing import Self

from .._http.gate import Gate

PART_SIZE = 8 << 20


class Budget:
    """Hands out buffers. One that is larger than the whole budget waits to have it alone."""

    def __init__(self, capacity: int):
        self.gate = Gate(capacity)
        self.lent = 0  # bytes that wait on a caller's producer, which may take for ever
        self._spares: list[mmap.mmap] = []  # touching fresh pages costs more than filling them

    def charge(self, size: int) -> int:
        """How much of the budget `size` bytes take."""
        return min(size, self.gate.capacity)

    def allocate(self, size: int) -> mmap.mmap:
        """The buffer for a reservation that was just made."""
        if size == PART_SIZE and self._spares:
            return self._spares.pop()
        self._trim(self.gate.free // PART_SIZE)
        try:
            return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except BaseException:
            self._release(size)
            raise

    def free(self, buffer: mmap.mmap) -> None:
        """Take a buffer back."""
        if len(buffer) == PART_SIZE:
            self._spares.append(buffer)
        else:
            _drop_pages(buffer)
        self._release(len(buffer))

    @contextlib.asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[None]:
        """Room for `size` bytes that are held elsewhere."""
        await self.gate.wait(self.charge(size))
        try:
            self._trim(self.gate.free // PART_SIZE)
            yield
        finally:
            self._release(size)

    def _release(self, size: int) -> None:
        self.gate.give(self.charge(size))
        if self.gate.free == self.gate.capacity:
            self._trim(0)

    def _trim(self, keep: int) -> None:
        while len(self._spares) > keep:
            _drop_pages(self._spares.pop())


def _drop_pages(buffer: mmap.mmap) -> None:
    """Now, although a view of the buffer may linger in some frame."""
    if hasattr(mmap, "MADV_DONTNEED"):
        buffer.madvise(mmap.MADV_DONTNEED)


class Share:
    """One upload's buffers. Leaving its `with` block returns them all, however the upload ended."""

    def __init__(self, budget: Budget):
        self._budget = budget
        self._held: dict[int, mmap.mmap] = {}
        self._lent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.filled()
        while self._held:
            self._budget.free(self._held.popitem()[1])

    async def take(self, size: int) -> memoryview:
        """A buffer that we will fill without waiting on the caller."""
        await self._budget.gate.wait(self._budget.charge(size))
        return self._hold(size)

    def lend(self, size: int) -> memoryview | None:
        """A buffer for a caller's producer to fill, if one is free. Slow producers never hold more than half."""
        budget = self._budget
        if budget.lent + size > budget.gate.capacity // 2 or not budget.gate.take(size):
            return None
        buffer = self._hold(size)
        self._lent = size
        budget.lent += size
        return buffer

    def filled(self) -> None:
        """The lent buffer no longer waits on the producer."""
        self._budget.lent -= self._lent
        self._lent = 0

    def give(self, view: memoryview) -> None:
        """Return the buffer that `view` is part of, if it is one of ours."""
        if (buffer := self._held.pop(id(view.obj), None)) is not None:
            self._budget.free(buffer)

    def _hold(self, size: int) -> memoryview:
        buffer = self._budget.allocate(size)
        self._held[id(buffer)] = buffer
        return memoryview(buffer)

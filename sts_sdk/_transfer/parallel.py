"""What transfers share: bounded concurrency, the memory budget and progress."""

import asyncio
import contextlib
import inspect
import mmap
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

from .._core.local import Local
from .._http.gate import Gate
from .._threads import calling_thread

T = TypeVar("T")

PART_SIZE = 8 << 20
CONCURRENCY = 6

Progress = Callable[[int], object]


async def run_all(jobs: AsyncIterator[T], work: Callable[[T], Awaitable[None]], limit: int) -> None:
    """Do `work` on each job, `limit` at a time. The first error stops the rest and is raised as it is.

    Jobs are drawn in the caller's own task, since a caller's generator may hold a timeout or a context.
    """
    slots = Gate(limit)

    async def run(job: T) -> None:
        await work(job)
        slots.give()

    try:
        async with asyncio.TaskGroup() as group:
            await slots.wait()
            async for job in jobs:
                group.create_task(run(job))
                await slots.wait()
            # Wait here: before Python 3.13, a failure while the group exits leaves this task marked cancelled.
            await slots.wait(limit - 1)
        return
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first


class Memory:
    """One transfer's share of its client's budget. Memory is reserved before a part is read."""

    def __init__(self, local: Local):
        self._gate, self._spares = local.memory, local.spare_buffers
        self._held: dict[int, memoryview] = {}

    async def take(self, size: int) -> memoryview:
        """A buffer of `size` bytes. One larger than the whole budget waits to have it alone."""
        await self._gate.wait(min(size, self._gate.capacity))
        try:
            if self._spares and size == PART_SIZE:
                buffer = self._spares.pop()
            else:
                del self._spares[self._gate.free // PART_SIZE :]
                # Mapped memory costs nothing until it is written, and goes back to the system when dropped.
                buffer = memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
        except BaseException:
            self._release(size)
            raise
        self._held[id(buffer.obj)] = buffer
        return buffer

    def give(self, view: memoryview) -> None:
        """Return the buffer that `view` is part of, if it is one of ours."""
        if (buffer := self._held.pop(id(view.obj), None)) is None:
            return
        if len(buffer) == PART_SIZE:
            self._spares.append(buffer)
        self._release(len(buffer))

    @contextlib.asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[None]:
        """Room for `size` bytes that are held elsewhere."""
        await self._gate.wait(size := min(size, self._gate.capacity))
        del self._spares[self._gate.free // PART_SIZE :]
        try:
            yield
        finally:
            self._release(size)

    def _release(self, size: int) -> None:
        self._gate.give(min(size, self._gate.capacity))
        if self._gate.free == self._gate.capacity:
            self._spares.clear()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Return every buffer at the end, however it comes."""
        try:
            yield
        finally:
            for buffer in list(self._held.values()):
                self.give(buffer)


async def report(progress: Progress | None, count: int) -> None:
    """Tell the caller that `count` more bytes are done. Only what the store confirmed counts, so none twice."""
    if progress is None or not count:
        return
    errands = calling_thread.get()
    result = progress(count) if errands is None else await errands.run(partial(progress, count))
    if inspect.isawaitable(result):
        await result

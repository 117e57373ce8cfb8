"""Runs a transfer's jobs in parallel, under the limiter, and reports their progress."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from functools import partial
from typing import TypeVar

from ..._base.arguments import integer
from ..._base.semaphore import FairSemaphore
from ..._base.steady import monotonic
from ..._base.threads import CallQueue, calling_thread, iterate
from ..._http.reply import current_slot, held_slot, without_slot
from ..._s3.base.target import Target
from ...errors import InvalidArgument
from .limiter import JobSlot, Limiter, limiter_of
from .tuner import START

T = TypeVar("T")
Work = Callable[[T], Awaitable[None]]
Progress = Callable[[int], object]
"""A plain or async callable that gets the size in bytes of each finished piece. It must not block."""


def check_progress(progress: Progress | None) -> None:
    """Check that `progress` is callable before the transfer starts."""
    if progress is not None and not callable(progress):
        raise InvalidArgument("progress must be a function that takes a count of bytes, such as tqdm's bar.update")


async def report(progress: Progress | None, count: int) -> None:
    """Tell the caller that `count` more bytes are done. Only confirmed bytes count, so a retry adds none."""
    if (callback := start_report(progress, count)) is not None:
        await without_slot(callback)


def start_report(progress: Progress | None, count: int) -> Awaitable[object] | None:
    """As `report`, for a caller that must let go of its buffer first. Returns what is left to await, if anything."""
    if progress is None or not count:
        return None
    if (calls := calling_thread.get()) is not None:
        return _report_on_thread(calls, partial(progress, count))
    return result if inspect.isawaitable(result := progress(count)) else None


async def _report_on_thread(calls: CallQueue, callback: Callable[[], object]) -> None:
    if inspect.isawaitable(result := await calls.run(callback)):
        await result


def check_concurrency(concurrency: int | None) -> None:
    if concurrency is not None:
        integer(concurrency, "concurrency")


async def run_all(
    target: Target, jobs: AsyncIterator[T] | Collection[T], work: Work[T], limit: int | None = None
) -> None:
    """Do `work` on each job, `limit` at a time, or with `None` as many as the user's limiter allows.

    The first error stops the rest and is raised as it is.
    `jobs` is iterated in the caller's own task, since a caller's generator may hold a timeout or a context.
    """
    if limit is None and target.service.runtime.has_users:
        await target.sign_in()  # which shows whose limiter it is
    coming = jobs if isinstance(jobs, AsyncIterator) else iterate(list(jobs))
    await without_slot(_run_all(coming, work, limit or limiter_of(target), is_nested=held_slot() is not None))


async def _run_all(jobs: AsyncIterator[T], work: Work[T], limit: int | Limiter, is_nested: bool) -> None:
    limiter = None if isinstance(limit, int) else limit
    # It bounds the unfinished jobs. Some may wait for the caller's code, and then hold no slot.
    begun = FairSemaphore(limit if isinstance(limit, int) else limit.concurrency)

    async def run(job: T, slot: JobSlot | None) -> None:
        current_slot.set(slot)
        if slot is not None:
            slot.begin()
        try:
            await work(job)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and not task.cancelling():  # the TaskGroup would ignore it and hang
                raise RuntimeError("a callback raised CancelledError") from error
            raise
        begun.give()

    try:
        async with asyncio.TaskGroup() as group:
            with limiter.following(begun) if limiter else contextlib.nullcontext():
                await begun.wait()
                async for job in jobs:
                    if limiter is None:
                        group.create_task(run(job, None))
                    else:
                        is_only = begun.capacity - begun.free == 1 and not is_nested
                        await limiter.take(slot := JobSlot(limiter), is_only=is_only)
                        try:
                            group.create_task(run(job, slot)).add_done_callback(slot.end)  # even if it never starts
                        except BaseException:
                            slot.end()
                            raise
                    await begun.wait()
            # Wait here: before Python 3.13, a failure while the group exits leaves this task marked cancelled.
            await begun.wait(begun.capacity - 1)
        return
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first


@contextlib.contextmanager
def getting_ready(target: Target, asked_at: float, jobs: int, start_if_near: int = START) -> Iterator[None]:
    """Act on how long a transfer's first reply took. Far away, each step of widening would wait for handshakes."""
    is_far, delay = limiter_of(target).first_reply(asked_at, start_if_near), monotonic() - asked_at
    dialing = [asyncio.create_task(target.connect_ahead(delay)) for _ in range(START, min(jobs, 4 * START) * is_far)]
    try:
        yield
    finally:
        for task in dialing:
            task.cancel()


async def run_one(target: Target, work: Callable[[], Awaitable[T]], is_awaited: bool) -> T:
    """Do one job in a slot of the limiter. One that a caller already waits for does not queue behind others."""
    limiter = limiter_of(target)
    await limiter.take(slot := JobSlot(limiter), is_only=is_awaited)
    try:
        current_slot.set(slot)
        slot.begin()
        return await work()
    finally:
        slot.end()

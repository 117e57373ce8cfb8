"""Runs a transfer's jobs in parallel, under the limiter."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from .._http.gate import Gate
from .._http.pacing import current_slot, held_slot, without_slot
from .._input import integer
from .._s3.target import Target
from .limiter import Limiter, Slot, limiter_of

T = TypeVar("T")


def check_concurrency(concurrency: int | None) -> None:
    """Check the `concurrency` option."""
    if concurrency is not None:
        integer(concurrency, "concurrency")


async def run_all(
    target: Target, jobs: AsyncIterator[T], work: Callable[[T], Awaitable[None]], limit: int | None = None
) -> None:
    """Do `work` on each job, `limit` at a time, or with `None` as many as the user's limiter allows.

    The first error stops the rest and is raised as it is.
    `jobs` is iterated in the caller's own task, since a caller's generator may hold a timeout or a context.
    """
    if limit is not None:
        return await without_slot(_run_all(jobs, work, Gate(limit), None, False))
    if target._service.runtime.has_users:
        await target._sign_in()  # which shows whose limiter it is
    limiter = limiter_of(target)
    await without_slot(_run_all(jobs, work, Gate(limiter.width), limiter, is_nested=held_slot() is not None))


async def _run_all(
    jobs: AsyncIterator[T], work: Callable[[T], Awaitable[None]], window: Gate, limiter: Limiter | None, is_nested: bool
) -> None:
    """`window` bounds the jobs that have begun. Some may wait for the caller's code, and then hold no slot."""

    async def run(job: T, slot: Slot | None) -> None:
        current_slot.set(slot)
        if slot is not None:
            slot.begin()
        try:
            await work(job)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and not task.cancelling():  # the TaskGroup would ignore it and hang
                raise RuntimeError("a callback raised CancelledError") from error
            raise
        window.give()

    try:
        async with asyncio.TaskGroup() as group:
            with limiter.following(window) if limiter else contextlib.nullcontext():
                await window.wait()
                async for job in jobs:
                    if limiter is None:
                        group.create_task(run(job, None))
                    else:
                        is_only = window.capacity - window.free == 1 and not is_nested
                        await limiter.take(slot := Slot(limiter), is_only=is_only)
                        try:
                            group.create_task(run(job, slot)).add_done_callback(slot.end)  # even if it never starts
                        except BaseException:
                            slot.end()
                            raise
                    await window.wait()
            # Wait here: before Python 3.13, a failure while the group exits leaves this task marked cancelled.
            await window.wait(window.capacity - 1)
        return
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    raise first


async def run_one(target: Target, work: Callable[[], Awaitable[T]], is_awaited: bool) -> T:
    """Do one job in a slot of the limiter. One that a caller already waits for does not queue behind others."""
    limiter = limiter_of(target)
    await limiter.take(slot := Slot(limiter), is_only=is_awaited)
    try:
        current_slot.set(slot)
        slot.begin()
        return await work()
    finally:
        slot.end()

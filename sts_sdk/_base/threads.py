"""Runs blocking code on threads. Cancellation waits for it, so that its files and buffers are not freed in use."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import math
import os
import threading
from _thread import RLock  # gevent leaves this one alone. Its own locks can lose a wake-up between real threads
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

from .steady import monotonic

T = TypeVar("T")

MUST_FINISH = "sts_sdk: must finish"  # the name of a task that even the exit of the program waits for

CANCEL_WAIT_SECONDS = 1  # how long a cancelled call waits for work that may never end, such as a read from a pipe
_BATCH_SECONDS = 0.02


class _Process:
    """State that is reset after a fork. The process id is cached to save each request a system call."""

    def __init__(self) -> None:
        self.id = os.getpid()
        self.lock = RLock()  # for things that are built once


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(process))


class CallQueue:
    """Functions to run on whichever thread calls `serve`."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def post(self, call: Callable[[], object] | None) -> None:
        """Queue a function, or `None` to end `serve`."""
        self._queue.put(call)

    def take(self, seconds: float | None = None) -> Callable[[], object] | None:
        """The next item. Raises `Empty` after `seconds`."""
        return self._queue.get(timeout=seconds)

    def serve(self) -> None:
        while (call := self.take()) is not None:
            call()
            del call  # it may hold a buffer

    def spawn(self) -> "CallQueue":
        """A queue that a new thread serves. Under gevent, the blocking client's queue starts a greenlet instead."""
        calls = CallQueue()
        threading.Thread(target=contextvars.copy_context().run, args=[calls.serve], daemon=True).start()
        return calls

    def submit(self, function: Callable[[], T]) -> "concurrent.futures.Future[T]":
        """Queue a function whose result is wanted."""
        result: concurrent.futures.Future[T] = concurrent.futures.Future()
        result._condition = threading.Condition(RLock())

        def call() -> None:
            try:
                if result.set_running_or_notify_cancel():
                    result.set_result(function())
            except Exception as error:
                result.set_exception(error)
            except BaseException as error:  # re-raise Ctrl-C on this thread, but wake the waiter first
                result.set_exception(RuntimeError(f"interrupted by {type(error).__name__}"))
                raise

        self.post(call)
        return result

    async def run(self, function: Callable[[], T]) -> T:
        """Have `function` run, and wait for its result."""

        def capture() -> Callable[[], T]:
            # Wrap exceptions: a future would hang on StopIteration, and treat CancelledError as its own cancellation.
            try:
                value = function()
            except Exception as error:
                return partial(_raise, error)
            return lambda: value

        return (await finish_before_cancel(asyncio.wrap_future(self.submit(capture)), CANCEL_WAIT_SECONDS))()


def _raise(error: Exception) -> NoReturn:
    raise error


# Set by the blocking client: the caller's own thread, where its iterators and callbacks belong.
calling_thread: contextvars.ContextVar[CallQueue | None] = contextvars.ContextVar("calling_thread", default=None)


# True inside a step whose reply must not be lost, such as an upload's abort or a refresh token's rotation.
must_finish: contextvars.ContextVar[bool] = contextvars.ContextVar("must_finish", default=False)


class MustFinishTask(asyncio.Task[T]):
    """A task that `asyncio.run` waits for at its end, instead of cancelling it. It must have a deadline of its own."""

    def cancel(self, msg: object = None) -> bool:
        """Do nothing while the loop is stopped, which is when `asyncio.run` cancels what is left."""
        return self.get_loop().is_running() and super().cancel(msg)


async def finish_before_cancel(future: "asyncio.Future[T]", limit: float = math.inf) -> T:
    """Await `future`. If cancelled, first let it finish, for up to `limit` seconds."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await wait_despite_cancel(future, limit)
        if not future.cancel() and not future.cancelled():
            future.exception()  # mark it as retrieved: the caller gets the cancellation instead
        raise


async def wait_despite_cancel(future: "asyncio.Future[T]", limit: float) -> None:
    """Wait up to `limit` seconds for `future`, in a task that is being cancelled and may be so again."""
    deadline = monotonic() + limit
    while not future.done() and (left := deadline - monotonic()) > 0:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([future], timeout=min(left, 60))


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Run our own disk or hash work in a thread. It has ended by the time this returns or raises."""
    return await finish_before_cancel(asyncio.get_running_loop().run_in_executor(None, function, *arguments))


async def iterate(items: Iterable[T] | AsyncIterable[T], batch: int = 1) -> AsyncGenerator[T, None]:
    """Iterate over a caller's iterable, which may block and may need to stay on one thread."""
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    elif isinstance(items, list | tuple | set | frozenset | range):
        for item in items if isinstance(items, range) else list(items):
            yield item
    else:
        with contextlib.nullcontext(own) if (own := calling_thread.get()) else new_thread() as calls:
            iterator = await calls.run(lambda: iter(items))
            while taken := await calls.run(lambda: _take(iterator, batch)):
                for item in taken:
                    yield item


@contextlib.contextmanager
def new_thread() -> Iterator[CallQueue]:
    """A thread for a caller's code. In the loop's executor, a few stuck calls would block others and delay exit."""
    calls = (calling_thread.get() or CallQueue()).spawn()
    try:
        yield calls
    finally:
        calls.post(None)


def _take(iterator: Iterator[T], count: int) -> list[T]:
    taken = []
    deadline = monotonic() + _BATCH_SECONDS
    for item in iterator:
        taken.append(item)
        if len(taken) >= count or monotonic() > deadline:
            break
    return taken

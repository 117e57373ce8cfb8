"""Calls the functions that an app gives us."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from .._base.threads import CallQueue, process
from ..errors import ExchangeUnavailable

MAX_THREADS = 64


async def call_hook(hook: Callable[..., object], *arguments: object, timeout: float | None = None) -> Any:
    """Return what a plain or async function gives. Its errors are the app's way to refuse, so they pass as they are."""
    try:
        async with asyncio.timeout(timeout):
            if inspect.iscoroutinefunction(hook):
                return await hook(*arguments)
            result, error = await _Threads(process.id, timeout is None).run(hook, *arguments)  # it may block
            if error is not None:
                raise error
            return await result if inspect.isawaitable(result) else result
    except TimeoutError as error:
        raise ExchangeUnavailable(f"{getattr(hook, '__name__', type(hook).__name__)}() timed out") from error


@cache
class _Threads:
    """In the loop's executor, slow hooks would hold up DNS and files. An executor also takes twice the CPU a call."""

    def __init__(self, process_id: int, may_be_slow: bool):  # threads die in a fork; slow hooks must delay no sign-in
        self._calls, self._started = CallQueue(), itertools.count()
        self._idle: list[None] = []  # counts without a lock

    def run(self, hook: Callable[..., object], *arguments: object) -> asyncio.Future[tuple[Any, Any]]:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future = loop.create_future()

        def call() -> None:
            result = error = None
            try:
                result = None if future.cancelled() else context.run(hook, *arguments)
            except BaseException as raised:  # a future refuses StopIteration, and SystemExit would end the thread
                error = raised
            self._idle.append(None)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(lambda: None if future.cancelled() else future.set_result((result, error)))

        try:
            self._idle.pop()
        except IndexError:
            if next(self._started) < MAX_THREADS:
                threading.Thread(target=self._calls.serve, name="sts_sdk hook", daemon=True).start()
        self._calls.post(call)
        return future

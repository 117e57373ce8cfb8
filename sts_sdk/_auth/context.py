"""What an identity or a token source may use to get a token."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from .._base.arguments import USE_HTTPS, Origin
from .._base.threads import must_finish, new_thread, wait_despite_cancel
from .._core.engine import send
from .._core.fetches import Fetches, current_demand
from .._core.nodes import Node
from .._core.request import Request
from .._core.retry import Attempts
from .._core.service import ProviderService, StsService
from .._http.reply import Reply
from ..errors import Error, ExchangeMisconfigured, ExchangeUnavailable

T = TypeVar("T")

MAX_THREADS = 1024
_SLOW_CALL_SECONDS = 0.1


class Context:
    """The clock, requests to an identity provider, and calls to the user's own functions."""

    def __init__(self, sts: StsService):
        self._runtime = runtime = sts.runtime
        self._provider = lru_cache(maxsize=64)(lambda origin: ProviderService(runtime, sts.store, [Node(origin)]))
        self._threads = threading.Semaphore(MAX_THREADS)
        self.now, self.earliest_time = runtime.clock.now, runtime.clock.earliest
        self.never_proxy, self.trust_system_cas = runtime.network.direct.add, runtime.network.public.add
        self.emit = runtime.telemetry.emit
        self.has_own_tls = runtime.config.ssl_context is not None and sts.nodes[0].origin.scheme == "https"

    def clock_offset(self) -> float:
        """How far the store's clock is ahead of ours."""
        return self._runtime.clock.offset

    def fetches(self) -> Fetches:
        """The fetches that this event loop has in progress, for many sign-ins to wait on."""
        return self._runtime.loop_state().fetches

    async def wait(self, waiting: Callable[[], Awaitable[object]]) -> None:
        """A wait in which the sign-in may be dropped, if all its callers leave."""
        demand = None if must_finish.get() else current_demand.get()
        await (demand.wait(waiting) if demand else waiting())

    async def send_to_provider(self, origin: Origin, request: Request, parse: Callable[[Reply], T]) -> T:
        """Send an unsigned request, with the usual retries."""
        if origin.is_exposed and not self._runtime.config.allow_http:
            raise ExchangeMisconfigured(
                f"the identity provider at {origin.root} was not asked, since it is unencrypted. {USE_HTTPS}"
            )
        provider = self._provider(origin)
        return await send(provider, request, None, parse, Attempts(provider, None, current_demand.get()))

    async def must_finish(self, step: Coroutine[Any, Any, T]) -> T:
        """Run a step whose reply must not be lost. Cancelling and closing wait for it."""
        task, demand = self._runtime.loop_state().must_finish(step), current_demand.get()
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if demand is None or not demand.is_waiting:  # or else nothing has been sent yet
                await wait_despite_cancel(task, self._runtime.config.timeout)
            task.cancel()
            raise

    async def call_user(
        self, what: str, function: Callable[..., object], *arguments: object, at_least: float = 0
    ) -> Any:
        """Run a caller's function within the client's timeout. A plain one may block, so it gets a thread."""
        timeout = asyncio.timeout(seconds := max(self._runtime.config.timeout, at_least))
        try:
            async with timeout:
                if inspect.iscoroutinefunction(function):
                    return await function(*arguments)
                result = await self._call_on_thread(partial(function, *arguments))
                return await result if inspect.isawaitable(result) else result
        except Error:
            raise
        except Exception as error:
            # Its text may hold a secret, so it appears only in `__cause__`.
            why = f"it took over {seconds:g} s" if timeout.expired() else "see the cause"
            raise ExchangeUnavailable(f"{what} failed with {type(error).__name__}: {why}") from error

    async def _call_on_thread(self, function: Callable[[], T]) -> T:
        """Few threads start at once, but a slow call makes way for the next. A stuck one counts until it returns."""
        state = self._runtime.loop_state()
        if not state.thread_starts.take():
            await self.wait(state.thread_starts.wait)
        make_way = cache(state.thread_starts.give)  # at most once
        timer = state.loop.call_later(_SLOW_CALL_SECONDS, make_way)
        try:
            with new_thread() as thread:
                if not self._threads.acquire(blocking=False):
                    raise ExchangeUnavailable(
                        f"token callables and files have reached the limit of {MAX_THREADS:,} threads. "
                        "Give the ones that hang a timeout, or make them async"
                    )
                try:
                    return await thread.run(function)
                finally:
                    thread.post(self._threads.release)
        finally:
            timer.cancel()
            make_way()

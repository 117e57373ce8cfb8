"""What a client keeps for each event loop, since sockets, futures and tasks belong to one."""

import asyncio
import contextlib
import contextvars
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .._base.semaphore import FairSemaphore, User
from .._base.threads import MUST_FINISH, MustFinishTask, must_finish, process
from .._http.failures import closed
from .._http.lane import Lane
from .._http.network import Network
from .._http.pool import Pool
from .buffers import Budget
from .fetches import Fetches

T = TypeVar("T")

CLOSING_SECONDS = 10
_CLEANUP_CONNECTIONS = 16
_STARTING_THREADS = 32
SHARED_CACHE_CALLS = 16
UNREAD_BYTES = 32 << 20

S3_LANE, STS_LANE, PROVIDER_LANE, CLEANUP_LANE = "s3", "sts", "provider", "cleanup"


class LoopState:
    """One loop's pool, fetches in progress and transfer memory."""

    def __init__(self, network: Network):
        self.loop = asyncio.get_running_loop()
        self.pid = process.id
        config = network.config
        lanes = {
            S3_LANE: Lane(config.max_connections, "max_connections", config.pool_timeout, is_bulk=True),
            STS_LANE: Lane(config.max_exchanges, "max_exchanges", config.pool_timeout),
            PROVIDER_LANE: Lane(config.max_exchanges, "max_exchanges", config.pool_timeout),
            CLEANUP_LANE: Lane(_CLEANUP_CONNECTIONS, "the connections for aborts", CLOSING_SECONDS),
        }
        self.pool = Pool(network, lanes)
        self.exchanges, self.fetches = Fetches(), Fetches()  # the first apart, to be counted
        self.sign_in_bytes = 0  # of the tokens in the exchanges
        self.memory = Budget(config.transfer_memory)
        # Readers may stop for ever, so nobody waits for these two: with none to spare, there is no reading ahead.
        self.unread = FairSemaphore(UNREAD_BYTES)  # of streams
        self.read_ahead = FairSemaphore(2 * config.transfer_memory)  # of files
        self.limiters: OrderedDict[User, Any] = OrderedDict()  # of transfers, which build them on first use
        # By bucket and key: whose turn it is to write, and until when a name is known to be no object.
        self.conditional_writes: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self.folders_seen: dict[tuple[str, str], float] = {}
        self.thread_starts = FairSemaphore(_STARTING_THREADS)
        self.shared_cache_calls = FairSemaphore(SHARED_CACHE_CALLS)
        self.cleanups: set[Callable[[], object]] = set()  # called on closing, to start the aborts of uploads
        self.closers: set[Callable[[], Awaitable[None]]] = set()  # awaited last
        self.is_closing = False
        self._unfinished: set[asyncio.Task[Any]] = set()
        self._scopes: dict[asyncio.Timeout, asyncio.Task[Any] | None] = {}
        self._keeper = self._close_with_loop()
        with contextlib.suppress(StopIteration):
            self._keeper.asend(None).send(None)

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """Close when the loop ends: `asyncio.run` finalises async generators, so this needs no task."""
        try:
            yield
        finally:
            await self.aclose()

    def must_finish(self, step: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a step whose reply must not be lost. Closing waits for it, and so does the end of the loop."""
        context = contextvars.copy_context()
        context.run(must_finish.set, True)
        task = MustFinishTask(step, name=MUST_FINISH, context=context)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    @contextlib.asynccontextmanager
    async def until_closed(self) -> AsyncIterator[None]:
        """End the block with the "client is closed" error as soon as the client closes, whatever it waits for."""
        if self.is_closing:
            raise closed()
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scopes[scope] = asyncio.current_task()
                yield
        except TimeoutError:
            if scope.expired():
                raise closed() from None
            raise
        finally:
            self._scopes.pop(scope, None)

    async def aclose(self) -> None:
        """Fail all calls at once, wait for aborts and for steps that must finish, and close the sockets."""
        self.is_closing = True
        fetches = [*self.exchanges.values(), *self.fetches.values()]
        try:
            self.pool.interrupt(spared=self.pool.lanes[CLEANUP_LANE])
            for fetch in fetches:
                fetch.stop()
            for scope, task in self._scopes.items():
                if task is not asyncio.current_task() and not scope.expired():
                    scope.reschedule(0)
            for cleanup in list(self.cleanups):
                cleanup()
            if self._unfinished:
                await asyncio.wait(self._unfinished, timeout=CLOSING_SECONDS)
        finally:
            for task in self._unfinished:
                task.cancel()
            await self.pool.aclose()
            if tasks := [*self._unfinished, *[fetch.task for fetch in fetches]]:
                await asyncio.wait(tasks, timeout=CLOSING_SECONDS)
            while self.closers:
                await self.closers.pop()()

"""Runs coroutines for blocking callers, on one event-loop thread for the whole process.

That is a real thread even under gevent. A loop in a greenlet would be the running loop of every other greenlet too.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import itertools
import math
import sys
import threading
from _queue import Empty, SimpleQueue  # gevent replaces the one in `queue`
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from .._base.steady import monotonic
from .._base.threads import MUST_FINISH, CallQueue, calling_thread, process
from ..errors import InvalidArgument

T = TypeVar("T")

_CLEANUP_SECONDS = 15
_FIRST_WORKERS = 8
_MOST_WORKERS = 256
_FORK_CHECK_SECONDS = 1
_CTRL_C_CHECK_SECONDS = 0.1
_EXIT_CHECK_SECONDS = 0.01


def _gevent() -> Any:
    """The gevent package, if it has patched this program."""
    is_patched = getattr(sys.modules.get("gevent.monkey"), "is_module_patched", None)
    return sys.modules["gevent"] if is_patched and (is_patched("threading") or is_patched("socket")) else None


def _start_real_thread(name: str, target: Callable[[], object]) -> None:
    if gevent := _gevent():
        gevent.monkey.get_original("_thread", "start_new_thread")(target, ())
    else:
        threading.Thread(target=target, name=name, daemon=True).start()


def require_same_process(pid: int) -> None:
    """Refuse to go on with work that a parent process began: its loop thread is not here to finish it."""
    if pid != process.id:
        raise InvalidArgument("this call or stream began before a fork and belongs to the parent: start a new one")


class _Inbox(CallQueue):
    """A queue between real threads, which knows the calls that have no result yet."""

    def __init__(self) -> None:
        self._queue = SimpleQueue()
        self.pid = process.id
        self.unanswered: set[concurrent.futures.Future[Any]] = set()

    def submit(self, function: Callable[[], T]) -> "concurrent.futures.Future[T]":
        self.unanswered.add(result := super().submit(function))
        result.add_done_callback(self.unanswered.discard)
        return result

    def take(self, seconds: float | None = None) -> Callable[[], object] | None:
        require_same_process(self.pid)  # the last call may have forked
        return super().take(seconds)

    def refuse_the_rest(self) -> None:
        """Fail the queued calls, which nobody will run now."""
        for result in list(self.unanswered):
            if not result.running():
                with contextlib.suppress(concurrent.futures.InvalidStateError):
                    result.set_exception(RuntimeError("the blocking call was interrupted"))


class _ThreadInbox(_Inbox):
    """Waits in short steps: on Windows, and from a notebook's stop button there, Ctrl-C cannot end a wait."""

    def take(self, seconds: float | None = None) -> Callable[[], object] | None:
        for _ in itertools.count() if seconds is None else range(math.ceil(seconds / _CTRL_C_CHECK_SECONDS)):
            with contextlib.suppress(Empty):
                return super().take(_CTRL_C_CHECK_SECONDS)
        raise Empty


class _GreenletInbox(_Inbox):
    """Any thread may post to it. A greenlet of `hub` serves it, and lets the others run while it waits."""

    def __init__(self, hub: Any) -> None:
        super().__init__()
        self._hub = hub
        self._arrival: Any = None

    def post(self, call: Callable[[], object] | None) -> None:
        super().post(call)
        self._hub.loop.run_callback_threadsafe(lambda: self._arrival and self._arrival.set())

    def take(self, seconds: float | None = None) -> Callable[[], object] | None:
        deadline = math.inf if seconds is None else monotonic() + seconds
        while self._queue.empty() and (left := deadline - monotonic()) > 0:
            require_same_process(self.pid)  # unlike a thread, a waiting greenlet lives on in a forked child
            self._arrival = import_module("gevent.event").Event()
            self._arrival.wait(min(left, _FORK_CHECK_SECONDS))
        require_same_process(self.pid)
        return self._queue.get_nowait()

    def spawn(self) -> CallQueue:
        """A queue that a new greenlet serves, since the caller's sockets work only on the caller's hub."""
        calls = _GreenletInbox(self._hub)
        self._hub.loop.run_callback_threadsafe(_gevent().spawn, contextvars.copy_context().run, calls.serve)
        return calls


def _new_inbox() -> _Inbox:
    return _GreenletInbox(gevent.get_hub()) if (gevent := _gevent()) else _ThreadInbox()


class _Workers(concurrent.futures.ThreadPoolExecutor):
    """The standard executor refuses work once the main thread ends, when other threads may still be uploading.

    The pool grows while all its threads are busy, so that a stuck name lookup or disk holds up only its own call.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls = _Inbox()
        self._count = 0
        for _ in range(_FIRST_WORKERS):  # at exit, Python may refuse to start any
            self._grow()

    def _grow(self) -> None:
        _start_real_thread("sts_sdk worker", self._work)
        self._count += 1

    def _work(self) -> None:
        while self._calls.pid == process.id:
            with contextlib.suppress(BaseException):  # such as SystemExit from a caller's file; its waiter is told
                self._calls.serve()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> "concurrent.futures.Future[T]":
        if self._count <= len(self._calls.unanswered) and self._count < _MOST_WORKERS:
            with contextlib.suppress(RuntimeError):  # no new thread is allowed, so wait for an old one
                self._grow()
        return self._calls.submit(partial(fn, *args, **kwargs))


class LoopThread:
    """An event loop on a daemon thread, so that a script that forgets to close still ends."""

    def __init__(self) -> None:
        self.is_exiting = self._has_cleaned_up = False
        self.calls: set[asyncio.Task[Any]] = set()
        new_loop = self._new_gevent_loop if _gevent() else asyncio.new_event_loop
        started: SimpleQueue[asyncio.AbstractEventLoop | Exception] = SimpleQueue()
        _start_real_thread("sts_sdk", partial(self._run, new_loop, started.put))
        if isinstance(outcome := started.get(), Exception):
            raise outcome
        self.loop = outcome

    def _new_gevent_loop(self) -> asyncio.AbstractEventLoop:
        selector = import_module("gevent.selectors").GeventSelector()
        wait_in_hub, sleep = selector.select, _gevent().monkey.get_original("time", "sleep")

        def select(seconds: float | None = None) -> Any:
            if self.calls or not self._has_cleaned_up:
                return wait_in_hub(seconds)
            sleep(_EXIT_CHECK_SECONDS)  # Python is about to unwind this thread, which would crash inside the hub
            return []

        selector.select = select
        return asyncio.SelectorEventLoop(selector)

    @staticmethod
    def _run(new_loop: Callable[[], asyncio.AbstractEventLoop], report: Callable[[Any], None]) -> None:
        try:
            loop = new_loop()  # here, because gevent ties a socket to the thread that made it
            loop.set_default_executor(_Workers())
            loop.time = monotonic  # type: ignore[method-assign]
        except Exception as error:
            return report(error)
        report(loop)
        while not loop.is_closed():
            # A callback may stop the loop, or raise one of these. Its task has the error, and other calls must go on.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    def cancel_and_wait(self, choose: Callable[[], list[asyncio.Task[Any]]], *, is_exit: bool = False) -> None:
        """Cancel the tasks that `choose` returns on the loop, and give them a limited time to clean up."""
        ended = _new_inbox()

        def cancel() -> None:
            for task in (tasks := choose()):
                task.cancel()
            steps = [task for task in asyncio.all_tasks() if task.get_name() == MUST_FINISH] if is_exit else []
            asyncio.gather(*tasks, *steps, return_exceptions=True).add_done_callback(end)

        def end(_: object) -> None:
            self._has_cleaned_up |= is_exit
            ended.post(None)

        self.loop.call_soon_threadsafe(cancel)
        with contextlib.suppress(Empty):
            ended.take(_CLEANUP_SECONDS)


# Keyed by process id: a forked child has no such thread, and must leave its parent's loop untouched.
# And by gevent: a loop from before the patch would never yield to the greenlets that it starts after it.
_threads: dict[tuple[int, bool], LoopThread] = {}


def _loop_thread() -> LoopThread:
    if (running := _threads.get(key := (process.id, _gevent() is not None))) is None:
        with process.lock:
            running = _threads[key] = _threads.get(key) or LoopThread()
    return running


@atexit.register
def _at_exit() -> None:
    """Calls from daemon threads are about to be cut off, so let them abort their uploads."""
    for (pid, _), running in list(_threads.items()):
        if pid == process.id:
            running.is_exiting = True
            running.cancel_and_wait(partial(list, running.calls), is_exit=True)


def start_call(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """On the loop's thread, start work that outlives one blocking call. Like a call, it is cancelled at exit."""
    context, calls = contextvars.copy_context(), _loop_thread().calls
    context.run(calling_thread.set, None)
    calls.add(task := asyncio.get_running_loop().create_task(work, context=context))
    task.add_done_callback(calls.discard)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


def run(start: Callable[[], Awaitable[T]]) -> T:
    """Wait for `start()`. Meanwhile, run the caller's iterators and callbacks on the calling thread.

    Ctrl-C or `gevent.Timeout` cancels the work and waits for its clean-up. A second one does not wait.
    """
    if sys.is_finalizing():
        raise InvalidArgument("Python is shutting down and has stopped its threads: call from atexit, not from __del__")
    runner, pid = _loop_thread(), process.id
    if asyncio._get_running_loop() is runner.loop:
        raise InvalidArgument("a blocking call from on_event or an async callback would wait for itself")
    calls = _new_inbox()
    tasks: list[asyncio.Task[T]] = []

    async def work() -> T:
        calling_thread.set(calls)
        return await start()

    def begin() -> None:
        tasks.append(runner.loop.create_task(work()))
        runner.calls.add(tasks[0])
        tasks[0].add_done_callback(end)

    def end(task: asyncio.Task[T]) -> None:
        runner.calls.discard(task)
        calls.post(None)

    def abandon() -> list[asyncio.Task[T]]:
        runner.loop.call_soon(calls.refuse_the_rest)
        return tasks

    try:
        runner.loop.call_soon_threadsafe(begin)
        calls.serve()
    except BaseException:
        if pid == process.id:
            runner.cancel_and_wait(abandon)
        raise
    if tasks[0].cancelled() and runner.is_exiting:
        raise gevent.GreenletExit if (gevent := _gevent()) else SystemExit  # ends a daemon thread quietly
    return tasks[0].result()

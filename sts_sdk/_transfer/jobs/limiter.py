"""The one limit on requests in flight that a user's files, folders and copies share, and what it measures."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Iterator
from typing import TypeVar

from ..._base.semaphore import FairSemaphore, User
from ..._base.steady import monotonic
from ..._http.reply import Reply
from ..._s3.base.target import Target
from .tuner import START, Tuner

T = TypeVar("T")

_TICK_SECONDS = 0.025
_IDLE_SECONDS = 10  # after which what was learned is forgotten
_WARM_BYTES = 256 << 10  # buffers swallow the start of a body, so it says nothing of the network
_SAMPLE_BYTES = 512 << 10  # from each slot, for one measurement
_CPU_FRACTION = 0.6  # of the machine's cores
_NEAR_SECONDS = 0.02
_REQUEST_BYTES = 32 << 10  # what a request counts for besides its bodies
# How much of the timeout those bytes may take after an increase: a proxy may hide several times as many from us.
_SLOWEST_SAMPLE = 1 / 6


def user_of(target: Target) -> User:
    """Whose limits a transfer counts against, once it has signed in."""
    return target.service.runtime.user_of(target.login)


def limiter_of(target: Target) -> "Limiter":
    """The limiter of this user on this event loop. The pool limits all users together."""
    limiters, config, user = target.loop_state().limiters, target.config, user_of(target)
    limiter: Limiter | None = limiters.get(user)
    if limiter is None or limiter.is_stale:
        for _ in range(min(2, len(limiters))):  # so that stale ones go faster than new ones come
            other, oldest = limiters.popitem(last=False)
            if not oldest.is_stale:
                limiters[other] = oldest
        # A fifth of the pool stays free for other calls.
        limiter = limiters[user] = Limiter(max(1, config.max_connections * 4 // 5), config.timeout)
    return limiter


class _Sample:
    """What has been measured at the present concurrency."""

    def __init__(self, concurrency: int):
        self.concurrency = concurrency
        self.is_settled = False  # most slots are moving bytes: new ones first hash, connect and shake hands
        self.heard: set[JobSlot] = set()
        self.restart()

    def restart(self) -> None:
        self.bytes = self.ended = 0
        self.seconds = 0.0  # summed over the slots
        self._began_at, self._cpu_before = monotonic(), time.process_time()

    def cpu_headroom(self) -> float:
        """How many times as many requests this process could serve. Where it is the bottleneck, more only cost more."""
        used = (time.process_time() - self._cpu_before) / max(monotonic() - self._began_at, _TICK_SECONDS)
        return _CPU_FRACTION * max(2, os.cpu_count() or 2) / max(used, 0.01)


class Limiter:
    """Hands out slots. No slot is held while waiting for another, for memory or for the caller's code."""

    def __init__(self, ceiling: int, timeout: float):
        self._tuner = Tuner(ceiling)
        self._slots = FairSemaphore(self._tuner.value)
        self._timeout = timeout
        self._held: set[JobSlot] = set()
        self._sample = _Sample(self.concurrency)
        self._timer: asyncio.TimerHandle | None = None
        self._used_at = monotonic()
        self._followers: set[FairSemaphore] = set()

    @property
    def concurrency(self) -> int:
        """How many requests may be in flight."""
        return self._tuner.value

    @property
    def is_stale(self) -> bool:
        """Whether nothing has used it for so long that the network may be another."""
        return not (self._followers or self._held) and monotonic() > self._used_at + _IDLE_SECONDS

    @contextlib.contextmanager
    def following(self, jobs: FairSemaphore) -> Iterator[None]:
        """Keep a transfer's own limit on jobs equal to the limiter's."""
        self._followers.add(jobs)
        try:
            yield
        finally:
            self._followers.remove(jobs)

    async def take(self, slot: "JobSlot", is_first: bool = False, is_only: bool = False) -> None:
        """Wait for room. A transfer's only request waits just for the ceiling, so that no transfer stalls another."""
        if is_only and self._slots.capacity - self._slots.free < self._tuner.ceiling:
            self._slots.free -= 1
        else:
            await self._slots.wait(first=is_first)
        self._held.add(slot)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def give(self, slot: "JobSlot") -> None:
        """Take a slot back, if it is held."""
        if slot in self._held:
            self._held.remove(slot)
            self._used_at = monotonic()
            self._slots.give()

    def credit(self, slot: "JobSlot", count: int, seconds: float, has_ended: bool) -> None:
        """Count `count` bytes that took `slot` so long."""
        sample = self._sample
        sample.bytes += count
        sample.seconds += seconds
        sample.ended += has_ended
        if not sample.is_settled:
            sample.heard.add(slot)
        if has_ended and len(self._held) >= self.concurrency:
            self._tuner.succeeded(monotonic())

    def first_reply(self, asked_at: float, start_if_near: int = START) -> bool:
        """Whether a transfer's first request shows a far store. It sets the start, unless other transfers run."""
        if (is_near := (now := monotonic()) < asked_at + _NEAR_SECONDS) and not self._followers:
            self._tuner.near(now, start_if_near)
            self._apply()
        return not is_near

    def overloaded(self, timed_out: bool) -> None:
        """Lower the concurrency at once."""
        self._tuner.overloaded(monotonic(), len(self._held), timed_out)
        self._apply()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick) if self._held else None
        now, sample = monotonic(), self._sample
        streaming = sum(slot.sample(now) for slot in self._held)
        most = sample.concurrency * 3 / 4
        if len(self._held) < most:  # a concurrency that is not used cannot be judged
            if not self._slots.has_queue and sample.ended >= 4 * sample.concurrency:
                self._sample = _Sample(self.concurrency)
            return self._apply()
        if sum(slot.has_sent for slot in self._held) >= most:  # the store has had its chance to refuse those
            self._tuner.filled(now)
        if sample.ended + sum(slot.is_answered for slot in self._held) >= sample.concurrency == self.concurrency:
            self._tuner.all_accepted(now)
        if not sample.is_settled and len(sample.heard) >= most:
            sample.is_settled = True
            if streaming:
                sample.restart()
        has_enough = sample.bytes >= sample.concurrency * _SAMPLE_BYTES or sample.ended >= sample.concurrency
        if sample.is_settled and has_enough and sample.seconds and sample.concurrency == self.concurrency:
            allowed = self._timeout * (_SLOWEST_SAMPLE if streaming else 0.5)
            headroom = min(allowed * sample.concurrency / sample.seconds, sample.cpu_headroom())
            self._tuner.measured(now, sample.bytes / sample.seconds, headroom)
            self._sample = _Sample(self.concurrency)
        self._apply()

    def _apply(self) -> None:
        if self._sample.concurrency != self.concurrency:
            self._sample = _Sample(self.concurrency)
        if self._slots.capacity != self.concurrency:
            for semaphore in (self._slots, *self._followers):
                semaphore.resize(self.concurrency)


class JobSlot:
    """One job's `Slot` in a limiter, which measures that job's requests."""

    def __init__(self, limiter: Limiter):
        self._limiter = limiter
        self.holder: asyncio.Task[object] | None = None
        self._reply: Reply | None = None
        self._sent = self._moved = 0
        self._counted_at = monotonic()
        self._first: int | None = None
        self._is_warm = False

    @property
    def has_sent(self) -> bool:
        """Whether its request has begun."""
        return self._reply is not None

    @property
    def is_answered(self) -> bool:
        """Whether the store has accepted the request in flight."""
        return self._reply is not None and 0 < self._reply.status < 300

    def begin(self) -> None:
        """Start to hold it, in the task that does the job."""
        self.holder, self._counted_at = asyncio.current_task(), monotonic()

    def end(self, _: object = None) -> None:
        """Give it back."""
        self._count_rest()
        self.holder = None
        self._limiter.give(self)

    def watch(self, reply: Reply, sent: int) -> None:
        """Measure this request from now on."""
        self._count_rest()
        self._reply, self._sent, self._first, self._is_warm = reply, sent, None, False

    def overloaded(self, timed_out: bool) -> None:
        self._limiter.overloaded(timed_out)

    async def outside(self, waiting: Awaitable[T]) -> T:
        """Give the slot back during `waiting`. After an error it stays so: the job is ending."""
        self.end()
        result = await waiting
        await self._limiter.take(self, is_first=True)
        self.begin()
        return result

    def sample(self, now: float) -> bool:
        """Count the bytes since the last look. False if the request is not moving a large body."""
        if self._reply is None or (moved := self._reply.moved()) is None:
            return False
        if self._is_warm:
            self._limiter.credit(self, moved - self._moved, now - self._counted_at, False)
            self._counted_at = now
        elif self._first is None:
            self._first = moved
        elif moved - self._first >= _WARM_BYTES:
            self._is_warm, self._counted_at = True, now
        self._moved = moved
        return self._is_warm

    def _count_rest(self) -> None:
        if (reply := self._reply) is not None and reply.complete:
            self._reply, now = None, monotonic()
            if reply.status < 300:
                length = reply.header(b"content-length") or ""
                whole = _REQUEST_BYTES + self._sent + (int(length) if length.isdecimal() else 0)
                # Of a body that was measured on its way, the start was left out, and the end is only a moment.
                count, seconds = (0, 0.0) if self._is_warm else (whole, now - self._counted_at)
                self._limiter.credit(self, count, seconds, True)
            self._counted_at = now

"""Lets the workers of a fleet share one exchange, through a cache that is not trusted."""

import asyncio
import contextlib
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeVar, runtime_checkable

from ..._base.steady import monotonic, sleep
from ..._core.loop_state import SHARED_CACHE_CALLS
from ..._core.service import StsService
from ...errors import Error
from ...models import Credentials
from ..context import Context
from .fleet_format import CacheKey, Entry, Secret
from .session import Session

T = TypeVar("T")

WAIT_SECONDS = 0.4  # for one reply
PROBE_SECONDS = 1  # between tries while the cache is down
_PROBE_WAIT = 10  # nobody waits for a probe, so it has time to connect
LOCK_SECONDS = 1.5  # a worker renews it while it exchanges, so this is how long its death delays the others
_LONGEST_WAIT = 10  # for another worker
_LONGEST_QUEUE = 3  # seconds behind other calls
_WAIT_STEPS = 8
_MAX_FORGOTTEN = 10_000
_SHORTEST_LIFE = 1


@runtime_checkable
class SharedCache(Protocol):
    """Storage that the workers of a fleet share, for `Client(shared_cache=)`. `RedisCache` is one.

    It sees only digests and encrypted values. Its methods may raise or hang: the client then goes to STS. They are
    called on every event loop that uses the client. If it has an async `aclose()`, closing a client calls that.
    """

    @property
    def secret(self) -> str | bytes:
        """What the client derives its keys from: 32 characters or more, the same in every worker, and never stored."""

    async def get(self, key: str) -> bytes | None:
        """Return the value of `key`, or `None` if there is none."""

    async def set(self, key: str, value: bytes, seconds: float) -> None:
        """Store `value` under `key`, over any other, until `seconds` have passed."""

    async def add(self, key: str, value: bytes, seconds: float) -> bool:
        """Store `value` for `seconds` unless `key` exists. It must be atomic, since workers use it as a lock.

        Returns:
            True if it was stored.
        """

    async def delete(self, key: str) -> None:
        """Remove the entry of `key`, if it exists."""


class _Down(Exception):
    """The cache cannot be used right now."""


class Sharing:
    """A client's use of a shared cache: one exchange among all workers, and no failure if the cache has one."""

    def __init__(self, cache: SharedCache, sts: StsService, context: Context):
        self._cache, self._sts, self._context = cache, sts, context
        self._secret = Secret(cache.secret, sorted(str(node.origin) for node in sts.nodes))
        self._probe_at: float | None = None  # set while it is down
        self._forgotten: OrderedDict[bytes, float] = OrderedDict()  # when, since a removal may be late or fail

    async def credentials(
        self, session: Session, digest: str, until: float, exchange: Callable[[], Awaitable[Credentials]]
    ) -> Credentials:
        """Credentials newer than the session's: another worker's, or else from `exchange`. Kept at most `until`."""
        key, session.shared_digest = self._secret.key_for(digest), digest
        try:
            if entry := await self._entry_or_lock(session, key):
                self._sts.store.adopt(entry.dialect, entry.region)
                session.shared_at = session.issued_at = entry.made_at
                return entry.credentials
        except _Down:
            credentials = await exchange()
            session.shared_at = max(self._context.now(), session.shared_at)  # older entries are no refresh of these
            return credentials
        renewing = asyncio.create_task(self._keep_lock(key))
        try:
            credentials = await exchange()
            with contextlib.suppress(_Down):
                await self._publish(session, key, credentials, until)
            return credentials
        finally:
            renewing.cancel()
            self._release(key)

    def forget(self, identity_key: bytes) -> None:
        """Never again use what the cache holds now for this identity."""
        self._forgotten[identity_key] = self._context.now()
        if len(self._forgotten) > _MAX_FORGOTTEN:
            self._forgotten.popitem(last=False)

    async def remove(self, digest: str) -> None:
        """Remove an entry, if the cache can be reached."""
        await self._delete(self._secret.key_for(digest).name)

    async def _entry_or_lock(self, session: Session, key: CacheKey) -> Entry | None:
        """A usable entry, or `None` once it is this worker's turn to exchange."""
        deadline, pause = monotonic() + _LONGEST_WAIT, 0.005
        while not (entry := await self._read(session, key)):
            lock = key.seal_lock(self._context.now() + 2 * LOCK_SECONDS)
            if not await self._call(self._cache.add, key.lock_name, lock, LOCK_SECONDS):
                held_until = key.open_lock(await self._call(self._cache.get, key.lock_name))
                if self._context.now() < held_until and monotonic() < deadline:
                    await self._context.wait(partial(sleep, pause))
                    pause = min(2 * pause, 0.1)
                    continue
                await self._call(self._cache.set, key.lock_name, lock, LOCK_SECONDS)  # over junk
            if entry := await self._read(session, key):  # the last holder may have finished just now
                self._release(key)
            break
        return entry

    async def _read(self, session: Session, key: CacheKey) -> Entry | None:
        if (entry := key.open(await self._call(self._cache.get, key.name))) is None:
            return None
        if entry.credentials.access_key == session.rejected_key:
            await self._call(self._cache.delete, key.name)
            return None
        seen_at = max(session.shared_at, self._forgotten.get(session.identity._key, -math.inf))
        return entry if entry.made_at > seen_at and entry.expires > self._context.now() + _SHORTEST_LIFE else None

    async def _publish(self, session: Session, key: CacheKey, credentials: Credentials, until: float) -> None:
        store, now = self._sts.store, self._context.now()
        session.shared_at = session.issued_at = max(now, session.shared_at + 0.001)
        entry = Entry(credentials, session.shared_at, store.dialect.name if store.has_dialect else None, store.region)
        if (held := session.signer) is not None and entry.expires <= held.expires:
            # The session keeps what it holds, and so does the entry, so that links stay the same. But only if they
            # are in this entry already: a file or callable may have given another user's token since.
            stored = key.open(await self._call(self._cache.get, key.name))
            if stored is not None and stored.credentials.access_key == held.credentials.access_key:
                entry = entry._replace(credentials=stored.credentials)
        if not session.forgotten and (left := min(entry.expires, until) - now) > 0:
            await self._call(self._cache.set, key.name, key.seal(entry), left)

    async def _keep_lock(self, key: CacheKey) -> None:
        with contextlib.suppress(_Down):
            for _ in range(int(3 * _LONGEST_WAIT / LOCK_SECONDS)):
                await sleep(LOCK_SECONDS / 3)
                lock = key.seal_lock(self._context.now() + 2 * LOCK_SECONDS)
                await self._call(self._cache.set, key.lock_name, lock, LOCK_SECONDS)

    def _release(self, key: CacheKey) -> None:
        """Give up a lock. Nobody waits for that."""
        if not self._sts.runtime.closed:
            self._sts.runtime.loop_state().must_finish(self._delete(key.lock_name))

    async def _delete(self, key: str) -> None:
        with contextlib.suppress(_Down):
            await self._call(self._cache.delete, key)

    async def _call(self, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """While the cache is down no caller waits for it. A probe in the background finds out when it is back."""
        state, queued_at = self._sts.runtime.loop_state(), monotonic()
        state.closers.add(self._close)
        await state.shared_cache_calls.wait()
        try:
            if monotonic() > queued_at + _LONGEST_QUEUE:
                self._went_down("too slow")
            if (probe_at := self._probe_at) is None:
                return await self._attempt(WAIT_SECONDS, method, *arguments)
        finally:
            state.shared_cache_calls.give()
        if monotonic() >= probe_at and not state.is_closing:
            state.fetches.start(self, self._probe)
        raise _Down

    async def _probe(self) -> None:
        """It writes, since a replica or a full server still reads. Then it opens the connections that calls will need.

        The cache is up only if it then answers as quickly as callers need.
        """
        keys = [self._secret.key_for(f"probe {number}").lock_name for number in range(SHARED_CACHE_CALLS)]
        for some, wait in ((keys[:1], _PROBE_WAIT), (keys, _PROBE_WAIT), (keys[:1], WAIT_SECONDS)):
            writes = [self._attempt(wait, self._cache.set, key, b"probe", PROBE_SECONDS) for key in some]
            if any(isinstance(result, _Down) for result in await asyncio.gather(*writes, return_exceptions=True)):
                return
        if self._probe_at is not None:
            self._probe_at = None
            self._context.emit("shared_cache_up")

    async def _attempt(self, wait: float, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        async def call() -> T:
            return await method(*arguments)

        task = asyncio.create_task(call())
        try:
            for _ in range(_WAIT_STEPS):  # in steps, so that a busy event loop is not taken for a slow cache
                if (await asyncio.wait([task], timeout=wait / _WAIT_STEPS))[0]:
                    break
            if not task.done() or task.cancelled():
                self._went_down("no reply")
            elif error := task.exception():  # the text of another's error may hold the cache's URL and password
                self._went_down(str(error) if isinstance(error, Error) else type(error).__name__)
            else:
                return task.result()
            raise _Down
        finally:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    def _went_down(self, reason: str) -> None:
        if self._probe_at is None:
            self._context.emit("shared_cache_down", reason=reason)
        self._probe_at = monotonic() + PROBE_SECONDS

    async def _close(self) -> None:
        if (close := getattr(self._cache, "aclose", None)) is not None:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(close(), WAIT_SECONDS)

"""The identity cache, and the exchanges that fill it."""

import asyncio
import contextlib
import copy
import time
from collections import OrderedDict
from functools import partial
from typing import TypeVar

from .._core.engine import Engine
from .._core.request import Grant, Login
from .._http.failures import closed
from ..errors import ExchangeUnavailable, InvalidArgument, TokenRejected
from ..models import Credentials
from . import exchange
from .identities import AssumeRole, Identity
from .session import Session

K = TypeVar("K")
V = TypeVar("V")

REFUSED_SECONDS = 3
MAX_REFUSED = 4096
MAX_PENDING = 20_000
_STRETCH_WAIT = 2


class IdentityCache:
    """Sessions by the digest of their identity. Only an accepted identity gets a place."""

    def __init__(self, engine: Engine):
        self.engine = engine
        self._accepted: OrderedDict[bytes, Session] = OrderedDict()  # least recently used first
        self._pending: dict[tuple[bytes, bool], Session] = {}
        self._refused: OrderedDict[tuple[bytes, str, int], tuple[float, TokenRejected]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._accepted)

    def login(self, identity: Identity | Credentials | None) -> Login | None:
        """What a view signs with."""
        if isinstance(identity, Identity):
            return CachedLogin(self, identity)
        if isinstance(identity, Credentials):
            return StaticLogin(identity)
        if identity is not None:
            raise InvalidArgument(
                f"identity must be WebIdentity(token), another identity or Credentials, not {type(identity).__name__}"
            )
        return None

    def find(self, identity: Identity, now: float) -> Session:
        """The session of `identity`. A backend takes a hit as proof of login, so an expired token misses."""
        key = identity._key
        if (session := self._accepted.get(key)) is not None:
            if now < session.proves_until:
                with contextlib.suppress(KeyError):  # another thread may have evicted it
                    self._accepted.move_to_end(key)
                self.engine.telemetry.cache_hits += 1
                return session
            self._accepted.pop(key, None)
        session = Session(identity)
        slot = (key, now < session.proves_until)
        if slot not in self._pending and len(self._pending) >= MAX_PENDING:
            raise ExchangeUnavailable(f"{MAX_PENDING:,} identities are waiting for STS already. Try again later")
        return self._pending.setdefault(slot, session)

    def forget(self, identity: Identity) -> None:
        """Drop the credentials of `identity`, also those that are on their way."""
        key = identity._key
        for session in (
            self._accepted.pop(key, None),
            *[self._pending.pop((key, on), None) for on in (True, False)],
        ):
            if session is not None:
                session.forgotten, session.grant = True, None
        if isinstance(identity, AssumeRole) and isinstance(identity._source, Identity):
            self.forget(identity._source)

    def refresh(self, session: Session) -> "asyncio.Task[Grant]":
        """The session's one exchange, in a task of its own that no caller's cancellation reaches."""
        local = self.engine.local()
        if (task := local.exchanges.get(session)) is None:
            task = local.exchanges[session] = local.loop.create_task(self._refresh(session))
            task.add_done_callback(partial(_retire, local.exchanges, session))
        return task

    async def _refresh(self, session: Session) -> Grant:
        engine, identity, started = self.engine, session.identity, time.monotonic()
        action = identity._action
        try:
            credentials = await self._exchange(identity)
        except Exception as error:
            for_good = identity._is_fixed and isinstance(error, TokenRejected)
            session.failed(engine.clock.now(), for_good)
            if for_good and self._accepted.get(identity._key) is session:
                self._accepted.pop(identity._key, None)
            engine.telemetry.emit("refresh_failed" if session.grant else "exchange_failed", action=action, error=error)
            raise
        finally:
            for slot in ((identity._key, True), (identity._key, False)):
                if self._pending.get(slot) is session:
                    self._pending.pop(slot, None)
        engine.telemetry.emit(
            "exchange", action=action, expires_at=credentials.expires_at, seconds=time.monotonic() - started
        )
        if session.forgotten:
            return Grant(credentials)
        now = engine.clock.now()
        if now < session.proves_until:
            _remember(self._accepted, identity._key, session, engine.config.max_identities)
        return session.granted(credentials, now)

    async def _exchange(self, identity: Identity) -> Credentials:
        parameters = await identity._parameters(self.engine)
        request = exchange.build(self.engine, identity, parameters)
        # By what is sent, so that a file or callable with a new token is heard at once.
        sent = (identity._key, request.payload_hash, hash(request.query))
        if (refused := self._refused.get(sent)) and time.monotonic() < refused[0]:
            raise copy.copy(refused[1])
        signer = self.login(identity._source) if isinstance(identity, AssumeRole) else None
        self.engine.telemetry.exchanges += 1
        try:
            return await exchange.exchange(self.engine, identity, parameters, request, signer)
        except TokenRejected as error:
            _remember(self._refused, sent, (time.monotonic() + REFUSED_SECONDS, copy.copy(error)), MAX_REFUSED)
            raise


def _remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    table[key] = value
    if len(table) > limit:
        table.popitem(last=False)


def _retire(tasks: dict[K, V], key: K, task: "asyncio.Task[Grant]") -> None:
    del tasks[key]
    if not task.cancelled():
        task.exception()  # a background refresh has no waiter, and has been reported


def _ended(task: "asyncio.Task[Grant]") -> "asyncio.Future[None]":
    """Unlike the task itself, this can be cancelled without harm to the other waiters."""
    ended = task.get_loop().create_future()
    task.add_done_callback(lambda _: None if ended.done() else ended.set_result(None))
    return ended


class CachedLogin:
    """One view's hold on a session. It looks the session up on first use, and then keeps it."""

    __slots__ = ("_cache", "_identity", "_session")

    renewable = True

    def __init__(self, cache: IdentityCache, identity: Identity):
        self._cache, self._identity = cache, identity
        self._session: Session | None = None

    def current(self, now: float) -> Grant | None:
        """Valid credentials, if there are any. Use is what starts a refresh."""
        if (session := self._session) is None or (grant := session.grant) is None or now >= grant.expires:
            return None
        if now >= session.refresh_at:
            self._cache.refresh(session)
        return grant

    async def obtain(self, lasting: float = 0) -> Grant:
        """Valid credentials. The caller waits for STS only when nothing valid is left."""
        engine = self._cache.engine
        if engine.closed:
            raise closed()
        now = engine.clock.now()
        session = self._session
        if session is None or session.grant is None or now >= session.grant.expires:
            session = self._cache.find(self._identity, now)
        grant = session.grant
        if grant is None or now >= grant.expires:
            task = self._cache.refresh(session)
            await _ended(task)
            if task.cancelled():
                raise closed()
            if (error := task.exception()) is not None:
                raise copy.copy(error) from error.__cause__  # each waiter gets a traceback of its own
            grant = task.result()
        elif lasting and session.falls_short(grant, lasting, now):
            grant = await self._stretch(session, now) or grant
        elif now >= session.refresh_at:
            self._cache.refresh(session)
        self._session = session
        return grant

    async def _stretch(self, session: Session, now: float) -> Grant | None:
        """Try for later credentials, but briefly: the present ones work."""
        if session.may_stretch(now):
            session.stretched_at = now
            self._cache.refresh(session)
        task = self._cache.engine.local().exchanges.get(session)
        if task is not None and (patience := session.stretched_at + _STRETCH_WAIT - now) > 0:
            await asyncio.wait([task], timeout=min(patience, _STRETCH_WAIT))
        elif now >= session.refresh_at:
            self._cache.refresh(session)
        return session.grant

    def discard(self, grant: Grant) -> bool:
        """See `Session.discard`."""
        return self._session is None or self._session.discard(grant, self._cache.engine.clock.now())

    def forget(self) -> None:
        """Drop this identity's credentials, here and in the cache."""
        if self._session is not None:
            self._session.forgotten, self._session.grant = True, None
        self._cache.forget(self._identity)


class StaticLogin:
    """Credentials that the caller supplied. The store judges whether they still hold."""

    __slots__ = ("_grant",)

    renewable = False

    def __init__(self, credentials: Credentials):
        self._grant = Grant(credentials)

    def current(self, now: float) -> Grant:
        """The credentials."""
        return self._grant

    async def obtain(self, lasting: float = 0) -> Grant:
        """The credentials."""
        return self._grant

    def discard(self, grant: Grant) -> bool:
        """There are no others."""
        return False

"""The identity cache, and the exchanges that fill it."""

import contextlib
import copy
import time
from collections import OrderedDict
from functools import partial
from typing import TypeVar

from .._core.engine import Engine
from .._core.local import Flight, Local
from .._core.request import Grant, Login
from ..errors import ExchangeUnavailable, InvalidArgument, TokenRejected
from ..models import Credentials
from .exchange import Exchange
from .identities import AssumeRole, Identity
from .logins import CachedLogin, StaticLogin
from .session import Session

K = TypeVar("K")
V = TypeVar("V")

REFUSED_SECONDS = 3
MAX_REFUSED = 4096
MAX_PENDING = 20_000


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

    def refresh(self, session: Session) -> Flight:
        """The session's one exchange, in a task of its own that no caller's cancellation reaches."""
        local = self.engine.local()
        if (flight := local.exchanges.get(session)) is None:
            flight = local.exchanges[session] = Flight(local.loop.create_task(self._refresh(session)), [])
            flight.task.add_done_callback(partial(self._land, local, session))
        return flight

    def _land(self, local: Local, session: Session, task: object) -> None:
        for slot in ((session.identity._key, True), (session.identity._key, False)):
            if self._pending.get(slot) is session:
                self._pending.pop(slot, None)
        for waiter in local.exchanges.pop(session).waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def _refresh(self, session: Session) -> Grant | Exception:
        """A failure is returned, not raised: it has been reported, and a background refresh has no waiter."""
        engine, identity, started = self.engine, session.identity, time.monotonic()
        try:
            credentials = await self._exchange(identity)
        except Exception as error:
            self._failed(session, error)
            return error
        seconds = time.monotonic() - started
        engine.telemetry.emit("exchange", action=identity._action, expires_at=credentials.expires_at, seconds=seconds)
        if session.forgotten:
            return Grant(credentials)
        now = engine.clock.now()
        if now < session.proves_until:
            _remember(self._accepted, identity._key, session, engine.config.max_identities)
        return session.granted(credentials, now)

    def _failed(self, session: Session, error: Exception) -> None:
        identity = session.identity
        for_good = identity._is_fixed and isinstance(error, TokenRejected)
        session.failed(self.engine.clock.now(), for_good)
        if for_good and self._accepted.get(identity._key) is session:
            self._accepted.pop(identity._key, None)
        kind = "refresh_failed" if session.grant else "exchange_failed"
        self.engine.telemetry.emit(kind, action=identity._action, error=error)

    async def _exchange(self, identity: Identity) -> Credentials:
        exchange = Exchange(self.engine, identity, await identity._parameters(self.engine))
        # By what is sent, so that a file or callable with a new token is heard at once.
        sent = (identity._key, exchange.request.payload_hash, hash(exchange.request.query))
        if (refused := self._refused.get(sent)) and time.monotonic() < refused[0]:
            raise copy.copy(refused[1])
        self.engine.telemetry.exchanges += 1
        try:
            return await exchange.run(self.login(identity._source) if isinstance(identity, AssumeRole) else None)
        except TokenRejected as error:
            _remember(self._refused, sent, (time.monotonic() + REFUSED_SECONDS, copy.copy(error)), MAX_REFUSED)
            raise


def _remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    table[key] = value
    if len(table) > limit:
        table.popitem(last=False)

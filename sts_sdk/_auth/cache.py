"""The identity cache, and the exchanges that fill it."""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any, cast

from .._core.loop_state import LoopState
from .._core.retry import Attempts
from .._core.signing import Login, Signer
from .._http.gate import User
from ..errors import ExchangeUnavailable, InvalidArgument, TokenRejected
from ..models import Credentials
from .identities import Identity
from .logins import CachedLogin, Runner, StaticLogin
from .pending import PendingExchange
from .session import Session
from .session_store import SessionStore
from .source import CredentialSource

MAX_PENDING = 20_000


class IdentityCache:
    """A cache of sessions, keyed by a hash of the identity. Only identities that STS accepted are cached."""

    def __init__(self, source: CredentialSource):
        self.source, self.runtime = source, source.sts.runtime
        self._accepted = SessionStore(self.runtime.config.max_identities)
        self._pending: dict[tuple[bytes, bool], Session] = {}

    def __len__(self) -> int:
        return len(self._accepted)

    def login(self, identity: Identity | Credentials | None) -> Login | None:
        """The credential provider for a client with this identity."""
        if isinstance(identity, Identity):
            self.source.check(identity)
            return CachedLogin(self, identity)
        if isinstance(identity, Credentials):
            return StaticLogin(identity)
        if identity is not None:
            raise InvalidArgument(
                f"identity must be WebIdentity(token), another identity or Credentials, not {type(identity).__name__}"
            )
        return None

    def find(self, identity: Identity, now: float) -> Session:
        """The session of `identity`. Backends treat a cache hit as proof of login, so an expired token misses."""
        key = identity._key
        if (session := self._accepted.use(key)) is not None:
            if now < session.proves_until:
                self.runtime.telemetry.cache_hits += 1
                return session
            self._accepted.pop(key)
        session = Session(identity)
        slot = (key, now < session.proves_until)
        if slot not in self._pending and len(self._pending) >= MAX_PENDING:
            raise ExchangeUnavailable(
                f"the identities waiting for STS have reached the limit of {MAX_PENDING:,}. Try later"
            )
        return self._pending.setdefault(slot, session)

    def forget(self, identity: Identity, run_without_loop: Runner) -> None:
        """Drop the credentials of `identity`, including those of an exchange in progress and in the shared cache."""
        key = identity._key
        found = (self._accepted.pop(key), *[self._pending.pop((key, on), None) for on in (True, False)])
        for session in (sessions := list(filter(None, found))):
            session.forgotten, session.signer = True, None
        if self.source.sharing is not None and identity._is_shareable:
            self.source.sharing.forget(key)
            proofs = [one.shared_proof for one in sessions if one.shared_proof]
            self._start(self.source.remove_shared(identity, proofs), run_without_loop)
        if isinstance(identity._signed_by, Identity):
            self.forget(identity._signed_by, run_without_loop)

    def _start(self, step: Coroutine[Any, Any, None], run_without_loop: Runner) -> None:
        """Run a step in the background or, with no event loop, now."""
        if self.runtime.closed:
            step.close()
        elif asyncio._get_running_loop() is None:
            run_without_loop(step)
        else:
            self.runtime.loop_state().must_finish(step)

    def refresh(self, session: Session, is_background: bool = True) -> PendingExchange:
        """Start the session's exchange, or return the one that this loop has in progress."""
        state = self.runtime.loop_state()
        if (pending := cast("PendingExchange | None", state.exchanges.get(session))) is None:
            signed_by = None if session.identity._signed_by is None else self.login(session.identity._signed_by)
            attempts = Attempts(self.source.sts, signed_by)
            attempts.is_urgent = session.was_accepted  # signed-in users do not queue behind strangers
            work = self._refresh(session, signed_by, attempts)
            on_end = partial(self._finish_exchange, state, session)
            pending = state.exchanges[session] = PendingExchange(work, attempts, is_background, on_end)
        return pending

    def _finish_exchange(self, state: LoopState, session: Session, pending: PendingExchange) -> None:
        if state.exchanges.get(session) is pending:
            del state.exchanges[session]
            for slot in ((session.identity._key, True), (session.identity._key, False)):
                if self._pending.get(slot) is session:
                    self._pending.pop(slot, None)

    async def _refresh(self, session: Session, signed_by: Login | None, attempts: Attempts) -> Signer | Exception:
        """A failure is returned, not raised: it has been reported, and a background refresh has no waiter."""
        runtime, identity, started = self.runtime, session.identity, time.monotonic()
        try:
            credentials = await self.source.sign_in(session, signed_by, attempts)
        except Exception as error:
            self._failed(session, error)
            return error
        seconds = time.monotonic() - started
        runtime.telemetry.emit("exchange", action=identity._action, expires_at=credentials.expires_at, seconds=seconds)
        object.__setattr__(credentials, "_user", user := _user_of(identity, credentials, runtime.user_of(signed_by)))
        if session.forgotten:
            return Signer(credentials)
        now = runtime.clock.now()
        if now < session.proves_until:
            self._accepted.put(identity._key, session, user, _size_of(identity, credentials))
        return session.granted(credentials, now)

    def _failed(self, session: Session, error: Exception) -> None:
        identity = session.identity
        is_permanent = identity._is_fixed and isinstance(error, TokenRejected)
        session.failed(self.runtime.clock.now(), is_permanent)
        if is_permanent and self._accepted.use(identity._key) is session:
            self._accepted.pop(identity._key)
        kind = "refresh_failed" if session.signer else "exchange_failed"
        self.runtime.telemetry.emit(kind, action=identity._action, error=error)


def _user_of(identity: Identity, credentials: Credentials, signed_by: User) -> User:
    """The same for all of one person's tokens, roles and policies. A hash, since a subject can be long."""
    if credentials.subject:
        return hash((str(credentials.claims.get("iss")), credentials.subject))
    return (
        identity._signed_by.access_key if isinstance(identity._signed_by, Credentials) else signed_by or identity._key
    )


def _size_of(identity: Identity | Credentials | None, credentials: Credentials | None = None) -> int:
    """The bytes of the texts that a session keeps and its user can make long."""
    names = ("_token", "_access_token", "_policy", "_cloud_policy", "session_token", "subject", "_payload")
    texts = [getattr(holder, name, None) for holder in (identity, credentials) for name in names]
    size = sum(len(text) for text in texts if isinstance(text, str))
    return size + _size_of(identity._signed_by) if isinstance(identity, Identity) and identity._signed_by else size

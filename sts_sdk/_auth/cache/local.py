"""This process's cache of identities, and the logins through which requests get its credentials."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, unquote

from ..._base.semaphore import User
from ..._core.fetches import Fetch
from ..._core.retry import Attempts
from ..._core.signing import Login, Signer
from ..._http.failures import closed
from ...errors import ExchangeMisconfigured, ExchangeUnavailable, InvalidArgument, TokenRejected
from ...models import Credentials
from ..identities import Identity
from ..link_identity import LinkIdentity
from ..narrowing import require_exact_case
from ..policy import fill_from, needs_subject
from .eviction import Sessions, user_id
from .session import Session
from .sign_in import CredentialSource

MAX_PENDING = 20_000
_STRETCH_WAIT = 2

Runner = Callable[[Coroutine[Any, Any, None]], None]  # runs a coroutine to its end, as `asyncio.run` does


class CachedLogin:
    """Credentials from the identity cache. The session is looked up on first use, and then kept."""

    __slots__ = ("_cache", "_for_links", "_session", "identity", "user")

    renewable = True

    def __init__(self, cache: "IdentityCache", identity: Identity):
        self._cache, self.identity = cache, identity
        self._session: Session | None = None
        self._for_links: CachedLogin | None = None
        self.user: User = None

    def with_identity(self, identity: Identity) -> "CachedLogin":
        """A login for the same user."""
        return CachedLogin(self._cache, identity)

    @property
    def may_have_session_policy(self) -> bool:
        return self.identity._policy is not None

    def current(self, now: float) -> Signer | None:
        """Valid credentials, if there are any. Starts a background refresh if one is due."""
        if (session := self._session) is None or (signer := session.signer) is None or now >= signer.expires:
            return None
        if now >= session.refresh_at:
            self._cache.refresh(session)
        return signer

    async def obtain(self, lifetime: float = 0) -> Signer:
        """Valid credentials. The caller waits for STS only when nothing valid is left."""
        runtime = self._cache.runtime
        if runtime.closed:
            raise closed()
        now = runtime.clock.now()
        session = self._session
        if session is None or session.signer is None or now >= session.signer.expires:
            session = self._cache.find(self.identity, now, self.user)
        signer = session.signer
        if signer is None or now >= signer.expires:
            try:
                signer = await self._cache.refresh(session, is_background=False).result()
            except (TokenRejected, InvalidArgument) as error:
                if self.identity._is_service:
                    raise ExchangeMisconfigured(f"the service that signs for users cannot sign in: {error}") from error
                raise
            if lifetime and session.has_older_shared(now) and session.falls_short(signer, lifetime, now):
                signer = await self._refresh_for_longer_expiry(session, now) or signer
        elif lifetime and session.falls_short(signer, lifetime, now):
            signer = await self._refresh_for_longer_expiry(session, now) or signer
        elif now >= session.refresh_at:
            self._cache.refresh(session)
        self._session = session
        return signer

    async def _refresh_for_longer_expiry(self, session: Session, now: float) -> Signer | None:
        """Try to get credentials that expire later. Wait only briefly, since the current ones still work."""
        if session.may_refresh_early(now):
            session.early_refresh_at = now
            self._cache.refresh(session)
        pending = self._cache.runtime.loop_state().exchanges.get(session)
        if pending is not None and (wait := session.early_refresh_at + _STRETCH_WAIT - now) > 0:
            await asyncio.wait([pending.task], timeout=min(wait, _STRETCH_WAIT))
        elif now >= session.refresh_at:
            self._cache.refresh(session)
        return session.signer

    def for_links(self) -> "CachedLogin | None":
        """The login that signs this identity's links. It has a session of its own in the cache."""
        if self._for_links is None and self.identity._guards_links:
            self._for_links = self.with_identity(LinkIdentity(self.identity))
        return self._for_links

    def require_exact_case(self, signer: Signer, method: str, bucket: str, path: str, query: str) -> None:
        if bucket and (policy := self.identity._policy):
            filled = fill_from(policy, signer.credentials.claims) if needs_subject(policy) else policy
            require_exact_case(filled, method, bucket, unquote(path[1:]) or dict(parse_qsl(query)).get("prefix", ""))

    def discard(self, signer: Signer) -> bool:
        return self._session is None or self._session.discard(signer, self._cache.runtime.clock.now())

    def forget(self, run_without_loop: Runner) -> None:
        """Drop this identity's credentials and those of its links, here and in the cache."""
        with contextlib.suppress(InvalidArgument):  # a policy with no room for the guard has signed no link
            self.for_links()
        for login in filter(None, (self, self._for_links)):
            if login._session is not None:
                login._session.forgotten, login._session.signer = True, None
            self._cache.forget(login.identity, run_without_loop)


class StaticLogin:
    """Credentials that the caller supplied. Only the store checks whether they are still valid."""

    __slots__ = ("_signer", "identity")

    renewable, user = False, None

    def __init__(self, credentials: Credentials):
        self.identity, self._signer = credentials, Signer(credentials)

    @property
    def may_have_session_policy(self) -> bool:
        """Any temporary credentials may."""
        return self.identity.session_token is not None

    def current(self, now: float) -> Signer:
        return self._signer

    async def obtain(self, lifetime: float = 0) -> Signer:
        return self._signer

    def for_links(self) -> None:
        """None: temporary credentials cannot be narrowed, and narrowed keys still show their parent."""

    def require_exact_case(self, signer: Signer, method: str, bucket: str, path: str, query: str) -> None:
        """Their policy is not known."""

    def discard(self, signer: Signer) -> bool:
        return False


class IdentityCache:
    """A cache of sessions, keyed by a hash of the identity. Only identities that STS accepted are cached."""

    def __init__(self, source: CredentialSource):
        self.source, self.runtime = source, source.sts.runtime
        self._accepted = Sessions[Session](self.runtime.config.max_identities)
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

    def find(self, identity: Identity, now: float, user: User = None) -> Session:
        """The session of `identity`. Backends treat a cache hit as a valid login, so an expired token misses."""
        key = identity._key
        if (session := self._accepted.use(key)) is not None:
            if now < session.proves_until:
                self.runtime.telemetry.cache_hits += 1
                return session
            self._accepted.pop(key)
        session = Session(identity, identity._proves_until(), user)
        pending_key = (key, now < session.proves_until)
        if pending_key not in self._pending and len(self._pending) >= MAX_PENDING:
            raise ExchangeUnavailable(
                f"the identities waiting for STS have reached the limit of {MAX_PENDING:,}. Try later"
            )
        return self._pending.setdefault(pending_key, session)

    def forget(self, identity: Identity, run_without_loop: Runner) -> None:
        """Drop the credentials of `identity`, including those of an exchange in progress and in the shared cache."""
        key = identity._key
        found = (self._accepted.pop(key), *[self._pending.pop((key, on), None) for on in (True, False)])
        for session in (sessions := list(filter(None, found))):
            session.forgotten, session.signer = True, None
        if self.source.sharing is not None and identity._is_shareable:
            self.source.sharing.forget(key)
            digests = [one.shared_digest for one in sessions if one.shared_digest]
            self._start(self.source.remove_shared(identity, digests), run_without_loop)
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

    def refresh(self, session: Session, is_background: bool = True) -> Fetch[Signer]:
        """Start the session's exchange, or return the one that this loop has in progress."""
        exchanges = self.runtime.loop_state().exchanges
        if session in exchanges:
            return exchanges[session]
        signed_by = self.login(session.identity._signed_by)
        attempts = Attempts(self.source.sts, signed_by)
        attempts.is_background = is_background
        attempts.is_urgent = session.was_accepted  # signed-in users do not queue behind strangers
        work = partial(self._refresh, session, signed_by, attempts)
        return exchanges.start(session, work, attempts, partial(self._drop_pending, session))

    def _drop_pending(self, session: Session) -> None:
        for pending_key in ((session.identity._key, True), (session.identity._key, False)):
            if self._pending.get(pending_key) is session:
                self._pending.pop(pending_key, None)

    async def _refresh(self, session: Session, signed_by: Login | None, attempts: Attempts) -> Signer:
        runtime, identity, started = self.runtime, session.identity, time.monotonic()
        try:
            credentials = await self.source.sign_in(session, signed_by, attempts)
        except Exception as error:
            self._failed(session, error)
            raise
        seconds = time.monotonic() - started
        runtime.telemetry.emit("exchange", action=identity._action, expires_at=credentials.expires_at, seconds=seconds)
        object.__setattr__(credentials, "_user", user := _user_of(identity, credentials, runtime.user_of(signed_by)))
        if session.forgotten:
            return Signer(credentials)
        now = runtime.clock.now()
        if now < session.proves_until:
            self._accepted.put(identity._key, session, session.user or user, _size_of(identity, credentials))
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
    if credentials.subject:
        return user_id(credentials.claims, credentials.subject)
    if isinstance(identity._signed_by, Credentials):
        return identity._signed_by.access_key
    return signed_by or identity._key


def _size_of(identity: Identity | Credentials | None, credentials: Credentials | None = None) -> int:
    """The bytes of the texts that a session keeps and its user can make long."""
    names = ("_token", "_access_token", "_policy", "_cloud_policy", "session_token", "subject", "_payload")
    texts = [getattr(holder, name, None) for holder in (identity, credentials) for name in names]
    size = sum(len(text) for text in texts if isinstance(text, str))
    behind = getattr(identity, "_base", None) or getattr(identity, "_signed_by", None)
    return size + _size_of(behind) if behind else size

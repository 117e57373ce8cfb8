"""Credential providers for a client: a cached STS session, or static credentials."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from .._core.signing import Signer
from .._http.failures import closed
from ..errors import InvalidArgument
from ..models import Credentials
from .identities import Identity
from .link_identity import LinkIdentity
from .session import Session

if TYPE_CHECKING:
    from .cache import IdentityCache

_STRETCH_WAIT = 2

Runner = Callable[[Coroutine[Any, Any, None]], None]  # runs a coroutine to its end, as `asyncio.run` does


class CachedLogin:
    """Credentials from the identity cache. The session is looked up on first use, and then kept."""

    __slots__ = ("_cache", "_for_links", "_identity", "_session")

    renewable = True

    def __init__(self, cache: "IdentityCache", identity: Identity):
        self._cache, self._identity = cache, identity
        self._session: Session | None = None
        self._for_links: CachedLogin | None = None

    @property
    def may_have_session_policy(self) -> bool:
        """Whether the identity has one."""
        return self._identity._policy is not None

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
            session = self._cache.find(self._identity, now)
        signer = session.signer
        if signer is None or now >= signer.expires:
            signer = await self._cache.refresh(session, is_background=False).result()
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
        if self._for_links is None and self._identity._guards_links:
            self._for_links = CachedLogin(self._cache, LinkIdentity(self._identity))
        return self._for_links

    def discard(self, signer: Signer) -> bool:
        """See `Session.discard`."""
        return self._session is None or self._session.discard(signer, self._cache.runtime.clock.now())

    @property
    def identity(self) -> Identity:
        """Who this signs in as."""
        return self._identity

    def forget(self, run_without_loop: Runner) -> None:
        """Drop this identity's credentials and those of its links, here and in the cache."""
        with contextlib.suppress(InvalidArgument):  # a policy with no room for the guard has signed no link
            self.for_links()
        for login in filter(None, (self, self._for_links)):
            if login._session is not None:
                login._session.forgotten, login._session.signer = True, None
            self._cache.forget(login._identity, run_without_loop)


class StaticLogin:
    """Credentials that the caller supplied. Only the store checks whether they are still valid."""

    __slots__ = ("_signer",)

    renewable = False

    def __init__(self, credentials: Credentials):
        self._signer = Signer(credentials)

    @property
    def identity(self) -> Credentials:
        """Who this signs in as."""
        return self._signer.credentials

    @property
    def may_have_session_policy(self) -> bool:
        """Any temporary credentials may."""
        return self._signer.credentials.session_token is not None

    def current(self, now: float) -> Signer:
        """The credentials."""
        return self._signer

    async def obtain(self, lifetime: float = 0) -> Signer:
        """The credentials."""
        return self._signer

    def for_links(self) -> None:
        """None: temporary credentials cannot be narrowed, and narrowed keys still show their parent."""

    def discard(self, signer: Signer) -> bool:
        """Always false: static credentials cannot be replaced."""
        return False

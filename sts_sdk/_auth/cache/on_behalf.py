"""A service's credentials, used for one of its users. Users with equal policies share a session, and nothing else."""

import re
from dataclasses import replace

from ..._core.signing import Signer
from ...errors import InvalidArgument, TokenExpired, UnusableToken
from ...models import Credentials
from .. import tokens
from ..identities import Identity
from ..policy import PolicyLike, fill_from, needs_subject
from ..tokens import Claims
from .eviction import user_id
from .local import CachedLogin, IdentityCache


class LoginOnBehalf(CachedLogin):
    """Signs as the service, until the user's verified `token` expires. Limits count the user."""

    __slots__ = ("_claims", "_expiry", "token")

    def __init__(self, cache: IdentityCache, identity: Identity, token: str, claims: Claims):
        super().__init__(cache, identity)
        if not (isinstance(subject := claims.get("sub"), str) and subject):
            raise UnusableToken("the token names no user: it has no text in its sub claim")
        self.token, self._claims, self._expiry = token, claims, tokens.expiry(claims)
        self.user = user_id(claims, subject)

    def with_identity(self, identity: Identity) -> "LoginOnBehalf":
        return LoginOnBehalf(self._cache, identity, self.token, self._claims)

    def with_policy(self, policy: PolicyLike) -> "LoginOnBehalf":
        """A login that `policy` confines too. Its placeholders stand for the user."""
        return self.with_identity(self.identity._with_policy(policy, self._fill))

    def _fill(self, policy: str) -> str:
        refuse_variables(policy)
        if needs_subject(filled := fill_from(policy, self._claims)):  # the exchange would put the service's name there
            raise UnusableToken("the token's subject holds {sub} or {iss}, and cannot go into a policy: use segment()")
        return filled

    def current(self, now: float) -> Signer | None:
        return super().current(now) if now < self._expiry else None

    async def obtain(self, lifetime: float = 0) -> Signer:
        if self._cache.runtime.clock.now() >= self._expiry:
            raise TokenExpired("the user's token has expired. Get a new token")
        return await super().obtain(lifetime)

    def in_users_name(self, credentials: Credentials) -> Credentials:
        """A copy with this user's subject and claims."""
        return replace(credentials, subject=self._claims["sub"])._with_claims_of(self.token)


def refuse_variables(policy: str) -> None:
    """The store would fill a variable such as `${jwt:sub}` from the service, and so give all users one home."""
    if found := re.search(r"\$\{[\w.-]+[:/][^}]*\}", policy):
        raise InvalidArgument(f"with via, {found[0]:.80} would stand for the service, and not the user: write {{sub}}")

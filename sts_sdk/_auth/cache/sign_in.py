"""Signing in, as one sequence for every identity: resolve its proof, verify it, ask the shared cache, exchange."""

import contextlib
import copy
from collections import OrderedDict
from functools import partial
from hashlib import sha256

from ..._base.steady import monotonic
from ..._core.retry import Attempts
from ..._core.service import StsService
from ..._core.signing import Login
from ...errors import Error, ExchangeUnavailable, InvalidArgument, TokenRejected
from ...models import Credentials, _Claims
from .. import tokens
from ..context import Context
from ..exchange import Exchange
from ..external import ExternalCredentials
from ..identities import Identity
from ..oidc.verifier import MAX_AGE_SECONDS, OidcVerifier
from ..placeholders import refuse_shared_homes
from .eviction import Sessions, user_id
from .fleet import SharedCache, Sharing
from .session import Session

REJECTED_SECONDS = 3
MAX_REJECTED = 4096
MAX_WAITING_BYTES = 24 << 20
_LARGE_TOKEN = 8 << 10  # such tokens get only half of the bytes, so that a flood of them leaves room for usual ones


class CredentialSource:
    """Gets new credentials. It keeps none, but briefly remembers rejected tokens so as not to send them again."""

    def __init__(self, sts: StsService, verifier: OidcVerifier | None, shared_cache: SharedCache | None):
        self.sts = sts
        self.context = Context(sts)
        self.verifier, self.shared_cache = verifier, shared_cache
        self.sharing = None if shared_cache is None else Sharing(shared_cache, sts, self.context)
        self._rejected: OrderedDict[tuple[bytes, str], tuple[float, TokenRejected]] = OrderedDict()
        self._verified_until = Sessions[float](sts.runtime.config.max_identities)

    async def verify(self, token: str) -> tokens.Claims:
        """A user's claims. A token is checked again as often as the keys are fetched, in case its key is withdrawn."""
        if self.verifier is None:
            raise InvalidArgument("verify needs a verifier: pass Client(verifier=OidcVerifier(issuer, audience))")
        token = tokens.clean(token, "token")
        key, claims, now = sha256(token.encode()).digest(), tokens.claims(token), self.context.now()
        if now >= (self._verified_until.use(key) or 0):
            await self.verifier._verify(token, summary := tokens.Summary.of(token), self.context)
            until = min(summary.expiry, now + MAX_AGE_SECONDS)
            self._verified_until.put(key, until, user_id(claims, claims.get("sub")), 0)
        return _Claims(claims)

    def check(self, identity: Identity | Credentials | None) -> None:
        """Refuse an identity whose policy would give the users of two of the verifier's issuers one home."""
        if self.verifier is not None and self.verifier._has_several_issuers and isinstance(identity, Identity):
            refuse_shared_homes(identity._policy or "")
            self.check(identity._signed_by)

    async def sign_in(self, session: Session, signed_by: Login | None, attempts: Attempts) -> Credentials:
        """New credentials for a session. `signed_by` signs the exchange, if its action needs that."""
        self.check(identity := session.identity)
        if isinstance(identity, ExternalCredentials):
            return await identity._fetch(self.context)
        parameters = await identity._resolve(self.context)
        state, size = self.sts.runtime.loop_state(), sum(map(len, filter(None, parameters.values())))
        limit = MAX_WAITING_BYTES // 2 if size > _LARGE_TOKEN else MAX_WAITING_BYTES
        if state.sign_in_bytes + size > limit and not attempts.is_urgent:
            raise ExchangeUnavailable(
                f"the tokens that wait for STS have reached the limit of {limit:,} bytes. Try later"
            )
        state.sign_in_bytes += size
        try:
            token = identity._jwt_in(parameters)
            is_trusted = identity._is_service or (identity._is_fixed and session.was_accepted)
            if token and self.verifier is not None and not is_trusted:
                await self.verifier._verify(token, identity._summary_of(token), self.context)
            exchange = Exchange(self.sts, identity, parameters)
            run = partial(self._exchange, identity, exchange, signed_by, attempts)
            if self.sharing is None or not identity._is_shareable:
                credentials = await run()
            else:
                # A hit counts as a valid login, so only STS may answer for a token that has expired.
                until = min(session.proves_until, identity._summary_of(token).expiry)
                is_live = self.context.now() < until
                digest = _digest(identity, exchange)
                credentials = await (self.sharing.credentials(session, digest, until, run) if is_live else run())
        finally:
            state.sign_in_bytes -= size
        return credentials._with_claims_of(token)

    async def remove_shared(self, identity: Identity, known_digests: list[str]) -> None:
        """Remove an identity's entries from the shared cache. Another worker may have made them."""
        assert self.sharing is not None
        if identity._is_fixed and not known_digests:
            with contextlib.suppress(Error):
                known_digests = [_digest(identity, Exchange(self.sts, identity, await identity._resolve(self.context)))]
        for digest in known_digests:
            await self.sharing.remove(digest)

    async def _exchange(
        self, identity: Identity, exchange: Exchange, signed_by: Login | None, attempts: Attempts
    ) -> Credentials:
        # Keyed by what is sent, so that a new token from the same file or callable is tried at once.
        sent = (identity._key, exchange.digest)
        if (rejected := self._rejected.get(sent)) and monotonic() < rejected[0]:
            raise copy.copy(rejected[1])
        self.sts.runtime.telemetry.exchanges += 1
        try:
            return await exchange.run(signed_by, attempts)
        except TokenRejected as error:
            self._rejected[sent] = (monotonic() + REJECTED_SECONDS, copy.copy(error))
            if len(self._rejected) > MAX_REJECTED:
                self._rejected.popitem(last=False)
            raise


def _digest(identity: Identity, exchange: Exchange) -> str:
    """Stands for all that an exchange sends: its form, and the keys that sign it."""
    return exchange.digest if identity._signed_by is None else exchange.digest + identity._key.hex()

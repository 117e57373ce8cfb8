"""When one identity's credentials are due for refresh. Holds state only: no task, timer or I/O."""

import math
import random
from dataclasses import dataclass
from zlib import crc32

from ..._base.semaphore import User
from ..._base.steady import monotonic
from ..._core.signing import Signer
from ...models import Credentials
from ..identities import Identity

_MAX_BACKOFF = 30
_DISCARD_PAUSE = 5
_SHORTEST_PAUSE = 0.25


@dataclass(slots=True, eq=False, repr=False)
class Session:
    """One identity's credentials. Times are the store's, except `_discarded_at`."""

    identity: Identity
    proves_until: float
    user: User = None  # whose share of the cache it takes, if not the identity's own
    signer: Signer | None = None
    forgotten: bool = False
    refresh_at: float = 0
    early_refresh_at: float = -math.inf
    _lifetime: float = 0
    _discarded_at: float = -math.inf
    _failures: int = 0
    # For the shared cache
    rejected_key: str | None = None  # the access key not to read back
    shared_at: float = -math.inf  # when the last entry seen was made
    shared_digest: str | None = None  # of that entry's exchange
    issued_at: float | None = None  # of the shared credentials that `granted` is about to get

    @property
    def was_accepted(self) -> bool:
        """Whether STS has ever given this identity credentials."""
        return self._lifetime > 0

    def granted(self, credentials: Credentials, now: float) -> Signer:
        """Store new credentials, and schedule the refresh from their actual expiry."""
        signer = Signer(credentials)
        self._failures = 0
        issued_at, self.issued_at = self.issued_at, None
        is_same_user = self.signer is not None and self.signer.credentials.subject == credentials.subject
        if self.signer is not None and is_same_user and signer.expires <= self.signer.expires:
            was_just_issued = now < self.signer.expires - self._lifetime + 2  # stores count in whole seconds
            if self.identity._is_fixed and not was_just_issued:
                self.refresh_at = math.inf  # the token limits the expiry, and it cannot change
            else:  # a file or callable may have a newer token soon
                self.refresh_at = max(self.refresh_at, now + self._pause(now))
            return self.signer
        if issued_at is None:
            issued_at, fraction = now, random.uniform(0.70, 0.85)
        else:  # all workers pick the same moment, so that their links change together
            fraction = 0.70 + 0.15 * crc32(credentials.access_key.encode()) / 2**32
        self._lifetime = signer.expires - issued_at
        self.refresh_at = issued_at + self._lifetime * fraction
        self.signer = signer
        return signer

    def failed(self, now: float, is_permanent: bool) -> None:
        """Record a failed refresh: keep the current credentials, and back off."""
        delay = min(2 ** min(self._failures, 8), _MAX_BACKOFF, self._lifetime / 10) * random.uniform(0.5, 1)
        self._failures += 1
        self.refresh_at = math.inf if is_permanent else max(self.refresh_at, now + delay)

    def discard(self, signer: Signer, now: float) -> bool:
        """Drop credentials that the store rejected, unless they just replaced rejected ones and never worked."""
        if self.signer is signer:
            just_replaced = monotonic() < self._discarded_at + _DISCARD_PAUSE
            if just_replaced and not signer.worked and signer.is_surely_valid(now):
                return False
            self.signer, self._discarded_at = None, monotonic()
            self.rejected_key = signer.credentials.access_key
        return True

    def falls_short(self, signer: Signer, lifetime: float, now: float) -> bool:
        """Whether `signer` expires well within `lifetime` seconds, and a refresh might give a later expiry."""
        ends_with_token = self.identity._duration is None and signer.expires == self.proves_until
        # With the same proof and no duration, the store would grant the same lifetime again.
        longest = self.identity._duration or (self._lifetime if self.identity._is_fixed else math.inf)
        wanted = min(lifetime, longest)
        return signer.expires - now < 0.9 * wanted and not ends_with_token and self.refresh_at != math.inf

    def has_older_shared(self, now: float) -> bool:
        """Whether the credentials came from the shared cache, and were issued some time before `now`."""
        return bool(self.shared_digest and self.signer and self.signer.expires - self._lifetime < now - 2)

    def may_refresh_early(self, now: float) -> bool:
        """Whether to refresh early for a presigned link, which many calls may ask for."""
        return now >= self.early_refresh_at + self._pause(now) and not self._failures

    def _pause(self, now: float) -> float:
        """Between refreshes that bring nothing: a tenth of the lifetime, and less as the expiry comes closer."""
        left = self.signer.expires - now if self.signer else 0
        return min(self._lifetime / 10, max(left / 4, _SHORTEST_PAUSE))

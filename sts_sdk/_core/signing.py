"""One set of credentials with its signing key, and the `Login` that gives requests one."""

import json
import math
from base64 import b64encode
from datetime import datetime
from typing import Protocol

from .._base.semaphore import User
from .._base.sigv4 import ALGORITHM, SigningKey, sign_headers, timestamp
from ..models import Credentials


class Signer:
    """Signs with one set of credentials. `now` is the store's time; `path` and `query` are already encoded."""

    __slots__ = ("_key", "credentials", "expires", "worked")

    def __init__(self, credentials: Credentials):
        self.credentials = credentials
        self.expires = credentials.expires_at.timestamp() if credentials.expires_at else math.inf
        self.worked = False  # whether the store has ever accepted them
        self._key: SigningKey | None = None

    def is_surely_valid(self, now: float) -> bool:
        """Whether a refusal at `now` cannot be due to expiry. Stores count in whole seconds."""
        return now < self.expires - 1

    def sign_headers(
        self, now: float, region: str, service: str, method: str, path: str, query: str, headers: dict[str, str]
    ) -> None:
        """Sign all of `headers`, which include `host` and `x-amz-content-sha256`, and add the signature to them."""
        stamp = timestamp(int(now))
        key = self.key_for(stamp, region, service)
        sign_headers(key, stamp, method, path, query, headers, headers["x-amz-content-sha256"])

    def sign_form(self, now: int, region: str, conditions: list[object], expires_at: datetime) -> dict[str, str]:
        """The fields that authorise a POST form under `conditions`."""
        stamp = timestamp(now)
        key = self.key_for(stamp, region, "s3")
        fields = {"x-amz-algorithm": ALGORITHM, "x-amz-credential": key.credential, "x-amz-date": stamp}
        if key.token:
            fields["x-amz-security-token"] = key.token
        conditions = [*conditions, *[{name: value} for name, value in fields.items()]]
        policy = {"expiration": f"{expires_at:%Y-%m-%dT%H:%M:%S.000Z}", "conditions": conditions}
        encoded = b64encode(json.dumps(policy).encode()).decode()
        return fields | {"policy": encoded, "x-amz-signature": key.sign(encoded)}

    def key_for(self, stamp: str, region: str, service: str) -> SigningKey:
        """The SigV4 signing key, cached until the day, region or service changes."""
        key = self._key
        if key is None or key.day != stamp[:8] or key.region != region or key.service != service:
            key = self._key = SigningKey(self.credentials, stamp[:8], region, service)
        return key


class Login(Protocol):
    """A credential provider for `send`."""

    renewable: bool

    @property
    def user(self) -> User:
        """Whose limits its calls count against, if the credentials are a service's that signs for them."""

    @property
    def may_have_session_policy(self) -> bool:
        """False if the credentials surely have all the rights of their role or user."""

    def current(self, now: float) -> Signer | None:
        """Credentials that are valid `now`, if there are any. Never waits."""

    async def obtain(self, lifetime: float = 0) -> Signer:
        """Valid credentials; new ones, if that may make them last `lifetime` seconds."""

    def for_links(self) -> "Login | None":
        """The same identity with the session policy for links, or `None` if no policy can make it safe to show."""

    def require_exact_case(self, signer: Signer, method: str, bucket: str, path: str, query: str) -> None:
        """Deny a request that the session policy allows only to a store that ignores case."""

    def discard(self, signer: Signer) -> bool:
        """Drop credentials that the store has rejected. True if new ones are worth a try."""

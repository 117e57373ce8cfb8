"""The values that calls take and return."""

import json
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from .errors import InvalidArgument


class _Claims(Mapping[str, Any]):
    def __init__(self, claims: dict[str, Any]):
        self._claims = dict(claims)

    def __getitem__(self, name: str) -> Any:
        return self._claims[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._claims)

    def __len__(self) -> int:
        return len(self._claims)

    def __repr__(self) -> str:
        return f"<{len(self)} claims>"


class _WithClaims:
    """Keeps the claims out of the dataclass's fields, and so out of its repr, `asdict` and pickles."""

    __slots__ = ("_payload", "_user")


@dataclass(frozen=True, slots=True)
class Credentials(_WithClaims):
    """Keys that sign requests. As a client's identity, they are used as they are and never refreshed.

    Attributes:
        access_key: The access key id.
        secret_key: The secret key.
        session_token: Set for temporary credentials.
        expires_at: When temporary credentials end, as an aware `datetime`.
        subject: The user whom the store accepted in the exchange.

    Raises:
        InvalidArgument: If a key is empty or has a control character, or `expires_at` has no time zone.
    """

    access_key: str
    secret_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)
    expires_at: datetime | None = None
    subject: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "access_key", _key_text("access_key", self.access_key))
        object.__setattr__(self, "secret_key", _key_text("secret_key", self.secret_key))
        token = self.session_token
        object.__setattr__(self, "session_token", _key_text("session_token", token) if token else None)
        if self.expires_at is not None:
            if not isinstance(self.expires_at, datetime) or self.expires_at.tzinfo is None:
                raise InvalidArgument("expires_at must be a datetime with a time zone")
            object.__setattr__(self, "expires_at", self.expires_at.astimezone(UTC))

    @property
    def claims(self) -> Mapping[str, Any]:
        """The claims of the token that the store accepted, read-only. Empty if no JWT was exchanged."""
        try:  # parsed on each use: a parsed copy for every cached user would take several times the memory
            return _Claims(json.loads(urlsafe_b64decode(getattr(self, "_payload", "") + "==")))
        except (ValueError, TypeError, RecursionError):
            return _Claims({})

    def _with_claims_of(self, token: str) -> "Credentials":
        object.__setattr__(self, "_payload", token.partition(".")[2].partition(".")[0])
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `credential_process` and the mobile AWS SDKs take. It holds the secrets."""
        result = {"Version": 1, "AccessKeyId": self.access_key, "SecretAccessKey": self.secret_key}
        if self.session_token:
            result["SessionToken"] = self.session_token
        if self.expires_at:
            result["Expiration"] = f"{self.expires_at:%Y-%m-%dT%H:%M:%SZ}"
        return result

    def to_env(self) -> dict[str, str]:
        """Return the standard `AWS_*` environment variables. They hold the secrets."""
        names = {
            "AccessKeyId": "AWS_ACCESS_KEY_ID",
            "SecretAccessKey": "AWS_SECRET_ACCESS_KEY",
            "SessionToken": "AWS_SESSION_TOKEN",
            "Expiration": "AWS_CREDENTIAL_EXPIRATION",
        }
        return {names[name]: value for name, value in self.to_dict().items() if name in names}


def _key_text(name: str, value: str) -> str:
    if not isinstance(value, str) or not (value := value.strip()):
        raise InvalidArgument(f"{name} must be text that is not empty")
    if not value.isprintable():
        raise InvalidArgument(f"{name} holds a line break or another control character")
    return value


@dataclass(frozen=True, slots=True)
class BucketInfo:
    """One entry of `list_buckets`.

    Attributes:
        name: The bucket's name.
        created_at: When it was created, if the store says.
    """

    name: str
    created_at: datetime | None


@dataclass(slots=True)
class WriteResult:
    """The result of a write.

    Attributes:
        key: The object's key.
        etag: Its ETag, without quotes, as `if_match` takes it.
        version_id: The new version, in a bucket with versioning.
    """

    key: str
    etag: str
    version_id: str | None = None


@dataclass(frozen=True, slots=True)
class Stats:
    """A snapshot of a client and all its views. The last four fields count since it was built.

    Attributes:
        connections_in_use: Requests that hold a connection.
        connections_idle: Open connections that wait to be reused.
        requests_waiting: Requests in the queue for a connection.
        exchanges_in_flight: Sign-ins in progress.
        identities: Entries in the cache of credentials.
        nodes_down: The URLs of the nodes that have failed, and not worked since.
        requests: Attempts made, including retries and those that got no reply.
        retries: Attempts after a call's first.
        exchanges: Exchanges at STS.
        cache_hits: Identities that were found in the cache.
    """

    connections_in_use: int
    connections_idle: int
    requests_waiting: int
    exchanges_in_flight: int
    identities: int
    nodes_down: tuple[str, ...]
    requests: int
    retries: int
    exchanges: int
    cache_hits: int


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_event` receives.

    Attributes:
        kind: Such as `"request"`, `"retry"` or `"exchange"`.
        details: Values by name, which depend on the kind.
    """

    kind: str
    details: Mapping[str, Any] = field(hash=False)

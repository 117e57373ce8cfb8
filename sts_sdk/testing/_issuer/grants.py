"""The issuer's OAuth grants and opaque tokens. No I/O: handlers take a form, and return a status and a JSON body."""

import base64
import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_plus

from sts_sdk.errors import InvalidArgument

from .jwts import CLIENT_ID, TokenSigner

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_DEVICE_LIFETIME = 600
_LIMIT = 10_000

Reply = tuple[int, dict[str, Any]]
_T = TypeVar("_T")


class User(NamedTuple):
    """Whom a token is for."""

    subject: str
    claims: Mapping[str, Any]


@dataclass
class _Device:
    user_code: str
    deadline: float
    decided: bool = False
    user: User | None = None


class Grants:
    """Remembers the newest 10,000 each of refresh tokens, device codes and custom tokens."""

    def __init__(self, signer: TokenSigner) -> None:
        self.client_secret = secrets.token_urlsafe(24)
        self._signer = signer
        self._lock = threading.RLock()
        self.refresh_tokens: dict[str, User] = {}
        self.custom_tokens: dict[str, User] = {}
        self._devices: dict[str, _Device] = {}

    def identify(self, token: str) -> Reply:
        """Handle a request from MinIO's identity plugin."""
        if (user := self.custom_tokens.get(token)) is None:
            return 403, {"reason": "the sandbox did not issue this token"}
        return 200, {"user": user.subject, "maxValiditySeconds": 43_200, "claims": user.claims}

    def authorize_device(self, form: Mapping[str, str], authorization: str, verification_uri: str) -> Reply:
        """Handle a request to the device authorization endpoint."""
        if not self._authenticates(form, authorization, needs_secret=False):
            return _oauth_error("invalid_client")
        user_code = "-".join("".join(secrets.choice("BCDFGHJKLMNPQRSTVWXZ") for _ in range(4)) for _ in "12")
        device = _Device(user_code, time.monotonic() + _DEVICE_LIFETIME)
        return 200, {
            "device_code": self.issue(self._devices, device),
            "user_code": user_code,
            "verification_uri": verification_uri,
            "verification_uri_complete": f"{verification_uri}?user_code={user_code}",
            "expires_in": _DEVICE_LIFETIME,
            "interval": 1,
        }

    def decide_device(self, user_code: str, user: User | None) -> None:
        """Approve a sign-in as `user`, or deny it with None."""
        with self._lock:
            for device in self._devices.values():
                if device.user_code == user_code and not device.decided:
                    device.decided, device.user = True, user
                    return
        raise InvalidArgument("No device sign-in is waiting on that user code. Start one, and pass its code.")

    def grant(self, form: Mapping[str, str], authorization: str, ttl: float | timedelta) -> Reply:
        """Handle a request to the token endpoint."""
        kind = form.get("grant_type")
        if not self._authenticates(form, authorization, needs_secret=kind == "client_credentials"):
            return _oauth_error("invalid_client")
        if kind == "client_credentials":
            return 200, self._access_token(User(CLIENT_ID, {}), ttl)
        with self._lock:
            if kind == "refresh_token":
                user = self.refresh_tokens.pop(form.get("refresh_token", ""), None)
                return _oauth_error("invalid_grant") if user is None else self._sign_in(user, ttl)
            if kind == DEVICE_GRANT:
                return self._poll_device(form.get("device_code", ""), ttl)
        return _oauth_error("unsupported_grant_type")

    def _poll_device(self, code: str, ttl: float | timedelta) -> Reply:
        if (device := self._devices.get(code)) is None:
            return _oauth_error("invalid_grant")
        if time.monotonic() > device.deadline:
            return _oauth_error("expired_token")
        if not device.decided:
            return _oauth_error("authorization_pending")
        del self._devices[code]
        return _oauth_error("access_denied") if device.user is None else self._sign_in(device.user, ttl)

    def _access_token(self, user: User, ttl: float | timedelta) -> dict[str, Any]:
        return {
            "token_type": "Bearer",
            "access_token": self._signer.sign(user.subject, ttl, {"token_use": "access", **user.claims}),
            "expires_in": int(ttl.total_seconds() if isinstance(ttl, timedelta) else ttl),
        }

    def _sign_in(self, user: User, ttl: float | timedelta) -> Reply:
        return 200, {
            **self._access_token(user, ttl),
            "id_token": self._signer.sign(user.subject, ttl, {"token_use": "id", **user.claims}),
            "refresh_token": self.issue(self.refresh_tokens, user),
        }

    def _authenticates(self, form: Mapping[str, str], authorization: str, *, needs_secret: bool) -> bool:
        client_id, secret = form.get("client_id"), form.get("client_secret")
        scheme, _, encoded = authorization.partition(" ")
        if scheme.lower() == "basic":
            try:
                client_id, secret = map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1))
            except ValueError:
                return False
        if client_id != CLIENT_ID:
            return False
        if secret is None:
            return not needs_secret
        return secrets.compare_digest(secret.encode(), self.client_secret.encode())

    def issue(self, table: dict[str, _T], value: _T) -> str:
        """A new token, under which `table` remembers `value`."""
        token = secrets.token_urlsafe(24)
        with self._lock:
            table[token] = value
            if len(table) > _LIMIT:
                del table[next(iter(table))]
        return token


def _oauth_error(error: str) -> Reply:
    return 401 if error == "invalid_client" else 400, {"error": error}

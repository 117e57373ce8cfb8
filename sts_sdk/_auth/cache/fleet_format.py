"""The stored format of the shared cache. Reading it reveals nothing, and writing to it signs nobody in."""

import hmac
import json
import math
import os
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ..._base.arguments import secret_bytes
from ..._base.extras import needs_extra
from ...models import Credentials

# In the key and in the first byte, so that two releases can share a cache during an upgrade.
FORMAT_VERSION = 1
MAX_VALUE = 128 << 10

_NONCE = 12


class Entry(NamedTuple):
    """Credentials, and what their exchange showed of the store: a worker that only presigns learns it nowhere else."""

    credentials: Credentials
    made_at: float
    dialect: str | None
    region: str

    @property
    def expires(self) -> float:
        """As Unix time."""
        return self.credentials.expires_at.timestamp() if self.credentials.expires_at else 0


class CacheKey:
    """The names of one identity's entry and lock in the cache, and the cipher that binds values to them."""

    def __init__(self, name: str, cipher: Any):
        self.name = f"sts-sdk:{FORMAT_VERSION}:{name}"
        self.lock_name = f"{self.name}:lease"
        self._cipher = cipher

    def seal(self, entry: Entry) -> bytes:
        """The value for `name`."""
        keys = entry.credentials
        texts = [keys.access_key, keys.secret_key, keys.session_token, keys.subject]
        return self._encrypt(self.name, [*texts, entry.expires, *entry[1:]])

    def open(self, value: object) -> Entry | None:
        """`None` for anything but what `seal` made for this key."""
        if (fields := self._decrypt(self.name, value)) is None:
            return None
        access_key, secret_key, token, subject, expires, *rest = fields
        return Entry(
            Credentials(access_key, secret_key, token, datetime.fromtimestamp(expires, UTC), subject=subject), *rest
        )

    def seal_lock(self, until: float) -> bytes:
        """The value for `lock_name`."""
        return self._encrypt(self.lock_name, until)

    def open_lock(self, value: object) -> float:
        """When a lock ends. Junk has ended long ago."""
        return self._decrypt(self.lock_name, value) or -math.inf

    def _encrypt(self, name: str, content: object) -> bytes:
        nonce = os.urandom(_NONCE)
        sealed: bytes = self._cipher.encrypt(nonce, json.dumps(content).encode(), name.encode())
        return bytes([FORMAT_VERSION]) + nonce + sealed

    def _decrypt(self, name: str, value: object) -> Any:
        from cryptography.exceptions import InvalidTag

        if not (isinstance(value, bytes) and _NONCE < len(value) <= MAX_VALUE and value[0] == FORMAT_VERSION):
            return None
        try:
            return json.loads(self._cipher.decrypt(value[1 : 1 + _NONCE], value[1 + _NONCE :], name.encode()))
        except InvalidTag:
            return None


class Secret:
    """Derives each identity's key and cipher from the app's secret, the STS and the digest of its exchange."""

    def __init__(self, secret: str | bytes, sts_origins: list[str]):
        with needs_extra("redis"):
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            from cryptography.hazmat.primitives.hashes import SHA256
            from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        self._cipher = AESGCM
        material = secret_bytes(secret).strip()  # a file's trailing newline must not split a fleet in two
        self._root = HKDF(SHA256(), 32, b"sts-sdk", json.dumps(sts_origins).encode()).derive(material)

    def key_for(self, digest: str) -> CacheKey:
        """`digest` stands for every parameter of the exchange, the token included."""
        derived = hmac.digest(self._root, digest.encode(), "sha512")
        return CacheKey(derived[:32].hex(), self._cipher(derived[32:]))

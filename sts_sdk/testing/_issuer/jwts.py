"""The issuer's signing keys, and the JWTs made with them."""

import base64
import math
import secrets
import threading
import time
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import jwt
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from jwt.algorithms import RSAAlgorithm

from sts_sdk.errors import InvalidArgument

from .._host.clock import real_time

# MinIO needs one client id for role mode and another for claim mode. Tokens list both in `aud`, to work in either.
CLIENT_ID = "sts-sandbox"
CLAIM_CLIENT_ID = "sts-sandbox-claims"


class _KeyPair(NamedTuple):
    kid: str
    private: rsa.RSAPrivateKey
    certificate: x509.Certificate  # Ceph reads a key only from its certificate.


class TokenSigner:
    """Signs with the newest key, and publishes that one and the one before."""

    def __init__(self, issuer_url: str) -> None:
        self._issuer_url = issuer_url
        self._keys: list[_KeyPair] = []
        self.has_store = False  # whose clock no test can freeze
        self._lock = threading.Lock()

    @property
    def keys(self) -> list[_KeyPair]:
        """The published keys, newest first. The first is made on first use."""
        with self._lock:
            self._keys = self._keys or [new_key()]
            return self._keys

    @keys.setter
    def keys(self, keys: list[_KeyPair]) -> None:
        self._keys = keys

    @property
    def thumbprint(self) -> str:
        """The SHA-1 of the newest key's certificate."""
        return self.keys[0].certificate.fingerprint(hashes.SHA1()).hex()

    def jwks(self) -> dict[str, Any]:
        keys = []
        for kid, key, certificate in self.keys:
            chain = [base64.b64encode(certificate.public_bytes(Encoding.DER)).decode()]
            numbers = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
            keys.append({**numbers, "kid": kid, "alg": "RS256", "x5c": chain})
        return {"keys": keys}

    def sign(self, subject: str, ttl: float | timedelta, claims: Mapping[str, Any], *, forged: bool = False) -> str:
        """A JWT in which `claims` override the defaults, and a claim of None is left out."""
        seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        if not isinstance(seconds, int | float) or not math.isfinite(seconds):
            raise InvalidArgument(f"ttl must be a finite number of seconds or a timedelta, not {ttl!r}.")
        # A token is good, or has expired, both for the code under test and for the store.
        clocks = (time.time(), real_time() if self.has_store else time.time())
        payload = {
            "iss": self._issuer_url,
            "sub": subject,
            "aud": [CLIENT_ID, CLAIM_CLIENT_ID],
            "iat": int(min(clocks) + min(seconds, 0)),
            "exp": int((max if seconds > 0 else min)(clocks) + seconds),
            "jti": secrets.token_urlsafe(12),
            **claims,
        }
        kid, key, _ = self.keys[0]
        given = {name: value for name, value in payload.items() if value is not None}
        return jwt.encode(given, self._unpublished_key if forged else key, "RS256", {"kid": kid})

    @cached_property
    def _unpublished_key(self) -> rsa.RSAPrivateKey:
        return new_key().private


def checked_claims(claims: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of a `claims` argument."""
    if claims is not None and not (isinstance(claims, Mapping) and all(isinstance(name, str) for name in claims)):
        raise InvalidArgument("claims must be a dict of names and values, such as {'groups': ['staff']}.")
    return dict(claims or {})


def new_key() -> _KeyPair:
    """An RSA key with a self-signed certificate, which is what a new authority has."""
    made = trustme.CA(organization_name="sts_sdk sandbox issuer", key_type=trustme.KeyType.RSA)
    # Validation takes as long as making the key did.
    key = load_pem_private_key(made.private_key_pem.bytes(), None, unsafe_skip_rsa_key_validation=True)
    assert isinstance(key, rsa.RSAPrivateKey)
    return _KeyPair(secrets.token_hex(8), key, x509.load_pem_x509_certificate(made.cert_pem.bytes()))

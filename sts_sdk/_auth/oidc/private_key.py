"""`private_key_jwt`: the client signs a short-lived assertion with its own key (RFC 7523, section 2.2)."""

import contextlib
import hashlib
import os
import time
from base64 import urlsafe_b64encode
from typing import Any

from ..._base.arguments import choice, nonempty
from ..._base.extras import needs_extra
from ...errors import ExchangeMisconfigured, InvalidArgument
from ..context import Context
from .client_auth import AuthFields, ClientAuth, assertion_fields

Pem = str | bytes | os.PathLike[str]
"""A key or certificate in PEM: text, bytes, or a `Path` that is read at each use."""

_MAX_PEM = 1 << 20
_LIFETIME_SECONDS = 120
_BACKDATE_SECONDS = 5  # a provider whose clock is a little behind would refuse an assertion from its future
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class PrivateKeyJwt(ClientAuth):
    """Files are read for each assertion, so a rotated key is followed."""

    def __init__(self, key: Pem, key_id: str | None, algorithm: str | None, certificate: Pem | None):
        with needs_extra("jwt"):
            import cryptography  # noqa: F401
            import jwt  # noqa: F401
        self._key = _accept(key, "private_key", b"PRIVATE KEY-----")
        self._certificate = None if certificate is None else _accept(certificate, "certificate", b"CERTIFICATE-----")
        self._key_id = None if key_id is None else nonempty(key_id, "key_id")
        known = (*_RSA, *_BY_CURVE.values(), "EdDSA")
        self._algorithm = None if algorithm is None else choice(algorithm, "algorithm", *known)
        self._loaded: tuple[bytes, Any] | None = None  # checking an RSA key takes far longer than signing

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def styles(self, metadata: dict[str, Any]) -> list[str]:
        """The field of discovery that is the audience. Entra and Okta want the first, and Auth0 the second."""
        return ["token_endpoint", "issuer"]

    async def fields(self, context: Context, client_id: str, metadata: dict[str, Any], style: str) -> AuthFields:
        """A new assertion, signed on a thread."""
        signed = await context.call_user("signing with private_key", self._sign, client_id, metadata[style])
        return assertion_fields(str(signed), client_id)

    def _sign(self, client_id: str, audience: str) -> str:
        import jwt

        pem, loaded = _read(self._key, "private_key"), self._loaded
        if loaded is None or loaded[0] != pem:
            self._loaded = loaded = pem, _load_key(pem)
        key = loaded[1]
        headers = {"kid": self._key_id} if self._key_id else {}
        if self._certificate is not None:
            headers |= _thumbprints(_read(self._certificate, "certificate"), key)
        now = int(time.time())
        import uuid  # slow to import

        claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": str(uuid.uuid4())}
        times = {"iat": now - _BACKDATE_SECONDS, "nbf": now - _BACKDATE_SECONDS, "exp": now + _LIFETIME_SECONDS}
        return jwt.encode({**claims, **times}, key, self._algorithm_for(key), headers)

    def _algorithm_for(self, key: object) -> str:
        from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

        if isinstance(key, rsa.RSAPrivateKey):
            fitting = ["PS256" if self._certificate else "RS256", *_RSA]  # Entra documents PS256 for certificates
        elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _BY_CURVE:
            fitting = [_BY_CURVE[key.curve.name]]
        elif isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey):
            fitting = ["EdDSA"]
        else:
            raise ExchangeMisconfigured("private_key cannot sign a JWT: use an RSA, P-256, P-384, P-521 or EdDSA key")
        if self._algorithm not in (None, *fitting):
            raise ExchangeMisconfigured(f"private_key cannot sign with {self._algorithm}: use algorithm={fitting[0]!r}")
        return self._algorithm or fitting[0]


def _accept(pem: Pem, name: str, label: bytes) -> bytes | os.PathLike[str]:
    if isinstance(pem, os.PathLike):
        return pem
    data = pem.encode(errors="replace") if isinstance(pem, str) else pem
    if not isinstance(data, bytes) or label not in data:
        raise InvalidArgument(f"{name} must be PEM, as text or bytes. To name a file, pass a Path")
    return data


def _read(pem: bytes | os.PathLike[str], name: str) -> bytes:
    if isinstance(pem, bytes):
        return pem
    try:
        with open(pem, "rb") as file:
            return file.read(_MAX_PEM)
    except OSError as error:
        reason = error.strerror
    # The path stays out of the error and its context: by mistake, it may be the key itself.
    raise ExchangeMisconfigured(f"cannot read the {name} file: {reason}. Check its path and permissions")


def _load_key(pem: bytes) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        return load_pem_private_key(pem, None)
    raise ExchangeMisconfigured("private_key is not a PEM private key without a passphrase: `openssl pkey` writes one")


def _thumbprints(pem: bytes, key: Any) -> dict[str, str]:
    """The headers that name the key's certificate, which may be anywhere in a chain."""
    from cryptography.hazmat.primitives.serialization import Encoding
    from cryptography.x509 import load_pem_x509_certificates

    with contextlib.suppress(ValueError):
        for certificate in load_pem_x509_certificates(pem):
            if certificate.public_key() == key.public_key():
                der = certificate.public_bytes(Encoding.DER)
                digests = {"x5t": hashlib.sha1(der, usedforsecurity=False), "x5t#S256": hashlib.sha256(der)}
                return {name: base64url(digest.digest()) for name, digest in digests.items()}
    raise ExchangeMisconfigured("certificate is not a PEM certificate of private_key: give the one made for that key")


def base64url(data: bytes) -> str:
    """Base64 as JWTs and PKCE write it."""
    return urlsafe_b64encode(data).decode().rstrip("=")

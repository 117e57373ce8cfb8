"""Checks an OIDC token locally, so that a forged one costs no request."""

import asyncio
import contextlib
import math
import re
import time
from base64 import b64decode, urlsafe_b64decode
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..._base.arguments import nonempty
from ..._base.extras import needs_extra
from ..._core.fetches import Fetch
from ...errors import Error, ExchangeUnavailable, InvalidArgument, TokenExpired, TokenRejected
from .. import tokens
from ..context import Context
from .provider import fetch, full_url, issuer_url, key_urls

T = TypeVar("T")

MAX_AGE_SECONDS = 300  # so that a key which the provider has withdrawn stops working
REFETCH_SECONDS = 5
_RETRY_SECONDS = 1  # while there is no key at all
_FETCH_WAIT = 2  # while there are some
_CAUSES = ("age", "unknown key", "wrong signature")  # of a fetch. Each has its own rate, so none holds up another
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
# A provider signs more than sign-ins with its keys: logout+jwt, secevent+jwt and so on (RFC 8725, 3.11).
_OTHER_TYPE = re.compile(r"(?!(application/)?(at|id|id[_-]token)\+jwt$).*\+(sd-)?jwt", re.IGNORECASE)
_EARLY_SECONDS = 10  # a provider's clock may be a little ahead


class Key(NamedTuple):
    """One public key, and the algorithm that it is for, if the provider says."""

    id: object
    algorithm: str | None
    public_key: Any


class SigningKeys:
    """The keys of one issuer. Those that are known keep working while the provider is down."""

    def __init__(self, issuer: str, discovery_url: str | None):
        self._issuer, self._discovery_url = issuer, discovery_url
        self._url: str | None = None
        self._keys: list[Key] = []
        self._failure = ""  # of the last fetch
        self._fetched_at = -math.inf
        self._next_fetch_at = dict.fromkeys(_CAUSES, -math.inf)

    def lists(self, key_id: object) -> bool:
        return any(key.id == key_id for key in self._keys)

    async def has_signer(self, key_id: object, is_signer: Callable[[Key], bool], context: Context) -> bool:
        """Whether a key signed the token with this `kid`. Raises if none did, and the list may be out of date."""
        age = time.monotonic() - self._fetched_at
        tried = self._keys if age < 2 * MAX_AGE_SECONDS or self._failure else None  # after a quiet spell, fetch first
        if tried and await self._try_keys(key_id, is_signer):
            if age >= MAX_AGE_SECONDS:
                self._start_fetch("age", context)
            return True
        cause = "age" if not tried else "wrong signature" if self.lists(key_id) else "unknown key"
        if running := self._start_fetch(cause, context):
            await context.wait(lambda: asyncio.wait([running.task], timeout=_FETCH_WAIT if self._keys else None))
            if not running.task.done():
                self._failure = f"they did not arrive within {_FETCH_WAIT} s"
        if self._keys is not tried and await self._try_keys(key_id, is_signer):
            return True
        if self._failure or not self._keys:
            raise ExchangeUnavailable(f"a token of {self._issuer} cannot be verified without its keys: {self._failure}")
        return False

    async def _try_keys(self, key_id: object, is_signer: Callable[[Key], bool]) -> bool:
        """A `kid` is only a hint: it may be missing on either side, or belong to several keys."""
        is_hint = key_id is not None and self.lists(key_id)
        for key in [key for key in self._keys if not is_hint or key.id in (key_id, None)]:
            if is_signer(key):
                return True
            await asyncio.sleep(0)  # the list may be long
        return False

    def _start_fetch(self, cause: str, context: Context) -> Fetch[None] | None:
        if time.monotonic() < self._next_fetch_at[cause]:
            return context.fetches().get(self)
        return context.fetches().start(self, partial(self._fetch, cause, context))

    async def _fetch(self, cause: str, context: Context) -> None:
        had_keys = bool(self._keys)
        try:
            self._keys = _usable(await self._download(context))  # even if that withdraws them all
            if not self._keys:
                raise ExchangeUnavailable(f"{self._url} lists no public key for signatures")
        except Error as error:
            self._url, self._failure = None, str(error)
            pause = REFETCH_SECONDS if self._keys else _RETRY_SECONDS
            self._next_fetch_at = dict.fromkeys(_CAUSES, time.monotonic() + pause)
            context.emit("keys_failed", issuer=self._issuer, error=error)
        else:
            self._fetched_at, self._failure = time.monotonic(), ""
            self._next_fetch_at[cause] = time.monotonic() + REFETCH_SECONDS * had_keys

    async def _download(self, context: Context) -> list[Any]:
        urls = [self._url] if self._url else await key_urls(context, self._issuer, self._discovery_url)
        for url in urls:
            with contextlib.suppress(Error) if url is not urls[-1] else contextlib.nullcontext():
                if isinstance(listed := (await fetch(context, url, "OidcKeys")).get("keys"), list):
                    self._url = url
                    return listed
        raise ExchangeUnavailable(f"{urls[-1]} is not a JSON Web Key Set")


def _usable(listed: list[Any]) -> list[Key]:
    """The public keys for signatures. Whatever else is listed, or cannot be read, is passed over (RFC 7517, 5)."""
    from cryptography import exceptions, x509
    from jwt import PyJWTError, algorithms

    kinds: Any = {"RSA": algorithms.RSAAlgorithm, "EC": algorithms.ECAlgorithm, "OKP": algorithms.OKPAlgorithm}
    unreadable = (PyJWTError, exceptions.UnsupportedAlgorithm, x509.InvalidVersion)
    keys = []
    for fields in listed:
        with contextlib.suppress(*unreadable, ValueError, TypeError, LookupError, AttributeError):
            uses = fields.get("key_ops") or ["verify"]
            if fields.get("use") not in (None, "sig") or not {"sign", "verify"} & set(uses) or fields.get("d"):
                continue
            if fields.get("n") or fields.get("x"):
                public_key = kinds[fields["kty"]].from_jwk({k: v for k, v in fields.items() if v is not None})
            else:
                public_key = x509.load_der_x509_certificate(b64decode(fields["x5c"][0])).public_key()
            algorithm = "EdDSA" if fields.get("alg") in ("Ed25519", "Ed448") else fields.get("alg")
            keys.append(Key(fields.get("kid"), algorithm, public_key))
    return keys


class OidcVerifier:
    """Checks a token's signature, issuer, audience and time before any request to STS or the shared cache.

    Pass it as `Client(verifier=)`. It needs the `jwt` extra, and takes asymmetric algorithms only. The store still
    checks the token too. A bad token raises `TokenRejected`, and so does a logout token. `ExchangeUnavailable` means
    that no known key signed the token, and its issuer's keys cannot be fetched now.

    Args:
        issuer: The provider's issuer URL, or several. No other is ever contacted.
        audience: The client id that a token's `aud` must name, or several of which it must name one.
        discovery_url: The whole URL of the discovery document, if it is not under the issuer, as with Azure AD B2C or
            an internal host name. With several issuers, a dict by issuer, for those that need one.
    """

    def __init__(
        self,
        issuer: str | Sequence[str],
        audience: str | Sequence[str],
        *,
        discovery_url: str | Mapping[str, str] | None = None,
    ):
        with needs_extra("jwt"):
            import cryptography  # noqa: F401  (without it, PyJWT has no asymmetric algorithm)
            import jwt

        self._jwt = jwt
        issuers = dict.fromkeys(map(issuer_url, _texts(issuer, "issuer")))
        if not isinstance(discovery_url, Mapping):
            discovery_url = {} if discovery_url is None else dict.fromkeys(issuers, discovery_url)
            if len(discovery_url) > 1:
                raise InvalidArgument("with several issuers, discovery_url must be a dict: {issuer: url}")
        self._discovery_urls = {
            issuer_url(name): full_url(nonempty(url, "discovery_url").rstrip("/"), "discovery_url")
            for name, url in discovery_url.items()
        }
        if not self._discovery_urls.keys() <= issuers.keys():
            raise InvalidArgument(f"each key of discovery_url must be one of the issuers: {', '.join(issuers)}")
        self._keys = {url: SigningKeys(url, self._discovery_urls.get(url)) for url in issuers}
        self._audiences = _texts(audience, "audience")

    def __repr__(self) -> str:
        return f"OidcVerifier({list(self._keys)!r}, {self._audiences!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return partial(OidcVerifier, discovery_url=self._discovery_urls), (list(self._keys), self._audiences)

    @property
    def _has_several_issuers(self) -> bool:
        """Whether two users may have one `sub`. An issuer that is named with and without its scheme counts once."""
        return len(self._keys) > 1

    async def _verify(self, token: str, summary: tokens.Summary, context: Context) -> None:
        """No message quotes the token: its claims are a stranger's text, or a user's private data."""
        if summary.issuer is None or not (header := tokens.claims(token, 0)):
            raise _rejected("it is not a JWT")
        if (algorithm := header.get("alg")) not in _ALGORITHMS:
            raise _rejected(f"its algorithm is not one of {', '.join(_ALGORITHMS)}")
        if "crit" in header:
            raise _rejected("its header lists critical extensions (crit), and none is supported")
        if (keys := of_issuer(self._keys, summary.issuer)) is None:
            raise _rejected(f"its issuer is not {' or '.join(self._keys)}")
        if summary.expiry <= context.now():
            raise TokenExpired("the token has expired, and was not sent. Get a new token")
        key_id, leeway = header.get("kid"), _EARLY_SECONDS + abs(context.clock_offset())
        if not await keys.has_signer(key_id, partial(self._is_signed_by, token, algorithm, leeway), context):
            is_listed = key_id is None or keys.lists(key_id) or keys.lists(None)
            raise _rejected("its signature is wrong" if is_listed else "its issuer does not list the key it names")
        if not _is_for_sign_in(header, tokens.claims(token)):
            raise _rejected("it is a logout token, a refresh token or the like, not an ID or access token")

    def _is_signed_by(self, token: str, algorithm: str, leeway: float, key: Key) -> bool:
        """Raises if the signature is this key's, and a claim is wrong."""
        if key.algorithm not in (None, algorithm):
            return False
        jwt, algorithms = self._jwt, [algorithm]
        signed, _, signature = token.encode().rpartition(b".")
        try:
            # `decode` checks this too, but only after it has spent milliseconds on the text of a large forged token.
            scheme = jwt.get_algorithm_by_name(algorithm)
            if not scheme.verify(signed, scheme.prepare_key(key.public_key), urlsafe_b64decode(signature + b"==")):
                return False
            jwt.decode(token, key.public_key, algorithms, {"require": ["exp"]}, audience=self._audiences, leeway=leeway)
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError, TypeError):
            return False  # the last two: a key of another type than the algorithm's
        except jwt.InvalidAudienceError:
            raise _rejected(f"its audience is not {' or '.join(self._audiences)}") from None
        except jwt.ImmatureSignatureError:
            raise _rejected("it is not valid yet") from None
        except jwt.MissingRequiredClaimError as error:
            raise _rejected(f"it has no {error.claim} claim") from None
        except (jwt.PyJWTError, ValueError, OverflowError, RecursionError) as error:
            raise _rejected(f"it is malformed ({type(error).__name__})") from None
        return True


def of_issuer(by_url: Mapping[str, T], claim: str) -> T | None:
    """The entry for a token's `iss`, from which some providers leave the scheme out."""
    return by_url.get(issuer := claim.rstrip("/")) or by_url.get(f"https://{issuer}")


def _is_for_sign_in(header: dict[str, Any], claims: dict[str, Any]) -> bool:
    """A logout token need not have a type, but its `events` are named by URIs. Keycloak puts types in a claim."""
    if isinstance(events := claims.get("events"), dict) and any(":" in name for name in events):
        return False
    return not (_OTHER_TYPE.match(str(header.get("typ"))) or claims.get("typ") in ("Logout", "Refresh", "Offline"))


def _rejected(reason: str) -> TokenRejected:
    return TokenRejected(f"the token failed verification, and was not sent: {reason}. Sign in again")


def _texts(values: str | Sequence[str], name: str) -> list[str]:
    listed: list[Any] = list(values) if isinstance(values, list | tuple | set | frozenset) else [values]
    if not listed:
        raise InvalidArgument(f"{name} is an empty list, which no token could match")
    return [nonempty(value, name) for value in listed]

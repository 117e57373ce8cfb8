"""An issuer's public keys (its JWKS): fetched once for many callers, and again at a bounded rate."""

import asyncio
import contextlib
import contextvars
import math
import time
from base64 import b64decode
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import Error, ExchangeUnavailable
from .context import Context
from .provider import fetch, key_urls

MAX_AGE_SECONDS = 300  # so that a key which the provider has withdrawn stops working
REFETCH_SECONDS = 5
_RETRY_SECONDS = 1  # while there is no key at all
_FETCH_WAIT = 2  # while there are some
_CAUSES = ("age", "unknown key", "wrong signature")  # of a fetch. Each has its own rate, so none holds up another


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
        self._fetches: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}
        self._fetched_at = -math.inf
        self._next_fetch_at = dict.fromkeys(_CAUSES, -math.inf)

    def lists(self, key_id: object) -> bool:
        """Whether a known key has this `kid`."""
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
            await context.wait(lambda: asyncio.wait([running], timeout=_FETCH_WAIT if self._keys else None))
            if not running.done():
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

    def _start_fetch(self, cause: str, context: Context) -> asyncio.Task[None] | None:
        loop = asyncio.get_running_loop()
        if loop not in self._fetches and time.monotonic() >= self._next_fetch_at[cause]:
            # In a context of its own, so that it goes on if the caller who began it hangs up.
            task = self._fetches[loop] = loop.create_task(self._fetch(cause, context), context=contextvars.Context())
            task.add_done_callback(lambda _: self._fetches.pop(loop))
        return self._fetches.get(loop)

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

"""Checks an OIDC token locally, so that a forged one costs no request."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._extras import needs_extra
from .._input import nonempty
from ..errors import InvalidArgument, TokenExpired, TokenRejected
from . import tokens
from .context import Context
from .provider import full_url, issuer_url
from .signing_keys import Key, SigningKeys

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
# A provider signs more than sign-ins with its keys: logout+jwt, secevent+jwt and so on (RFC 8725, 3.11).
_OTHER_TYPE = re.compile(r"(?!(application/)?(at|id|id[_-]token)\+jwt$).*\+(sd-)?jwt", re.IGNORECASE)
_EARLY_SECONDS = 10  # a provider's clock may be a little ahead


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
        # Some providers leave the scheme out of `iss`.
        issuer = summary.issuer.rstrip("/")
        if (keys := self._keys.get(issuer) or self._keys.get(f"https://{issuer}")) is None:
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

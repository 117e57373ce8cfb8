"""Checks an OIDC token locally, so that a forged one costs no request."""

from base64 import urlsafe_b64decode
from collections.abc import Sequence
from typing import Any

from .._extras import needs_extra
from .._input import nonempty
from ..errors import InvalidArgument, TokenExpired, TokenRejected
from . import tokens
from .context import Context
from .provider import issuer_url
from .signing_keys import Key, SigningKeys

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_EARLY_SECONDS = 10  # a provider's clock may be a little ahead


class OidcVerifier:
    """Checks a token's signature, issuer, audience and time before any request to STS or the shared cache.

    Pass it as `Client(verifier=)`. It needs the `jwt` extra, and takes asymmetric algorithms only. The store still
    checks the token too. A bad token raises `TokenRejected`, and `ExchangeUnavailable` means that no key of its
    issuer could be fetched yet.

    Args:
        issuer: The provider's issuer URL, or several. No other is ever contacted.
        audience: The client id that a token's `aud` must name, or several of which it must name one.
    """

    def __init__(self, issuer: str | Sequence[str], audience: str | Sequence[str]):
        with needs_extra("jwt"):
            import cryptography  # noqa: F401  (without it, PyJWT has no asymmetric algorithm)
            import jwt

        self._jwt = jwt
        self._keys = {url: SigningKeys(url) for url in map(issuer_url, _texts(issuer, "issuer"))}
        self._audiences = _texts(audience, "audience")

    def __repr__(self) -> str:
        return f"OidcVerifier({list(self._keys)!r}, {self._audiences!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return OidcVerifier, (list(self._keys), self._audiences)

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
        # Some providers leave the scheme out of `iss`.
        issuer = summary.issuer.rstrip("/")
        if (keys := self._keys.get(issuer) or self._keys.get(f"https://{issuer}")) is None:
            raise _rejected(f"its issuer is not {' or '.join(self._keys)}")
        if summary.expiry <= context.now():
            raise TokenExpired("the token has expired, and was not sent. Get a new token")
        candidates = await keys.find(header.get("kid"), context)
        leeway = _EARLY_SECONDS + abs(context.clock_offset())
        if not any(self._is_signed_by(token, key, algorithm, leeway) for key in candidates):
            raise _rejected("its signature is wrong" if candidates else "its issuer does not list the key it names")

    def _is_signed_by(self, token: str, key: Key, algorithm: str, leeway: float) -> bool:
        """Raises if the signature is this key's, and a claim is wrong."""
        jwt, algorithms = self._jwt, [key.algorithm or algorithm]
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


def _rejected(reason: str) -> TokenRejected:
    return TokenRejected(f"the token failed verification, and was not sent: {reason}. Sign in again")


def _texts(values: str | Sequence[str], name: str) -> list[str]:
    listed: list[Any] = list(values) if isinstance(values, list | tuple | set | frozenset) else [values]
    if not listed:
        raise InvalidArgument(f"{name} is an empty list, which no token could match")
    return [nonempty(value, name) for value in listed]

"""Gets a token from a string, file, callable or token source, and reads its claims without verifying them."""

import base64
import json
import math
import os
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

from .._core.fetches import Demand
from ..errors import ExchangeMisconfigured, UnusableToken
from .context import Context

MAX_TOKEN = 64 << 10
MAX_ISSUER = 512  # no provider has a longer one, and a very long one can crash a store

_LONGEST_REUSE = 900
_PRINTABLE = bytes(range(0x20, 0x7F))
_BASE64URL = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}-_"
_JSON = "is JSON, such as a provider's whole reply: save the token alone, as `jq -r .id_token` prints it"
_WRAPPINGS = {
    re.compile(r"[{\[]"): _JSON,
    re.compile(r"[\"']"): "is in quotes: save the token alone, as `jq -r` prints it",
    re.compile(r"(export +)?[A-Za-z_]\w* *=(?!=*$)"): "has the form NAME=value: save the value alone",
    re.compile(r"(null|None|undefined)$"): "is a word for 'no value': the step that fetched the token got none",
    re.compile(r"<"): "is HTML or a placeholder: check the step that fetched the token",
}


class TokenSource(ABC):
    """The base of `ClientCredentials`, `RefreshToken`, `DeviceCode` and `GitHubActions`, for use in annotations."""

    @abstractmethod
    async def _fetch(self, context: Context) -> str:
        """A token that is valid now, fetched over the client's own connections."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shared"}

    def _for_views(self) -> "TokenSource":
        """The source that all `with_policy` views of one identity share."""
        shared: TokenSource = vars(self).setdefault("_shared", _RecentToken(self))
        return shared


class _RecentToken(TokenSource):
    """Reuses a token for the first quarter of its life, so that a thousand views do not ask the provider each."""

    def __init__(self, source: TokenSource):
        self._source = source
        self._token, self._reused_until = "", -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecentToken, (self._source,)

    def _for_views(self) -> TokenSource:
        return self

    async def _fetch(self, context: Context) -> str:
        if context.now() >= self._reused_until:
            await context.wait(lambda: context.fetches().start(self, partial(self._renew, context), Demand()).result())
        return self._token

    async def _renew(self, context: Context) -> None:
        self._token, now = await self._source._fetch(context), context.now()
        self._reused_until = now + min((expiry(claims(self._token)) - now) / 4, _LONGEST_REUSE)


Claims = Mapping[str, Any]
Token = str | os.PathLike[str] | Callable[[], str | Awaitable[str]] | TokenSource
"""A token as text, or what gives one at every exchange: a `Path`, a plain or async callable, or a `TokenSource`."""


def accept(token: Token, name: str) -> Token:
    """Validate a token argument, without I/O."""
    if not isinstance(token, str) and (isinstance(token, os.PathLike | TokenSource) or callable(token)):
        return token
    return clean(token, name)


def clean(token: object, name: str) -> str:
    """A token's text, without the white space that files and variables add."""
    if not isinstance(token, str):
        raise UnusableToken(f"{name} must be text (or a Path or callable that gives text), not {type(token).__name__}")
    token = token.removeprefix("\ufeff").strip()
    if not token:
        raise UnusableToken(f"{name} is empty")
    if len(token) > MAX_TOKEN:
        raise UnusableToken(f"{name} is longer than the limit of {MAX_TOKEN:,} characters")
    if token[:7].lower() == "bearer ":
        raise UnusableToken(f"{name} starts with 'Bearer ': pass the token alone")
    if not token.isascii():
        raise UnusableToken(f"{name} has a character outside ASCII")
    if token.encode().translate(None, _PRINTABLE):  # stores ignore line breaks, so one token would have many spellings
        if token.startswith("{"):
            raise UnusableToken(f"{name} {_JSON}")
        raise UnusableToken(f"{name} has a line break or another control character inside it: put it on one line")
    return token


def require_bare(jwt: str, source: Token) -> None:
    """Name the usual mistakes in saving a JWT. Other kinds of token may have any form, so `clean` allows them."""
    for pattern, mistake in _WRAPPINGS.items():
        if pattern.match(jwt):
            where = f" in the file {_shown(source)}" if isinstance(source, os.PathLike) else ""
            raise UnusableToken(f"the token{where} {mistake}")


def cache_spelling(token: Token) -> Token:
    """One spelling for each JWT. The last digit of its base64 signature has spare bits, which stores ignore."""
    if not (isinstance(token, str) and token.startswith("eyJ") and token.count(".") == 2):
        return token
    token = token.rstrip("=")
    spare_bits = 6 * (len(token) - token.rindex(".") - 1) % 8
    digit = _BASE64URL.find(token[-1])
    if digit < 0 or not digit % (1 << spare_bits):
        return token
    return token[:-1] + _BASE64URL[digit >> spare_bits << spare_bits]


async def resolve(token: Token, name: str, context: Context) -> str:
    """The token's current value."""
    if isinstance(token, str):
        return token
    if isinstance(token, TokenSource):
        return clean(await token._fetch(context), f"the identity provider's {name}")
    if isinstance(token, os.PathLike):
        what = f"the {name} file {_shown(token)}"
        return clean(await context.call_user(f"reading {what}", read, token), what)
    return clean(await context.call_user(f"the {name} callable", token), f"the {name} callable's result")


def _shown(path: os.PathLike[str]) -> str:
    """A path for an error. It may be a token that was passed as a path by mistake."""
    return "(its name is a JWT: pass that as text)" if claims(os.fspath(path)) else repr(os.fspath(path))


def read(path: os.PathLike[str]) -> str:
    """A token file's text. It blocks."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(2 * MAX_TOKEN)
    except OSError as error:
        raise ExchangeMisconfigured(f"cannot read the token file {_shown(path)}: {error.strerror}") from None
    except UnicodeError:
        raise ExchangeMisconfigured(f"the token file {_shown(path)} is not UTF-8: save it as that") from None


def segment_text(token: str, segment: int) -> str:
    """A JWT's header (segment 0) or claims (1) as text. Empty for anything else."""
    try:
        header, payload, _ = token.split(".")
        return base64.urlsafe_b64decode((header, payload)[segment] + "==").decode(errors="replace")
    except ValueError:
        return ""


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_parse_json = json.JSONDecoder(parse_constant=_refuse_constant).decode  # Python would take NaN, and stores do not


def claims(token: str, segment: int = 1) -> dict[str, Any]:
    """A JWT's claims (or, as segment 0, its header), unverified. Empty for anything else."""
    try:
        found = _parse_json(segment_text(token, segment))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def expiry(token_claims: Claims) -> float:
    """A token's expiry as Unix time. `exp` may be a string, which MinIO accepts too."""
    try:
        return float(token_claims["exp"])
    except (LookupError, TypeError, ValueError, OverflowError):
        return math.inf


class Summary(NamedTuple):
    """The unverified claims that every sign-in needs. A large token is costly to parse, so that is done once."""

    expiry: float = math.inf
    issuer: str | None = None  # cut just past `MAX_ISSUER`. `None` if the token is not a JWT

    @classmethod
    def of(cls, token: str) -> "Summary":
        found = claims(token)
        return cls(expiry(found), str(found.get("iss"))[: MAX_ISSUER + 1]) if found else cls()

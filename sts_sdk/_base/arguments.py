"""Checks for the kinds of argument that many calls share."""

import math
import os
import re
import socket
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from ..errors import InvalidArgument

Word = TypeVar("Word", bound=str)
LocalPath = str | os.PathLike[str]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SHORTEST_SECRET = 32
USE_HTTPS = "Use https or, if that network is private, pass Client(allow_http=True) or set AWS_ALLOW_HTTP=true"
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+")
_PATH = re.compile(r"(?:/[\w~-][\w.~-]*)*", re.ASCII)
_is_any_bucket = re.compile(r"(?!.*\.\.|\d+(?:\.\d+){3}$)[a-zA-Z0-9][\w.-]{2,254}", re.ASCII).fullmatch
is_dns_name = re.compile(r"(?!.*(?:\.-|-\.))[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]").fullmatch
is_region = re.compile(r"[\w-]{1,64}", re.ASCII).fullmatch


class Origin(NamedTuple):
    """Where a connection goes. `authority` is the `Host` header: the host signed is the host sent."""

    scheme: str
    host: str
    port: int
    authority: str
    path: str = ""  # what every path at this endpoint starts with

    @property
    def root(self) -> str:
        """The URL without its path."""
        return f"{self.scheme}://{self.authority}"

    @property
    def is_exposed(self) -> bool:
        """Whether what is sent here could cross the internet unencrypted."""
        if self.scheme == "https":
            return False
        host = self.host.rstrip(".")
        try:
            return ip_address(host if ":" in host else socket.inet_aton(host)).is_global
        except (OSError, ValueError):
            return "." in host and not host.endswith((".localhost", ".local", ".internal", ".svc"))

    def __str__(self) -> str:
        return f"{self.root}{self.path}"


def parse_origin(url: str, name: str) -> Origin:
    """Read an endpoint. One with no scheme means https."""
    if not isinstance(url, str) or not url.strip():
        raise InvalidArgument(f"{name} must be a URL such as https://store.example.com")
    if "@" in url:
        raise InvalidArgument(f"{name} must not hold a user name or password: pass an identity instead")
    url = url.strip()
    if "?" in url or "#" in url:
        raise InvalidArgument(f"{name} must not have a query or fragment: give scheme, host, port and path alone")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError as error:
        raise InvalidArgument(f"{name} {url!r} is not a URL: {error}") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise InvalidArgument(f"{name} {url!r} must start with http:// or https://")
    if not _HOST.fullmatch(host) or port == 0 or not url.isprintable():
        raise InvalidArgument(f"{name} {url!r} has no valid host and port")
    if not _PATH.fullmatch(path := parts.path.rstrip("/")):
        raise InvalidArgument(f"{name} {url!r} has a path with more than letters, digits and - _ . ~ in its segments")
    authority = f"[{host}]" if ":" in host else host
    if port not in (None, _DEFAULT_PORTS[parts.scheme]):
        authority += f":{port}"
    return Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme], authority, path)


def bucket_name(name: str) -> str:
    """Check the name of a bucket that may exist. Old ones can have capitals and underscores."""
    if not isinstance(name, str) or not _is_any_bucket(name):
        raise InvalidArgument(
            f"{name!r:.80} is not a bucket name: it has 3 to 255 letters, digits, hyphens, underscores and single "
            "dots, starts with a letter or digit, and is no IP address"
        )
    return name


def new_bucket_name(name: str) -> str:
    """Check the name of a bucket to create against today's rules."""
    if not is_dns_name(bucket_name(name)):
        raise InvalidArgument(
            f"{name!r:.80} is not a bucket name that stores accept today: use 3 to 63 lower-case letters, digits, "
            "hyphens and single dots, with a letter or digit at each end"
        )
    return name


def region_name(region: str) -> str:
    """Read a region. It goes into signatures and host names."""
    if not isinstance(region, str) or not is_region(region.strip()):
        raise InvalidArgument(f"region must be a name such as us-east-1, not {region!r}")
    return region.strip()


def seconds(value: float | timedelta, name: str) -> float:
    """Read a positive length of time."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < math.inf:
        raise InvalidArgument(f"{name} must be a positive number of seconds or a timedelta, not {value!r}")
    return number


def integer(value: int, name: str, lowest: int = 1, highest: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= (highest or value):
        bounds = f"from {lowest:,} to {highest:,}" if highest else f"of at least {lowest:,}"
        raise InvalidArgument(f"{name} must be an integer {bounds}, not {value!r}")
    return value


def choice(value: str, name: str, *allowed: Word) -> Word:
    """Read one of a few words, in any letter case, and return it as `allowed` spells it."""
    for word in allowed:
        if isinstance(value, str) and value.strip().lower() == word.lower():
            return word
    raise InvalidArgument(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")


def utc(value: datetime, name: str) -> datetime:
    """Convert a datetime to UTC. A naive one is ambiguous, and is refused."""
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise InvalidArgument(f"{name} must be a datetime with a time zone, not {value!r}")
    return value.astimezone(UTC)


def utf8(text: str, name: str) -> bytes:
    """Encode as UTF-8. Refuses other types, and the lone surrogates that an undecodable file name has."""
    if not isinstance(text, str):
        raise InvalidArgument(f"{name} must be text, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"{name} is not valid Unicode: it holds a lone surrogate") from None


def nonempty(text: str, name: str) -> str:
    """Read text that must not be empty, without the white space that files and variables add."""
    utf8(text, name)
    if not (text := text.strip()):
        raise InvalidArgument(f"{name} is empty")
    return text


def secret_bytes(secret: str | bytes) -> bytes:
    """Read the `secret` option. White space around text does not count, but random bytes may end in some."""
    found = secret if isinstance(secret, bytes) else nonempty(secret, "secret")
    if len(found.strip() if found.isascii() else found) < _SHORTEST_SECRET:
        raise InvalidArgument(
            f"the secret must have {_SHORTEST_SECRET} characters or more, or it can be guessed. "
            "Make one with `openssl rand -hex 32`, and give it to every worker"
        )
    return found if isinstance(found, bytes) else found.encode()

"""Puts a token's subject and issuer, or any other text, into the paths of a policy."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ..errors import InvalidArgument, UnusableToken

PLACEHOLDER = re.compile(r"\{(?:sub|iss)\}")

_WIDENS = re.compile(r"[*?$\\]")
_LONGEST_SEGMENT = 128
_SAME_ISSUER = {"accounts.google.com": "https://accounts.google.com"}  # its tokens have either
_SUBJECT, _ISSUER = (re.compile(rf"\{{(jwt:)?{claim}\}}") for claim in ("sub", "iss"))  # ours, or the store's


def segment(text: str) -> str:
    """Return any text as one path segment that every store and policy takes. No two texts give the same.

    `a` to `z`, digits and `-` stay. Each other byte becomes `_` and two hex digits: capitals too, since some stores
    ignore case in a policy. A result of over 128 characters is cut, and ends in a digest. It is the same in every
    release, so it can name a folder.

    Args:
        text: A group's name, an issuer, an email address or any other text.

    Raises:
        InvalidArgument: If it is not text.
    """
    if not isinstance(text, str):
        raise InvalidArgument(f"segment takes text, not {type(text).__name__}")
    data = text.encode(errors="surrogatepass")
    escaped = re.sub(rb"[^a-z0-9-]", lambda byte: b"_%02x" % ord(byte[0]), data[: _LONGEST_SEGMENT + 1]).decode()
    return (escaped or "_") if len(escaped) <= _LONGEST_SEGMENT else f"{escaped[:62]}__{sha256(data).hexdigest()}"


def segment_fault(text: str) -> str | None:
    """Why `text` cannot be a path segment in a policy as it is, if it cannot."""
    if found := _WIDENS.search(text):
        return f"has {found[0]!r}, which stores read as a wildcard, a variable or a separator"
    if "/" in text:
        return "has '/', and so would lie inside another user's prefix"
    if text.strip() in ("", ".", ".."):
        return "is empty or a dot segment, which stores resolve to another place"
    return None if text.isprintable() else "has a character that cannot be printed"


def values_of(policy: str, claims: Mapping[str, Any]) -> dict[str, str]:
    """What each placeholder in `policy` stands for. Refuse a subject that would reach outside its own prefix."""
    values = {}
    for name in sorted(set(PLACEHOLDER.findall(policy))):
        if not (isinstance(value := claims.get(name[1:-1]), str) and value):
            raise UnusableToken(f"the policy uses {name}, but the token is not a JWT with text in that claim")
        # A subject is not escaped: its escaped form could be another user's subject.
        values[name] = segment(_SAME_ISSUER.get(value, value)) if name == "{iss}" else value
        if fault := segment_fault(values[name]):
            raise UnusableToken(
                f"the token's subject {value!r:.80} cannot go into a policy: it {fault}. Use segment() in the prefix"
            )
    return values


def fill(policy: str, values: Mapping[str, str]) -> str:
    """Replace the placeholders in one pass, so that a value which looks like one stays text."""
    return PLACEHOLDER.sub(lambda found: json.dumps(values[found[0]])[1:-1], policy)


@lru_cache(maxsize=256)
def refuse_shared_homes(policy: str) -> None:
    """Each path with the subject needs the issuer, in a segment of its own: `{iss}-{sub}` can be read in two ways."""
    for path in filter(_SUBJECT.search, re.findall(r'"((?:[^"\\]|\\.)*)"', policy)):
        if not any(_ISSUER.search(part) and not _SUBJECT.search(part) for part in path.split("/")):
            raise InvalidArgument(
                f"the verifier has several issuers, whose users may have the same subject and would share {path!r}: "
                "give the issuer a segment of its own, as in 'users/{iss}/{sub}/'"
            )

"""Short links that outlive credentials: the backend signs them, and redirects each use to a fresh presigned URL."""

import hmac
import math
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from .._base.arguments import parse_origin, seconds, secret_bytes, utf8
from .._base.config import Duration
from .._s3.presign import MAX_EXPIRES, get_query, presign_get
from .._transfer.upload.content_types import guess_type
from ..bucket import Bucket
from ..errors import InvalidArgument, NotFound
from .hooks import call_hook

_DAY = 24 * 3600
_LONGEST = 36500 * _DAY
_MAX_TAG, _MAX_TOKEN = 255, 2048
_SIGNATURE, _TIME = 16, 5  # their sizes in bytes
_BEFORE_TAG = b"\xff"  # UTF-8 never has it
_cannot_run = re.compile(r"(image|audio|video)/[^+]+|application/pdf|text/vtt").fullmatch


class LinkIssuer:
    """All of `MediaLinks` that needs no web framework."""

    def __init__(
        self,
        bucket: Bucket,
        base_url: str,
        *,
        secret: str | bytes | Sequence[str | bytes],
        check: Callable[[str, str | None], bool | Awaitable[bool]] | None = None,
        revoke_within: Duration = 300,
        stream_to_players: bool = True,
    ):
        if not isinstance(bucket, Bucket) or bucket._target.login is None:
            raise InvalidArgument(f"MediaLinks needs a bucket of an async Client with an identity, not {bucket!r:.80}")
        if check is not None and not callable(check):
            raise InvalidArgument("check must be a function of a key and a tag")
        if not 3 <= (bound := seconds(revoke_within, "revoke_within")) <= MAX_EXPIRES:
            raise InvalidArgument(f"revoke_within must be from 3 seconds to 7 days, not {revoke_within!r}")
        secrets: Sequence[Any] = secret if isinstance(secret, list | tuple) and secret else [secret]
        self._bucket, self._base, self._check = bucket, parse_origin(base_url, "base_url"), check
        scope = f"sts-sdk media link 1\n{self._base}\n{bucket.name}".encode()
        self._keys = [hmac.digest(secret_bytes(one).strip(), scope, "sha256") for one in secrets]
        # A target is handed out for one period and works for one more, and its bytes may be cached for a third.
        self._period, self._streams = int(bound // 3), stream_to_players

    def url(self, key: str, *, expires: Duration = _DAY, tag: str | None = None) -> str:
        """Return a link to an object, with no I/O. Whoever has it can read the object, the key and the tag.

        Args:
            key: The object's key. Its extension decides the content type. Check first that the user may read it.
            expires: How long it works. By default a day. The end is rounded up by at most a tenth of that, and at most
                a day, so that the link stays the same for that long.
            tag: Up to 255 bytes of text for `check`, such as the id of a share.
        """
        target, lifetime = self._bucket._target, seconds(expires, "expires")
        target.path(key)
        if lifetime > _LONGEST:
            raise InvalidArgument(f"expires is a length of time of at most 100 years, not {expires!r}")
        if tag is not None and len(utf8(tag, "tag")) > _MAX_TAG:
            raise InvalidArgument(f"tag may take at most {_MAX_TAG} bytes: use an id")
        step = min(math.ceil(lifetime / 10), _DAY)
        end = math.ceil((target.now() + lifetime) / step) * step
        body = end.to_bytes(_TIME) + key.encode() + (b"" if tag is None else _BEFORE_TAG + tag.encode())
        return f"{self._base}/{_token(self._keys[0], body)}"

    async def _accept(self, token: str) -> tuple[str, int]:
        """The key and end of a link that is ours, has not expired, and passes `check`."""
        target, body = self._bucket._target, b""
        with suppress(ValueError):
            body = urlsafe_b64decode(f"{token[1:_MAX_TOKEN]}==")[_SIGNATURE:]
        if not (token.isascii() and any(hmac.compare_digest(_token(key, body), token) for key in self._keys)):
            raise NotFound("the media link is damaged, or has another secret, bucket or base URL")
        if (end := int.from_bytes(body[:_TIME])) <= target.now():
            raise NotFound("the media link has expired")
        name, has_tag, text = body[_TIME:].partition(_BEFORE_TAG)
        key, tag = name.decode(), text.decode() if has_tag else None
        if self._check is not None and not await call_hook(self._check, key, tag, timeout=target.config.timeout):
            raise NotFound("the media link is revoked")
        return key, end

    async def _redirect(self, key: str, end: int, method: str) -> dict[str, str]:
        """The headers of a redirect to the store."""
        target, period = self._bucket._target, self._period
        left = math.ceil(end - target.now())
        is_ending = left < 3 * period  # a stable target, or its cached bytes, could then outlast the link
        query = get_query(None, harmless_headers(key, 0 if is_ending else period), None)
        link = await presign_get(target, key, query, max(min(left, period), 1), None if is_ending else period, method)
        # Only a request that reaches us is checked.
        age = int(link.expires_at.timestamp() - target.now()) - period if self._check is None and not is_ending else 0
        return {"location": link.url, "cache-control": f"private, max-age={age}" if age > 0 else "no-store"}


def harmless_headers(key: str, max_age: int) -> dict[str, str]:
    """Headers in place of the stored ones, which the uploader chose. With them, no browser runs the object."""
    kind = guess_type(key, None)
    is_inline = _cannot_run(kind)
    return {
        # `<img>` and `<video>` show an attachment too, and recognise every format but SVG by its bytes.
        "content-type": kind if is_inline or kind == "image/svg+xml" else "application/octet-stream",
        "content-disposition": "inline" if is_inline else "attachment",
        "cache-control": f"private, max-age={max_age}",
    }


def _token(key: bytes, body: bytes) -> str:
    return "1" + urlsafe_b64encode(hmac.digest(key, body, "sha256")[:_SIGNATURE] + body).decode().rstrip("=")

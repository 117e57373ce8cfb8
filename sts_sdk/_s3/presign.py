"""Presigned URLs and POST forms, with which a device talks to the store directly."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

from .._base.arguments import integer, seconds
from .._base.config import Duration
from .._stores import Need
from ..errors import InvalidArgument
from .base.headers import header_value
from .base.names import checked_query
from .base.options import CONTENT_HEADERS, Write
from .base.target import Signer, Target
from .link_signer import signer_for
from .write.multipart import MAX_PART
from .write.route import require_link

MAX_EXPIRES = 7 * 24 * 3600
_OVERRIDABLE = sorted([*CONTENT_HEADERS, "expires"])


@dataclass(slots=True)
class Presigned:
    """A request that anyone who holds it may make, any number of times.

    Attributes:
        url: Where to send it.
        method: `GET`, `PUT` or `POST`.
        headers: Signed headers, which must be sent with it.
        fields: The fields of a POST form. Empty for a link.
        expires_at: The actual expiry, by the store's clock: a link expires with the credentials that signed it.
    """

    url: str = field(repr=False)
    method: str
    headers: dict[str, str]
    fields: dict[str, str] = field(repr=False)
    expires_at: datetime

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-ready values, to hand to a device."""
        plain = {"url": self.url, "method": self.method, "headers": dict(self.headers), "fields": dict(self.fields)}
        return plain | {"expires_at": f"{self.expires_at:%Y-%m-%dT%H:%M:%SZ}"}


async def presign_get(
    target: Target, key: str, query: str, expires: Duration, stable_for: Duration | None, method: str = "GET"
) -> Presigned:
    path, lifetime = target.path(key), link_lifetime(expires)
    period = 0 if stable_for is None else math.ceil(seconds(stable_for, "stable_for"))
    if lifetime + period > MAX_EXPIRES:
        raise InvalidArgument(f"expires and stable_for may together be at most 7 days ({MAX_EXPIRES:,} seconds)")
    signer = await signer_for(target, path, lifetime)
    url, expires_at = target.sign_link(signer, method, path, query, {}, lifetime + period, period)
    return Presigned(url, method, {}, {}, expires_at)


async def presign_put(
    target: Target, write: Write, expires: Duration, size: int | None, content_type: str | None
) -> Presigned:
    headers = write.headers | write.conditions
    if size is not None:
        headers["content-length"] = str(integer(size, "size", 0, MAX_PART))
    if content_type is not None:
        headers["content-type"] = header_value(content_type, "content_type")
    path, lifetime = target.path(write.key), link_lifetime(expires)
    signer = await signer_for(target, path, lifetime)
    await require_link(target, write, [Need.MARKER_CONTENT] if size else [])
    if write.key.endswith("/") and Need.MARKER_CONTENT in target.dialect.writes.drops:
        headers["content-length"] = "0"
    return put_link(target, signer, path, "", headers, lifetime)


async def presign_post(
    target: Target,
    key: str | None,
    key_prefix: str | None,
    expires: Duration,
    size_range: tuple[int, int] | None,
    content_type: str | None,
) -> Presigned:
    fields, conditions = _key_limits(target, key, key_prefix)
    if size_range is not None:
        if not isinstance(size_range, tuple | list) or len(size_range) != 2:
            raise InvalidArgument(f"size_range must be (smallest, largest), not {size_range!r}")
        smallest = integer(size_range[0], "the start of size_range", 0)
        conditions.append(["content-length-range", smallest, integer(size_range[1], "the end of size_range", smallest)])
    if content_type is not None:
        if (content_type := header_value(content_type, "content_type")).endswith("/*"):
            conditions.append(["starts-with", "$Content-Type", content_type[:-1]])
        else:
            fields["Content-Type"] = content_type
            conditions.append({"Content-Type": content_type})
    lifetime = link_lifetime(expires)
    signer = await signer_for(target, target.path(key or f"{key_prefix}file"), lifetime, is_form=True)
    await _require_form(target, signer, key)
    url, signed, expires_at = target.sign_form(signer, conditions, lifetime)
    return Presigned(url, "POST", {}, fields | signed, expires_at)


def link_lifetime(expires: Duration) -> int:
    lifetime = expires if type(expires) is int and expires > 0 else math.ceil(seconds(expires, "expires"))
    if lifetime > MAX_EXPIRES:
        raise InvalidArgument(f"expires may be at most 7 days ({MAX_EXPIRES:,} seconds), not {expires!r}")
    return lifetime


def put_link(
    target: Target, signer: Signer, path: str, query: str, headers: dict[str, str], lifetime: int
) -> Presigned:
    if target.config.strict_links:
        headers = {**headers, **target.dialect.links.sent_on_put}
    url, expires_at = target.sign_link(signer, "PUT", path, query, headers, lifetime)
    return Presigned(url, "PUT", headers, {}, expires_at)


def get_query(download_name: str | None, headers: Mapping[str, str] | None, version_id: str | None) -> str:
    """The query of a link that reads."""
    if download_name is None and not headers and version_id is None:
        return ""
    query = {"versionId": version_id}
    for name, value in (headers or {}).items():
        if (header := str(name).lower().replace("_", "-")) not in _OVERRIDABLE:
            raise InvalidArgument(f"a link cannot override {name!r}, only {', '.join(_OVERRIDABLE)}")
        query[f"response-{header}"] = header_value(value, name)
    if download_name is not None:
        if not (name := header_value(download_name, "download_name")):
            raise InvalidArgument("download_name is empty")
        plain = re.sub(r'[^ -~]|["\\%;/]', "_", name)
        exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, '')}"  # RFC 6266
        query["response-content-disposition"] = f'attachment; filename="{plain}"{exact}'
    return checked_query(query)


def _key_limits(target: Target, key: str | None, key_prefix: str | None) -> tuple[dict[str, str], list[object]]:
    """The field and the condition that hold a form to its key or prefix."""
    if (key is None) == (key_prefix is None):
        raise InvalidArgument("pass either key or key_prefix")
    if key is not None:
        target.path(key)
    elif not target.checked(key_prefix or "", "key_prefix").endswith("/"):
        raise InvalidArgument(f"key_prefix {key_prefix!r} would also match its neighbours: end it with '/'")
    if "${filename}" in (key or key_prefix or ""):
        raise InvalidArgument("stores replace ${filename} in a form's key: use key_prefix for that")
    if key is not None:
        return {"key": key}, [{"key": key}]
    return {"key": f"{key_prefix}${{filename}}"}, [["starts-with", "$key", key_prefix]]


async def _require_form(target: Target, signer: Signer, key: str | None) -> None:
    """Refuse a form for `key`, or with `None` for a prefix, that would not do what it says on this store."""
    if key is not None:
        await require_link(target, Write(key, {}, {}, {}, "none"), [Need.MARKER_CONTENT])
    else:
        # With static keys the dialect may be unknown yet, and no form condition stops a key from leaving the prefix.
        await target.learn_store()
        if target.dialect.lets_form_key_leave_prefix:
            raise InvalidArgument(
                "key_prefix does not hold on this store, which resolves '..' in a form's key after it has checked the "
                "prefix. Pass key, or use presign_put"
            )
    if "PostObject" in target.dialect.lacks:
        raise InvalidArgument("this store takes no POST forms: use presign_put")
    if target.dialect.forms_need_static_keys and signer.credentials.session_token:
        raise InvalidArgument("this store refuses a form that temporary credentials have signed: use presign_put")
    if target.dialect.drops_forms_under_session_policy and target.may_have_session_policy:
        raise InvalidArgument("under a session policy, this store accepts a form and stores nothing: use presign_put")

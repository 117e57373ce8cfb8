"""Retention and legal hold, in a bucket that was created with `object_lock=True`."""

import contextlib
from xml.etree.ElementTree import Element

from ..._base import xml
from ..._base.arguments import choice
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import AccessDenied, ServiceError
from ..base.options import Retention, governance_header
from ..base.target import Target
from ..read.get import stat
from ..read.key_checks import guard_marker
from .subresource import has_object_lock, object_request, write_object_setting


async def set_retention(
    target: Target, key: str, retention: Retention | None, version_id: str | None, bypass_governance: bool
) -> None:
    mode, until = (None, None) if retention is None else retention._texts()
    body = xml.document("Retention", xml.leaf("Mode", mode), xml.leaf("RetainUntilDate", until))
    request = object_request(target, key, "retention", version_id, body)
    request = request._replace(headers={**request.headers, **governance_header(bypass_governance)})
    await _require_lock(target, key, version_id, is_lifted=retention is None)

    def is_kept(reply: Reply | None) -> bool:
        stored = parse_retention(reply) if reply else None
        return (stored._texts() if stored else (None, None)) == (mode, until)

    await write_object_setting(target, key, request, is_kept)


async def set_legal_hold(target: Target, key: str, on: bool, version_id: str | None) -> None:
    body = xml.document("LegalHold", xml.leaf("Status", "ON" if on else "OFF"))
    request = object_request(target, key, "legal-hold", version_id, body)
    await _require_lock(target, key, version_id, is_lifted=not on)
    await write_object_setting(target, key, request, lambda reply: bool(reply and is_held(reply)) == bool(on))


async def _require_lock(target: Target, key: str, version_id: str | None, is_lifted: bool) -> None:
    """Refuse a lock that the store would record and not enforce, or a change to one that would damage the object."""
    await target.learn_store()
    await guard_marker(target, key)
    with contextlib.suppress(AccessDenied):
        if not is_lifted and target.dialect.has_real_folders is not False and not await has_object_lock(target):
            message = f"bucket {target.name} has no object lock, so {key!r:.200} was not locked"
            raise ServiceError(f"{message}: use one made with object_lock=True", status=400, code="InvalidRequest")
        if (kept := target.dialect.types_kept_by_locking) is not None:
            content_type = (await stat(target, key, version_id=version_id)).content_type
            if content_type not in kept or target.dialect.writes.locking_drops_etag:
                raise ServiceError(
                    f"changing the lock of {key!r:.200} would drop its content type or ETag on this store. Lock an "
                    "object as you write it, or accept that loss and use bucket.request",
                    status=501,
                    code="NotImplemented",
                )


def _root(reply: Reply, tag: str) -> Element:
    return document(reply, tag, f"Object{tag}", f"ObjectLock{tag}")


def parse_retention(reply: Reply) -> Retention | None:
    root = _root(reply, "Retention")
    if not (mode := root.findtext("Mode")):
        return None
    until = xml.moment(xml.required(root, "RetainUntilDate"))
    return Retention(choice(mode, "its mode", "governance", "compliance"), until)


def is_held(reply: Reply) -> bool:
    return _root(reply, "LegalHold").findtext("Status") == "ON"

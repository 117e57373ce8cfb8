"""Tags of objects and buckets."""

from collections.abc import Mapping
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element

from ..._base import xml
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import Error, InvalidArgument
from ...models import WriteResult
from ..base.headers import pairs
from ..base.target import Target
from ..read.key_checks import guard_marker
from .subresource import read_object_setting, read_setting, write_object_setting, write_setting


async def get_tags(target: Target, key: str, *, version_id: str | None = None) -> dict[str, str]:
    query = {"tagging": "", "versionId": version_id}
    return await read_object_setting(target, key, target.request("GetObjectTagging", "GET", key, query), _tags) or {}


async def set_tags(target: Target, key: str, tags: Mapping[str, str], *, version_id: str | None = None) -> None:
    query = {"tagging": "", "versionId": version_id}
    request = target.request("PutObjectTagging", "PUT", key, query, document=_tagging(tags))
    await guard_marker(target, key)
    await write_object_setting(target, key, request, lambda reply: (_tags(reply) if reply else {}) == dict(tags))


async def restore_tags(target: Target, written: WriteResult, encoded: str) -> None:
    """Give a new object the tags that the store dropped from its `x-amz-tagging` header."""
    try:
        tags = dict(parse_qsl(encoded, keep_blank_values=True))
        await set_tags(target, written.key, tags, version_id=written.version_id)
    except Error as error:
        error.add_note(f"{written.key!r:.200} is stored, but without its tags: call set_tags")
        raise


async def get_bucket_tags(target: Target) -> dict[str, str]:
    return await read_setting(target, "tagging", _tags) or {}


async def set_bucket_tags(target: Target, tags: Mapping[str, str]) -> None:
    body = _tagging(tags) if pairs(tags, "tags") else None
    await write_setting(target, "tagging", body, lambda reply: [] if _tags(reply) == dict(tags) else ["some tags"])


def tag_elements(tags: Mapping[str, str]) -> list[str]:
    found = pairs(tags, "tags").items()
    if "" in tags:
        raise InvalidArgument("a tag's name is empty")
    return [xml.branch("Tag", xml.leaf("Key", name), xml.leaf("Value", value)) for name, value in found]


def tags_in(parent: Element) -> dict[str, str]:
    """The tags anywhere below `parent`."""
    return {name: tag.findtext("Value", "") for tag in parent.iter("Tag") if (name := tag.findtext("Key"))}


def _tagging(tags: Mapping[str, str]) -> bytes:
    return xml.document("Tagging", xml.branch("TagSet", *tag_elements(tags)))


def _tags(reply: Reply) -> dict[str, str]:
    return tags_in(document(reply, "Tagging"))

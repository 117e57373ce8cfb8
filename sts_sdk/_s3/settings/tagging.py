"""Tags of objects and buckets."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from ..._base import xml
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import InvalidArgument
from ..base.headers import pairs
from ..base.target import Target
from ..read.key_checks import guard_marker
from .subresource import object_request, read_object_setting, write_object_setting, write_setting


async def get_tags(target: Target, key: str, version_id: str | None) -> dict[str, str]:
    return await read_object_setting(target, key, "tagging", version_id, parse_tags) or {}


async def set_tags(target: Target, key: str, tags: Mapping[str, str], version_id: str | None) -> None:
    request = object_request(target, key, "tagging", version_id, _tagging(tags))
    await guard_marker(target, key)
    await write_object_setting(target, key, request, lambda reply: (parse_tags(reply) if reply else {}) == dict(tags))


async def set_bucket_tags(target: Target, tags: Mapping[str, str]) -> None:
    body = _tagging(tags) if pairs(tags, "tags") else None
    await write_setting(target, "tagging", body, lambda reply: [] if parse_tags(reply) == dict(tags) else ["some tags"])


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


def parse_tags(reply: Reply) -> dict[str, str]:
    return tags_in(document(reply, "Tagging"))

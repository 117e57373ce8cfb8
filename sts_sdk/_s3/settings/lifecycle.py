"""Lifecycle rules: what the store deletes or moves by itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from xml.etree.ElementTree import Element

from ..._base import xml
from ..._base.arguments import integer
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import InvalidArgument
from ..base.headers import header_value
from ..base.target import Target
from .subresource import put_back, read_riders, read_setting, write_setting
from .tagging import tag_elements, tags_in

_MINIMUM = "x-amz-transition-default-minimum-object-size"
_SIZES = {"larger_than": "ObjectSizeGreaterThan", "smaller_than": "ObjectSizeLessThan"}
_ACTIONS = {
    "Expiration": {"expire_days": "Days", "expire_delete_markers": "ExpiredObjectDeleteMarker"},
    "Transition": {"transition_days": "Days", "transition_class": "StorageClass"},
    "NoncurrentVersionExpiration": {"noncurrent_days": "NoncurrentDays", "keep_versions": "NewerNoncurrentVersions"},
    "AbortIncompleteMultipartUpload": {"abort_upload_days": "DaysAfterInitiation"},
}
_PATHS = {name: f".//{tag}" for name, tag in _SIZES.items()}
_PATHS |= {name: f"{action}/{tag}" for action, fields in _ACTIONS.items() for name, tag in fields.items()}
_KNOWN = {"Rule", "ID", "Status", "Filter", "And", "Prefix", "Tag", "Key", "Value", *_SIZES.values(), *_ACTIONS}
_KNOWN |= {tag for fields in _ACTIONS.values() for tag in fields.values()}


@dataclass(frozen=True, slots=True, kw_only=True)
class LifecycleRule:
    """What the store deletes or moves by itself, among the objects that match `prefix`, `tags` and the size bounds.

    Attributes:
        id: A name for the rule.
        enabled: Whether it is active.
        prefix: What the keys start with. Empty for the whole bucket.
        tags: Tags that an object must all have.
        larger_than: Only objects of more bytes than this.
        smaller_than: Only objects of fewer bytes than this.
        expire_days: Delete an object this many days after it was written.
        expire_delete_markers: Remove a delete marker that has no version left behind it.
        transition_days: Move an object to `transition_class` after this many days.
        transition_class: The storage class or tier to move it to.
        noncurrent_days: Delete a version this many days after it stopped being the latest.
        keep_versions: Spare this many of the newest such versions.
        abort_upload_days: Abort an unfinished upload this many days after it began.
        unsupported: What a stored rule has beyond these fields. `set_lifecycle` refuses such a rule.
        transition_minimum: On AWS, the bucket's smallest object size for transitions, as read with the rule.
    """

    id: str | None = None
    enabled: bool = True
    prefix: str = ""
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    larger_than: int | None = None
    smaller_than: int | None = None
    expire_days: int | None = None
    expire_delete_markers: bool = False
    transition_days: int | None = None
    transition_class: str | None = None
    noncurrent_days: int | None = None
    keep_versions: int | None = None
    abort_upload_days: int | None = None
    unsupported: tuple[str, ...] = ()
    transition_minimum: str | None = field(default=None, repr=False, compare=False)


async def set_lifecycle(target: Target, rules: Iterable[LifecycleRule]) -> None:
    rules = list(rules)
    body = _document(rules)
    minimum = next((rule.transition_minimum for rule in rules if rule.transition_minimum), None)
    if rules and not minimum:
        minimum = await read_riders(target, "lifecycle", lambda reply: reply.header(_MINIMUM.encode()))
    await target.sign_in()  # the reply of STS may show the dialect
    if _needs_trial(target, rules):
        old = await read_setting(target, "lifecycle", lambda reply: reply.body)
        if _needs_trial(target, rules):  # that reply may be the first to show the dialect
            off = [replace(rule, enabled=False) for rule in rules]
            try:
                await write_setting(target, "lifecycle", _document(off), partial(_lost, off))
            finally:
                await put_back(target, "lifecycle", old)
    headers = {_MINIMUM: header_value(minimum, _MINIMUM)} if minimum else None
    await write_setting(target, "lifecycle", body, partial(_lost, rules), headers)


def _needs_trial(target: Target, rules: list[LifecycleRule]) -> bool:
    """Whether to store the rules switched off first: without its limit, a rule would expire more."""
    if target.dialect.keeps_lifecycle_limits:
        return target.dialect.settings_need_reading_back and any(rule.larger_than == 0 for rule in rules)
    return any(rule.larger_than is not None or rule.smaller_than or rule.keep_versions for rule in rules)


def _lost(rules: list[LifecycleRule], reply: Reply) -> list[str]:
    """The fields that no stored rule has as given. Stores sort rules, and name those that have no `id`."""
    stored = parse_rules(reply)
    kept = {_parts(one) for rule in stored for one in (rule, replace(rule, id=None))}
    missing = next((parts for rule in rules if (parts := _parts(rule)) not in kept), None)
    if missing is None:
        return []
    return sorted({name for name, _ in min((missing ^ one for one in kept), key=len, default=missing)})


def _parts(rule: LifecycleRule) -> frozenset[tuple[str, object]]:
    # `larger_than=0` spares empty objects, but `keep_versions=0` spares nothing.
    values = {name: getattr(rule, name) for name in ("enabled", "prefix", *_PATHS)}
    values |= {"id": rule.id or None, "keep_versions": rule.keep_versions or None, "tags": frozenset(rule.tags.items())}
    return frozenset(values.items())


def _document(rules: list[LifecycleRule]) -> bytes | None:
    return xml.document("LifecycleConfiguration", *map(_element, rules)) if rules else None


def _element(rule: LifecycleRule) -> str:
    if rule.unsupported:
        raise InvalidArgument(
            f"rule {rule.id!r} has {', '.join(rule.unsupported)}, which writing it would drop: use request()"
        )
    if rule.smaller_than == 0:
        raise InvalidArgument("smaller_than=0 matches no object, yet stores read it as no limit: use 1 or more")
    limits = [xml.leaf("Prefix", rule.prefix)] if rule.prefix != "" else []
    limits += tag_elements(rule.tags) + _leaves(rule, _SIZES)
    if not isinstance(rule.prefix, str):
        raise InvalidArgument("a rule's prefix must be text; '' means the whole bucket")
    selection = xml.branch("And", *limits) if len(limits) > 1 else "".join(limits) or xml.leaf("Prefix", "")
    actions = [xml.branch(tag, *leaves) for tag, fields in _ACTIONS.items() if (leaves := _leaves(rule, fields))]
    if not actions:
        raise InvalidArgument(f"rule {rule.id!r} does nothing: give it an action such as expire_days")
    status = xml.leaf("Status", "Enabled" if rule.enabled else "Disabled")
    return xml.branch("Rule", xml.leaf("ID", rule.id), status, xml.branch("Filter", selection), *actions)


def _leaves(rule: LifecycleRule, fields: dict[str, str]) -> list[str]:
    values = {name: value for name in fields if (value := getattr(rule, name)) is not None and value is not False}
    for name in values.keys() - {"expire_delete_markers", "transition_class"}:
        integer(values[name], name, 0)
    return [xml.leaf(fields[name], value) for name, value in values.items()]


def parse_rules(reply: Reply) -> list[LifecycleRule]:
    root = document(reply, "LifecycleConfiguration", "BucketLifecycleConfiguration")
    return [_rule(element, reply.header(_MINIMUM.encode())) for element in root.iterfind("Rule")]


def _rule(element: Element, transition_minimum: str | None) -> LifecycleRule:
    found = {name: text for name, path in _PATHS.items() if (text := element.findtext(path))}
    unknown = [node.tag for node in element.iter() if node.tag not in _KNOWN and (node.text or len(node))]
    return LifecycleRule(
        id=element.findtext("ID") or None,
        enabled=element.findtext("Status") == "Enabled",
        prefix="".join(node.text or "" for node in element.iter("Prefix")),
        tags=tags_in(element),
        expire_delete_markers=found.pop("expire_delete_markers", None) == "true",
        transition_class=found.pop("transition_class", None),
        unsupported=(*unknown, *["more than one Transition"] * (len(element.findall("Transition")) > 1)),
        transition_minimum=transition_minimum,
        **{name: int(text) for name, text in found.items()},
    )

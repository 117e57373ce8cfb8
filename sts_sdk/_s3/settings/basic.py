"""A bucket's versioning, policy, CORS and default encryption."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import tostring

from ..._auth.policy import Policy, PolicyLike, needs_subject
from ..._base import xml
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import InvalidArgument
from ..base.options import KMS_KEY, SSE, Encryption
from ..base.target import Target
from .subresource import read_riders, versioning_status, write_setting

_DEFAULT = "ApplyServerSideEncryptionByDefault"
_CORS_LISTS = {
    "origins": "AllowedOrigin",
    "methods": "AllowedMethod",
    "headers": "AllowedHeader",
    "expose_headers": "ExposeHeader",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class CorsRule:
    """Which web origins may make which requests.

    Attributes:
        origins: Such as `https://app.example.com`, or `*`.
        methods: Such as `GET` and `PUT`.
        headers: The request headers that a page may send.
        expose_headers: The reply headers that it may read, such as `ETag`.
        max_age_seconds: How long a browser may cache its preflight request.
        id: A name for the rule.
    """

    origins: Sequence[str]
    methods: Sequence[str]
    headers: Sequence[str] = ()
    expose_headers: Sequence[str] = ()
    max_age_seconds: int | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        for name in _CORS_LISTS:
            values = getattr(self, name)
            object.__setattr__(self, name, (values,) if isinstance(values, str) else tuple(values))
        object.__setattr__(self, "methods", tuple(method.upper() for method in self.methods))


async def set_versioning(target: Target, enabled: bool) -> None:
    if not isinstance(enabled, bool):
        raise InvalidArgument(f"enabled must be True or False, not {enabled!r}")
    body = xml.document("VersioningConfiguration", xml.leaf("Status", "Enabled" if enabled else "Suspended"))

    def lost(reply: Reply) -> list[str]:
        return [] if (versioning_status(reply) == "Enabled") == enabled else ["Status"]

    await write_setting(target, "versioning", body, lost)


async def set_policy(target: Target, policy: PolicyLike | None) -> None:
    text = None if policy is None else Policy(policy).to_json()
    if needs_subject(text):
        raise InvalidArgument("a bucket policy has no token to fill {sub} from")
    wanted = _policy_parts(json.loads(text)) if text else set()

    def lost(reply: Reply) -> list[str]:
        return sorted({name for name, _ in wanted - _policy_parts(parse_policy(reply))})

    await write_setting(target, "policy", None if text is None else text.encode(), lost)


async def set_cors(target: Target, rules: Iterable[CorsRule]) -> None:
    rules = list(rules)
    elements = [
        xml.branch(
            "CORSRule",
            xml.leaf("ID", rule.id),
            *[xml.leaf(tag, value) for name, tag in _CORS_LISTS.items() for value in getattr(rule, name)],
            xml.leaf("MaxAgeSeconds", rule.max_age_seconds),
        )
        for rule in rules
    ]

    def lost(reply: Reply) -> list[str]:
        return sorted({name for _, name, _ in _cors_parts(rules) - _cors_parts(parse_cors(reply))})

    await write_setting(target, "cors", xml.document("CORSConfiguration", *elements) if elements else None, lost)


async def set_encryption(target: Target, encryption: Encryption | None) -> None:
    wanted = Encryption.s3() if encryption is None else encryption  # what AWS has when no default is set
    headers = wanted._headers if isinstance(wanted, Encryption) else {}
    if SSE not in headers or not headers.keys() <= {SSE, KMS_KEY}:
        raise InvalidArgument("a bucket's default must be Encryption.s3(), or .kms() with no context")
    if (riders := getattr(wanted, "_bucket_settings", None)) is None:
        riders = await read_riders(target, "encryption", lambda reply: parse_encryption(reply)._bucket_settings) or ""
    if encryption is None and "SSE-C" not in riders:  # a removal could lift the block on customer keys
        return await write_setting(target, "encryption", None, lambda reply: [])
    choice = xml.leaf("SSEAlgorithm", headers[SSE]) + xml.leaf("KMSMasterKeyID", headers.get(KMS_KEY))
    rule = xml.branch("Rule", xml.branch(_DEFAULT, choice), riders)

    def lost(reply: Reply) -> list[str]:
        stored = parse_encryption(reply)._headers  # a store may turn a key's name into its ARN
        return [name for name, value in headers.items() if not stored.get(name, "").endswith(value)]

    await write_setting(target, "encryption", xml.document("ServerSideEncryptionConfiguration", rule), lost)


def _policy_parts(node: object, name: str = "Statement") -> set[tuple[str, str]]:
    """What the statements say, in a form that survives how stores merge them and respell lists and addresses."""
    if isinstance(node, list):
        return {part for item in node for part in _policy_parts(item, name)}
    if not isinstance(node, dict):
        return set() if name in ("Id", "Sid", "Version") else {(name, str(node).lower())}
    if name == "Condition":
        return {(name, f"{test} {key}".lower()) for test, keys in node.items() for key in keys}
    return {part for key, item in node.items() for part in _policy_parts(item, key if name == "Statement" else name)}


def _cors_parts(rules: list[CorsRule]) -> set[tuple[int, str, object]]:
    """What each rule says, whatever the order and case within its lists."""
    parts: set[tuple[int, str, object]] = set()
    for number, rule in enumerate(rules):
        parts |= {(number, name, value.lower()) for name in _CORS_LISTS for value in getattr(rule, name)}
        parts |= {(number, name, value) for name in ("max_age_seconds", "id") if (value := getattr(rule, name))}
    return parts


def parse_policy(reply: Reply) -> dict[str, Any]:
    if not isinstance(policy := json.loads(reply.body), dict):
        raise ValueError("it is not a policy")
    return policy


def parse_cors(reply: Reply) -> list[CorsRule]:
    return [
        CorsRule(
            **{name: xml.texts(rule, tag) for name, tag in _CORS_LISTS.items()},
            max_age_seconds=int(age) if (age := rule.findtext("MaxAgeSeconds")) else None,
            id=rule.findtext("ID") or None,
        )
        for rule in document(reply, "CORSConfiguration").iterfind("CORSRule")
    ]


def parse_encryption(reply: Reply) -> Encryption:
    root = document(reply, "ServerSideEncryptionConfiguration")
    key_id = root.findtext(".//KMSMasterKeyID")
    # A rule may hold only other settings. The store then encrypts with its own keys.
    algorithm = root.findtext(".//SSEAlgorithm") or "AES256"
    encryption = Encryption._of({SSE: algorithm} | ({KMS_KEY: key_id} if key_id else {}))
    others = [node for node in root.iterfind("Rule/*") if node.tag != _DEFAULT]
    encryption._bucket_settings = "".join(tostring(node, "unicode").strip() for node in others)
    return encryption

"""Session policies, which narrow what a role allows."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

from .._base.arguments import bucket_name, choice
from .._stores import PolicyStyle, policy_style
from ..errors import ExchangeMisconfigured, InvalidArgument, UnusableToken
from .placeholders import PLACEHOLDER, fill, segment_fault, values_of

MAX_POLICY = 2048
RECENT_POLICIES = 4096  # a backend builds each user's policy again for every request

_MAX_KEY = 1024
_MAX_CLAIM = 255  # OpenID Connect's limit for a subject
_SHORTEST_VALUES = {"{sub}": "x", "{iss}": "x"}
_LONG_VALUES = {"{sub}": "x" * 64, "{iss}": "x" * 128}
# The guard of folder markers needs GetObjectAttributes. A store that does not know it takes this wildcard for the ACL.
_READ = ["s3:GetObject", "s3:GetObjectTagging", "s3:GetObjectVersion", "s3:GetObjectA*"]
# Stores name their multipart actions differently and refuse unknown ones, but all take these wildcards.
_WRITE = ["s3:PutObject", "s3:PutObjectTagging", "s3:DeleteObject*", "s3:*Multipart*", "s3:*Part*"]
# Objects, versions and uploads. Some stores refuse a condition on the prefix if the last is named.
_LIST = "s3:ListBucket*"
# For a store that knows no wildcard but `s3:*`.
_SPELLED_OUT = {
    "s3:GetObjectA*": ["s3:GetObjectAttributes"],
    "s3:DeleteObject*": ["s3:DeleteObject", "s3:DeleteObjectVersion"],
    "s3:*Multipart*": ["s3:AbortMultipartUpload"],
    "s3:*Part*": ["s3:ListMultipartUploadParts"],
    _LIST: ["s3:ListBucket", "s3:ListBucketVersions"],
}
_ANY_STORE = PolicyStyle()

Access = Literal["read", "write", "read-write"]
"""What a `Policy` allows. Writing includes deleting."""
Statement = dict[str, Any]


class _Scope(NamedTuple):
    """What one call of `for_key`, `for_prefix` or `for_bucket` allows."""

    bucket: str
    pattern: str  # a key, or a prefix and `*`
    access: str


class Policy:
    """An IAM policy. `a | b` allows what either does, and merges statements to save room.

    `{sub}` in it stands for the exchanged token's subject, and `{iss}` for `segment` of its issuer.

    Args:
        document: A dict, JSON text or another `Policy`.

    Raises:
        InvalidArgument: If it is not JSON, has no statement, or has a malformed one.
    """

    __slots__ = ("_json", "_parts")

    def __init__(self, document: "PolicyLike"):
        self._json: str = document._json if isinstance(document, Policy) else _normalise(document)
        # What `|` has joined: scopes, which a cloud's role words differently, and the text of other policies.
        self._parts: tuple[_Scope | str, ...] = document._parts if isinstance(document, Policy) else (self._json,)

    @classmethod
    def _allowing(cls, bucket: str, pattern: str, access: Access) -> Self:
        scope = _Scope(bucket_name(bucket), pattern, choice(access, "access", "read", "write", "read-write"))
        return cls._of(_text_of(scope), (scope,))

    @classmethod
    def _of(cls, text: str, parts: tuple[_Scope | str, ...]) -> Self:
        policy = object.__new__(cls)
        policy._json, policy._parts = text, parts
        return policy

    @classmethod
    def for_key(cls, bucket: str, key: str, access: Access = "read-write") -> Self:
        """Return a policy that allows access to one object and its versions, and no listing.

        Args:
            bucket: The bucket's name.
            key: The object's key, such as `users/{sub}/avatar.jpg`.
            access: `"read"`, `"write"`, which includes deleting, or `"read-write"`.

        Raises:
            InvalidArgument: If the key ends in `/`, or has a wildcard, or an empty or dot segment.
        """
        if not isinstance(key, str) or not key or key.endswith("/"):
            raise InvalidArgument(f"the key {key!r:.80} names no object: use Policy.for_prefix for a folder")
        _check_segments(key, f"the key {key!r}")
        return cls._allowing(bucket, key, access)

    @classmethod
    def for_prefix(cls, bucket: str, prefix: str, access: Access = "read-write") -> Self:
        """Return a policy that allows access only to keys under `prefix`.

        Args:
            bucket: The bucket's name.
            prefix: A folder that ends in `/`, such as `users/{sub}/`.
            access: `"read"` includes listing, and `"write"` includes deleting. Both cover old versions too.

        Raises:
            InvalidArgument: If the prefix is empty, lacks its final `/`, or has a wildcard or a dot segment.
        """
        if not isinstance(prefix, str) or not prefix:
            raise InvalidArgument("the prefix is empty, which limits nothing: use Policy.for_bucket for that")
        if not prefix.endswith("/"):
            raise InvalidArgument(f"the prefix {prefix!r} would also match its neighbours: end it with '/'")
        if re.search("[{}]", PLACEHOLDER.sub("", prefix)):
            raise InvalidArgument(f"the prefix {prefix!r} has braces, and the only placeholders are {{sub}}, {{iss}}")
        _check_segments(prefix[:-1], f"the prefix {prefix!r}")
        return cls._allowing(bucket, f"{prefix}*", access)

    @classmethod
    def for_bucket(cls, bucket: str, access: Access = "read-write") -> Self:
        """Return a policy that allows access to every key in a bucket.

        Args:
            bucket: The bucket's name.
            access: `"read"` includes listing, and `"write"` includes deleting. Both cover old versions too.
        """
        return cls._allowing(bucket, "*", access)

    def to_json(self) -> str:
        """Return the policy as compact JSON, with any `{sub}` and `{iss}` still in place."""
        return self._json

    def __or__(self, other: "PolicyLike") -> "Policy":
        other = Policy(other)
        return Policy._of(_union(self._json, other._json), self._parts + other._parts)

    def __ror__(self, other: "PolicyLike") -> "Policy":
        return Policy(other) | self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __repr__(self) -> str:
        return f"Policy({self._json!r})"


PolicyLike = Policy | Mapping[str, Any] | str
"""A `Policy`, or a policy document as a dict or JSON text."""


@lru_cache(maxsize=RECENT_POLICIES)
def _text_of(scope: _Scope) -> str:
    return _normalise({"Statement": _statements(scope, _ANY_STORE)})


@lru_cache(maxsize=RECENT_POLICIES)
def _union(first: str, second: str) -> str:
    return _normalise({"Statement": merged(statements_of(first) + statements_of(second))})


def session_policy(policy: PolicyLike | None) -> str | None:
    """The text to send to STS. Only `None` means no limit."""
    if policy is None:
        return None
    text = policy._json if isinstance(policy, Policy) else _normalise(policy)
    if len(text) > MAX_POLICY and (size := len(fill(text, _SHORTEST_VALUES))) > MAX_POLICY:
        raise InvalidArgument(_too_large(size))
    return text


def cloud_policy(policy: PolicyLike | None, role_arn: str | None) -> str | None:
    """The text to send instead if the role is a cloud's, which needs more of `for_prefix` and its like."""
    if role_arn is None or not isinstance(policy, Policy) or (style := policy_style(role_arn)) is None:
        return None
    return _restyle(policy._parts, style) if any(isinstance(part, _Scope) for part in policy._parts) else None


@lru_cache(maxsize=RECENT_POLICIES)
def _restyle(parts: tuple[_Scope | str, ...], style: PolicyStyle) -> str:
    statements: list[Statement] = []
    key_actions: list[str] = []
    for part in parts:
        if isinstance(part, str):
            statements += statements_of(part)
        else:
            statements += _statements(part, style)
            key_actions += style.keys_to_write if "write" in part.access else style.keys_to_read
    if key_actions:
        only_through_s3 = {"StringLike": {"kms:ViaService": ["s3.*"]}}
        actions = list(dict.fromkeys(key_actions))
        statements.append({"Effect": "Allow", "Action": actions, "Resource": ["*"], "Condition": only_through_s3})
    text, bare = _normalise({"Statement": merged(statements)}), PolicyStyle(style.partition)
    # A policy that fitted without the further actions must still work.
    return text if len(fill(text, _LONG_VALUES)) <= MAX_POLICY or style == bare else _restyle(parts, bare)


def with_locations(text: str | None) -> str | None:
    """The policy with GetBucketLocation on the buckets that it names, if there is room."""
    if text is None or not (buckets := sorted(set(re.findall(r'"(arn:[\w-]+:s3:::[^"/]+)', text)))):
        return text
    wider = (
        Policy(text) | {"Statement": {"Effect": "Allow", "Action": "s3:GetBucketLocation", "Resource": buckets}}
    )._json
    return wider if len(fill(wider, _LONG_VALUES)) <= MAX_POLICY else text


def spelled_out(text: str) -> str:
    """The policy with names in place of the wildcard actions that `for_prefix` allows."""
    document = json.loads(text)
    for statement in document["Statement"]:
        if statement.get("Effect") == "Allow" and statement.get("Action"):
            statement["Action"] = [name for one in statement["Action"] for name in _SPELLED_OUT.get(one, [one])]
    return _normalise(document)


def statements_of(text: str) -> list[Statement]:
    """The statements of a policy's normalised text."""
    return list(json.loads(text)["Statement"])


def merged(statements: list[Statement]) -> list[Statement]:
    """The same rights in fewer bytes: statements that differ only in their resources, or prefixes, become one."""
    for path in (("Condition", "StringLike", "s3:prefix"), ("Resource",)):
        by_the_rest: dict[str, tuple[Statement, list[Any]]] = {}
        for statement in json.loads(json.dumps(statements)):
            holder = statement
            for name in path[:-1]:
                holder = holder.get(name) or {}
            values = found if isinstance(found := holder.get(path[-1]), list) else []
            own, values[:] = values.copy(), []  # emptied in place, to compare the rest
            _, union = by_the_rest.setdefault(json.dumps([statement, not own], sort_keys=True), (statement, values))
            union += [value for value in own if value not in union]
        statements = [statement for statement, _ in by_the_rest.values()]
    return statements


def needs_subject(text: str | None) -> bool:
    """Whether the policy can only be sent with a token's subject or issuer filled in."""
    return text is not None and ("{sub}" in text or "{iss}" in text)


def fill_from(text: str, claims: Mapping[str, Any]) -> str:
    """The policy for a token with these claims. If it is too large, only an outsize claim is the token's fault."""
    values = values_of(text, claims)
    if len(filled := fill(text, values)) > MAX_POLICY:
        fault = _too_large(len(filled))
    elif _has_overlong_resource(filled):
        fault = f"the session policy names a key or prefix of over {_MAX_KEY:,} bytes: use a shorter one"
    else:
        return filled
    if len(values.get("{sub}", "").encode()) > _MAX_CLAIM:
        raise UnusableToken(f"the token's subject has over {_MAX_CLAIM} bytes, and with it {fault}")
    raise ExchangeMisconfigured(f"with the token's claims filled in, {fault}")


def _has_overlong_resource(text: str) -> bool:
    """No key can match such a resource, and it crashes some stores."""
    if len(text) <= _MAX_KEY:
        return False
    found = [one.get(name) for one in statements_of(text) for name in ("Resource", "NotResource")]
    arns = [arn.rstrip("*") for arns in found for arn in arns or ()]
    return any(len(half.encode(errors="replace")) > _MAX_KEY for arn in arns for half in arn.split("/", 1))


def _check_segments(path: str, what: str) -> None:
    if fault := next(filter(None, map(segment_fault, path.split("/"))), None):
        raise InvalidArgument(f"{what} cannot go into a policy: a segment {fault}")


def _too_large(size: int) -> str:
    return (
        f"the session policy takes {size:,} bytes, and stores allow {MAX_POLICY:,}: "
        "use fewer or shorter prefixes, or move rules into the role's policy"
    )


def _statements(scope: _Scope, style: PolicyStyle) -> list[Statement]:
    arn, pattern = f"arn:{style.partition}:s3:::{scope.bucket}", scope.pattern
    reads, writes = "read" in scope.access, "write" in scope.access
    actions = [*_READ, *style.read] * reads + [*_WRITE, *style.write] * writes
    statements: list[Statement] = [{"Effect": "Allow", "Action": actions, "Resource": [f"{arn}/{pattern}"]}]
    if writes and pattern == "*":
        statements.append({"Effect": "Allow", "Action": ["s3:ListBucketMultipartUploads"], "Resource": [arn]})
    if reads and pattern.endswith("*"):
        # Stores take a listing's resource to be `bucket`, `bucket/` or `bucket/prefix`. The last kind must be confined
        # by that alone: in its conditions `*` stops at `/`, and `[a-z]` is a wildcard.
        actions.append(_LIST)
        statements.append({"Effect": "Allow", "Action": [_LIST], "Resource": [arn, f"{arn}/"]})
        if pattern != "*":
            statements[-1]["Condition"] = {"StringLike": {"s3:prefix": [pattern]}}
    return statements


def _normalise(document: Mapping[str, Any] | str) -> str:
    """Serialise a policy as stores do before they check its size: compact, with lists for single values."""
    try:
        text = document.removeprefix("\ufeff").strip() if isinstance(document, str) else json.dumps(dict(document))
        parsed = json.loads(text or "{}")
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidArgument(f"the policy must be a Policy, a dict or JSON text: {error}") from None
    statements = parsed.get("Statement") if isinstance(parsed, dict) else None
    if isinstance(statements, dict) and statements:
        statements = [statements]
    if not (statements and isinstance(statements, list) and all(isinstance(one, dict) for one in statements)):
        raise InvalidArgument("the policy is empty: give it a Statement, or pass None for no session policy")
    for statement in statements:
        for name in ("Action", "NotAction", "Resource", "NotResource"):
            if isinstance(names := statement.get(name), str):
                statement[name] = [names]
            elif names is not None and not (isinstance(names, list) and all(isinstance(one, str) for one in names)):
                raise InvalidArgument(f"a statement's {name} must be text, or a list of texts")
        tests = statement.get("Condition")
        if tests is not None and not (isinstance(tests, dict) and all(isinstance(one, dict) for one in tests.values())):
            raise InvalidArgument("a statement's Condition must have the form {operator: {key: values}}")
    text = json.dumps({"Version": "2012-10-17", **parsed, "Statement": statements}, separators=(",", ":"))
    if _has_overlong_resource(text):
        raise InvalidArgument(f"the policy names a key or prefix of over {_MAX_KEY:,} bytes, which no key can match")
    return text

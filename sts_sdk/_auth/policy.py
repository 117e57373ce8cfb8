"""Session policies, which narrow what a role allows."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

from .._input import bucket_name, choice
from .._stores import PolicyStyle, policy_style
from ..errors import InvalidArgument, UnusableToken

MAX_POLICY = 2048

_MAX_KEY = 1024
_SUBJECT = "{sub}"
_SUBJECT_ROOM = 64
_WIDENS = re.compile(r"[*?$\\]")
# The guard of folder markers needs GetObjectAttributes. A store that does not know it takes this wildcard for the ACL.
_READ = ["s3:GetObject", "s3:GetObjectTagging", "s3:GetObjectVersion", "s3:GetObjectA*"]
# Stores name their multipart actions differently and refuse unknown ones, but all take these wildcards.
_WRITE = ["s3:PutObject", "s3:PutObjectTagging", "s3:DeleteObject", "s3:*Multipart*", "s3:*Part*"]
# For a store that knows no wildcard but `s3:*`.
_SPELLED_OUT = {
    "s3:GetObjectA*": "s3:GetObjectAttributes",
    "s3:*Multipart*": "s3:AbortMultipartUpload",
    "s3:*Part*": "s3:ListMultipartUploadParts",
}
_ANY_STORE = PolicyStyle()

Access = Literal["read", "write", "read-write"]


class _Scope(NamedTuple):
    """What one call of `for_prefix` or `for_bucket` allows."""

    bucket: str
    prefix: str
    access: str


class Policy:
    """An IAM policy. `{sub}` in it stands for the exchanged token's subject. `a | b` has the statements of both.

    Args:
        document: A dict, JSON text or another `Policy`.

    Raises:
        InvalidArgument: If it is not JSON, or has no statement.
    """

    __slots__ = ("_json", "_scopes")

    def __init__(self, document: "PolicyLike"):
        self._json: str = document._json if isinstance(document, Policy) else _normalise(document)
        self._scopes: tuple[_Scope, ...] = _scopes_of(document)

    @classmethod
    def _allowing(cls, bucket: str, prefix: str, access: Access) -> Self:
        scope = _Scope(bucket_name(bucket), prefix, choice(access, "access", "read", "write", "read-write"))
        policy = cls({"Statement": _statements(scope, _ANY_STORE)})
        policy._scopes = (scope,)
        return policy

    @classmethod
    def for_prefix(cls, bucket: str, prefix: str, access: Access = "read-write") -> Self:
        """Return a policy that allows access only to keys under `prefix`.

        Args:
            bucket: The bucket's name.
            prefix: A folder that ends in `/`, such as `users/{sub}/`.
            access: `"read"` includes listing, and `"write"` includes deleting.

        Raises:
            InvalidArgument: If the prefix is empty, lacks its final `/`, or has a wildcard or a dot segment.
        """
        if not isinstance(prefix, str) or not prefix:
            raise InvalidArgument("the prefix is empty, which limits nothing: use Policy.for_bucket for that")
        if not prefix.endswith("/"):
            raise InvalidArgument(f"the prefix {prefix!r} would also match its neighbours: end it with '/'")
        if re.search("[{}]", prefix.replace(_SUBJECT, "")):
            raise InvalidArgument(f"the prefix {prefix!r} has braces, and {_SUBJECT} is the only placeholder")
        for segment in prefix[:-1].split("/"):
            if fault := _segment_fault(segment):
                raise InvalidArgument(f"the prefix {prefix!r} cannot go into a policy: a segment {fault}")
        return cls._allowing(bucket, prefix, access)

    @classmethod
    def for_bucket(cls, bucket: str, access: Access = "read-write") -> Self:
        """Return a policy that allows access to every key in a bucket.

        Args:
            bucket: The bucket's name.
            access: As in `for_prefix`.
        """
        return cls._allowing(bucket, "", access)

    def to_json(self) -> str:
        """Return the policy as compact JSON, with any `{sub}` still in place."""
        return self._json

    def __or__(self, other: "PolicyLike") -> "Policy":
        statements = json.loads(self._json)["Statement"]
        statements += [new for new in json.loads(Policy(other)._json)["Statement"] if new not in statements]
        both = Policy({"Statement": statements})
        both._scopes = (*_scopes_of(self), *_scopes_of(other))
        return both

    def __ror__(self, other: "PolicyLike") -> "Policy":
        return Policy(other) | self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __repr__(self) -> str:
        return f"Policy({self._json!r})"


PolicyLike = Policy | Mapping[str, Any] | str


def session_policy(policy: PolicyLike | None) -> str | None:
    """The text to send to STS. Only `None` means no limit."""
    if policy is None:
        return None
    text = policy._json if isinstance(policy, Policy) else _normalise(policy)
    _check_size(text.replace(_SUBJECT, "x") if len(text) > MAX_POLICY else text)
    return text


def cloud_policy(policy: PolicyLike | None, role_arn: str | None) -> str | None:
    """The text to send instead if the role is a cloud's, which needs more of `for_prefix` and `for_bucket`."""
    if role_arn is None or not isinstance(policy, Policy) or (style := policy_style(role_arn)) is None:
        return None
    return _restyle(policy._json, _scopes_of(policy), style)


@lru_cache(maxsize=64)
def _restyle(text: str, scopes: tuple[_Scope, ...], style: PolicyStyle) -> str:
    document = json.loads(text)
    key_actions: list[str] = []
    for scope in scopes:
        for plain, styled in zip(_statements(scope, _ANY_STORE), _statements(scope, style), strict=True):
            document["Statement"] = [styled if old == plain else old for old in document["Statement"]]
        key_actions += style.keys_to_write if "write" in scope.access else style.keys_to_read
    if key_actions:
        only_through_s3 = {"StringLike": {"kms:ViaService": ["s3.*"]}}
        actions = list(dict.fromkeys(key_actions))
        document["Statement"].append(
            {"Effect": "Allow", "Action": actions, "Resource": "*", "Condition": only_through_s3}
        )
    styled_text, bare = _normalise(document), PolicyStyle(style.partition)
    # A policy that fitted without the further actions must still work.
    return (
        styled_text
        if len(styled_text) <= MAX_POLICY - _SUBJECT_ROOM * text.count(_SUBJECT) or style == bare
        else _restyle(text, scopes, bare)
    )


def spelled_out(text: str) -> str:
    """The policy with names in place of the wildcard actions that `for_prefix` allows."""
    document = json.loads(text)
    for statement in document["Statement"]:
        if statement.get("Effect") == "Allow" and "Action" in statement:
            statement["Action"] = [_SPELLED_OUT.get(action, action) for action in statement["Action"]]
    return _normalise(document)


def _scopes_of(policy: object) -> tuple[_Scope, ...]:
    return getattr(policy, "_scopes", ())


def needs_subject(text: str | None) -> bool:
    """Whether the policy can only be sent with a token's subject filled in."""
    return text is not None and _SUBJECT in text


def fill_subject(text: str, subject: object) -> str:
    """Replace `{sub}` with `subject`. Refuse a subject that would give access outside its own prefix."""
    if not isinstance(subject, str):
        raise UnusableToken("the policy uses {sub}, but the token is not a JWT with a sub claim of text")
    if fault := _segment_fault(subject):
        raise UnusableToken(f"the token's subject {subject!r:.80} cannot go into a policy: it {fault}")
    if len(filled := text.replace(_SUBJECT, json.dumps(subject)[1:-1])) > MAX_POLICY:
        raise UnusableToken(f"the token's subject is so long that the session policy passes {MAX_POLICY:,} bytes")
    if _has_overlong_resource(filled):
        raise UnusableToken(f"the token's subject is so long that its prefix passes a key's {_MAX_KEY:,} bytes")
    return filled


def _has_overlong_resource(text: str) -> bool:
    """No key can match such a resource, and it crashes some stores."""
    if len(text) <= _MAX_KEY:
        return False
    found = [one.get(name) for one in json.loads(text)["Statement"] for name in ("Resource", "NotResource")]
    arns = [str(arn).rstrip("*") for arns in found if isinstance(arns, list) for arn in arns]
    return any(len(half.encode(errors="replace")) > _MAX_KEY for arn in arns for half in arn.split("/", 1))


def _segment_fault(segment: str) -> str | None:
    if found := _WIDENS.search(segment):
        return f"has {found[0]!r}, which stores read as a wildcard, a variable or a separator"
    if "/" in segment:
        return "has '/', and so would lie inside another user's prefix"
    if segment.strip() in ("", ".", ".."):
        return "is empty or a dot segment, which stores resolve to another place"
    return None if segment.isprintable() else "has a character that cannot be printed"


def _check_size(text: str) -> None:
    if len(text) > MAX_POLICY:
        raise InvalidArgument(
            f"the session policy takes {len(text):,} bytes, and stores allow {MAX_POLICY:,}: "
            "use fewer or shorter prefixes, or move rules into the role's policy"
        )


def _statements(scope: _Scope, style: PolicyStyle) -> list[dict[str, Any]]:
    arn, reads = f"arn:{style.partition}:s3:::{scope.bucket}", "read" in scope.access
    actions = [*_READ, *style.read] * reads + [*_WRITE, *style.write] * ("write" in scope.access)
    statements: list[dict[str, Any]] = [{"Effect": "Allow", "Action": actions, "Resource": [f"{arn}/{scope.prefix}*"]}]
    if "write" in scope.access and not scope.prefix:
        statements.append({"Effect": "Allow", "Action": ["s3:ListBucketMultipartUploads"], "Resource": [arn]})
    if reads:
        # Some stores deny every listing unless both resources are named.
        listing = ["s3:ListBucket", *style.listing]
        statements.append({"Effect": "Allow", "Action": listing, "Resource": [arn, f"{arn}/*"]})
        if scope.prefix:
            statements[-1]["Condition"] = {"StringLike": {"s3:prefix": [f"{scope.prefix}*"]}}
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
            if isinstance(statement.get(name), str):
                statement[name] = [statement[name]]
    text = json.dumps({"Version": "2012-10-17", **parsed, "Statement": statements}, separators=(",", ":"))
    if _has_overlong_resource(text):
        raise InvalidArgument(f"the policy names a key or prefix of over {_MAX_KEY:,} bytes, which no key can match")
    return text

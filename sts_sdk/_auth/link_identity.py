"""The identity that signs links, on a store where a link's access key suffices to write."""

import json
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from ..errors import InvalidArgument, UnusableSigner
from .context import Context
from .identities import Identity, Parameters
from .policy import RECENT_POLICIES, session_policy
from .tokens import Summary

# An upload to a bucket with default retention needs the last one.
_LINK_ACTIONS = ("s3:GetObject", "s3:GetObjectVersion", "s3:PutObject", "s3:PutObjectRetention")
_HEADER = "s3:x-amz-content-sha256"  # only this makes the store skip a signature, and no link needs it
_EVERYWHERE = ["arn:aws:s3:::*"]
_GUARD = {"Effect": "Deny", "Action": ["s3:Put*"], "Resource": _EVERYWHERE, "Condition": {"Null": {_HEADER: [False]}}}
# One statement in place of two: every link holds the policy, and hashing that is most of the time that it takes.
_GUARDED_ROLE = {
    "Effect": "Allow",
    "Action": ["s3:*"],
    "Resource": _EVERYWHERE,
    "Condition": {"Null": {_HEADER: [True]}},
}


class LinkIdentity(Identity):
    """Another identity's proof, under the policy for links. Each new view makes one, and `copy.copy` is slow."""

    __slots__ = ("_action", "_base")

    def __init__(self, base: Identity):
        self._base, self._key = base, base._key + b"links"
        self._policy, self._cloud_policy = _link_policy(base._policy), None
        self._action, self._role_arn = base._action, base._role_arn  # type: ignore[misc]
        self._duration, self._session_name = base._duration, base._session_name
        self._is_fixed, self._is_shareable, self._signed_by = base._is_fixed, base._is_shareable, None
        self._is_service = base._is_service

    async def _resolve(self, context: Context) -> Parameters:
        return await self._base._resolve(context)

    def _proves_until(self) -> float:
        return self._base._proves_until()

    def _jwt_in(self, parameters: Parameters) -> str:
        return self._base._jwt_in(parameters)

    def _summary_of(self, token: str) -> Summary:
        return self._base._summary_of(token)


@lru_cache(maxsize=RECENT_POLICIES)
def _link_policy(text: str | None) -> str | None:
    """The session policy `text` with the guard, and without what no link can use. It never allows more."""
    if text is None:
        return session_policy({"Statement": [_GUARDED_ROLE]})
    statements = filter(None, map(_for_links, json.loads(text)["Statement"]))
    try:
        return session_policy({"Statement": [*statements, _GUARD]})
    except InvalidArgument as error:
        raise UnusableSigner(f"with the guard that a link needs on this store, {error}") from None


def _for_links(statement: dict[str, Any]) -> dict[str, Any] | None:
    if statement.get("Effect") != "Allow" or not isinstance(statement.get("Action"), list):
        return statement
    # Patterns stay as they are, since a store may refuse a condition that does not suit a named action.
    actions = [one for one in statement["Action"] if any(fnmatchcase(name, str(one)) for name in _LINK_ACTIONS)]
    if not actions:
        return None
    return {name: value for name, value in statement.items() if name != "Sid"} | {"Action": actions}

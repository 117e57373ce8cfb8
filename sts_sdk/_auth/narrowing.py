"""Compares what session policies allow, with each other and with a request. Where in doubt, it allows less."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache

from .._stores.policy_rules import IMPLYING_ACTIONS, SERVICES_WITHOUT_RESOURCES, takes_condition
from ..errors import AccessDenied, InvalidArgument
from .policy import RECENT_POLICIES, Statement, merged, session_policy, statements_of

_UNDERSTOOD = {"Sid", "Effect", "Action", "Resource", "Condition"}
_VARIABLE = re.compile(r"\$?\{[^}]*\}")
_HOLDS_WITHOUT_KEY = re.compile("Not|IfExists|Null|ForAllValues")
_ACTION_OF = {"GET": "s3:GetObject", "HEAD": "s3:GetObject", "DELETE": "s3:DeleteObject"}


@lru_cache(maxsize=RECENT_POLICIES)
def intersect(first: str, second: str) -> str:
    """A policy that allows only what both allow."""
    ours, theirs = statements_of(first), statements_of(second)
    allowed = [both for one in _allows(ours) for other in _allows(theirs) if (both := _in_both(one, other))]
    if not allowed:
        raise InvalidArgument("this policy allows nothing that the view's earlier policy does, and cannot widen it")
    denied = [{**one, "Sid": None} for one in (*ours, *theirs) if one.get("Effect") != "Allow"]
    statements = [{name: value for name, value in one.items() if value} for one in (*allowed, *denied)]
    return session_policy({"Statement": merged(statements)}) or ""


def require_exact_case(policy: str, method: str, bucket: str, key: str) -> None:
    """Deny a key or prefix that `policy` covers in another case, unless it also allows this use of it as spelled."""
    path, action = f"{bucket}/{key}", _ACTION_OF.get(method, "s3:PutObject")
    near = [one for one in _resources(policy) if fnmatchcase(path.casefold(), one[0].casefold())]
    exact = [actions for pattern, actions in near if fnmatchcase(path, pattern)]
    if len(exact) < len(near) and not any(_covers_action(wide, action) for actions in exact for wide in actions):
        message = f"{key!r:.200} was not asked for: the session policy names it only in another letter case"
        raise AccessDenied(message, status=403, code="AccessDenied")


@lru_cache(maxsize=RECENT_POLICIES)
def _resources(policy: str) -> list[tuple[str, list[str]]]:
    """Each pattern of `bucket/key` that is allowed, with its actions."""
    allows = [one for one in statements_of(policy) if one.get("Effect") == "Allow"]
    pairs = [(arn, one.get("Action") or []) for one in allows for arn in one.get("Resource") or ()]
    return [(arn.split(":::", 1)[-1].replace("[", "[[]"), actions) for arn, actions in pairs]


def _allows(statements: list[Statement]) -> list[Statement]:
    if any(one.get("Effect") not in ("Allow", "Deny") for one in statements):  # it must not pass for a Deny
        raise InvalidArgument("to combine two policies, each statement's Effect must be exactly 'Allow' or 'Deny'")
    found = [one for one in statements if one.get("Effect") == "Allow"]
    if unknown := {name for one in found for name in one} - _UNDERSTOOD:
        raise InvalidArgument(f"a policy with {min(unknown)} cannot be combined with another: pass a single policy")
    return found


def _in_both(one: Statement, other: Statement) -> Statement | None:
    conditions = {operator: dict(tests) for operator, tests in (one.get("Condition") or {}).items()}
    for operator, tests in (other.get("Condition") or {}).items():
        for name, values in tests.items():
            if (earlier := conditions.setdefault(operator, {}).setdefault(name, values)) != values:
                if operator != "StringLike" or not (narrower := _narrower(earlier, values, _covers)):
                    return None
                conditions[operator][name] = narrower
    if not (resources := _narrower(one.get("Resource"), other.get("Resource"), _covers)):
        return None
    actions = _narrower(one.get("Action"), other.get("Action"), _covers_action)
    for side in (one, other):
        actions = [_no_wider(action, side["Action"]) for action in actions if _can_carry_conditions(action, side)]
    return {"Effect": "Allow", "Action": actions, "Resource": resources, "Condition": conditions} if actions else None


def _can_carry_conditions(action: str, statement: Statement) -> bool:
    """An action whose requests lack a condition's key never met that condition, so it can be left out."""
    for operator, tests in (statement.get("Condition") or {}).items():
        if action not in statement["Action"] and (keys := [key for key in tests if not takes_condition(action, key)]):
            if _HOLDS_WITHOUT_KEY.search(operator):
                raise InvalidArgument(
                    f"to combine the two policies, {action} would need the condition on {keys[0]}, which stores "
                    "refuse: give that condition a statement of its own, with only the actions that it is for"
                )
            return False
    return True


def _no_wider(action: str, allowed: list[str]) -> str:
    """`action`, in a spelling that implies no other action unless `allowed` has that too."""
    if action in IMPLYING_ACTIONS and action not in allowed:
        implied, alone = IMPLYING_ACTIONS[action]
        return action if any(_covers_action(wide, implied) for wide in allowed) else alone
    return action


def _narrower(ours: object, theirs: object, covers: Callable[[str, str], bool]) -> list[str]:
    """The patterns of either list that a pattern of the other covers."""
    one, other = (
        [str(item) for item in (side if isinstance(side, list) else [side]) if item] for side in (ours, theirs)
    )
    pairs = [(pattern, others) for patterns, others in ((one, other), (other, one)) for pattern in patterns]
    return list(dict.fromkeys(pattern for pattern, others in pairs if any(covers(wide, pattern) for wide in others)))


def _covers_action(wide: str, narrow: str) -> bool:
    """Only a `*` stands for other characters here: a `?` must not match the `*` of `narrow`."""
    is_unconfined = wide.startswith("*") and narrow.startswith(SERVICES_WITHOUT_RESOURCES)
    return not is_unconfined and fnmatchcase(narrow, re.sub(r"[?\[]", r"[\g<0>]", wide))


def _covers(wide: str, narrow: str) -> bool:
    """Whether `wide` matches all that `narrow` does: it is the same, or ends in `*` and `narrow` starts like it."""
    start = wide.removesuffix("*")
    splits_variable = any(found.start() < len(start) < found.end() for found in _VARIABLE.finditer(narrow))
    return wide == narrow or (wide.endswith("*") and narrow.startswith(start) and not splits_variable)

"""Makes `if_absent` and `if_match` mean the same on stores that check them in part, or not at all."""

from .._core.request import Request
from ..errors import AccessDenied, Error, NotFound, PreconditionFailed, ServiceError
from .headers import bare_etag, lists_etag
from .target import Target

_CUSTOMER_KEY = "x-amz-server-side-encryption-customer-"
_NO_OBJECT = "if_match cannot hold, since there is no such object"


async def guard_conditions(target: Target, write: Request) -> Request:
    """Look at the object first where the store would not. Returns `write` as this store wants it."""
    wanted = write.headers.get("if-match")
    is_ignored = write.operation in target._dialect.writes.ignores_conditions_on
    may_recreate = wanted and not target._dialect.writes.enforces_if_match_on_missing_key
    if may_recreate or (is_ignored and (wanted or "if-none-match" in write.headers)):
        await _check(target, write, wanted)
    if wanted and target._dialect.writes.needs_unquoted_if_match:
        return write._replace(headers={**write.headers, "if-match": bare_etag(wanted)})
    return write


async def _check(target: Target, write: Request, wanted: str | None) -> None:
    try:
        found = await target._send(head_of(write), lambda reply: bare_etag(reply.header(b"etag")))
    except NotFound as error:
        if wanted and error.code != "NoSuchBucket":
            raise _failed(write, _NO_OBJECT) from None
    except ServiceError as error:
        # A writer may lack read permission, or the old customer key. That is safe only if the store checks too.
        if write.operation in target._dialect.writes.ignores_conditions_on:
            if isinstance(error, AccessDenied):
                error.args = (
                    f"{error}. This store ignores if_absent and if_match here, so the client must read first",
                )
            raise
    else:
        if write.operation not in target._dialect.writes.ignores_conditions_on:
            return
        if wanted is None:
            raise _failed(write, "if_absent does not hold, since the object exists")
        if not lists_etag(wanted, found):
            raise _failed(write, "if_match does not hold, since the object has another ETag")


def as_failed_condition(write: Request, error: Error) -> Error:
    """Some stores answer 404, not 412, to `if_match` on a missing key."""
    if "if-match" in write.headers and isinstance(error, NotFound) and error.code == "NoSuchKey":
        return _failed(write, _NO_OBJECT)
    return error


def head_of(write: Request) -> Request:
    """A HEAD of the object that `write` is about."""
    customer_key = {name: value for name, value in write.headers.items() if name.startswith(_CUSTOMER_KEY)}
    return Request("HeadObject", "HEAD", write.bucket, write.path, headers=customer_key)


def _failed(write: Request, reason: str) -> PreconditionFailed:
    return PreconditionFailed(f"{write} wrote nothing: {reason}", status=412, code="PreconditionFailed")

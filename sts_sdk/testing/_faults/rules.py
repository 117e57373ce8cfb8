"""`Faults`: what a test wants to go wrong, and the log of requests. `proxy` carries it out."""

import math
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Literal, TypedDict, Unpack

from sts_sdk._s3.base.options import refuse_unknown
from sts_sdk.errors import Error, InvalidArgument

from .operations import ANY, LISTINGS, UPLOADS, WITH_BUCKET, WITH_KEY, check_operation, usual_status


@dataclass
class LoggedRequest:
    """One request in `Faults.requests`."""

    operation: str
    """botocore's name for it. A form upload is `"PostObject"`, and what is neither S3 nor STS is `"Unknown"`."""
    bucket: str | None = None
    """The bucket, if the request names one."""
    key: str | None = None
    """The object's key, decoded, if the request names one."""
    status: int | None = None
    """The status that was sent to the client. `None` while it waits, and if it got no reply."""
    fault: str | None = None
    """The last fault that hit it, as the name of the method that set it, such as `"fail"`."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Its headers, by lower-case name. One that holds a secret, such as `authorization`, has the value `"***"`."""
    _prefix: str = field(default="", repr=False)  # of a listing


@dataclass(frozen=True)
class InjectedError:
    """An error reply that the proxy sends in the store's place."""

    status: int
    code: str | None
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)


class FaultFilter(TypedDict, total=False):
    """Which of an operation's requests a fault hits.

    Attributes:
        key: Only those for exactly this key.
        prefix: Only those for keys that start with it, and listings whose prefix does.
        bucket: Only those for this bucket.
        skip: How many of them pass before the first is hit.
    """

    key: str | None
    prefix: str | None
    bucket: str | None
    skip: int


@dataclass
class Rule:
    """One fault: the requests that it hits, at which stage, and what the proxy does to them."""

    stage: str
    operation: str
    times: int | None
    error: InjectedError | None = None
    seconds: float = 0
    after: int = 0  # how many bytes of a body pass unharmed
    how: str = "close"
    meanwhile: Callable[[], object] | None = None
    key: str | None = None
    prefix: str | None = None
    bucket: str | None = None
    skip: int = 0
    seen: int = 0  # requests that fitted

    def __post_init__(self) -> None:
        if type(self.after) is not int or self.after < 0:
            raise InvalidArgument(f"after must be a number of bytes, from 0, not {self.after!r}.")
        if self.how not in ("close", "reset", "silence"):
            raise InvalidArgument(f"how must be 'close', 'reset' or 'silence', not {self.how!r}.")
        if self.meanwhile is not None and not callable(self.meanwhile):
            raise InvalidArgument(f"meanwhile must be a function, not {self.meanwhile!r}.")
        check_operation(operation := self.operation)
        if type(self.skip) is not int or self.skip < 0:
            raise InvalidArgument(f"skip must be a number of requests, from 0, not {self.skip!r}.")
        for name, operations in {"bucket": WITH_BUCKET, "key": WITH_KEY, "prefix": WITH_KEY | LISTINGS}.items():
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value):
                raise InvalidArgument(f"{name} must be a name, as text, not {value!r}.")
            if value is not None and operation != ANY and operation not in operations:
                raise InvalidArgument(f"The URL of {operation} names no {name}, so nothing would match. Leave it out.")
        if (times := self.times) is not None and (type(times) is not int or times < 0):
            raise InvalidArgument(f"times must be a whole number from 0, or None for every request, not {times!r}.")

    def fits(self, request: LoggedRequest) -> bool:
        return (
            self.times != 0
            and self.operation in (ANY, request.operation)
            and self.bucket in (None, request.bucket)
            and self.key in (None, request.key)
            and (request.key or request._prefix).startswith(self.prefix or "")
        )

    def why_unfired(self, requests: list[LoggedRequest]) -> str:
        given = "".join(f", {name}={value!r}" for name in FaultFilter.__annotations__ if (value := getattr(self, name)))
        if self.seen:
            reason = f"Only {self.seen} requests fitted."
        elif "*" in f"{self.key}{self.prefix}":
            reason = "There are no wildcards: for all keys in a folder, use prefix='folder/'."
        else:
            reason = f"The log has: {', '.join(sorted({one.operation for one in requests})) or 'nothing'}."
        return f"sts_faults.{self.stage.split()[0]}({self.operation!r}{given}) never fired. {reason}"


class Faults:
    """Makes requests to the sandbox fail, on the wire, for a client in any language. The fixture `sts_faults` gives it.

    Every fault takes these arguments. Faults of one kind that fit the same request are used in the order of the calls.

    - `operation`: an S3 or STS operation as botocore names it, such as `"PutObject"`, or `"*"` for all.
    - `key`, `prefix`, `bucket` and `skip`: see `FaultFilter`.
    - `times`: how many requests it hits, or `None` for all until the test ends. A retry is a request of its own.
    """

    requests: list[LoggedRequest]
    """The requests that have arrived, oldest first. You may clear it."""

    def __init__(self) -> None:
        self.requests = []
        self._lock = threading.Lock()
        self._rules: list[Rule] = []
        self._unfired: list[Rule] = []
        self._cleared = threading.Event()
        self._unexpired: set[str] | None = None
        self._ended = False
        self._callback_error: BaseException | None = None

    def __repr__(self) -> str:
        return f"<Faults, {len(self.requests)} requests>"

    def fail(
        self,
        operation: str,
        *,
        status: int | None = None,
        code: str | None = None,
        message: str = "sts_faults made this request fail.",
        headers: Mapping[str, str] | None = None,
        times: int | None = 1,
        **only: Unpack[FaultFilter],
    ) -> None:
        """Answer with an error. The store never sees the request.

        Args:
            operation: The operation's name, or `"*"`.
            status: The HTTP status. By default the usual one for a well-known `code`, else 503. 200 gives an error
                inside a success, as S3 may for a copy or a Complete.
            code: The error's code. By default the usual one for `status`, such as `"SlowDown"` for 503.
            message: The error's message.
            headers: More headers for the reply, such as `Retry-After`.
            times: How many requests fail, or `None` for all.
            **only: `FaultFilter`: key, prefix, bucket, skip.

        Raises:
            InvalidArgument: The operation is unknown or has no such `key` or `bucket`, or a value is out of range.
        """
        if not isinstance(code, str | None) or not isinstance(message, str):
            raise InvalidArgument("code and message must be text, such as code='SlowDown'. A number goes in status=.")
        status = usual_status(code) if status is None else status
        if not isinstance(status, int) or not 200 <= status <= 599:
            raise InvalidArgument(f"status must be a number from 200 to 599, not {status!r}.")
        lines = {name: str(value).strip() for name, value in (headers or {}).items()}
        if not all(re.fullmatch(r"[\w-]+\n[ -~]*", f"{name}\n{value}", re.ASCII) for name, value in lines.items()):
            raise InvalidArgument("headers must have plain names, and values of one line of ASCII.")
        self._add(Rule("fail", operation, times, InjectedError(int(status), code, message, lines)), only)

    def delay(
        self,
        operation: str,
        seconds: float | timedelta,
        *,
        times: int | None = None,
        **only: Unpack[FaultFilter],
    ) -> None:
        """Hold requests before they reach the store. One that is still held when the faults end is dropped.

        Args:
            operation: The operation's name, or `"*"`.
            seconds: How long each is held.
            times: How many requests are held. By default, all.
            **only: `FaultFilter`: key, prefix, bucket, skip.

        Raises:
            InvalidArgument: The operation is unknown or has no such `key` or `bucket`, or a value is out of range.
        """
        length = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not isinstance(length, int | float) or math.isnan(length) or length < 0:
            raise InvalidArgument(f"seconds must be a number from 0, or a timedelta, not {seconds!r}.")
        self._add(Rule("delay", operation, times, seconds=min(length, threading.TIMEOUT_MAX)), only)

    def cut(
        self,
        operation: str,
        after: int,
        *,
        body: Literal["request", "reply"] | None = None,
        how: Literal["close", "reset", "silence"] = "close",
        meanwhile: Callable[[], object] | None = None,
        times: int | None = 1,
        **only: Unpack[FaultFilter],
    ) -> None:
        """Break the connection part of the way through a body.

        Args:
            operation: The operation's name, or `"*"`.
            after: How many bytes of the body get through. A body that declares no more than that is left alone.
            body: Which body. By default the request's for PutObject, UploadPart and PostObject, else the reply's.
            how: Close the connection, reset it, or leave it open and silent.
            meanwhile: Called on another thread just before the break, for example to overwrite the object.
            times: How many bodies are cut, or `None` for all.
            **only: `FaultFilter`: key, prefix, bucket, skip.

        Raises:
            InvalidArgument: The operation is unknown or has no such `key` or `bucket`, or a value is out of range.
        """
        stage = f"cut {_side(operation, body)}"
        self._add(Rule(stage, operation, times, after=after, how=how, meanwhile=meanwhile), only)

    def damage(
        self,
        operation: str,
        after: int = 0,
        *,
        body: Literal["request", "reply"] | None = None,
        times: int | None = 1,
        **only: Unpack[FaultFilter],
    ) -> None:
        """Invert up to eight bytes of a body. Its length and headers stay, and error replies are left alone.

        Args:
            operation: The operation's name, or `"*"`.
            after: How many bytes come before the damage. A body that declares no more than that is left alone.
            body: Which body. By default the request's for PutObject, UploadPart and PostObject, else the reply's.
            times: How many bodies are damaged, or `None` for all.
            **only: `FaultFilter`: key, prefix, bucket, skip.

        Raises:
            InvalidArgument: The operation is unknown or has no such `key` or `bucket`, or a value is out of range.
        """
        self._add(Rule(f"damage {_side(operation, body)}", operation, times, after=after), only)

    def lose_reply(
        self,
        operation: str,
        *,
        how: Literal["close", "reset", "silence"] = "close",
        meanwhile: Callable[[], object] | None = None,
        times: int | None = 1,
        **only: Unpack[FaultFilter],
    ) -> None:
        """Let the store carry out the request, then break the connection instead of passing on its reply.

        Args:
            operation: The operation's name, or `"*"`.
            how: Close the connection, reset it, or leave it open and silent.
            meanwhile: Called on another thread after the store has acted, and before the break.
            times: How many replies are lost, or `None` for all.
            **only: `FaultFilter`: key, prefix, bucket, skip.

        Raises:
            InvalidArgument: The operation is unknown or has no such `key` or `bucket`, or a value is out of range.
        """
        self._add(Rule("lose_reply", operation, times, how=how, meanwhile=meanwhile), only)

    def expire_credentials(self) -> None:
        """Give all temporary credentials issued so far, and links signed with them, the store's answer to expired ones.

        That is 403 `InvalidAccessKeyId` on MinIO and SeaweedFS, and 403 `AccessDenied` on Ceph, where a client
        takes it for a denial and does not renew. Long-term keys, and credentials from a later exchange, keep working.
        """
        self._require_running()
        self._unexpired = set()

    def clear(self) -> None:
        """End all faults, as the end of the test does. The log stays."""
        with self._lock:
            self._rules, self._unexpired = [], None
            self._cleared.set()
            self._cleared = threading.Event()

    def _end(self) -> None:
        self._ended = True
        self.clear()

    def _require_running(self) -> None:
        if self._ended:
            raise Error("These faults ended with their test. Take the fixture sts_faults in this test.")

    def _add(self, rule: Rule, only: FaultFilter) -> None:
        self._require_running()
        refuse_unknown(only, FaultFilter.__optional_keys__)
        if (rule := replace(rule, **only)).times != 0:
            with self._lock:
                self._rules.append(rule)
                self._unfired.append(rule)

    def _take(self, stage: str, request: LoggedRequest, length: float = math.inf) -> Rule | None:
        """Use up the first fault that fits this stage of a request, whose body has `length` bytes."""
        with self._lock:
            fitting = [
                rule for rule in self._rules if rule.stage == stage and rule.fits(request) and length > rule.after
            ]
            for rule in fitting:
                rule.seen += 1
            if due := next((rule for rule in fitting if rule.seen > rule.skip), None):
                due.times = due.times and due.times - 1
                request.fault = stage.split()[0]
                self._unfired = [rule for rule in self._unfired if rule is not due]
            return due

    def _note_issued(self, access_key: str) -> None:
        if (unexpired := self._unexpired) is not None:
            unexpired.add(access_key)

    def _has_expired(self, access_key: str) -> bool:
        return (unexpired := self._unexpired) is not None and access_key not in unexpired


def _side(operation: str, body: str | None) -> str:
    if body not in (None, "request", "reply"):
        raise InvalidArgument(f"body must be 'request' or 'reply', not {body!r}.")
    return body or ("request" if operation in UPLOADS else "reply")

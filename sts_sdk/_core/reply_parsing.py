"""Reads what all replies share: XML documents and errors."""

import contextlib
import json
import re
from collections.abc import Sequence
from urllib.parse import quote, quote_plus
from xml.etree.ElementTree import Element

from .._base import xml
from .._base.arguments import is_region
from .._http.reply import Reply
from ..errors import AccessDenied, NotFound, NotModified, PreconditionFailed, ProtocolError, ServiceError
from .clock import http_date

MAX_DOCUMENT = 16 << 20
MAX_ERROR = 64 << 10

_JWT = re.compile(r"eyJ[\w-]{8,}(?:\.[\w-]*){0,4}")
_BY_STATUS = {304: NotModified, 401: AccessDenied, 403: AccessDenied, 404: NotFound, 412: PreconditionFailed}
_CODE_OF_BARE_STATUS = {
    304: "NotModified",
    403: "AccessDenied",
    404: "NotFound",
    412: "PreconditionFailed",
    416: "InvalidRange",
}
_FINAL_5XX = (501, 505, 507)  # the server lacks the feature, the version of HTTP, or disk space
# Codes that mean "try again", whatever their status.
TRANSIENT_CODES = {
    "BandwidthLimitExceeded",
    "ConditionalRequestConflict",
    "IDPCommunicationError",
    "LimitExceededException",
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "ServiceUnavailable",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
REJECTED_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "InvalidTokenId",
    "TokenRefreshRequired",
}
# Stores disagree about the status of these.
_BY_CODE = {"PreconditionFailed": PreconditionFailed, **dict.fromkeys(REJECTED_CREDENTIALS, AccessDenied)}
# The standard names come last, and so win.
_OAUTH_FIELDS = {
    "errorCode": "Code",
    "errorSummary": "Message",
    "trace_id": "RequestId",
    "errorId": "RequestId",
    "error": "Code",
    "error_description": "Message",
}
WRONG_ENDPOINT = "Check that the endpoint is the store's S3 port, not its web console or another server"


class ErrorReply(Exception):
    """An error reply, or an error inside a 200, parsed for the retry rules. `to_error` makes the public error."""

    def __init__(self, reply: Reply, root: Element | None = None, code_headers: tuple[bytes, bytes] | None = None):
        if root is None:
            with contextlib.suppress(ValueError):
                root = xml.parse(reply.body)
        found = root if root is None or root.tag == "Error" else root.find("Error")
        fields = {node.tag: (node.text or "").strip() for node in ([] if found is None else found)}
        if root is None:
            fields = _oauth_error(reply.body)
        if code_headers and not fields:
            code, message = (reply.header(name) or "" for name in code_headers)
            fields = {"Code": code, "Message": message.strip('"')}
        self.status, self.header, self._body = reply.status, reply.header, reply.body
        self.shows_skew = False  # its code does not say so, but its Date shows our clock to be far off
        self.code = fields.get("Code", "")[:100]
        self.message = fields.get("Message", "")
        region = fields.get("Region") or reply.header(b"x-amz-bucket-region")
        self.region = region if region and is_region(region) else None
        self.request_id = (
            fields.get("RequestId", "")[:200]
            or (root is not None and root.findtext("RequestId"))
            or reply.header(b"x-amz-request-id")
        )

    def retry_after(self, now: float) -> float:
        """The seconds that the server asks us to wait, or 0."""
        value = self.header(b"retry-after") or ""
        with contextlib.suppress(ValueError):
            return float(value) if value.isdigit() else max(http_date(value).timestamp() - now, 0)
        return 0

    def to_error(self, what: str, secrets: Sequence[str], advice: str = "") -> ServiceError:
        """The error that the caller sees."""
        status = self.status
        code = excerpt(self.code, secrets) or _CODE_OF_BARE_STATUS.get(status, f"HTTP{status}")
        said = self.message
        if not self.code and self._body:
            said = self._body.decode(errors="replace")
            advice = advice or (WRONG_ENDPOINT if status < 500 and status not in (412, 413, 416, 429) else "")
        said = excerpt(said, secrets).rstrip(".")
        details = ". ".join(filter(None, [said, advice]))
        if status == 405 and self.header(b"x-amz-delete-marker") == "true":
            message = f"{what} failed with 405: that version is a delete marker"
            return NotFound(message, status=status, code=code, request_id=self.request_id)
        kind = _BY_STATUS.get(status) or _BY_CODE.get(code, ServiceError)
        message = f"{what} failed with {status} {code}{': ' if details else ''}{details}"
        return kind(message, status=status, code=code, request_id=self.request_id)


def _oauth_error(body: bytes) -> dict[str, str]:
    """An identity provider's JSON error, under the names of an S3 error."""
    try:
        found = {name: value for name, value in json.loads(body[:MAX_ERROR]).items() if value}
    except (ValueError, AttributeError, RecursionError):
        return {}
    fields = {ours: str(found[theirs]) for theirs, ours in _OAUTH_FIELDS.items() if theirs in found}
    return fields if "Code" in fields else {}


def excerpt(text: str, secrets: Sequence[str] = ()) -> str:
    """Shorten a server's message and remove secrets from it: servers echo what they were sent."""
    for secret in [secret for secret in secrets if 0 < len(secret) <= len(text)]:
        for form in {secret, quote(secret, ""), quote_plus(secret)}:
            if len(form) >= 12:
                text = text.replace(form, "[secret]")
            else:  # a short one would also match inside ordinary words
                text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "[secret]", text)
    words = re.sub(r"<[^<>]{0,200}>", " ", _JWT.sub("[secret]", text[:MAX_ERROR])).split()
    return "".join(filter(str.isprintable, " ".join(words)[:300]))


def document(reply: Reply, *tags: str) -> Element:
    """The XML of a successful reply, whose root must be one of `tags`. A 200 can still hold an error."""
    root = xml.parse(reply.body)
    if root.tag in ("Error", "ErrorResponse"):
        raise ErrorReply(reply, root)
    if root.tag not in tags:
        raise ValueError(f"its root element is {root.tag:.40}, not {tags[0]}")
    return root


def refuse_web_page(reply: Reply, has_body: bool) -> None:
    """Refuse HTML that has no ETag, and so is no stored object: a web console answers 200 to anything.

    Some servers label every reply as HTML, so an empty one or an API's XML or JSON passes.
    """
    if not (reply.header(b"content-type") or "").startswith("text/html") or reply.header(b"etag"):
        return
    if reply.header(b"last-modified") and any(b"x-amz-" in name.lower() for name in reply.raw_headers):
        return  # an object with no ETag
    if reply.status == 204 or reply.header(b"content-length") == "0":
        return
    start = reply.body[:1024].strip().lower()
    is_xml = (start.startswith(b"<?xml") or b" xmlns=" in start) and not re.search(b"<(!doctype )?html", start)
    if not has_body or (start and not is_xml and not start.startswith(b"{")):
        raise ProtocolError(f"the reply is a web page (status {reply.status}). {WRONG_ENDPOINT}")


def is_transient(status: int) -> bool:
    """Whether a status of S3, STS or an identity provider says that the same request may soon work."""
    return status in (408, 429) or (status >= 500 and status not in _FINAL_5XX)


def ignore(reply: Reply) -> None:
    """The parser for a call whose reply has nothing to read."""


def raw_reply(reply: Reply) -> Reply:
    """The parser for a caller that reads the reply itself."""
    return reply

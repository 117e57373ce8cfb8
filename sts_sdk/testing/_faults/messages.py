"""What the fault proxy reads in a request, and the error replies that it writes. No I/O."""

import re
from collections.abc import Mapping
from html import escape
from urllib.parse import parse_qsl, unquote

from .operations import STS, UNKNOWN, s3_operation, usual_code
from .rules import InjectedError, LoggedRequest

_FORM_FIELD = re.compile(r'; name="?([\w-]+)"?\r\n(?:[^\r\n]+\r\n)*\r\n(.*?)\r\n--', re.DOTALL)
_SECRET_HEADER = re.compile(r"^(?!x-amz-meta-).*(auth|token|cookie|secret|password|referer|(customer|api)-?key$)")


def has_form(method: str, target: str, headers: Mapping[str, str]) -> bool:
    """Whether the start of the body is needed to describe a request: a call to STS, or a form upload."""
    is_root = target.partition("?")[0] == "/"
    return method == "POST" and (is_root or headers.get("content-type", "").startswith("multipart/form-data"))


def describe(method: str, target: str, headers: Mapping[str, str], form: bytes) -> tuple[LoggedRequest, str | None]:
    """A request's entry in the log, and its access key if it is signed with temporary credentials."""
    path, _, query = target.partition("?")
    bucket, _, key = unquote(path).removeprefix("/").partition("/")
    parameters, text = dict(parse_qsl(query, keep_blank_values=True)), form.decode(errors="replace")
    fields = _FORM_FIELD.findall(text) if bucket else parse_qsl(text)
    values = {name.lower(): value for name, value in (*parameters.items(), *fields)}
    if not bucket and "action" in values:
        request = LoggedRequest(values["action"])
    elif path.startswith("/minio/"):  # health checks and the admin API
        request = LoggedRequest(UNKNOWN)
    else:
        marks = {name for name in parameters if not name.startswith("x-amz-")}  # a link's stand for absent headers
        marks |= {name for name in headers if name.startswith("x-amz-")}
        request = LoggedRequest(s3_operation(method, bucket, key, marks), bucket or None, key or None)
    if request.operation == "PostObject" and "key" in values:
        file = re.search(r'; name="?file"?; filename="(.*?)"', text)
        request.key = values["key"].replace("${filename}", file[1] if file else "")
    request._prefix = parameters.get("prefix", "")
    request.headers = {name: "***" if _SECRET_HEADER.search(name) else value for name, value in headers.items()}
    return request, _temporary_key({**headers, **values})


def _temporary_key(values: Mapping[str, str]) -> str | None:
    if "x-amz-security-token" not in values:
        return None
    if header := re.search(r"(?:Credential=|^AWS )([^/:]+)", values.get("authorization", "")):
        return header[1]
    return values.get("x-amz-credential", "").partition("/")[0] or values.get("awsaccesskeyid")


def issued_key(body: bytes) -> str | None:
    """The access key in a reply from STS."""
    found = re.search(rb"<AccessKeyId>(.*?)</AccessKeyId>", body)
    return found[1].decode(errors="replace") if found else None


def error_message(reply: InjectedError, request: LoggedRequest, method: str) -> tuple[dict[str, str], bytes]:
    """The headers and body of an error, in the form that S3 or STS gives it."""
    code = reply.code or usual_code(reply.status, request.operation, request.key is not None)
    text = f"<Error><Code>{escape(code)}</Code><Message>{escape(reply.message)}</Message></Error>"
    if request.operation in STS:
        text = f'<ErrorResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{text}</ErrorResponse>'
    body = b"" if reply.status in (204, 304) else f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()
    own = {name.lower(): value for name, value in reply.headers.items()}
    headers = {"content-type": "application/xml", **own, "content-length": str(len(body))}
    return headers, b"" if method == "HEAD" else body

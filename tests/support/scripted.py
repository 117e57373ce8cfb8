"""A small HTTP server that answers as a test scripts it, for faults that a real store will not produce on demand."""

import asyncio
import contextlib
import functools
import inspect
import socket
import ssl
import struct
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote

import h11
import trustme

from sts_sdk import Client, Credentials, WebIdentity

KEYS = Credentials("STATICKEY", "static-secret")
LAST_MODIFIED = "Wed, 01 Jan 2025 00:00:00 GMT"


@dataclass
class Seen:
    """A request as it arrived."""

    method: str
    target: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter
    at: float = field(default_factory=time.time)

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @property
    def is_exchange(self):
        return self.method == "POST" and self.path == "/"

    @property
    def access_key(self):
        return self.headers.get("authorization", "").partition("Credential=")[2].partition("/")[0]


@dataclass
class Answer:
    """An HTTP response. With `cut_after`, the connection closes after that many bytes of the body."""

    status: int = 200
    body: bytes | str = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None
    delay: float = 0


@dataclass
class Raw:
    """Bytes to send as they are, and what to do then: "close", "reset", "hang" or "go on"."""

    data: bytes = b""
    then: str = "close"


CLOSE, RESET, HANG = Raw(), Raw(then="reset"), Raw(then="hang")


def stored(body=b"data", etag="v1", status=200, cut_after=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(status, body, {"ETag": f'"{etag}"', "Last-Modified": LAST_MODIFIED, **headers}, cut_after)


def error(status, code, message="", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message><RequestId>R1</RequestId></Error>"
    return Answer(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


def sts_error(status, code, message=""):
    inner = f"<Error><Code>{code}</Code><Message>{message}</Message></Error><RequestId>R2</RequestId>"
    return Answer(status, f'<ErrorResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{inner}</ErrorResponse>')


def listing(keys, token=None, extra=""):
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>1</Size><ETag>e</ETag><LastModified>2025-01-01T00:00:00Z</LastModified>"
        "</Contents>"
        for key in keys
    )
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    return Answer(body=f"<ListBucketResult>{extra}{more}{entries}</ListBucketResult>")


def reset(writer):
    with contextlib.suppress(OSError):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


@functools.cache
def tls_contexts():
    """A server's context for 127.0.0.1, and a client's that trusts it."""
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    return server, ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


class Scripted:
    """Answers from the `s3` and `sts` queues, and from `on_s3` and `on_sts` when those are empty.

    An entry is an `Answer`, a `Raw`, or a (maybe async) function from the request to one.
    """

    def __init__(self, tls=False):
        self._tls = tls
        self.s3, self.sts = deque(), deque()
        self.on_s3, self.on_sts = self.like_a_store, self.grant
        self.requests, self.exchanges = [], []
        self.lifetime, self.session_token, self.skew = 3600, "session-token", 0
        self.connections = self.open = self.granted = 0
        self._tasks = set()
        self._clients = []

    async def __aenter__(self):
        context = tls_contexts()[0] if self._tls else None
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024, ssl=context)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http{'s' * self._tls}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        for client in self._clients:
            await client.aclose()
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def client(self, identity=KEYS, **options):
        if self._tls and not options.get("http_client"):
            options.setdefault("ssl_context", tls_contexts()[1])
        self._clients.append(Client(options.pop("endpoint", self.url), identity, **options))
        return self._clients[-1]

    def bucket(self, identity=KEYS, **options):
        return self.client(identity, **options).bucket("box")

    def user_bucket(self, **options):
        return self.bucket(WebIdentity("token"), **options)

    def now(self):
        return time.time() + self.skew

    def grant(self, request, expires=None, subject="someone"):
        self.granted += 1
        action = request.form.get("Action") or request.query["Action"]
        expiry = datetime.fromtimestamp(int(expires or self.now() + self.lifetime), UTC)
        return Answer(
            body=f"<{action}Response><{action}Result><Credentials><AccessKeyId>KEY{self.granted}</AccessKeyId>"
            f"<SecretAccessKey>very-secret</SecretAccessKey><SessionToken>{self.session_token}</SessionToken>"
            f"<Expiration>{expiry:%Y-%m-%dT%H:%M:%SZ}</Expiration></Credentials>"
            f"<SubjectFromWebIdentityToken>{subject}</SubjectFromWebIdentityToken></{action}Result></{action}Response>"
        )

    def like_a_store(self, request):
        if "uploads" in request.query:
            tag = "InitiateMultipartUploadResult"
            echoed = {name: text for name, text in request.headers.items() if "-checksum-" in name}
            return Answer(body=f"<{tag}><UploadId>UPLOAD</UploadId></{tag}>", headers=echoed)
        if request.method == "POST" and "uploadId" in request.query:
            return Answer(body="<CompleteMultipartUploadResult><ETag>whole-2</ETag></CompleteMultipartUploadResult>")
        if request.method == "DELETE":
            return Answer(204)
        return stored(b"data" if request.method in ("GET", "HEAD") else b"")

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.connections += 1
        self.open += 1
        try:
            with contextlib.suppress(ConnectionError, ssl.SSLError, h11.ProtocolError, asyncio.CancelledError):
                while (request := await self._read(reader, writer)) and await self._answer(request, reader):
                    pass
        finally:
            self.open -= 1
            writer.close()
            self._tasks.discard(asyncio.current_task())

    async def _read(self, reader, writer):
        parser, body = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20), bytearray()
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                parser.receive_data(await reader.read(1 << 18))
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                return None
        headers = {name.decode(): value.decode() for name, value in head.headers}
        return Seen(head.method.decode(), head.target.decode(), headers, bytes(body), writer)

    async def _answer(self, request, reader):
        log, queue, default = (
            (self.exchanges, self.sts, self.on_sts) if request.is_exchange else (self.requests, self.s3, self.on_s3)
        )
        log.append(request)
        answer = queue.popleft() if queue else default
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Answer):
            await asyncio.sleep(answer.delay)
            answer = self._render(request, answer)
        request.writer.write(answer.data)
        await request.writer.drain()
        if answer.then == "hang":
            await reader.read()
        elif answer.then == "reset":
            reset(request.writer)
        return answer.then == "go on"

    def _render(self, request, answer):
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        headers = {"Date": formatdate(self.now(), usegmt=True), "Content-Length": len(body), **answer.headers}
        head = f"HTTP/1.1 {answer.status} X\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        body = b"" if request.method == "HEAD" else body[: answer.cut_after]
        return Raw(head.encode() + b"\r\n" + body, "go on" if answer.cut_after is None else "close")


async def serve(handler):
    """A bare listener with a small receive buffer, for a test that reads the request itself."""
    listener = await asyncio.start_server(handler, "127.0.0.1", 0)
    listener.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    return listener, f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def until(condition, seconds=10):
    """Poll until `condition()` is true, or raise `TimeoutError`."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)

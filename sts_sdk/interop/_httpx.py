"""The httpx bridge."""

from collections.abc import AsyncGenerator, Generator
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_to_bytes

import httpx

from .._base.sigv4 import UNSIGNED
from .._core.request import Request
from .._s3.base.payload import with_body
from .._stores import SHA256
from ..blocking._loop import run
from ..client import Client
from ..errors import InvalidArgument

_TOKEN = "x-amz-security-token"


class Auth(httpx.Auth):
    """SigV4 for S3. A body that is in memory is hashed, and a stream is sent unsigned."""

    def __init__(self, client: Client):
        self._client = client

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        def trace(step: str, info: dict[str, Any]) -> None:
            _drop_stray_token(step, info)
            if callers_trace:
                callers_trace(step, info)

        run(lambda: self._sign(request))
        callers_trace, request.extensions["trace"] = request.extensions.get("trace"), trace
        yield request

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        async def trace(step: str, info: dict[str, Any]) -> None:
            _drop_stray_token(step, info)
            if callers_trace:
                await callers_trace(step, info)

        await self._sign(request)
        callers_trace, request.extensions["trace"] = request.extensions.get("trace"), trace
        yield request

    async def _sign(self, request: httpx.Request) -> None:
        self._refuse_other_hosts(request.url)
        payload_hash = UNSIGNED
        if isinstance(request.stream, httpx.ByteStream):
            payload_hash = (await with_body(Request("", ""), request.content, SHA256)).payload_hash
        signer = await self._client._signer_for_others()
        raw_path, _, raw_query = request.url.raw_path.decode().partition("?")
        path = quote(unquote_to_bytes(raw_path))
        pairs = sorted((quote(name, ""), quote(value, "")) for name, value in parse_qsl(raw_query, True))
        query = "&".join(map("=".join, pairs))
        request.url = request.url.copy_with(raw_path=f"{path}{query and '?'}{query}".encode())  # send what is signed
        request.headers.pop(_TOKEN, None)
        headers = {
            name: value for name, value in request.headers.items() if name == "host" or name.startswith("x-amz-")
        }
        headers["x-amz-content-sha256"] = payload_hash
        now = self._client._s3.runtime.clock.now()
        signer.sign_headers(now, self._client.region, "s3", request.method, path, query, headers)
        request.headers.update(headers)

    def _refuse_other_hosts(self, url: httpx.URL) -> None:
        config, store, host = self._client._s3.runtime.config, self._client._s3.store, url.netloc.decode()
        has_bucket_hosts = config.addressing == "virtual" or store.is_cloud_with_bucket_hosts(config.endpoints[0].host)
        for origin in filter(None, (*config.endpoints, config.public_endpoint)):
            is_bucket_host = has_bucket_hosts and host.endswith(f".{origin.authority}")
            if url.scheme == origin.scheme and (host == origin.authority or is_bucket_host):
                return
        raise InvalidArgument(f"{url.scheme}://{host} is not this client's store, so it gets no credentials")


def _drop_stray_token(step: str, info: dict[str, Any]) -> None:
    """On a redirect to another origin, httpx drops only `Authorization`, and asks no `Auth`. But it keeps the trace."""
    if step.endswith(".send_request_headers.started"):
        request = info["request"]
        if not any(name.lower() == b"authorization" for name, _ in request.headers):
            request.headers = [pair for pair in request.headers if pair[0].lower() != _TOKEN.encode()]

"""`sts_sdk.interop.fastapi`, on MinIO."""

import asyncio
import gc
import re
import socket
from pathlib import Path
from typing import Annotated

import httpx
import pytest
import uvicorn
from fastapi import Depends, FastAPI, Request

import sts_sdk
from sts_sdk import Client, Policy
from sts_sdk.interop.fastapi import SignedIn, add_error_handlers, object_response
from tests.support.scripted import until

pytestmark = pytest.mark.parametrize("setup", ["minio"], indirect=True)


@pytest.fixture
def app(sandbox, client, bucket):
    add_error_handlers(app := FastAPI())
    home = Policy.for_prefix(bucket.name, "{sub}/")
    User = Annotated[Client, Depends(SignedIn(client, role_arn=sandbox.role_arn, policy=home))]

    @app.api_route("/o/{key:path}", methods=["GET", "HEAD"], include_in_schema=False)
    async def download(key: str, request: Request, user: User):
        response = await object_response(user.bucket(bucket.name), key, request)
        return {} if "drop" in request.query_params else response

    @app.put("/o/{key:path}")
    async def upload(key: str, request: Request, user: User):
        await user.bucket(bucket.name).put(key, request.stream(), max_size=10, if_absent=True)

    @app.get("/fail/{kind}")
    async def fail(kind: str):
        raise getattr(sts_sdk, kind)("http://10.0.0.1:9000 secret")

    @app.get("/store-says/{status}")
    async def store_says(status: int):
        raise sts_sdk.ServiceError("failed", status=status, code="")

    return app


@pytest.fixture
async def phone(sandbox, app, witness):
    witness.write("alice/a", b"0123456789", ContentType="text/html", CacheControl="public, max-age=60")
    headers = {"Authorization": f"bearer {sandbox.token('alice')}"}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app", headers=headers) as phone:
        yield phone


async def test_sign_in(sandbox, phone, app):
    async def answer(authorization):
        reply = await phone.get("/o/alice/a", headers={"Authorization": authorization})
        return reply.status_code, reply.headers.get("www-authenticate", "")[:6]

    bad = [sandbox.forged_token("alice"), sandbox.token("alice", ttl=-10), sandbox.token("*"), "a b", "x" * 70_000]
    for header in ("", "Bearer", "Basic YTpi", *[f"Bearer {token}" for token in bad]):
        assert await answer(header) == (401, "Bearer")
    assert await answer(f"Bearer {sandbox.token('bob')}") == (403, "")
    assert app.openapi()["paths"]["/o/{key}"]["put"]["security"] == [{"SignedIn": []}]
    with pytest.raises(sts_sdk.InvalidArgument, match="role_arn"):
        SignedIn(Client("host"), role_arn="photos")


async def test_homes_that_two_issuers_would_share_are_refused_at_start_up(sandbox):
    async with Client(sandbox.endpoint, verifier=sts_sdk.OidcVerifier(["a.example", "b.example"], "app")) as store:
        SignedIn(store, policy=Policy.for_prefix("photos", "users/{iss}/{sub}/"))
        with pytest.raises(sts_sdk.InvalidArgument, match="iss"):
            SignedIn(store, policy=Policy.for_prefix("photos", "users/{sub}/"))


async def test_the_documented_route_answers_head(sandbox, bucket, witness):
    page = (Path(__file__).parents[3] / "docs/guides/backend.md").read_text()
    code = re.search(r"## Sign users in.*?```python\n(.*?)```", page, re.DOTALL)[1].replace(
        '"photos"', repr(bucket.name)
    )
    witness.write("users/alice/a", b"meow")
    async with sandbox.client(identity=None) as store:
        given = {"endpoint": sandbox.endpoint, "role_arn": sandbox.role_arn, "store": store}
        exec(code.replace("Client(endpoint)", "store"), given)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(given["app"]), base_url="http://app") as phone:
            headers = {"Authorization": f"Bearer {sandbox.token('alice')}"}
            reply = await phone.head("/photos/users/alice/a", headers=headers)
    assert (reply.status_code, reply.headers["content-length"]) == (200, "4")


async def test_errors(phone, witness):
    assert (await phone.get("/o/alice/missing")).status_code == 404
    assert (await phone.get("/o/alice/%2E%2E/bob/a")).status_code == 400
    assert (await phone.put("/o/alice/a", content=b"new")).status_code == 412
    assert (await phone.put("/o/alice/b", content=bytes(11))).status_code == 413
    assert witness.keys() == ["alice/a"]
    statuses = {"ExchangeUnavailable": 503, "TransportError": 503, "ExchangeMisconfigured": 500, "BatchError": 500}
    for kind, status in statuses.items():
        reply = await phone.get(f"/fail/{kind}")
        assert (reply.status_code, "retry-after" in reply.headers) == (status, status == 503)
        assert "10.0.0.1" not in reply.text
    for theirs, ours in {429: 503, 502: 503, 509: 503, 522: 503, 501: 500}.items():
        assert (await phone.get(f"/store-says/{theirs}")).status_code == ours


async def test_ranges(phone, witness):
    for wanted, expected in {
        "bytes=2-4": (206, b"234", "bytes 2-4/10"),
        "bytes=8-": (206, b"89", "bytes 8-9/10"),
        "bytes=-3": (206, b"789", "bytes 7-9/10"),
        "bytes=-30": (206, b"0123456789", "bytes 0-9/10"),
        f"bytes=9-{10**30}": (206, b"9", "bytes 9-9/10"),
        "bytes=10-": (416, b"", "bytes */10"),
        "bytes=-0": (416, b"", "bytes */10"),
        **dict.fromkeys(["bytes=0-1,4-5", "bytes=5-2", "bytes=-", "lines=1-2"], (200, b"0123456789", None)),
    }.items():
        reply = await phone.get("/o/alice/a", headers={"Range": wanted})
        assert (reply.status_code, reply.content, reply.headers.get("content-range")) == expected, wanted
        assert reply.headers["content-length"] == str(len(reply.content))
    witness.write("alice/empty", b"")
    assert (await phone.get("/o/alice/empty", headers={"Range": "bytes=-5"})).status_code == 200


async def test_conditions_and_headers(phone):
    whole, head = await phone.get("/o/alice/a"), await phone.head("/o/alice/a")
    assert whole.headers == head.headers
    assert whole.headers["x-content-type-options"] == "nosniff"
    assert (whole.headers["content-type"], whole.headers["cache-control"]) == ("text/html", "private, max-age=60")
    etag, date, long_ago = whole.headers["etag"], whole.headers["last-modified"], "Sun, 06 Nov 1994 08:49:37 GMT"
    for headers, status in [
        ({"If-None-Match": f'"other", W/{etag}'}, 304),
        ({"If-None-Match": '"other"', "If-Modified-Since": date}, 200),
        ({"If-Modified-Since": date}, 304),
        ({"If-Modified-Since": "yesterday"}, 200),
        ({"If-Match": '"other"'}, 412),
        ({"If-Unmodified-Since": long_ago}, 412),
        ({"If-Range": etag, "Range": "bytes=1-"}, 206),
        ({"If-Range": '"other"', "Range": "bytes=1-"}, 200),
    ]:
        reply = await phone.get("/o/alice/a", headers=headers)
        assert (reply.status_code, reply.headers["etag"]) == (status, etag), headers


@pytest.mark.slow
async def test_a_response_that_is_not_read_frees_its_connection(sandbox, client, app, phone, witness):
    witness.write("alice/video", bytes(40 << 20))
    await phone.get("/o/alice/video?drop")
    gc.collect()
    await until(lambda: client.stats().connections_in_use == 0)

    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/o/alice/video"
        async with httpx.AsyncClient(headers=phone.headers) as http, http.stream("GET", url):
            assert client.stats().connections_in_use == 1
        await until(lambda: client.stats().connections_in_use == 0)
        server.should_exit = True
        await serving

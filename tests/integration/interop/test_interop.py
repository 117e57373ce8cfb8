"""Each bridge, across a real expiry."""

import asyncio
import time

import httpx
import pytest
from minio import Minio, S3Error

from sts_sdk import Credentials, InvalidArgument, Policy
from sts_sdk.interop import boto3_session, httpx_auth, minio_provider
from tests.support.expiry import expiring_once, seconds_until_past
from tests.support.scripted import Answer, Scripted
from tests.support.witness import boto3_client


@pytest.fixture
def brief(minio, name):
    boto3_client(minio).create_bucket(Bucket=name)
    with minio.blocking_client(identity=expiring_once(minio)) as client:
        yield client


def across_an_expiry(client, round_trip):
    first = client.credentials()
    assert round_trip(b"before") == b"before"
    time.sleep(seconds_until_past(first))
    assert round_trip(b"after") == b"after"
    assert client.stats().exchanges == 2


@pytest.mark.waits(10)
def test_boto3(brief, name):
    session = boto3_session(brief)
    s3 = session.client("s3")

    def round_trip(data):
        s3.put_object(Bucket=name, Key="k", Body=data)
        return s3.get_object(Bucket=name, Key="k")["Body"].read()

    across_an_expiry(brief, round_trip)
    url = s3.generate_presigned_url("get_object", {"Bucket": name, "Key": "k"})
    assert httpx.get(url, verify=False).content == session.resource("s3").Object(name, "k").get()["Body"].read()


@pytest.mark.waits(10)
def test_minio_py(minio, brief, name, tmp_path):
    theirs = Minio(minio.endpoint.removeprefix("http://"), credentials=minio_provider(brief), secure=False)

    def round_trip(data):
        (tmp_path / "k").write_bytes(data)
        theirs.fput_object(name, "k", str(tmp_path / "k"))
        return theirs.get_object(name, "k").data

    across_an_expiry(brief, round_trip)


def test_minio_py_on_a_view_of_a_prefix(minio, box):
    with minio.blocking_client() as client:
        view = client.with_policy(Policy.for_prefix(box.bucket, "a/"))
        view.bucket(box.bucket).put("a/k", b"x")
        host = minio.endpoint.removeprefix("http://")
        theirs = Minio(host, secure=False, credentials=minio_provider(view))  # with no region, it asks the store
        assert theirs.get_object(box.bucket, "a/k").data == b"x"
        for denied in (lambda: theirs.get_object(box.bucket, "b/k"), lambda: list(theirs.list_objects(box.bucket))):
            with pytest.raises(S3Error, match="AccessDenied"):
                denied()


@pytest.mark.waits(10)
def test_httpx(minio, brief, name):
    with httpx.Client(base_url=f"{minio.endpoint}/{name}", auth=httpx_auth(brief), verify=False) as http:

        def round_trip(data):
            http.put("a b:(ü)+", content=data, headers={"x-amz-meta-n": "1"}).raise_for_status()
            return http.get("a b:(ü)+").content

        across_an_expiry(brief, round_trip)
        assert "a b:(ü)+" in http.get("", params={"prefix": "a b", "list-type": "2"}).text


async def test_async_httpx_with_a_streamed_body(minio, name):
    async def body():
        yield b"streamed"

    async with minio.client() as client, httpx.AsyncClient(auth=httpx_auth(client), verify=False) as http:
        bucket = await client.create_bucket(name)
        puts = [
            http.put(f"{minio.endpoint}/{name}/k{n}", content=body(), headers={"Content-Length": "8"}) for n in (1, 2)
        ]
        assert [reply.status_code for reply in await asyncio.gather(*puts)] == [200, 200]
        assert (await bucket.get("k1")).data == b"streamed"


async def test_httpx_auth_keeps_credentials_from_other_servers(minio, server):
    async with minio.client() as client, httpx.AsyncClient(auth=httpx_auth(client), verify=False) as http:
        with pytest.raises(InvalidArgument, match="not this client's store"):
            await http.get(server.url)
    assert server.connections == 0


async def test_a_redirect_takes_no_session_token_to_another_server(server):
    steps = []

    async def trace(step, info):
        steps.append(step)

    auth = httpx_auth(server.client(Credentials("key", "secret", "token")))
    async with Scripted() as other, httpx.AsyncClient(auth=auth, follow_redirects=True, verify=False) as http:
        server.on_s3 = lambda request: Answer(307, headers={"Location": f"{other.url}/box/k"})
        await http.get(f"{server.url}/box/k", extensions={"trace": trace})
        await asyncio.to_thread(httpx.get, f"{server.url}/box/k", auth=auth, follow_redirects=True, verify=False)
    assert [request.headers.get("x-amz-security-token") for request in server.requests] == ["token", "token"]
    assert [request.headers.get("x-amz-security-token") for request in other.requests] == [None, None]
    assert steps.count("http11.send_request_headers.started") == 2

"""What reverse proxies and CDNs do to requests and replies, done by a real nginx before a real MinIO."""

import asyncio
import gzip
import random
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    ClientCredentials,
    IntegrityError,
    NotModified,
    Policy,
    PreconditionFailed,
    ProtocolError,
    ServiceError,
    TransportError,
    WebIdentity,
)
from sts_sdk.testing import Sandbox
from tests.support.faults import faults_before, hits
from tests.support.nginx import CACHING, CACHING_LINKS, PLAIN, Proxied, buffering, nginx

pytestmark = pytest.mark.slow

MIB = 1 << 20
DATA = random.Random(2).randbytes(3 * MIB + 7)
TEXT = DATA[:MIB].hex().encode()

KEEPING = buffering("proxy_cache store; proxy_cache_valid 200 1m;")
READ_HEADERS = ("Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since")
DROPPING = buffering("".join(f'proxy_set_header {name} "";' for name in READ_HEADERS))
WEAK = buffering("proxy_hide_header ETag; add_header ETag $weak always;")
WEAK_MAP = 'map $upstream_http_etag $weak { "" ""; default W/$upstream_http_etag; }'
NO_ROBOTS = 'if ($http_user_agent = "") { return 403; }'


@pytest.fixture
def setup():
    return "minio"


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def proxy(minio, stack):
    return lambda block: stack.enter_context(nginx(minio.endpoint, block, WEAK_MAP))


@pytest.fixture
def at(minio, bucket, stack):
    """The test's bucket, for a client whose endpoint is `url`."""

    async def at(url, **options):
        return (await stack.enter_async_context(Proxied(minio, url).client(**options))).bucket(bucket.name)

    return at


@pytest.fixture
async def http():
    async with httpx.AsyncClient() as http:
        del http.headers["accept-encoding"]  # MinIO's replies vary by it, which would split a cache's entries
        yield http


async def streamed(bucket, key, **options):
    async with bucket.stream(key, **options) as body:
        return b"".join([chunk async for chunk in body])


async def test_the_documented_configuration_carries_large_and_odd_headers(minio, proxy, at, witness):
    identity = WebIdentity(minio.token("al", groups="g" * 4000), role_arn=minio.role_arn)
    url, metadata = proxy(PLAIN), {"a_b.c": "x" * 1900}
    await (await at(url)).put("k", b"x", metadata=metadata, content_disposition="y" * 3000)
    far = await at(url, identity=identity)
    assert (await far.stat("k")).metadata == witness.head_object(Key="k")["Metadata"] == metadata


async def test_head_through_a_cache(minio, proxy, at, witness):
    witness.write("k", DATA, Metadata={"n": "1"})
    url = proxy(CACHING)
    for options in ({}, {"identity": minio.root_credentials}):
        far = await at(url, **options)
        info = await far.stat("k")
        assert (info.size, info.metadata, await far.exists("missing")) == (len(DATA), {"n": "1"}, False)
    with pytest.raises(AccessDenied, match=r"(?s)HEAD.*proxy's cache"):
        await (await at(url, max_attempts=1)).stat("k")
    confined = WebIdentity(minio.token("al"), role_arn=minio.role_arn, policy=Policy.for_prefix(far.name, "al/"))
    with pytest.raises(AccessDenied, match="policy"):
        await (await at(url, identity=confined)).exists("k")


@pytest.mark.parametrize(
    ("block", "cache_control"),
    [(KEEPING, "public"), (KEEPING, "no-store"), (DROPPING, "public"), (WEAK, "public")],
    ids=["cached", "not cacheable", "dropped", "weak"],
)
async def test_ranges_and_conditions(proxy, at, witness, tmp_path, block, cache_control):
    etag = witness.write("k", DATA, CacheControl=cache_control)["ETag"].strip('"')
    witness.write("empty", b"", CacheControl=cache_control)
    far = await at(proxy(block), max_connections=1)
    for wanted in [(2, 5), (0, 1), (MIB + 1, 3 * MIB), (2 * MIB, None), (-3, None), (-9 * MIB, None), (5, 9 * MIB)]:
        got = await far.get("k", range=wanted, if_match=etag)
        assert (got.data == DATA[slice(*wanted)], got.info.size, got.info.etag) == (True, len(DATA), etag)
        assert await streamed(far, "k", range=wanted) == got.data
    witness.write("small", b"0123456789", CacheControl=cache_control)
    assert (await far.get("small", range=(2, 5))).data == b"234"
    assert (await far.get("empty", range=(-5, None))).data == b""
    for key, start in (("k", len(DATA)), ("empty", 0)):
        with pytest.raises(ServiceError) as caught:
            await far.get(key, range=(start, None))
        assert (caught.value.status, caught.value.code) == (416, "InvalidRange")
    for key, data in (("k", DATA), ("empty", b"")):
        await far.download_file(key, tmp_path / key, part_size=MIB, verify=True)
        assert (tmp_path / key).read_bytes() == (await far.get(key, verify=True)).data == data

    written = witness.head_object(Key="k")["LastModified"]
    before, after = written - timedelta(seconds=1), datetime.now(UTC) + timedelta(hours=1)
    for read in (far.get, far.stat, lambda key, **options: far.download_file(key, tmp_path / "k", **options)):
        await read("k", if_modified_since=before, if_unmodified_since=written)
        await read("k", if_none_match="other")
        for unchanged in ({"if_none_match": etag}, {"if_modified_since": written}, {"if_modified_since": after}):
            with pytest.raises(NotModified):
                await read("k", **unchanged)
        for changed in ({"if_match": "other"}, {"if_unmodified_since": before}):
            with pytest.raises(PreconditionFailed) as caught:
                await read("k", **changed)
            assert "web console" not in str(caught.value)


@pytest.mark.parametrize("block", [CACHING, DROPPING, WEAK], ids=["cache", "dropped", "weak"])
async def test_a_cut_read_resumes_and_never_joins_two_versions(proxy, at, witness, tmp_path, quick_retries, block):
    witness.write("k", DATA)
    with faults_before(proxy(block)) as (url, faults):
        far = await at(url)
        for options, expected in (({"verify": True}, DATA), ({"range": (9, 2 * MIB)}, DATA[9 : 2 * MIB])):
            faults.cut("GetObject", MIB)
            faults.cut("GetObject", 50_000)
            assert await streamed(far, "k", **options) == expected
        faults.cut("GetObject", 500_000)
        await far.download_file("k", tmp_path / "k", part_size=MIB)
        assert ((tmp_path / "k").read_bytes() == DATA, hits(faults)) == (True, 5)
        faults.cut("GetObject", MIB, meanwhile=lambda: witness.write("k", DATA[::-1]))
        with pytest.raises(IntegrityError, match="changed during"):
            await far.get("k")


async def test_weak_etags_in_writes_and_copies(proxy, at, witness, tmp_path):
    far = await at(proxy(WEAK))
    first = await far.put("k", b"1")
    marked = (await far.stat("k")).headers["etag"]
    assert marked == f'W/"{first.etag}"' == f"W/{witness.head_object(Key='k')['ETag']}"
    with pytest.raises(NotModified):
        await far.get("k", if_none_match=marked)
    second = await far.put("k", b"2", if_match=marked)
    with pytest.raises(PreconditionFailed):
        await far.put("k", b"3", if_match=first.etag)
    await far.put("k", large := DATA * 2, part_size=5 * MIB, if_match=second.etag)
    await far.copy("k", "typed", content_type="a/b")
    await far.copy("k", "new", if_absent=True)
    assert witness.read("typed") == witness.read("new") == (await far.get("k", verify=True)).data == large


async def test_a_proxy_that_compresses_on_request_is_not_asked_to(proxy, at, witness):
    witness.write("k", TEXT, ContentType="text/plain")
    url = proxy(buffering("gzip on; gzip_types *;"))
    async with httpx.AsyncClient() as asks_for_gzip:
        for options in ({}, {"http_client": asks_for_gzip}):
            far = await at(url, **options)
            assert (await far.get("k", verify=True)).data == TEXT
            assert [item.size async for item in far.list()] == [len(TEXT)]
        assert (await asks_for_gzip.get((await far.presign_get("k")).url)).headers["content-encoding"] == "gzip"


@pytest.mark.parametrize("way", ["gzip", "gunzip"])
async def test_a_body_that_a_proxy_recodes_is_never_resumed(minio, proxy, at, witness, stack, quick_retries, way):
    """An offset into the recoded bytes would fetch the wrong stored ones."""
    if way == "gzip":
        witness.write("k", TEXT)
        compressing = proxy(buffering("gzip on; gzip_types *;"))
        url = stack.enter_context(nginx(compressing, buffering("proxy_set_header Accept-Encoding gzip;")))
    else:
        witness.write("k", gzip.compress(TEXT, 1), ContentEncoding="gzip")
        url = proxy(buffering("gunzip on;"))
    with faults_before(url) as (front, faults):
        far = await at(front, identity=minio.root_credentials)
        got = await far.get("k")
        assert (gzip.decompress(got.data) if got.info.content_encoding else got.data) == TEXT
        with pytest.raises(IntegrityError):
            await far.get("k", verify=True)
        faults.cut("GetObject", 200_000)
        with pytest.raises(TransportError, match=r"failed after [1-9]"):
            await far.get("k")
        assert hits(faults) == 1


async def test_a_cache_of_everything_is_stale_and_open_to_all(proxy, at, witness, http):
    witness.write("k", b"old")
    far = await at(url := proxy(KEEPING))
    assert (await http.get(f"{url}/{far.name}/k")).status_code == 403
    await far.get("k")
    await far.put("k", b"new")
    assert (await far.get("k", verify=True)).data == (await http.get(f"{url}/{far.name}/k")).content == b"old"


async def test_the_documented_cache_holds_links_alone(proxy, at, witness, http):
    witness.write("k", b"old")
    far = await at(url := proxy(CACHING_LINKS), max_attempts=1)
    link = await far.presign_get("k")
    assert (await http.get(link.url)).content == (await far.get("k")).data == b"old"
    await far.put("k", b"newer")
    assert ((await far.get("k")).data, (await far.stat("k")).size) == (b"newer", 5)
    assert (await http.get(link.url)).content == b"old"
    assert (await http.get(f"{url}/{far.name}/k")).status_code == 403


@pytest.mark.parametrize("transport", ["pool", "httpx"])
async def test_a_firewall_that_demands_a_user_agent(minio, proxy, at, witness, stack, http, transport):
    store, issuer = proxy(NO_ROBOTS + PLAIN), minio.issuer
    own_urls = f"sub_filter {issuer.url} http://$http_host; sub_filter_once off; sub_filter_types *;"
    provider = stack.enter_context(nginx(issuer.url, NO_ROBOTS + buffering(own_urls)))
    del http.headers["user-agent"]
    for url in (f"{store}/minio/health/live", f"{provider}/jwks"):
        assert (await http.get(url)).status_code == 403
        assert (await http.get(url, headers={"user-agent": "any"})).status_code == 200
    identity = WebIdentity(ClientCredentials(provider, issuer.client_id, issuer.client_secret), role_arn=minio.role_arn)
    far = await at(store, identity=identity, http_client=http if transport == "httpx" else None)
    await far.put("k", b"x")
    assert witness.read("k") == (await far.get("k")).data == b"x"


async def test_a_client_that_only_presigns_learns_the_site_region(name, http):
    sandbox = Sandbox(server_env={"MINIO_SITE_REGION": "eu-north-7"})
    async with sandbox, AsyncExitStack() as stack:
        far = Proxied(sandbox, stack.enter_context(nginx(sandbox.endpoint)))
        await (await (await stack.enter_async_context(sandbox.client())).create_bucket(name)).put("k", b"x")
        clients = [await stack.enter_async_context(far.client(region=None)) for _ in range(3)]
        get, put, post = (client.bucket(name) for client in clients)
        assert (await http.get((await get.presign_get("k")).url)).content == b"x"
        assert (await http.put((await put.presign_put("k")).url, content=b"y")).status_code == 200
        form = await post.presign_post("k")
        assert (await http.post(form.url, data=form.fields, files={"file": b"z"})).status_code == 204
        assert (clients[0].stats().requests, clients[0].region) == (2, "eu-north-7")


async def test_every_reply_is_labelled_as_html(minio, proxy, stack, name, witness):
    url = proxy(buffering("proxy_hide_header Content-Type; add_header Content-Type text/html always;"))
    client = await stack.enter_async_context(Proxied(minio, url).client())
    far = await client.create_bucket(name)
    assert await client.bucket_exists(name)
    await far.put("k", b"<html>stored</html>")
    await far.set_tags("k", {"a": "b"})
    await far.abort_multipart_upload("k", await far.create_multipart_upload("k"))
    assert ((await far.get("k")).data, await far.get_tags("k")) == (b"<html>stored</html>", {"a": "b"})
    assert [item.key async for item in far.list()] == ["k"]
    await far.delete("k")
    assert (witness.keys(), witness.uploads()) == ([], [])
    await client.delete_bucket(name)


async def test_a_web_page_is_still_refused(minio, proxy, at):
    url = proxy("default_type text/html; return 200 '<!doctype html><title>Sign in</title>';")
    far = await at(url, identity=minio.root_credentials, max_attempts=1)
    calls = [far.get("k"), far.stat("k"), far.put("k", b"x"), far.delete("k"), far.set_tags("k", {"a": "b"})]
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert (type(error), "web page" in str(error)) == (ProtocolError, True)


async def test_an_endpoints_path_is_in_requests_signatures_and_links(minio, bucket, proxy, at, witness, http):
    """MinIO takes the path for a bucket and the start of a key, and so checks signatures against all of it."""
    path, key = f"/{bucket.name}/v1/s3", "a b+ü"
    url = proxy(f"{PLAIN} location = {path}/ {{ proxy_pass UPSTREAM/; }} location = / {{ return 404; }}")
    far, stored = await at(f"{url}{path}/"), f"v1/s3/{bucket.name}/{key}"
    await far.put(key, large := DATA * 2, part_size=5 * MIB)
    assert witness.read(stored) == (await far.get(key)).data == large
    upload = await far.presign_put(key)
    assert upload.url.startswith(f"{url}{path}/{bucket.name}/a%20b")
    (await http.put(upload.url, content=b"new")).raise_for_status()
    assert witness.read(stored) == (await http.get((await far.presign_get(key)).url)).content == b"new"
    assert (await far.presign_post(key)).url == f"{url}{path}/{bucket.name}"
    await far.delete(key)
    assert witness.keys() == []


async def test_a_proxy_that_strips_the_endpoints_path(proxy, at, witness, http):
    stripping = PLAIN.replace("location /", "location /storage/v1/s3/").replace("UPSTREAM", "UPSTREAM/")
    far = await at(f"{proxy(stripping)}/storage/v1/s3")
    form = await far.presign_post("k")  # a form's signature does not cover the path
    (await http.post(form.url, data=form.fields, files={"file": b"x"})).raise_for_status()
    assert witness.read("k") == b"x"
    for call in (far.get, far.stat):
        with pytest.raises(AccessDenied, match="no proxy changes the host or path"):
            await call("k")

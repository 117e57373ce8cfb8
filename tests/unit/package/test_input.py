"""Bad input is refused before anything is sent, and untidy input means what tidy input means."""

import copy
import io
import pickle
from datetime import datetime, timedelta

import pytest

import sts_sdk
from sts_sdk import Client, Credentials, InvalidArgument, WebIdentity
from sts_sdk._base.arguments import parse_origin
from tests.support.scripted import KEYS


@pytest.mark.parametrize(
    ("url", "scheme", "port", "host_header"),
    [
        ("http://h:80", "http", 80, "h"),
        ("https://h:443", "https", 443, "h"),
        ("https://h:80", "https", 80, "h:80"),
        ("http://[::1]:9000", "http", 9000, "[::1]:9000"),
        ("http://h:9000/", "http", 9000, "h:9000"),
        ("h:9000", "https", 9000, "h:9000"),
        (" HTTP://Store.Example.COM\r\n", "http", 80, "store.example.com"),
        ("bücher.test", "https", 443, "xn--bcher-kva.test"),
    ],
)
def test_endpoint_forms(url, scheme, port, host_header):
    origin = parse_origin(url, "endpoint")
    assert (origin.scheme, origin.port, origin.authority) == (scheme, port, host_header)


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        ("", "must be a URL"),
        (None, "must be a URL"),
        ([], "empty"),
        ("ftp://h", "http://"),
        ("http://", "host"),
        ("http://a b", "host"),
        ("http://a\nb", "host"),
        ("http://h:port", "not a URL"),
        ("http://h:99999", "not a URL"),
        ("http://h?x=1", "query"),
        ("http://me:hunter2@h", "password"),
    ],
)
def test_bad_endpoints(endpoint, cause):
    with pytest.raises(InvalidArgument, match=cause) as caught:
        Client(endpoint)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "option",
    [{"timeout": 0}, {"timeout": float("nan")}, {"max_connections": 0}, {"region": "a/b"}, {"addressing": "dns"}],
)
def test_bad_options_are_named(option):
    with pytest.raises(InvalidArgument, match=next(iter(option))):
        Client("http://h", **option)


def test_a_bare_token_is_not_an_identity():
    with pytest.raises(InvalidArgument, match="WebIdentity") as caught:
        Client("http://h", "my.secret.token")
    assert "my.secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["", "ab", "a/b", "a..b", "-ab", "1.2.3.4", "x" * 256, "abc\n", None])
def test_bad_bucket_names(name):
    with pytest.raises(InvalidArgument, match="not a bucket name"):
        Client("http://h").bucket(name)


@pytest.mark.parametrize("name", ["Upper", "a_b", "x" * 64])
async def test_an_old_bucket_name_can_be_read_but_not_created(server, name):
    client = server.client()
    await client.bucket(name).get("k")
    with pytest.raises(InvalidArgument, match="accept today"):
        await client.create_bucket(name)
    assert [sent.path for sent in server.requests] == [f"/{name}/k"]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("", "empty"),
        (None, "must be text"),
        (b"k", "must be text"),
        ("/k", "starts with '/'"),
        ("a//b", "'//'"),
        ("a/../c", "segment"),
        ("x/.", "segment"),
        ("..", "segment"),
        ("a/ ../b", "segment"),
        ("a\\..\\b", "segment"),
        ("a\0", "NUL"),
        ("é" * 513, "1,026 bytes"),
        ("\udc80", "surrogate"),
    ],
)
async def test_bad_keys(server, key, cause):
    bucket = server.user_bucket()
    for call in (bucket.get, bucket.stat, bucket.delete, lambda k: bucket.put(k, b""), lambda k: bucket.copy("a", k)):
        with pytest.raises(InvalidArgument, match=cause):
            await call(key)
    with pytest.raises(InvalidArgument, match=cause):
        await bucket.delete_many(["fine", key])
    assert server.connections == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metadata": {"a": "x\r\nx-amz-acl: public-read"}}, "line break"),
        ({"metadata": {"a b": "x"}}, "metadata name"),
        ({"metadata": {"ü": "x"}}, "metadata name"),
        ({"metadata": {"a": 1}}, "must be text"),
        ({"metadata": {"A": "1", "a": "2"}}, "letter case"),
        ({"metadata": {"a": "x" * 2048}}, "2,048"),
        ({"content_type": "a\nb"}, "line break"),
        ({"if_match": ""}, "empty"),
        ({"if_match": "e", "if_absent": True}, "never both"),
        ({"checksum": "crc64"}, "checksum"),
    ],
)
async def test_bad_write_options(server, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        await server.user_bucket().put("k", b"", **options)
    assert server.connections == 0


@pytest.mark.parametrize(
    ("data", "cause"),
    [("text", "encode"), (io.StringIO("text"), "text mode"), (None, "NoneType"), (5, "int"), (["a"], "str")],
)
async def test_bad_data(server, data, cause):
    with pytest.raises(InvalidArgument, match=cause):
        await server.bucket().put("k", data)
    assert server.connections == 0


async def test_a_misspelt_condition_is_not_ignored(server):
    with pytest.raises(TypeError, match="if_absnet"):
        await server.bucket().put("k", b"", if_absnet=True)
    with pytest.raises(TypeError, match="ifmatch"):
        await server.bucket().get("k", ifmatch="e")


@pytest.mark.parametrize(
    "bad",
    [(5, 5), (5, 2), (-1, 3), (1,), "0-9", "bytes=-", "bytes=0-1,3-4", f"bytes={'9' * 5000}-", range(0, 9, 2), 7],
    ids=lambda bad: str(bad)[:20],
)
async def test_bad_ranges(server, bad):
    with pytest.raises(InvalidArgument, match="range must be"):
        await server.bucket().get("k", range=bad)


async def test_other_refusals(server):
    bucket = server.bucket()
    with pytest.raises(InvalidArgument, match="time zone"):
        await bucket.get("k", if_modified_since=datetime(2025, 1, 1))
    with pytest.raises(InvalidArgument, match="collection"):
        await bucket.delete_many("key")
    with pytest.raises(InvalidArgument, match="version_id is empty"):
        await bucket.delete("k", version_id="")
    with pytest.raises(InvalidArgument, match="async with"):
        await anext(bucket.stream("k"))


@pytest.mark.parametrize(
    ("token", "options", "cause"),
    [
        ("", {}, "empty"),
        (" \n", {}, "empty"),
        (None, {}, "must be text"),
        ("Bearer abc", {}, "token alone"),
        ("x" * 70_000, {}, "limit"),
        ("t", {"duration": 899}, "duration"),
        ("t", {"duration": timedelta(days=366)}, "duration"),
        ("t", {"duration": "3600"}, "duration"),
        ("t", {"role_arn": ""}, "role_arn"),
        ("t", {"session_name": "a b"}, "session_name"),
    ],
)
def test_bad_identities(token, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        WebIdentity(token, **options)


async def test_raw_keys_are_sent_unchanged(server):
    await server.bucket(raw_keys=True).get("/a/../b//c")
    assert server.requests[0].target == "/box//a/../b//c"


@pytest.mark.parametrize(
    ("endpoint", "addressing", "bucket", "url"),
    [
        ("s3.eu-west-1.amazonaws.com", "auto", "box", "https://box.s3.eu-west-1.amazonaws.com/k"),
        ("s3.eu-west-1.amazonaws.com", "auto", "a.box", "https://s3.eu-west-1.amazonaws.com/a.box/k"),
        ("s3.amazonaws.com", "path", "box", "https://s3.amazonaws.com/box/k"),
        ("http://minio:9000", "auto", "box", "http://minio:9000/box/k"),
        ("http://minio:9000", "virtual", "box", "http://box.minio:9000/k"),
    ],
)
async def test_addressing(endpoint, addressing, bucket, url):
    link = await Client(endpoint, KEYS, addressing=addressing, strict_links=False).bucket(bucket).presign_get("k")
    assert link.url.partition("?")[0] == url


@pytest.mark.parametrize(
    ("host", "sts"),
    [
        ("s3.eu-west-1.amazonaws.com", "https://sts.eu-west-1.amazonaws.com"),
        ("s3.amazonaws.com", "https://sts.us-east-1.amazonaws.com"),
        ("s3.dualstack.ap-south-2.amazonaws.com", "https://sts.ap-south-2.amazonaws.com"),
        ("s3-fips.us-gov-west-1.amazonaws.com", "https://sts.us-gov-west-1.amazonaws.com"),
        ("s3-fips.us-east-2.amazonaws.com", "https://sts-fips.us-east-2.amazonaws.com"),
        ("s3.cn-north-1.amazonaws.com.cn", "https://sts.cn-north-1.amazonaws.com.cn"),
        ("s3-lb-1.us-east-1.elb.amazonaws.com", None),
        ("s3.amazonaws.com.example.test", None),
    ],
)
def test_only_an_aws_endpoint_implies_aws_sts(host, sts):
    implied = Client(host)._s3.store.default_sts
    assert (implied and str(implied)) == sts


def test_no_repr_shows_a_secret():
    credentials = Credentials("AK\n", " hush1", "hush2\r\n")
    assert (credentials.access_key, credentials.secret_key, credentials.session_token) == ("AK", "hush1", "hush2")
    client = Client("http://h", KEYS).with_identity(identity := WebIdentity("hush3", access_token="hush4"))
    assert "hush" not in repr([credentials, identity, client, client.bucket("box")])


@pytest.mark.parametrize(
    "name",
    [name for name, kind in vars(sts_sdk.errors).items() if isinstance(kind, type) and issubclass(kind, Exception)],
)
def test_errors_can_be_pickled(name):
    kind = getattr(sts_sdk, name)
    has_status = issubclass(kind, sts_sdk.ServiceError | sts_sdk.ExchangeError)
    error = kind("why", status=404, code="C", request_id="R") if has_status else kind("why")
    for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(twin), str(twin), vars(twin)) == (kind, "why", vars(error))


@pytest.mark.parametrize("option", [{"part_size": -1}, {"concurrency": 0}])
async def test_a_small_put_checks_its_transfer_options_too(server, option):
    with pytest.raises(InvalidArgument, match=next(iter(option))):
        await server.bucket().put("k", b"small", **option)

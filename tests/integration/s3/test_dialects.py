"""Each store is recognised, also behind a proxy, and gets only the guards that it needs."""

import pytest

from sts_sdk import InvalidArgument, PreconditionFailed, blocking
from tests.support.nginx import nginx


@pytest.fixture
def proxy(sandbox):
    with nginx(sandbox.endpoint) as url:
        yield url


def operations_of(events):
    return [event.details["operation"] for event in events if event.kind == "request"]


async def test_the_exchange_alone_shows_the_dialect_through_a_proxy(sandbox, proxy):
    async with sandbox.client(endpoint=proxy, sts_endpoint=None) as client:
        assert (client.dialect, client.endpoints, client.region) == (None, [proxy], "us-east-1")
        await client.credentials()
        assert (client.dialect, client.stats().requests) == (sandbox.store, 1)


def test_an_error_reply_shows_the_dialect_through_a_proxy(sandbox, proxy):
    with blocking.Client(proxy, sandbox.root_credentials) as client:
        assert not client.bucket("no-such-bucket").exists("k")
        assert (client.dialect, client.endpoints, client.region) == (sandbox.store, [proxy], "us-east-1")


async def test_if_match_does_not_bring_back_a_deleted_object_behind_a_proxy(sandbox, proxy, bucket, witness):
    async with sandbox.client(endpoint=proxy, sts_endpoint=None) as client:
        proxied = client.bucket(bucket.name)
        old = await proxied.put("k", b"old")
        await proxied.delete("k")
        with pytest.raises(PreconditionFailed):
            await proxied.put("k", b"new", if_match=old.etag)
    assert witness.keys() == []


LISTINGS = ["ListObjectsV2", "ListObjectVersions"]


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("minio", ["HeadObject", "PutObject", "DeleteObject", "DeleteBucket"]),
        (
            "SeaweedFS\n",
            [
                "GetBucketVersioning",
                "HeadObject",
                "PutObject",
                "HeadObject",
                "HeadObject",
                "DeleteObject",
                "HeadObject",
                *LISTINGS,
                "ListObjectsV2",
                "DeleteBucket",
            ],
        ),
        ("aws", ["PutObject", "DeleteObject", "DeleteBucket"]),
        ("generic", ["HeadObject", "PutObject", "DeleteObject", *LISTINGS, "DeleteBucket"]),
    ],
)
async def test_a_named_dialect_wins_and_decides_the_guards(minio, name, dialect, expected):
    events = []
    async with minio.client(dialect=dialect, on_event=events.append) as client:
        bucket = await client.create_bucket(name)
        old = await bucket.put("k", b"old")
        events.clear()
        await bucket.put("k", b"new", if_match=old.etag)
        await bucket.delete("k")
        await client.delete_bucket(name)
        assert (client.dialect, operations_of(events)) == (dialect.strip().lower(), expected)


def test_an_unknown_dialect_is_refused():
    with pytest.raises(InvalidArgument, match="dialect must be one of 'minio'"):
        blocking.Client("http://127.0.0.1:1", dialect="mineo")

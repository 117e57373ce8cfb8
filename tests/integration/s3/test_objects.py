import asyncio
import gzip
import os
import random
from datetime import UTC, datetime, timedelta

import pytest

from sts_sdk import (
    AccessDenied,
    InvalidArgument,
    NotFound,
    NotModified,
    PreconditionFailed,
    ServiceError,
)
from tests.support.scripted import error

ODD_KEYS = ["a:b(1)", "~x", "a+b", "a b", "a%20b", "#1", "50%2F50", "ü/猫.jpg", "q?x=1&y", "<&>'\"", "end ", ".dot/..x"]
ODD_KEYS += ["cr\rlf", "bell\x01"]


async def keys_of(listing):
    return [item.key async for item in listing]


async def test_buckets(client, name, witness):
    assert not await client.bucket_exists(name)
    await client.create_bucket(name)
    witness.head_bucket()
    assert await client.bucket_exists(name)
    [listed] = [entry for entry in await client.list_buckets() if entry.name == name]
    assert abs(listed.created_at - datetime.now(UTC)) < timedelta(minutes=1)
    await client.create_bucket(name, exist_ok=True)
    with pytest.raises(ServiceError, match="BucketAlready") as caught:
        await client.create_bucket(name)
    assert caught.value.status == 409
    await client.delete_bucket(name)
    assert name not in [entry["Name"] for entry in witness.s3.list_buckets()["Buckets"]]
    with pytest.raises(NotFound):
        await client.delete_bucket(name)


async def test_exist_ok_accepts_no_bucket_of_another_owner(ceph, name):
    async with ceph.client("alice") as alice, ceph.client("bob") as bob:
        bucket = await alice.create_bucket(name)
        await bucket.request("PUT", query={"acl": ""}, headers={"x-amz-acl": "public-read"})
        await alice.create_bucket(name, exist_ok=True)
        with pytest.raises(ServiceError, match="BucketAlreadyExists"):
            await bob.create_bucket(name, exist_ok=True)


async def test_exist_ok_accepts_no_bucket_that_is_closed_to_us(server):
    server.on_s3 = lambda request: error(*(409, "BucketAlreadyExists") if request.method == "PUT" else (403, "Denied"))
    with pytest.raises(ServiceError, match="BucketAlreadyExists"):
        await server.client().create_bucket("box", exist_ok=True)


async def test_a_bucket_with_objects_is_never_deleted(client, bucket, witness):
    witness.write("deep/down/k")
    with pytest.raises(ServiceError) as caught:
        await client.delete_bucket(bucket.name)
    assert caught.value.code == "BucketNotEmpty"
    assert witness.keys() == ["deep/down/k"]


@pytest.mark.parametrize("size", [0, 1, 65_537, 3 << 20])
@pytest.mark.proxied
async def test_round_trip(bucket, witness, size):
    data = os.urandom(size)
    result = await bucket.put("ours", data)
    assert witness.read("ours") == data
    assert f'"{result.etag}"' == witness.write("theirs", data)["ETag"]
    got = await bucket.get("theirs")
    assert (got.data, got.info.size, got.info.etag, got.info.key) == (data, size, result.etag, "theirs")
    async with bucket.stream("theirs") as body:
        assert body.info.size == size
        assert b"".join([chunk async for chunk in body]) == data


@pytest.mark.proxied
async def test_content_headers(bucket, witness):
    packed = gzip.compress(b"text" * 100)
    headers = {
        "content_type": "text/plain;  charset=utf-8",
        "content_encoding": "gzip",
        "content_disposition": 'attachment; filename="a.txt"',
        "content_language": "de",
        "cache_control": "max-age=60",
    }
    await bucket.put("k", packed, metadata={"Owner": "al"}, **headers)
    seen = witness.head_object(Key="k")
    assert {name: seen[name.title().replace("_", "")] for name in headers} == headers
    assert {name.lower(): value for name, value in seen["Metadata"].items()} == {"owner": "al"}
    info = await bucket.stat("k")
    assert {name: getattr(info, name) for name in headers} == headers
    assert (info.metadata, info.last_modified, info.size) == ({"owner": "al"}, seen["LastModified"], len(packed))
    assert (await bucket.get("k")).data == packed


@pytest.mark.proxied
async def test_metadata_comes_back_as_given(bucket):
    metadata = {"a": "Grüße 猫 🐈", "b": " padded ", "c": "two  spaces", "d": "=?UTF-8?B?eA==?=", "e-f": "50%"}
    await bucket.put("k", b"", metadata=metadata)
    assert (await bucket.stat("k")).metadata == metadata


@pytest.mark.differs("ceph", "A `_` in a metadata name is refused", raises=InvalidArgument)
@pytest.mark.proxied
async def test_an_underscore_in_a_metadata_name(bucket):
    await bucket.put("k", b"", metadata={"a_b": "1"})
    assert (await bucket.stat("k")).metadata == {"a_b": "1"}


@pytest.mark.proxied
async def test_odd_keys_keep_their_names(bucket, witness):
    for key in ODD_KEYS:
        await bucket.put(key, key.encode())
        assert witness.read(key) == (await bucket.get(key)).data == key.encode()
    assert sorted(await keys_of(bucket.list(page_size=4))) == witness.keys() == sorted(ODD_KEYS)
    assert await keys_of(bucket.list("a+")) == ["a+b"]
    assert await bucket.delete_many(ODD_KEYS) == len(ODD_KEYS)
    assert witness.keys() == []


@pytest.mark.differs("seaweedfs", "A key with a line feed matches no policy", raises=AccessDenied)
@pytest.mark.proxied
async def test_a_line_feed_in_a_key(bucket, witness):
    await bucket.put("line\nbreak", b"")
    assert await keys_of(bucket.list()) == witness.keys() == ["line\nbreak"]
    await bucket.delete_many(["line\nbreak"])
    assert witness.keys() == []


@pytest.mark.parametrize("setup", ["minio"])
async def test_dot_segments_never_touch_another_key(bucket, witness):
    witness.write("c", b"mine")
    with pytest.raises(InvalidArgument):
        await bucket.put("a/../c", b"yours")
    assert witness.read("c") == b"mine"


@pytest.mark.proxied
async def test_ranges(bucket, witness):
    witness.write("k", b"0123456789")
    for wanted, expected in [
        ((2, 5), b"234"),
        (range(2, 5), b"234"),
        (slice(None, 2), b"01"),
        ("bytes=2-5", b"2345"),
        ((7, None), b"789"),
        ((-2, None), b"89"),
        ("bytes=-2", b"89"),
        ((8, 99), b"89"),
        ((-99, None), b"0123456789"),
    ]:
        got = await bucket.get("k", range=wanted)
        assert got.data == expected, wanted
        assert got.info.size == 10, wanted


@pytest.mark.proxied
async def test_a_range_past_the_end(bucket, witness):
    witness.write("k", b"abc")
    with pytest.raises(ServiceError) as caught:
        await bucket.get("k", range=(3, None))
    assert caught.value.status == 416


@pytest.mark.proxied
async def test_conditional_reads(bucket):
    etag = (await bucket.put("k", b"x")).etag
    hour = timedelta(hours=1)
    assert (await bucket.get("k", if_match=etag, if_none_match="other")).data == b"x"
    assert (await bucket.stat("k", if_match=f'"{etag}"')).etag == etag
    for unchanged in ({"if_none_match": etag}, {"if_modified_since": datetime.now(UTC) + hour}):
        with pytest.raises(NotModified):
            await bucket.get("k", **unchanged)
    for changed in ({"if_match": "other"}, {"if_unmodified_since": datetime.now(UTC) - hour}):
        with pytest.raises(PreconditionFailed):
            await bucket.get("k", **changed)


@pytest.mark.proxied
async def test_conditional_writes(bucket, witness):
    first = await bucket.put("k", b"1", if_absent=True, metadata={"a": "b"})
    assert (await bucket.stat("k")).metadata == {"a": "b"}
    with pytest.raises(PreconditionFailed):
        await bucket.put("k", b"2", if_absent=True)
    await bucket.put("k", b"3", if_match=first.etag)
    with pytest.raises(PreconditionFailed):
        await bucket.put("k", b"4", if_match=first.etag)
    assert witness.read("k") == b"3"


@pytest.mark.differs("ceph", "No conditions on an upload by hand or from a device", raises=InvalidArgument)
async def test_if_match_on_an_upload_by_hand_needs_an_object(bucket):
    upload_id = await bucket.create_multipart_upload("k")
    parts = [await bucket.upload_part("k", upload_id, 1, b"x")]
    with pytest.raises(PreconditionFailed):
        await bucket.complete_multipart_upload("k", upload_id, parts, if_match="0" * 32)
    assert not await bucket.exists("k")


@pytest.mark.proxied
async def test_if_match_needs_an_object(bucket):
    with pytest.raises(PreconditionFailed):
        await bucket.put("k", b"x", if_match="0" * 32)
    await bucket.put("source", b"x")
    with pytest.raises(PreconditionFailed):
        await bucket.copy("source", "k", if_match="0" * 32)
    assert not await bucket.exists("k")


@pytest.mark.proxied
async def test_a_conditional_write_leaves_all_the_room_for_metadata(bucket):
    await bucket.put("k", b"", metadata=(metadata := {"a": "x" * 2020}), if_absent=True)
    assert (await bucket.stat("k")).metadata == metadata


@pytest.mark.parametrize("setup", ["minio"])
async def test_the_end_of_an_empty_object(bucket):
    await bucket.put("k", b"")
    assert (await bucket.get("k", range=(-5, None))).data == b""


@pytest.mark.proxied
async def test_missing_things(client, bucket, witness):
    with pytest.raises(NotFound) as caught:
        await bucket.get("k")
    assert (caught.value.status, caught.value.code) == (404, "NoSuchKey")
    assert caught.value.request_id
    assert not await bucket.exists("k")
    await bucket.delete("k")
    witness.write("k")
    assert await bucket.exists("k")
    await bucket.delete("k")
    assert witness.keys() == []
    with pytest.raises(NotFound):
        await keys_of(client.bucket("no-such-bucket").list())


@pytest.mark.differs("seaweedfs", "A write to a missing bucket is `AccessDenied`", raises=AccessDenied)
async def test_writing_to_a_missing_bucket(client, name):
    with pytest.raises(NotFound, match="NoSuchBucket"):
        await client.bucket(name).put("k", b"")


@pytest.mark.proxied
async def test_listing(client, bucket, witness):
    for key in ["a", "b/1", "b/2", "b/c/3", "c", "d e/4"]:
        witness.write(key, b"123")
    level = [(item.key, item.is_folder) async for item in bucket.list(delimiter="/")]
    assert level == [("a", False), ("b/", True), ("c", False), ("d e/", True)]
    assert await keys_of(bucket.list("b/", delimiter="/", page_size=1)) == ["b/1", "b/2", "b/c/"]
    assert await keys_of(bucket.list(start_after="b/2")) == ["b/c/3", "c", "d e/4"]
    assert [len(page) async for page in bucket.list(page_size=4).pages()] == [4, 2]

    before = client.stats().requests
    item = await anext(aiter(bucket.list(page_size=1)))
    assert client.stats().requests == before + (2 if client.dialect == "seaweedfs" else 1)  # is versioning on?
    theirs = witness.list_objects_v2()["Contents"][0]
    assert (item.key, item.size, f'"{item.etag}"', item.last_modified) == (
        "a",
        3,
        theirs["ETag"],
        theirs["LastModified"],
    )


async def test_listings_are_in_byte_order(bucket, witness):
    for key in ["o/a-b", "o/a/b"]:
        witness.write(key)
    assert await keys_of(bucket.list()) == ["o/a-b", "o/a/b"]


@pytest.mark.differs("seaweedfs", "A backslash in a key is refused", raises=InvalidArgument)
@pytest.mark.proxied
async def test_backslashes_are_kept(bucket, witness):
    await bucket.put("a\\b", b"")
    assert witness.keys() == ["a\\b"]


@pytest.mark.differs("seaweedfs", "A key that ends in `/` cannot hold a body", raises=InvalidArgument)
@pytest.mark.proxied
async def test_a_key_with_a_final_slash_keeps_its_body(bucket, witness):
    await bucket.put("dir/", b"body")
    assert witness.read("dir/") == b"body"


@pytest.mark.differs("minio", "With both `x` and `x/y` stored, listings lack one", raises=AssertionError)
@pytest.mark.differs("seaweedfs", "`x/y` is refused beside the object `x`", raises=InvalidArgument)
async def test_a_key_that_is_also_a_folder(bucket):
    await bucket.put("x", b"1")
    await bucket.put("x/y", b"2")
    assert await keys_of(bucket.list()) == ["x", "x/y"]


@pytest.mark.slow
async def test_delete_many_takes_any_number_and_any_iterable(bucket, witness):
    keys = [f"k/{number}" for number in range(1100)]
    present = random.Random(3).sample(keys, 30)
    await asyncio.gather(*[bucket.put(key, b"") for key in [*present, "l/1", "l/2", "stays"]])
    assert await bucket.delete_many(key for key in keys) == 1100
    assert await bucket.delete_many(bucket.list("l/")) == 2
    assert await bucket.delete_many([]) == 0
    assert witness.keys() == ["stays"]


@pytest.mark.proxied
async def test_copy(client, bucket, witness):
    source = "a b+ü?.txt"
    await bucket.put(source, b"data", content_type="text/x-one", cache_control="no-store", metadata={"n": "1"})
    result = await bucket.copy(source, "same")
    assert (witness.read("same"), witness.head_object(Key="same")["ETag"]) == (b"data", f'"{result.etag}"')
    assert (await bucket.stat("same")).metadata == {"n": "1"}

    other = await client.create_bucket(f"{bucket.name}-2")
    await other.copy(source, "far", source_bucket=bucket.name)
    assert (await other.get("far")).data == b"data"
    with pytest.raises(NotFound):
        await bucket.copy("missing", "x")


async def test_a_copy_with_a_new_type_keeps_the_rest(bucket):
    await bucket.put("source", b"data", content_type="text/x-one", cache_control="no-store", metadata={"n": "1"})
    await bucket.copy("source", "k", content_type="text/x-two")
    info = await bucket.stat("k")
    assert (info.content_type, info.cache_control, info.metadata) == ("text/x-two", "no-store", {"n": "1"})


async def test_a_copy_with_new_metadata_keeps_the_rest(bucket):
    await bucket.put("source", b"data", content_type="text/x-one", metadata={"n": "1"})
    await bucket.copy("source", "k", metadata={"m": "2"})
    info = await bucket.stat("k")
    assert (info.content_type, info.metadata) == ("text/x-one", {"m": "2"})


@pytest.mark.proxied
async def test_a_conditional_copy(bucket, witness):
    await bucket.put("source", b"new", content_type="a/b", metadata={"n": "1"})
    witness.write("taken", b"old")
    with pytest.raises(PreconditionFailed):
        await bucket.copy("source", "taken", if_absent=True)
    await bucket.copy("source", "free", if_absent=True)
    info = await bucket.stat("free")
    assert (witness.read("taken"), witness.read("free"), witness.uploads()) == (b"old", b"new", [])
    assert (info.content_type, info.metadata) == ("a/b", {"n": "1"})


@pytest.mark.proxied
async def test_leaving_a_stream_early_keeps_the_client_usable(client, bucket, witness):
    witness.write("large", bytes(8 << 20))
    witness.write("small", b"small")
    async with bucket.stream("large") as body:
        assert await anext(body)
    assert (await bucket.get("small")).data == b"small"


@pytest.mark.proxied
async def test_no_identity_means_anonymous(sandbox, bucket):
    async with sandbox.client(identity=None) as nobody:
        with pytest.raises(AccessDenied, match="not signed"):
            await nobody.bucket(bucket.name).put("k", bytes(5 << 20))

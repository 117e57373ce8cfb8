"""A write takes a route that keeps all that it asks for, or is refused before anything changes."""

import asyncio
import io
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from sts_sdk import (
    AccessDenied,
    BatchError,
    Client,
    Encryption,
    Error,
    InvalidArgument,
    Policy,
    PreconditionFailed,
    Retention,
    WebIdentity,
    blocking,
)
from sts_sdk._s3.read import listing
from sts_sdk._s3.write import route
from sts_sdk._stores.writes import WriteRules

PART = 5 << 20
LARGE = b"x" * (PART + 1)


def on(*stores):
    return pytest.mark.parametrize("setup", stores, indirect=True)


@pytest.fixture
async def locked(client, name, witness):
    yield await client.create_bucket(name, object_lock=True)
    witness.free_space()


@on("seaweedfs")
@pytest.mark.parametrize("knows_store", [True, False])
async def test_a_backslash_never_reaches_the_key_with_a_slash(sandbox, bucket, witness, knows_store):
    witness.write("a/b", b"kept")
    for call in (
        lambda bucket: bucket.put("a\\b", b"new"),
        lambda bucket: bucket.delete("a\\b"),
        lambda bucket: bucket.get("a\\b"),
        lambda bucket: bucket.stat("a\\b"),
        lambda bucket: bucket.copy("a\\b", "c"),
        lambda bucket: bucket.set_tags("a\\b", {"a": "b"}),
        lambda bucket: bucket.presign_put("a\\b"),
    ):
        async with Client(sandbox.endpoint, sandbox.root_credentials) as fresh:
            with pytest.raises(InvalidArgument, match="backslash"):
                await call(bucket if knows_store else fresh.bucket(bucket.name))
    assert witness.keys() == ["a/b"]
    assert witness.read("a/b") == b"kept"


@pytest.mark.parametrize(
    ("setup", "key"),
    [
        *[("seaweedfs", key) for key in (".uploads/a", "d/.versions/a", "db.versions/a", "dir/")],
        *[("minio", key) for key in ("a__XLDIR__", "a__XLDIR__/b")],
        ("rclone", "dir/"),
    ],
    indirect=["setup"],
)
async def test_a_key_that_the_store_would_hide_or_change_is_refused(bucket, witness, key):
    with pytest.raises(InvalidArgument, match="another key"):
        await bucket.put(key, b"body")
    assert witness.keys() == []


@on("seaweedfs")
async def test_an_object_is_not_turned_into_a_folder(bucket, witness):
    await bucket.put("x", b"kept")
    with pytest.raises(InvalidArgument, match="into a folder"):
        await bucket.put("x/y/z", b"")
    assert witness.keys() == ["x"]


@on("seaweedfs")
async def test_the_first_call_with_static_keys_is_guarded_too(sandbox, bucket, witness):
    witness.write("x", b"kept")
    witness.write("folder/", b"")
    async with Client(sandbox.endpoint, sandbox.root_credentials) as fresh:
        with pytest.raises(InvalidArgument, match="into a folder"):
            await fresh.bucket(bucket.name).put("x/y", b"")
    async with Client(sandbox.endpoint, sandbox.root_credentials) as fresh:
        await fresh.bucket(bucket.name).delete("folder")
    assert witness.keys() == ["folder/", "x"]


@on("ceph")
async def test_the_first_call_with_static_keys_notices_that_its_bucket_exists(sandbox, bucket):
    async with Client(sandbox.endpoint, sandbox.root_credentials) as fresh:
        with pytest.raises(Error, match="BucketAlreadyOwnedByYou"):
            await fresh.create_bucket(bucket.name)


@on("minio", "seaweedfs", "ceph")
@pytest.mark.parametrize("page", [1000, 1])
async def test_an_object_from_before_versioning_is_not_listed_once_deleted(client, bucket, witness, monkeypatch, page):
    monkeypatch.setattr(listing, "MAX_PAGE", page)  # with 1, the versions do not fit in one reply
    for key in ("d/a", "d/b"):
        witness.write(key, b"old")
    await bucket.set_versioning(True)
    await bucket.delete("d/b")
    for view in (client, client.with_policy(Policy.for_prefix(bucket.name, "d/"))):
        await bucket.put("d/a", b"new")
        assert [item.key async for item in view.bucket(bucket.name).list("d/", page_size=page)] == ["d/a"]


@on("seaweedfs")
@pytest.mark.parametrize("steps", ["on put delete put", "on put off put", "on put off put on put"])
async def test_the_latest_version_stays_if_the_wrong_one_would_follow_it(bucket, witness, steps):
    for number, step in enumerate(steps.split()):
        calls = {"put": partial(bucket.put, "k", b"%d" % number), "delete": partial(bucket.delete, "k")}
        await calls.get(step, partial(bucket.set_versioning, step == "on"))()
    versions = [one async for one in bucket.list_versions()]
    [latest] = [one for one in versions if one.is_latest]
    with pytest.raises(InvalidArgument, match="wrong version"):
        await bucket.delete("k", version_id=latest.version_id)
    with pytest.raises(BatchError, match="wrong version"):
        await bucket.delete_many([latest])
    assert witness.read("k") == b"%d" % number
    await bucket.delete_many(versions)
    assert [one async for one in bucket.list_versions()] == []


async def test_a_version_with_no_id_is_listed_in_its_place(bucket, witness):
    await bucket.set_versioning(True)
    first = witness.write("k")["VersionId"]
    await asyncio.sleep(1.1)  # a store's times may be in seconds
    await bucket.set_versioning(False)
    witness.write("k")
    assert [one.version_id async for one in bucket.list_versions()] == ["null", first]
    await bucket.set_versioning(True)
    last = witness.write("k")["VersionId"]
    assert [one.version_id async for one in bucket.list_versions()] == [last, "null", first]


@on("seaweedfs")
async def test_a_later_lock_leaves_the_order_of_versions(client, name):
    bucket = await client.create_bucket(f"{name}-locked", object_lock=True)
    ids = [(await bucket.put("k", b"x")).version_id for _ in range(3)]
    await asyncio.sleep(1.1)  # the lock gives its version a newer time
    until = datetime.now(UTC) + timedelta(seconds=2)
    await bucket.set_retention("k", Retention("governance", until), version_id=ids[0])
    assert [one.version_id async for one in bucket.list_versions()] == ids[::-1]


@pytest.fixture
async def as_old_release(sandbox, bucket, monkeypatch):
    """The bucket, for a client that takes its store for the oldest release. `scripts/contract` runs real ones."""
    monkeypatch.setattr(WriteRules, "shown_by", lambda *_: None)
    async with sandbox.client() as client:
        yield client.bucket(bucket.name)


@on("seaweedfs")
async def test_a_suspended_write_that_a_folder_would_swallow_is_refused(as_old_release, witness):
    await as_old_release.set_versioning(True)
    witness.write("a/y")
    await as_old_release.put("a", b"kept")
    await as_old_release.set_versioning(False)
    with pytest.raises(InvalidArgument, match="apart from 'a/y'"):
        await as_old_release.put("a", b"new")
    assert witness.read("a") == b"kept"


@on("seaweedfs")
async def test_a_delete_that_would_leave_an_unlisted_version_is_refused(bucket, as_old_release, witness):
    await bucket.set_versioning(True)
    await bucket.put("k", bytes(9 << 20))
    latest = witness.write("k", b"kept")["VersionId"]
    with pytest.raises(InvalidArgument, match="would not list 'k'"):
        await as_old_release.delete("k", version_id=latest)
    assert witness.read("k") == b"kept"


@on("ceph")
async def test_a_rival_between_the_look_and_the_write_breaks_the_condition(client, bucket, witness, monkeypatch):
    async def look_and_be_overtaken(*arguments, look=route._check_conditions):
        await look(*arguments)
        witness.write("d/k", b"rival")

    await bucket.set_versioning(True)
    mine = client.with_policy(Policy.for_prefix(bucket.name, "d/")).bucket(bucket.name)
    await mine.put("d/free", b"first", if_absent=True)
    monkeypatch.setattr(route, "_check_conditions", look_and_be_overtaken)
    with pytest.raises(PreconditionFailed):
        await mine.put("d/k", b"late", if_absent=True)
    assert (witness.read("d/free"), witness.read("d/k")) == (b"first", b"rival")


@on("seaweedfs")
async def test_a_marker_is_deleted_with_versioning_too(bucket, witness):
    await bucket.set_versioning(True)
    witness.write("k/", b"")
    await bucket.delete("k/")
    assert witness.keys() == []


@on("seaweedfs")
async def test_a_large_write_is_seen_while_versioning_is_suspended(bucket, witness):
    await bucket.set_versioning(True)
    await bucket.put("k", b"old")
    await bucket.set_versioning(False)
    await bucket.put("k", LARGE, part_size=PART)
    assert witness.read("k") == LARGE


@on("seaweedfs", "rclone")
async def test_deleting_what_is_not_there_deletes_nothing_else(bucket, witness):
    witness.write("a", b"kept")
    await bucket.delete("a", version_id="unknown")
    await bucket.delete("a/b")
    await bucket.delete_many(["a/b", "a/c"])
    assert witness.read("a") == b"kept"


@on("seaweedfs", "ceph", "rclone")
async def test_a_copy_gets_the_headers_and_metadata_that_it_asks_for(bucket, witness):
    witness.write("source", b"data", ContentType="text/html", ContentLanguage="de", Metadata={"old": "1"})
    result = await bucket.copy("source", "copy", content_type="text/plain", metadata={}, tags={})
    found = witness.head_object(Key="copy")
    assert found["ContentType"] == "text/plain"
    assert found["ContentLanguage"] == "de"
    assert found["Metadata"] == {}
    assert found["ETag"].strip('"') == result.etag
    assert witness.read("copy") == b"data"


@on("minio", "seaweedfs", "ceph", "rclone")
async def test_a_copy_onto_itself_keeps_the_object(bucket, witness):
    witness.write("k", b"data", Metadata={"a": "1"})
    await bucket.copy("k", "k")
    assert witness.read("k") == b"data"
    assert list(witness.head_object(Key="k")["Metadata"].values()) == ["1"]


@on("seaweedfs", "ceph")
async def test_a_lock_holds_on_every_route(locked, witness):
    lock = {"retention": Retention("governance", datetime.now(UTC) + timedelta(seconds=60)), "legal_hold": True}
    witness.write("source")
    for result in (
        await locked.copy("source", "copy", **lock),
        await locked.put("stream", iter([LARGE]), part_size=PART, **lock),
    ):
        assert witness.get_object_retention(Key=result.key)["Retention"]["Mode"] == "GOVERNANCE"
        assert witness.get_object_legal_hold(Key=result.key)["LegalHold"]["Status"] == "ON"
        assert witness.head_object(Key=result.key)["VersionId"] == result.version_id
    assert witness.read("stream") == LARGE
    await locked.copy("copy", "free")
    assert await locked.get_retention("free") is None


@on("rclone")
@pytest.mark.parametrize(
    "option", [{"tags": {"a": "b"}}, {"legal_hold": True}, {"encryption": Encryption.s3()}], ids=list
)
async def test_an_option_that_an_unknown_store_only_repeats_is_refused(bucket, witness, option):
    witness.write("k", b"kept")
    with pytest.raises(InvalidArgument, match="would not keep"):
        await bucket.put("k", b"new", **option)
    assert witness.read("k") == b"kept"


@on("ceph", "rclone")
@pytest.mark.parametrize("how", ["bytes", "file", "copy"])
async def test_one_of_three_writes_with_if_absent_wins(sandbox, bucket, witness, how):
    async def write(number):
        async with sandbox.client() as other:
            own = other.bucket(bucket.name) if sandbox.store == "ceph" else bucket  # rclone checks no condition
            if how == "copy":
                return await own.copy("source", "k", if_absent=True)
            data = LARGE + bytes([number])
            return await own.put(
                "k", data if how == "bytes" else io.BufferedReader(io.BytesIO(data)), if_absent=True, part_size=PART
            )

    witness.write("source")
    results = await asyncio.gather(*map(write, range(3)), return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == [*["PreconditionFailed"] * 2, "WriteResult"]


@on("rclone")
async def test_a_stale_etag_fails_where_the_store_ignores_it(bucket, witness):
    witness.write("k", b"kept")
    with pytest.raises(PreconditionFailed):
        await bucket.put("k", b"new", if_match="0" * 32)
    assert witness.read("k") == b"kept"


@on("ceph")
async def test_what_cannot_be_kept_on_any_route_is_refused(bucket, witness):
    with pytest.raises(InvalidArgument, match="'_' in a metadata name"):
        await bucket.put("k", b"", metadata={"user_id": "1"})
    with pytest.raises(InvalidArgument, match="retention or legal_hold"):
        await bucket.begin_upload("k", 1, legal_hold=True)
    await bucket.set_versioning(True)
    with pytest.raises(InvalidArgument, match="versioning is enabled"):
        await bucket.put("k", b"", if_absent=True)
    assert witness.keys() == []


@on("seaweedfs")
async def test_an_empty_metadata_value_is_kept(bucket, witness):
    await bucket.put("k", b"data", metadata={"a": ""})
    assert witness.head_object(Key="k")["Metadata"] == {"a": ""}


@on("minio")
async def test_an_identity_that_may_only_write_cannot_bring_back_a_deleted_object(sandbox, client, bucket, witness):
    policy = Policy.for_prefix(bucket.name, "in/", "write")
    identity = WebIdentity(sandbox.token("writer"), role_arn=sandbox.role_arn, policy=policy)
    writer = client.with_identity(identity).bucket(bucket.name)
    etag = (await writer.put("in/k", b"1", if_absent=True)).etag
    witness.delete_object(Key="in/k")
    with pytest.raises(AccessDenied, match="must read the object first"):
        await writer.put("in/k", b"2", if_match=etag)
    assert witness.keys() == []


@on("minio")
async def test_small_writes_cost_one_request(client, bucket):
    before = client.stats().requests
    await bucket.put("a/b", b"", content_type="text/plain", metadata={"a_b": ""}, tags={"a": "b"})
    await bucket.put("a/c", b"", if_absent=True)
    await bucket.delete("a/b")
    assert client.stats().requests == before + 3


@on("minio")
async def test_every_held_version_of_a_key_is_reported(locked):
    for _ in range(5):
        await locked.put("k", b"", legal_hold=True)
    with pytest.raises(BatchError, match="5 of 5") as caught:
        await locked.delete_many(locked.list_versions())
    assert len(caught.value.failures) == 5


@on("minio")
async def test_deleting_a_listing_also_deletes_what_it_hid(sandbox, bucket, witness):
    for key in ("a/x/y", "a/x", "b/x/y", "b/x"):
        witness.write(key)
    assert await bucket.delete_many(bucket.list("a/")) == 2
    with blocking.Client(sandbox.endpoint, sandbox.root_credentials) as client:
        same = client.bucket(bucket.name)
        assert await asyncio.to_thread(same.delete_many, same.list("b/")) == 2
    assert witness.keys() == []


@on("minio")
async def test_more_tags_than_any_store_holds_are_not_sent(client, bucket):
    before = client.stats().requests
    with pytest.raises(InvalidArgument, match="more than a store holds"):
        await bucket.set_tags("k", {"a": "x" * (50 << 20)})
    assert client.stats().requests == before


@on("rclone")
async def test_no_kind_of_delete_below_an_object_deletes_it(bucket, witness):
    witness.write("a/b")
    stale = [entry async for entry in bucket.list()]
    await bucket.delete_folder("a")
    witness.write("a", b"kept")
    await bucket.delete("a/b/")
    await bucket.delete("a/b", version_id="null")
    await bucket.delete_many(stale)
    assert witness.read("a") == b"kept"


@on("minio")
async def test_a_folder_in_a_listing_is_not_reported_as_deleted(bucket, witness):
    for key in ("f/a", "f/empty/", "f/full/b"):
        witness.write(key, b"")
    with pytest.raises(BatchError, match="delete_folder") as caught:
        await bucket.delete_many(bucket.list("f/", delimiter="/"))
    assert list(caught.value.failures) == ["f/full/"]
    assert witness.keys() == ["f/full/b"]


@on("minio")
async def test_a_lock_or_a_part_of_the_wrong_type_is_refused(bucket):
    with pytest.raises(InvalidArgument, match="Retention"):
        await bucket.put("k", b"", retention="governance")
    with pytest.raises(InvalidArgument, match="Part"):
        await bucket.complete_multipart_upload("k", "id", [{"number": 1}])


@on("minio", "ceph")
async def test_a_page_that_ends_on_a_version_with_no_id_loses_no_older_one(bucket, witness):
    await bucket.set_versioning(True)
    old = witness.write("b")["VersionId"]
    await bucket.set_versioning(False)
    witness.write("a")
    witness.delete_object(Key="b")
    assert [one.version_id async for one in bucket.list_versions(page_size=2)] == ["null", "null", old]


@on("seaweedfs")
async def test_tags_of_an_object_from_before_versioning_are_refused_and_spare_its_namesake(bucket, witness):
    etag = witness.write("k", b"kept")["ETag"]
    witness.write("d/k", b"other bytes")
    await bucket.set_versioning(True)
    with pytest.raises(Error):
        await bucket.set_tags("d/k", {"a": "b"})
    assert witness.head_object(Key="k")["ETag"] == etag
    assert witness.get_object_tagging(Key="k")["TagSet"] == []

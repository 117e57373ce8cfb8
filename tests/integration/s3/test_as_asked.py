"""Reads, listings, settings and buckets do what was asked or raise, also on stores that overlook part of a request."""

import json
import os
import random
import time
from datetime import UTC, datetime, timedelta

import pytest

from sts_sdk import (
    CorsRule,
    Encryption,
    InvalidArgument,
    LifecycleRule,
    NotFound,
    PreconditionFailed,
    Retention,
    ServiceError,
)
from sts_sdk._s3.read import folder_order, listing

UNKNOWN_VERSION = "0b8e3a52-6a5e-4a6b-9d55-3f6f3f1d8c11"
TAGS_AS_XML = b"<Tagging><TagSet><Tag><Key>a</Key><Value>b</Value></Tag></TagSet></Tagging>"
# Folders and keys whose neighbours sort between a name and its `/`.
TREE = ["a b", "a!/x", "a-b", "a.c", "a/b", "a/c", "a/d-e", "a/d/e", "a/d/f", "a0", "b-c", "b/c/d", "c", "c d", "c-d"]


def on(*stores):
    return pytest.mark.parametrize("setup", stores, indirect=True)


@on("rclone")
async def test_ranges_that_come_with_status_200(bucket, witness, tmp_path):
    witness.write("k", data := os.urandom((2 << 20) + 5))
    await bucket.download_file("k", tmp_path / "k", part_size=1 << 20)
    assert (tmp_path / "k").read_bytes() == data
    assert (await bucket.get("k", range=(1, 3))).data == data[1:3]
    async with bucket.stream("k", range=(5, 9)) as body:
        assert await body.read() == data[5:9]


@on("rclone")
@pytest.mark.parametrize("data", [b"", b"hello"])
async def test_more_last_bytes_than_there_are(bucket, witness, data):
    witness.write("k", data)
    assert (await bucket.get("k", range=(-9, None))).data == data


@on("rclone", "seaweedfs")
async def test_an_unknown_version_is_not_the_latest(bucket, witness, tmp_path):
    witness.write("k")
    assert not await bucket.exists("k", version_id=UNKNOWN_VERSION)
    assert await bucket.exists("k", version_id="null")
    with pytest.raises(ServiceError):
        await bucket.download_file("k", tmp_path / "k", version_id=UNKNOWN_VERSION)
    with pytest.raises(NotFound):
        await bucket.set_tags("k", {"a": "b"}, version_id=UNKNOWN_VERSION)


@on("seaweedfs")
async def test_a_condition_is_about_the_version_that_is_read(bucket, witness):
    await bucket.set_versioning(True)
    old, new = witness.write("k", b"old"), witness.write("k", b"new")
    assert (await bucket.get("k", version_id=old["VersionId"], if_match=old["ETag"])).data == b"old"
    with pytest.raises(PreconditionFailed):
        await bucket.stat("k", version_id=old["VersionId"], if_match=new["ETag"])


@on("rclone")
async def test_a_final_slash_is_part_of_the_key(bucket, witness):
    witness.write("k")
    assert not await bucket.exists("k/")


@on("rclone")
async def test_a_read_condition_holds(bucket, witness):
    witness.write("k")
    with pytest.raises(PreconditionFailed):
        await bucket.get("k", if_match="stale")


@on("seaweedfs")
@pytest.mark.parametrize("is_versioned", [False, True])
async def test_a_folder_is_no_object(bucket, witness, tmp_path, is_versioned):
    if is_versioned:
        await bucket.set_versioning(True)
    for key in ("folder/k", "marked/", "empty"):
        witness.write(key, b"")
    assert [key for key in ("folder", "folder/", "marked", "marked/", "empty") if await bucket.exists(key)] == [
        "marked/",
        "empty",
    ]
    for key in ("folder", "folder/", "marked", "missing"):
        for call in (bucket.get, bucket.get_tags, lambda key: bucket.download_file(key, tmp_path / "k")):
            with pytest.raises(NotFound):
                await call(key)


@on("rclone")
async def test_an_overlooked_setting_does_not_replace_the_object(bucket, witness):
    witness.write("k", TAGS_AS_XML)
    retention = Retention("compliance", datetime.now(UTC) + timedelta(days=1))
    for call in (
        bucket.set_tags("k", {"new": "1"}),
        bucket.set_legal_hold("k", True),
        bucket.set_retention("k", retention),
        bucket.get_tags("k"),
        bucket.set_tags("missing", {"new": "1"}),
    ):
        with pytest.raises(ServiceError, match=r"does not have the feature|no object lock|404"):
            await call
    assert (witness.keys(), witness.read("k")) == (["k"], TAGS_AS_XML)


@on("rclone")
async def test_an_overlooked_setting_of_a_bucket_is_refused(client, bucket):
    for call in (
        bucket.set_cors([CorsRule(origins="*", methods="GET")]),
        bucket.set_encryption(Encryption.s3()),
        bucket.get_lifecycle(),
        bucket.get_policy(),
    ):
        with pytest.raises(ServiceError, match="does not have the feature"):
            await call
    await bucket.set_cors([])
    assert await client.bucket_exists(bucket.name)


@on("rclone")
async def test_no_bucket_is_left_without_the_lock_that_was_asked_for(client, name):
    with pytest.raises(ServiceError, match="no object lock"):
        await client.create_bucket(name, object_lock=True)
    assert not await client.bucket_exists(name)


@on("minio", "seaweedfs", "ceph")
async def test_a_bucket_without_a_lock_does_not_pass_for_one_with_it(client, bucket):
    with pytest.raises(ServiceError, match="without object lock"):
        await client.create_bucket(bucket.name, exist_ok=True, object_lock=True)


@on("minio")
@pytest.mark.parametrize("field", [{"larger_than": 0}, {"abort_upload_days": 2}], ids=str)
async def test_a_lifecycle_rule_that_loses_a_field_is_refused(bucket, witness, field):
    await bucket.set_lifecycle([LifecycleRule(id="old", expire_days=9)])
    with pytest.raises(InvalidArgument, match=f"drops {min(field)} from"):
        await bucket.set_lifecycle([LifecycleRule(expire_days=1, **field)])
    assert [rule["ID"] for rule in witness.get_bucket_lifecycle_configuration()["Rules"]] == ["old"]


@on("minio", "seaweedfs")
async def test_a_policy_that_loses_a_part_is_refused(bucket, witness):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement |= {"Resource": f"arn:aws:s3:::{bucket.name}/*"}
    await bucket.set_policy({"Statement": [statement | {"Sid": "old"}]})
    with pytest.raises(InvalidArgument, match="NotPrincipal"):
        await bucket.set_policy({"Statement": [statement | {"NotPrincipal": {"AWS": "eve"}}]})
    assert json.loads(witness.get_bucket_policy()["Policy"])["Statement"][0]["Sid"] == "old"


@on("seaweedfs")
async def test_a_hold_that_nothing_enforces_is_refused(bucket, witness):
    await bucket.set_versioning(True)
    witness.write("k")
    with pytest.raises(ServiceError, match="no object lock"):
        await bucket.set_legal_hold("k", True)


@on("seaweedfs")
async def test_a_hold_that_would_drop_the_content_type_is_refused(client, name, witness):
    bucket = await client.create_bucket(name, object_lock=True)
    witness.write("k", ContentType="text/html")
    with pytest.raises(ServiceError, match="content type"):
        await bucket.set_legal_hold("k", True)
    assert witness.head_object(Key="k")["ContentType"] == "text/html"


@on("seaweedfs")
async def test_a_prefix_that_names_a_folder_also_matches_its_neighbours(bucket, witness, monkeypatch):
    monkeypatch.setattr(folder_order, "_SMALLEST_WINDOW", 2)
    for key in (keys := ["a b", "a/b", "a/c", "a/d", "a0"]):
        witness.write(key)
    assert [item.key async for item in bucket.list("a", page_size=2)] == keys


@on("seaweedfs")
async def test_a_bucket_with_only_versions_is_not_empty(client, bucket, witness):
    await bucket.set_versioning(True)
    witness.write("k")
    witness.delete_object(Key="k")
    with pytest.raises(ServiceError) as caught:
        await client.delete_bucket(bucket.name)
    assert caught.value.code == "BucketNotEmpty"


@on("seaweedfs")
async def test_uploads_with_no_start_time_become_stale(bucket, witness, monkeypatch):
    witness.create_multipart_upload(Key="no part")
    witness.upload_part(Key="k", UploadId=witness.create_multipart_upload(Key="k")["UploadId"], PartNumber=1, Body=b"x")
    assert await bucket.abort_stale_uploads(3600) == 0
    monkeypatch.setattr(type(bucket._target), "now", lambda self: time.time() + 60)
    assert await bucket.abort_stale_uploads(30) == 2


@pytest.mark.parametrize(
    ("setup", "is_versioned"),
    [("seaweedfs", False), ("seaweedfs", True), ("minio", True), ("rclone", False)],
    indirect=["setup"],
)
async def test_every_later_key_is_listed_once(bucket, witness, setup, is_versioned, monkeypatch):
    monkeypatch.setattr(folder_order, "_SMALLEST_WINDOW", 4)
    if is_versioned:
        await bucket.set_versioning(True)
    choose = random.Random(1)
    for key in choose.sample(TREE, len(TREE)):
        witness.write(key)
    for cursor in ("", "a", "a-b", "a/", "a/c", "a/d-e", "b-c", "c"):
        delimiter = None if setup == "rclone" else choose.choice([None, None, "/", "-"])
        entries = {"".join(key.partition(delimiter)[:2]) if delimiter else key for key in TREE}
        listed = bucket.list(start_after=cursor, delimiter=delimiter, page_size=choose.choice([2, 3, 1000]))
        keys = [item.key async for item in listed]
        assert (sorted(keys) if setup == "rclone" else keys) == sorted(key for key in entries if key > cursor)


@on("seaweedfs")
async def test_a_page_that_ends_on_a_folders_marker_is_not_the_last(bucket, witness):
    for key in (keys := ["a/", "a/b"]):
        witness.write(key, b"")
    assert [item.key async for item in bucket.list(page_size=1)] == keys


@on("minio")
async def test_a_listing_goes_on_after_a_folder_that_has_a_marker(bucket, witness):
    await bucket.set_versioning(True)
    for key in ("a/", "a/k", "b/k", "c/k"):
        witness.write(key, b"")
    assert [item.key async for item in bucket.list(delimiter="/", page_size=1)] == ["a/", "b/", "c/"]


@on("minio")
async def test_a_listing_goes_on_after_the_key_that_is_its_prefix(bucket, witness):
    for key in (keys := ["d", "d-e"]):
        witness.write(key)
    assert [item.key async for item in bucket.list("d", page_size=1)] == keys
    assert [item.key async for item in bucket.list("d-e", page_size=1)] == ["d-e"]


@on("seaweedfs")
async def test_an_emptied_folder_is_not_listed(bucket, witness):
    witness.write("a/b")
    witness.delete_object(Key="a/b")
    assert [item async for item in bucket.list(delimiter="/")] == []


@on("seaweedfs")
async def test_no_version_is_lost_between_pages(bucket, witness, monkeypatch):
    await bucket.set_versioning(True)
    written = [(key, witness.write(key)["VersionId"]) for key in [*TREE, "c", "c", "a/b"]]
    monkeypatch.setattr(listing, "MAX_PAGE", 2)
    listed = [(version.key, version.version_id) async for version in bucket.list_versions(page_size=2)]
    assert sorted(listed) == sorted(written)

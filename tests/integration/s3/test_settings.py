"""Versions, tags, bucket settings, encryption, locks and notifications."""

import asyncio
import json
import os
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from sts_sdk import (
    CorsRule,
    Encryption,
    Error,
    InvalidArgument,
    LifecycleRule,
    NotFound,
    ProtocolError,
    Retention,
    ServiceError,
)
from tests.support.witness import Witness, boto3_client

LARGE = os.urandom(6 << 20)


async def test_versions(bucket, witness):
    assert await bucket.get_versioning() is False
    await bucket.set_versioning(True)
    assert (await bucket.get_versioning(), witness.get_bucket_versioning()["Status"]) == (True, "Enabled")
    old, new = await bucket.put("a b+", b"old"), await bucket.put("a b+", b"newer")
    await bucket.delete("a b+")
    versions = [version async for version in bucket.list_versions(page_size=2)]
    assert [(entry.key, entry.is_delete_marker, entry.is_latest, entry.size) for entry in versions] == [
        ("a b+", True, True, 0),
        ("a b+", False, False, 5),
        ("a b+", False, False, 3),
    ]
    assert not await bucket.exists("a b+")
    assert (await bucket.get("a b+", version_id=old.version_id)).data == b"old"
    await bucket.copy("a b+", "restored", source_version_id=old.version_id)
    assert witness.read("restored") == b"old"
    await bucket.delete("a b+", version_id=versions[0].version_id)
    assert (await bucket.stat("a b+")).version_id == new.version_id
    assert await bucket.delete_many(bucket.list_versions()) == 3
    assert not witness.list_object_versions().get("Versions")
    await bucket.set_versioning(False)
    assert await bucket.get_versioning() is False


async def test_object_tags(bucket, witness):
    tags = {"a b": "c+d=e", "empty": ""}
    await bucket.put("k", b"", tags=tags)
    assert {tag["Key"]: tag["Value"] for tag in witness.get_object_tagging(Key="k")["TagSet"]} == tags
    await bucket.set_tags("k", {"new": "1"})
    assert await bucket.get_tags("k") == {"new": "1"}
    await bucket.set_tags("k", {})
    assert witness.get_object_tagging(Key="k")["TagSet"] == []


async def test_a_copy_with_new_tags(bucket):
    await bucket.put("k", b"", tags={"old": "1"})
    await bucket.copy("k", "retagged", tags={"new": "2"})
    assert await bucket.get_tags("retagged") == {"new": "2"}


async def test_bucket_tags(client, bucket, witness):
    assert await bucket.get_bucket_tags() == {}
    await bucket.set_bucket_tags({"team": "a b"})
    assert witness.get_bucket_tagging()["TagSet"] == [{"Key": "team", "Value": "a b"}]
    assert await bucket.get_bucket_tags() == {"team": "a b"}
    await bucket.set_bucket_tags({})
    assert await bucket.get_bucket_tags() == {}
    with pytest.raises(NotFound):
        await client.bucket("no-such-bucket").get_policy()


async def test_bucket_policy(sandbox, bucket, witness):
    witness.write("public/k", b"for all")
    url = f"{sandbox.endpoint}/{bucket.name}/public/k"
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    assert await bucket.get_policy() is None
    await bucket.set_policy({"Statement": [statement | {"Resource": f"arn:aws:s3:::{bucket.name}/public/*"}]})
    assert await bucket.get_policy() == json.loads(witness.get_bucket_policy()["Policy"])
    assert httpx.get(url, verify=False).content == b"for all"
    await bucket.set_policy(None)
    assert (await bucket.get_policy(), httpx.get(url, verify=False).status_code) == (None, 403)


async def test_lifecycle(bucket, witness):
    rules = [
        LifecycleRule(id="tmp <&>", prefix="tmp/", tags={"a": "b"}, expire_days=7),
        LifecycleRule(id="versions", enabled=False, noncurrent_days=30, expire_delete_markers=True),
    ]
    assert await bucket.get_lifecycle() == []
    await bucket.set_lifecycle(rules)
    theirs = witness.get_bucket_lifecycle_configuration()["Rules"][0]
    conditions = theirs["Filter"].get("And", theirs["Filter"])  # Ceph leaves the wrapper out
    assert (theirs["Expiration"]["Days"], conditions["Prefix"]) == (7, "tmp/")
    assert await bucket.get_lifecycle() == rules
    await bucket.set_lifecycle([])
    assert await bucket.get_lifecycle() == []


@pytest.mark.differs(
    "ceph", "No `larger_than`, `smaller_than` or `keep_versions` in lifecycle rules", raises=InvalidArgument
)
async def test_lifecycle_limits(bucket):
    rules = [
        LifecycleRule(id="large", prefix="tmp/", tags={"a": "b"}, larger_than=10, expire_days=7),
        LifecycleRule(id="old", noncurrent_days=30, keep_versions=2),
    ]
    await bucket.set_lifecycle(rules)
    assert await bucket.get_lifecycle() == rules


@pytest.mark.differs(
    "minio", "No `abort_upload_days` in lifecycle rules: it drops stale uploads by itself", raises=ServiceError
)
async def test_lifecycle_for_stale_uploads(bucket):
    await bucket.set_lifecycle(rules := [LifecycleRule(id="stale", abort_upload_days=2)])
    assert await bucket.get_lifecycle() == rules


@pytest.mark.parametrize("setup", ["minio"])
async def test_a_rule_that_we_cannot_express_is_not_rewritten(bucket):
    rule = "<ID>d</ID><Status>Enabled</Status><Filter/><Expiration><Date>2099-01-01T00:00:00Z</Date></Expiration>"
    body = f"<LifecycleConfiguration><Rule>{rule}</Rule></LifecycleConfiguration>".encode()
    await bucket.request("PUT", query={"lifecycle": ""}, body=body)
    with pytest.raises(InvalidArgument, match="Date"):
        await bucket.set_lifecycle(await bucket.get_lifecycle())


@pytest.mark.differs("minio", "No CORS rules for a bucket: it has one setting for the server", raises=ServiceError)
async def test_cors(bucket, witness):
    rules = [CorsRule(origins="https://app.test", methods=["get", "PUT"], expose_headers=["ETag"], max_age_seconds=60)]
    assert await bucket.get_cors() == []
    await bucket.set_cors(rules)
    assert witness.get_bucket_cors()["CORSRules"][0]["AllowedMethods"] == ["GET", "PUT"]
    assert await bucket.get_cors() == rules
    await bucket.set_cors([])
    assert await bucket.get_cors() == []


@pytest.mark.parametrize("setup", ["minio"])
@pytest.mark.slow
async def test_encryption_with_the_stores_keys(sandbox, bucket, witness):
    kms = Encryption.kms(sandbox.kms_key_id, context={"app": "photos"})
    for encryption, name in ((Encryption.s3(), "AES256"), (kms, "aws:kms")):
        for data in (b"small", LARGE):
            await bucket.put("k", data, encryption=encryption, part_size=5 << 20, checksum="crc32")
            assert witness.head_object(Key="k")["ServerSideEncryption"] == name
            assert (await bucket.get("k", verify=True)).data == data
    assert await bucket.get_encryption() is None
    await bucket.set_encryption(Encryption.s3())
    await bucket.put("default", b"x")
    assert witness.head_object(Key="default")["ServerSideEncryption"] == "AES256"
    assert await bucket.get_encryption() == Encryption.s3()
    await bucket.set_encryption(None)
    assert await bucket.get_encryption() is None
    with pytest.raises(InvalidArgument, match="in the clear"):
        await bucket.put("k", b"", encryption=Encryption.customer(bytes(32)))


@pytest.mark.parametrize("setup", ["minio"])
async def test_a_resumable_upload_under_kms(sandbox, bucket, witness):
    ticket = await bucket.begin_upload("k", 5, encryption=Encryption.kms(sandbox.kms_key_id))
    [link] = await bucket.presign_parts(ticket)
    httpx.put(link.url, content=b"12345", verify=False).raise_for_status()
    await bucket.complete_upload(ticket)
    assert witness.read("k") == b"12345"


async def test_encryption_with_a_customer_key(minio_tls, name, tmp_path):
    key, witness = os.urandom(32), Witness(boto3_client(minio_tls), name)
    mine, other = Encryption.customer(key), Encryption.customer(bytes(32))
    async with minio_tls.client() as client:
        bucket = await client.create_bucket(name)
        await bucket.put("k", LARGE, encryption=mine, part_size=5 << 20)
        assert witness.read("k", SSECustomerAlgorithm="AES256", SSECustomerKey=key) == LARGE
        for wrong in (None, other):
            with pytest.raises(ServiceError):
                await bucket.get("k", encryption=wrong)
        await bucket.copy("k", "rekeyed", source_encryption=mine, encryption=other)
        await bucket.download_file("rekeyed", tmp_path / "k", encryption=other, part_size=1 << 20)
    assert (tmp_path / "k").read_bytes() == LARGE


async def test_retention_and_legal_hold(sandbox, client, name, witness):
    bucket = await client.create_bucket(name, object_lock=True)
    until = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    await bucket.put("free", b"x")
    assert (await bucket.get_retention("free"), await bucket.get_legal_hold("free")) == (None, False)
    version = (await bucket.put("k", b"x", retention=Retention("governance", until), legal_hold=True)).version_id
    assert (await bucket.get_retention("k"), await bucket.get_legal_hold("k")) == (Retention("governance", until), True)
    with pytest.raises(ServiceError):
        await bucket.delete("k", version_id=version, bypass_governance=True)
    await bucket.set_legal_hold("k", False)
    await bucket.set_retention("k", Retention("governance", until + timedelta(days=1)))
    assert witness.get_object_retention(Key="k")["Retention"]["RetainUntilDate"] == until + timedelta(days=1)
    with pytest.raises(ServiceError):
        await bucket.delete("k", version_id=version)
    await (
        client.with_identity(sandbox.root_credentials)
        .bucket(name)
        .delete("k", version_id=version, bypass_governance=True)
    )
    assert witness.keys() == ["free"]


@pytest.mark.differs("seaweedfs", "No live notifications", raises=ProtocolError)
@pytest.mark.differs("ceph", "No live notifications", raises=ServiceError)
@pytest.mark.slow
async def test_notifications(client, bucket, witness):
    async with asyncio.timeout(20), bucket.listen("in/", suffix=".jpg") as events:
        for key in ("out/a.jpg", "in/a.txt", "in/a b+ü.jpg"):
            etag = witness.write(key, b"12345", ContentType="image/jpeg")["ETag"]
        made = await anext(events)
        assert (made.event, made.key, made.size, f'"{made.etag}"') == ("s3:ObjectCreated:Put", key, 5, etag)
        assert (made.content_type, abs(made.time - datetime.now(UTC)) < timedelta(minutes=1)) == ("image/jpeg", True)
        witness.delete_object(Key=key)
        async for gone in events:
            assert (gone.event, gone.key) == ("s3:ObjectRemoved:Delete", key)
            break


async def test_a_raw_request(bucket):
    await bucket.request("put", "a b", headers={"Content-Type": "a/b"}, body=b"raw")
    reply = await bucket.request("GET", "a b")
    assert (reply.status, reply.body, reply.headers["content-type"]) == (200, b"raw", "a/b")
    assert b"LocationConstraint" in (await bucket.request("GET", query={"location": ""})).body
    with pytest.raises(NotFound):
        await bucket.request("GET", "missing")
    with pytest.raises(Error, match="set by the client"):
        await bucket.request("GET", headers={"Host": "elsewhere"})

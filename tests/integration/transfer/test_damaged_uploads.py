"""With defaults, no way of uploading stores a body that was damaged on its way."""

import asyncio
import io
import json
import os
import random
import zlib
from base64 import b64encode
from types import SimpleNamespace

import pytest

from sts_sdk import BatchError, Client, Encryption, IntegrityError, ServiceError
from sts_sdk._http.file_range import FileRange
from sts_sdk._transfer.folders.move import move
from tests.support.faults import faults_before, hits

pytestmark = pytest.mark.usefixtures("quick_retries")

PART = 5 << 20
LARGE = random.Random(0).randbytes(PART + 12_345)
SMALL = LARGE[:200_000]
STORES = ["minio", "minio_tls", "seaweedfs", "ceph"]
REFUSED = r"BadDigest|Mismatch"


def on(*stores):
    return pytest.mark.parametrize("setup", stores)


@pytest.fixture
def relay(sandbox, bucket):
    with faults_before(sandbox.endpoint, sandbox._cluster.authority if sandbox.ca_file else None) as (url, faults):
        yield SimpleNamespace(faults=faults, options={"endpoint": url, "max_attempts": 3})


@pytest.fixture
async def relayed(sandbox, relay, name):
    async with sandbox.client(**relay.options) as client:
        yield client.bucket(name)


def damage(relay, times):
    for operation in ("PutObject", "UploadPart"):
        relay.faults.damage(operation, 100, times=times)


def assert_keeps_crc(witness, key, data, **arguments):
    """boto3 also checks the bytes against the checksum as it reads them."""
    reply = witness.get_object(Key=key, ChecksumMode="ENABLED", **arguments)
    assert (reply["ChecksumCRC32"], reply["Body"].read()) == (b64encode(zlib.crc32(data).to_bytes(4)).decode(), data)


async def check(upload, data, relay, witness, key="k", **arguments):
    """Lasting damage raises and leaves the old object. Passing damage is made good."""
    witness.write(key, b"old")
    damage(relay, None)
    with pytest.raises((ServiceError, BatchError), match=REFUSED):
        await upload()
    assert (witness.read(key), witness.uploads()) == (b"old", [])
    relay.faults.clear()
    damage(relay, 2)
    before = hits(relay.faults)
    await upload()
    assert hits(relay.faults) - before == 2
    assert witness.read(key, **arguments) == data
    relay.faults.clear()


@on(*STORES)
@pytest.mark.slow
@pytest.mark.parametrize(("way", "size"), [("bytes", 999), ("path", len(SMALL)), ("iterator", None), ("path", None)])
async def test_put(sandbox, relay, relayed, witness, tmp_path, way, size):
    data = LARGE[:size]
    (path := tmp_path / "file").write_bytes(data)
    upload = {
        "bytes": lambda: relayed.put("k", data, part_size=PART),
        "iterator": lambda: relayed.put("k", iter([data[:9], data[9:]]), part_size=PART),
        "path": lambda: relayed.upload_file("k", path, part_size=PART),
    }[way]
    await check(upload, data, relay, witness)
    if sandbox.store == "minio":
        assert_keeps_crc(witness, "k", data)


@on(*STORES)
async def test_files_folders_and_conditions(sandbox, relay, relayed, witness, tmp_path, name):
    def write():
        with sandbox.blocking_client(**relay.options) as client, client.bucket(name).open("k", "wb") as file:
            file.write(SMALL)

    async def replace():
        await relayed.put("k", io.BytesIO(SMALL), if_match=witness.head_object(Key="k")["ETag"])

    (tmp_path / "k").write_bytes(SMALL)
    await check(lambda: asyncio.to_thread(write), SMALL, relay, witness)
    await check(replace, SMALL, relay, witness)
    await check(lambda: relayed.upload_folder("up/", tmp_path), SMALL, relay, witness, "up/k")
    await relayed.put("empty", b"")
    assert witness.read("empty") == b""


@on(*STORES)
async def test_a_first_request_with_static_keys(sandbox, relay, witness, name):
    async def put():
        async with sandbox.client(identity=sandbox.root_credentials, **relay.options) as client:
            await client.bucket(name).put("k", SMALL)

    await check(put, SMALL, relay, witness)


@on("minio", "rclone")
async def test_a_move_sends_what_an_upload_does(sandbox, relay, witness, name, tmp_path):
    (path := tmp_path / "file").write_bytes(SMALL)
    damage(relay, 2)
    async with Client(identity=sandbox.root_credentials, **relay.options) as client:
        await move(None, client.bucket(name)._target, [(str(path), "k")])
    assert (witness.read("k") == SMALL, hits(relay.faults), path.exists()) == (True, 2, False)
    if sandbox.store == "minio":
        assert_keeps_crc(witness, "k", SMALL)


@on("rclone")
async def test_an_unknown_store_that_checks_only_md5(sandbox, relay, witness, name):
    async with Client(identity=sandbox.root_credentials, **relay.options) as client:
        damage(relay, 2)
        await client.bucket(name).put("k", SMALL)
    assert (hits(relay.faults), witness.read("k")) == (2, SMALL)


@on("minio", "ceph")
async def test_an_unsigned_upload(sandbox, relay, witness, name):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:PutObject", "Resource": f"arn:aws:s3:::{name}/*"}
    witness.put_bucket_policy(Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}))
    async with Client(dialect=sandbox.store, **relay.options) as client:
        damage(relay, 2)
        await client.bucket(name).put("k", SMALL)
    assert (hits(relay.faults), witness.read("k")) == (2, SMALL)


@on(*STORES)
async def test_parts_by_hand_may_come_from_elsewhere_and_skip_numbers(relay, relayed, witness):
    upload_id = await relayed.create_multipart_upload("k")
    witness.upload_part(Key="k", UploadId=upload_id, PartNumber=1, Body=LARGE)
    damage(relay, 3 + 2)
    with pytest.raises(ServiceError, match=REFUSED):
        await relayed.upload_part("k", upload_id, 3, SMALL)
    await relayed.upload_part("k", upload_id, 3, SMALL)
    await relayed.complete_multipart_upload("k", upload_id, [part async for part in relayed.list_parts("k", upload_id)])
    assert (hits(relay.faults), witness.read("k")) == (5, LARGE + SMALL)


@on("seaweedfs", "ceph")
async def test_a_copy_through_the_client(sandbox, relay, relayed, witness):
    witness.write("source", SMALL)
    options = {"if_absent": True} if sandbox.store == "ceph" else {"encryption": Encryption.s3()}
    damage(relay, 2)
    await relayed.copy("source", "k", **options)
    assert (hits(relay.faults), witness.read("k")) == (2, SMALL)


@on("minio_tls")
@pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("kind", ["s3", "kms", "customer"])
async def test_encryption(sandbox, relay, relayed, witness, kind, data):
    secret = bytes(range(32))
    encryption = getattr(Encryption, kind)(*{"s3": [], "kms": [sandbox.kms_key_id], "customer": [secret]}[kind])
    keys = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": secret} if kind == "customer" else {}
    await check(lambda: relayed.put("k", data, part_size=PART, encryption=encryption), data, relay, witness, **keys)
    assert_keeps_crc(witness, "k", data, **keys)


@on("minio_tls")
async def test_the_crc_is_kept_by_a_first_upload_in_parts_and_after_lost_replies(sandbox, relay, witness, name):
    for operation in ("UploadPart", "CompleteMultipartUpload", "PutObject"):
        relay.faults.lose_reply(operation)
    async with sandbox.client(identity=sandbox.root_credentials, **relay.options) as client:
        await client.bucket(name).put("large", LARGE, part_size=PART, if_absent=True)
        await client.bucket(name).put("empty", b"", if_absent=True)
    assert hits(relay.faults) == 3
    assert_keeps_crc(witness, "large", LARGE)
    assert_keeps_crc(witness, "empty", b"")


@on(*STORES)
@pytest.mark.parametrize("hides_it", [False, True])
async def test_a_file_that_changes_after_it_was_hashed(relayed, witness, tmp_path, monkeypatch, hides_it):
    def change_afterwards(self):
        yield from blocks(self)
        path.write_bytes(SMALL[::-1])
        os.utime(path, (0, 0 if hides_it else 1))

    (path := tmp_path / "file").write_bytes(SMALL)
    os.utime(path, (0, 0))
    blocks = FileRange.blocks
    monkeypatch.setattr(FileRange, "blocks", change_afterwards)
    witness.write("k", b"old")
    with pytest.raises(ServiceError if hides_it else IntegrityError, match=REFUSED if hides_it else "changed"):
        await relayed.upload_file("k", path)
    assert witness.read("k") == b"old"

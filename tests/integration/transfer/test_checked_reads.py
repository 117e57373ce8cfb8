"""Whole reads notice damage with no option set, and take no intact object for a damaged one."""

import asyncio
import gzip
import io
import os
import random
from base64 import b64encode
from contextlib import nullcontext
from functools import partial

import boto3
import fsspec
import pytest
from boto3.s3.transfer import TransferConfig
from minio import Minio
from starlette.requests import Request

from sts_sdk import BatchError, Encryption, IntegrityError, InvalidArgument, blocking
from sts_sdk.interop.fastapi import object_response
from sts_sdk.testing import Sandbox
from tests.support.faults import faults_before, hits
from tests.support.witness import Witness, boto3_client

on_minio = pytest.mark.parametrize("setup", ["minio"])

MIB = 1 << 20
PART = 5 * MIB
DATA = random.Random(23).randbytes(2 * PART + 12_345)
SMALL, MEDIUM, TWO_PARTS = DATA[:4096], DATA[: 2 * MIB + 1], DATA[: PART + 12_345]
CRC = {"ChecksumAlgorithm": "CRC32"}


def write(witness, key, *parts, **options):
    """One part is a PUT."""
    if len(parts) == 1:
        return witness.write(key, *parts, **options)
    upload = {"Key": key, "UploadId": witness.create_multipart_upload(Key=key, **options)["UploadId"]}
    each = {name: value for name, value in options.items() if name.startswith(("ChecksumAlgorithm", "SSECustomer"))}
    listed = []
    for number, part in enumerate(parts, 1):
        sent = witness.upload_part(**upload, PartNumber=number, Body=part, **each)
        listed.append(
            {"PartNumber": number, **{name: sent[name] for name in ("ETag", "ChecksumCRC32") if name in sent}}
        )
    whole = {name: value for name, value in options.items() if name.startswith(("ChecksumType", "SSECustomer"))}
    return witness.complete_multipart_upload(**upload, MultipartUpload={"Parts": listed}, **whole)


def cut_at(data, size):
    return data[:size], data[size:]


async def by_get(bucket, key, folder, **options):
    return (await bucket.get(key, **options)).data


async def by_stream(bucket, key, folder, **options):
    """It stops at the last byte, and never asks for the end."""
    async with bucket.stream(key, **options) as body:
        return await body.read(body.info.size)


async def by_download(bucket, key, folder, **options):
    await bucket.download_file(key, folder / "saved", part_size=MIB, **options)
    return (folder / "saved").read_bytes()


async def by_file(bucket, key, folder, **options):
    def read():
        with blocking.Bucket(bucket).open(key, **options) as file:
            return file.read(10) + file.read(max(file.size - 10, 0))

    return await asyncio.to_thread(read)


WAYS = (by_get, by_stream, by_download, by_file)


@pytest.fixture
async def far(sandbox, bucket):
    """The bucket behind a proxy, and the faults of that."""
    with faults_before(sandbox.endpoint) as (url, faults):
        async with sandbox.client(endpoint=url, identity=sandbox.root_credentials) as client:
            yield client.bucket(bucket.name), faults


def operations(faults):
    found = [request.operation for request in faults.requests]
    faults.requests.clear()
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "options"),
    [([SMALL], {}), ([MEDIUM], {}), (cut_at(TWO_PARTS, PART), {})],
    ids=["small", "medium", "parts"],
)
async def test_damage_is_noticed(far, witness, tmp_path, parts, options):
    await check_all_ways(*far, witness, tmp_path, parts, options)


@on_minio
@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ([SMALL], CRC),
        ([MEDIUM], CRC),
        ([MEDIUM], {"ChecksumAlgorithm": "SHA256"}),
        ([MEDIUM], {"ChecksumAlgorithm": "CRC64NVME"}),
        (cut_at(TWO_PARTS, PART), CRC),
        (cut_at(TWO_PARTS, PART + 1), CRC | {"ChecksumType": "FULL_OBJECT"}),
    ],
    ids=["small", "medium", "sha256", "crc64nvme", "composite", "joined"],
)
async def test_damage_is_noticed_by_a_checksum_alone(far, witness, tmp_path, parts, options):
    await check_all_ways(*far, witness, tmp_path, parts, options | {"ServerSideEncryption": "aws:kms"})


async def check_all_ways(bucket, faults, witness, folder, parts, options):
    write(witness, "k", *parts, **options)
    data = b"".join(parts)
    for read in WAYS:
        assert await read(bucket, "k", folder) == data
        faults.damage("GetObject", 4000, times=None)
        with pytest.raises(IntegrityError, match="do not match"):
            await read(bucket, "k", folder)
        faults.clear()
    assert (os.listdir(folder), (folder / "saved").read_bytes() == data) == (["saved"], True)


@on_minio
@pytest.mark.parametrize("read", WAYS)
async def test_the_check_can_be_skipped_or_demanded(far, witness, tmp_path, read):
    bucket, faults = far
    write(witness, "k", SMALL)
    write(witness, "opaque", SMALL, ServerSideEncryption="aws:kms")
    faults.damage("GetObject", 100)
    assert await read(bucket, "k", tmp_path, verify=False) != SMALL
    assert SMALL == await read(bucket, "k", tmp_path, verify=True) == await read(bucket, "opaque", tmp_path)
    with pytest.raises(IntegrityError, match="no checksum"):
        await read(bucket, "opaque", tmp_path, verify=True)


@pytest.mark.slow
async def test_folders_keep_the_old_file(far, witness, tmp_path):
    bucket, faults = far
    write(witness, "in/k", SMALL)
    (tmp_path / "k").write_bytes(b"old")
    faults.damage("GetObject", times=None)
    for call in (bucket.download_folder, bucket.sync_down):
        with pytest.raises(BatchError, match="do not match"):
            await call("in/", tmp_path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    await bucket.download_folder("in/", tmp_path, verify=False)
    assert len((tmp_path / "k").read_bytes()) == len(SMALL)


@on_minio
async def test_a_stream_that_failed_never_gives_its_last_bytes(far, witness):
    bucket, faults = far
    write(witness, "k", MEDIUM, **CRC)
    for bounds in (None, (0, None)):
        faults.damage("GetObject", len(MEDIUM) - 1)
        async with bucket.stream("k", range=bounds) as body:
            for _ in range(2):
                with pytest.raises(IntegrityError):
                    await body.read(len(MEDIUM))


@on_minio
@pytest.mark.parametrize("read", WAYS)
async def test_resumed_reads_of_an_old_version(far, witness, tmp_path, read):
    bucket, faults = far
    witness.put_bucket_versioning(VersioningConfiguration={"Status": "Enabled"})
    version = write(witness, "k", MEDIUM, ServerSideEncryption="aws:kms", **CRC)["VersionId"]
    write(witness, "k", MEDIUM[::-1], **CRC)
    faults.cut("GetObject", 50_000)
    assert await read(bucket, "k", tmp_path, version_id=version) == MEDIUM
    faults.cut("GetObject", 50_000)
    faults.damage("GetObject", 40_000)
    with pytest.raises(IntegrityError, match="do not match its crc32"):
        await read(bucket, "k", tmp_path, version_id=version)


@on_minio
async def test_what_a_check_costs_in_requests(far, witness, tmp_path):
    bucket, faults = far
    write(witness, "small", SMALL, **CRC)
    write(witness, "medium", MEDIUM, **CRC)
    for read in WAYS:
        await read(bucket, "small", tmp_path)
        assert operations(faults) == ["GetObject"]
        await read(bucket, "medium", tmp_path)
        assert operations(faults).count("HeadObject") == (read in (by_download, by_file))
        await read(bucket, "medium", tmp_path, verify=False)
        assert "HeadObject" not in operations(faults)


@on_minio
@pytest.mark.parametrize("read", [by_download, by_file])
async def test_the_etag_stands_in_if_the_head_is_denied(far, witness, tmp_path, read):
    bucket, faults = far
    write(witness, "k", MEDIUM, **CRC)
    faults.fail("HeadObject", status=405, times=None)
    assert (await read(bucket, "k", tmp_path) == MEDIUM, hits(faults)) == (True, 1)
    faults.damage("GetObject")
    with pytest.raises(IntegrityError, match="do not match its ETag"):
        await read(bucket, "k", tmp_path)


@on_minio
async def test_a_file_that_seeks(far, witness):
    def read(bucket):
        with bucket.open("k") as file:
            assert (file.read(4), file.seek(-4, os.SEEK_END), file.read()) == (MEDIUM[:4], len(MEDIUM) - 4, MEDIUM[-4:])
            assert "HeadObject" not in operations(faults)
            assert (file.seek(0), file.read() == MEDIUM) == (0, True)
            faults.damage("GetObject")
            file.seek(0)
            with pytest.raises(IntegrityError):
                file.read()
        with bucket.open("k", verify=True) as file, pytest.raises(InvalidArgument, match="skip no bytes"):
            file.read(file.seek(MIB))

    bucket, faults = far
    write(witness, "k", MEDIUM, **CRC)
    await asyncio.to_thread(read, blocking.Bucket(bucket))


@pytest.mark.slow
async def test_parts_of_an_unusual_size(far, witness, tmp_path):
    """Their sizes are guessed wrongly, so the digest differs although the bytes are right."""
    bucket, faults = far
    write(witness, "k", *cut_at(TWO_PARTS, PART + 1))
    for read in (by_get, by_download):
        assert await read(bucket, "k", tmp_path) == TWO_PARTS
    faults.damage("GetObject", times=None)
    with pytest.raises(IntegrityError, match="do not match"):
        await bucket.get("k")


@pytest.mark.slow
@pytest.mark.differs(
    "ceph", "`verify=True` raises for an object in parts of unusual or unequal sizes", raises=IntegrityError
)
async def test_a_demanded_check_asks_for_the_sizes_of_parts(bucket, witness, tmp_path):
    write(witness, "k", *cut_at(TWO_PARTS, PART + 1))
    assert await by_download(bucket, "k", tmp_path, verify=True) == TWO_PARTS


@pytest.mark.slow
@pytest.mark.parametrize(
    "verify",
    [
        None,
        pytest.param(
            True,
            marks=pytest.mark.differs(
                "seaweedfs", "`verify=True` raises for an object that was copied in parts", raises=IntegrityError
            ),
        ),
    ],
)
async def test_a_copy_in_parts(bucket, witness, tmp_path, verify):
    write(witness, "source", TWO_PARTS)
    upload, parts = {"Key": "k", "UploadId": witness.create_multipart_upload(Key="k")["UploadId"]}, []
    for number, bounds in enumerate((f"0-{PART - 1}", f"{PART}-{len(TWO_PARTS) - 1}"), 1):
        source = {"CopySource": f"{bucket.name}/source", "CopySourceRange": f"bytes={bounds}"}
        result = witness.upload_part_copy(**upload, **source, PartNumber=number)["CopyPartResult"]
        parts.append({"PartNumber": number, "ETag": result["ETag"]})
    witness.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    assert await by_download(bucket, "k", tmp_path, verify=verify) == TWO_PARTS


async def assert_intact(bucket, objects, folder, ways=(by_get, by_download), **options):
    for key, data in objects.items():
        for read in ways:
            assert await read(bucket, key, folder, **options) == data, (key, read)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph", "rclone"])
async def test_no_false_alarm_for_other_clients_objects(sandbox, bucket, witness, tmp_path):
    keys, packed = sandbox.root_credentials, gzip.compress(MEDIUM, 0)
    s3 = boto3.Session(keys.access_key, keys.secret_key).client("s3", "us-east-1", endpoint_url=sandbox.endpoint)
    minio = Minio(sandbox.endpoint.removeprefix("http://"), keys.access_key, keys.secret_key, secure=False)
    objects = {}
    for size, data in (("empty", b""), ("small", SMALL), ("parts", TWO_PARTS)):
        s3.upload_fileobj(io.BytesIO(data), bucket.name, f"boto3-{size}", Config=TransferConfig(PART, 1, PART))
        minio.put_object(bucket.name, f"minio-{size}", io.BytesIO(data), len(data))
        await bucket.copy(f"boto3-{size}", f"copy-{size}")
        await bucket.copy(f"boto3-{size}", f"replaced-{size}", metadata={"a": "b"})
        objects |= {f"{maker}-{size}": data for maker in ("boto3", "minio", "copy", "replaced")}
    await bucket.put("packed", packed, content_encoding="gzip")
    await assert_intact(bucket, objects | {"packed": packed}, tmp_path)
    await assert_intact(bucket, {"minio-empty": b"", "packed": packed}, tmp_path, (by_stream, by_file))


@pytest.mark.parametrize("setup", ["seaweedfs"])
@pytest.mark.parametrize("encoding", ["gzip", None])
async def test_a_copy_keeps_gzip_bytes_that_have_a_text_type(bucket, witness, encoding):
    packed = gzip.compress(b"".join(b"line %d of some text\n" % number for number in range(9000)), 1)
    await bucket.put("k", packed, content_type="text/plain", content_encoding=encoding)
    for key, options in (("copy", {}), ("replaced", {"metadata": {"a": "b"}}), ("k", {})):
        await bucket.copy("k", key, **options)
        info = await bucket.stat(key)
        assert (witness.read(key) == packed, info.content_type, info.content_encoding) == (True, "text/plain", encoding)


@pytest.fixture(scope="module")
def compressing():
    variables = {"MINIO_COMPRESSION_ENABLE": "on", "MINIO_COMPRESSION_ALLOW_ENCRYPTION": "on"}
    with Sandbox(tls=True, server_env=variables) as sandbox:
        yield sandbox


@pytest.mark.slow
async def test_no_false_alarm_under_encryption_and_compression(compressing, name, tmp_path):
    """A name that ends in `.txt` is compressed."""
    witness, secret, text = Witness(boto3_client(compressing), name), bytes(32), b64encode(SMALL) * 961
    kinds = {
        "plain": {},
        "s3": {"ServerSideEncryption": "AES256"},
        "kms": {"ServerSideEncryption": "aws:kms"},
        "customer": {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": secret},
    }
    async with compressing.client() as client:
        bucket = await client.create_bucket(name)
        for kind, options in kinds.items():
            own = {"encryption": Encryption.customer(secret)} if kind == "customer" else {}
            read = partial(assert_intact, bucket, folder=tmp_path, **own)
            write(witness, "parts.txt", *cut_at(text, PART), **options)
            await read({"parts.txt": text})
            for key, checksum in (("k", {}), ("k.txt", {}), ("k", CRC), ("k.txt", CRC)):
                write(witness, key, text[:9000], **options, **checksum)
                await read({key: text[:9000]})
                source = {f"CopySource{name}": value for name, value in options.items() if "Customer" in name}
                for other in kinds.values():
                    write(witness, key, text[:9000], **options, **checksum)
                    for copy in (f"copy-{key}", key):
                        witness.copy_object(
                            Key=copy, CopySource=f"{name}/{key}", MetadataDirective="REPLACE", **source, **other
                        )
                        encryption = Encryption.customer(secret) if "SSECustomerKey" in other else None
                        assert (await bucket.get(copy, encryption=encryption)).data == text[:9000], (kind, other, copy)
        assert "x-minio-compressed" in (await bucket.stat("parts.txt", **own)).headers


@on_minio
async def test_a_browser_never_gets_all_of_a_damaged_object(far, witness):
    async def send(message):
        sent.extend(message.get("body", b""))

    bucket, faults = far
    write(witness, "k", MEDIUM, **CRC)
    for headers, verify, is_whole in (([], None, False), ([(b"range", b"bytes=0-")], None, False), ([], False, True)):
        scope, sent = {"type": "http", "method": "GET", "headers": headers}, bytearray()
        faults.damage("GetObject")
        response = await object_response(bucket, "k", Request(scope), verify=verify)
        with nullcontext() if is_whole else pytest.raises((IntegrityError, ExceptionGroup)):  # old Starlette wraps it
            await response(scope | {"asgi": {"spec_version": "2.4"}}, asyncio.Event().wait, send)
        assert (len(sent) == len(MEDIUM)) == is_whole


@pytest.mark.slow
def test_fsspec(minio, box, tmp_path):
    box.write("k", SMALL)
    with faults_before(minio.endpoint) as (url, faults), minio.blocking_client(endpoint=url) as client:
        fs, path = fsspec.filesystem("sts", client=client), f"{box.bucket}/k"
        faults.damage("GetObject", times=None)
        for call in (fs.cat, partial(fs.get, lpath=str(tmp_path / "k")), lambda *a, **o: fs.open(*a, **o).read()):
            with pytest.raises((OSError, IntegrityError), match="do not match"):
                call(path)
            assert call(path, verify=False) != SMALL


@pytest.mark.slow
@pytest.mark.usefixtures("signed_in")
def test_the_command_line(sts_sdk, minio, box):
    box.write("in/k", b"intact bytes")
    folder = f"s3://{box.bucket}/in/"
    with faults_before(minio.endpoint) as (url, faults):
        faults.damage("GetObject", times=None)
        printed = sts_sdk("cat", f"{folder}k", "--endpoint-url", url, code=1)
        assert (printed.out, "do not match" in printed.err) == ("", True)
        for command in ("cp", "sync", "mv"):
            assert "do not match" in sts_sdk(command, folder, command, "--endpoint-url", url, code=1).err
            assert (box.keys(), os.path.exists(f"{command}/k")) == (["in/k"], False)
            sts_sdk(command, folder, command, "--endpoint-url", url, "--no-verify")
            assert os.path.exists(f"{command}/k")
    assert "for downloads" in sts_sdk("cp", "cp/k", folder, "--verify", code=2).err

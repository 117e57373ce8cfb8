import array
import asyncio
import contextlib
import gzip
import io
import os
import random
import sqlite3
import threading
from datetime import timedelta
from functools import partial

import pytest

from sts_sdk import (
    AccessDenied,
    BatchError,
    IntegrityError,
    InvalidArgument,
    NotFound,
    PreconditionFailed,
    ServiceError,
    TransportError,
)
from sts_sdk._s3.base import target as target_module
from sts_sdk._transfer import copy

on_minio = pytest.mark.parametrize("setup", ["minio"])

MIB = 1 << 20
PART = 5 * MIB
DATA = random.Random(0).randbytes(2 * PART + 12_345)
TWO_PARTS = DATA[: PART + 12_345]


def chunks(data, size=100_000):
    return (data[start : start + size] for start in range(0, len(data), size))


async def async_chunks(data):
    for chunk in chunks(data):
        yield chunk


def reused_buffer(data):
    buffer = bytearray()
    for chunk in chunks(data, 300_000):
        buffer[:] = chunk
        yield buffer


def pipe(data):
    reader, writer = os.pipe()

    def feed():
        with open(writer, "wb") as file:
            file.write(data)

    threading.Thread(target=feed).start()
    return open(reader, "rb")


def gzip_file(data, folder):
    (folder / "packed").write_bytes(gzip.compress(data, 0))
    return gzip.open(folder / "packed")


def positioned(file, data):
    file.write(b"skip" + data)
    file.seek(4)
    return file


def sqlite_rows(data):
    """Works only on the thread that began it."""
    database = sqlite3.connect(":memory:")
    for chunk in chunks(data, MIB):
        yield database.execute("select ?", [chunk]).fetchone()[0]
    database.close()


class AsyncFile:
    def __init__(self, data):
        self._file = io.BytesIO(data)

    async def read(self, size):
        return self._file.read(min(size, 70_000))


SOURCES = {
    "bytes": lambda data, folder: data,
    "bytearray": lambda data, folder: bytearray(data),
    "strided view": lambda data, folder: memoryview(array.array("B", data[::-1]))[::-1],
    "BytesIO": lambda data, folder: positioned(io.BytesIO(), data),
    "file": lambda data, folder: positioned((folder / "file").open("w+b"), data),
    "pipe": lambda data, folder: pipe(data),
    "gzip file": gzip_file,
    "async file": lambda data, folder: AsyncFile(data),
    "list": lambda data, folder: [b"", *chunks(data)],
    "generator": lambda data, folder: chunks(data),
    "async generator": lambda data, folder: async_chunks(data),
    "reused buffer": lambda data, folder: reused_buffer(data),
    "thread-bound generator": lambda data, folder: sqlite_rows(data),
}


@on_minio
@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.slow
async def test_every_kind_of_source(client, bucket, witness, tmp_path, kind):
    for size in (0, 10, PART, len(DATA)):
        source, counts = SOURCES[kind](DATA[:size], tmp_path), []
        await bucket.put("k", source, part_size=PART, progress=counts.append)
        assert witness.read("k") == DATA[:size]
        assert sum(counts) == size
        if isinstance(source, io.IOBase):
            assert not source.closed
            source.close()
    assert witness.head_object(Key="k")["ETag"].endswith('-3"')
    assert client._s3.runtime.loop_state().memory.semaphore.free == 64 * MIB


@pytest.mark.parametrize("setup", ["minio", "minio+httpx"])
async def test_a_stream_can_feed_an_upload(bucket, witness):
    witness.write("source", TWO_PARTS)
    async with bucket.stream("source") as body:
        await bucket.put("k", body, part_size=PART)
    assert witness.read("k") == TWO_PARTS


@pytest.mark.proxied
async def test_options_hold_for_multipart(bucket, witness):
    options = {"content_type": "a/b", "metadata": {"n": "1"}, "tags": {"t": "1"}, "part_size": PART}
    result = await bucket.put("k", TWO_PARTS, if_absent=True, **options)
    seen = witness.head_object(Key="k")
    assert seen["ContentType"] == "a/b"
    assert {name.lower(): value for name, value in seen["Metadata"].items()}["n"] == "1"
    assert seen["ETag"] == f'"{result.etag}"'
    assert witness.get_object_tagging(Key="k")["TagSet"] == [{"Key": "t", "Value": "1"}]
    for condition in ({"if_absent": True}, {"if_match": "0" * 32}):
        with pytest.raises(PreconditionFailed):
            await bucket.put("k", TWO_PARTS[::-1], **condition, **options)
    assert witness.read("k") == TWO_PARTS
    assert witness.uploads() == []
    await bucket.put("k", TWO_PARTS[1:], if_match=result.etag, **options)
    assert witness.read("k") == TWO_PARTS[1:]


@pytest.mark.parametrize("size", [0, 1, MIB, 3 * MIB + 1])
@pytest.mark.proxied
async def test_files_both_ways(bucket, witness, tmp_path, size):
    (source := tmp_path / "Report.JSON").write_bytes(DATA[:size])
    await bucket.upload_file("k", source)
    assert (witness.read("k"), witness.head_object(Key="k")["ContentType"]) == (DATA[:size], "application/json")
    counts, target = [], tmp_path / "new" / "folder" / "copy"
    info = await bucket.download_file("k", str(target), part_size=MIB, progress=counts.append, verify=True)
    assert (target.read_bytes(), info.size, sum(counts)) == (DATA[:size], size, size)
    assert os.listdir(target.parent) == ["copy"]


@on_minio
async def test_guessed_types(bucket, tmp_path):
    for name, kind in {"a.tar.gz": "application/gzip", "a": "application/octet-stream", "a#b.png": "image/png"}.items():
        (tmp_path / name).write_bytes(b"x")
        await bucket.upload_file("k", tmp_path / name)
        assert (await bucket.stat("k")).content_type == kind


@pytest.mark.parametrize("checksum", ["sha256", "md5", "crc32", "none"])
@pytest.mark.parametrize("size", [100, pytest.param(len(TWO_PARTS), marks=pytest.mark.slow)])
@pytest.mark.proxied
async def test_checksums(sandbox, bucket, witness, tmp_path, checksum, size):
    (tmp_path / "source").write_bytes(DATA[:size])
    await bucket.upload_file("k", tmp_path / "source", checksum=checksum, part_size=PART)
    assert witness.read("k") == DATA[:size]
    await bucket.put("k", DATA[:size], checksum=checksum, part_size=PART)
    assert (await bucket.get("k", verify=True)).data == witness.read("k") == DATA[:size]
    await bucket.download_file("k", tmp_path / "k", verify=True)
    if sandbox.store == "minio":
        assert ("ChecksumCRC32" in witness.head_object(Key="k", ChecksumMode="ENABLED")) == (checksum == "crc32")


@pytest.mark.proxied
async def test_the_store_refuses_a_body_corrupted_in_transit(client, bucket, monkeypatch):
    send = target_module.send

    def corrupting(service, request, *rest):
        if request.operation == "PutObject":
            request = request._replace(body=b"B" * len(request.body))
        return send(service, request, *rest)

    monkeypatch.setattr(target_module, "send", corrupting)
    for checksum in ("md5", "sha256", "crc32"):
        with pytest.raises(ServiceError, match=r"BadDigest|Mismatch"):
            await bucket.put("k", b"AAAA", checksum=checksum)


@pytest.mark.over_httpx
async def test_a_failing_source_aborts_the_upload(bucket, witness):
    def source():
        yield TWO_PARTS
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        await bucket.put("k", source(), part_size=PART)
    assert witness.keys() == []
    assert witness.uploads() == []
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("ending", ["cancel", "close"])
@pytest.mark.over_httpx
async def test_an_interrupted_upload_is_aborted(client, bucket, witness, ending):
    first_part, go = asyncio.Event(), asyncio.Event()

    async def source():
        yield DATA[:PART]
        await go.wait()
        yield DATA

    upload = asyncio.create_task(bucket.put("k", source(), part_size=PART, progress=lambda _: first_part.set()))
    await first_part.wait()
    assert witness.uploads() == ["k"]
    if ending == "cancel":
        upload.cancel()
        await asyncio.sleep(0)
        upload.cancel()  # frameworks cancel again and again
        await asyncio.wait([upload])
        assert upload.cancelled()
    else:
        await client.aclose()
    assert witness.keys() == []
    assert witness.uploads() == []
    go.set()
    ended = (
        pytest.raises(asyncio.CancelledError) if ending == "cancel" else pytest.raises(TransportError, match="closed")
    )
    with ended:
        await upload


@on_minio
@pytest.mark.slow
async def test_cancelling_at_any_moment_leaves_nothing(client, bucket, witness, tmp_path):
    (source := tmp_path / "source").write_bytes(DATA)
    witness.write("stored", DATA)
    chance = random.Random(4)
    for _ in range(25):
        for call in (
            bucket.upload_file("k", source, part_size=PART),
            bucket.download_file("stored", source, part_size=MIB),
        ):
            task = asyncio.create_task(call)
            await asyncio.sleep(chance.choice([0, 0.002, 0.05]) * chance.random())
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
    assert (witness.uploads(), os.listdir(tmp_path), source.read_bytes() == DATA) == ([], ["source"], True)
    assert (client.stats().connections_in_use, client._s3.runtime.loop_state().memory.semaphore.free) == (0, 64 * MIB)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"other")


@pytest.mark.parametrize(
    "change", [partial(os.truncate, length=PART + 1), partial(os.truncate, length=4 * PART), overwrite]
)
@pytest.mark.parametrize("setup", ["minio", "minio+httpx"])
async def test_a_file_that_changes(bucket, witness, tmp_path, change):
    (source := tmp_path / "source").write_bytes(DATA)
    with pytest.raises(IntegrityError, match="changed during the upload"):
        await bucket.upload_file("k", source, part_size=PART, concurrency=1, progress=lambda _: change(source))
    assert witness.keys() == []
    assert witness.uploads() == []


@pytest.mark.over_httpx
async def test_a_file_that_changes_once_it_is_hashed_is_never_stored(client, bucket, witness, tmp_path, monkeypatch):
    def change_and_send(service, request, *rest):
        if request.operation == "UploadPart":
            overwrite(source)
        return send(service, request, *rest)

    (source := tmp_path / "source").write_bytes(DATA)
    os.utime(source, (0, 0))
    send = target_module.send
    monkeypatch.setattr(target_module, "send", change_and_send)
    with pytest.raises(IntegrityError, match="changed during the upload"):
        await bucket.upload_file("k", source, part_size=PART, concurrency=1)
    assert witness.keys() == []
    assert witness.uploads() == []


async def test_a_failed_download_keeps_the_existing_file(bucket, witness, tmp_path):
    data = DATA[: 3 * MIB]
    (target := tmp_path / "file").write_bytes(b"precious")
    target.chmod(0o640)
    with pytest.raises(NotFound):
        await bucket.download_file("k", target)
    witness.write("k", data)
    with pytest.raises(IntegrityError, match="changed during"):
        await bucket.download_file(
            "k", target, part_size=MIB, concurrency=1, progress=lambda _: witness.write("k", data[::-1])
        )
    with pytest.raises(InvalidArgument, match="folder"):
        await bucket.download_file("k", tmp_path)
    assert (target.read_bytes(), os.listdir(tmp_path)) == (b"precious", ["file"])
    await bucket.download_file("k", target)
    assert target.read_bytes() == data[::-1]
    assert target.stat().st_mode & 0o777 == 0o640


@on_minio
@pytest.mark.slow
async def test_many_transfers_share_one_budget(sandbox, bucket, witness, tmp_path):
    (source := tmp_path / "source").write_bytes(DATA)
    witness.write("stored", DATA)
    async with sandbox.client(transfer_memory=12 * MIB, max_connections=3) as client:
        mine, gate, waiting = client.bucket(bucket.name), client._s3.runtime.loop_state().memory.semaphore, []
        watch = {"progress": lambda _: waiting.append(gate.waiting)}
        await asyncio.gather(
            *[mine.upload_file(f"k{number}", source, **watch) for number in range(6)],
            *[mine.download_file("stored", tmp_path / f"k{number}", **watch) for number in range(6)],
            mine.put("one part over the budget", chunks(DATA), part_size=16 * MIB),
        )
        assert (max(waiting) > 5, gate.free) == (True, 12 * MIB)
    assert all(witness.read(f"k{number}") == (tmp_path / f"k{number}").read_bytes() == DATA for number in range(6))


@pytest.mark.differs("ceph", "Temporary credentials cannot copy an object of over 5 GB", raises=AccessDenied)
@pytest.mark.proxied
async def test_copy_by_parts(bucket, witness, monkeypatch):
    monkeypatch.setattr(copy, "MAX_SINGLE_COPY", PART)
    monkeypatch.setattr(copy, "COPY_PART", PART)
    await bucket.put("source", DATA, content_type="a/b", metadata={"n": "ü"}, tags={"t": "1"})
    assert (await bucket.copy("source", "k")).etag.endswith("-3")
    info = await bucket.stat("k")
    assert (witness.read("k") == DATA, info.content_type, info.metadata) == (True, "a/b", {"n": "ü"})
    assert await bucket.get_tags("k") == {"t": "1"}


async def test_folders_both_ways(bucket, witness, tmp_path):
    files = {"a.txt": b"a", "sub/deep/ü b.bin": DATA[:MIB], "sub/empty": b"", ".hidden": b"h"}
    for name, data in files.items():
        (tmp_path / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / name).write_bytes(data)
    (tmp_path / "up" / "loop").symlink_to(tmp_path)
    assert await bucket.upload_folder("backup", tmp_path / "up") == 4
    assert {key: witness.read(key) for key in witness.keys()} == {
        f"backup/{name}": data for name, data in files.items()
    }
    witness.write("backup-old/x")
    witness.write("backup/marker/", b"")
    assert await bucket.download_folder("backup/", down := tmp_path / "down") == 4
    assert {str(path.relative_to(down)): path.read_bytes() for path in down.rglob("*") if path.is_file()} == files
    with pytest.raises(FileNotFoundError):
        await bucket.upload_folder("backup", tmp_path / "missing")


@on_minio
async def test_a_symlink_in_the_target_folder_is_not_followed(bucket, witness, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "down").mkdir()
    (tmp_path / "down" / "link").symlink_to(tmp_path / "outside")
    witness.write("link/evil")
    witness.write("fine")
    with pytest.raises(BatchError) as caught:
        await bucket.download_folder("", tmp_path / "down")
    assert (list(caught.value.failures), os.listdir(tmp_path / "outside")) == (["link/evil"], [])
    assert (tmp_path / "down" / "fine").exists()


@pytest.mark.proxied
async def test_the_multipart_steps(bucket, witness):
    upload_id = await bucket.create_multipart_upload("a b/k", content_type="a/b")
    parts = [
        await bucket.upload_part("a b/k", upload_id, number, data) for number, data in ((2, b"end"), (1, TWO_PARTS))
    ]
    assert [part async for part in bucket.list_parts("a b/k", upload_id)] == parts[::-1]
    await bucket.complete_multipart_upload("a b/k", upload_id, parts)
    assert witness.read("a b/k") == TWO_PARTS + b"end"
    await bucket.abort_multipart_upload("a b/k", upload_id)
    with pytest.raises(InvalidArgument, match="upload_id"):
        await bucket.abort_multipart_upload("a b/k", "")
    assert witness.keys() == ["a b/k"]


@pytest.mark.parametrize("setup", ["minio"])
@pytest.mark.parametrize("checksum", ["CRC32", "Auto"])
async def test_the_multipart_steps_read_a_checksum_in_any_letter_case(bucket, witness, checksum):
    upload_id = await bucket.create_multipart_upload("k", checksum=checksum)
    part = await bucket.upload_part("k", upload_id, 1, b"x", checksum=checksum)
    await bucket.complete_multipart_upload("k", upload_id, [part])
    assert (witness.read("k"), part.crc32 is not None) == (b"x", checksum == "CRC32")


@pytest.mark.slow
async def test_stale_uploads(bucket, witness):
    for key in ("tmp/a b+c", "tmp/d", "keep"):
        await bucket.create_multipart_upload(key)
    assert await bucket.abort_stale_uploads(timedelta(hours=1)) == 0
    await asyncio.sleep(0.1)
    assert await bucket.abort_stale_uploads(0.05, prefix="tmp/") == 2
    assert witness.uploads() == ["keep"]


async def test_listing_uploads(client, bucket):
    await (await client.create_bucket(f"{bucket.name}-2")).create_multipart_upload("tmp/foreign")
    ids = {key: await bucket.create_multipart_upload(key) for key in ("tmp/a b+c", "tmp/d", "keep")}
    assert {upload.key: upload.upload_id async for upload in bucket.list_multipart_uploads()} == ids
    assert sorted([upload.key async for upload in bucket.list_multipart_uploads("tmp/")]) == ["tmp/a b+c", "tmp/d"]

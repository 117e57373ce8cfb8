"""`sync_up` and `sync_down`."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from sts_sdk import BatchError, Encryption, InvalidArgument, NotFound, SyncResult
from sts_sdk._transfer.folders import plan
from tests.support.folders import contents, edit_unseen, make, records  # noqa: F401
from tests.support.witness import Witness, boto3_client

on_minio = pytest.mark.parametrize("setup", ["minio"], indirect=True)
# By bytes `a-b` comes before `a/b`, and by folder after it.
FILES = {"a/b": b"1", "a-b": b"22", "a/c/d é+.txt": b"", "large": bytes(100_000)}


async def test_only_changes_are_copied_either_way(bucket, witness, tmp_path):
    here, there = make(tmp_path / "here", FILES), tmp_path / "there"
    assert await bucket.sync_up("site", here) == SyncResult(sorted(FILES), [], 0)
    assert await bucket.sync_up("site/", here, delete=True) == SyncResult([], [], 4)
    assert (await bucket.sync_down("site", there)).copied == sorted(FILES)
    stored_at = witness.head_object(Key="site/a/b")["LastModified"].timestamp()
    assert int((there / "a/b").stat().st_mtime) == stored_at
    assert await bucket.sync_down("site", there, delete=True) == SyncResult([], [], 4)

    for name in ("a-b", "large"):
        edit_unseen(here / name)
    assert (
        await bucket.sync_up("site", here)
        == await bucket.sync_down("site", there)
        == SyncResult(["a-b", "large"], [], 2)
    )
    (there / "a/b").write_bytes(b"x")
    assert (await bucket.sync_down("site", there)).copied == ["a/b"]
    assert contents(there) == contents(here)
    assert witness.read("site/a-b") == b"\xff\xff"


@on_minio
@pytest.mark.slow
async def test_objects_whose_etag_is_no_md5_are_not_sent_again(sandbox, bucket, tmp_path):
    make(tmp_path, {"small": b"1", "parts": bytes(9 << 20)})
    await bucket.upload_folder("plain", tmp_path)
    assert (await bucket.sync_up("plain", tmp_path)).copied == []
    kms = Encryption.kms(sandbox.kms_key_id)
    assert [len((await bucket.sync_up("kms", tmp_path, encryption=kms)).copied) for _ in range(2)] == [2, 0]
    shutil.rmtree(os.environ["STS_SDK_SYNC_CACHE"])
    assert (await bucket.sync_up("kms", tmp_path, encryption=kms)).copied == []
    edit_unseen(tmp_path / "parts")
    assert (await bucket.sync_up("kms", tmp_path, encryption=kms)).copied == ["parts"]


@on_minio
@pytest.mark.slow
async def test_a_second_sync_reads_no_file_and_a_damaged_record_costs_only_time(bucket, tmp_path, monkeypatch):
    async def both():
        return [await bucket.sync_up("", here), await bucket.sync_down("", there)]

    here, there = make(tmp_path / "here", FILES), tmp_path / "there"
    await bucket.sync_up("", here)
    await asyncio.sleep(0.02)  # a download within the tick of its object's time is not recorded
    await bucket.sync_down("", there)
    for damage in (None, lambda data: b"", lambda data: data[:20], lambda data: data[:16] + data[:15:-1]):
        for record in Path(os.environ["STS_SDK_SYNC_CACHE"]).iterdir() if damage else ():
            record.write_bytes(damage(record.read_bytes()))
        if damage:
            assert await both() == [SyncResult([], [], 4)] * 2
        with monkeypatch.context() as patch:
            for module in (plan, plan):
                patch.setattr(module, "md5_of", lambda *_: pytest.fail("it was read"))
            assert await both() == [SyncResult([], [], 4)] * 2
    monkeypatch.setenv("STS_SDK_SYNC_CACHE", str(here / "large/not-a-folder"))
    assert await both() == [SyncResult([], [], 4)] * 2


@on_minio
async def test_delete_up_spares_siblings_exclusions_and_links(sandbox, bucket, witness, tmp_path):
    spared = ["site-old/x", "site/deep/x.log", "site/link/x", "site/tmp/x", "sitemap"]
    for key in (*spared, "site/gone", "site/deep/tmp/x", "site/now-a-folder"):
        witness.write(key)
    make(tmp_path, {"new": b"", "y.log": b"", "now-a-folder/x": b"", ".sts-sdk-1.part": b""})
    (tmp_path / "link").symlink_to("/")
    events, before = [], witness.keys()
    async with sandbox.client(on_event=events.append) as client:
        options = {"delete": True, "exclude": ["*.log", "/tmp/"]}
        planned = await client.bucket(bucket.name).sync_up("site", tmp_path, dry_run=True, **options)
    assert witness.keys() == before
    assert [event.details["path"] for event in events if event.kind == "skipped"] == [str(tmp_path / "link")]
    expected = SyncResult(["new", "now-a-folder/x"], ["deep/tmp/x", "gone", "now-a-folder"], 0)
    assert await bucket.sync_up("site", tmp_path, **options) == planned == expected
    assert witness.keys() == sorted([*spared, "site/new", "site/now-a-folder/x"])


@on_minio
async def test_delete_down_stays_inside_the_folder(bucket, witness, tmp_path):
    outside = make(tmp_path / "outside", {"x": b"mine"})
    folder = make(tmp_path / "folder", {"old/x": b"", "x.log": b"", "now-a-file/x": b"", "now-a-folder": b""})
    (folder / "link").symlink_to(outside)
    for key in ("site/now-a-file", "site/now-a-folder/x", "site-old/y"):
        witness.write(key)
    result = await bucket.sync_down("site", folder, delete=True, exclude="*.log")
    assert result.deleted == ["now-a-file/x", "now-a-folder", "old/x"]
    assert sorted(os.listdir(folder)) == ["link", "now-a-file", "now-a-folder", "x.log"]
    witness.write("site/link/x")
    with pytest.raises(BatchError, match="symlink"):
        await bucket.sync_down("site", folder, delete=True)
    assert (contents(outside), (folder / "x.log").exists()) == ({"x": b"mine"}, True)


@on_minio
async def test_nothing_is_deleted_unless_the_source_was_read_whole(bucket, witness, tmp_path, monkeypatch):
    witness.write("site/old")
    make(tmp_path, {"good": b"", "sub/x": b""})
    with pytest.raises(FileNotFoundError):
        await bucket.sync_up("site", tmp_path / "typo", delete=True)
    with pytest.raises(NotFound, match="no file was deleted"):
        await bucket.sync_down("typo", tmp_path, delete=True)
    with monkeypatch.context() as patch, pytest.raises(BatchError, match="1 of 2 keys"):
        scandir = os.scandir
        patch.setattr(os, "scandir", lambda path: scandir(path.replace("/sub", "/good")))
        await bucket.sync_up("site", tmp_path, delete=True)
    assert witness.keys() == ["site/good", "site/old"]
    (tmp_path / os.fsdecode(b"caf\xe9")).touch()
    for upload in (bucket.upload_folder, lambda *given: bucket.sync_up(*given, delete=True)):
        with pytest.raises(BatchError, match=r"caf.xe9' is not UTF-8"):
            await upload("site", tmp_path)
    assert witness.keys() == ["site/good", "site/old", "site/sub/x"]


@pytest.mark.slow
async def test_an_interrupted_run_loses_nothing_and_the_next_finishes_it(minio, name, tmp_path):
    files, witness = {f"{number}": b"new" for number in range(40)}, Witness(boto3_client(minio), name)
    here, there = make(tmp_path / "here", files), make(tmp_path / "there", {"extra": b""})
    async with minio.client() as client:
        bucket = await client.create_bucket(name)
        witness.write("extra")
        for run, folder in ((bucket.sync_up, here), (bucket.sync_down, there)):
            task = asyncio.create_task(run("", folder, delete=True, progress=lambda _: task.cancel()))  # noqa: B023
            with pytest.raises(asyncio.CancelledError):
                await task
            result = await run("", folder, delete=True)
            assert (result.deleted, 0 < result.unchanged < 40) == (["extra"], True)
    assert contents(there) == files


@on_minio
async def test_an_empty_path_is_not_the_working_folder(bucket, witness, tmp_path, monkeypatch):
    witness.write("site/a")
    monkeypatch.chdir(make(tmp_path, {"mine": b""}))
    with pytest.raises(InvalidArgument, match="path is empty"):
        await bucket.sync_down("site", "", delete=True)
    assert os.listdir() == ["mine"]


@pytest.mark.parametrize(
    ("pattern", "excluded", "kept"),
    [
        ("build/**/*.o", ["build/x.o", "build/a/b/x.o"], ["x.o", "builder/x.o"]),
        ("**/a/**/b/**/c", ["a/b/c", "x/a/x/b/c", "a/b/x/c/d"], ["a/c", "xa/b/c"]),
        ("pages/[id].tsx", ["pages/[id].tsx", "pages/i.tsx"], ["pages/id.tsx"]),
        ("[old]", ["[old]/x", "a/[old]"], ["old"]),
    ],
)
def test_exclude_patterns(pattern, excluded, kept):
    assert list(filter(plan.exclusion(pattern), excluded + kept)) == excluded

"""Sync, move and delete, when the disk or the store is not as it seems."""

import errno
import ntpath
import os
import shutil
import stat
from types import SimpleNamespace

import pytest

from sts_sdk import BatchError, InvalidArgument, NotFound, SyncResult
from sts_sdk._transfer.folders import delete, local_tree, move, plan
from sts_sdk._transfer.upload.content_types import guess_type
from tests.support.faults import faults_before
from tests.support.folders import contents, make, records  # noqa: F401


def on(*stores):
    return pytest.mark.parametrize("setup", stores, indirect=True)


def refuse(*_):
    raise PermissionError(errno.EPERM, "Operation not permitted")


@pytest.fixture
def disk_calls(monkeypatch):
    """Flushes and renames, in order."""
    calls, fsync, replace = [], os.fsync, os.replace

    def noting_fsync(descriptor):
        calls.append("flush folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "flush file")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "replace", lambda *paths: (calls.append("rename"), replace(*paths)))
    return calls


@on("minio", "seaweedfs", "ceph", "rclone")
async def test_delete_folder_spares_its_neighbours(bucket, witness):
    for key in ("photos/a", "photos/b/c", "photos2/a", "photos.txt"):
        witness.write(key)
    assert await bucket.delete_folder("photos", dry_run=True) == 2
    assert await bucket.delete_folder("photos") == 2
    assert witness.keys() == ["photos.txt", "photos2/a"]
    assert [item.key async for item in bucket.list("photos/", delimiter="/")] == []


@on("minio", "seaweedfs", "ceph")
async def test_delete_folder_with_versions_leaves_nothing(bucket, witness):
    witness.put_bucket_versioning(VersioningConfiguration={"Status": "Enabled"})
    for key in ("d/a", "d/a", "d/b", "d2/a"):
        witness.write(key)
    witness.delete_object(Key="d/b")
    for key in ("d/open", "d2/open"):
        witness.create_multipart_upload(Key=key)
    assert await bucket.delete_folder("d", versions=True, dry_run=True) == 5
    witness.write("d/marker/", b"")
    await bucket.delete_folder("d")
    assert witness.keys() == ["d2/a"]
    await bucket.delete_folder("d", versions=True)
    left = witness.list_object_versions()
    assert [entry["Key"] for entry in left["Versions"] + left.get("DeleteMarkers", [])] == ["d2/a"]
    assert witness.uploads() == ["d2/open"]


@on("minio")
@pytest.mark.slow
async def test_delete_folder_gives_up_on_a_folder_that_refills(bucket, witness, monkeypatch):
    async def delete_and_refill(*arguments, delete_once=delete.delete_once):
        witness.write("d/new")
        return await delete_once(*arguments)

    monkeypatch.setattr(delete, "delete_once", delete_and_refill)
    with pytest.raises(BatchError, match="passes"):
        await bucket.delete_folder("d")


@on("minio")
async def test_an_object_that_another_hides_from_listings(bucket, witness, tmp_path):
    for key in (f"{folder}/{name}" for folder in "dsm" for name in ("x/y", "x")):
        witness.write(key)
    with pytest.raises(BatchError):
        await bucket.sync_down("d", make(tmp_path / "down", {"x/y": b"x"}), delete=True)
    assert contents(tmp_path / "down") == {"x/y": b"x"}
    assert await bucket.delete_folder("d") == 2
    assert (await bucket.sync_up("s", make(tmp_path / "up", {"z": b""}), delete=True)).deleted == ["x", "x/y"]
    with pytest.raises(BatchError, match="m/x/y"):
        await move.move(bucket._target, bucket._target, [("m/", "n/")])
    assert witness.keys() == ["m/x/y", "n/x", "s/z"]


@on("minio")
@pytest.mark.parametrize(("stored", "file"), [("notes", "notes/x"), ("notes/x", "notes")])
async def test_one_name_is_never_made_a_file_and_a_folder(bucket, witness, tmp_path, stored, file):
    witness.write(f"d/{stored}")
    make(tmp_path, {file: b""})
    for send in (
        bucket.sync_up,
        bucket.upload_folder,
        lambda key, path: move.move(None, bucket._target, [(str(path), key)]),
    ):
        with pytest.raises((InvalidArgument, BatchError), match=f"'d/{file}'.*'d/{stored}'"):
            await send("d", tmp_path)
    assert not await bucket.exists(f"d/{file}")


@on("minio", "seaweedfs", "rclone")
async def test_a_folder_becomes_a_file(bucket, witness, tmp_path):
    await bucket.sync_up("d", make(tmp_path, {"a/b/c": b"old"}))
    shutil.rmtree(tmp_path / "a")
    assert await bucket.sync_up("d", make(tmp_path, {"a": b"new"}), delete=True) == SyncResult(["a"], ["a/b/c"], 0)
    assert witness.read("d/a") == b"new"


@on("seaweedfs")
async def test_an_emptied_folder_does_not_block_a_file(bucket, witness, tmp_path, quick_retries):
    witness.write("home/a/b/c")
    witness.delete_object(Key="home/a/b/c")
    await bucket.sync_up("home", make(tmp_path, {"a": b"new"}))
    assert witness.read("home/a") == b"new"


@on("minio")
@pytest.mark.parametrize("size", [4, 100_000])
async def test_other_bytes_of_the_same_size_are_copied(bucket, witness, tmp_path, size):
    await bucket.sync_up("blue", here := make(tmp_path / "here", {"k": b"b" * size}))
    metadata = witness.head_object(Key="blue/k")["Metadata"]
    for key in ("blue/k", "green/k"):
        witness.write(key, b"g" * size, Metadata=metadata)
    await bucket.sync_up("blue", here)
    assert witness.read("blue/k") == b"b" * size
    await bucket.sync_down("blue", there := tmp_path / "there")
    os.utime(there / "k", ((await anext(aiter(bucket.list("green/")))).last_modified.timestamp(),) * 2)
    await bucket.sync_down("green", there)
    assert contents(there) == {"k": b"g" * size}


@on("minio")
async def test_a_folder_with_no_file_deletes_nothing(bucket, witness, tmp_path):
    witness.write("backup/k")
    make(tmp_path, {".DS_Store": b"", ".sts-sdk-1.part": b""}).joinpath("lost+found").mkdir()
    with pytest.raises(NotFound, match="mounted"):
        await bucket.sync_up("backup", tmp_path, delete=True, exclude=".DS_Store")
    assert witness.keys() == ["backup/k"]


@on("minio")
@pytest.mark.parametrize("call", ["sync_up", "upload_folder"])
async def test_what_vanishes_is_skipped(bucket, witness, tmp_path, monkeypatch, call):
    def look_and_delete(path, look=local_tree._look_at):
        if path.endswith("before"):
            os.unlink(path)
        found = look(path)
        if "after" in path:
            (shutil.rmtree if found is None else os.unlink)(path)
        return found

    make(tmp_path, {"before": b"", "after": b"", "folder after/x": b"", "stays": b"", ".sts-sdk-1.part": b""})
    monkeypatch.setattr(local_tree, "_look_at", look_and_delete)
    await getattr(bucket, call)("", tmp_path)
    assert witness.keys() == ["stays"]


@on("minio")
async def test_sync_down_spares_a_file_that_changed_since_the_scan(bucket, witness, tmp_path):
    witness.write("k")
    make(tmp_path, {"edited": b"old", "extra": b""})
    os.link(tmp_path / "extra", tmp_path / "its twin")
    result = await bucket.sync_down("", tmp_path, delete=True, progress=lambda _: make(tmp_path, {"edited": b"new"}))
    assert result.deleted == ["extra", "its twin"]
    assert contents(tmp_path) == {"edited": b"new", "k": b"x"}


@on("minio")
async def test_empty_folders_make_way_for_a_download(bucket, witness, tmp_path):
    witness.write("k")
    (tmp_path / "k/deep").mkdir(parents=True)
    await bucket.sync_down("", tmp_path)
    assert contents(tmp_path) == {"k": b"x"}


@on("minio")
async def test_a_download_is_flushed_before_it_replaces_a_file(bucket, witness, tmp_path, disk_calls):
    witness.write("k")
    await bucket.download_file("k", make(tmp_path, {"k": b"old"}) / "k")
    assert disk_calls == ["flush file", "rename"]


@on("minio")
async def test_a_move_flushes_a_new_file_before_its_object_goes(bucket, witness, tmp_path, disk_calls, monkeypatch):
    async def noting_delete(*_):
        disk_calls.append("delete")

    witness.write("k")
    monkeypatch.setattr(move, "delete", noting_delete)
    await move.move(bucket._target, None, [("k", str(tmp_path / "new"))])
    assert list(dict.fromkeys(disk_calls)) == ["flush file", "rename", "flush folder", "delete"]


@on("minio")
async def test_a_share_that_refuses_times_and_modes_keeps_downloads(bucket, witness, tmp_path, monkeypatch):
    witness.write("k", b"new bytes")
    make(tmp_path, {"k": b"old"})
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "chmod", refuse)
    await bucket.sync_down("", tmp_path)
    assert contents(tmp_path) == {"k": b"new bytes"}


@on("minio", "seaweedfs", "ceph")
async def test_markers_move_with_their_folder(setup, bucket, witness):
    bodies = {"": b"body" if setup == "ceph" else b"", "empty/": b"", "k": b"x"}
    for name, data in bodies.items():
        witness.write(f"m/{name}", data)
    await move.move(bucket._target, bucket._target, [("m/", "n")])
    assert witness.keys() == [f"n/{name}" for name in bodies]
    assert setup != "ceph" or witness.read("n/") == b"body"


@on("minio")
async def test_a_move_spares_links_and_partial_downloads(bucket, witness, tmp_path):
    folder = make(tmp_path / "real", {"k": b"x", ".sts-sdk-1.part": b"half"})
    (tmp_path / "link").symlink_to(folder)
    for link in ("link", "link/", "link/."):
        with pytest.raises(InvalidArgument, match="is a link"):
            await move.move(None, bucket._target, [(f"{tmp_path}/{link}", "")])
    await move.move(None, bucket._target, [(str(folder), "")])
    assert (witness.keys(), os.listdir(folder)) == (["k"], [".sts-sdk-1.part"])


@on("minio")
@pytest.mark.parametrize("call", ["download_folder", "sync_down"])
async def test_two_keys_never_share_a_file(bucket, witness, tmp_path, monkeypatch, call):
    monkeypatch.setattr(local_tree, "place", lambda root, prefix, key: os.path.join(root, key.lower()))
    for key in ("A.txt", "a.txt"):
        witness.write(key, key.encode())
    with pytest.raises(BatchError, match=r"(?i)'a.txt'.*same file as 'a.txt'"):
        await getattr(bucket, call)("", tmp_path)
    if call == "sync_down":
        make(tmp_path, {"a.txt": b"a.txt"})
        with pytest.raises(BatchError, match="same file"):
            await bucket.sync_down("", tmp_path)
        assert contents(tmp_path) == {"a.txt": b"a.txt"}


@pytest.mark.parametrize("key", ["dot.", "space /x", "Z:ok.txt", "a\\b", "nul.txt", "d/COM1", "why?"])
def test_names_that_windows_would_alter_are_refused(key, monkeypatch):
    monkeypatch.setattr(local_tree, "os", SimpleNamespace(path=ntpath))
    assert local_tree.place("Z:\\down", "", "console/ok.txt") == "Z:\\down\\console\\ok.txt"
    with pytest.raises(InvalidArgument, match="Windows"):
        local_tree.place("Z:\\down", "", key)


def test_a_junction_is_skipped(tmp_path, monkeypatch):
    make(tmp_path, {"junction/outside": b""})
    junction = SimpleNamespace(st_mode=stat.S_IFDIR, st_reparse_tag=0xA0000003)
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path: junction)
        assert list(local_tree.walk(str(tmp_path))) == [("junction", "it is a symlink")]


@pytest.mark.slow
def test_folders_may_be_deeper_than_the_stack(tmp_path):
    folders = [f"{tmp_path}{'/d' * depth}" for depth in range(1, 1101)]
    for folder in folders:
        os.mkdir(folder)
    os.close(os.open(file := f"{folders[-1]}/k", os.O_CREAT))
    try:
        assert [name for name, _ in local_tree.walk(str(tmp_path))] == ["d/" * 1100 + "k"]
    finally:  # pytest's own clean-up recurses
        os.unlink(file)
        local_tree.remove_empty_folders(folders[0])


def test_many_wildcards_work_or_are_refused():
    assert plan.exclusion("**/" * 40 + "x\r\n")("a/b/x")
    with pytest.raises(InvalidArgument, match="over 6"):
        plan.exclusion("**/a/" * 12)


@pytest.mark.parametrize(
    ("name", "encoding", "kind"),
    [
        ("a.WEBP", None, "image/webp"),
        ("a.b.woff2", None, "font/woff2"),
        ("a.m4a", None, "audio/mp4"),
        ("a.css.gz", None, "application/gzip"),
        ("a.css.br", "br", "text/css"),
        ("a.svgz", "gzip", "image/svg+xml"),
        ("a.png/json", None, "application/octet-stream"),
    ],
)
def test_content_types_come_from_one_table(name, encoding, kind):
    assert guess_type(name, encoding) == kind


async def test_folders_are_read_before_the_uploads_that_they_would_stall(minio, box, name, tmp_path):
    for folder in "abc":
        (tmp_path / folder).mkdir()
        for number in range(20):
            (tmp_path / folder / str(number)).write_bytes(b"x")
    with faults_before(minio.endpoint) as (url, faults):
        async with minio.client(endpoint=url, identity=minio.root_credentials) as client:
            assert await client.bucket(name).upload_folder("in", tmp_path) == 60
    assert [request.operation for request in faults.requests[-60:]] == ["PutObject"] * 60
    assert len(box.keys()) == 60

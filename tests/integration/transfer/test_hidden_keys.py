"""A call that writes many keys leaves each where a restore finds it, with its own bytes, or raises."""

import fsspec
import pytest

from sts_sdk import IntegrityError, InvalidArgument
from tests.support.folders import make


@pytest.fixture
def client(minio):
    with minio.blocking_client("alice") as client:
        yield client


@pytest.fixture
def fs(client):
    return fsspec.filesystem("sts", client=client)


@pytest.fixture
def versioned(client, box, name):
    (bucket := client.bucket(name)).set_versioning(True)
    bucket.put("p/x", b"old")
    return bucket


def test_a_sync_that_turns_a_versioned_file_into_a_folder(versioned, tmp_path):
    versioned.put("p/extra", b"x")
    with pytest.raises(IntegrityError, match="versions of the object 'p/x'"):
        versioned.sync_up("p", make(tmp_path, {"x/deep/y": b"new"}), delete=True)
    assert versioned.exists("p/extra")


def test_an_upload_below_a_deleted_object_works_once_its_versions_are_gone(versioned, box, tmp_path):
    versioned.delete("p/x")
    with pytest.raises(IntegrityError, match="a restore would miss"):
        versioned.upload_folder("p", make(tmp_path, {"x/y": b"new"}))
    versioned.delete_many([one for one in versioned.list_versions() if one.key == "p/x"])
    versioned.upload_folder("p", tmp_path)
    assert box.keys() == ["p/x/y"]


def test_a_move_below_a_deleted_object_keeps_its_source(versioned, fs, box, name):
    versioned.delete("p/x")
    box.write("source")
    with pytest.raises(IntegrityError):
        fs.mv(f"{name}/source", f"{name}/p/x/y")
    assert box.keys() == ["source"]


@pytest.mark.parametrize("method", ["put", "cp"])
def test_fsspec_stores_nothing_unseen_below_an_object(versioned, fs, box, name, tmp_path, method):
    box.write("source/y")
    source = f"{name}/source/" if method == "cp" else f"{make(tmp_path, {'y': b'new'})}/"
    with pytest.raises(InvalidArgument, match="both a file and a folder"):
        getattr(fs, method)(source, f"{name}/p/x/", recursive=True)
    versioned.delete("p/x")
    with pytest.raises(IntegrityError, match="a restore would miss"):
        getattr(fs, method)(source, f"{name}/p/x/", recursive=True)


def test_a_move_below_its_own_name_is_refused(versioned, fs, box, name):
    with pytest.raises(InvalidArgument, match="both a file and a folder"):
        fs.mv(f"{name}/p/x", f"{name}/p/x/y")
    assert box.keys() == ["p/x"]


def test_a_copy_does_not_overwrite_its_own_source(fs, box, name):
    box.write("d/d/x", b"outer")
    box.write("d/d/d/x", b"inner")
    with pytest.raises(InvalidArgument, match="is a source"):
        fs.cp(f"{name}/d/d/", f"{name}/d/", recursive=True)
    assert box.read("d/d/x") == b"outer"

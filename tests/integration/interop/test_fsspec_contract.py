"""`sts://` does what each call and argument says, or raises."""

import fsspec
import pytest

from sts_sdk import BatchError, InvalidArgument, Policy, WebIdentity
from sts_sdk._transfer.folders import move

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(minio):
    with minio.blocking_client(identity=WebIdentity(minio.token("alice"), role_arn=minio.role_arn)) as client:
        yield client


@pytest.fixture
def fs(store):
    return fsspec.filesystem("sts", client=store)


def fill(box, *keys):
    for key in keys:
        box.write(key, b"" if key.endswith("/") else key.encode())


def test_every_method_refuses_an_unknown_argument_by_name(fs, box, name, tmp_path):
    fill(box, "d/k")
    (local := tmp_path / "local").touch()
    old, new, folder = f"{name}/d/k", f"{name}/new", f"{name}/d"
    calls = {
        (old,): "info stat exists lexists open cat cat_file read_bytes read_text rm rm_file sign size isfile",
        (folder,): "ls listdir find glob walk du expand_path isdir rmdir",
        (new,): "mkdir makedir makedirs touch",
        (new, "wb"): "open",
        (new, b""): "pipe pipe_file write_bytes",
        (old, new): "copy cp cp_file mv move rename",
        (old, str(local)): "get get_file download",
        (str(local), new): "put put_file upload",
    }
    for arguments, methods in calls.items():
        for method in methods.split():
            with pytest.raises(TypeError, match="typo"):
                list(getattr(fs, method)(*arguments, typo=1))
    assert box.keys() == ["d/k"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"encrypton": "x"}, "encrypton"),
        ({"client_kwargs": {"verify": "no-such.pem"}}, "verify"),
        ({"verify": False}, "client_kwargs"),
        ({"requester_pays": True}, "requester_pays"),
        ({"version_aware": True}, "version_aware"),
        ({"config_kwargs": {"signature_version": "s3"}}, "signature_version"),
        ({"config_kwargs": {"s3": {"use_accelerate_endpoint": True}}}, "use_accelerate_endpoint"),
        ({"config_kwargs": {"retries": {"mode": "adaptive"}}}, "retry_mode"),
        ({"endpoint_url": "http://127.0.0.1:1", "anon": True, "use_ssl": True}, "use_ssl"),
        ({"s3_additional_kwargs": {"ACL": "private"}}, "ACL"),
        ({"s3_additional_kwargs": {"SSEKMSKeyId": "k"}}, "SSEKMSKeyId"),
        ({"ServerSideEncryption": "AES"}, "ServerSideEncryption"),
        ({"key": "only"}, "secret"),
        ({"anon": "false"}, "anon"),
        ({"endpoint": "http://127.0.0.1:1", "endpoint_url": "http://127.0.0.1:2"}, "endpoint_url"),
    ],
)
def test_storage_options_that_cannot_be_obeyed_are_refused(options, named):
    with pytest.raises((TypeError, InvalidArgument), match=named):
        fsspec.filesystem("sts", **options)


def test_s3fss_storage_options_are_obeyed(minio, store, box, name):
    keys = store.credentials()
    options = {"key": keys.access_key, "secret": keys.secret_key, "token": keys.session_token}
    options |= {"client_kwargs": {"endpoint_url": minio.endpoint}}
    with fsspec.open(f"sts://{name}/k", "wb", s3_additional_kwargs={"CacheControl": "no-store"}, **options) as file:
        file.write(b"x")
    assert box.head_object(Key="k")["CacheControl"] == "no-store"
    for anonymous in (options, {"client": store}):
        with pytest.raises(PermissionError):
            fsspec.filesystem("sts", anon=True, **anonymous).cat(f"{name}/k")
    with pytest.raises(InvalidArgument, match="key, secret"):
        fsspec.filesystem("sts", client=store, **options)


def test_encryption_in_storage_options_holds_for_every_write(store, fs, box, name, tmp_path):
    encrypting = fsspec.filesystem("sts", client=store, s3_additional_kwargs={"ServerSideEncryption": "AES256"})
    fill(box, "plain")
    (tmp_path / "file").touch()
    encrypting.touch(f"{name}/opened")
    encrypting.pipe(f"{name}/piped", b"x")
    encrypting.put(tmp_path / "file", f"{name}/put")
    encrypting.cp(f"{name}/plain", f"{name}/copied")
    encrypting.mv(f"{name}/plain", f"{name}/moved")
    assert [box.head_object(Key=key).get("ServerSideEncryption") for key in box.keys()] == ["AES256"] * 5
    assert encrypting.cat(f"{name}/moved") == b"plain"
    assert encrypting != fs


def test_versions_and_headers_are_obeyed(fs, box, name, tmp_path):
    box.put_bucket_versioning(VersioningConfiguration={"Status": "Enabled"})
    old, path = {"version_id": box.write("k", b"old")["VersionId"]}, f"{name}/k"
    with fs.open(path, "wb", ContentType="text/csv", Metadata={"a": "b"}, Tagging="c=d") as file:
        file.write(b"newer")
    assert box.head_object(Key="k")["ContentType"] == "text/csv"
    assert box.get_object_tagging(Key="k")["TagSet"] == [{"Key": "c", "Value": "d"}]
    assert fs.cat_file(path, 0, -1, **old) == b"ol"
    assert fs.info(path, **old)["size"] == 3
    fs.get_file(path, tmp_path / "k", **old)
    assert (tmp_path / "k").read_bytes() == b"old"
    fs.cp(path, f"{name}/copy", **old)
    assert box.read("copy") == b"old"
    fs.rm_file(path, **old)
    assert box.read("k") == b"newer"
    assert not fs.exists(path, **old)


def test_an_existing_name_wins_over_a_glob(fs, box, name, tmp_path):
    fill(box, "r[1].csv", "r1.csv", "d[1]/a", "d1/a")
    path = f"{name}/r[1].csv"
    assert fs.cat(path) == b"r[1].csv"
    assert fs.glob(path) == [path]
    fs.get(path, f"{tmp_path}/")
    (tmp_path / "r1.csv").touch()
    fs.put(str(tmp_path / "r[1].csv"), f"{name}/put")
    fs.cp(path, f"{name}/copy")
    fs.mv(path, f"{name}/moved[1]")
    assert [box.read(key) for key in ("put", "copy", "moved[1]")] == [b"r[1].csv"] * 3
    fill(box, "r[1].csv")
    fs.rm([path, f"{name}/d[1]"], recursive=True)
    assert box.keys() == ["copy", "d1/a", "moved[1]", "put", "r1.csv"]
    assert fs.glob(f"{name}/r[0-9].csv") == [f"{name}/r1.csv"]


@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph"], indirect=True)
async def test_folders_are_removed_or_the_call_raises(bucket, client, witness, name):
    fs = fsspec.filesystem("sts", client=client, asynchronous=True)
    fill(witness, "empty/", "full/", "full/a", "full/deep/b", "file")
    for remove in (fs._rm, fs._rm_file):
        with pytest.raises(OSError, match="recursive=True"):
            await remove(f"{name}/full")
        with pytest.raises(OSError, match="file"):
            await remove(f"{name}/file/")
    with pytest.raises(FileNotFoundError):
        await fs._rm([f"{name}/file", f"{name}/missing"], recursive=True)
    await fs._rm(f"{name}/empty")
    await fs._rm(f"{name}/full", recursive=True, maxdepth=1)
    assert await fs._find(name) == [f"{name}/file", f"{name}/full/deep/b"]
    await fs._mv(f"{name}/full", f"{name}/moved", recursive=True)
    assert await fs._find(name) == [f"{name}/file", f"{name}/moved/deep/b"]
    await fs._rm(f"{name}/moved", recursive=True)
    assert witness.keys() == ["file"]


def test_a_folder_behind_an_object_is_removed_too(fs, box, name):
    fill(box, "x", "x/y")
    fs.rm(f"{name}/x", recursive=True)
    assert box.keys() == []


def test_a_call_that_would_do_nothing_or_something_else_raises(fs, box, name, tmp_path):
    fill(box, "sub/a", "other/a")
    sub, both = f"{name}/sub", [f"{name}/sub/a", f"{name}/other/a"]
    for error, call in [
        (IsADirectoryError, lambda: fs.touch(f"{sub}/")),
        (IsADirectoryError, lambda: fs.pipe(f"{sub}/", b"x")),
        (IsADirectoryError, lambda: fs.cp_file(both[1], f"{sub}/")),
        (IsADirectoryError, lambda: fs.put_file(tmp_path, f"{name}/new")),
        (IsADirectoryError, lambda: fs.mv(sub, f"{name}/new")),
        (FileNotFoundError, lambda: fs.cp(sub, f"{name}-missing/new", recursive=True)),
        (FileNotFoundError, lambda: fs.mkdir(f"{name}-missing/new")),
        (FileNotFoundError, lambda: fs.cat_file(f"{name}/missing", 5, 5)),
        (FileNotFoundError, lambda: fs.rm(f"{sub}/a/", recursive=True, maxdepth=1)),
        (FileExistsError, lambda: fs.makedirs(sub)),
        (InvalidArgument, lambda: fs.pipe_file(both[0], b"x", mode="append")),
        (InvalidArgument, lambda: fs.cp(both, [f"{name}/new"])),
        (InvalidArgument, lambda: fs.get(both, tmp_path)),
        (NotImplementedError, fs.transaction.__enter__),
    ]:
        with pytest.raises(error):
            call()
    assert box.keys() == ["other/a", "sub/a"]


def test_a_denial_is_never_taken_for_absence(minio, store, box, name):
    fill(box, "d/a")
    wrong = fsspec.filesystem("sts", key="nobody", secret="wrong-secret", endpoint_url=minio.endpoint)
    for method in ("isdir", "isfile", "exists", "lexists", "walk", "find", "glob", "du", "ls"):
        with pytest.raises(PermissionError):
            list(getattr(wrong, method)(f"{name}/d"))
    wrong_walk = wrong.walk(f"{name}/d", on_error=(errors := []).append)
    assert [files for _, _, files in wrong_walk if files] == []
    assert [type(error) for error in errors] == [PermissionError]
    statement = {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{name}"]}
    lister = store.with_policy({"Version": "2012-10-17", "Statement": [statement]})
    assert fsspec.filesystem("sts", client=lister).isfile(f"{name}/d/a")


def test_a_confined_user_walks_and_removes_their_folder(store, box, name):
    fill(box, "home/a", "home/d/b", "other")
    fs = fsspec.filesystem("sts", client=store.with_policy(Policy.for_prefix(name, "home/")))
    fs.mkdir(f"{name}/home/new")
    assert list(fs.walk(f"/{name}/home")) == [(f"{name}/home", ["d"], ["a"]), (f"{name}/home/d", [], ["b"])]
    fs.rm(f"{name}/home", recursive=True)
    assert box.keys() == ["other"]


def test_read_block_past_the_end_is_empty(fs, box, name):
    box.write("k", b"a\nb\n")
    assert [fs.read_block(f"{name}/k", offset, 9) for offset in (2, 4, 50)] == [b"b\n", b"", b""]


def test_a_source_that_changes_during_a_move_is_kept(fs, box, name, monkeypatch):
    async def copy_then_overwrite(*arguments, **options):
        result = await real(*arguments, **options)
        box.write("k", b"newer")
        return result

    fill(box, "k")
    real = move.copy_one
    monkeypatch.setattr(move, "copy_one", copy_then_overwrite)
    with pytest.raises(BatchError, match="changed"):
        fs.mv(f"{name}/k", f"{name}/new")
    assert box.read("k") == b"newer"


def test_globs_and_deletes_take_few_requests(minio, box, name):
    with minio.blocking_client() as client:
        fs = fsspec.filesystem("sts", client=client)
        fs.pipe(files := {f"{name}/logs/a-{number}": b"" for number in range(60)})
        fill(box, "logs/z-001", "logs/.hidden")
        before = client.stats().requests
        fs.rm(list(files))
        assert client.stats().requests - before == 2
        assert fs.glob(f"{name}/logs/.*") == [f"{name}/logs/.hidden"]
    # This identity may list nothing but the pattern's prefix.
    listing = {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{name}"]}
    listing["Condition"] = {"StringEquals": {"s3:prefix": ["logs/z-00"]}}
    with minio.blocking_client() as client:
        fs = fsspec.filesystem("sts", client=client.with_policy({"Version": "2012-10-17", "Statement": [listing]}))
        assert fs.glob(f"{name}/logs/z-00*") == [f"{name}/logs/z-001"]

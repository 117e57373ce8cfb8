"""The package as a Windows user meets it. Run it by hand, on Windows or Wine, as docs/running/stores.md says.

It needs no sandbox of its own: the AWS_* variables name a store in which it may make buckets.
"""

import io
import json
import os
import socket
import stat
import subprocess
import sys
import threading
import uuid

import fsspec
import pytest

from sts_sdk import BatchError, Client, InvalidArgument, blocking

BYTES = b"a\r\nb\n\x1a\0\xff"  # what text mode would change, or stop at
LARGE = os.urandom(1 << 20) * 20 + BYTES
TREE = {"top.bin": BYTES, "empty": b"", "日本語/é ü.txt": b"text\n", "a/b/c/large": LARGE}
COMMAND = [sys.executable, "-c", "from sts_sdk._cli import main; main()"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STS_SDK_SYNC_CACHE", str(tmp_path / "records"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with blocking.Client.from_env() as client:
        yield client.create_bucket(f"tour-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def tree(tmp_path):
    for name, data in TREE.items():
        (file := tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return tmp_path / "tree"


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def objects_in(bucket, prefix):
    return {item.key.removeprefix(prefix): bucket.get(item.key).data for item in bucket.list(prefix)}


def sts_sdk(*arguments, code=0, stdin=b""):
    ended = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True)
    assert ended.returncode == code, ended.stderr
    return ended


async def test_the_async_client(bucket, tree, tmp_path):
    async with Client.from_env() as client:
        box = client.bucket(bucket.name)
        for data in (BYTES, LARGE):
            for source in (data, bytearray(data), io.BytesIO(data), iter([data])):
                await box.put("k", source)
                assert (await box.get("k")).data == data
        await box.upload_file("file", tree / "a/b/c/large")
        for _ in ("new", "replacing"):
            await box.download_file("file", tmp_path / "new" / "file", verify=True)
        assert files_in(tmp_path / "new") == {"file": LARGE}


def test_file_objects(bucket):
    with bucket.open("k", "wb") as file:
        file.write(LARGE)
    with bucket.open("k", "rb") as file:
        file.seek(-len(BYTES), os.SEEK_END)
        assert file.read() == BYTES
    with bucket.open("text", "w") as file:
        file.write("日本語\n")
    with bucket.open("text", "r") as file:
        assert file.read() == "日本語\n"


def test_sync(bucket, tree, tmp_path):
    assert sorted(bucket.sync_up("s", tree).copied) == sorted(TREE)
    assert objects_in(bucket, "s/") == TREE
    (tree / "top.bin").write_bytes(BYTES[::-1])
    (tree / "empty").unlink()
    result = bucket.sync_up("s", f"{tree}\\", delete=True, exclude=["a\\b"])
    assert (list(result.copied), list(result.deleted)) == (["top.bin"], ["empty"])
    bucket.sync_down("s", down := tmp_path / "down")
    (down / "extra").write_bytes(b"")
    result = bucket.sync_down("s", str(down).upper(), delete=True)
    assert (list(result.copied), list(result.deleted)) == ([], ["extra"])
    assert files_in(down) == files_in(tree)


def test_sync_keeps_a_file_whose_name_differs_in_case(bucket, tmp_path):
    bucket.put("s/dir/name", b"stored")
    (folder := tmp_path / "down" / "DIR").mkdir(parents=True)
    (folder / "NAME").write_bytes(b"old")
    bucket.sync_down("s", folder.parent, delete=True)
    assert list(files_in(folder.parent).values()) == [b"stored"]


def test_many_files_into_new_folders(bucket, tmp_path):
    wanted = {f"{number // 6}/deep/{number}": b"%d" % number for number in range(300)}
    for name, data in wanted.items():
        bucket.put(name, data)
    bucket.download_folder("", tmp_path / "down")
    assert files_in(tmp_path / "down") == wanted


@pytest.mark.parametrize("odd", ["NUL", "con.txt", "name:stream", "name.", "name ", "a\\b", "a?", "NAME"])
def test_a_key_that_windows_cannot_keep_is_refused(bucket, tmp_path, odd):
    bucket.put("s/name", b"plain")
    bucket.put(f"s/{odd}", b"odd")
    with pytest.raises(BatchError):
        bucket.download_folder("s", tmp_path / "down")
    with pytest.raises(InvalidArgument):
        fsspec.filesystem("sts").get(f"{bucket.name}/s", str(tmp_path / "got"), recursive=True)


def test_a_folder_or_device_is_no_file_to_download_to(bucket):
    bucket.put("k", BYTES)
    for path in ("new/", "new\\", "NUL"):
        with pytest.raises(InvalidArgument, match="folder or a device"):
            bucket.download_file("k", path)


def test_a_file_that_is_open_or_read_only(bucket, tmp_path):
    bucket.put("k", b"new")
    (file := tmp_path / "down" / "file").parent.mkdir()
    file.write_bytes(b"old")
    with file.open(), pytest.raises(PermissionError):
        bucket.download_file("k", file)
    assert files_in(file.parent) == {"file": b"old"}
    threading.Timer(0.3, file.open().close).start()  # as a virus scanner holds it
    bucket.download_file("k", file)
    file.chmod(stat.S_IREAD)
    with file.open(), pytest.raises(PermissionError):
        bucket.download_file("k", file)
    assert files_in(file.parent) == {"file": b"new"}


def test_fsspec(bucket, tree, tmp_path):
    fs, url = fsspec.filesystem("sts"), f"sts://{bucket.name}"
    fs.put(str(tree), f"{url}/put", recursive=True)
    fs.mv(f"{url}/put", f"{url}/moved", recursive=True)
    assert objects_in(bucket, "moved/") == TREE
    fs.get(f"{url}/moved", str(tmp_path / "got"), recursive=True)
    assert files_in(tmp_path / "got") == TREE
    with fsspec.open(f"{url}/k.gz", "wb", compression="gzip") as file:
        file.write(BYTES)
    with fsspec.open(f"{url}/k.gz", "rb", compression="gzip") as file:
        assert file.read() == BYTES


def test_the_command_line_moves_and_pipes(bucket, tree, tmp_path):
    url = f"s3://{bucket.name}"
    sts_sdk("mv", tree, f"{url}/moved/")
    assert (objects_in(bucket, "moved/"), files_in(tree)) == (TREE, {})
    sts_sdk("mv", f"{url}/moved/", "back\\")
    assert (objects_in(bucket, "moved/"), files_in(tmp_path / "back")) == ({}, TREE)
    sts_sdk("cp", "-", f"{url}/k", stdin=BYTES)
    assert sts_sdk("cat", f"{url}/k").stdout == BYTES
    sts_sdk("cp", f"{url}/k", "NUL")
    assert b"\r" not in sts_sdk("credentials", "--format", "shell").stdout  # Git Bash would keep it in each value


def test_a_japanese_key_goes_into_a_pipe(bucket):
    bucket.put("日本語", b"")
    assert "日本語".encode() in sts_sdk("ls", f"s3://{bucket.name}").stdout


@pytest.mark.parametrize("flags", [[], ["--refresh"]])
def test_exec_keeps_arguments_and_the_exit_code(bucket, tmp_path, flags):
    arguments = ["two words", 'a "quote"', "", "*", "end\\"]
    job = "import json, sys, sts_sdk.blocking as b; b.Client.from_env().credentials(); print(json.dumps(sys.argv[1:]))"
    ended = sts_sdk("exec", *flags, "--", sys.executable, "-c", f"{job}; sys.exit(7)", *arguments, code=7)
    assert json.loads(ended.stdout) == arguments
    sts_sdk("exec", *flags, "--", sys.executable, "-c", "import os; os._exit(-1073741819)", code=0xC0000005)


def test_exec_finds_a_batch_file(bucket, tmp_path):
    (tmp_path / "job.cmd").write_text("@echo %1\n@exit /b 7\n")  # as npm and yarn are
    assert sts_sdk("exec", "--", "job", "two words", code=7).stdout.strip() == b'"two words"'
    assert b"batch file" in sts_sdk("exec", "--", "job", "a&echo.b", code=127).stderr


def test_a_program_gives_the_token_or_the_keys(bucket, tmp_path, monkeypatch):
    token_file = os.environ["AWS_WEB_IDENTITY_TOKEN_FILE"]
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE")
    printer = [sys.executable, "-c", "import sys; print(open(sys.argv[1]).read())", token_file]
    (keys := tmp_path / "my keys.json").write_bytes(
        sts_sdk("credentials", "--token-command", subprocess.list2cmdline(printer)).stdout
    )
    line = subprocess.list2cmdline([*printer[:-1], str(keys)])
    (tmp_path / "aws").write_text(f"[profile lab]\ncredential_process = {line}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    with blocking.Client.from_env(profile="lab") as client:
        assert client.credentials().access_key == json.loads(keys.read_text())["AccessKeyId"]


def test_ctrl_c_ends_a_blocking_call():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        script = f"""
import signal, threading, time
from sts_sdk import Credentials, blocking
client = blocking.Client("http://127.0.0.1:{silent.getsockname()[1]}", Credentials("a", "b"), timeout=60)
threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()  # Windows too handles Ctrl-C on another thread
try:
    client.bucket("box").get("k")
except KeyboardInterrupt:
    print("ended")
"""
        assert b"ended" in subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=15).stdout

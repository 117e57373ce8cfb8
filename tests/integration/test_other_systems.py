"""What Windows and macOS do differently, played on any system. tests/windows/tour.py meets the real thing."""

import _thread
import asyncio
import io
import ntpath
import os
import shutil
import socket
import ssl
import sys
import threading
from types import SimpleNamespace

import certifi
import fsspec
import pytest
import trustme

from sts_sdk import InvalidArgument, RedisCache, TransportError, blocking
from sts_sdk._base import files
from sts_sdk._cli import execute
from sts_sdk._transfer.download import partial_file
from sts_sdk._transfer.folders import local_tree
from tests.support import scripted
from tests.support.scripted import KEYS, Scripted


@pytest.fixture
def bucket(minio, box):
    with minio.blocking_client() as client:
        yield client.bucket(box.bucket)


@pytest.mark.parametrize(("is_terminal", "shown"), [(False, "日本語"), (True, r"\u65e5\u672c\u8a9e")])
def test_a_listing_survives_a_code_page(sts_sdk, signed_in, box, monkeypatch, is_terminal, shown):
    box.write("日本語")
    written = io.BytesIO()
    written.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252", newline="\r\n"))
    sts_sdk("ls", f"s3://{box.bucket}")
    assert written.getvalue().decode().endswith(shown + ("\r\n" if is_terminal else "\n"))


def test_ctrl_c_that_wakes_no_thread_ends_a_blocking_call():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        seen = []

        def press_ctrl_c():
            with silent.accept()[0] as connection:
                connection.settimeout(10)
                connection.recv(1 << 16)
                _thread.interrupt_main()  # as on Windows, it only leaves a note for the main thread
                seen.append(connection.recv(1))

        (thread := threading.Thread(target=press_ctrl_c)).start()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with blocking.Client(url, KEYS, max_attempts=1) as client, pytest.raises(KeyboardInterrupt):
            client.bucket("box").get("k")
        thread.join()
    assert seen == [b""]  # we hung up before the server did


@pytest.mark.parametrize(("root", "long_root"), [(r"C:\down", r"\\?\C:\down"), (r"\\nas\down", r"\\?\UNC\nas\down")])
def test_the_long_form_of_a_path_is_inside_its_folder(root, long_root, monkeypatch):
    path = SimpleNamespace(sep="\\", join=ntpath.join, realpath=lambda path: path.replace(root, long_root))
    monkeypatch.setattr(local_tree, "os", SimpleNamespace(path=path))
    assert local_tree.place(root, "", "new/file") == rf"{long_root}\new\file"
    path.realpath = lambda path: rf"{long_root}-other\file"
    with pytest.raises(InvalidArgument, match="inside"):
        local_tree.place(root, "", "link/file")


def test_either_slash_ends_a_folder(monkeypatch):
    monkeypatch.setattr(partial_file, "os", SimpleNamespace(sep="\\", fspath=os.fspath, path=ntpath))
    for path in ("new/", "new\\"):
        with pytest.raises(InvalidArgument, match="is a folder"):
            partial_file.real_path(path)


def test_a_download_waits_a_little_for_a_file_in_use(bucket, tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 5, os.replace

    def refusing(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setattr(os, "replace", refusing)
    bucket.put("k", b"new")
    with pytest.raises(PermissionError):
        bucket.download_file("k", tmp_path / "file")
    bucket.download_file("k", tmp_path / "file")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


def test_fsspec_saves_no_two_keys_as_one_file(minio, box, tmp_path, monkeypatch):
    for key in ("A/file", "a/file", "b/name:stream"):
        box.write(key)
    (tmp_path / "a").mkdir()
    (tmp_path / "A").symlink_to("a")  # as on a disk that ignores case
    with minio.blocking_client() as client:
        fs = fsspec.filesystem("sts", client=client)
        with pytest.raises(InvalidArgument, match="same file"):
            fs.get(f"{box.bucket}/", str(tmp_path), recursive=True)
        monkeypatch.setattr(local_tree, "os", SimpleNamespace(path=ntpath))
        with pytest.raises(InvalidArgument, match="Windows"):
            fs.get(f"{box.bucket}/b", str(tmp_path), recursive=True)


@pytest.fixture
async def public_server(tmp_path, monkeypatch):
    """A server whose CA only certifi knows, for a Python with no CAs of its own."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "certifi.pem")
    (tmp_path / "certs").mkdir()
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "certifi.pem"))
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)
    paths = ssl.get_default_verify_paths()._replace(cafile=None, capath=str(tmp_path / "certs"))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(scripted, "tls_contexts", lambda: (context, None))
    async with Scripted(tls=True) as server:
        yield server


async def test_a_python_with_no_cas_uses_those_of_certifi(public_server):
    assert (await public_server.bucket().get("k")).data == b"data"


async def test_so_does_redis(public_server):
    pool = RedisCache(f"rediss://127.0.0.1:{public_server.port}", secret="s" * 32)._new_client().connection_pool
    context = pool.make_connection().ssl_context.get()
    _, writer = await asyncio.open_connection("127.0.0.1", public_server.port, ssl=context)
    writer.close()


@pytest.mark.parametrize("choice", ["variable", "folder", "system"])
async def test_certifi_never_widens_a_choice_of_cas(public_server, tmp_path, monkeypatch, choice):
    other = trustme.CA().cert_pem.bytes().decode()
    if choice == "variable":
        monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    elif choice == "folder":
        (tmp_path / "certs" / "01234567.0").write_text(other)
    else:
        monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda to, _: to.load_verify_locations(cadata=other))
    with pytest.raises(TransportError, match="trust store is empty: check SSL_CERT_FILE"):
        await public_server.bucket().get("k")


@pytest.fixture
def on_windows(signed_in, monkeypatch):
    monkeypatch.setattr(execute, "_IS_WINDOWS", True)
    monkeypatch.setattr(os, "execvpe", lambda *_: sys.exit(0))  # as Windows' does, whatever the command's code


@pytest.mark.usefixtures("on_windows")
def test_exec_keeps_arguments_and_the_exit_code(sts_sdk, monkeypatch):
    job = ["sh", "-c", 'echo "$#:$1:${AWS_SESSION_TOKEN:+signed in}"; exit 7', "sh", "two words"]
    assert sts_sdk("exec", "--", *job, code=7).out == "1:two words:signed in\n"
    monkeypatch.setattr(execute, "_run", lambda *_: 0xC000013A)  # ended by Ctrl-C. Python exits with a signed number
    sts_sdk("exec", "job", code=-1073741510)


@pytest.mark.usefixtures("on_windows")
def test_exec_gives_a_batch_file_no_code(sts_sdk, tmp_path, monkeypatch):
    (script := tmp_path / "npm.CMD").write_text('#!/bin/sh\necho "$1"')
    script.chmod(0o700)
    monkeypatch.setattr(shutil, "which", {"npm": str(script)}.get)
    assert sts_sdk("exec", "npm", "two words").out == "two words\n"
    for argument in ("a&b", "%PATH%", 'a"b'):
        assert "batch file" in sts_sdk("exec", "npm", argument, code=127).err

"""Local folders for the tests of sync and move."""

import os

import pytest


@pytest.fixture(autouse=True)
def records(tmp_path_factory, monkeypatch):
    """The folder of this test's sync records."""
    monkeypatch.setenv("STS_SDK_SYNC_CACHE", str(folder := tmp_path_factory.mktemp("records")))
    return folder


def make(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def edit_unseen(file, data=None):
    """The same size, and the same time."""
    before = file.stat()
    file.write_bytes(data or b"\xff" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

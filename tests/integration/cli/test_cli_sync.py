"""`sts-sdk sync`, and what a folder's upload says about the files that it leaves out."""

import os
from pathlib import Path

import pytest

from tests.support.folders import records  # noqa: F401

pytestmark = pytest.mark.usefixtures("signed_in")


def test_sync_both_ways(sts_sdk, box):
    url = f"s3://{box.bucket}/site"
    Path("up/sub").mkdir(parents=True)
    for name in ("sub/a", "b.tmp", "c.log"):
        Path("up", name).write_text(name)
    for key in (stored := ["site-old/k", "site/kept.tmp", "site/stale"]):
        box.write(key)
    up = ["sync", "up", url, "--delete", "--exclude", "*.tmp", "--exclude", "*.log"]
    assert (sts_sdk(*up, "--dry-run").out, box.keys()) == ("would copy sub/a\nwould delete stale\n", stored)
    assert sts_sdk(*up).err == "1 copied, 1 deleted, 0 unchanged\n"
    assert box.keys() == ["site-old/k", "site/kept.tmp", "site/sub/a"]
    assert sts_sdk(*up).err == "0 copied, 0 deleted, 1 unchanged\n"
    assert sts_sdk("sync", url, "down").err == "2 copied, 0 deleted, 0 unchanged\n"
    assert Path("down/sub/a").read_text() == "sub/a"
    for source, target, code in [("missing", url, 1), (url, f"{url}2", 2), ("up", "down", 2), (url, "-", 2)]:
        sts_sdk("sync", source, target, "--delete", code=code)
    assert len(box.keys()) == 3


@pytest.mark.parametrize("command", ["cp", "sync", "mv"])
def test_symlinks_and_names_that_are_not_utf8_are_reported(sts_sdk, box, command):
    os.mkdir("up")
    Path("up/good").write_text("x")
    Path(os.fsdecode(b"up/caf\xe9")).write_text("x")
    os.symlink("good", "up/link\x1b")
    lines = sts_sdk(command, "up", f"s3://{box.bucket}", code=1).err.splitlines()
    assert any("skipped" in line and r"link\x1b" in line for line in lines), lines
    assert any("failed" in line and r"caf\udce9" in line for line in lines), lines
    assert (box.keys(), len(os.listdir("up"))) == (["good"], 3)

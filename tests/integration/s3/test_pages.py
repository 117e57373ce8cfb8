"""`page` and `usage`."""

import os
import re

import pytest

from sts_sdk import InvalidArgument, Policy, Usage
from sts_sdk._s3.read.browsing import _cursor

everywhere = pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph", "rclone"], indirect=True)
# A store that walks folders gets to `a/…` before `a-b`, and rclone goes by the time of writing.
NAMES = ["é 猫+%41", "z", "b/c/d", "b/.e", "a0", "a1", "a/2", "a/1", "a.b/c", "a-b", "a b", "a ", "B"]
OUTSIDE = ["p2/k", "o/k", "q/k"]


async def walk(bucket, prefix, size, **options):
    keys, cursor = [], None
    while True:
        page = await bucket.page(prefix, size=size, cursor=cursor, **options)
        keys += [item.key for item in page.items]
        if (cursor := page.cursor) is None:
            assert page.items or not keys
            return keys
        assert len(page.items) == size and re.fullmatch(r"[\w-]+", cursor, re.ASCII)


@pytest.fixture
def filled(bucket, witness):
    for key in [f"p/{name}" for name in NAMES] + OUTSIDE:
        witness.write(key, b"abc")
    return bucket


@everywhere
async def test_every_entry_comes_once_and_in_order(filled):
    keys = sorted(f"p/{name}" for name in NAMES)
    level = sorted({re.match("p/[^/]*/?", key)[0] for key in keys})
    for size in (1, 3, len(level), len(keys), 1000):
        assert await walk(filled, "p/", size) == keys
        assert await walk(filled, "p/", size, delimiter="/") == level
    assert await walk(filled, "p/a", 2) == [key for key in keys if key.startswith("p/a")]
    assert await walk(filled, "", 1, delimiter="/") == ["o/", "p/", "p2/", "q/"]
    assert await walk(filled, "p/a", 2, delimiter=".") == [
        "p/a ",
        "p/a b",
        "p/a-b",
        "p/a.",
        "p/a/1",
        "p/a/2",
        "p/a0",
        "p/a1",
    ]
    assert await walk(filled, "none/", 2) == []
    assert await filled.usage("p/") == Usage(3 * len(keys), len(keys))
    assert await filled.usage("none/") == Usage(0, 0)

    first = await filled.page("p/", size=3)
    await filled.delete_many(first.items)
    assert [item.key for item in (await filled.page("p/", cursor=first.cursor)).items] == keys[3:]


@everywhere
async def test_a_forged_cursor_stays_in_the_prefix(filled):
    keys = sorted(f"p/{name}" for name in NAMES)
    for name in ("", "../o/", "a/../../q", "..", "/", "a//", "a\0", "\\..\\o", "a/. ", "\U0010ffff", "a" * 1022):
        page = await filled.page("p/", cursor=_cursor(name, ascii((filled.name, "p/", "")).encode()))
        assert [item.key for item in page.items] == [key for key in keys if key > f"p/{name}"], name


@pytest.mark.parametrize("setup", ["minio"], indirect=True)
async def test_a_damaged_or_foreign_cursor_is_refused(client, filled):
    cursor = (await filled.page("p/", size=1)).cursor
    for bad in (cursor[:-1], f"{cursor}A", f"2{cursor[1:]}", "p/a", "null", "1é", "1" + "A" * 9999, 0, b"1"):
        with pytest.raises(InvalidArgument, match="cursor"):
            await filled.page("p/", cursor=bad)
    for bucket, prefix, delimiter in ((filled, "q/", None), (filled, "p/", "/"), (client.bucket("other"), "p/", None)):
        with pytest.raises(InvalidArgument, match="cursor"):
            await bucket.page(prefix, cursor=cursor, delimiter=delimiter)
    assert await filled.page("p/", cursor="") == await filled.page("p/")


@pytest.mark.parametrize("setup", ["ceph"], indirect=True)
async def test_a_page_can_end_at_a_key_that_other_stores_would_rewrite(bucket, witness):
    for key in (keys := ["p/a//b", "p/a\\..\\b", "p/b"]):
        witness.write(key)
    assert await walk(bucket, "p/", 1) == keys


@pytest.mark.parametrize("setup", ["rclone"], indirect=True)
async def test_the_smallest_key_may_be_on_the_stores_last_page(sandbox, bucket):
    (folder := sandbox.folder / bucket.name / "p").mkdir()
    for age, name in enumerate(names := [f"{number:04}" for number in range(1003)]):
        (folder / name).write_bytes(b"ab")
        os.utime(folder / name, (0, 1e9 - age))
    assert await walk(bucket, "p/", 600) == [f"p/{name}" for name in names]
    assert await bucket.usage("p/") == Usage(2006, 1003)


@pytest.mark.parametrize("setup", ["rclone"], indirect=True)
async def test_a_level_that_the_store_cannot_page_through(sandbox, bucket):
    """After a page that ends in a file, rclone starts again at its first folder."""
    for key in (keys := [f"{number:04}{end}" for number in range(1001) for end in ("/k", "x")]):
        (path := sandbox.folder / bucket.name / key).parent.mkdir(exist_ok=True)
        path.touch()
    assert [item.key for item in (await bucket.page(delimiter="/")).items] == [key.rstrip("k") for key in keys[:50]]


async def test_a_user_measures_and_pages_their_home(client, bucket, witness):
    await bucket.set_versioning(True)
    for key, data in (("p/", b""), ("p/a/k", b"old"), ("p/a/k", b"newer"), ("p/gone", b"1234567"), ("p2/k", b"x")):
        await bucket.put(key, data)
    await bucket.delete("p/gone")
    mine = client.with_policy(Policy.for_prefix(bucket.name, "p/", "read")).bucket(bucket.name)
    assert await walk(mine, "p/", 1) == ["p/", "p/a/k"]
    assert await mine.usage("p/") == Usage(5, 2)
    assert await mine.usage("p/", versions=True) == Usage(15, 4)


def test_blocking(minio, box):
    box.write("a", b"12"), box.write("b")
    with minio.blocking_client() as client:
        bucket = client.bucket(box.bucket)
        assert bucket.page(cursor=bucket.page(size=1).cursor).items[0].key == "b"
        assert bucket.usage() == Usage(3, 2)

"""`blocking.Bucket.open`, and `read` on streams."""

import gc
import gzip
import io
import random
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest

from sts_sdk import AccessDenied, IntegrityError, InvalidArgument, NotFound, Policy, PreconditionFailed, blocking
from sts_sdk._s3.read.version_reader import Reader

MIB = 1 << 20
DATA = random.Random(0).randbytes(10 * MIB)
on_minio = pytest.mark.parametrize("setup", ["minio"], indirect=True)


@pytest.fixture
def box(bucket):
    return blocking.Bucket(bucket)


@pytest.fixture
def ranges(monkeypatch):
    """The length of each range that is asked for after the first."""
    seen, other_range = [], Reader.other_range
    monkeypatch.setattr(Reader, "other_range", lambda *given: seen.append(given[2] - given[1]) or other_range(*given))
    return seen


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.proxied
def test_seeks_and_reads_match_a_local_file(box, witness):
    dice = random.Random(1)
    for data in (b"", b"short", DATA[: 3 * MIB]):
        witness.write("k", data)
        with box.open("k") as file:
            local = io.BytesIO(data)
            for _ in range(30):
                if dice.random() < 0.5:
                    place = dice.choice([(dice.randint(0, len(data) + 9),), (-dice.randint(0, len(data)), 2), (5, 1)])
                    assert file.seek(*place) == local.seek(*place)
                size = dice.choice([0, 1, 1000, 200_000, MIB, -1])
                assert file.read(size) == local.read(size)
                assert file.tell() == local.tell()


@pytest.mark.proxied
def test_a_changed_object_raises_and_never_mixes(box, witness):
    witness.write("k", DATA[:MIB])
    with box.open("k") as file:
        assert file.read(10) == DATA[:10]
        witness.write("k", bytes(MIB))
        for _ in range(2):
            with pytest.raises(IntegrityError, match="changed"):
                file.read()


@on_minio
@pytest.mark.slow
def test_read_ahead_follows_the_reader(box, witness, client, ranges):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for number in range(40):
            members.writestr(str(number), DATA[number : number + MIB // 2])
    witness.write("zip", archive.getvalue())
    with box.open("zip") as file:
        assert zipfile.ZipFile(file).read("20") == DATA[20 : 20 + MIB // 2]
    assert sum(ranges) < 3 * MIB
    ranges.clear()
    with box.open("zip") as file:
        while file.tell() < 6 * MIB:
            file.read(10_000)
        assert (ranges[0], max(ranges) >= MIB, sum(ranges) > 12 * MIB) == (128 << 10, True, True)
    eventually(lambda: client.stats().connections_in_use == 0)


@on_minio
@pytest.mark.slow
def test_writing_and_text(box, witness):
    with box.open("big", "wb", content_type="video/mp4") as file:
        shutil.copyfileobj(io.BytesIO(DATA), file, 100_000)
        file.flush()
        assert (file.tell(), witness.keys()) == (len(DATA), [])
    assert (witness.read("big") == DATA, witness.head_object(Key="big")["ContentType"]) == (True, "video/mp4")
    with box.open("text", "w", newline="\r\n") as file:
        print("é", "ü", sep="\n", file=file)
    box.open("empty", "wb").close()
    with box.open("zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", "b")
    assert (witness.read("text"), witness.read("empty")) == ("é\r\nü\r\n".encode(), b"")
    assert (list(box.open("text", "r")), zipfile.ZipFile(box.open("zip")).read("a")) == (["é\n", "ü\n"], b"b")
    with pytest.raises(PreconditionFailed):
        box.open("text", "x").close()
    with pytest.raises(NotFound):
        box.open("missing")
    for mode, options in [("a", {}), ("r+b", {}), ("rb", {"encoding": "utf-8"}), ("wb", {"content_type": "\n"})]:
        with pytest.raises(InvalidArgument):
            box.open("text", mode, **options)


@on_minio
@pytest.mark.filterwarnings("ignore:a file was collected")
@pytest.mark.parametrize("kind", ["wb", "w", "wrapped"])
@pytest.mark.parametrize("ending", ["exception", "collection", "cycle"])
@pytest.mark.slow
def test_an_unclean_end_stores_nothing(box, witness, kind, ending):
    witness.write("k", b"old")
    file = box.open("k", "w" if kind == "w" else "wb")
    outer = io.TextIOWrapper(file) if kind == "wrapped" else file
    outer.write(bytes(12 * MIB) if kind == "wb" else "x" * 12 * MIB)
    eventually(witness.uploads)
    if ending == "exception":
        with pytest.raises(KeyError), file:
            raise KeyError
        assert witness.uploads() == []
    elif ending == "cycle":
        outer.itself = outer
    del file, outer
    gc.collect()
    eventually(lambda: not witness.uploads())
    assert witness.read("k") == b"old"


@on_minio
def test_a_key_is_not_taken_for_a_local_path(box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "backup").touch()
    with box.open("backup", "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.add("backup")
    with tarfile.open(fileobj=box.open("backup")) as archive:
        assert archive.getnames() == ["backup"]


@on_minio
def test_a_failed_write_also_fails_the_close(client, name, box):
    file = blocking.Bucket(client.with_policy(Policy.for_bucket(name, "read")).bucket(name)).open("k", "wb")
    with pytest.raises(AccessDenied):
        for _ in range(100):
            file.write(bytes(MIB))
    with pytest.raises(AccessDenied):
        file.close()


@on_minio
@pytest.mark.slow
def test_a_script_that_ends_with_an_open_file_leaves_nothing(sandbox, box, witness):
    program = f"file = Client.from_env().bucket({box.name!r}).open('k', 'wb'); file.write(bytes(30 << 20))"
    command = [sys.executable, "-c", f"from sts_sdk.blocking import Client; {program}"]
    done = subprocess.run(command, env=sandbox.environ("alice"), capture_output=True)
    assert (done.returncode, witness.keys(), witness.uploads()) == (0, [], [])
    assert done.stderr.count(b"\n") == 1
    assert b"still open at exit, so nothing was stored as 'k'" in done.stderr


@on_minio
@pytest.mark.slow
async def test_streams_can_be_read(bucket, box, witness):
    witness.write("k", DATA)
    async with bucket.stream("k") as body:
        pieces = [await body.read(0), await body.read(3), await anext(body), await body.read(MIB), await body.read()]
        assert ([len(pieces[index]) for index in (0, 1, 3)], await body.read(1)) == ([0, 3, MIB], b"")
    assert (b"".join(pieces) == DATA, set(map(type, pieces))) == (True, {bytes})
    with box.stream("k") as body:
        shutil.copyfileobj(body, copy := io.BytesIO())
    assert copy.getvalue() == DATA
    witness.write("lines", b"a\nb\nc")
    witness.write("packed", gzip.compress(b"a\nb"))
    with box.stream("lines") as lines, box.stream("packed") as packed:
        assert (lines.readline(), lines.readlines(1), lines.readlines()) == (b"a\n", [b"b\n"], [b"c"])
        assert list(gzip.open(packed, "rt")) == ["a\n", "b"]  # noqa: SIM115

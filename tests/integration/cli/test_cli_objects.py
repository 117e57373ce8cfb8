"""The commands on objects, and what they say about the usual mistakes."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from sts_sdk import BucketInfo, blocking
from sts_sdk._cli import output
from sts_sdk._transfer.folders import move, transfer

pytestmark = pytest.mark.usefixtures("signed_in")


@pytest.fixture
def url(box):
    return f"s3://{box.bucket}"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def allow(box, **resources):
    statements = [{"Effect": "Allow", "Action": "s3:ListBucket", "Resource": f"arn:aws:s3:::{box.bucket}"}]
    for action, keys in resources.items():
        statements += [{"Effect": "Allow", "Action": f"s3:{action}", "Resource": f"arn:aws:s3:::{box.bucket}/{keys}"}]
    write({"policy": json.dumps({"Statement": statements})})
    return "--policy-file", "policy"


def test_describing(sts_sdk, minio, box, url, monkeypatch):
    etag = box.write("a/one", b"one", ContentType="text/plain", Metadata={"by": "me"})["ETag"].strip('"')
    box.write("a/sub/two", b"two!")
    box.write("ab")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert sts_sdk("cat", f"{url}/a/one", f"{url}/a/sub/two", "--endpoint-url", minio.endpoint).out == "onetwo!"
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    assert {"size: 3", f"etag: {etag}", "metadata.by: me"} < set(sts_sdk("stat", f"{url}/a/one").out.splitlines())
    assert json.loads(sts_sdk("stat", "--json", f"{url}/a/one").out)["content_type"] == "text/plain"
    assert sts_sdk("du", f"{url}/a").out == "7 bytes in 2 objects\n"
    assert json.loads(sts_sdk("du", "--json", f"{url}/ab").out) == {"size": 1, "objects": 1}
    listed = map(json.loads, sts_sdk("ls", "--json", f"{url}/a/").out.splitlines())
    assert {(item["key"], item["size"], item["is_folder"]) for item in listed} == {
        ("a/one", 3, False),
        ("a/sub/", 0, True),
    }
    assert box.bucket in [json.loads(line)["name"] for line in sts_sdk("ls", "--json").out.splitlines()]
    assert "not empty" in sts_sdk("rb", url, code=1).err
    sts_sdk("rm", "-r", url)
    sts_sdk("rb", url)
    assert box.bucket not in [bucket["Name"] for bucket in box.s3.list_buckets()["Buckets"]]


def test_an_argument_that_matches_nothing_gets_a_message(sts_sdk, box, url):
    box.write("site/index.html")
    for line, code, cause in [
        ("rm URL/site", 1, "--recursive"),
        ("rm URL/site/*", 1, "wildcards"),
        ("rm -r URL/site/*", 1, "wildcards"),
        ("rm -r URL/site/index.html", 1, "is an object"),
        ("rm URL/gone", 0, "nothing was deleted"),
        ("ls URL/site/*.html", 0, "wildcards"),
        ("cp URL/site out", 1, "--recursive"),
        ("mv URL/site/* URL/new/", 1, "wildcards"),
        ("cat URL/site", 1, "it is a folder"),
        ("du URL/gone", 1, "gone"),
    ]:
        assert cause in sts_sdk(*line.replace("URL", url).split(), code=code).err, line
    assert box.keys() == ["site/index.html"]


def test_rm_needs_no_right_to_read(sts_sdk, box, url):
    box.write("a*")
    assert sts_sdk("rm", f"{url}/a*", *allow(box, DeleteObject="*")).err == ""
    assert box.keys() == []


def test_mv_in_every_direction(sts_sdk, box, url):
    write({"up/a": "a", "up/sub/b": "b", "single": "s"})
    os.symlink("a", "up/link")
    sts_sdk("mv", "up", f"{url}/one")
    sts_sdk("mv", "single", f"{url}/")
    sts_sdk("mv", f"{url}/single", f"{url}/one/")
    sts_sdk("mv", "-r", f"{url}/one", f"{url}/two")
    assert box.keys() == ["two/a", "two/single", "two/sub/b"]
    sts_sdk("mv", f"{url}/two/single", "back")
    sts_sdk("mv", f"{url}/two/", "down")
    files = {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}
    assert (files, box.keys(), os.path.islink("up/link")) == ({"back": "s", "down/a": "a", "down/sub/b": "b"}, [], True)


def test_mv_never_loses_the_only_copy(sts_sdk, box, url):
    for key in (keys := ["d/a/k", "d/b/k"]):
        box.write(key, key.encode())
    write({"file": "x", "down/a/k": ""})
    for target in (f"{url}/d/a/k", f"{url}/d/a/", "-", os.devnull):
        sts_sdk("mv", f"{url}/d/a/k", target, code=2)
    sts_sdk("mv", "-r", f"{url}/d", f"{url}/d/", code=2)
    sts_sdk("mv", "file", f"{url}-missing/", code=1)
    os.symlink("a", "down/b")
    assert "the same file" in sts_sdk("mv", f"{url}/d/", "down", code=1).err
    narrow = allow(box, GetObject="*", DeleteObject="*", PutObject="e/a/*")
    assert "failed 'd/b/k'" in sts_sdk("mv", f"{url}/d/", f"{url}/e/", *narrow, code=1).err
    assert (box.keys(), Path("file").read_text()) == ([*keys, "e/a/k"], "x")


def test_mv_keeps_what_changed_after_its_copy(sts_sdk, box, url, monkeypatch):
    async def copy_and_edit(*arguments, for_each=move.for_each):
        await for_each(*arguments)
        write({"up/edited": "newer"})
        box.write("d/edited", os.urandom(4))

    monkeypatch.setattr(move, "for_each", copy_and_edit)
    write({"up/edited": "old", "up/same": "x"})
    assert "failed 'up/edited'" in sts_sdk("mv", "up", f"{url}/d", code=1).err
    assert "failed 'd/edited'" in sts_sdk("mv", f"{url}/d/", f"{url}/e/", code=1).err
    assert (os.listdir("up"), box.keys()) == (["edited"], ["d/edited", "e/edited", "e/same"])


def test_a_folder_is_copied_in_parallel(sts_sdk, box, url, monkeypatch):
    both_began = asyncio.Barrier(2)

    async def copy_together(*arguments, copy=transfer.copy, **options):
        await asyncio.wait_for(both_began.wait(), 20)
        return await copy(*arguments, **options)

    monkeypatch.setattr(transfer, "copy", copy_together)
    box.write("a/1"), box.write("a/2")
    sts_sdk("cp", "-r", f"{url}/a", f"{url}/b")
    assert box.keys() == ["a/1", "a/2", "b/1", "b/2"]


def test_the_name_of_a_bucket_sends_no_escape_code(sts_sdk, monkeypatch):
    monkeypatch.setattr(blocking.Client, "list_buckets", lambda _: [BucketInfo("a\x9b2J", None)])
    assert sts_sdk("ls").out == "s3://'a\\x9b2J'/\n"


def test_failures_are_named_up_to_a_limit(sts_sdk, box, url, monkeypatch):
    monkeypatch.setattr(output, "_MOST_FAILURES", 2)
    write({f"up/\x1b[2J{number}": "x" for number in range(3)})
    said = sts_sdk("cp", "up", url, *allow(box), code=1).err
    assert (said.count(r"failed '\x1b[2J"), "and 1 more" in said, "\x1b" in said) == (2, True, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('"JWT"\n', "in quotes"),
        ('{"id_token": "JWT"}', "is JSON"),
        ('{\n  "id_token": "JWT"\n}\n', "is JSON"),
        ("TOKEN=JWT\r\n", "NAME=value"),
        ("export ID_TOKEN='JWT'", "NAME=value"),
        ("null\n", "'no value'"),
        ("<html>Sign in</html>", "HTML"),
    ],
)
def test_a_badly_saved_token_is_explained(sts_sdk, minio, text, cause):
    write({"saved": text.replace("JWT", token := minio.token("a"))})
    for said in (
        sts_sdk("ls", "--token-file", "saved", code=1).err,
        sts_sdk("doctor", "--token-file", "saved", code=1).out,
    ):
        assert ("'saved'" in said, cause in said, token[-20:] in said) == (True, True, False), said


def test_cp_excludes_and_sets_cache_control_in_each_direction(sts_sdk, box, url):
    write({f"site/{name}": "x" for name in ("a.html", "b.css", "c.js", "logs/d.log", ".git/HEAD")})
    sts_sdk(
        "cp",
        "site",
        f"sts://{box.bucket}/up",
        "--exclude",
        "*.log",
        "--exclude",
        ".git",
        "--cache-control",
        "max-age=5",
    )
    sts_sdk("cp", "-r", f"{url}/up", f"{url}/copy", "--exclude", "*.js", "--cache-control", "no-store")
    sts_sdk("cp", f"{url}/copy/", "down", "--exclude", "/a.html")
    assert box.keys() == ["copy/a.html", "copy/b.css", "up/a.html", "up/b.css", "up/c.js"]
    assert os.listdir("down") == ["b.css"]
    found = [box.head_object(Key=key) for key in ("up/a.html", "copy/a.html")]
    assert [(one["CacheControl"], one["ContentType"]) for one in found] == [
        ("max-age=5", "text/html"),
        ("no-store", "text/html"),
    ]
    assert "leaves out all" in sts_sdk("cp", "site", url, "--exclude", "*", code=1).err
    assert "for folders" in sts_sdk("cp", "site/c.js", url, "--exclude", "*.js", code=2).err
    assert "--cache-control is for" in sts_sdk("cp", f"{url}/up/c.js", ".", "--cache-control", "x", code=2).err


def test_a_dry_run_of_rm_names_what_would_go(sts_sdk, box, url):
    for key in (keys := ["a/1", "a/b/2", "ab"]):
        box.write(key)
    assert sts_sdk("rm", "-r", "--dry-run", f"{url}/a").out == f"would delete {url}/a/1\nwould delete {url}/a/b/2\n"
    assert sts_sdk("rm", "--dry-run", f"{url}/ab").out == f"would delete {url}/ab\n"
    assert not sts_sdk("rm", "--dry-run", f"{url}/none").out
    assert box.keys() == keys

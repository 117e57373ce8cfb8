"""Right and wrong uses, which `test_types.py` gives to mypy. Nothing here runs.

A wrong use ignores the error that it must get: strict mypy reports an ignore that is not needed.
"""

import csv
import io
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, Unpack, assert_type

import sts_sdk
from sts_sdk import Client, ListedObject, ObjectInfo, Policy, UploadTicket, WebIdentity, WriteResult, blocking


def clients(options: sts_sdk.ClientOptions, token: sts_sdk.Token, policy: sts_sdk.PolicyLike) -> None:
    Client("h", WebIdentity(token, policy=policy), **options)
    blocking.Client(["a", "b"], dialect="ceph", timeout=timedelta(seconds=3))
    assert_type(Client.from_env(endpoint="h", identity=None, max_attempts=1), Client)
    assert_type(blocking.Client.from_env(**options).with_policy(policy), blocking.Client)
    assert_type(Client("h").dialect, sts_sdk.DialectName | None)

    Client("h", dialect="mino")  # type: ignore[arg-type]
    Client("h", max_conections=1)  # type: ignore[call-arg]
    Client.from_env(timeout="3")  # type: ignore[arg-type]
    blocking.Client("h", dialect="s3")  # type: ignore[arg-type]
    blocking.Client("h", max_conections=1)  # type: ignore[call-arg]
    blocking.Client()  # type: ignore[call-arg]
    Policy.for_bucket("b", "readwrite")  # type: ignore[arg-type]
    UploadTicket("b", "k", "id", 1, _part_size=1)  # type: ignore[call-arg]


async def async_calls(bucket: sts_sdk.Bucket, data: sts_sdk.Data, **options: Unpack[sts_sdk.WriteOptions]) -> None:
    assert_type(await bucket.put("k", data, **options), WriteResult)
    assert_type((await bucket.get("k", range=(0, 1))).data, bytes)
    assert_type(await bucket.download_file("k", Path("k"), progress=print), ObjectInfo)
    assert_type([item async for item in bucket.list()], list[ListedObject])
    async with bucket.stream("k") as body:
        assert_type(await body.read(), bytes)

    await bucket.put("k", "text")  # type: ignore[arg-type]
    await bucket.put("k", b"", checksum="sha1")  # type: ignore[arg-type]
    await bucket.get("k", if_absent=True)  # type: ignore[call-arg]
    await bucket.begin_upload("k", 1, if_match="etag")  # type: ignore[call-arg]
    bucket.delete("k")  # type: ignore[unused-coroutine]


def blocking_calls(client: blocking.Client) -> None:
    bucket = assert_type(client.bucket("b"), blocking.Bucket)
    assert_type(client.stats(), sts_sdk.Stats)
    assert_type(bucket.get("k", range=(0, 1)).data, bytes)
    assert_type(list(bucket.list()), list[ListedObject])
    assert_type(bucket.delete_many(bucket.list_versions()), int)
    with bucket.stream("k") as body:
        assert_type(body.info, ObjectInfo)

    bucket.put("k", b"", if_absent="yes")  # type: ignore[arg-type]
    bucket.put("k", b"", contenttype="text/plain")  # type: ignore[call-arg]
    bucket.delete_many([1])  # type: ignore[list-item]


def files(bucket: blocking.Bucket, mode: str) -> None:
    with bucket.open("k", version_id="1") as reader, zipfile.ZipFile(reader):
        assert_type(reader.info, ObjectInfo)
        assert_type(reader.read(), bytes)
        reader.discard()  # type: ignore[attr-defined]
    with bucket.open("k", "wb", content_type="application/zip") as writer, zipfile.ZipFile(writer, "w"):
        writer.discard()
        writer.write("text")  # type: ignore[arg-type]
    with bucket.open("k", "x", newline="", tags={"a": "b"}) as text:
        csv.writer(text)
        text.discard()
        text.write(b"bytes")  # type: ignore[arg-type]
    assert_type(bucket.open("k", "r", encoding="latin-1"), io.TextIOWrapper)
    assert_type(bucket.open("k", mode), IO[Any])

    bucket.open("k", "rb", content_type="text/plain")  # type: ignore[call-overload]
    bucket.open("k", "wb", encoding="utf-8")  # type: ignore[call-overload]

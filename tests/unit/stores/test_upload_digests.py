"""Which digests an upload carries, on each kind of store."""

import zlib
from base64 import b64encode

import pytest

from sts_sdk import ServiceError
from tests.support.clouds import R2, Aws, Cloud, Gcs
from tests.support.scripted import Answer, error

PART = 5 << 20
LARGE = bytes(PART) + b"tail"
BEGUN = Answer(body="<InitiateMultipartUploadResult><UploadId>FIRST</UploadId></InitiateMultipartUploadResult>")


def digests(request):
    names = {"content-md5": "md5", "x-amz-checksum-crc32": "crc32"}
    found = {name for header, name in names.items() if header in request.headers}
    return found if request.headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD" else found | {"sha256"}


@pytest.mark.parametrize(
    ("kind", "options", "checksum", "expected"),
    [
        (Aws, {}, "auto", {"crc32"}),
        (Aws, {"endpoint": f"http://{Aws.endpoint}"}, "auto", {"crc32", "sha256"}),
        (Aws, {}, "sha256", {"sha256"}),
        (Aws, {}, "md5", {"md5", "sha256"}),
        (Aws, {}, "crc32", {"crc32", "sha256"}),
        (Aws, {}, "none", set()),
        (Gcs, {}, "auto", {"md5"}),
        (R2, {}, "auto", {"md5"}),
        (Cloud, {"endpoint": "store.test", "dialect": "generic"}, "auto", {"md5", "sha256"}),
        (Cloud, {"endpoint": "store.test", "dialect": "seaweedfs"}, "auto", {"md5"}),
        (Cloud, {"endpoint": "store.test", "dialect": "ceph"}, "auto", {"sha256"}),
    ],
)
async def test_objects_and_parts_carry_the_same(kind, options, checksum, expected):
    async with kind() as cloud:
        bucket = cloud.bucket(**options)
        await bucket.put("small", b"data", checksum=checksum)
        await bucket.put("large", LARGE, part_size=PART, checksum=checksum)
    assert [digests(one) for one in cloud.requests if one.method == "PUT"] == [expected] * 3
    (complete,) = [one for one in cloud.requests if one.method == "POST" and "uploadId" in one.query]
    whole = b64encode(zlib.crc32(LARGE).to_bytes(4)).decode() if "crc32" in expected else None
    assert complete.headers.get("x-amz-checksum-crc32") == whole


async def test_a_release_with_no_crc_of_the_whole_gets_an_upload_with_none(server):
    server.s3.append(BEGUN)
    await server.bucket(dialect="minio").put("k", LARGE, part_size=PART)
    _, abort, *rest = server.requests
    assert (abort.method, abort.query["uploadId"]) == ("DELETE", "FIRST")
    assert [one.method for one in rest] == ["POST", "PUT", "PUT", "POST"]
    assert not [name for one in rest for name in one.headers if "checksum" in name]
    assert digests(rest[1]) == {"sha256"}


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("code", ["BadDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"])
async def test_a_damaged_body_is_sent_again_up_to_the_limit(server, code):
    server.on_s3 = lambda request: error(400, code)
    with pytest.raises(ServiceError, match=code):
        await server.bucket(max_attempts=4, dialect="generic").put("k", b"data")
    assert len(server.requests) == 4

"""One call means the same on AWS, GCS and R2. They are stand-ins here, with boto3 as the witness."""

import gzip
from contextlib import nullcontext
from functools import partial

import pytest
from botocore.exceptions import ClientError
from botocore.httpchecksum import CrtCrc32cChecksum

from sts_sdk import (
    AccessDenied,
    ExchangeMisconfigured,
    IntegrityError,
    InvalidArgument,
    NotFound,
    PreconditionFailed,
    ServiceError,
    WebIdentity,
)
from sts_sdk._s3.read import digests
from sts_sdk._transfer.upload import put
from tests.support.clouds import R2, ROLE, Aws, Gcs, Item, needs_recent_boto3
from tests.support.scripted import error

PART = 5 << 20
K = {"Bucket": "box", "Key": "k"}


@pytest.fixture(params=[Aws, Gcs, R2])
async def cloud(request):
    async with request.param() as stand_in:
        yield stand_in


def only(*kinds):
    return pytest.mark.parametrize("cloud", kinds, indirect=True)


@needs_recent_boto3
def test_boto3_meets_the_quirks(cloud):
    s3 = cloud.boto3()

    def code(call, **arguments):
        try:
            call(**K | arguments)
        except ClientError as error:
            return error.response["Error"]["Code"]

    assert [
        code(s3.delete_object),
        code(s3.put_object, IfMatch='"other"'),
        code(s3.put_object),
        code(s3.put_object, IfNoneMatch="*"),
        code(s3.copy_object, CopySource="box/k", IfNoneMatch="*"),
        code(s3.create_multipart_upload, ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT"),
    ] == {
        Aws: [None, "NoSuchKey", None, "PreconditionFailed", "PreconditionFailed", None],
        Gcs: ["NoSuchKey", None, None, None, None, "NotImplemented"],
        R2: [None, "PreconditionFailed", None, "PreconditionFailed", None, "NotImplemented"],
    }[type(cloud)]


@pytest.mark.parametrize("how", ["put", "parts", "copy"])
async def test_conditional_writes(cloud, how):
    bucket, data = cloud.bucket(), bytes(PART + 1 if how == "parts" else 1)
    cloud.objects = {"source": Item(data), "k": (old := Item(b"old"))}

    def write(key, **condition):
        return (
            bucket.copy("source", key, **condition)
            if how == "copy"
            else bucket.put(key, data, part_size=PART, **condition)
        )

    if isinstance(cloud, Gcs):  # it ignores conditions, and a look beforehand is not atomic
        with pytest.raises(InvalidArgument, match="if_absent"):
            await write("new", if_absent=True)
        assert "new" not in cloud.objects
        return
    for key, condition in [("k", {"if_absent": True}), ("k", {"if_match": "other"}), ("new", {"if_match": old.etag})]:
        with pytest.raises(PreconditionFailed):
            await write(key, **condition)
    assert (cloud.objects["k"], "new" in cloud.objects, cloud.uploads) == (old, False, {})
    await write("k", if_match=old.etag)
    await write("new", if_absent=True)
    assert cloud.objects["k"].body == cloud.objects["new"].body == data


async def test_deleting_a_missing_key_is_no_error_but_a_missing_bucket_is(cloud):
    cloud.objects = {key: Item(b"") for key in "abc"}
    client = cloud.client()
    await client.bucket("box").delete("missing")
    assert await client.bucket("box").delete_many(["a", "missing", "b"]) == 3
    assert list(cloud.objects) == ["c"]
    with pytest.raises(NotFound):
        await client.bucket("other").delete("k")


@only(Gcs)
async def test_a_large_copy_is_one_request_where_parts_cannot_be_copied(cloud):
    cloud.objects["source"] = Item(b"data", size=6 << 30)
    await cloud.bucket().copy("source", "k")
    assert (cloud.methods(), cloud.objects["k"].body) == (["HEAD", "PUT"], b"data")


@only(R2)
async def test_a_copy_in_parts_notices_a_new_source_where_parts_take_no_condition(cloud):
    def replace_the_source(request, key):
        if "partNumber" in request.query:
            cloud.objects["source"] = Item(b"newer")
        return R2.multipart(cloud, request, key)

    cloud.objects["source"], cloud.multipart = Item(b"data"), replace_the_source
    with pytest.raises(PreconditionFailed):
        await cloud.bucket().copy("source", "k", if_absent=True)
    assert ("k" in cloud.objects, cloud.uploads) == (False, {})


async def test_crc32_in_parts_protects_each_part(cloud):
    await cloud.bucket().put("k", bytes(PART + 1), part_size=PART, checksum="crc32")
    header = "x-amz-checksum-crc32" if isinstance(cloud, Aws) else "content-md5"
    assert [header in one.headers for one in cloud.requests if one.method == "PUT"] == [True, True]
    assert cloud.boto3().get_object(**K)["Body"].read() == bytes(PART + 1)


async def test_a_ticket_completes(cloud):
    bucket, s3 = cloud.bucket(), cloud.boto3()
    ticket = await bucket.begin_upload("k", 4)
    s3.upload_part(**K, UploadId=ticket.upload_id, PartNumber=1, Body=b"data")
    await bucket.complete_upload(ticket)
    assert cloud.objects["k"].body == b"data"


@only(Aws, Gcs)
async def test_a_gzip_object_is_read_as_stored(cloud, tmp_path):
    text = b"text " * 100
    bucket, packed = cloud.bucket(), gzip.compress(text)
    await bucket.put("k", packed, content_encoding="gzip")
    assert (await bucket.get("k", verify=True)).data == packed
    assert (await bucket.get("k", range=(2, 9))).data == packed[2:9]
    assert (await bucket.stat("k")).size == len(packed)
    await bucket.download_file("k", tmp_path / "k")
    assert (tmp_path / "k").read_bytes() == packed
    # Elsewhere the header would invite proxies to compress.
    assert any("gzip" in one.headers.get("accept-encoding", "") for one in cloud.requests) == cloud.inflates_gzip
    assert cloud.boto3().get_object(**K)["Body"].read() == (text if cloud.inflates_gzip else packed)


@only(R2)
async def test_verify_notices_an_inflated_object(cloud):
    cloud.objects["k"] = Item(gzip.compress(b"text"), {"content-encoding": "gzip"})
    assert (await cloud.bucket().get("k")).data == cloud.boto3().get_object(**K)["Body"].read() == b"text"
    with pytest.raises(IntegrityError):
        await cloud.bucket().get("k", verify=True)


@only(Gcs)
async def test_an_object_from_parts_is_verified_by_the_stores_own_crc(cloud, monkeypatch):
    headers = {"x-goog-hash": f"crc32c={CrtCrc32cChecksum().handle(b'data')}"}
    etag = f"{'0' * 32}-2"
    cloud.objects = {"good": Item(b"data", headers, etag), "bad": Item(b"date", headers, etag)}
    assert (await cloud.bucket().get("good", verify=True)).data == b"data"
    with pytest.raises(IntegrityError, match="do not match its crc32c"):
        await cloud.bucket().get("bad", verify=True)
    monkeypatch.setattr(digests, "find_spec", lambda name: None)
    with pytest.raises(IntegrityError, match="'crt' extra"):
        await cloud.bucket().get("good", verify=True)


@only(Aws, R2)
@pytest.mark.slow
async def test_the_parts_of_a_long_stream_grow_only_where_they_may(cloud, monkeypatch):
    monkeypatch.setattr(put, "MIN_PART", 16)
    data = bytes(range(16)) * 1010 + b"end"
    await cloud.bucket().put("k", iter([data]), part_size=16)
    assert cloud.objects["k"].body == data
    sizes = {len(one.body) for one in cloud.requests if one.method == "PUT"}
    assert sizes == {16, 3} if isinstance(cloud, R2) else max(sizes) > 16


@only(R2)
async def test_buckets_are_listed_past_the_first_page(cloud):
    cloud.buckets = [f"b-{number}" for number in range(1001)]
    assert [one.name for one in await cloud.client().list_buckets()] == cloud.buckets


FEATURES = {
    "tags": lambda bucket: bucket.get_tags("k"),
    "bucket tags": lambda bucket: bucket.set_bucket_tags({"a": "b"}),
    "put with tags": lambda bucket: bucket.put("k", b"", tags={"a": "b"}),
    "policy": lambda bucket: bucket.get_policy(),
    "versions": lambda bucket: anext(aiter(bucket.list_versions())),
    "listen": lambda bucket: anext(aiter(bucket.listen())),
}
MISSING = {
    Aws: {"listen": FEATURES["listen"]},
    R2: FEATURES
    | {
        "retention": lambda bucket: bucket.get_retention("k"),
        "legal hold": lambda bucket: bucket.set_legal_hold("k", True),
        "put with a legal hold": lambda bucket: bucket.put("k", b"", legal_hold=True),
        "versioning": lambda bucket: bucket.set_versioning(True),
    },
    Gcs: FEATURES
    | {
        "cors": lambda bucket: bucket.get_cors(),
        "lifecycle": lambda bucket: bucket.set_lifecycle([]),
        "encryption": lambda bucket: bucket.set_encryption(None),
    },
}


@pytest.mark.parametrize(
    ("cloud", "feature"), [(kind, name) for kind, calls in MISSING.items() for name in calls], indirect=["cloud"]
)
async def test_a_missing_feature_is_refused_before_sending(cloud, feature):
    with pytest.raises(ServiceError) as caught:
        await MISSING[type(cloud)][feature](cloud.bucket())
    assert (caught.value.status, caught.value.code, cloud.requests) == (501, "NotImplemented", [])


@only(Gcs, R2)
async def test_no_bucket_is_made_without_the_lock_that_was_asked_for(cloud):
    with pytest.raises(ServiceError) as caught:
        await cloud.client().create_bucket("new", object_lock=True)
    assert (caught.value.code, cloud.requests) == ("NotImplemented", [])


@only(Aws)
@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidToken"])
async def test_refused_credentials_are_access_denied_whatever_the_status(cloud, code):
    cloud.s3.append(error(400, code))
    with pytest.raises(AccessDenied, match=f"400 {code}"):
        await cloud.bucket().get("k")


async def test_links_and_forms_that_would_not_hold_are_refused(cloud):
    bucket = cloud.bucket()
    with pytest.raises(InvalidArgument, match="presign_put") if isinstance(cloud, R2) else nullcontext():
        await bucket.presign_post("k")
    with pytest.raises(InvalidArgument, match="if_absent") if isinstance(cloud, Gcs) else nullcontext():
        await bucket.presign_put("k", if_absent=True)
    assert cloud.requests == []


@only(Gcs, R2)
async def test_no_token_goes_to_a_store_without_sts(cloud):
    user = WebIdentity("token", role_arn=ROLE)
    with pytest.raises(ExchangeMisconfigured, match="sts_endpoint"):
        await cloud.client(user).credentials()
    assert cloud.requests == cloud.exchanges == []
    await cloud.bucket(user, sts_endpoint="sts.example.test").put("k", b"data")
    assert cloud.requests[0].headers["x-amz-security-token"] == "session-token"


@only(Aws, R2)
@pytest.mark.parametrize("how", ["parts", "copy"])
async def test_a_rival_that_writes_just_before_the_last_request_is_not_overwritten(cloud, how, monkeypatch):
    bucket, answer, rival = cloud.bucket(), cloud.answer, Item(b"rival")
    cloud.objects["source"] = Item(b"data")

    def race(request):
        if request.method in ("PUT", "POST") and not {"uploads", "partNumber"} & request.query.keys():
            cloud.objects["k"] = rival
        return answer(request)

    monkeypatch.setattr(cloud, "answer", race)
    write = partial(bucket.copy, "source", "k") if how == "copy" else partial(bucket.put, "k", bytes(2 * PART))
    with pytest.raises(PreconditionFailed):
        await write(if_absent=True)
    assert cloud.objects["k"] is rival

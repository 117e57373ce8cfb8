"""Connections to a real store that break at any point."""

import random
from functools import partial

import httpx
import pytest

from sts_sdk import IntegrityError, OutcomeUnknown, PreconditionFailed
from tests.support.faults import hits

PART = 5 << 20
DATA = random.Random(5).randbytes(PART + 300_000)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("quick_retries"),
    pytest.mark.parametrize("setup", ["minio", "minio+httpx"]),
]


@pytest.fixture
def sandbox(sts_sandbox):
    return sts_sandbox


@pytest.fixture
async def shaky(request, sandbox, setup, bucket):
    async with httpx.AsyncClient(verify=False) as http:
        options = {"http_client": http} if "httpx" in setup else {}
        if request.node.callspec.params.get("how") == "silence":
            options["timeout"] = 4
        async with sandbox.client(**options) as client:
            yield client


def last_write(data):
    return "PutObject" if len(data) < PART else "CompleteMultipartUpload"


@pytest.mark.parametrize("how", ["close", "reset", "silence"])
async def test_a_connection_cut_at_any_point_is_recovered_from(shaky, bucket, sts_faults, witness, how):
    mine, small = shaky.bucket(bucket.name), DATA[:200_000]

    async def exchange():
        shaky.forget()
        assert (await shaky.credentials()).subject == "tester"

    async def write():
        await mine.put("k", small)
        assert witness.read("k") == small

    async def read():
        assert (await mine.get("k")).data == small

    async def read_range():
        assert (await mine.get("k", range=(-150_000, None))).data == small[-150_000:]

    async def list_keys():
        assert [item.key async for item in mine.list()] == ["k"]

    def cuts(body, *places):
        return [partial(sts_faults.cut, after=after, body=body) for after in places]

    for call, operation, faults in [
        (exchange, "AssumeRoleWithWebIdentity", [*cuts("request", 0, 300), *cuts("reply", 0, 900)]),
        (write, "PutObject", cuts("request", 0, 100_000)),
        (read, "GetObject", cuts("reply", 0, 100_000)),
        (read_range, "GetObject", cuts("reply", 9000)),
        (list_keys, "ListObjectsV2", cuts("reply", 200)),
    ]:
        for fault in faults[-1:] if how == "silence" else [sts_faults.lose_reply, *faults]:
            fault(operation, how=how)
            sts_faults.requests.clear()
            await call()
            assert [request.fault is None for request in sts_faults.requests[:2]] == [False, True]


async def test_transfers_that_are_cut_again_and_again(shaky, bucket, sts_faults, witness, tmp_path):
    mine, counts = shaky.bucket(bucket.name), []
    sts_faults.cut("UploadPart", 400_000, times=3)
    await mine.put("k", DATA, part_size=PART, progress=counts.append)
    sts_faults.cut("GetObject", 150_000, times=20)
    await mine.download_file("k", tmp_path / "k", progress=counts.append, verify=True)
    assert (hits(sts_faults), sum(counts)) == (23, 2 * len(DATA))
    assert witness.read("k") == (tmp_path / "k").read_bytes() == DATA


async def test_a_resumed_download_never_joins_two_versions(shaky, bucket, sts_faults, witness):
    witness.write("k", DATA)
    sts_faults.cut("GetObject", 100_000, meanwhile=lambda: witness.write("k", DATA[::-1]))
    with pytest.raises(IntegrityError, match="changed"):
        await shaky.bucket(bucket.name).get("k")


@pytest.mark.parametrize("data", [b"small", DATA], ids=["put", "complete"])
@pytest.mark.parametrize("condition", ["none", "if_absent", "if_match"])
async def test_a_write_whose_reply_is_lost_still_succeeds(shaky, bucket, sts_faults, witness, condition, data):
    options = {"if_absent": True} if condition == "if_absent" else {}
    if condition == "if_match":
        options["if_match"] = witness.write("k", b"old")["ETag"]
    sts_faults.lose_reply(last_write(data))
    result = await shaky.bucket(bucket.name).put("k", data, part_size=PART, **options)
    assert (hits(sts_faults), witness.read("k") == data) == (1, True)
    assert witness.head_object(Key="k")["ETag"] == f'"{result.etag}"'


@pytest.mark.parametrize(
    ("data", "kind"), [(b"same", OutcomeUnknown), (DATA, PreconditionFailed)], ids=["put", "complete"]
)
async def test_another_writers_identical_object_is_not_taken_for_success(shaky, bucket, sts_faults, data, kind):
    await bucket.put("k", data, if_absent=True, part_size=PART)
    await shaky.bucket(bucket.name).stat("k")  # its reply shows a MinIO that checks the condition itself
    sts_faults.lose_reply(last_write(data))
    with pytest.raises(kind):
        await shaky.bucket(bucket.name).put("k", data, if_absent=True, part_size=PART)
    assert hits(sts_faults) == 1


async def test_a_write_that_was_replaced_at_once_is_reported_as_unknown(shaky, bucket, sts_faults, witness):
    sts_faults.lose_reply("PutObject", meanwhile=lambda: witness.write("k", b"rival"))
    with pytest.raises(OutcomeUnknown):
        await shaky.bucket(bucket.name).put("k", b"mine", if_absent=True)


async def test_bucket_calls_whose_reply_is_lost(shaky, name, sts_faults):
    sts_faults.lose_reply("CreateBucket")
    sts_faults.lose_reply("DeleteBucket")
    await shaky.create_bucket(f"{name}-2")
    await shaky.delete_bucket(f"{name}-2")
    assert (hits(sts_faults), await shaky.bucket_exists(f"{name}-2")) == (2, False)

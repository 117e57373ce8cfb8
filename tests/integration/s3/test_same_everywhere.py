"""Calls that some store answers with 2xx and then gets wrong. Each must mean the same on all of them."""

import asyncio

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    BatchError,
    InvalidArgument,
    LifecycleRule,
    Policy,
    PreconditionFailed,
    TokenRejected,
    WebIdentity,
)

TWO_PARTS = bytes(9 << 20)
on_ceph = pytest.mark.parametrize("setup", ["ceph"])


@pytest.fixture
def confined(sandbox, client, bucket):
    def sign_in(access="read-write"):
        policy = Policy.for_prefix(bucket.name, "{sub}/", access)
        identity = WebIdentity(sandbox.token("al"), role_arn=sandbox.role_arn, policy=policy)
        return client.with_identity(identity).bucket(bucket.name)

    return sign_in


@pytest.fixture(params=["session policy", "static keys"])
async def first_call(request, sandbox, bucket):
    """Gives the bucket through a new client, which has had no reply from the store yet."""
    policy = Policy.for_prefix(bucket.name, "al/")
    identity = WebIdentity(sandbox.token("al"), role_arn=sandbox.role_arn, policy=policy)
    clients = []

    def fresh():
        clients.append(sandbox.client(identity=sandbox.root_credentials if "static" in request.param else identity))
        return clients[-1].bucket(bucket.name)

    yield fresh
    for client in clients:
        await client.aclose()


def tags_of(witness, key):
    return {tag["Key"]: tag["Value"] for tag in witness.get_object_tagging(Key=key)["TagSet"]}


@on_ceph
@pytest.mark.parametrize("call", ["put", "put in parts", "copy"])
async def test_conditions_hold(first_call, witness, call):
    data = TWO_PARTS if "parts" in call else b"new"
    witness.write("al/source", data)

    def write(key, **condition):
        bucket = first_call()
        return bucket.copy("al/source", key, **condition) if call == "copy" else bucket.put(key, data, **condition)

    etag = witness.write("al/k", b"old")["ETag"]
    for key, condition in (
        ("al/k", {"if_absent": True}),
        ("al/k", {"if_match": "0" * 32}),
        ("al/x", {"if_match": etag}),
    ):
        with pytest.raises(PreconditionFailed):
            await write(key, **condition)
    assert (witness.read("al/k"), witness.keys(), witness.uploads()) == (b"old", ["al/k", "al/source"], [])
    await write("al/k", if_match=etag)
    await write("al/x", if_absent=True)
    assert witness.read("al/k") == witness.read("al/x") == data


@on_ceph
async def test_a_condition_that_cannot_be_checked_writes_nothing(confined, witness):
    witness.write("al/k", b"old")
    with pytest.raises(AccessDenied, match="may ignore if_absent"):
        await confined("write").put("al/k", TWO_PARTS, if_absent=True)
    assert (witness.read("al/k"), witness.uploads()) == (b"old", [])


@on_ceph
async def test_tags_are_stored(first_call, witness):
    tags = {"a b": "ü+=", "empty": "x"}
    await first_call().put("al/big", TWO_PARTS, tags=tags)
    await first_call().copy("al/big", "al/other", tags={"c": "d"})
    await first_call().copy("al/big", "al/none", tags={})
    await first_call().copy("al/big", "al/kept", metadata={"m": "1"})
    assert [tags_of(witness, f"al/{key}") for key in ("big", "other", "none", "kept")] == [tags, {"c": "d"}, {}, tags]


@pytest.mark.differs("ceph", "`create_multipart_upload` cannot store `tags`", raises=InvalidArgument)
async def test_an_upload_by_hand_keeps_its_tags(bucket, witness):
    upload_id = await bucket.create_multipart_upload("k", tags={"a": "b"})
    await bucket.complete_multipart_upload("k", upload_id, [await bucket.upload_part("k", upload_id, 1, b"x")])
    assert tags_of(witness, "k") == {"a": "b"}


async def test_copies_and_uploads_in_parts_name_their_version(bucket, witness):
    await bucket.set_versioning(True)
    for result in (await bucket.put("k", TWO_PARTS), await bucket.copy("k", "copy")):
        assert result.version_id == witness.head_object(Key=result.key)["VersionId"]


@on_ceph
async def test_a_form_that_would_store_nothing_is_refused(client, bucket, confined, witness):
    mine = confined()
    borrowed = client.with_identity(await client.credentials()).bucket(bucket.name)  # its policy is unknown
    for view in (mine, borrowed):
        with pytest.raises(InvalidArgument, match="presign_put"):
            await view.presign_post("al/k")
    form = await bucket.presign_post("k")
    httpx.post(form.url, data=form.fields, files={"file": b"sent"}).raise_for_status()
    assert witness.read("k") == b"sent"


async def test_removing_the_default_encryption_leaves_the_bucket(sandbox, bucket, witness):
    async with sandbox.client(identity=sandbox.root_credentials) as first:
        await first.bucket(bucket.name).set_encryption(None)
    assert witness.keys() == []
    witness.write("k")
    assert await bucket.get_encryption() is None


@on_ceph
@pytest.mark.parametrize("had_rules", [True, False])
@pytest.mark.parametrize(
    "limit", [{"larger_than": 9}, {"larger_than": 0}, {"smaller_than": 9}, {"noncurrent_days": 1, "keep_versions": 3}]
)
async def test_a_lifecycle_rule_never_loses_a_limit(bucket, had_rules, limit):
    old = [LifecycleRule(id="old", prefix="tmp/", expire_days=7)] * had_rules
    await bucket.set_lifecycle(old)
    with pytest.raises(InvalidArgument, match=list(limit)[-1]):
        await bucket.set_lifecycle([LifecycleRule(expire_days=1, **limit)])
    assert await bucket.get_lifecycle() == old


@on_ceph
async def test_a_page_may_end_on_any_key(bucket, witness):
    keys = sorted(["a%41-0", "a%41-1", "aA", "b +", "b+", "c\x01", "c\x01\x1f", "d\r", "d\t", "e&<", "z"])
    for key in keys:
        witness.write(key)
    assert [entry.key async for entry in bucket.list_versions(page_size=1)] == keys
    assert [entry.key async for entry in bucket.list(page_size=1)] == keys
    assert [entry.key async for entry in bucket.list("c\x01")] == ["c\x01", "c\x01\x1f"]


@on_ceph
async def test_unfinished_uploads_keep_their_keys(bucket, witness):
    keys = ["tmp/a b+c", "tmp/d%41", "tmp/e\x01"]
    for key in keys:
        await bucket.create_multipart_upload(key)
    assert [upload.key async for upload in bucket.list_multipart_uploads("tmp/")] == keys
    await asyncio.sleep(0.01)
    assert await bucket.abort_stale_uploads(0.001) == 3
    assert witness.uploads() == []


async def test_delete_many_under_a_session_policy(confined, witness):
    mine = [f"al/{number}" for number in range(20)]
    for key in (*mine, "bo/k"):
        witness.write(key)
    assert await confined().delete_many(mine[:15]) == 15
    with pytest.raises(BatchError) as caught:
        await confined().delete_many(["bo/k", *mine[15:]])
    assert {key: type(error) for key, error in caught.value.failures.items()} == {"bo/k": AccessDenied}
    assert witness.keys() == ["bo/k"]


@on_ceph
async def test_a_token_with_no_subject_is_rejected(sandbox, client):
    with pytest.raises(TokenRejected):
        await client.with_identity(WebIdentity(sandbox.token("a", sub=None), role_arn=sandbox.role_arn)).credentials()


@on_ceph
async def test_a_policy_takes_the_longest_key_and_no_more(sandbox, client, bucket, witness):
    def sign_in(subject, policy):
        return client.with_identity(WebIdentity(sandbox.token(subject), role_arn=sandbox.role_arn, policy=policy))

    prefix = "p" * 1022 + "/"
    await sign_in("al", Policy.for_prefix(bucket.name, prefix, "write")).bucket(bucket.name).put(prefix + "k", b"")
    with pytest.raises(InvalidArgument, match="1,024"):
        Policy.for_prefix(bucket.name, "p" * 1899 + "/", "write")
    with pytest.raises(InvalidArgument, match="1,024"):
        Policy({"Statement": {"Effect": "Allow", "Action": "s3:*", "Resource": f"arn:aws:s3:::box/{'p' * 1900}"}})
    with pytest.raises(TokenRejected, match="1,024"):
        await sign_in("s" * 1700, Policy.for_prefix(bucket.name, "{sub}/", "write")).credentials()
    assert witness.keys() == [prefix + "k"]

"""A key that ends in a slash never changes the object of the same name without it."""

import httpx
import pytest

from sts_sdk import BatchError, InvalidArgument, Policy, WebIdentity
from sts_sdk._s3.read import listing

on_seaweedfs = pytest.mark.parametrize("setup", ["seaweedfs"])


@on_seaweedfs
async def test_every_write_beside_an_object_is_refused(sandbox, bucket, witness):
    key = "a/"
    upload_id = witness.create_multipart_upload(Key=key)["UploadId"]
    part = await bucket.upload_part(key, upload_id, 1, b"new")
    witness.write("a", b"kept")
    for call in (
        lambda fresh: fresh.delete(key),
        lambda fresh: fresh.delete(key, version_id="null"),
        lambda fresh: fresh.put(key, b""),
        lambda fresh: fresh.put(key, iter([b"new"]), if_absent=True),
        lambda fresh: fresh.copy("a", key),
        lambda fresh: fresh.copy("a", key, if_absent=True),
        lambda fresh: fresh.begin_upload(key, 3),
        lambda fresh: fresh.complete_multipart_upload(key, upload_id, [part]),
        lambda fresh: fresh.set_tags(key, {"a": "b"}),
        lambda fresh: fresh.set_retention(key, None),
        lambda fresh: fresh.set_legal_hold(key, True),
        lambda fresh: fresh.presign_put(key),
        lambda fresh: fresh.presign_post(key),
    ):
        async with sandbox.client() as client:
            assert client.dialect is None
            with pytest.raises(InvalidArgument, match="object 'a'"):
                await call(client.bucket(bucket.name))
    assert (witness.keys(), witness.read("a")) == (["a"], b"kept")


@on_seaweedfs
async def test_delete_many_spares_the_object_and_deletes_the_rest(bucket, witness):
    for key in ("a", "b", "c", "marker/"):
        witness.write(key, b"" if key.endswith("/") else b"kept")
    with pytest.raises(BatchError) as caught:
        await bucket.delete_many(["a/", "b/", "b", "c", "marker/"])
    assert (list(caught.value.failures), witness.keys(), witness.read("a")) == (["a/"], ["a"], b"kept")


@on_seaweedfs
async def test_a_user_cannot_reach_the_object_named_like_her_prefix(sandbox, client, bucket, witness):
    def home(subject):
        policy = Policy.for_prefix(bucket.name, "users/{sub}/")
        identity = WebIdentity(sandbox.token(subject), role_arn=sandbox.role_arn, policy=policy)
        return client.with_identity(identity).bucket(bucket.name)

    witness.write("users/al", b"kept")
    for call in (lambda: home("al").delete("users/al/"), lambda: home("al").put("users/al/", b"")):
        with pytest.raises(InvalidArgument, match="object 'users/al'"):
            await call()
    assert witness.read("users/al") == b"kept"
    for _ in range(2):
        await home("bo").put("users/bo/", b"")
    assert witness.keys() == ["users/al", "users/bo/"]
    for _ in range(2):
        await home("bo").delete("users/bo/")
    assert witness.keys() == ["users/al"]


async def test_honest_markers_work(bucket, witness):
    await bucket.put("a/", b"")
    await bucket.put("a/", b"")
    link = await bucket.presign_put("b/")
    async with httpx.AsyncClient() as phone:
        (await phone.put(link.url, headers=link.headers)).raise_for_status()
    assert witness.keys() == ["a/", "b/"]
    await bucket.delete("a/")
    assert await bucket.delete_many(bucket.list()) == 1
    assert witness.keys() == []


@pytest.mark.parametrize("setup", ["minio"])
async def test_other_stores_get_no_extra_request(sandbox, client, bucket, witness):
    witness.write("a", b"kept")
    before = client.stats().requests
    await bucket.put("a/", b"")
    await bucket.presign_put("a/")
    await bucket.delete_many(["a/", "b/", "c"])
    assert client.stats().requests == before + 3, "the two writes, and the exchange for links"
    async with sandbox.client() as fresh:
        await fresh.bucket(bucket.name).put("a/", b"")
    assert witness.read("a") == b"kept"


@on_seaweedfs
@pytest.mark.parametrize("page", [1000, 2])
async def test_markers_with_a_content_type_are_among_the_versions(bucket, witness, monkeypatch, page):
    monkeypatch.setattr(listing, "MAX_PAGE", page)  # with 2, the versions do not fit in one reply
    await bucket.set_versioning(True)
    typed = ["a/", "a/empty/", "b/", "c/", "d/", "e/"]
    for key in typed:
        witness.write(key, b"", ContentType="application/x-directory")
    others = ["a/1", "a/2", "a/3", "plain/", "unmarked/1"]
    for key in others:
        witness.write(key, b"")
    for prefix in ("", "a", "a/", "b/"):
        found = [(one.key, one.is_latest) async for one in bucket.list_versions(prefix, page_size=page)]
        assert sorted(found) == [(key, True) for key in sorted(typed + others) if key.startswith(prefix)]

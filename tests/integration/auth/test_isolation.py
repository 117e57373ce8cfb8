"""Users confined to their own prefix."""

import asyncio
import uuid
from pathlib import Path

import pytest

from sts_sdk import AccessDenied, BatchError, ExchangeMisconfigured, InvalidArgument, Policy, WebIdentity, segment
from sts_sdk.testing import Sandbox
from tests.support.witness import Witness, boto3_client

SUBJECTS = [
    "auth0|abc",
    "al@example.com",
    "0b6f6c5e-6f5a-4d0e-9c57-1f0e5d9a7b11",
    "system:serviceaccount:ns:name",
    "al",
]


def confined(sandbox, client, name, subject, access="read-write"):
    policy = Policy.for_prefix(name, "users/{sub}/", access)
    return client.with_identity(WebIdentity(sandbox.token(subject), role_arn=sandbox.role_arn, policy=policy)).bucket(
        name
    )


async def listed(bucket, prefix):
    return [item.key async for item in bucket.list(prefix)]


async def denied(*calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [AccessDenied] * len(calls)


def raw_copy(bucket, source, key):
    """Without the HEAD that `copy` sends first, so that it is the copy that the store refuses."""
    return bucket.request("PUT", key, headers={"x-amz-copy-source": f"/{bucket.name}{bucket._target.path(source)}"})


@pytest.mark.slow
async def test_many_users_cannot_reach_each_other(minio, name):
    subjects = [*SUBJECTS, "alice", "Grüße \"&'<", *[f"user{number}" for number in range(18)]]

    async def settle_in(subject):
        await confined(minio, store, name, subject).put(f"users/{subject}/diary", subject.encode())

    async def pry(subject, other):
        mine, theirs = confined(minio, store, name, subject), f"users/{other}/diary"
        assert await listed(mine, f"users/{subject}/") == [f"users/{subject}/diary"]
        await denied(mine.get(theirs), mine.stat(theirs), mine.put(theirs, b"x"), mine.delete(theirs))
        await denied(*[listed(mine, prefix) for prefix in (f"users/{other}/", f"users/{subject}", "users/", "")])
        await denied(mine.copy(theirs, f"users/{subject}/loot"), raw_copy(mine, theirs, f"users/{subject}/loot"))
        with pytest.raises(BatchError) as caught:
            await mine.delete_many([theirs, f"users/{subject}/nothing"])
        assert {key: type(error) for key, error in caught.value.failures.items()} == {theirs: AccessDenied}

    async with minio.client() as store:
        await store.create_bucket(name)
        await asyncio.gather(*map(settle_in, subjects))
        await asyncio.gather(*map(pry, subjects, subjects[1:] + subjects[:1]))
    witness = Witness(boto3_client(minio), name)
    assert {key: witness.read(key) for key in witness.keys()} == {
        f"users/{who}/diary": who.encode() for who in subjects
    }


no_colon = pytest.mark.differs(
    "ceph", "A prefix in a policy cannot hold `:`, as a Kubernetes subject does", raises=ExchangeMisconfigured
)


@pytest.mark.parametrize("subject", [pytest.param(one, marks=[no_colon] * (":" in one)) for one in SUBJECTS])
async def test_real_subjects(sandbox, client, bucket, subject):
    mine = confined(sandbox, client, bucket.name, subject)
    await bucket.put("users/alice/k", b"hers")
    await mine.put(key := f"users/{subject}/k", b"mine")
    assert ((await mine.get(key)).data, await listed(mine, f"users/{subject}/")) == (b"mine", [key])
    await denied(mine.get("users/alice/k"), mine.put("users/alice/k", b""), listed(mine, "users/alice/"))
    await mine.delete(key)


@pytest.mark.slow
async def test_read_and_write_access(sandbox, client, bucket):
    reader, writer = (confined(sandbox, client, bucket.name, "a", access) for access in ("read", "write"))
    await writer.put("users/a/large", data := bytes(6 << 20), part_size=5 << 20)
    upload_id = await writer.create_multipart_upload("users/a/other")
    await writer.abort_multipart_upload("users/a/other", upload_id)
    assert ((await reader.get("users/a/large")).data, await listed(reader, "users/a/")) == (data, ["users/a/large"])
    await denied(
        reader.put("users/a/k", b""), reader.delete("users/a/large"), reader.create_multipart_upload("users/a/k")
    )
    await denied(writer.get("users/a/large"), listed(writer, "users/a/"), writer.create_multipart_upload("users/b/k"))


async def test_a_user_lists_their_subfolders(sandbox, client, bucket):
    await bucket.put("users/a/x/y/k", b"")
    assert await listed(confined(sandbox, client, bucket.name, "a"), "users/a/x/y/") == ["users/a/x/y/k"]


async def test_brackets_in_a_subject_are_no_wildcard(sandbox, client, bucket):
    await denied(listed(confined(sandbox, client, bucket.name, "[a-z]"), "users/b/"))


async def test_a_subject_in_another_case_is_another_user(sandbox, client, bucket, witness):
    witness.write(theirs := "users/ALICE/k", b"theirs")
    mine = confined(sandbox, client, bucket.name, "alice")
    await denied(mine.get(theirs), mine.put(theirs, b""), mine.delete(theirs), listed(mine, "users/ALICE/"))
    await denied(mine.copy(theirs, "users/alice/k"), mine.create_multipart_upload(theirs))
    if sandbox.store == "seaweedfs":  # the others refuse the link when it is used
        await denied(mine.presign_get(theirs), mine.presign_put(theirs))
    policy = Policy.for_prefix(bucket.name, "users/alice/") | Policy.for_bucket(bucket.name, "read")
    reader = client.with_policy(policy).bucket(bucket.name)
    await denied(reader.put(theirs, b""), reader.delete(theirs))
    assert ((await reader.get(theirs)).data, await listed(reader, "users/ALICE/")) == (b"theirs", [theirs])


async def test_any_text_names_a_folder_of_its_own(sandbox, client, bucket):
    for text, other in [("repo:acme/site*", "repo:acme/site2"), ("Al", "al"), ("é" * 400, "é" * 401), ("", "..")]:
        mine = client.with_policy(Policy.for_prefix(bucket.name, f"{segment(text)}/")).bucket(bucket.name)
        await mine.put(key := f"{segment(text)}/k", b"")
        assert await listed(mine, f"{segment(text)}/") == [key]
        await denied(mine.put(f"{segment(other)}/k", b""))


async def test_a_home_under_its_issuer_and_six_albums(sandbox, client, bucket):
    subject, *albums = (str(uuid.UUID(int=number)) for number in range(8))
    policy = Policy.for_prefix(bucket.name, "users/{iss}/{sub}/")
    for album in albums[:6]:
        policy |= Policy.for_prefix(bucket.name, f"albums/{album}/", "read")
    identity = WebIdentity(sandbox.token(subject), role_arn=sandbox.role_arn, policy=policy)
    mine, shared = client.with_identity(identity).bucket(bucket.name), f"albums/{albums[5]}/"
    await bucket.put(f"{shared}k", b"")
    await mine.put(f"users/{segment(sandbox.issuer.url)}/{subject}/k", b"")
    assert await listed(mine, shared) == [f"{shared}k"]
    await denied(mine.put(f"{shared}k", b""), listed(mine, f"albums/{albums[6]}/"), listed(mine, "albums/"))


async def test_a_policy_for_one_key(client, bucket):
    writer, reader = (
        client.with_policy(Policy.for_key(bucket.name, "a/k", access)).bucket(bucket.name)
        for access in ("write", "read")
    )
    await bucket.put("a/k2", b"")
    await writer.put("a/k", b"data")
    assert (await reader.get("a/k")).data == b"data"
    await denied(writer.put("a/k2", b""), writer.put("a/k/x", b""), writer.get("a/k"))
    await denied(reader.delete("a/k"), reader.get("a/k2"), listed(reader, "a/k"))


@pytest.fixture
async def with_history(sandbox, client, bucket):
    """The view of the user `a`. Like `ab`, they have an old version, a delete marker and an unfinished upload."""
    await bucket.set_versioning(True)
    for key in ("users/a/x/k", "users/ab/k"):
        await bucket.put(key, b"old")
        await bucket.delete(key)
        await bucket.create_multipart_upload(key)
    return confined(sandbox, client, bucket.name, "a")


async def owners(listing):
    return {entry.key.split("/")[1] async for entry in listing}


async def test_a_user_deletes_their_own_versions_and_sees_no_others(bucket, with_history):
    mine, theirs = with_history, await anext(aiter(bucket.list_versions("users/ab/")))
    await denied(*[owners(mine.list_versions(prefix)) for prefix in ("", "users/", "users/a", "users/ab/")])
    await denied(mine.delete(theirs.key, version_id=theirs.version_id))
    await mine.delete_many(mine.list_versions("users/a/"))
    assert await owners(bucket.list_versions()) == {"ab"}


async def test_a_user_deletes_their_home_where_the_store_confines_a_listing_of_uploads(sandbox, bucket, with_history):
    if confines := sandbox.store == "seaweedfs":
        await with_history.delete_folder("users/a/", versions=True)
    else:
        await denied(with_history.delete_folder("users/a/", versions=True))
    left = {"ab"} if confines else {"a", "ab"}
    assert await owners(bucket.list_versions()) == left
    assert await owners(bucket.list_multipart_uploads()) == left


@pytest.mark.parametrize("setup", ["minio", "ceph"], indirect=True)  # on SeaweedFS the home's policy is enough
@pytest.mark.parametrize("who", ["service", "user"])
async def test_deleting_an_account_is_one_call(sandbox, client, bucket, with_history, witness, who):
    uploads = {"Effect": "Allow", "Action": "s3:ListBucketMultipartUploads", "Resource": f"arn:aws:s3:::{bucket.name}"}
    closing = Policy.for_prefix(bucket.name, "users/{sub}/") | {"Statement": uploads}
    policy = closing if who == "user" else Policy.for_bucket(bucket.name)
    view = client.with_identity(WebIdentity(sandbox.token("a"), role_arn=sandbox.role_arn, policy=policy))
    await with_history.begin_upload("users/a/video", 10)
    if who == "user":
        await denied(view.bucket(bucket.name).delete_folder("users/ab/", versions=True))
    await view.bucket(bucket.name).delete_folder("users/a/", versions=True)
    assert await owners(bucket.list_versions()) == {"ab"}
    assert witness.uploads() == ["users/ab/k"]


async def test_a_user_cannot_list_the_uploads_of_others(sandbox, client, bucket):
    await bucket.create_multipart_upload("users/b/secret")
    with pytest.raises(AccessDenied):
        await anext(aiter(confined(sandbox, client, bucket.name, "a").list_multipart_uploads()))


@pytest.mark.differs(
    "seaweedfs", "A prefix is not a boundary: a raw copy or a `..` key crosses it", raises=AssertionError
)
async def test_the_store_denies_a_copy_from_another_users_prefix(sandbox, client, bucket):
    await bucket.put("users/b/k", b"secret")
    await denied(raw_copy(confined(sandbox, client, bucket.name, "a"), "users/b/k", "users/a/loot"))


async def test_the_client_never_reads_another_users_prefix_on_any_store(sandbox, client, bucket):
    await bucket.put("users/b/k", b"secret")
    mine = confined(sandbox, client, bucket.name, "a")
    await denied(mine.copy("users/b/k", "users/a/loot"))
    with pytest.raises(InvalidArgument):
        await mine.get("users/a/../b/k")


async def test_a_policy_at_our_size_limit_is_accepted(sandbox, client):
    first = Policy.for_prefix("box", "b" * 900 + "/", "write")  # two prefixes, since one is at most a key long
    room = 2048 - len((first | Policy.for_prefix("box", "a/", "write")).to_json())
    policy = first | Policy.for_prefix("box", "a" * (room + 1) + "/", "write")
    assert len(policy.to_json()) == 2048
    assert await client.with_identity(
        WebIdentity(sandbox.token("a"), role_arn=sandbox.role_arn, policy=policy)
    ).credentials()


@pytest.mark.slow
async def test_the_generated_role_policy_confines_a_user_who_sends_no_session_policy(sts_sdk):
    sts_sdk("setup", "--store", "minio", "--bucket", "photos", "--home", "users/{sub}/")
    role_policy = Path("role-policy.json").read_text()
    async with Sandbox(role_policy=role_policy) as sandbox, sandbox.client(identity=sandbox.root_credentials) as root:
        await (await root.create_bucket("photos")).put("users/bob/k", b"his")
        identity = WebIdentity(sandbox.token("alice"), role_arn=sandbox.role_arn)
        for mine in (root.with_identity(identity).bucket("photos"), confined(sandbox, root, "photos", "alice")):
            await mine.put("users/alice/k", bytes(6 << 20), part_size=5 << 20)
            assert await listed(mine, "users/alice/") == ["users/alice/k"]
            await denied(mine.get("users/bob/k"), mine.delete("users/bob/k"), mine.put("users/bob/x", b""))
            await denied(listed(mine, "users/bob/"), listed(mine, ""), raw_copy(mine, "users/bob/k", "users/alice/x"))

"""In a call on many keys, one key's fault spares the others, and a fault of the call is raised as it is."""

import asyncio

import pytest

from sts_sdk import (
    AccessDenied,
    BatchError,
    Credentials,
    Encryption,
    InvalidArgument,
    ServiceError,
    TokenRejected,
    WebIdentity,
)

ODD = "odd/m\\..\\x"
KEYS = ["odd/a", ODD, "odd/z"]
on_minio = pytest.mark.parametrize("setup", ["minio"])


@pytest.fixture
def album(tmp_path):
    (folder := tmp_path / "album").mkdir()
    for number in range(3):
        (folder / f"{number}.txt").write_text("x")
    return folder


@on_minio
@pytest.mark.parametrize("kind", ["listing", "entries", "versions", "list of versions", "generator"])
async def test_delete_many_goes_on_past_a_stored_key_that_is_refused(bucket, witness, kind):
    for key in KEYS:
        witness.write(key)
    keys = {
        "listing": bucket.list(),
        "entries": [entry async for entry in bucket.list()],
        "versions": bucket.list_versions(),
        "list of versions": [entry async for entry in bucket.list_versions()],
        "generator": (key for key in KEYS),
    }[kind]
    with pytest.raises(BatchError, match="1 of 3") as caught:
        await bucket.delete_many(keys)
    assert (type(caught.value.failures[ODD]), witness.keys()) == (InvalidArgument, [ODD])


@on_minio
async def test_a_bad_key_in_a_list_of_strings_deletes_nothing(bucket, witness):
    witness.write("odd/a")
    with pytest.raises(InvalidArgument):
        await bucket.delete_many(KEYS)
    assert witness.keys() == ["odd/a"]


@on_minio
async def test_abort_stale_uploads_goes_on_past_a_key_that_is_refused(client, bucket, witness):
    ids = {key: witness.create_multipart_upload(Key=key)["UploadId"] for key in KEYS}
    await asyncio.sleep(0.1)
    try:
        other = await client.create_bucket(f"{bucket.name}-other")
        assert [upload async for upload in other.list_multipart_uploads()] == []
        with pytest.raises(BatchError, match="1 of 3") as caught:
            await bucket.abort_stale_uploads(0.01)
        assert list(caught.value.failures) == witness.uploads() == [ODD]
    finally:
        witness.abort_multipart_upload(Key=ODD, UploadId=ids[ODD])


@on_minio
async def test_download_folder_goes_on_past_a_key_that_is_refused(bucket, witness, tmp_path):
    for key in KEYS:
        witness.write(key)
    with pytest.raises(BatchError, match="1 of 3"):
        await bucket.download_folder("odd", tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "z"]


@on_minio
async def test_a_bad_option_of_a_folder_transfer_is_raised_itself(bucket, witness, album, tmp_path):
    shared = [{"progress": 1}, {"encryption": "s3"}, {"encryption": Encryption.customer(bytes(32))}]
    for options in [{"checksum": "sha1"}, {"tags": {"a": 1}}, {"if_absent": True, "if_match": "e"}, *shared]:
        with pytest.raises(InvalidArgument):
            await bucket.upload_folder("up", album, **options)
    for options in [{"storage_class": "NO_SUCH"}, {"legal_hold": True}, {"tags": {"a" * 200: "b"}}]:
        with pytest.raises(ServiceError):
            await bucket.upload_folder("up", album, **options)
    witness.write("up/k")
    for options in shared:
        with pytest.raises(InvalidArgument):
            await bucket.download_folder("up", tmp_path / "down", **options)
    with pytest.raises(InvalidArgument, match="not a folder"):
        await bucket.download_folder("up", album / "0.txt" / "down")


@pytest.mark.differs(
    "ceph",
    "A wrong access key looks like a policy's denial, so a folder transfer raises `BatchError`",
    raises=BatchError,
)
async def test_a_bad_identity_of_a_folder_transfer_is_raised_itself(sandbox, client, bucket, album, tmp_path):
    for identity, error in [
        (WebIdentity(lambda: "", role_arn=sandbox.role_arn), (TokenRejected, InvalidArgument)),
        (Credentials("unknown", "wrong-secret"), AccessDenied),
        (Credentials(sandbox.root_credentials.access_key, "wrong-secret"), AccessDenied),
    ]:
        theirs = client.with_identity(identity).bucket(bucket.name)
        with pytest.raises(error):
            await theirs.upload_folder("up", album)
        with pytest.raises(error):
            await theirs.download_folder("up", tmp_path / "down")


@on_minio
async def test_a_token_that_goes_bad_halfway_ends_a_folder_transfer(sandbox, client, bucket, witness, album):
    tokens = [sandbox.token("al")]
    user = client.with_identity(WebIdentity(lambda: tokens.pop() if tokens else "", role_arn=sandbox.role_arn))
    with pytest.raises((TokenRejected, InvalidArgument)):
        await user.bucket(bucket.name).upload_folder("up", album, concurrency=1, progress=lambda _: user.forget())
    assert len(witness.keys()) == 1

"""Values that a backend takes from Alice's device never reach Bob's objects."""

import base64
import dataclasses

import httpx
import pytest

from sts_sdk import InvalidArgument, Part, Policy, WebIdentity
from tests.support.scripted import Answer

SECRET = "users/bob/secret"


@pytest.fixture
def alice(sandbox, client, bucket, witness):
    witness.write(SECRET, b"his")
    witness.write("users/alice/k", b"hers")
    policy = Policy.for_prefix(bucket.name, "users/{sub}/")
    identity = WebIdentity(sandbox.token("alice"), role_arn=sandbox.role_arn, policy=policy)
    return client.with_identity(identity).bucket(bucket.name)


@pytest.fixture
async def phone():
    async with httpx.AsyncClient(verify=False, timeout=30) as http:
        yield http


async def keys_of(listing):
    return [item.key async for item in listing]


@pytest.mark.parametrize("tail", ["/../../users/bob", "\\..\\..\\users\\bob", "/%2e%2e/%2e%2e/users/bob"])
async def test_an_upload_id_cannot_name_a_path(alice, witness, tail):
    ticket = (await alice.begin_upload(key := "users/alice/video", 1)).to_dict()
    forged = ticket["upload_id"] + tail
    for call in (
        lambda: alice.abort_upload(ticket | {"upload_id": forged}),
        lambda: alice.presign_parts(ticket | {"upload_id": forged}),
        lambda: alice.abort_multipart_upload(key, forged),
        lambda: alice.upload_part(key, forged, 1, b"x"),
        lambda: alice.complete_multipart_upload(key, forged, [Part(1, "e")]),
        lambda: keys_of(alice.list_parts(key, forged)),
        lambda: alice.request("DELETE", key, query={"uploadId": forged}),
    ):
        with pytest.raises(InvalidArgument, match="upload_id"):
            await call()
    assert witness.read(SECRET) == b"his"


async def test_an_upload_id_cannot_hide_a_path_in_base64(alice, bucket, witness):
    witness.write("users/bob/big", data := bytes(1_200_000))
    forged = base64.urlsafe_b64encode(f"x.../../../{bucket.name}/users/bob/big".encode()).decode().rstrip("=")
    for spelling in (forged, f"{forged[:8]}\r{forged[8:]}"):
        with pytest.raises(InvalidArgument, match="upload_id"):
            await alice.upload_part("users/alice/k", spelling, 1, b"x")
    assert witness.read("users/bob/big") == data


async def test_a_version_id_cannot_name_a_path(alice, bucket, witness):
    await bucket.set_versioning(True)
    await alice.put(key := "users/alice/k", b"newer")
    forged = f"x/../../../../../{bucket.name}/{SECRET}"
    entry = dataclasses.replace(await anext(aiter(bucket.list_versions(key))), version_id=forged)
    for call in (
        *[
            lambda method=method: method(key, version_id=forged)
            for method in (alice.get, alice.stat, alice.delete, alice.presign_get, alice.get_tags, alice.get_retention)
        ],
        lambda: alice.copy(key, "users/alice/loot", source_version_id=forged),
        lambda: alice.delete_many([entry]),
        lambda: alice.request("GET", key, query={"versionId": forged}),
    ):
        with pytest.raises(InvalidArgument, match="version_id"):
            await call()
    assert witness.read(SECRET) == b"his"


@pytest.mark.parametrize("delimiter", [None, "/"])
async def test_a_cursor_cannot_leave_the_prefix(alice, witness, delimiter):
    witness.write("users/aaron/secret")
    for cursor, expected in {
        "users/bob/": [],
        "users/bob/a": [],
        "users/aaron/": ["users/alice/k"],
        "users/alice": ["users/alice/k"],
        "users/alice/": ["users/alice/k"],
        "users/alice/j": ["users/alice/k"],
        "users/alice/k": [],
    }.items():
        assert await keys_of(alice.list("users/alice/", start_after=cursor, delimiter=delimiter)) == expected, cursor
    for cursor in ("users/alice/../bob/", "users/alice/..\\bob\\"):
        with pytest.raises(InvalidArgument, match="start_after"):
            await keys_of(alice.list("users/alice/", start_after=cursor, delimiter=delimiter))


@pytest.mark.parametrize(
    "real", ["3/L4kqtJlcpXroDTDmJ+rmSpXd3dIbrHY+MTRCxf3vjVBH40Nr8X8g", "2~a.b-c_d", "a//b=", "null", ".x..y."]
)
async def test_ids_as_stores_write_them_are_sent_unchanged(server, real):
    server.s3.append(Answer(headers={"x-amz-version-id": real}))
    await server.bucket().get("k", version_id=real)
    await server.bucket().abort_multipart_upload("k", f"{real}\n")
    assert [sent.query for sent in server.requests] == [{"versionId": real}, {"uploadId": real}]


async def test_a_form_cannot_leave_its_key_prefix(sandbox, bucket, witness, phone):
    witness.write(SECRET, b"his")
    async with sandbox.client(identity=sandbox.root_credentials, strict_links=False) as backend:  # with no reply yet
        making = backend.bucket(bucket.name).presign_post(key_prefix="users/alice/")
        if sandbox.store == "seaweedfs":
            with pytest.raises(InvalidArgument, match="key_prefix does not hold"):
                await making
        else:
            form = await making
            for name, fields in (("..\\bob\\secret", {}), ("x", {"key": "users/alice/../bob/secret"})):
                await phone.post(form.url, data=form.fields | fields, files={"file": (name, b"hers")})
    assert witness.read(SECRET) == b"his"


@pytest.mark.parametrize("name", ["snowball-auto-extract", "X-Amz-Meta-Snowball-Auto-Extract"])
async def test_metadata_cannot_make_the_store_unpack_an_archive(server, name):
    bucket, metadata = server.bucket(), {name: "true"}
    for call in (bucket.put("k", b"", metadata=metadata), bucket.presign_put("k", metadata=metadata)):
        with pytest.raises(InvalidArgument, match="write other keys"):
            await call

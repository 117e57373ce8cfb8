"""What a backend needs besides sign-in: narrowed views, stable links, repeated completes and size limits."""

import io
import itertools
import time

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    CertificateIdentity,
    Client,
    ClientCredentials,
    ClientGrants,
    InvalidArgument,
    NotFound,
    Policy,
    TooLarge,
    WebIdentity,
)
from tests.support.faults import faults_before, hits

MIB = 1 << 20
on_minio = pytest.mark.parametrize("setup", ["minio"], indirect=True)


async def readable(view, name):
    found = []
    for key in ("a/1", "a/x/1", "b/1"):
        try:
            found.append((await view.bucket(name).get(key)).info.key)
        except AccessDenied:
            continue
    return found


@pytest.fixture
def objects(bucket, witness):
    for key in ("a/1", "a/x/1", "b/1"):
        witness.write(key)


@pytest.mark.usefixtures("objects")
async def test_a_second_policy_never_widens_the_first(client, name):
    first = client.with_policy(Policy.for_prefix(name, "a/", "read"))
    wider = first.with_policy(Policy.for_bucket(name))
    assert await readable(first, name) == await readable(wider, name) == ["a/1", "a/x/1"]
    with pytest.raises(AccessDenied):
        await wider.bucket(name).put("a/2", b"")
    assert await readable(first.with_policy(Policy.for_prefix(name, "a/x/")), name) == ["a/x/1"]
    with pytest.raises(InvalidArgument, match="cannot widen"):
        first.with_policy(Policy.for_prefix(name, "b/"))
    assert len(await readable(client, name)) == 3


@on_minio
@pytest.mark.usefixtures("objects")
@pytest.mark.slow
async def test_views_of_each_kind_of_service_identity_are_confined_and_cached(sandbox, client, name):
    source = ClientCredentials(sandbox.issuer.url, sandbox.issuer.client_id, sandbox.issuer.client_secret)
    identities = [kind(source, role_arn=sandbox.role_arn) for kind in (WebIdentity, ClientGrants)]
    for identity in (*identities, sandbox.add_user(name, "readwrite")):
        service, before = client.with_identity(identity), client.stats().exchanges
        for prefix, keys in [("a/x/", ["a/x/1"]), ("b/", ["b/1"])] * 2:
            assert await readable(service.with_policy(Policy.for_prefix(name, prefix)), name) == keys
        assert client.stats().exchanges == before + 2


@on_minio
@pytest.mark.usefixtures("objects")
async def test_a_deny_survives_a_second_policy(client, name):
    statements = [
        {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"},
        {"Effect": "Deny", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{name}/a/x/*"},
    ]
    view = client.with_policy({"Version": "2012-10-17", "Statement": statements})
    assert await readable(view.with_policy(Policy.for_prefix(name, "a/")), name) == ["a/1"]


async def test_a_misspelt_effect_is_not_carried_into_a_second_policy(server):
    everything = {"Action": "s3:*", "Resource": "arn:aws:s3:::*"}
    view = server.client().with_policy(Policy.for_prefix("box", "a/"))
    with pytest.raises(InvalidArgument, match="Effect"):
        view.with_policy({"Statement": [everything | {"Effect": effect} for effect in ("Allow", "allow")]})


@on_minio
async def test_identities_that_cannot_carry_a_policy_refuse(client):
    for identity in (CertificateIdentity(), await client.credentials()):
        with pytest.raises(InvalidArgument):
            client.with_identity(identity).with_policy(Policy.for_bucket("photos"))


async def test_a_stable_link_works(bucket, witness):
    witness.write("k", b"data")
    link = await bucket.presign_get("k", expires=300, stable_for=1200)
    assert link.expires_at.timestamp() >= time.time() + 295
    assert httpx.get(link.url).content == b"data"


async def test_a_stable_link_changes_once_a_window_and_always_has_its_time_left(server, travel):
    bucket, links = server.bucket(), []
    travel(1200 - time.time() % 1200 + 30)
    for _ in range(40):
        links.append(link := await bucket.presign_get("k", expires=300, stable_for=1200))
        assert 300 <= link.expires_at.timestamp() - time.time() <= 1500
        travel(60)
    assert [len(list(same)) for _, same in itertools.groupby(link.url for link in links)] == [20, 20]


async def test_a_complete_can_be_repeated_only_while_the_object_is_this_uploads(sandbox, bucket, witness):
    if_absent = sandbox.store != "ceph"  # which would ignore it
    tickets = [(await bucket.begin_upload("k", 4)).to_json() for _ in range(2)]
    for ticket in tickets:
        [link] = await bucket.presign_parts(ticket)
        httpx.put(link.url, headers=link.headers, content=b"data").raise_for_status()
    first = await bucket.complete_upload(tickets[0], if_absent=if_absent)
    assert (await bucket.complete_upload(tickets[0], if_absent=if_absent, repeat_ok=True)).etag == first.etag
    with pytest.raises(NotFound):
        await bucket.complete_upload(tickets[0])
    await bucket.complete_upload(tickets[1])
    with pytest.raises(NotFound):
        await bucket.complete_upload(tickets[0], repeat_ok=True)


@pytest.mark.parametrize(
    ("setup", "condition"),  # on Ceph a conditional write goes in one request
    [("ceph", {}), *itertools.product(["minio", "seaweedfs"], [{}, {"if_absent": True}])],
    ids=str,
)
@pytest.mark.over_httpx
async def test_a_complete_whose_reply_is_lost_knows_its_own_object(sandbox, bucket, witness, condition):
    data = bytes(6 << 20)
    with faults_before(sandbox.endpoint) as (url, faults):
        faults.lose_reply("CompleteMultipartUpload")
        async with Client(url, WebIdentity(sandbox.token("al"), role_arn=sandbox.role_arn)) as client:
            await client.bucket(bucket.name).put("k", data, part_size=5 << 20, **condition)
    assert (hits(faults), witness.read("k"), witness.uploads()) == (1, data, [])


@on_minio
async def test_max_size(bucket, witness, tmp_path):
    (file := tmp_path / "file").write_bytes(bytes(11))
    with file.open("rb") as opened:
        for data in (bytes(11), bytearray(11), io.BytesIO(bytes(11)), opened, iter([bytes(6)] * 2)):
            with pytest.raises(TooLarge):
                await bucket.put("k", data, max_size=10)
    with pytest.raises(TooLarge):
        await bucket.put("k", itertools.repeat(bytes(MIB)), max_size=20 * MIB)
    assert (witness.keys(), witness.uploads()) == ([], [])
    await bucket.put("k", iter([bytes(5)] * 2), max_size=10)
    assert witness.read("k") == bytes(10)

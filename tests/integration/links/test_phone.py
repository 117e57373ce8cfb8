"""Direct uploads and downloads. The phone is a plain HTTP client that knows nothing of the SDK."""

import asyncio
import contextlib
import json
import random
from datetime import timedelta
from urllib.parse import urlsplit

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    IntegrityError,
    InvalidArgument,
    NotFound,
    Policy,
    PreconditionFailed,
    ServiceError,
    UploadTicket,
    WebIdentity,
)
from tests.support.expiry import limit, seconds_left

PART = 5 << 20
VIDEO = random.Random(1).randbytes(2 * PART + 999)


@pytest.fixture
async def phone():
    async with httpx.AsyncClient(verify=False, timeout=30) as http:
        yield http


def over_the_wire(value):
    return json.loads(json.dumps(value.to_dict()))


def as_user(sandbox, client, name, subject="al", **claims):
    policy = Policy.for_prefix(name, "users/{sub}/")
    identity = WebIdentity(sandbox.token(subject, **claims), role_arn=sandbox.role_arn, policy=policy)
    return client.with_identity(identity).bucket(name)


async def send_part(phone, link, data=VIDEO):
    link = over_the_wire(link)
    body = data[link["offset"] : link["offset"] + link["size"]]
    (await phone.request(link["method"], link["url"], headers=link["headers"], content=body)).raise_for_status()


@pytest.mark.proxied
async def test_a_download_link(sandbox, client, bucket, witness, phone):
    witness.write(key := "users/al/a b+ü?.txt", b"hello")
    mine = as_user(sandbox, client, bucket.name)
    link = await mine.presign_get(key, download_name='Grüße "1";.txt', response_headers={"Content-Type": "a/b"})
    reply = await phone.get(link.url)
    assert (reply.content, reply.headers["content-type"]) == (b"hello", "a/b")
    assert reply.headers["content-disposition"] == (
        "attachment; filename=\"Gr__e _1__.txt\"; filename*=UTF-8''Gr%C3%BC%C3%9Fe%20%221%22%3B.txt"
    )
    assert (await phone.get(link.url.replace("a%20b", "c"))).status_code == 403
    assert "X-Amz" not in repr(link)
    before = client.stats().requests
    await mine.presign_get(key, expires=timedelta(days=7))
    assert client.stats().requests == before


@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph"])
@pytest.mark.slow
async def test_a_links_expires_at_is_capped_by_its_credentials(sandbox, client, bucket, witness, phone):
    async def outlive(ttl, expires):
        identity = limit(sandbox, WebIdentity(sandbox.token("al", ttl), role_arn=sandbox.role_arn), ttl)
        link = await client.with_identity(identity).bucket(bucket.name).presign_get("k", expires=expires)
        assert (await phone.get(link.url)).status_code == 200
        left = seconds_left(link)
        assert 0 < left <= 8
        await asyncio.sleep(left + 0.2)
        assert (await phone.get(link.url)).status_code == 403

    witness.write("k")
    await asyncio.gather(outlive(ttl=3600, expires=8), outlive(ttl=8, expires=3600))


@pytest.mark.parametrize("skew", [1200, -1200])
@pytest.mark.proxied
async def test_links_are_signed_by_the_stores_clock(sandbox, bucket, witness, phone, travel, skew):
    witness.write("k")
    identity = WebIdentity(sandbox.token("a"), role_arn=sandbox.role_arn)
    travel(skew)
    async with sandbox.client(identity=identity) as client:
        link = await client.bucket(bucket.name).presign_get("k", expires=60)
    assert (await phone.get(link.url)).status_code == 200


async def test_links_name_the_public_endpoint(sandbox, bucket, witness, phone):
    witness.write("k", b"hello")
    async with sandbox.client(public_endpoint="https://files.example.test/") as client:
        url = urlsplit((await client.bucket(bucket.name).presign_get("k")).url)
    assert (url.scheme, url.netloc) == ("https", "files.example.test")
    inside = f"{sandbox.endpoint}{url.path}?{url.query}"  # as a reverse proxy would pass it on
    assert (await phone.get(inside, headers={"Host": url.netloc})).content == b"hello"
    assert (await phone.get(inside)).status_code == 403


@pytest.mark.proxied
async def test_an_upload_link_binds_size_and_type(sandbox, client, bucket, witness, phone):
    mine = as_user(sandbox, client, bucket.name)
    link = over_the_wire(await mine.presign_put("users/al/k", size=5, content_type="image/png", if_absent=True))
    unsized = {name: value for name, value in link["headers"].items() if name != "content-length"}
    assert (await phone.put(link["url"], content=b"too much", headers=unsized)).status_code == 403
    assert (
        await phone.put(link["url"], content=b"12345", headers=unsized | {"content-type": "a/b"})
    ).status_code == 403
    assert witness.keys() == []
    assert (await phone.put(link["url"], content=b"12345", headers=link["headers"])).status_code == 200
    assert (await phone.put(link["url"], content=b"again", headers=link["headers"])).status_code == 412
    assert (witness.read("users/al/k"), witness.head_object(Key="users/al/k")["ContentType"]) == (b"12345", "image/png")


@pytest.mark.differs("seaweedfs", "`presign_post` works only with static keys", raises=InvalidArgument)
@pytest.mark.differs("ceph", "No `presign_post` under a session policy", raises=InvalidArgument)
@pytest.mark.proxied
async def test_a_form(sandbox, client, bucket, witness, phone):
    async def post(form, data=b"12345", **fields):
        return (await phone.post(form.url, data=form.fields | fields, files={"file": ("cat.png", data)})).status_code

    mine = as_user(sandbox, client, bucket.name)
    form = await mine.presign_post('users/al/"ü"', content_type="image/*")
    assert [await post(form, **{"Content-Type": kind}) for kind in ("text/html", "image/gif")] == [403, 204]
    form = await mine.presign_post(key_prefix="users/al/in/", size_range=(2, 5), content_type="image/png")
    refused = [await post(form, b"too much"), await post(form, b"1"), await post(form, key="users/al/else")]
    refused.append(await post(form, **{"Content-Type": "text/html"}))
    assert (all(400 <= status < 500 for status in refused), len(witness.keys())) == (True, 1)
    assert await post(form) == 204
    assert witness.keys() == ['users/al/"ü"', "users/al/in/cat.png"]


@pytest.mark.differs(
    "minio", "A session token over 4 KiB does not fit in a link (32 KiB from February 2025)", raises=InvalidArgument
)
@pytest.mark.proxied
async def test_a_long_session_token_fits_in_a_link(sandbox, client, bucket, witness, phone):
    witness.write("users/al/k")
    link = await as_user(sandbox, client, bucket.name, groups="g" * 2500).presign_get("users/al/k")
    assert (await phone.get(link.url)).status_code == 200


@pytest.mark.parametrize("setup", ["minio"])
async def test_a_link_that_would_not_work_is_refused(sandbox, client, bucket):
    mine = as_user(sandbox, client, bucket.name, groups="g" * 2500)
    await mine.put("users/al/k", b"ordinary calls work")
    before = client.stats().requests
    for _ in range(3):
        with pytest.raises(InvalidArgument, match="refuses in a link"):
            await mine.presign_get("users/al/k")
    assert client.stats().requests == before + 2, "one exchange, and one probe"


@pytest.mark.proxied
async def test_a_phone_dies_halfway_and_resumes(sandbox, client, bucket, witness, phone):
    mine = as_user(sandbox, client, bucket.name)
    ticket = (await mine.begin_upload("users/al/video", len(VIDEO), content_type="video/mp4")).to_json()
    first, second, _ = await mine.presign_parts(ticket)
    await send_part(phone, first)
    url = urlsplit(second.url)
    _, dying = await asyncio.open_connection(url.hostname, url.port)
    dying.write(f"PUT {url.path}?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {PART}\r\n\r\n".encode())
    dying.write(VIDEO[PART : PART + 100_000])
    await dying.drain()
    dying.transport.abort()

    async with sandbox.client() as another_process:
        mine = as_user(sandbox, another_process, bucket.name)
        assert await mine.missing_parts(ticket) == [2, 3]
        with pytest.raises(IntegrityError, match="2 of 3 parts"):
            await mine.complete_upload(ticket)
        links = await mine.presign_parts(json.loads(ticket))
        assert (
            await phone.put(links[1].url, headers=links[1].headers | {"content-length": "1000"}, content=bytes(1000))
        ).status_code == 403, "one byte too many"
        await asyncio.gather(*[send_part(phone, link) for link in links])
        await mine.complete_upload(ticket + "\r\n", if_absent=sandbox.store != "ceph")
    assert witness.read("users/al/video") == VIDEO
    assert (witness.head_object(Key="users/al/video")["ContentType"], witness.uploads()) == ("video/mp4", [])


@pytest.mark.parametrize("size", [0, 7])
@pytest.mark.proxied
async def test_a_tiny_resumable_upload_and_abort(sandbox, bucket, witness, phone, size):
    witness.write("k", b"old")
    ticket = await bucket.begin_upload("k", size)
    await send_part(phone, *await bucket.presign_parts(ticket))
    with pytest.raises(InvalidArgument if sandbox.store == "ceph" else PreconditionFailed):
        await bucket.complete_upload(ticket, if_absent=True)
    await bucket.complete_upload(ticket)
    assert witness.read("k") == VIDEO[:size]
    await bucket.abort_upload(ticket := await bucket.begin_upload("k", size))
    assert witness.uploads() == []
    with pytest.raises(NotFound):
        await bucket.missing_parts(ticket)


async def test_an_altered_ticket_gains_nothing(sandbox, client, bucket, witness, phone):
    mine = as_user(sandbox, client, bucket.name)
    ticket = (await mine.begin_upload("users/al/k", len(VIDEO))).to_dict()
    await send_part(phone, (await mine.presign_parts(ticket, [1]))[0])
    for change in ({"size": 1 << 40}, {"size": PART}, {"bucket": "other"}, {"key": "users/al/../bo/k"}):
        for call in (mine.missing_parts, mine.presign_parts, mine.complete_upload):
            with pytest.raises(InvalidArgument):
                await call(ticket | change)
    with pytest.raises(InvalidArgument, match="part number"):
        await mine.presign_parts(ticket, [10_000])
    for who, change in ((mine, {"key": "users/al/other"}), (as_user(sandbox, client, bucket.name, "bo"), {})):
        with pytest.raises((NotFound, AccessDenied), match=r"NoSuch(Upload|Key)|AccessDenied"):
            await who.presign_parts(ticket | change)
    assert witness.keys() == []


@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph"])
async def test_a_part_size_of_the_callers_choice(bucket, witness, phone):
    ticket = (await bucket.begin_upload("k", len(VIDEO), part_size=6 << 20)).to_dict()
    links = await bucket.presign_parts(ticket)
    assert (ticket["version"], [link.size for link in links]) == (2, [6 << 20, len(VIDEO) - (6 << 20)])
    await asyncio.gather(*[send_part(phone, link) for link in links])
    for change in ({"part_size": PART}, {"part_size": 1 << 30}, {"part_size": None}, {"version": 1}):
        with pytest.raises((InvalidArgument, IntegrityError)):
            await bucket.complete_upload(ticket | change)
        with contextlib.suppress(InvalidArgument):  # where the store's record holds only the size
            assert sum(link.size for link in await bucket.presign_parts(ticket | change)) == len(VIDEO)
    await bucket.complete_upload(ticket)
    assert (witness.read("k") == VIDEO, witness.uploads()) == (True, [])


@pytest.mark.differs("ceph", "A ticket of format 1 cannot complete", raises=ServiceError)
async def test_a_ticket_of_format_1_opens(bucket, witness, phone):
    """The ticket and its three parts are built by hand, as commit 5388072 defined them."""
    upload_id = witness.create_multipart_upload(Key="k")["UploadId"]
    for number, length in {9998: 1 + 7232, 9999: 1 + 1, 10_000: 1}.items():
        witness.upload_part(Key="k", UploadId=upload_id, PartNumber=number, Body=bytes(length))
    stored = f'{{"version": 1, "bucket": "{bucket.name}", "key": "k", "upload_id": "{upload_id}", "size": 40000}}'
    assert UploadTicket.parse(stored).to_json() == stored
    await send_part(phone, *await bucket.presign_parts(stored))
    await bucket.complete_upload(stored)
    assert witness.read("k") == VIDEO[:40_000]

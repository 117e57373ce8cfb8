import base64
import json
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import Client, Credentials, InvalidArgument, TransportError, UploadTicket, WebIdentity
from sts_sdk._transfer.upload.sources import part_size_for
from sts_sdk._transfer.upload.stream_parts import growing_part_size
from sts_sdk._transfer.upload.ticket import MAX_SIZE, seal
from tests.support.expiry import seconds_left
from tests.support.scripted import HANG, Answer

MIB = 1 << 20


async def test_a_session_token_with_signs():
    bucket = Client("http://store:9000", Credentials("A", "S", "a+b/c="), dialect="generic").bucket("box")
    assert "X-Amz-Security-Token=a%2Bb%2Fc%3D&" in (await bucket.presign_get("k")).url
    form = await bucket.presign_post("k")
    assert form.fields["x-amz-security-token"] == "a+b/c="
    assert {"x-amz-security-token": "a+b/c="} in json.loads(base64.b64decode(form.fields["policy"]))["conditions"]


async def test_credentials_are_refreshed_first_if_that_helps(server, travel):
    bucket = server.user_bucket(dialect="generic")
    await bucket.presign_get("k", expires=3600)
    travel(2400)  # not yet due for refresh
    links = [await bucket.presign_get("k", expires=3600) for _ in range(50)]
    assert all(3590 < seconds_left(link) <= 3600 for link in links)
    assert parse_qs(urlsplit(links[0].url).query)["X-Amz-Credential"][0].startswith("KEY2/")
    assert (len(server.exchanges), server.requests) == (2, [])


async def test_a_refresh_that_cannot_help_is_tried_once(server, travel):
    expires = time.time() + 300
    server.on_sts = lambda request: server.grant(request, expires)
    bucket = server.user_bucket()
    for _ in range(50):
        assert (await bucket.presign_get("k", expires=3600)).expires_at.timestamp() == int(expires)
        travel(5)
    assert len(server.exchanges) == 2


async def test_a_silent_sts_does_not_stop_presigning(server, travel, monkeypatch):
    monkeypatch.setattr("sts_sdk._auth.cache.local._STRETCH_WAIT", 0.05)
    client = server.client(WebIdentity("t"))
    await client.credentials()
    server.on_sts = HANG
    travel(3300)
    assert 290 < seconds_left(await client.bucket("box").presign_get("k", expires=3600)) <= 300


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["x-amz-copy-if-match", "x-amz-copy-source-if-match"]),
        ({"dialect": "aws"}, []),
        ({"strict_links": False}, []),
    ],
)
async def test_only_an_unknown_store_needs_the_devices_help_against_a_copy(server, options, names):
    assert sorted((await server.bucket(**options).presign_put("k")).headers) == names


async def test_a_proxys_own_refusal_does_not_pass_for_an_unknown_store(server):
    server.on_s3 = Answer(403)
    with pytest.raises(TransportError, match="dialect="):
        await server.bucket().presign_get("k")


async def test_bad_arguments(server):
    bucket = server.user_bucket()
    for call, cause in [
        (bucket.presign_get("k", expires=8 * 86400), "7 days"),
        (bucket.presign_get("k", expires=0), "positive"),
        (bucket.presign_get("k", download_name="a\r\nb"), "line break"),
        (bucket.presign_get("k", response_headers={"Set-Cookie": "x"}), "cannot override"),
        (bucket.presign_put("k", size=-1), "size"),
        (bucket.presign_post(), "either"),
        (bucket.presign_post(key_prefix="users/al"), "neighbours"),
        (bucket.presign_post("a${filename}"), "filename"),
        (bucket.presign_post("k", size_range=(5, 2)), "size_range"),
        (server.bucket(None).presign_get("k"), "identity"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            await call
    assert server.connections == 0


GOOD = {"version": 1, "bucket": "box", "key": "k", "upload_id": "u", "size": 1}


@pytest.mark.parametrize(
    "ticket",
    ["", "[]", "[" * 10_000, " " * 20_000, b"\xff", None, GOOD | {"version": 3}, GOOD | {"version": True}]
    + [GOOD | {"size": size} for size in (-1, 1.0, True, "1", 1 << 60)]
    + [GOOD | {name: value} for name in ("key", "upload_id") for value in ("", None, ["k"])],
    ids=lambda ticket: repr(ticket)[-40:],
)
def test_malformed_tickets(ticket):
    with pytest.raises(InvalidArgument, match="upload ticket"):
        UploadTicket.parse(ticket)


@given(st.integers(0, MAX_SIZE), st.integers(0, MAX_SIZE))
def test_a_tickets_parts_cover_its_size_and_an_altered_ticket_is_refused(size, other):
    ticket = UploadTicket("box", "k", "u", size)
    assert ticket.part_count < min(seal(size))
    assert 5 * MIB <= ticket.part_size <= 5 << 30
    assert sum(ticket._span(ticket.part_count)) == size
    assert (seal(size) == seal(other)) == (size == other)


@given(st.integers(0, 10_000 * (5 << 30)))
def test_ten_thousand_parts_suffice(size):
    assert size <= 10_000 * part_size_for(size, 8 * MIB) <= 10_000 * (5 << 30)


def test_ten_thousand_growing_parts_hold_over_five_tib():
    assert sum(growing_part_size(index, 8 * MIB) for index in range(10_000)) > 5 << 40

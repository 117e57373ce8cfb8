"""Tickets of format 2, whose record is an upload of its own. `test_phone.py` has what both formats share."""

import pickle

import httpx
import pytest

from sts_sdk import InvalidArgument, NotFound, Policy, UploadTicket, WebIdentity

pytestmark = pytest.mark.parametrize("setup", ["ceph"])


def send(links, data):
    for link in links:
        httpx.put(link.url, headers=link.headers, content=data[link.offset :][: link.size]).raise_for_status()


async def test_a_first_call_with_static_keys_gets_a_ticket_that_completes(sandbox, bucket, witness):
    async with sandbox.client(identity=sandbox.root_credentials) as first:
        ticket = await first.bucket(bucket.name).begin_upload("k", 4, tags={"a b": "c"})
    assert pickle.loads(pickle.dumps(ticket)) == UploadTicket.parse(ticket.to_json()) == ticket
    send(await bucket.presign_parts(ticket.to_json()), b"data")
    await bucket.complete_upload(ticket.to_json())
    assert (witness.read("k"), witness.uploads()) == (b"data", [])
    assert witness.get_object_tagging(Key="k")["TagSet"] == [{"Key": "a b", "Value": "c"}]
    assert (await bucket.stat("k")).metadata == {}
    with pytest.raises(NotFound):
        await bucket.complete_upload(ticket)


async def test_a_writer_needs_no_right_to_read(sandbox, client, bucket, witness):
    policy = Policy.for_prefix(bucket.name, "al/", "write")
    mine = client.with_identity(WebIdentity(sandbox.token("al"), role_arn=sandbox.role_arn, policy=policy))
    mine = mine.bucket(bucket.name)
    ticket = await mine.begin_upload("al/k", 4)
    send(await mine.presign_parts(ticket), b"data")
    await mine.complete_upload(ticket)
    assert (witness.read("al/k"), witness.uploads()) == (b"data", [])


async def test_no_field_can_be_changed_or_borrowed(bucket, witness):
    small, large = [(await bucket.begin_upload("k", size)).to_dict() for size in (4, 6 << 20)]
    send(await bucket.presign_parts(small), b"data")
    changes = [
        {"size": 5},
        {"part_size": 6 << 20},
        {"tags": "approved=yes"},
        {"version": 1},
        {"record_id": small["upload_id"]},
        {"record_id": "2~none"},
        {"record_id": large["record_id"], "size": large["size"]},
        {"upload_id": large["upload_id"]},
        {"upload_id": small["record_id"]},
        {"upload_id": small["record_id"], "version": 1},
    ]
    for change in changes:
        for call in (bucket.missing_parts, bucket.presign_parts, bucket.complete_upload):
            with pytest.raises(InvalidArgument, match="altered"):
                await call(small | change)
    for change in ({"part_size": 0}, {"part_size": True}, {"size": 1 << 50}, {"record_id": ""}, {"tags": {}}):
        with pytest.raises(InvalidArgument, match="no valid"):
            UploadTicket.parse(small | change)
    assert witness.keys() == []
    await bucket.complete_upload(small)
    await bucket.abort_upload(large)
    assert (witness.read("k"), witness.uploads()) == (b"data", [])

"""A part that is sent again replaces the earlier send, also on a store that lists both."""

import asyncio

import pytest

from sts_sdk import IntegrityError, InvalidArgument, UploadTicket

pytestmark = [pytest.mark.parametrize("setup", ["minio", "seaweedfs"]), pytest.mark.slow]

# A store that lists every send does so in random order, so one wrong send alone could go unnoticed.
EARLIER = [b"old%d" % number for number in range(9)]


def send(witness, ticket, *bodies, number=1):
    for body in bodies:
        witness.upload_part(Key=ticket.key, UploadId=ticket.upload_id, PartNumber=number, Body=body)


@pytest.mark.parametrize("earlier", [EARLIER, [b"longer", b"x"] * 5], ids=["same size", "other sizes"])
async def test_a_later_send_wins(bucket, witness, earlier):
    ticket = await bucket.begin_upload("k", 4)
    send(witness, ticket, *earlier)
    await asyncio.sleep(1)
    send(witness, ticket, b"last")
    parts = [(part.number, part.size) async for part in bucket.list_parts("k", ticket.upload_id)]
    assert parts == [(1, 4), (9998, 5), (9999, 1), (10_000, 1)]
    await bucket.complete_upload(ticket)
    assert witness.read("k") == b"last"


async def test_sends_in_one_second_give_the_last_or_are_asked_for_again(bucket, witness):
    ticket = await bucket.begin_upload("k", 4)
    send(witness, ticket, *EARLIER, b"last")
    try:
        await bucket.complete_upload(ticket)
    except IntegrityError:
        assert await bucket.missing_parts(ticket) == [1]
        send(witness, ticket, b"last")
        await bucket.complete_upload(ticket)
    assert witness.read("k") == b"last"


async def test_list_parts_gives_the_last_send_or_raises_until_the_part_is_sent_again(bucket, witness):
    ticket = UploadTicket(bucket.name, "k", await bucket.create_multipart_upload("k"), 4)
    send(witness, ticket, *EARLIER, b"last")
    try:
        parts = [part async for part in bucket.list_parts("k", ticket.upload_id)]
    except IntegrityError:
        send(witness, ticket, b"last")
        parts = [part async for part in bucket.list_parts("k", ticket.upload_id)]
    assert len(parts) == 1
    await bucket.complete_multipart_upload("k", ticket.upload_id, parts)
    assert witness.read("k") == b"last"


async def test_the_same_bytes_again_are_harmless(bucket, witness):
    ticket = await bucket.begin_upload("k", 4)
    send(witness, ticket, b"same", b"same", b"same")
    assert [part.number async for part in bucket.list_parts("k", ticket.upload_id)] == [1, 9998, 9999, 10_000]
    send(witness, ticket, b"a", b"b", number=10_000)  # only the length of the size record counts
    await bucket.complete_upload(ticket)
    assert witness.read("k") == b"same"


async def test_the_size_record_is_its_last_send(bucket, witness):
    ticket = await bucket.begin_upload("k", 4)
    send(witness, ticket, *[bytes(5)] * 9, bytes(8), number=9998)
    with pytest.raises(InvalidArgument, match="altered"):
        await bucket.missing_parts(ticket)
    send(witness, ticket, bytes(5), number=9998)
    assert await bucket.missing_parts(ticket) == [1]

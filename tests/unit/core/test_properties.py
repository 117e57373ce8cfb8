"""Random interleavings and splits, from fixed seeds."""

import asyncio
import itertools
import random
import time
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import Client, Error, InvalidArgument, WebIdentity
from sts_sdk._base import xml
from sts_sdk._base.arguments import parse_origin
from sts_sdk._base.semaphore import FairSemaphore
from sts_sdk._http.connection import Connection
from sts_sdk._http.lane import Lane
from sts_sdk._s3.base.headers import metadata_headers, metadata_text
from sts_sdk._s3.read import listing
from tests.support.scripted import CLOSE, RESET, Answer, error, stored, sts_error, until


@given(st.lists(st.tuples(st.sampled_from(["ask", "cancel", "finish", "turn"]), st.integers(1, 4)), max_size=60))
def test_the_gate_is_fifo_and_keeps_its_limit_under_any_interleaving(steps):
    async def run():
        gate, tasks, holders, order, overtaken = FairSemaphore(4), [], {}, [], []

        def note_overtaken(number):
            overtaken.extend(
                earlier for earlier in range(number) if earlier not in order and not tasks[earlier].cancelling()
            )

        async def hold(number, amount):
            await gate.wait(amount)
            order.append(number)
            # An earlier task may have been granted its share and not have run yet, so look one loop iteration later.
            asyncio.get_running_loop().call_soon(note_overtaken, number)
            holders[number] = (amount, done := asyncio.Event())
            try:
                assert sum(held for held, _ in holders.values()) <= 4
                await done.wait()
            finally:
                del holders[number]
                gate.give(amount)

        for step, amount in steps:
            if step == "ask":
                tasks.append(asyncio.create_task(hold(len(tasks), amount)))
            elif step == "cancel" and tasks:
                tasks[-amount % len(tasks)].cancel()
            elif step == "finish" and holders:
                list(holders.values())[amount % len(holders)][1].set()
            else:
                await asyncio.sleep(0)
        for _ in range(5 * len(tasks)):
            await asyncio.sleep(0)
            for _, done in holders.values():
                done.set()
        assert all(task.cancelled() or task.result() is None for task in tasks)
        assert (gate.free, gate.waiting) == (4, 0)
        assert (overtaken, len(order)) == ([], len(set(order)))

    asyncio.run(run())


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_pool_and_refresh_under_random_faults_cancellations_and_time(server, travel, seed):
    chance, owners, in_flight, violations, outcomes = random.Random(seed), {}, Counter(), [], Counter()

    async def sts(request):
        user = request.form["WebIdentityToken"]
        in_flight[user] += 1
        violations.extend(["two exchanges at once"] * (in_flight[user] > 1))
        await asyncio.sleep(chance.random() / 500)
        in_flight[user] -= 1
        if chance.random() < 0.2:
            return chance.choice([CLOSE, sts_error(503, "Down"), Answer(body="<")])
        answer = server.grant(request, subject=user)
        owners[f"KEY{server.granted}"] = user
        return answer

    def s3(request):
        violations.extend(
            ["another's credentials"] * (not request.path.startswith(f"/box/{owners[request.access_key]}/"))
        )
        violations.extend(["too many leases"] * (store.stats().connections_in_use > 4 + 2))
        faults = [CLOSE, RESET, Answer(503), error(403, "InvalidAccessKeyId"), stored(b"cut", cut_after=0)]
        return chance.choice(faults) if chance.random() < 0.15 else stored(request.path.encode())

    async def actor():
        for turn in range(60):
            user = chance.choice("abc")
            view = store.with_identity(WebIdentity(user))
            travel(chance.choice([0, 0, 0, 5, 40]))
            try:
                async with asyncio.timeout(chance.choice([0.001, 0.004, 5])):
                    assert (await view.credentials()).subject == user
                    assert (await view.bucket("box").get(f"{user}/{turn}")).data == f"/box/{user}/{turn}".encode()
                outcomes["done"] += 1
            except (TimeoutError, Error) as failure:
                outcomes[type(failure).__name__] += 1

    server.on_sts, server.on_s3, server.lifetime = sts, s3, 900
    store = server.client(None, max_connections=4, max_exchanges=2)
    await asyncio.gather(*[actor() for _ in range(10)])
    await until(lambda: not store.stats().exchanges_in_flight)
    stats = store.stats()
    assert (violations, stats.connections_in_use, stats.requests_waiting, store._cache._pending) == ([], 0, 0, {})
    assert min(outcomes["done"], outcomes["TimeoutError"], stats.exchanges) > 10
    server.on_s3, server.on_sts = stored(), server.grant
    assert (await store.with_identity(WebIdentity("a")).credentials()).expires_at.timestamp() > time.time()


def pieces(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:stop] for start, stop in itertools.pairwise(edges)]


def connection():
    link = Connection(parse_origin("http://h", ""), memoryview(bytearray(1 << 16)), [], lambda link: None)
    link.connection_made(mock.Mock(is_closing=lambda: False, get_write_buffer_size=lambda: 0))
    link.lane = Lane(1, "max_connections", 60)
    return link


@pytest.mark.parametrize("meanwhile", [None, "cancelled", b"200", b"408"])
async def test_a_batched_request_is_not_written_after_a_cancellation_or_a_stray_reply(meanwhile):
    link = connection()
    link.lane = Lane(2, "max_connections", 60)
    link.lane.take(2)
    reply = link.send("PUT", "/", {"a": "b"}, b"body", 1)
    if meanwhile == "cancelled":
        reply.close()
    elif meanwhile:
        stray = b"HTTP/1.1 %s X\r\nContent-Length: 0\r\n\r\n" % meanwhile
        link.get_buffer(-1)[: len(stray)] = stray
        link.buffer_updated(len(stray))
    await asyncio.sleep(0)
    written = [] if meanwhile else [mock.call(b"PUT / HTTP/1.1\r\na: b\r\n\r\nbody")]
    assert (link._transport.write.call_args_list, link.reusable) == (written, meanwhile is None)
    assert reply.complete == (meanwhile == b"408")


def feed(exchanges):
    """Run (method, pieces of the reply) pairs through one connection."""

    async def run():
        link, replies = connection(), []
        for method, parts in exchanges:
            replies.append(link.send(method, "/", {}, b"", 1))
            for part in parts:
                if not replies[-1].error:
                    link.get_buffer(-1)[: len(part)] = part
                    link.buffer_updated(len(part))
        return link, replies

    return asyncio.run(run())


cut_lists = st.lists(st.integers(0, 500), max_size=12)


@given(
    st.lists(
        st.tuples(st.sampled_from(["length", "chunked", "head", "continue"]), st.binary(max_size=60), cut_lists),
        max_size=4,
    )
)
def test_replies_parse_the_same_under_any_split(script):
    exchanges = []
    for kind, body, cuts in script:
        framing = b"Content-Length: %d\r\n\r\n%s" % (len(body), b"" if kind == "head" else body)
        if kind == "chunked":
            chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in pieces(body, cuts))
            framing = b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nTrailer: x\r\n\r\n"
        early = b"HTTP/1.1 100 Continue\r\nEarly: x\r\n\r\n" if kind == "continue" else b""
        wire = early + b"HTTP/1.1 200 OK\r\nETag: a b\r\nX-Empty:\r\n" + framing
        exchanges.append(("HEAD" if kind == "head" else "GET", pieces(wire, cuts)))
    link, replies = feed(exchanges)
    assert link.reusable
    for (kind, body, _), reply in zip(script, replies, strict=True):
        assert (reply.complete, reply.status, reply.header(b"etag"), len(reply.raw_headers)) == (True, 200, "a b", 3)
        assert b"".join(reply.chunks) == (b"" if kind == "head" else body)


@given(st.integers(0, 70), st.binary(min_size=1, max_size=8), cut_lists)
def test_damaged_replies_never_crash_the_connection(place, damage, cuts):
    wire = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"
    _, [reply] = feed([("GET", pieces(wire[:place] + damage + wire[place:], cuts))])
    assert reply.error is None or (isinstance(reply.error, Error) and not reply.complete)


@given(cut_lists)
def test_notifications_parse_the_same_under_any_split(cuts):
    line = '{"Records":[{"eventName":"e","eventTime":"2025-01-01T00:00:00Z","s3":{"object":{"key":"ü %d"}}}]}\n '
    events = Client("store.example").bucket("box").listen()
    for part in pieces((line % 1 + line % 2).encode(), cuts):
        events._read([part])
    assert [event.key for event in events._ready] == ["ü 1", "ü 2"]


awkward_characters = st.sampled_from("\0\t\n\r\x1f\x7f\x85\u2028\ufffe &<>=?")
texts = st.text(st.characters(codec="utf-8") | awkward_characters, max_size=30)


@given(texts)
def test_text_round_trips_through_xml_unless_xml_forbids_a_character(text):
    if any((character < " " and character not in "\t\n\r") or character in "\ufffe\uffff" for character in text):
        with pytest.raises(InvalidArgument, match="control character"):
            xml.leaf("Key", text)
    else:
        assert xml.parse(xml.document("Root", xml.leaf("Key", text))).findtext("Key") == text


@given(texts)
def test_text_round_trips_through_metadata_unless_it_has_a_control_character(text):
    if any(character < " " or character in "\x7f\x85\u2028\u2029" for character in text):
        with pytest.raises(InvalidArgument, match="control character"):
            metadata_headers({"name": text})
    else:
        [value] = metadata_headers({"name": text}).values()
        assert (metadata_text(value), value.isascii() and value.isprintable()) == (text, True)


ENTRY = (
    "<Contents><Key>{}</Key><LastModified>2025-01-02T03:04:05.678Z</LastModified><ETag>&#34;ab-2&#34;</ETag>"
    "<Size>7</Size>{}<StorageClass>STANDARD</StorageClass></Contents>"
)
entries = st.tuples(
    st.text('ab/+%2 >"', min_size=1, max_size=6) | st.sampled_from(["a&amp;b", "ü", "a\r\nb", "<![CDATA[x]]>"]),
    st.sampled_from(["", "<Owner><ID>1</ID><DisplayName>me</DisplayName></Owner>", "<New>1</New>"]),
)


@given(
    st.lists(entries, max_size=3), st.sampled_from(["{}", "<!--{}-->", "<Other>{}</Other>", "\n{}\n", "<Contents/>{}"])
)
def test_the_fast_listing_parser_agrees_with_the_xml_parser(found, around):
    inside = around.format("".join(ENTRY.format(*entry) for entry in found))
    reply = mock.Mock(body=f'<ListBucketResult xmlns="urn:x"><Name>n</Name>{inside}</ListBucketResult>'.encode())
    quick = listing._split_plain_page(reply)
    if found and around == "{}" and all(key.isalpha() and key.isascii() and "New" not in more for key, more in found):
        assert quick is not None
    if quick is not None:
        assert list(map(list, quick[1])) == list(map(list, listing._parse_page(reply)[1]))


@given(st.binary(max_size=300), cut_lists, st.integers(1, 64), st.booleans())
def test_reading_into_buffers_gives_the_same_bytes_under_any_split(body, cuts, size, eager):
    async def run():
        link = connection()
        for _ in range(2):  # the connection must be fit for the next reply
            reply, received = link.send("GET", "/", {}, b"", 1), bytearray()

            async def read(reply=reply, received=received):
                while count := await reply.fill(buffer := memoryview(bytearray(size))):
                    received += buffer[:count]

            reader = asyncio.create_task(read())
            for part in pieces(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body), cuts):
                while part:
                    if eager:
                        await asyncio.sleep(0)
                    count = min(len(part), len(room := link.get_buffer(-1)))
                    room[:count], part = part[:count], part[count:]
                    link.buffer_updated(count)
            await reader
            assert (received, link.reusable) == (body, True)

    asyncio.run(run())

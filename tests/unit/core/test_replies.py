"""Replies that are broken, hostile or merely odd."""

import asyncio
import base64
import hashlib
import io
import itertools
import os
import random

import httpx
import pytest

from sts_sdk import (
    AccessDenied,
    BatchError,
    IntegrityError,
    OutcomeUnknown,
    Part,
    PreconditionFailed,
    ProtocolError,
    ServiceError,
    TransportError,
    blocking,
)
from sts_sdk._s3.base import paging
from tests.support.scripted import CLOSE, Answer, Raw, error, listing, stored

pytestmark = pytest.mark.usefixtures("quick_retries")
OK = b'HTTP/1.1 200 OK\r\nETag: "v1"\r\n'
BODY = bytes(range(100))
PART = 5 << 20


@pytest.fixture(params=["own", "httpx"])
async def bucket(request, server):
    async with httpx.AsyncClient(verify=False) as http:
        yield server.bucket(http_client=http if request.param == "httpx" else None)


def endless(start, piece):
    async def answer(request):
        request.writer.write(start)
        for _ in range(100_000_000 // len(piece)):
            request.writer.write(piece)
            await request.writer.drain()
            await asyncio.sleep(0)
        raise AssertionError("the client took 100 MB")

    return answer


async def keys(bucket):
    return [item.key async for item in bucket.list()]


BROKEN_HTTP = {
    "not HTTP": Raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
    "half a head": Raw(OK + b"Content-Len"),
    "endless headers": endless(OK, b"X-Pad: " + b"x" * 5000 + b"\r\n"),
    "one endless header": endless(OK + b"X-Pad: ", b"x" * 5000),
    "endless trailers": endless(OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"X-Pad: " + b"x" * 5000 + b"\r\n"),
    "two lengths": Raw(OK + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nabc"),
    "negative length": Raw(OK + b"Content-Length: -1\r\n\r\n"),
    "a length that never comes": Raw(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\nabc"),
    "bad chunk": Raw(OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"),
    "no length": Raw(OK + b"\r\nis this all?"),
    "upgrade": Raw(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"),
    "no content": Answer(204),
}


@pytest.mark.parametrize("kind", BROKEN_HTTP)
async def test_broken_http(server, bucket, kind):
    server.on_s3 = BROKEN_HTTP[kind]
    with pytest.raises(TransportError):
        await bucket.get("k")


@pytest.mark.parametrize(
    "answer",
    [
        endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 100),
        Raw(OK + b"Content-Length: 2\r\n\r\nabcdef", "go on"),
        Raw((OK + b"Content-Length: 2\r\n\r\nab") * 2, "go on"),
    ],
    ids=["endless 100", "bytes after the end", "two replies"],
)
async def test_more_than_one_reply(server, answer):
    server.on_s3 = answer
    with pytest.raises(ProtocolError):
        await server.bucket().get("k")


async def test_late_bytes_are_never_taken_for_the_next_reply(server, bucket):
    await bucket.get("k")
    server.requests[0].writer.write(OK + b"Content-Length: 5\r\n\r\nstale")
    await asyncio.sleep(0.05)
    assert (await bucket.get("k")).data == b"data"


async def test_odd_but_valid_http(server, bucket):
    server.s3.append(
        Raw(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n")
    )
    assert (await bucket.get("k")).data == b"ab"
    server.s3.append(Raw(b"HTTP/1.0 200 OK\r\n\r\n" + listing(["a"]).body.encode()))
    assert await keys(bucket) == ["a"]


async def test_response_headers_that_trickle_in_time_out(server):
    async def trickle(request):
        for byte in itertools.islice(itertools.chain(OK, itertools.cycle(b"x")), 500):
            request.writer.write(bytes([byte]))
            await request.writer.drain()
            await asyncio.sleep(0.02)

    server.on_s3 = trickle
    with pytest.raises(TransportError, match="silent"):
        await server.bucket(timeout=0.2).get("k")


ENTITIES = '<!DOCTYPE r [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><ListBucketResult>&b;</ListBucketResult>'
BROKEN_XML = {
    "oversized": endless(OK + b"Transfer-Encoding: chunked\r\n\r\n", b"10000\r\n" + b" " * 0x10000 + b"\r\n"),
    "deep": listing([], extra="<a>" * 50_000 + "</a>" * 50_000),
    "wide": listing([], extra="<a/>" * 300_000),
    "entities": Answer(body=ENTITIES),
    "entities in UTF-16": Answer(body=ENTITIES.encode("utf-16-le")),
    "cut short": Answer(body="<ListBucketResult><Contents>"),
    "empty": Answer(),
    "another document": Answer(body="<Other/>"),
    "no size": listing([], extra="<Contents><Key>k</Key></Contents>"),
    "truncated with no token": listing(["a"], extra="<IsTruncated>true</IsTruncated>"),
}


@pytest.mark.parametrize("kind", BROKEN_XML)
async def test_broken_documents(server, bucket, kind):
    server.on_s3 = BROKEN_XML[kind]
    with pytest.raises(ProtocolError):
        await keys(bucket)


@pytest.mark.parametrize("kind", ["same token", "cycle", "same keys", "only empty pages"])
async def test_a_listing_that_never_advances(server, monkeypatch, kind):
    monkeypatch.setattr(paging, "MAX_EMPTY_PAGES", 10)

    def page(request):
        count = len(server.requests)
        token = {"same token": "t", "cycle": f"t{count % 5}"}.get(kind, f"t{count}")
        return listing({"same keys": ["k"], "only empty pages": []}.get(kind, [f"k{count}"]), token)

    server.on_s3 = page
    with pytest.raises(ProtocolError, match="does not advance"):
        await keys(server.bucket())
    assert len(server.requests) < 20


async def test_keys_are_decoded_only_if_the_reply_says_so_and_tokens_never(server):
    server.s3.append(listing(["a b", "a+b", "a%20b"], "x+y=%41"))
    server.s3.append(listing([], "empty pages are fine"))
    server.s3.append(listing(["c+d", "c%2Bd", "c%2520d"], extra="<EncodingType>url</EncodingType>"))
    assert await keys(server.bucket()) == ["a b", "a%20b", "a+b", "c d", "c%20d", "c+d"]
    assert server.requests[1].query["continuation-token"] == "x+y=%41"


def rest(start, etag="v1"):
    return stored(BODY[start:], etag, 206, Content_Range=f"bytes {start}-99/100")


async def test_a_cut_get_resumes_under_its_etag(server, bucket):
    server.s3.extend([stored(BODY, cut_after=40), CLOSE, rest(40)])
    assert (await bucket.get("k", if_none_match="other")).data == BODY
    resumed = server.requests[-1].headers
    assert (resumed["range"], resumed["if-match"], "if-none-match" in resumed) == ("bytes=40-99", '"v1"', False)


@pytest.mark.parametrize(
    ("then", "kind"),
    [
        (rest(40, etag="v2"), IntegrityError),
        (error(412, "PreconditionFailed"), IntegrityError),
        (rest(30), ProtocolError),
        (stored(BODY), ProtocolError),
        (stored(BODY[40:90], status=206, Content_Range="bytes 40-99/100"), ProtocolError),
        (stored(BODY[40:], status=206, cut_after=0, Content_Range="bytes 40-99/100"), TransportError),
    ],
    ids=["other version", "412", "wrong range", "range ignored", "short", "never moves"],
)
async def test_a_cut_get_never_yields_short_or_mixed_data(server, bucket, then, kind):
    server.s3.append(stored(BODY, cut_after=40))
    server.on_s3 = then
    with pytest.raises(kind):
        await bucket.get("k")


async def test_a_range_that_the_server_ignores(server):
    server.on_s3 = stored(BODY)
    with pytest.raises(ProtocolError, match="other bytes"):
        await server.bucket().get("k", range=(10, 20))


@pytest.mark.parametrize(
    ("dialect", "etag", "requests"),
    [("generic", "0" * 32, 1), ("minio", "6fa459eaee8a4ca4894edb77e160355e", 3), ("seaweedfs", f"{'0' * 32}-1", 3)],
    ids=["unknown store", "UUID", "copied part"],
)
async def test_an_etag_that_only_looks_like_an_md5_is_no_alarm(server, dialect, etag, requests):
    def answer(request):
        first, _, last = request.headers.get("range", "").removeprefix("bytes=").partition("-")
        if not first:
            return stored(BODY, etag)
        return stored(BODY[int(first) : int(last) + 1], etag, 206, Content_Range=f"bytes {first}-{last}/{len(BODY)}")

    server.on_s3 = answer
    assert (await server.bucket(dialect=dialect).get("k")).data == BODY
    assert sum(request.method == "GET" for request in server.requests) == requests


@pytest.mark.parametrize("verify", [None, True])
async def test_ranges_with_no_content_length_are_checked(server, tmp_path, verify):
    def read():
        with blocking.Bucket(bucket).open("k", verify=verify) as file:
            return file.read()

    async def download():
        await bucket.download_file("k", tmp_path / "k", verify=verify)
        return (tmp_path / "k").read_bytes()

    bucket, etag = server.bucket(dialect="ceph"), hashlib.md5(b"right").hexdigest()
    head = f'HTTP/1.1 206 X\r\nETag: "{etag}"\r\nContent-Range: bytes 0-4/5\r\nTransfer-Encoding: chunked\r\n\r\n'
    for call in (lambda: asyncio.to_thread(read), download):
        server.s3.extend(Raw(f"{head}5\r\n{body}\r\n0\r\n\r\n".encode(), "go on") for body in ("right", "wrong"))
        assert await call() == b"right"
        with pytest.raises(IntegrityError, match="do not match"):
            await call()


async def test_verify_catches_wrong_bytes(server, tmp_path):
    bucket, etag = server.bucket(), hashlib.md5(b"right").hexdigest()
    for answer in (
        stored(b"wrong", etag),
        stored(b"wrong", "opaque"),
        stored(b"wrong", x_amz_checksum_crc32="AAAAAA=="),
    ):
        server.on_s3 = answer
        for call in (bucket.get("k", verify=True), bucket.download_file("k", tmp_path / "k", verify=True)):
            with pytest.raises(IntegrityError):
                await call
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("operation", ["copy", "complete"])
async def test_an_error_inside_a_200_is_retried_and_then_raised(server, operation):
    def is_it(request):
        return "x-amz-copy-source" in request.headers or (request.method == "POST" and "uploadId" in request.query)

    failure = Answer(body='<?xml version="1.0"?>\n  \n ' + error(0, "InternalError").body)
    server.on_s3 = lambda request: failure if is_it(request) else server.like_a_store(request)
    bucket = server.bucket()
    with pytest.raises(ServiceError, match="InternalError"):
        await (bucket.copy("a", "b") if operation == "copy" else bucket.put("k", bytes(PART + 1), part_size=PART))
    assert sum(map(is_it, server.requests)) == 6
    assert operation == "copy" or server.requests[-1].method == "DELETE"


async def test_a_part_is_resent_with_new_credentials_under_the_same_upload(server):
    def expire_at_part_two(request):
        is_due = request.query.get("partNumber") == "2" and request.access_key == "KEY1"
        return error(400, "ExpiredToken") if is_due else server.like_a_store(request)

    server.on_s3 = expire_at_part_two
    await server.user_bucket().put("k", bytes(2 * PART + 1), part_size=PART)
    twos = [
        (sent.access_key, sent.query["uploadId"]) for sent in server.requests if sent.query.get("partNumber") == "2"
    ]
    assert (twos, len(server.exchanges)) == ([("KEY1", "UPLOAD"), ("KEY2", "UPLOAD")], 2)


async def test_a_refused_part_stops_the_others_and_aborts(server):
    def refuse(request):
        return error(403, "AccessDenied") if "partNumber" in request.query else server.like_a_store(request)

    server.on_s3 = refuse
    with pytest.raises(AccessDenied):
        await server.bucket().put("k", itertools.repeat(bytes(PART), 1000), part_size=PART)
    assert len(server.requests) < 10
    assert [sent.query for sent in server.requests if sent.method == "DELETE"] == [{"uploadId": "UPLOAD"}]
    assert asyncio.current_task().cancelling() == 0


async def test_a_lost_reply_and_an_old_object_is_a_plain_failure(server):
    server.s3.extend([CLOSE, error(412, "PreconditionFailed")])
    with pytest.raises(PreconditionFailed):
        await server.bucket().put("k", b"x", if_absent=True)


async def test_a_conditional_write_that_is_never_answered_is_unknown(server):
    server.on_s3 = CLOSE
    with pytest.raises(OutcomeUnknown):
        await server.bucket(dialect="aws").put("k", b"x", if_absent=True)


async def test_a_raw_post_is_not_repeated(server):
    server.on_s3 = CLOSE
    with pytest.raises(TransportError):
        await server.bucket().request("POST", "k", query={"restore": ""})
    assert len(server.requests) == 1


async def test_batch_delete_has_a_digest_and_reports_each_key(server):
    failures = "".join(
        f"<Error><Key>{key}</Key><Code>{code}</Code></Error>" for key, code in [("a", "AccessDenied"), ("&lt;", "Odd")]
    )
    server.on_s3 = Answer(body=f"<DeleteResult>{failures}</DeleteResult>")
    with pytest.raises(BatchError, match="2 of 3") as caught:
        await server.bucket(dialect="aws").delete_many(["a", "<", "c"])
    assert {key: failure.code for key, failure in caught.value.failures.items()} == {"a": "AccessDenied", "<": "Odd"}
    assert (
        server.requests[0].headers["content-md5"]
        == base64.b64encode(hashlib.md5(server.requests[0].body).digest()).decode()
    )


async def test_hostile_keys_write_nothing_outside_the_folder(server, tmp_path):
    hostile = ["p/../evil", "p/a/../../evil", f"p/{tmp_path}/evil", "p/."]
    server.s3.append(listing([*hostile, "elsewhere/evil", "p/fine"]))
    with pytest.raises(BatchError) as caught:
        await server.bucket(raw_keys=True).download_folder("p", tmp_path / "down")
    assert caught.value.failures.keys() == set(hostile)
    assert [path.name for path in tmp_path.rglob("*")] == ["down", "fine"]


async def test_notifications_reconnect_and_are_bounded(server):
    record = '{"Records":[{"eventName":"e","eventTime":"2025-01-01T00:00:00Z","s3":{"object":{"key":"%s"}}}]}\n'
    server.s3.extend([Answer(body=" " + record % "a" + '{"Records":null}\n{"Rec'), Answer(body=record % "b")])
    server.on_s3 = endless(OK + b"\r\n", b"x" * 100_000)
    seen = []
    with pytest.raises(ProtocolError, match="1 MiB"):
        async for event in server.bucket().listen():
            seen.append(event.key)
    assert seen == ["a", "b"]


@pytest.mark.parametrize("refusal", [error(400, "InvalidPart"), error(412, "PreconditionFailed")], ids=["400", "412"])
async def test_a_retried_complete_that_overtakes_the_first_still_succeeds(server, refusal):
    etag = hashlib.md5(bytes(16)).hexdigest() + "-1"
    still_open, gone = Answer(body="<ListPartsResult/>"), error(404, "NoSuchUpload")
    server.s3.extend([CLOSE, refusal, still_open, gone, stored(etag=etag)])
    assert (
        await server.bucket(dialect="generic").complete_multipart_upload("k", "U", [Part(1, "0" * 32)])
    ).etag == etag


LARGE = random.Random(2).randbytes(6 << 20)


def lose_the_parts(server, monkeypatch, times):
    """As MinIO: a Complete is cut, and its repeat finds the upload open and the parts gone."""
    monkeypatch.setattr("sts_sdk._s3.write.multipart._SETTLING_DELAYS", ())
    completes = [CLOSE, error(400, "InvalidPart")] * times

    def answer(request):
        if "uploadId" in request.query and request.method == "POST" and completes:
            return completes.pop(0)
        return Answer(body="<ListPartsResult/>") if request.method == "GET" else server.like_a_store(request)

    server.on_s3 = answer


@pytest.mark.parametrize("kind", ["bytes", "BytesIO", "file"])
async def test_parts_that_the_store_lost_are_sent_once_more(server, monkeypatch, tmp_path, kind):
    lose_the_parts(server, monkeypatch, 1)
    counts = []
    with io.BytesIO() if kind == "BytesIO" else (tmp_path / "file").open("w+b") as file:
        file.write(b"skip" + LARGE)
        file.seek(4)
        source = LARGE if kind == "bytes" else file
        written = await server.bucket().put("k", source, part_size=PART, concurrency=1, progress=counts.append)
    assert b"".join(sent.body for sent in server.requests if sent.method == "PUT") == LARGE * 2
    assert (written.etag, sum(counts)) == ("whole-2", len(LARGE))
    assert [sent.method for sent in server.requests].count("DELETE") == 1


@pytest.mark.parametrize(
    ("data", "options", "losses"),
    [([LARGE], {}, 1), (LARGE, {"if_absent": True}, 1), (LARGE, {}, 2)],
    ids=["stream", "conditional", "twice"],
)
async def test_lost_parts_that_cannot_be_resent(server, monkeypatch, data, options, losses):
    lose_the_parts(server, monkeypatch, losses)
    with pytest.raises(OutcomeUnknown, match="may or may not"):
        await server.bucket(dialect="aws").put("k", data, part_size=PART, **options)
    assert sum("uploads" in sent.query for sent in server.requests) == losses


@pytest.mark.parametrize("as_path", [True, False])
async def test_a_file_that_changed_is_not_sent_once_more(server, monkeypatch, tmp_path, as_path):
    def lose_and_truncate(request):
        if "max-parts" in request.query:
            os.truncate(path, 0)
        return lose(request)

    (path := tmp_path / "file").write_bytes(LARGE)
    lose_the_parts(server, monkeypatch, 1)
    lose, server.on_s3, bucket = server.on_s3, lose_and_truncate, server.bucket()
    with path.open("rb") as file, pytest.raises(IntegrityError, match="changed during"):
        await (bucket.upload_file("k", path, part_size=PART) if as_path else bucket.put("k", file, part_size=PART))
    assert sum(sent.method == "PUT" for sent in server.requests) == 2


async def test_an_absurd_size_costs_a_download_no_memory(server, tmp_path):
    part = stored(bytes(1 << 20), status=206, Content_Range=f"bytes 0-1048575/{10**18}")
    server.s3.append(part)
    server.on_s3 = error(403, "AccessDenied")
    with pytest.raises(AccessDenied):
        await server.bucket().download_file("k", tmp_path / "k", part_size=1 << 20)
    assert list(tmp_path.iterdir()) == []


async def test_a_body_with_no_length_is_checked_unless_a_proxy_has_inflated_it(server, tmp_path):
    bucket, etag = server.bucket(dialect="ceph"), hashlib.md5(b"right").hexdigest()
    head = f'HTTP/1.1 200 OK\r\nETag: "{etag}"\r\nTransfer-Encoding: chunked\r\n\r\n'

    def reply_with(body):
        chunked = Raw(f"{head}{len(body):x}\r\n{body}\r\n0\r\n\r\n".encode(), "go on")
        server.on_s3 = lambda request: stored(b"right", etag) if request.method == "HEAD" else chunked

    for body in ("right", "inflated"):
        reply_with(body)
        await bucket.download_file("k", tmp_path / "k")
        assert (await bucket.get("k")).data == (tmp_path / "k").read_bytes() == body.encode()
    reply_with("wrong")
    for call in (bucket.get("k"), bucket.download_file("k", tmp_path / "k")):
        with pytest.raises(IntegrityError):
            await call

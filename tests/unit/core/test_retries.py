"""What is repeated, what is corrected, and what is given up."""

import asyncio
import socket
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from sts_sdk import (
    AccessDenied,
    Client,
    ExchangeMisconfigured,
    NotFound,
    ProtocolError,
    ServiceError,
    TransportError,
    WebIdentity,
)
from sts_sdk._core import retry, service
from tests.support.scripted import CLOSE, KEYS, RESET, Answer, error, stored

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.mark.parametrize(
    "fault",
    [
        CLOSE,
        RESET,
        error(500, "InternalError"),
        error(503, "SlowDown"),
        Answer(429),
        Answer(502, "<html>"),
        error(400, "RequestTimeout"),
        error(409, "ConditionalRequestConflict"),
    ],
)
async def test_transient_faults_are_retried(server, fault):
    server.s3.extend([fault] * 3)
    assert (await server.bucket(dialect="generic").put("k", b"body")).etag == "v1"
    assert [sent.body for sent in server.requests] == [b"body"] * 4


async def test_a_lasting_failure_surfaces_with_its_status(server):
    server.on_s3 = error(503, "SlowDown", "Reduce your rate")
    with pytest.raises(ServiceError, match="GetObject box/k failed with 503 SlowDown: Reduce your rate") as caught:
        await server.bucket().get("k")
    assert (caught.value.status, caught.value.code, caught.value.request_id) == (503, "SlowDown", "R1")
    assert len(server.requests) == 6


async def test_max_attempts_of_one_turns_retries_off(server):
    server.on_s3 = CLOSE
    with pytest.raises(TransportError):
        await server.bucket(max_attempts=1).get("k")
    assert len(server.requests) == 1


async def test_nobody_listening_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{unused.getsockname()[1]}", KEYS) as client:
            with pytest.raises(TransportError, match=r"could not connect to http://127\.0\.0\.1"):
                await client.bucket("box").get("k")


@pytest.mark.slow
async def test_backoff_grows_with_jitter_and_retry_after_is_obeyed_within_a_cap(server, monkeypatch):
    monkeypatch.setattr(retry, "MAX_DELAY", 1.2)
    events = []
    server.s3.extend([Answer(503)] * 3 + [error(503, "SlowDown", Retry_After=wait) for wait in (1, 60)])
    await server.bucket(on_event=events.append).get("k")
    delays = [event.details["delay"] for event in events if event.kind == "retry"]
    assert delays[0] <= 0.002 < delays[2] <= 0.008
    assert 1 <= delays[3] <= 1.1
    assert delays[4] == 1.2
    assert server.requests[4].at - server.requests[3].at >= 1


@pytest.mark.slow
async def test_retries_add_little_load_to_an_overloaded_store(server):
    server.on_s3 = error(503, "SlowDown")
    bucket = server.bucket()
    outcomes = await asyncio.gather(*[bucket.get("k") for _ in range(1000)], return_exceptions=True)
    assert {outcome.status for outcome in outcomes} == {503}
    assert len(server.requests) < 1150


async def test_the_budget_does_not_fail_calls_in_a_brief_overload(server, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.2)
    calls = 2 * service.RetryBudget.BURST
    server.s3.extend([Answer(503)] * calls)
    bucket = server.bucket()
    await asyncio.gather(*[bucket.get("k") for _ in range(calls)])
    assert len(server.requests) == 2 * calls


@pytest.mark.parametrize(
    ("status", "kind", "attempts"), [(404, NotFound, 1), (413, ServiceError, 1), (502, ServiceError, 6)]
)
async def test_html_error_pages(server, status, kind, attempts):
    server.on_s3 = Answer(status, "<!DOCTYPE html><html><h1>Oh no</h1>" + "<p>filler</p>" * 100_000)
    with pytest.raises(kind, match="Oh no") as caught:
        await server.bucket(dialect="generic").put("k", b"")
    assert (caught.value.status, len(server.requests)) == (status, attempts)
    assert len(str(caught.value)) < 500


async def test_a_web_console_is_not_mistaken_for_a_store(server):
    server.on_s3 = Answer(200, "<!doctype html><title>Console</title>", {"Content-Type": "text/html"})
    bucket = server.bucket()
    for call in (bucket.get("k"), bucket.put("k", b""), bucket.exists("k"), bucket.delete("k")):
        with pytest.raises(ProtocolError, match="web console"):
            await call


async def test_bare_errors_to_head(server):
    server.s3.extend([Answer(404), Answer(403), Answer(404), Answer(403)])
    bucket = server.bucket()
    with pytest.raises(NotFound):
        await bucket.stat("k")
    with pytest.raises(AccessDenied):
        await bucket.stat("k")
    assert await bucket.exists("k") is False
    with pytest.raises(AccessDenied):
        await bucket.exists("k")


async def test_redirects_are_not_followed(server):
    async with type(server)() as other:
        server.on_s3 = server.on_sts = Answer(307, headers={"Location": other.url})
        for identity, expected in ((KEYS, ServiceError), (WebIdentity("t"), ExchangeMisconfigured)):
            with pytest.raises(expected, match="Redirects are not followed"):
                await server.bucket(identity).get("k")
    assert other.connections == 0


def signed_at(request):
    return datetime.strptime(request.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize("method", ["get", "stat"])
@pytest.mark.parametrize("skew", [1200, -1200])
async def test_a_skewed_clock_is_corrected_for_signing(server, skew, method):
    server.skew = skew
    server.on_s3 = lambda sent: (
        stored() if abs(signed_at(sent) - server.now()) < 5 else error(403, "RequestTimeTooSkewed")
    )
    bucket = server.bucket()
    await asyncio.gather(*[getattr(bucket, method)("k") for _ in range(10)])
    before = len(server.requests)
    await bucket.get("k")
    assert len(server.requests) == before + 1


@pytest.mark.parametrize("skew", [1200, -1200])
async def test_expiry_is_judged_by_the_stores_clock(server, travel, skew):
    server.skew, server.lifetime = skew, 900
    client = server.client(WebIdentity("t"))
    await client.credentials()
    travel(600)
    assert (await client.credentials()).access_key == "KEY1"
    travel(305)
    assert (await client.credentials()).access_key == "KEY2"


async def test_a_slow_reply_does_not_move_the_clock(server, travel):
    def slow(request):
        answer = stored(Date=time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time())))
        travel(15)
        return answer

    server.on_s3 = slow
    client = server.client()
    await client.bucket("box").get("k")
    assert client._s3.runtime.clock.offset == 0


@pytest.mark.parametrize("age", ["3600", "0"])  # a cache that has just revalidated its copy may say 0
async def test_the_old_date_of_a_cached_reply_does_not_move_the_clock(server, age):
    server.s3.append(stored(Date=formatdate(time.time() - 3600, usegmt=True), Age=age))
    bucket = server.bucket()
    await bucket.get("k")
    await bucket.get("k")
    assert signed_at(server.requests[1]) == pytest.approx(time.time(), abs=600)


async def test_a_bucket_at_another_endpoint_is_named(server):
    server.on_s3 = error(301, "PermanentRedirect", x_amz_bucket_region="eu-north-1")
    with pytest.raises(ServiceError, match="region eu-north-1"):
        await server.bucket().get("k")
    assert len(server.requests) == 1


async def test_headers_that_proxies_rewrite_are_unsigned(server):
    await server.bucket(dialect="generic").put("k", b"body", content_type="a/b")
    [sent] = server.requests
    assert "=content-md5;content-type;host;x-amz-content-sha256;x-amz-date," in sent.headers["authorization"]
    assert sent.headers["host"] == f"127.0.0.1:{server.port}"
    assert not {"transfer-encoding", "content-encoding", "x-amz-trailer"} & sent.headers.keys()
    assert sent.body == b"body"


async def test_events_and_stats(server):
    def hook(event):
        events.append(event)
        raise RuntimeError("a hook's fault fails nothing")

    events = []
    server.s3.append(Answer(503))
    client = server.client(WebIdentity("t"), on_event=hook)
    await client.bucket("box").get("k")
    assert [(event.kind, event.details.get("status")) for event in events] == [
        ("request", 200),
        ("exchange", None),
        ("request", 503),
        ("retry", None),
        ("request", 200),
    ]
    stats = client.stats()
    assert (stats.requests, stats.retries, stats.exchanges, stats.identities) == (3, 1, 1, 1)
    assert (stats.connections_in_use, stats.connections_idle, stats.requests_waiting) == (0, 1, 0)

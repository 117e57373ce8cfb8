"""When credentials are exchanged, refreshed and replaced."""

import asyncio
import logging
import time
import traceback

import pytest

from sts_sdk import (
    AccessDenied,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    ServiceError,
    TokenExpired,
    TokenRejected,
    WebIdentity,
)
from tests.support.scripted import CLOSE, HANG, Answer, error, stored, sts_error, until

pytestmark = pytest.mark.usefixtures("quick_retries")
IPV = "InvalidParameterValue"


async def settled(client):
    await until(lambda: not client.stats().exchanges_in_flight)


async def test_the_exchange_sends_the_standard_sts_parameters(server):
    policy = {"Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}]}
    identity = WebIdentity("t", role_arn="arn:r", duration=900, policy=policy, session_name="me", access_token="at")
    await server.client(identity).credentials()
    [sent] = server.exchanges
    assert sent.target == "/"
    assert "authorization" not in sent.headers
    assert sent.form == {
        "Action": "AssumeRoleWithWebIdentity",
        "Version": "2011-06-15",
        "WebIdentityToken": "t",
        "WebIdentityAccessToken": "at",
        "RoleArn": "arn:r",
        "RoleSessionName": "me",
        "DurationSeconds": "900",
        "Policy": '{"Version":"2012-10-17",'
        '"Statement":[{"Effect":"Allow","Action":["s3:GetObject"],"Resource":["*"]}]}',
    }


async def test_claim_mode_sends_no_role(server):
    await server.user_bucket().get("k")
    assert server.exchanges[0].form.keys() == {"Action", "Version", "WebIdentityToken"}


async def test_sts_may_live_elsewhere(server):
    async with type(server)() as sts:
        await server.user_bucket(sts_endpoint=sts.url).get("k")
    assert (len(sts.exchanges), len(sts.requests), len(server.exchanges), len(server.requests)) == (1, 0, 0, 1)


@pytest.mark.parametrize("lifetime", [900, 120])
async def test_one_exchange_serves_all_requests(server, lifetime):
    server.lifetime = lifetime
    bucket = server.user_bucket()
    await asyncio.gather(*[bucket.get("k") for _ in range(100)])
    assert len(server.exchanges) == 1


async def test_refresh_starts_between_70_and_85_percent(server, travel):
    client = server.client(WebIdentity("t"))
    await client.credentials()
    travel(3600 * 0.69)
    await client.credentials()
    assert client.stats().exchanges_in_flight == 0
    travel(3600 * 0.17)
    assert (await client.credentials()).access_key == "KEY1"
    await settled(client)
    assert (await client.credentials()).access_key == "KEY2"


@pytest.mark.parametrize("kind", ["file", "plain", "async", "returns an awaitable"])
async def test_each_exchange_asks_the_source_again(server, travel, tmp_path, kind):
    path = tmp_path / "token"

    async def read():
        return path.read_text(encoding="utf-8-sig")

    source = {"file": path, "plain": lambda: path.read_text("utf-8-sig"), "async": read}.get(kind, lambda: read())
    client = server.client(WebIdentity(source))
    for text in (b"A\n", b"\xef\xbb\xbfB  \r\n"):
        path.write_bytes(text)
        await client.credentials()
        travel(3601)
    assert [sent.form["WebIdentityToken"] for sent in server.exchanges] == ["A", "B"]


async def test_a_missing_token_file_is_named(server, tmp_path):
    with pytest.raises(ExchangeMisconfigured, match="nowhere"):
        await server.client(WebIdentity(tmp_path / "nowhere")).credentials()


async def test_a_failing_callable_is_an_outage_with_its_cause(server):
    with pytest.raises(ExchangeUnavailable) as caught:
        await server.client(WebIdentity(lambda: {}["gone"])).credentials()
    assert isinstance(caught.value.__cause__, KeyError)


async def test_a_refresh_that_gives_the_same_expiry_is_not_repeated(server, travel):
    expires = time.time() + 120
    server.on_sts = lambda request: server.grant(request, expires)
    client = server.client(WebIdentity("t", duration=3600))
    for _ in range(115):
        await client.bucket("box").get("k")
        await settled(client)
        travel(1)
    assert len(server.exchanges) == 2


@pytest.mark.parametrize("trouble", [HANG, CLOSE, Answer(body="<garbage"), sts_error(503, "Down")], ids=str)
@pytest.mark.slow
async def test_valid_credentials_outlast_a_troubled_sts(server, monkeypatch, trouble):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)  # standing still, or the back-off could run out meanwhile
    client = server.client(WebIdentity("t"), timeout=0.4)
    await client.credentials()
    server.on_sts = trouble
    now += 3100
    for _ in range(20):
        await client.bucket("box").get("k")
    assert trouble is not HANG or client.stats().exchanges_in_flight == 1  # the GETs did not wait for it
    await settled(client)
    await client.bucket("box").get("k")
    assert client.stats().exchanges <= 2, "it backs off"
    server.on_sts = server.grant
    now += 31
    await client.credentials()
    await settled(client)
    assert (await client.credentials()).access_key == "KEY2"


async def test_with_nothing_valid_an_outage_is_raised_and_recovery_is_immediate(server):
    server.on_sts = sts_error(503, "Down")
    client = server.client(WebIdentity("t"))
    with pytest.raises(ExchangeUnavailable) as caught:
        await client.credentials()
    assert (caught.value.status, caught.value.code, caught.value.request_id) == (503, "Down", "R2")
    server.on_sts = server.grant
    assert (await client.credentials()).access_key == "KEY1"


async def test_a_cancelled_caller_does_not_end_the_exchange(server):
    go = asyncio.Event()

    async def slow(request):
        await go.wait()
        return server.grant(request)

    server.on_sts = slow
    client = server.client(WebIdentity("t"))
    first, second = (asyncio.create_task(client.credentials()) for _ in range(2))
    await until(lambda: server.exchanges)
    first.cancel()
    go.set()
    assert (await second).access_key == "KEY1"
    assert len(server.exchanges) == 1


async def test_a_provider_that_sts_cannot_reach_once_is_retried(server):
    server.sts.append(sts_error(400, IPV, "dial tcp: connection refused"))
    assert (await server.client(WebIdentity("t")).credentials()).access_key == "KEY1"


@pytest.mark.parametrize(
    ("answer", "kind", "attempts"),
    [
        (sts_error(400, "ExpiredTokenException"), TokenExpired, 1),
        (sts_error(400, "InvalidIdentityToken"), TokenRejected, 1),
        (sts_error(403, "IDPRejectedClaim"), TokenRejected, 1),
        (sts_error(403, "AccessDenied"), TokenRejected, 1),
        (sts_error(400, IPV, "Invalid kid value dial tcp"), TokenRejected, 1),
        (sts_error(400, IPV, "dial tcp"), ExchangeUnavailable, 6),
        (sts_error(400, IPV, "502 Bad Gateway"), ExchangeUnavailable, 6),
        (sts_error(400, "IDPCommunicationError"), ExchangeUnavailable, 6),
        (sts_error(400, "Throttling"), ExchangeUnavailable, 6),
        (Answer(502, "<html>Bad gateway</html>"), ExchangeUnavailable, 6),
        (Answer(200, "<Other/>"), ExchangeUnavailable, 2),
        (sts_error(400, IPV, "invalid token expiry"), ExchangeMisconfigured, 1),
        (sts_error(400, "PackedPolicyTooLarge"), ExchangeMisconfigured, 1),
        (sts_error(403, "AccessDenied", "Not authorized to perform sts:Assume"), ExchangeMisconfigured, 1),
        (Answer(404, "<html>Not here</html>"), ExchangeMisconfigured, 1),
    ],
)
async def test_refusals_are_told_apart(server, answer, kind, attempts):
    server.on_sts = answer
    with pytest.raises(kind) as caught:
        await server.client(WebIdentity("t")).credentials()
    assert (type(caught.value), len(server.exchanges)) == (kind, attempts)


async def test_credentials_that_arrive_expired_are_an_error_not_a_loop(server):
    server.lifetime = -5
    with pytest.raises(ExchangeUnavailable, match="already expired"):
        await server.user_bucket().get("k")
    assert len(server.exchanges) == 1


@pytest.mark.parametrize("method", ["get", "stat"])
@pytest.mark.parametrize("refusal", [error(403, "InvalidAccessKeyId"), error(400, "ExpiredToken")], ids=["403", "400"])
async def test_forgotten_credentials_cost_one_exchange_however_many_saw_it(server, refusal, method):
    bucket = server.user_bucket()
    await bucket.get("k")
    for dead in ("KEY1", "KEY2"):
        server.on_s3 = lambda request, dead=dead: refusal if request.access_key == dead else stored()
        await asyncio.gather(*[getattr(bucket, method)("k") for _ in range(50)])
    assert len(server.exchanges) == 3


@pytest.mark.parametrize("method", ["get", "stat"])
async def test_access_denied_causes_no_exchange(server, method):
    server.on_s3 = error(403, "AccessDenied")
    with pytest.raises(AccessDenied):
        await getattr(server.user_bucket(), method)("k")
    assert len(server.exchanges) == 1
    assert [sent.method for sent in server.requests] == {"get": ["GET"], "stat": ["HEAD", "GET"]}[method]


async def test_a_store_that_rejects_all_credentials_causes_few_exchanges(server):
    server.on_s3 = error(403, "InvalidAccessKeyId")
    bucket = server.user_bucket()
    for _ in range(20):
        with pytest.raises(AccessDenied, match="InvalidAccessKeyId"):
            await bucket.get("k")
    assert len(server.exchanges) == 2


async def test_echoed_secrets_reach_no_error_or_log(server, caplog):
    caplog.set_level(logging.DEBUG)
    server.session_token = "hush-session"
    server.on_s3 = lambda request: Answer(502, f"<html>{request.headers}</html>")
    server.sts.append(lambda request: sts_error(400, IPV, f"bad token {request.form['WebIdentityToken']}"))
    shown = ""
    for token, expected in (("hush-one", TokenRejected), ("hush-two", ServiceError)):
        with pytest.raises(expected, match="secret") as caught:
            await server.bucket(WebIdentity(token)).get("k")
        shown += "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))
    assert "retry" in caplog.text
    assert "hush-" not in shown + caplog.text


async def test_an_exchange_that_is_cancelled_before_it_begins_leaves_nothing(server):
    client, before = server.client(WebIdentity("t")), asyncio.all_tasks()
    caller = asyncio.create_task(client.credentials())
    await asyncio.sleep(0)
    assert client.stats().exchanges_in_flight == 1
    for task in asyncio.all_tasks() - before:
        task.cancel()
    await asyncio.wait([caller])
    await settled(client)
    assert (server.exchanges, client._cache._pending) == ([], {})


async def test_a_source_that_turns_to_another_user_is_followed_even_to_an_earlier_expiry(server, travel):
    server.sts.append(lambda request: server.grant(request, subject="alice"))
    server.sts.append(lambda request: server.grant(request, server.now() + 200, "bob"))
    client = server.client(WebIdentity(lambda: "token"))
    assert (await client.credentials()).subject == "alice"
    travel(3100)
    await client.credentials()
    await settled(client)
    assert (await client.credentials()).subject == "bob"

"""Strangers' sign-ins cost little, and hold nobody else up."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
import tracemalloc

import jwt
import pytest

from sts_sdk import (
    ExchangeMisconfigured,
    ExchangeUnavailable,
    ProtocolError,
    RefreshToken,
    TokenExpired,
    TokenRejected,
    WebIdentity,
)
from sts_sdk._auth import context
from sts_sdk._auth.cache import sign_in as source
from tests.support.expiry import seconds_left
from tests.support.scripted import HANG, Answer, sts_error, until


def token(ttl=3600, **claims):
    return jwt.encode({"sub": "someone", "exp": int(time.time() + ttl), **claims}, "k" * 32)


def sign_in(store, token):
    return asyncio.create_task(store.with_identity(WebIdentity(token)).credentials())


def held_sts(server):
    """STS answers nothing until the event is set."""

    async def held(request):
        await go.wait()
        return server.grant(request)

    go, server.on_sts = asyncio.Event(), held
    return go


@pytest.mark.usefixtures("quick_retries")
async def test_failing_exchanges_do_not_spend_the_retries_of_s3(server):
    server.on_sts, store = sts_error(503, "Down"), server.client()
    await asyncio.gather(*[sign_in(store, f"t{number}") for number in range(100)], return_exceptions=True)
    server.s3.extend([Answer(503)] * 20)
    await asyncio.gather(*[store.bucket("box").get("k") for _ in range(20)])
    assert len(server.requests) == 40


async def test_abandoned_sign_ins_are_dropped_and_the_next_user_is_next(server):
    go, store = held_sts(server), server.client(None, max_exchanges=2)
    calls = [sign_in(store, f"gone-{number}") for number in range(400)]
    await until(lambda: store.stats().requests_waiting == 398 and len(server.exchanges) == 2)
    for call in calls:
        call.cancel()
    good = sign_in(store, "good")
    await until(lambda: store.stats().exchanges_in_flight == 3)
    go.set()
    await good
    assert [sent.form["WebIdentityToken"] for sent in server.exchanges] == ["gone-0", "gone-1", "good"]


async def test_a_caller_who_comes_back_just_after_leaving_is_served(server):
    go, store = held_sts(server), server.client(None, max_exchanges=1)
    calls = [sign_in(store, name) for name in ("first", "again")]
    await until(lambda: store.stats().requests_waiting)
    calls[1].cancel()
    again = sign_in(store, "again")
    go.set()
    assert (await again).access_key == "KEY2"


async def test_an_abandoned_exchange_is_not_retried(server):
    server.on_sts = Answer(503, delay=0.1)
    store = server.client(None)
    call = sign_in(store, "t")
    await until(lambda: server.exchanges)
    call.cancel()
    await until(lambda: not store.stats().exchanges_in_flight)
    assert len(server.exchanges) == 1


async def test_waiting_tokens_are_bounded_in_bytes_and_large_ones_leave_room(server, monkeypatch):
    monkeypatch.setattr(source, "MAX_WAITING_BYTES", 1_200_000)
    go, store = held_sts(server), server.client(None, max_exchanges=1)
    calls = [sign_in(store, f"{number:060000}") for number in range(30)]
    await until(lambda: sum(call.done() for call in calls) == 20)
    for refused in calls[10:]:
        with pytest.raises(ExchangeUnavailable, match="limit of 600,000 bytes"):
            await refused
    usual = sign_in(store, token())
    go.set()
    await asyncio.gather(usual, *calls[:10])
    await sign_in(store, "0" * 60_001)


async def test_a_signed_in_user_renews_ahead_of_strangers(server, travel):
    store = server.client(None, max_exchanges=1)
    await sign_in(store, "regular")
    travel(3601)
    go, calls = held_sts(server), [sign_in(store, f"new-{number}") for number in range(20)]
    calls.append(sign_in(store, "regular"))
    await until(lambda: store.stats().requests_waiting == 20)
    go.set()
    await asyncio.gather(*calls)
    assert server.exchanges[2].form["WebIdentityToken"] == "regular"


async def test_the_queue_for_sts_has_a_deadline_although_it_moves(server):
    async def slow(request):
        await asyncio.sleep(0.05)
        return server.grant(request)

    server.on_sts, store = slow, server.client(None, max_exchanges=1, pool_timeout=0.4)
    outcomes = await asyncio.gather(*[sign_in(store, f"t{number}") for number in range(200)], return_exceptions=True)
    assert (type(outcomes[-1]), "max_exchanges (1)" in str(outcomes[-1])) == (ExchangeUnavailable, True)


async def test_a_token_has_one_place_however_it_is_spelled(server):
    store, signed = server.client(None), token()
    digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
    spellings = [signed[:-1] + digits[digits.index(signed[-1]) + spare] for spare in range(4)]
    for spelling in (*spellings, f"{signed}="):
        await sign_in(store, spelling)
    for control in "\n\r\t":
        with pytest.raises(TokenRejected, match="line break"):
            WebIdentity(signed[:-5] + control + signed[-5:])
    assert (len(server.exchanges), store.stats().identities) == (1, 1)
    await sign_in(store, signed[:-1] + digits[(digits.index(signed[-1]) + 4) % 64])
    assert len(server.exchanges) == 2, "another signature"


async def test_a_token_that_expired_long_ago_is_not_sent(server):
    store = server.client(None)
    for expired in (token(-86_400), lambda: token(-86_400)):
        with pytest.raises(TokenExpired, match="was not sent"):
            await sign_in(store, expired)
    assert server.connections == 0
    await sign_in(store, token())  # its reply confirms our clock
    with pytest.raises(TokenExpired):
        await sign_in(store, token(-600))
    assert len(server.exchanges) == 1


async def test_a_clock_that_is_hours_ahead_locks_nobody_out(server):
    server.skew = -9 * 3600
    store = server.client(None)
    for number in range(3):
        await sign_in(store, token(server.skew + 900, jti=str(number)))


@pytest.mark.parametrize("quoted", ["timeout", "EOF", "role", "dial tcp", "x\ntimeout", "token is expired", "policy"])
async def test_text_quoted_from_a_token_does_not_classify_the_error(server, quoted):
    server.on_sts = sts_error(403, "AccessDenied", f"validation failed: no provider for issuer: {quoted}")
    with pytest.raises(TokenRejected) as caught:
        await sign_in(server.client(None), token(iss=quoted))
    assert (type(caught.value), len(server.exchanges)) == (TokenRejected, 1)


async def test_a_claim_named_like_the_stores_words_hides_no_misconfiguration(server):
    server.on_sts = sts_error(400, "InvalidParameterValue", "None of the given policies (`x`) are defined")
    with pytest.raises(ExchangeMisconfigured):
        await sign_in(server.client(None), token(policies="x", role="none of the given"))


@pytest.mark.slow
async def test_hanging_callables_and_token_files_do_not_stop_a_healthy_one(server, tmp_path):
    release, store = threading.Event(), server.client(None)
    os.mkfifo(fifo := tmp_path / "token")
    stuck = [sign_in(store, hanging) for hanging in [fifo, lambda: release.wait(60)] * 50]
    try:
        await asyncio.wait_for(sign_in(store, lambda: "healthy"), 10)
        await asyncio.wait_for(server.bucket().put("k", bytes(1 << 20)), 10)
    finally:
        release.set()
        os.close(os.open(fifo, os.O_WRONLY))
        await asyncio.gather(*stuck, return_exceptions=True)


async def test_threads_for_callables_are_bounded(server, monkeypatch):
    monkeypatch.setattr(context, "MAX_THREADS", 3)
    release, store = threading.Event(), server.client(None)
    stuck = [sign_in(store, lambda: release.wait(60) and "t") for _ in range(3)]
    with pytest.raises(ExchangeUnavailable, match="limit of 3 threads"):
        await sign_in(store, lambda: "one too many")
    release.set()
    await asyncio.gather(*stuck)
    await sign_in(store, lambda: "room again")


async def test_a_long_namespace_costs_no_memory(server):
    tags = "".join(f"<t{number}/>" for number in range(3000))
    server.on_s3 = Answer(body=f'<!--{" " * 600}--><Page xmlns="{"n" * 30_000}">{tags}</Page>')
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match="its root element is Page, not ServerSideEncryptionConfiguration"):
            await server.bucket(max_attempts=1).get_encryption()
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


async def test_a_token_file_that_rotates_late_is_still_followed(server, travel, tmp_path):
    def until_the_token_expires(request):
        return server.grant(request, jwt.decode(request.form["WebIdentityToken"], "k" * 32, ["HS256"])["exp"])

    (path := tmp_path / "token").write_text(token(1000))
    server.on_sts, client = until_the_token_expires, server.client(WebIdentity(path))
    for _ in range(99):
        await client.credentials()
        await until(lambda: not client.stats().exchanges_in_flight)
        travel(10)
    path.write_text(token(1000))
    assert seconds_left(await client.bucket("box").presign_get("k", expires=900)) > 890
    assert len(server.exchanges) < 20


def provider(server, *grants):
    server.s3.append(Answer(body=json.dumps({"issuer": server.url, "token_endpoint": f"{server.url}/token"})))
    server.s3.extend(grants)


def rotation(refresh_token, delay=0):
    return Answer(body=json.dumps({"id_token": "granted", "refresh_token": refresh_token}), delay=delay)


async def test_a_rotated_token_is_offered_again_if_saving_it_failed(server):
    def save(rotated):
        offered.append(rotated)
        if len(offered) == 1:
            raise OSError("the disk is full")

    offered, events = [], []
    provider(server, rotation("second"), rotation("second"))
    identity = WebIdentity(RefreshToken(server.url, "me", "first", on_rotate=save))
    client = server.client(identity, on_event=events.append)
    with pytest.raises(ExchangeUnavailable, match="on_rotate"):
        await client.credentials()
    await client.credentials()
    assert (offered, server.requests[-1].form["refresh_token"]) == (["second", "second"], "second")
    operations = {event.details["operation"] for event in events if event.kind == "request"}
    assert operations == {"OidcDiscovery", "OAuthToken", "AssumeRoleWithWebIdentity"}


async def run_program(server, body):
    program = f"""if True:
        import asyncio, os, sys
        from sts_sdk import *
        source = RefreshToken("{server.url}", "me", "first", on_rotate=print)
        client = Client("{server.url}", WebIdentity(source))
        async def in_flight():
            call = asyncio.create_task(client.credentials())
            await asyncio.to_thread(sys.stdin.readline)
            return call
        {body}
    """
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdin=-1, stdout=subprocess.PIPE)
    await until(lambda: len(server.requests) == 2, 30)
    try:
        return (await asyncio.wait_for(child.communicate(b"\n"), 15))[0].decode()
    finally:
        if child.returncode is None:
            child.kill()


@pytest.mark.slow
async def test_a_rotated_token_is_saved_when_the_loop_ends_without_closing(server):
    provider(server, rotation("second", delay=1))
    assert await run_program(server, "asyncio.run(in_flight())") == "second\n"


@pytest.mark.slow
async def test_a_child_forked_during_a_rotation_gets_an_error(server):
    provider(server, HANG)
    body = """(loop := asyncio.new_event_loop()).run_until_complete(in_flight())
        if os.fork() == 0:
            import signal; signal.alarm(10)
            try: asyncio.run(client.credentials())
            except Error as error: print(error, flush=True)
        else: os.wait()
        os._exit(0)"""
    assert "forked while its refresh token was in use" in await run_program(server, body)


@pytest.mark.slow
async def test_abandoned_sign_ins_are_dropped_from_the_queue_for_a_provider(server):
    async def answer(request):
        if request.method == "GET":
            return Answer(body=json.dumps({"issuer": server.url, "token_endpoint": f"{server.url}/token"}))
        await go.wait()
        return rotation("next")

    server.on_s3, go, store = answer, asyncio.Event(), server.client(None, max_exchanges=2)
    calls = [sign_in(store, RefreshToken(server.url, "me", f"r{number}")) for number in range(30)]
    await until(lambda: sum(sent.method == "POST" for sent in server.requests) == 2)
    for call in calls:
        call.cancel()
    await until(lambda: store.stats().exchanges_in_flight == 2 and not store.stats().requests_waiting)
    go.set()
    await sign_in(store, RefreshToken(server.url, "me", "good"))
    assert sum(sent.method == "POST" for sent in server.requests) == 3


async def test_abandoned_sign_ins_start_no_more_callables(server):
    release, started, store = threading.Event(), [], server.client(None)
    calls = [sign_in(store, lambda: started.append(True) or (release.wait(60) and "t")) for _ in range(600)]
    await until(lambda: started)
    for call in calls:
        call.cancel()
    release.set()
    await until(lambda: not store.stats().exchanges_in_flight)
    assert len(started) < 300


async def test_whatever_a_callable_raises_reaches_its_waiters(server):
    class Quit(BaseException):
        pass

    async def quitting():
        raise Quit

    with pytest.raises(Quit):
        await asyncio.wait_for(server.client(WebIdentity(quitting)).credentials(), 10)

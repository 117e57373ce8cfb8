"""Many identities in one client: the cache, policies, and the environment."""

import asyncio
import json
import ssl
import time
from datetime import UTC, datetime
from pathlib import Path

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import (
    AssumeRole,
    CertificateIdentity,
    Client,
    Credentials,
    CustomToken,
    ExchangeMisconfigured,
    ExchangeUnavailable,
    InvalidArgument,
    LdapIdentity,
    Policy,
    TokenExpired,
    TokenRejected,
    WebIdentity,
)
from sts_sdk._auth.cache import local, sign_in
from sts_sdk._auth.exchange import Exchange
from sts_sdk._auth.policy import fill_from
from tests.support.scripted import KEYS, sts_error, until

HOME = Policy.for_prefix("box", "users/{sub}/")


def token(subject="someone", ttl=3600):
    return jwt.encode({"sub": subject, "exp": int(time.time() + ttl)}, "k" * 32)


async def key_of(store, token, **options):
    return (await store.with_identity(WebIdentity(token, **options)).credentials()).access_key


def test_a_view_needs_no_loop_and_does_no_io():
    store = Client("http://127.0.0.1:1")
    store.with_identity(WebIdentity(Path("/no/such/file"))).bucket("box")
    assert store.stats().identities == store.stats().connections_idle == 0


@pytest.mark.slow
async def test_a_thousand_users_share_one_pool_and_keep_no_task(server):
    store = server.client(None, max_connections=8, max_exchanges=4)

    async def request(number):
        async with store.with_identity(WebIdentity(f"token-{number}")) as user:
            await user.bucket("box").get("k")

    await asyncio.gather(*[request(number % 1000) for number in range(2000)])
    assert len(server.exchanges) == 1000
    assert store.stats().identities == 1000
    assert server.connections <= 12
    assert len(asyncio.all_tasks()) == 1 + server.open


async def test_the_cache_key_covers_every_identity_option(server):
    store = server.client(None)
    variants = [{}, {"role_arn": "arn:a"}, {"role_arn": "arn:b"}, {"duration": 900}, {"session_name": "900"}]
    variants += [{"access_token": "x"}, {"policy": Policy.for_bucket("box")}, {"policy": Policy.for_bucket("bag")}]
    same = token()
    keys = [await key_of(store, same, **options) for options in variants * 2]
    assert len(set(keys)) == len(server.exchanges) == len(variants)
    assert await key_of(store, f" {same}\n") == keys[0]
    assert await key_of(store, same[:-4] + "AAAA") not in keys, "the same claims with another signature"


async def test_a_shared_callable_does_not_share_credentials(server):
    store, current_user = server.client(None), iter(["alice", "bob"]).__next__
    assert await key_of(store, current_user) != await key_of(store, current_user)


async def test_an_expired_token_misses_but_a_view_keeps_what_it_holds(server, travel):
    store, short = server.client(None), token(ttl=60)
    early, unused = (store.with_identity(WebIdentity(short)) for _ in range(2))
    held = await early.credentials()
    travel(61)
    server.on_sts = sts_error(400, "InvalidParameterValue", "Token is expired")
    for view in (unused, store.with_identity(WebIdentity(short))):
        with pytest.raises(TokenExpired):
            await view.credentials()
    assert await early.credentials() is held


async def test_a_lenient_store_is_asked_each_time_about_an_expired_token(server):
    store, expired = server.client(None), token(ttl=-5)
    assert await key_of(store, expired) != await key_of(store, expired)


async def test_the_least_recently_used_identity_is_evicted(server):
    store = server.client(None, max_identities=2)
    keys = [await key_of(store, name) for name in "abacab"]
    assert keys == ["KEY1", "KEY2", "KEY1", "KEY3", "KEY1", "KEY4"]
    assert store.stats().identities == 2


@pytest.mark.slow
async def test_bad_tokens_are_cached_briefly_and_evict_nothing(server, monkeypatch):
    monkeypatch.setattr(sign_in, "MAX_REJECTED", 50)
    store = server.client(None, max_identities=2)
    good = await key_of(store, "good")
    server.on_sts = sts_error(400, "InvalidIdentityToken")
    for name in [f"bad-{number}" for number in range(200)] + ["bad-199"] * 20:
        with pytest.raises(TokenRejected):
            await key_of(store, name)
    assert await key_of(store, "good") == good
    assert (len(server.exchanges), len(store._cache.source._rejected), len(store._cache._pending)) == (201, 50, 0)

    monkeypatch.setattr(sign_in, "REJECTED_SECONDS", 0.05)
    with pytest.raises(TokenRejected):
        await key_of(store, "not yet valid")
    server.on_sts = server.grant
    await asyncio.sleep(0.06)
    assert await key_of(store, "not yet valid") == "KEY2"


async def test_a_new_token_after_a_rejected_one_is_exchanged_at_once(server):
    server.sts.append(sts_error(400, "InvalidIdentityToken"))
    client = server.client(WebIdentity(iter(["bad", "good"]).__next__))
    with pytest.raises(TokenRejected):
        await client.credentials()
    assert (await client.credentials()).access_key == "KEY1"


async def test_a_token_that_is_rejected_later_no_longer_hits_the_cache(server, travel):
    store = server.client(None)
    await key_of(store, "opaque")
    travel(3100)
    server.on_sts = sts_error(400, "InvalidIdentityToken")
    await key_of(store, "opaque")
    await until(lambda: not store.stats().exchanges_in_flight)
    with pytest.raises(TokenRejected):
        await key_of(store, "opaque")


@pytest.mark.slow
async def test_a_login_storm_is_capped_and_starves_nobody(server, monkeypatch):
    monkeypatch.setattr(local, "MAX_PENDING", 200)
    store, go = server.client(None, max_connections=2, max_exchanges=3), asyncio.Event()
    await key_of(store, "regular")

    async def stuck(request):
        await go.wait()
        return server.grant(request)

    server.on_sts = stuck
    storm = asyncio.gather(*[key_of(store, f"new-{number}") for number in range(200)])
    await until(lambda: store.stats().requests_waiting == 197)
    assert (await store.with_identity(WebIdentity("regular")).bucket("box").get("k")).data == b"data"
    with pytest.raises(ExchangeUnavailable, match="waiting"):
        await key_of(store, "one too many")
    assert len(server.exchanges) == 1 + 3
    go.set()
    assert len(set(await storm)) == 200


async def test_forgetting(server):
    store = server.client(None)
    view = store.with_identity(WebIdentity("a"))
    await view.credentials()
    store.forget(WebIdentity("a"))
    assert store.stats().identities == 0
    assert (await view.credentials()).access_key == "KEY2"
    view.forget()
    pending = asyncio.create_task(key_of(store, "a"))
    await asyncio.sleep(0)
    view.forget()
    assert (await pending, store.stats().identities) == ("KEY3", 0)


async def test_roles_can_be_chained(server):
    identity = AssumeRole(WebIdentity("t", role_arn="arn:first"), role_arn="arn:second", external_id="ext")
    assert (await server.client(identity).credentials()).access_key == "KEY2"
    second = server.exchanges[1]
    assert (second.access_key, second.form["RoleArn"], second.form["ExternalId"]) == ("KEY1", "arn:second", "ext")
    assert "/us-east-1/sts/aws4_request" in second.headers["authorization"]


def test_credentials_export():
    credentials = Credentials("A", "S", "T", datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC), subject="me")
    assert credentials.to_dict() == {
        "Version": 1,
        "AccessKeyId": "A",
        "SecretAccessKey": "S",
        "SessionToken": "T",
        "Expiration": "2030-01-02T03:04:05Z",
    }
    assert credentials.to_env()["AWS_SESSION_TOKEN"] == "T"
    assert Credentials("A", "S").to_env() == {"AWS_ACCESS_KEY_ID": "A", "AWS_SECRET_ACCESS_KEY": "S"}


@pytest.mark.parametrize(
    "prefix", ["", "users/al", "users/{sub}", "/a/", "a//", "a/../", "a*/", "a?/", "${x}/", "{email}/"]
)
def test_prefixes_that_would_reach_too_far(prefix):
    with pytest.raises(InvalidArgument, match="prefix"):
        Policy.for_prefix("box", prefix)


@pytest.mark.parametrize("subject", ["*", "a?", "${jwt:sub}", "a/b", "a\\b", "..", ".", " ..", "", "a\nb", 7, None])
async def test_subjects_that_would_widen_the_policy(server, subject):
    forged = jwt.api_jws.encode(json.dumps({"sub": subject}).encode(), "k" * 32)
    with pytest.raises(InvalidArgument, match="sub") as caught:
        await key_of(server.client(None), forged, policy=HOME)
    assert isinstance(caught.value, TokenRejected)
    assert server.connections == 0


@given(st.text(min_size=1, max_size=30))
def test_a_subject_cannot_inject_into_the_policy(subject):
    try:
        filled = json.loads(fill_from(HOME.to_json(), {"sub": subject}))
    except InvalidArgument:
        assert set(subject) & set("*?$\\/") or subject.strip() in ("", ".", "..") or not subject.isprintable()
    else:
        assert filled["Statement"][0]["Resource"] == [f"arn:aws:s3:::box/users/{subject}/*"]


async def test_the_subject_comes_from_the_very_token_that_is_sent(server, travel):
    subjects = iter(["alice", "bob", "carol"])
    server.sts.extend([lambda request, who=who: server.grant(request, subject=who) for who in ("alice", "bob", "eve")])
    client = server.client(WebIdentity(lambda: token(next(subjects)), policy=HOME))
    for who in ("alice", "bob"):
        assert (await client.credentials()).subject == who
        assert f"users/{who}/*" in server.exchanges[-1].form["Policy"]
        travel(3601)
    with pytest.raises(ExchangeMisconfigured, match="eve"):
        await client.credentials()


@pytest.mark.parametrize("empty", ["", " ", "{}", {}, {"Statement": []}, "null", []])
def test_an_empty_policy_never_means_no_limit(empty):
    with pytest.raises(InvalidArgument, match="policy is empty"):
        WebIdentity("t", policy=empty)


async def test_the_size_limit_also_counts_the_subject(server):
    with pytest.raises(InvalidArgument, match="2,048"):
        WebIdentity("t", policy=Policy.for_prefix("box", "x" * 900 + "/"))
    with pytest.raises(TokenRejected, match="2,048"):
        await key_of(server.client(None), token("x" * 900), policy=HOME)


def test_policies_combine_in_any_form():
    shared = Policy.for_prefix("box", "shared/", "Read")
    both = HOME | shared
    assert len(json.loads(both.to_json())["Statement"]) == 3
    assert both == json.loads(HOME.to_json()) | shared == HOME | f"\ufeff{shared.to_json()}\r\n" == both | HOME


def test_a_policy_that_cannot_work_is_refused():
    with pytest.raises(InvalidArgument, match="silently ignores"):
        CertificateIdentity(policy=HOME)
    with pytest.raises(InvalidArgument, match="silently ignores"):
        CustomToken("t", role_arn="arn:r", policy=HOME)
    with pytest.raises(InvalidArgument, match="no token"):
        AssumeRole(KEYS, policy=HOME)
    with pytest.raises(InvalidArgument, match="no token"):
        LdapIdentity("user", "password", policy=HOME)


@pytest.fixture
def environ(monkeypatch):
    return lambda **names: [monkeypatch.setenv(f"AWS_{name}", str(value)) for name, value in names.items()]


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ({}, "AWS_ENDPOINT_URL"),
        ({"ENDPOINT_URL": "http://h"}, "AWS_WEB_IDENTITY_TOKEN_FILE"),
        ({"ENDPOINT_URL": "http://h", "ACCESS_KEY_ID": "a"}, "AWS_SECRET_ACCESS_KEY is not set"),
        ({"ENDPOINT_URL": "http://h", "CA_BUNDLE": "/no/such/file"}, "AWS_CA_BUNDLE"),
        ({"REGION": "eu-west-1", "WEB_IDENTITY_TOKEN_FILE": "t", "ROLE_ARN": "arn:minio:iam:::role/x"}, "ENDPOINT_URL"),
        ({"REGION": "eu-west-1", "WEB_IDENTITY_TOKEN_FILE": "t"}, "AWS_ROLE_ARN"),
    ],
)
def test_from_env_names_what_is_missing(environ, names, missing):
    environ(**names)
    with pytest.raises(InvalidArgument, match=missing):
        Client.from_env()


@pytest.mark.parametrize(
    ("names", "stores", "sts"),
    [
        (
            {"DEFAULT_REGION": "eu-west-1"},
            ["https://s3.eu-west-1.amazonaws.com"],
            ["https://sts.eu-west-1.amazonaws.com"],
        ),
        ({"ENDPOINT_URL": "http://a/\r\n", "REGION": "x"}, ["http://a"], ["http://a"]),
        ({"ENDPOINT_URL": "http://a, http://b"}, ["http://a", "http://b"], ["http://a", "http://b"]),
        ({"ENDPOINT_URL_S3": "http://s3", "ENDPOINT_URL": ""}, ["http://s3"], ["http://s3"]),
        ({"ENDPOINT_URL_S3": "http://s3", "ENDPOINT_URL": "http://a"}, ["http://s3"], ["http://a"]),
        ({"ENDPOINT_URL_STS": "http://sts", "ENDPOINT_URL": "http://a"}, ["http://a"], ["http://sts"]),
    ],
)
def test_from_env_endpoints(environ, names, stores, sts):
    environ(WEB_IDENTITY_TOKEN_FILE="t", ROLE_ARN="arn:aws:iam::123456789012:role/r", **names)
    client = Client.from_env()
    assert [client.endpoints, [str(node.origin) for node in client._cache.source.sts.nodes]] == [stores, sts]


async def test_from_env_static_keys_and_overrides(server, environ):
    environ(ACCESS_KEY_ID="AK\n", SECRET_ACCESS_KEY="S", SESSION_TOKEN="T", REGION="r-1", CA_BUNDLE="/no/such/file")
    async with Client.from_env(endpoint=server.url, ssl_context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as client:
        await client.bucket("box").get("k")
    [sent] = server.requests
    assert (sent.access_key, sent.headers["x-amz-security-token"]) == ("AK", "T")
    assert "/r-1/s3/" in sent.headers["authorization"]


@pytest.mark.parametrize("role", [None, "arn:aws:iam::role/seaweedfs", "arn:minio:iam:::role/abc"])
def test_no_request_to_aws_is_built_for_another_stores_role(role):
    sts = Client("s3.eu-west-1.amazonaws.com")._cache.source.sts
    with pytest.raises(ExchangeMisconfigured, match="needs a role"):
        Exchange(sts, WebIdentity("t", role_arn=role), {})
    assert b"123456789012" in Exchange(sts, WebIdentity("t", role_arn="arn:aws:iam::123456789012:role/r"), {})._form
    assert sts.nodes[0].origin.host == "sts.eu-west-1.amazonaws.com"

"""`segment`, `{iss}`, and the size of joined policies."""

import json
import re
import time
import uuid

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sts_sdk import (
    AssumeRole,
    ExchangeMisconfigured,
    InvalidArgument,
    OidcVerifier,
    Policy,
    TokenRejected,
    WebIdentity,
    segment,
)
from tests.support.clouds import ROLE

HOME = Policy.for_prefix("box", "users/{iss}/{sub}/")
TWO_ISSUERS = ["https://a.example", "https://b.example"]


def token(**claims):
    return jwt.encode({"exp": int(time.time() + 3600), **claims}, "k" * 32)


async def sent_statements(server, policy, role_arn=None, **claims):
    server.on_sts = lambda request: server.grant(request, subject=claims["sub"])
    await server.client(WebIdentity(token(**claims), role_arn=role_arn, policy=policy)).credentials()
    return json.loads(server.exchanges[-1].form["Policy"])["Statement"]


def with_albums(count):
    policy = Policy.for_prefix("photos", "users/{sub}/")
    for number in range(count):
        policy |= Policy.for_prefix("photos", f"albums/{uuid.UUID(int=number)}/", ["read", "read-write"][number % 2])
    return policy


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        ("0b6f6c5e-6f5a", "0b6f6c5e-6f5a"),
        ("repo:acme/site", "repo_3aacme_2fsite"),
        ("https://accounts.google.com", "https_3a_2f_2faccounts_2egoogle_2ecom"),
        ("Zoë_1", "_5ao_c3_ab_5f1"),
        ("", "_"),
        ("..", "_2e_2e"),
        ("\ud800", "_ed_a0_80"),
        ("a" * 128, "a" * 128),
        ("a" * 129, "a" * 62 + "__c12cb024a2e5551cca0e08fce8f1c5e314555cc3fef6329ee994a3db752166ae"),
    ],
    ids=range(9),
)
def test_segments_never_change_since_folders_are_named_by_them(text, folder):
    assert segment(text) == folder


@given(st.sets(st.text("aA_2e./*é", max_size=4) | st.text().map(("x" * 126).__add__), max_size=40))
def test_no_two_texts_give_one_segment(texts):
    assert len({segment(text) for text in texts}) == len(texts)


@given(st.text(max_size=300))
def test_a_segment_is_short_and_plain(text):
    assert re.fullmatch("[a-z0-9_-]{1,128}", segment(text))


@pytest.mark.parametrize(
    ("issuer", "folder"),
    [
        ("https://a.example/", segment("https://a.example/")),
        ("accounts.google.com", segment("https://accounts.google.com")),
        ("https://accounts.google.com", segment("https://accounts.google.com")),
    ],
)
async def test_the_issuer_is_filled_as_a_segment_and_the_subject_as_it_is(server, issuer, folder):
    statements = await sent_statements(server, HOME, iss=issuer, sub="Auth0|{iss}")
    assert statements[0]["Resource"] == [f"arn:aws:s3:::box/users/{folder}/Auth0|{{iss}}/*"]


@pytest.mark.parametrize("claims", [{}, {"iss": ""}], ids=str)
async def test_a_token_with_no_issuer_has_no_home(server, claims):
    with pytest.raises(TokenRejected, match="iss"):
        await sent_statements(server, HOME, sub="al", **claims)


SHARED_HOMES = [
    Policy.for_prefix("box", "users/{sub}/"),
    Policy.for_prefix("box", "users/{iss}-{sub}/"),
    Policy.for_key("box", "avatars/{sub}.jpg") | HOME,
    HOME.to_json().replace("{iss}/{sub}", "${jwt:sub}"),
]


@pytest.mark.parametrize("policy", SHARED_HOMES, ids=range(4))
def test_several_issuers_refuse_a_subject_without_its_issuer(server, policy):
    verifier, confined = OidcVerifier(TWO_ISSUERS, "app"), WebIdentity("t", policy=policy)
    store = server.client(WebIdentity("t"), verifier=verifier)
    for attempt in (
        lambda: server.client(confined, verifier=verifier),
        lambda: store.with_identity(confined),
        lambda: store.with_identity(AssumeRole(confined)),
        lambda: store.with_policy(policy),
    ):
        with pytest.raises(InvalidArgument, match="several issuers"):
            attempt()


@pytest.mark.parametrize(("issuers", "policy"), [(TWO_ISSUERS, HOME), (TWO_ISSUERS[0], SHARED_HOMES[0])], ids=range(2))
def test_homes_that_no_two_users_share_are_taken(server, issuers, policy):
    assert server.client(WebIdentity("t", policy=policy), verifier=OidcVerifier(issuers, "app"))


async def test_a_home_and_six_albums_fit_with_what_aws_needs(server):
    statements = await sent_statements(server, with_albums(6), ROLE, sub=str(uuid.UUID(int=7)))
    assert statements[-1]["Action"] == ["kms:GenerateDataKey", "kms:Decrypt"]


async def test_a_wider_second_policy_takes_no_room(server):
    view = server.client(WebIdentity(token(sub="someone"), policy=with_albums(10)))
    await view.with_policy(Policy.for_bucket("photos")).credentials()
    assert len(server.exchanges[0].form["Policy"]) == len(with_albums(10).to_json().replace("{sub}", "someone"))


async def test_a_policy_that_a_usual_subject_overfills_is_the_backends_fault(server):
    albums = next(count for count in range(30) if len(with_albums(count + 1).to_json()) > 2048)
    with pytest.raises(ExchangeMisconfigured, match="2,048"):
        await sent_statements(server, with_albums(albums), sub="s" * 64)


def test_joining_does_not_lend_one_buckets_prefix_to_another():
    joined = Policy.for_prefix("box", "a/", "read") | Policy.for_prefix("bag", "b/", "read")
    listings = [one for one in json.loads(joined.to_json())["Statement"] if "Condition" in one]
    assert [(one["Resource"][0], one["Condition"]["StringLike"]["s3:prefix"]) for one in listings] == [
        ("arn:aws:s3:::box", ["a/*"]),
        ("arn:aws:s3:::bag", ["b/*"]),
    ]


@pytest.mark.parametrize("key", ["", "a/", "/a", "a//b", "a/../b", "a*", "a?", "${jwt:sub}", None])
def test_keys_that_would_reach_too_far(key):
    with pytest.raises(InvalidArgument, match="key"):
        Policy.for_key("box", key)


@pytest.mark.parametrize(
    "part", [{"Condition": []}, {"Condition": "x"}, {"Condition": {"Bool": []}}, {"Action": [1]}, {"Resource": {}}]
)
def test_a_malformed_statement_is_refused(part):
    with pytest.raises(InvalidArgument, match=next(iter(part))):
        Policy({"Statement": {"Effect": "Allow", "Action": "s3:*", "Resource": "*", **part}})

"""A store that is not recognised, or not yet, behind a proxy that has faults of its own."""

import json

import pytest

from sts_sdk import (
    ClientCredentials,
    IntegrityError,
    InvalidArgument,
    LifecycleRule,
    Policy,
    ProtocolError,
    ServiceError,
    WebIdentity,
)
from tests.support.scripted import Answer, error, listing, stored, sts_error

pytestmark = pytest.mark.usefixtures("quick_retries")

HTML = {"Content-Type": "text/html; charset=utf-8"}
OLD_RULES = b"<LifecycleConfiguration><Rule><ID>old</ID></Rule></LifecycleConfiguration>"
LIMITED = [LifecycleRule(larger_than=9, expire_days=1)]


@pytest.mark.parametrize("status", [429, 502])
async def test_a_setting_is_not_deleted_when_the_look_at_it_met_an_outage(server, status):
    server.on_s3 = lambda request: Answer(status if request.method == "GET" else 204)
    with pytest.raises(ServiceError, match=str(status)):
        await server.bucket().set_encryption(None)
    assert {request.method for request in server.requests} == {"GET"}


async def test_old_lifecycle_rules_come_back_if_the_trial_write_loses_its_reply(server):
    held = [OLD_RULES]

    def answer(request):
        if request.method == "GET":
            return Answer(body=held[-1])
        held.append(request.body)
        return Answer(504 if b"Disabled" in request.body else 200)

    server.on_s3 = answer
    with pytest.raises(ServiceError, match="504"):
        await server.bucket().set_lifecycle(LIMITED)
    assert held[-1] == OLD_RULES


async def test_lifecycle_rules_get_no_trial_once_the_store_shows_that_it_keeps_limits(server):
    def answer(request):
        sent = [request.body for request in server.requests if request.body]
        return Answer(body=sent[-1] if sent else OLD_RULES, headers={"Server": "MinIO"})

    server.on_s3 = answer
    await server.bucket().set_lifecycle(LIMITED)
    assert [request.method for request in server.requests].count("PUT") == 1


async def test_a_size_bound_that_no_object_meets_is_refused(server):
    with pytest.raises(InvalidArgument, match="smaller_than"):
        await server.bucket().set_lifecycle([LifecycleRule(smaller_than=0, expire_days=1)])
    assert server.requests == []


@pytest.mark.parametrize("status", [520, 522, 524])
async def test_a_cdn_that_lost_the_store_is_asked_again(server, status):
    server.s3.extend([Answer(status, "<html>origin error</html>"), stored()])
    assert (await server.bucket().get("k")).data == b"data"


async def test_json_that_is_labelled_as_html(server):
    metadata = {"issuer": server.url, "token_endpoint": f"{server.url}/token"}
    documents = (metadata, {"access_token": "granted"}, policy := {"Statement": []})
    server.s3.extend(Answer(body=json.dumps(document), headers=HTML) for document in documents)
    bucket = server.bucket(WebIdentity(ClientCredentials(server.url, "me", "secret")))
    assert await bucket.get_policy() == policy


async def test_a_web_page_with_an_inline_image_is_not_taken_for_xml(server):
    server.on_s3 = Answer(body='<!DOCTYPE html><svg xmlns="http://www.w3.org/2000/svg"></svg>', headers=HTML)
    with pytest.raises(ProtocolError, match="web page"):
        await server.bucket().put("k", b"data")


@pytest.mark.parametrize("answer", [error(501, "NotImplemented"), listing([])], ids=["501", "listing"])
async def test_listen_does_not_wait_for_a_feature_that_is_missing(server, answer):
    answer.headers = {"Content-Type": "application/xml", "x-amz-request-id": f"tx{'0' * 21}-1-default"}
    server.on_s3 = answer
    with pytest.raises(ServiceError) as caught:
        await anext(aiter(server.bucket().listen(reconnect_for=2)))
    assert (caught.value.code, len(server.requests)) == ("NotImplemented", 1)


async def test_a_store_that_knows_no_wildcard_actions_gets_their_names(server):
    def exchange(request):
        actions = [action for one in json.loads(request.form["Policy"])["Statement"] for action in one["Action"]]
        if unknown := [action for action in actions if "*" in action]:
            return sts_error(500, "InternalError", f"parse policy err invalid action: '{unknown[0]}'")
        return server.grant(request)

    server.on_sts = exchange
    client = server.client(None)
    for token in ("one", "two"):
        await client.with_identity(WebIdentity(token, policy=Policy.for_prefix("box", "a/"))).credentials()
    assert len(server.exchanges) == 3
    assert "s3:AbortMultipartUpload" in server.exchanges[-1].form["Policy"]


def test_the_policy_of_a_bucket_lets_its_uploads_be_listed():
    statements = json.loads(Policy.for_bucket("box", "write").to_json())["Statement"]
    assert {
        "Effect": "Allow",
        "Action": ["s3:ListBucketMultipartUploads"],
        "Resource": ["arn:aws:s3:::box"],
    } in statements


async def test_metadata_that_the_store_dropped_is_reported(server):
    with pytest.raises(IntegrityError, match="did not keep x-amz-meta-owner"):
        await server.bucket().put("k", b"data", metadata={"owner": "alice"})


async def test_a_lock_that_cannot_be_checked_is_not_written(server):
    server.on_s3 = lambda request: stored(b"") if request.method == "PUT" else error(403, "AccessDenied")
    with pytest.raises(InvalidArgument, match="may not read"):
        await server.bucket().put("k", b"data", legal_hold=True)
    assert "PUT" not in [request.method for request in server.requests]

"""Stores that would take a setting's request for another, or accept it and keep nothing."""

import pytest

from sts_sdk import AccessDenied, ProtocolError, ServiceError
from tests.support.scripted import Answer, error, stored

NO_TAGS = Answer(body="<Tagging><TagSet/></Tagging>")


def methods(server):
    return {request.method for request in server.requests}


@pytest.mark.parametrize("dialect", ["minio", "generic"])
async def test_a_setting_that_is_not_set_is_not_deleted(server, dialect):
    server.on_s3 = error(404, "NoSuchCORSConfiguration")
    await server.bucket(dialect=dialect).set_cors([])
    assert methods(server) == {"GET"}


async def test_an_unknown_store_gets_no_change_that_cannot_be_checked(server):
    server.on_s3 = lambda request: error(403, "AccessDenied") if request.method == "GET" else stored()
    client = server.client()
    for call in (
        client.bucket("box").set_cors([]),
        client.bucket("box").set_tags("k", {}),
        client.delete_bucket("box"),
    ):
        with pytest.raises(AccessDenied):
            await call
    assert methods(server) == {"GET", "HEAD"}


async def test_an_unknown_store_that_keeps_tags_is_not_refused(server):
    held = [NO_TAGS]

    def answer(request):
        if request.method == "PUT":
            held.append(Answer(body=request.body))
        return held[-1] if request.method == "GET" else stored()

    server.on_s3 = answer
    await server.bucket().set_tags("k", {"a": "b"})
    assert await server.bucket().get_tags("k") == {"a": "b"}


async def test_tags_that_a_store_accepts_and_drops(server):
    server.on_s3 = lambda request: NO_TAGS if request.method == "GET" else stored()
    with pytest.raises(ServiceError, match="not stored as given"):
        await server.bucket().set_tags("k", {"a": "b"})


async def test_a_condition_that_the_reply_cannot_confirm(server):
    server.on_s3 = Answer(body="data")
    with pytest.raises(ProtocolError, match="lacks the ETag"):
        await server.bucket().get("k", if_match="v1")


async def test_a_range_that_nobody_asked_for_is_not_the_object(server):
    server.on_s3 = stored(Content_Range="bytes 0-3/9")
    with pytest.raises(ProtocolError, match="other bytes"):
        await server.bucket().get("k")

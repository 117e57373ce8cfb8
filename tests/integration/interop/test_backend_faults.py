"""A backend's own mistakes never open the store, and are never answered as the user's."""

import asyncio
import functools
import logging
import re
import threading

import httpx
import pytest
from fastapi import Depends, FastAPI

from sts_sdk import Credentials, InvalidArgument, OidcVerifier, Policy
from sts_sdk._backend import hooks
from sts_sdk.interop.fastapi import MediaLinks, SignedIn, add_error_handlers, upload_routes
from tests.support.scripted import until

SECRET, FILE = "s" * 32, {"name": "a", "size": 1}


@pytest.fixture
async def store(minio):
    async with minio.client(identity=None, verifier=OidcVerifier(minio.issuer.url, minio.issuer.client_id)) as store:
        yield store


def app_of(router):
    (app := FastAPI()).include_router(router, prefix="/m" * (not router.routes[0].path))
    return app


async def ask(minio, app, url="http://app/m", body=None, **headers):
    headers["authorization"] = f"Bearer {minio.token('alice')}"
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
        return await http.request("POST" if body else "GET", url, json=body, headers=headers)


def uploads(signed_in, bucket, **options):
    return app_of(upload_routes(signed_in, bucket, **{"key": lambda _, name: name, "max_size": 1} | options))


async def test_a_hook_that_is_an_empty_collection_still_runs(minio, store, box):
    class Recorder(list):
        def __call__(self, *arguments):
            self.append(arguments)
            return Policy.for_prefix(box.bucket, "elsewhere/")

    policy, before, aborted = Recorder(), Recorder(), Recorder()
    app = uploads(SignedIn(store, role_arn=minio.role_arn, policy=policy), box.bucket, before=before, aborted=aborted)
    assert (await ask(minio, app, body=FILE)).status_code == 403
    assert (len(policy), len(before), len(aborted)) == (1, 1, 1)


async def test_keys_that_can_sign_no_link(minio, store, box, caplog):
    async with minio.client(identity=minio.root_credentials) as service:
        signed_in, reserved = SignedIn(store, policy=Policy.for_bucket(box.bucket), via=service), []
        media = MediaLinks(service.bucket(box.bucket), "http://app/m", secret=SECRET)
        routes, links = uploads(signed_in, box.bucket, before=reserved.append), app_of(media.router)
        add_error_handlers(own := FastAPI())

        @own.get("/m")
        async def link(user=Depends(signed_in)):  # noqa: B008
            await user.bucket(box.bucket).presign_get("a")

        replies = [await ask(minio, routes, body=FILE), await ask(minio, links, media.url("a")), await ask(minio, own)]
        assert ([reply.status_code for reply in replies], reserved, box.uploads()) == ([500] * 3, [], [])
        assert len(re.findall("ERROR .*Sign with a WebIdentity", caplog.text)) == 3

    for app_with in (
        lambda service: app_of(MediaLinks(service.bucket(box.bucket), "http://app/m", secret=SECRET).router),
        lambda service: uploads(SignedIn(store, policy=Policy.for_bucket(box.bucket), via=service), box.bucket),
    ):
        async with minio.client(identity=minio.root_credentials) as service:
            app = app_with(service)
            with pytest.raises(InvalidArgument, match="Sign with a WebIdentity"):
                await app.router.lifespan_context(app).__aenter__()


async def test_a_backend_starts_while_its_store_is_down(minio, quick_retries):
    async with minio.client(endpoint="http://127.0.0.1:1", identity=minio.root_credentials) as service:
        app = app_of((media := MediaLinks(service.bucket("photos"), "http://app/m", secret=SECRET)).router)
        async with app.router.lifespan_context(app):
            assert (await ask(minio, app, media.url("a"))).status_code == 503


async def test_a_wrong_bucket_or_key_function(minio, store, box):
    signed_in = SignedIn(store, role_arn=minio.role_arn)
    with pytest.raises(InvalidArgument, match="bucket"):
        uploads(signed_in, "s3://photos/")
    assert (await ask(minio, uploads(signed_in, "no-such-bucket"), body=FILE)).status_code == 500
    for key in (None, "", "/users/a", "users//a"):
        app = uploads(signed_in, box.bucket, key=lambda *_, key=key: key)
        assert (await ask(minio, app, body=FILE)).status_code == 500, key


async def test_a_service_that_may_not_read(minio, box, caplog):
    async with minio.client() as client:
        for service in (
            client.with_policy(Policy.for_prefix(box.bucket, "other/")),
            client.with_identity(Credentials("unknown", "secret")),
        ):
            media = MediaLinks(service.bucket(box.bucket), "http://app/m", secret=SECRET)
            reply = await ask(minio, app_of(media.router), media.url("a.mp4"), **{"sec-fetch-dest": "video"})
            assert (reply.status_code, caplog.records[-1].levelno) == (500, logging.ERROR)


async def test_a_check_that_hangs(minio):
    async with minio.client(timeout=0.1) as service:
        media = MediaLinks(service.bucket("photos"), "http://app/m", secret=SECRET, check=lambda *_: asyncio.sleep(2))
        reply = await ask(minio, app_of(media.router), media.url("a"))
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")


async def test_slow_upload_hooks_hold_up_no_sign_in(minio, store, box, monkeypatch):
    monkeypatch.setattr(hooks, "MAX_THREADS", 1)
    monkeypatch.setattr(hooks, "_Threads", functools.cache(hooks._Threads.__wrapped__))
    begun, release = [], threading.Event()
    signed_in = SignedIn(store, role_arn=minio.role_arn, policy=lambda *_: Policy.for_bucket(box.bucket))
    app = uploads(signed_in, box.bucket, before=lambda upload: begun.append(upload) or release.wait())
    held = asyncio.create_task(ask(minio, app, body=FILE))
    await until(lambda: begun)
    try:
        assert (await asyncio.wait_for(ask(minio, uploads(signed_in, box.bucket), body=FILE), 9)).is_success
    finally:
        release.set()
        await held

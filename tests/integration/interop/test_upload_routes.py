"""`upload_routes`, as native apps call them. The role allows everything, and all users write to one folder."""

import asyncio
import itertools
import json
import os

import httpx
import pytest
from fastapi import FastAPI, HTTPException

from sts_sdk import InvalidArgument, NotFound, OidcVerifier, Policy
from sts_sdk.interop.fastapi import SignedIn, upload_routes
from tests.support.faults import faults_before
from tests.support.scripted import until

PART = 5 << 20
on_minio = pytest.mark.parametrize("setup", ["minio"], indirect=True)


class Backend:
    """Two workers, which answer in turn, and the log of their hooks' calls."""

    def __init__(self, sandbox, client, bucket, policy=None, via=None):
        self.signed_in = SignedIn(client, role_arn=None if via else sandbox.role_arn, policy=policy, via=via)
        self.tokens = {user: sandbox.token(user) for user in ("alice", "bob")}
        self.calls, self.once = [], {}
        self.workers = itertools.cycle([self.worker(bucket), self.worker(bucket)])

    def worker(self, bucket):
        hooks = {name: self.hook(name) for name in ("before", "after", "aborted")}
        rules = {"key": lambda claims, name: f"all/{name}", "max_size": 2 * PART, "types": ["image/*"]}
        (app := FastAPI()).include_router(upload_routes(self.signed_in, bucket, **rules, **hooks), prefix="/{place}")
        return httpx.ASGITransport(app, raise_app_exceptions=False)

    def hook(self, name):
        def call(upload):
            self.calls.append((name, upload))
            self.once.pop(name, lambda: None)()

        return call

    def ran(self):
        return [name for name, _ in self.calls]

    async def post(self, path, body=None, *, user="alice", prefix="/uploads", **more):
        async with httpx.AsyncClient(transport=next(self.workers)) as http:
            headers = {"Authorization": f"Bearer {self.tokens.get(user)}"}
            return await http.post(f"http://app{prefix}{path}", json=body, headers=headers, **more)

    async def begin(self, name="a", size=4, content_type="image/png", **more):
        reply = await self.post("", {"name": name, "size": size, "content_type": content_type}, **more)
        return reply.json()["ticket"] if reply.is_success else reply.status_code

    async def status(self, path, ticket, **more):
        return (await self.post(path, {"ticket": ticket}, **more)).status_code

    async def links(self, ticket):
        return (await self.post("/parts", {"ticket": ticket})).raise_for_status().json()["parts"]

    async def sent(self, name="a", data=b"data", **more):
        ticket = await self.begin(name, len(data), **more)
        for link in await self.links(ticket):
            assert put(link, data[link["offset"] :][: link["size"]]) == 200
        return ticket


def put(link, data):
    headers = link["headers"] | {"content-length": str(len(data)), "content-type": "text/html"}
    return httpx.put(link["url"], headers=headers, content=data, verify=False).status_code


def raising(error):
    def call():
        raise error

    return call


@pytest.fixture
def backend(sandbox, client, bucket):
    return Backend(sandbox, client, bucket.name)


async def test_files_arrive_as_declared(backend, witness):
    files = {"empty": b"", "é <&>+%2F?#'\".png ": b"data", "large": os.urandom(PART + 1)}
    for name, data in files.items():
        ticket = await backend.sent(name, data, content_type="Image/PNG")
        reply = await backend.post("/complete", {"ticket": ticket})
        (_, allowed), (hook, upload) = backend.calls[-2:]
        assert (hook, upload, reply.json()) == ("after", allowed, {"id": upload.id, "key": f"all/{name}"})
        assert (upload.size, upload.content_type, upload.claims["sub"]) == (len(data), "image/png", "alice")
        stored = witness.get_object(Key=upload.key)
        assert (stored["Body"].read(), stored["ContentType"]) == (data, "image/png")
    assert (len({upload.id for _, upload in backend.calls}), witness.uploads()) == (3, [])
    await backend.status("/complete", await backend.sent("page", content_type="image/svg+xml"))
    assert witness.head_object(Key="all/page")["ContentDisposition"] == "attachment"


async def test_links_hold_their_size_and_end_with_the_upload(backend, witness):
    [link] = await backend.links(ticket := await backend.begin())
    assert [put(link, b"too long"), await backend.status("/complete", ticket)] == [403, 409]
    for number in (0, 2, 10_000):
        assert (
            await backend.post("/uppy", {"ticket": ticket, "method": "PUT", "partNumber": number})
        ).status_code == 400
    assert backend.ran() == ["before"]
    assert [put(link, b"data"), await backend.status("/complete", ticket)] == [200, 200]
    put(link, b"evil")
    assert (await backend.links(ticket), await backend.status("/complete", ticket)) == ([], 200)
    assert (await backend.status("/abort", ticket), witness.read("all/a")) == (409, b"data")
    assert "aborted" not in backend.ran()


async def test_only_the_owner_ends_an_upload_and_only_as_it_began(backend, bucket, witness):
    text = await backend.sent()
    mine, bobs = json.loads(text), json.loads(await backend.begin(user="bob"))
    plain = await bucket.begin_upload("all/a", 4, content_type="text/html")
    changes = [{"size": 3}, {"key": "all/b"}, {"content_type": "image/gif"}, {"nonce": "0"}]
    changes += [{"upload_id": other} for other in (bobs["upload_id"], mine["record_id"], plain.upload_id)]
    changes += [{"record_id": bobs["record_id"]}, {"record_id": mine["upload_id"]}]
    for path in ("/parts", "/complete", "/abort"):
        for change in changes:
            assert await backend.status(path, json.dumps(mine | change)) == 404, change
        assert await backend.status(path, text, user="bob") == 404
        assert await backend.status(path, json.dumps(bobs | {"upload_id": mine["upload_id"]}), user="bob") == 404
        assert await backend.status(path, text, prefix="/other") == 404
        assert await backend.status(path, plain.to_json()) == 400
    for method in ("GET", "PUT", "POST", "DELETE"):
        reply = await backend.post("/uppy", {"ticket": text, "method": method, "partNumber": 1}, user="bob")
        assert reply.status_code == 404
    with pytest.raises(InvalidArgument, match="version 3"):
        await bucket.complete_upload(text)
    assert (backend.ran(), witness.keys()) == (["before", "before"], [])
    assert [await backend.status("/complete", text, user=user) for user in ("alice", "bob")] == [200, 404]
    assert backend.ran()[2:] == ["after"]


async def test_hooks_that_raise_run_again(backend, witness):
    def move_and_fail():
        witness.delete_object(Key="all/a")
        raise NotFound("of the hook's own")

    backend.once = {"after": move_and_fail, "aborted": raising(OSError())}
    finished, dropped = await backend.sent("a"), await backend.sent("b")
    assert [await backend.status("/complete", finished) for _ in range(2)] == [500, 200]
    assert [await backend.status(path, dropped) for path in ("/abort", "/abort", "/complete")] == [500, 200, 404]
    (_, a), (_, b), *rest = backend.calls
    assert rest == [("after", a), ("after", a), ("aborted", b), ("aborted", b)]
    assert (witness.keys(), witness.uploads()) == ([], [])


@pytest.mark.slow
async def test_a_complete_and_an_abort_never_both_win(sandbox, bucket, witness):
    async def race(name, first, operation, second):
        ticket = await backend.sent(name)
        faults.delay(operation, 0.4, key=f"all/{name}", times=1)
        held = asyncio.create_task(backend.status(first, ticket))
        await until(lambda: any((one.operation, one.key) == (operation, f"all/{name}") for one in faults.requests))
        await backend.status(second, ticket)
        assert await held == 200

    with faults_before(sandbox.endpoint) as (url, faults):
        async with sandbox.client(endpoint=url) as client:
            backend = Backend(sandbox, client, bucket.name)
            await race("kept", "/complete", "CompleteMultipartUpload", "/abort")
            await race("gone", "/abort", "AbortMultipartUpload", "/complete")
    ends = {(name, upload.key) for name, upload in backend.calls if name != "before"}
    assert ends == {("after", "all/kept"), ("aborted", "all/gone")}
    assert (witness.keys(), witness.read("all/kept"), witness.uploads()) == (["all/kept"], b"data", [])


@on_minio
async def test_a_service_signs_for_its_users_in_an_encrypted_bucket(sandbox, client, bucket, witness):
    default = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": sandbox.kms_key_id}}
    witness.put_bucket_encryption(ServerSideEncryptionConfiguration={"Rules": [default]})
    verifier = OidcVerifier(sandbox.issuer.url, sandbox.issuer.client_id)
    async with sandbox.client(identity=None, verifier=verifier) as store:
        backend = Backend(sandbox, store, bucket.name, via=client, policy=Policy.for_bucket(bucket.name))
        ticket = await backend.sent()
        backend.tokens["alice"] = sandbox.token("alice", renewed=True)
        assert [await backend.status("/complete", ticket, user=user) for user in ("bob", "alice")] == [404, 200]
    assert (backend.calls[-1][1].claims["renewed"], witness.read("all/a")) == (True, b"data")


async def test_an_owner_needs_no_right_to_read(sandbox, client, bucket, witness):
    backend = Backend(sandbox, client, bucket.name, Policy.for_prefix(bucket.name, "all/", "write"))
    backend.once["after"] = raising(OSError())
    finished, dropped = await backend.sent("a"), await backend.sent("b")
    assert [await backend.status("/complete", finished) for _ in range(2)] == [500, 200]
    assert await backend.status("/abort", dropped) == 200
    assert (backend.ran()[2:], witness.keys(), witness.uploads()) == (["after", "after", "aborted"], ["all/a"], [])


async def test_after_runs_for_an_owner_who_may_not_read_though_the_reply_was_lost(sandbox, client, bucket, witness):
    backend = Backend(sandbox, client, bucket.name, Policy.for_prefix(bucket.name, "all/", "write"))
    ticket = await backend.sent()
    upload = {"Key": "all/a", "UploadId": json.loads(ticket)["upload_id"]}
    parts = [{"PartNumber": 1, "ETag": witness.list_parts(**upload)["Parts"][0]["ETag"]}]
    witness.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})  # as by a worker that then died
    assert [await backend.status("/complete", ticket, user=user) for user in ("bob", "alice")] == [404, 200]
    assert (backend.ran(), witness.uploads()) == (["before", "after"], [])


@on_minio
async def test_a_refused_file_is_told_the_rule(backend):
    for change, rule in [({"name": "a\\b"}, "backslash"), ({"size": 2 * PART + 1}, f"{2 * PART:,} bytes")]:
        reply = await backend.post("", {"name": "a", "size": 1, "content_type": "image/png"} | change)
        assert rule in reply.json()["detail"]


@on_minio
async def test_refusals_leave_nothing(backend, witness):
    for name in ("", ".", " ..", "../b", "a/b", "a\\b", "a\n", "\uffff", "é" * 128):
        assert await backend.begin(name) == 400, name
    for size, status in {2 * PART + 1: 413, 1 << 70: 413, -1: 400, "4": 400, 4.5: 400, True: 400}.items():
        assert await backend.begin(size=size) == status, size
    for kind in ("text/html", "", None, "image/png, text/html", "image/png;,text/html", "image/png\r\nA: b", "image/*"):
        assert await backend.begin(content_type=kind) == 415, kind
    for body in (b"", b"[]", b"\xff", b"[" * 9000, b'{"ticket": "{}"}', b'{"ticket": "{\\"version\\": 3}"}'):
        assert (await backend.post("/complete", content=body)).status_code == 400, body

    async def endless():
        while True:
            yield b" " * 1000

    assert (await backend.post("", content=endless())).status_code == 413
    assert (await backend.begin(user="nobody"), backend.calls) == (401, [])
    backend.once["before"] = raising(HTTPException(402))
    assert (await backend.begin(), backend.ran(), witness.keys(), witness.uploads()) == (402, ["before"], [], [])
    for wrong in ({"types": "image/*"}, {"types": []}, {"max_size": "1"}, {"after": "enqueue"}):
        with pytest.raises(InvalidArgument):
            upload_routes(backend.signed_in, "photos", **{"key": max, "max_size": 1} | wrong)


@on_minio
@pytest.mark.slow
async def test_faults_of_the_store(sandbox, bucket, witness, quick_retries):
    with faults_before(sandbox.endpoint) as (url, faults):
        async with sandbox.client(endpoint=url) as client:
            backend = Backend(sandbox, client, bucket.name)
            faults.fail("UploadPart", code="AccessDenied")
            assert (await backend.begin(), backend.ran(), witness.uploads()) == (403, ["before", "aborted"], [])

            lost, late, refused = [await backend.sent(name) for name in ("lost", "late", "refused")]
            backend.calls.clear()
            faults.lose_reply("CompleteMultipartUpload")
            assert await backend.status("/complete", lost) == 200
            faults.fail("CompleteMultipartUpload", code="AccessDenied", key="all/late")
            assert [await backend.status(path, late) for path in ("/complete", "/abort")] == [403, 409]
            faults.fail("CompleteMultipartUpload", code="AccessDenied", times=None)
            assert [await backend.status(path, refused) for path in ("/complete", "/abort")] == [403, 200]
    assert backend.ran() == ["after", "after", "aborted"]
    assert (witness.keys(), witness.uploads()) == (["all/late", "all/lost"], [])

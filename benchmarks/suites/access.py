"""What a policy function adds to a signed-in user's request: FastAPI under uvicorn, before MinIO."""

import asyncio
import multiprocessing
import random
import re
import socket
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import RedirectResponse

from sts_sdk import Client, OidcVerifier, Policy, segment
from sts_sdk.interop.fastapi import SignedIn, object_response
from sts_sdk.testing import Sandbox

from ..rig.meters import check
from ..rig.tables import table

HOME = Policy.for_prefix("photos", "users/{sub}/")
_PHONES = 16
_STATUS = {"download": 200, "redirect": 307}


def home_and_group(group):
    return HOME | Policy.for_prefix("photos", f"groups/{segment(group)}/", "read")


def plain(claims, request):
    return home_and_group(claims["group"])


async def asynchronous(claims, request):
    return home_and_group(claims["group"])


_POLICIES = {"Fixed": home_and_group("team-0000"), "An async function": asynchronous, "A plain function": plain}


def app_with(signed_in):
    app, User = FastAPI(), Annotated[Client, Depends(signed_in)]

    @app.get("/download/{key:path}")
    async def download(key: str, request: Request, user: User):
        return await object_response(user.bucket("photos"), key, request)

    @app.get("/redirect/{key:path}")
    async def redirect(key: str, user: User):
        return RedirectResponse((await user.bucket("photos").presign_get(key, expires=600)).url)

    return app


def ask(port, route, tokens):
    """One request of each user. It runs in another process, so that only the backend's CPU time counts."""

    async def phone(turns):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for user, token in turns:
            fields = f"Host: app\r\nAuthorization: Bearer {token}"
            writer.write(f"GET /{route}/users/{user}/a HTTP/1.1\r\n{fields}\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            check(int(head.split()[1]) == _STATUS[route], "the status")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        writer.close()

    async def all_phones():
        turns = iter(tokens.items())
        await asyncio.gather(*[phone(turns) for _ in range(_PHONES)])

    asyncio.run(all_phones())


async def microseconds(apps, tokens, rounds):
    """The CPU time of a request in each round, by app and route. The apps take turns, after a round to sign in."""
    times = {(name, route): [] for route in _STATUS for name in apps}

    async def current_app(scope, receive, send):
        await apps[name](scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(current_app, lifespan="off", log_level="warning"))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as phones,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, serving = listener.getsockname()[1], asyncio.create_task(server.serve([listener]))
        for number in range(rounds + 1):
            for (name, route), found in random.Random(number).sample([*times.items()], len(times)):  # noqa: B007
                started = time.process_time()
                await asyncio.wrap_future(phones.submit(ask, port, route, tokens))
                found.append((time.process_time() - started) / len(tokens) * 1e6)
        server.should_exit = True
        await serving
    return {case: found[1:] for case, found in times.items()}


async def main(users, rounds):
    with Sandbox() as sandbox:
        verifier = OidcVerifier(sandbox.issuer.url, sandbox.issuer.client_id)
        async with sandbox.client(identity=None, verifier=verifier) as store, sandbox.client("service") as service:
            tokens = {f"u{n}": sandbox.token(f"u{n}", group=f"team-{n:04}") for n in range(users)}
            photos = await service.create_bucket("photos")
            for user in tokens:
                await photos.put(f"users/{user}/a", bytes(4096))
            signers = {"The user": {"role_arn": sandbox.role_arn}, "`via`": {"via": service}}
            apps = {
                (signer, kind): app_with(SignedIn(store, policy=policy, **options))
                for signer, options in signers.items()
                for kind, policy in _POLICIES.items()
            }
            costs = await microseconds(apps, tokens, rounds)

    def cell(signer, kind, route):
        cost, fixed = costs[(signer, kind), route], costs[(signer, "Fixed"), route]
        ratio = statistics.median(ours / theirs for ours, theirs in zip(cost, fixed, strict=True))
        return f"{statistics.median(cost):.0f} µs" + (f" ({ratio - 1:+.0%})" if kind != "Fixed" else "")

    rows = [[*name, *[cell(*name, route) for route in _STATUS]] for name in apps]
    title = f"CPU of a cached user's request: {users:,} users, {_PHONES} at a time, in {rounds} rounds"
    return table(title, ["Who signs", "Policy", "A download of 4 KiB", "A redirect to a link"], rows)

"""`sts-sdk demo`: a token exchange, uploads and access control, step by step, on a real MinIO."""

import asyncio

import click

from .._api import AccessDenied, Client, Error, Policy, TokenRejected, WebIdentity
from ..testing import Sandbox


def run() -> None:
    _step("Starting MinIO and an OIDC issuer on loopback")
    with Sandbox() as sandbox:
        _show(f"store {sandbox.endpoint}, issuer {sandbox.issuer.url}")
        asyncio.run(_walk_through(sandbox))
    click.secho("\nDone. The servers are stopped and their files removed.", bold=True)


async def _walk_through(sandbox: Sandbox) -> None:
    async with Client(sandbox.endpoint, trust_env=False) as store:
        admin = store.with_identity(WebIdentity(sandbox.token("admin"), role_arn=sandbox.role_arn))
        await admin.create_bucket("photos")

        _step("Exchanging alice's ID token for credentials that reach only photos/users/{sub}/")
        home = Policy.for_prefix("photos", "users/{sub}/")
        alice = store.with_identity(WebIdentity(sandbox.token("alice"), role_arn=sandbox.role_arn, policy=home))
        keys = await alice.credentials()
        _show(f"subject {keys.subject}, access key {keys.access_key}, valid until {keys.expires_at:%H:%M:%S} UTC")

        _step("Writing three objects at once")
        photos = alice.bucket("photos")
        writes = [photos.put(f"users/alice/{pet}.txt", f"a {pet}".encode()) for pet in ("cat", "dog", "newt")]
        for result in await asyncio.gather(*writes):
            _show(f"{result.key}, ETag {result.etag}")

        _step("Listing them")
        async for item in photos.list("users/alice/"):
            _show(f"{item.key}, {item.size} bytes")

        _step("Reading one back")
        _show(repr((await photos.get("users/alice/cat.txt")).data))
        stats = store.stats()
        _show(f"so far: {stats.requests} requests, {stats.exchanges} exchanges, {stats.connections_idle} connections")

        _step("Presenting a forged token")
        try:
            await store.with_identity(WebIdentity(sandbox.forged_token("bob"), role_arn=sandbox.role_arn)).credentials()
        except TokenRejected as error:
            _show(f"refused by the store: TokenRejected ({error.status} {error.code})")
        else:
            raise Error("the store accepted a forged token")

        _step("Writing to bob's prefix as alice")
        try:
            await photos.put("users/bob/cat.txt", b"not hers")
        except AccessDenied as error:
            _show(f"refused by the store: AccessDenied ({error.status})")
        else:
            raise Error("the store let alice write outside her prefix")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _show(line: str) -> None:
    click.echo(f"  {line}")

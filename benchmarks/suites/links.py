"""What the guards of links cost on MinIO."""

import asyncio
import statistics
import time

from sts_sdk import Policy, RedisCache, WebIdentity
from sts_sdk.testing import Sandbox

from ..rig.meters import check
from ..rig.tables import table
from ..rig.valkey import Valkey

HOME = Policy.for_prefix("photos", "users/{sub}/")
_WORKERS, _GALLERY, _LINKS_A_ROUND = 4, 50, 500


def photos_of(client, sandbox, token, policy=HOME):
    return client.with_identity(WebIdentity(token, role_arn=sandbox.role_arn, policy=policy))


async def exchanges_for_each_user(sandbox, valkey, users, strict_links):
    """Every worker signs every user in, and then signs a link for them."""
    tokens = [sandbox.token(f"user-{strict_links}-{number}") for number in range(users)]

    async def worker():
        cache = RedisCache(valkey.url, secret="benchmark" * 4)
        async with sandbox.client(shared_cache=cache, strict_links=strict_links) as client:
            for token in tokens:
                user = photos_of(client, sandbox, token)
                await user.bucket("photos").presign_get(f"users/{(await user.credentials()).subject}/k")
            return client.stats().exchanges

    return sum(await asyncio.gather(*[worker() for _ in range(_WORKERS)])) / users


async def requests_for_a_gallery(sandbox):
    async with sandbox.client() as client:
        token = sandbox.token("alice")
        await photos_of(client, sandbox, token).bucket("photos").presign_get("users/alice/first")
        before, photos = client.stats().requests, photos_of(client, sandbox, token).bucket("photos")
        links = [await photos.presign_get(f"users/alice/{number}") for number in range(_GALLERY)]
        check(len({link.url for link in links}) == _GALLERY, "the number of links")
        return client.stats().requests - before


async def microseconds(sandbox, method, policy, has_new_views, rounds):
    """The median CPU time of a link from cached credentials, without guards and with them, in alternating rounds."""
    token, times = sandbox.token("alice"), ([], [])
    async with sandbox.client(strict_links=False) as plain, sandbox.client() as strict:
        for _ in range(rounds + 1):
            for client, found in zip((plain, strict), times, strict=True):
                photos = photos_of(client, sandbox, token, policy).bucket("photos")
                started = time.process_time()
                for number in range(_LINKS_A_ROUND):
                    if has_new_views:
                        photos = photos_of(client, sandbox, token, policy).bucket("photos")
                    await getattr(photos, method)(f"users/alice/{number}")
                found.append((time.process_time() - started) / _LINKS_A_ROUND * 1e6)
    return [statistics.median(found[1:]) for found in times]


async def main(users, rounds):
    with Sandbox() as sandbox, Valkey() as valkey:
        counts = [await exchanges_for_each_user(sandbox, valkey, users, is_strict) for is_strict in (False, True)]
        rows = [
            [f"Exchanges for each user, in {_WORKERS} workers", *[f"{count:.2f}" for count in counts]],
            [f"Requests for a gallery of {_GALLERY}", "", await requests_for_a_gallery(sandbox)],
        ]
        for method in ("presign_get", "presign_put"):
            for case, policy, has_new_views in (
                ("a role", None, False),
                ("a home", HOME, False),
                ("a home, a new view each", HOME, True),
            ):
                plain, strict = await microseconds(sandbox, method, policy, has_new_views, rounds)
                costs = f"{plain:.1f} µs", f"{strict:.1f} µs ({strict / plain - 1:+.0%})"
                rows.append([f"CPU of `{method}`: {case}", *costs])
    return table(f"The guards of links, in {rounds} rounds", ["What", "`strict_links=False`", "Default"], rows)

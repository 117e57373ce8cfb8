"""All of the app's storage code. No route checks whose photos it touches: the store does, by the policy of `access`."""

import time
from contextlib import asynccontextmanager
from typing import Annotated

from accounts import Accounts
from fastapi import APIRouter, Depends, Request

from sts_sdk import Client, Policy
from sts_sdk.interop.fastapi import MediaLinks, SignedIn, upload_routes

HOME = Policy.for_prefix("photos", "users/{sub}/")
# Deleting an account has to find its unfinished uploads, and a store allows that only for a whole bucket.
UPLOADS = {
    "Statement": {"Effect": "Allow", "Action": "s3:ListBucketMultipartUploads", "Resource": "arn:aws:s3:::photos"}
}
TYPES = ["image/jpeg", "image/png", "image/gif", "image/webp", "image/avif"]


def new_key(claims, name):
    album, _, file = name.partition(":")
    return f"users/{claims['sub']}/{album}/{2**63 - time.time_ns()}/{file}"  # the newest photo sorts first


def storage_routes(store: Client, service: Client, accounts: Accounts, url: str, secret: str) -> APIRouter:
    """`store` verifies users' tokens, and `service` signs for them. Both are closed when the app stops."""

    async def access(claims, request):
        owner, album = request.path_params.get("owner"), request.path_params.get("album")
        request.state.share = accounts.share_id(owner, album, guest=accounts.name_of(claims))
        if request.state.share:
            return Policy.for_prefix("photos", f"users/{owner}/{album}/", "read")
        return HOME | UPLOADS if request.method == "DELETE" else HOME

    @asynccontextmanager
    async def lifespan(app):
        async with store, service:
            yield

    router, signed_in = APIRouter(lifespan=lifespan), SignedIn(store, policy=access, via=service)
    User = Annotated[Client, Depends(signed_in)]
    reader = service.with_policy(Policy.for_prefix("photos", "users/", "read")).bucket("photos")
    media = MediaLinks(reader, f"{url}/m", secret=secret, check=accounts.allows_link)
    uploads = upload_routes(signed_in, "photos", key=new_key, max_size=50_000_000, types=TYPES)
    router.include_router(media.router)
    router.include_router(uploads, prefix="/uploads")

    @router.get("/users/{owner}")
    async def albums(user: User, owner: str):
        photos, home = user.bucket("photos"), f"users/{owner}/"
        names = [item.key.split("/")[2] async for item in photos.list(home, delimiter="/")]
        return {"albums": names, "usage": await photos.usage(home)}

    @router.get("/users/{owner}/{album}")
    async def gallery(user: User, owner: str, album: str, request: Request, cursor: str | None = None):
        page = await user.bucket("photos").page(f"users/{owner}/{album}/", size=12, cursor=cursor)
        links = [{"key": item.key, "url": media.url(item.key, tag=request.state.share)} for item in page.items]
        return {"photos": links, "cursor": page.cursor}

    @router.delete("/users/{owner}")
    async def delete_account(user: User, owner: str):
        await user.bucket("photos").delete_folder(f"users/{owner}/", versions=True)
        accounts.remove(owner)

    return router

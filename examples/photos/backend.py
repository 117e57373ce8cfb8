"""A photo backend. It holds no key: each request's bearer token is exchanged for that user's credentials."""

import os
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, Request
from pydantic import BaseModel, Field

from sts_sdk import Client, OidcVerifier, Policy, RedisCache
from sts_sdk.interop.fastapi import SignedIn, add_error_handlers, object_response

BUCKET = "photos"
HOME = Policy.for_prefix(BUCKET, "users/{sub}/")
MAX_SIZE = 100 << 20

Ticket = Annotated[dict, Body()]


class NewUpload(BaseModel):
    size: int = Field(ge=0, le=MAX_SIZE)
    content_type: Literal["image/jpeg", "image/png", "video/mp4"]


def app_from_env() -> FastAPI:
    """For `uvicorn --factory --workers 4 backend:app_from_env`."""
    verifier = OidcVerifier(os.environ["OIDC_ISSUER"], os.environ["OIDC_CLIENT_ID"])
    cache = RedisCache(os.environ["REDIS_URL"], secret=os.environ["CACHE_SECRET"])
    store = Client.from_env(identity=None, verifier=verifier, shared_cache=cache)
    return create_app(store, os.environ["AWS_ROLE_ARN"])


async def home_of(user: Client) -> str:
    return f"users/{(await user.credentials()).subject}/"


def create_app(store: Client, role_arn: str) -> FastAPI:
    add_error_handlers(app := FastAPI())
    User = Annotated[Client, Depends(SignedIn(store, role_arn=role_arn, policy=HOME))]

    @app.get("/photos")
    async def list_photos(user: User, after: str = ""):
        photos, home = user.bucket(BUCKET), await home_of(user)
        page = await anext(photos.list(home, start_after=after and home + after, page_size=100).pages(), [])
        return [
            {"name": item.key.removeprefix(home), "url": (await photos.presign_get(item.key, stable_for=1200)).url}
            for item in page
        ]

    @app.get("/photos/{name}")
    async def download(user: User, name: str, request: Request):
        return await object_response(user.bucket(BUCKET), await home_of(user) + name, request)

    @app.post("/photos/{name}/link")
    async def upload_link(user: User, name: str, upload: NewUpload):
        return (await user.bucket(BUCKET).presign_put(await home_of(user) + name, **upload.model_dump())).to_dict()

    @app.post("/photos/{name}/ticket")
    async def begin_upload(user: User, name: str, upload: NewUpload):
        return (await user.bucket(BUCKET).begin_upload(await home_of(user) + name, **upload.model_dump())).to_dict()

    @app.post("/uploads/parts")
    async def links_for_missing_parts(user: User, ticket: Ticket):
        return [link.to_dict() for link in await user.bucket(BUCKET).presign_parts(ticket)]

    @app.post("/uploads/complete")
    async def complete_upload(user: User, ticket: Ticket):
        return {"etag": (await user.bucket(BUCKET).complete_upload(ticket, repeat_ok=True)).etag}

    return app

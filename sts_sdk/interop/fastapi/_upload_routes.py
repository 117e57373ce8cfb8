"""The HTTP side of uploads from browsers and native apps."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field, StrictInt, ValidationError

from ..._backend import uppy
from ..._backend.uploads import FileRefused, UploadInfo, UploadRules, UserUploads
from ..._base.arguments import bucket_name
from ..._s3.base.target import Target
from ..._s3.link_signer import signer_check
from ..._transfer.upload.ticket import MAX_TICKET, OwnedTicket
from ...client import Client
from ...errors import Error
from ._errors import as_http_error
from ._signed_in import SignedIn

_MAX_BODY = 2 * MAX_TICKET
Model = TypeVar("Model", bound=BaseModel)


class _File(BaseModel):
    name: str
    size: StrictInt
    content_type: str | None = None


class _Ticket(BaseModel):
    ticket: str


class _UppyRequest(_Ticket):
    method: Literal["GET", "PUT", "POST", "DELETE"]
    number: StrictInt = Field(0, alias="partNumber")


def upload_routes(
    signed_in: Callable[..., Client | Awaitable[Client]],
    bucket: str,
    *,
    key: Callable[[Mapping[str, Any], str], str | Awaitable[str]],
    max_size: int,
    types: Sequence[str] | None = None,
    before: Callable[[UploadInfo], object] | None = None,
    after: Callable[[UploadInfo], object] | None = None,
    aborted: Callable[[UploadInfo], object] | None = None,
) -> APIRouter:
    """Return routes through which Uppy and native apps upload straight to the store. Include them with a `prefix`.

    Size, type and key hold whatever a device sends, and only an upload's owner can end it. Workers need no secret
    and keep no state. The functions may be plain, and then run in a thread, or async.

    Args:
        signed_in: A `SignedIn`, or another dependency that gives the user's view.
        bucket: The bucket's name.
        key: Gives the object's key, from the user's claims and the file's name. A name is one path segment. It has the
            client's `timeout`.
        max_size: The most bytes that a file may have.
        types: The content types to allow, such as `image/*`. By default, all.
        before: Runs before anything is stored. It refuses by raising, as with an `HTTPException`.
        after: Runs at least once for a finished upload. If it raises, the request fails and can be repeated.
        aborted: Runs in the same way for an upload that was aborted, or that `before` allowed and that did not begin.
    """
    bucket_name(bucket)
    rules = UploadRules(key, max_size, ["*/*"] if types is None else types, before, after, aborted)
    access = signed_in._access if isinstance(signed_in, SignedIn) else None
    service = access.service if access else None
    router = APIRouter(lifespan=partial(signer_check, service.bucket(bucket)._target) if service else None)

    def route(path: str, model: type[Model], step: Callable[[UserUploads, Model], Awaitable[Any]]) -> None:
        # Not a parameter: FastAPI would read a body of any size, and before the sign-in.
        body = {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}

        @router.post(path, name=step.__name__, openapi_extra={"requestBody": body})
        async def endpoint(request: Request, user: Annotated[Client, Depends(signed_in)]) -> Any:
            def unconfined() -> Target:
                token = request.headers.get("authorization", "").partition(" ")[2].strip()
                return (access.unconfined(token) if access and token else user).bucket(bucket)._target

            place = request.scope["path"].removesuffix(path)
            try:
                uploads = UserUploads(rules, place, user.bucket(bucket)._target, await user.credentials(), unconfined)
                return await step(uploads, await _read(request, model))
            except FileRefused as error:
                raise HTTPException(error.status, str(error)) from error
            except Error as error:
                raise as_http_error(error, "NoSuchBucket") from error

    @partial(route, "", _File)
    async def begin_upload(uploads: UserUploads, file: _File) -> Any:
        return {"ticket": (await uploads.begin(file.name, file.size, file.content_type or "")).to_json()}

    @partial(route, "/parts", _Ticket)
    async def missing_parts(uploads: UserUploads, body: _Ticket) -> Any:
        return {"parts": [link.to_dict() for link in await uploads.links(OwnedTicket.read(bucket, body.ticket))]}

    @partial(route, "/complete", _Ticket)
    async def complete_upload(uploads: UserUploads, body: _Ticket) -> Any:
        await uploads.complete(ticket := OwnedTicket.read(bucket, body.ticket))
        return {"id": uploads.info(ticket).id, "key": ticket.key}

    @partial(route, "/abort", _Ticket)
    async def abort_upload(uploads: UserUploads, body: _Ticket) -> Any:
        await uploads.abort(OwnedTicket.read(bucket, body.ticket))
        return {}

    @partial(route, "/uppy", _UppyRequest)
    async def sign_for_uppy(uploads: UserUploads, asked: _UppyRequest) -> Any:
        return await uppy.sign_request(uploads, OwnedTicket.read(bucket, asked.ticket), asked.method, asked.number)

    return router


async def _read(request: Request, model: type[Model]) -> Model:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY:
            raise HTTPException(413, f"A request may have {_MAX_BODY:,} bytes. Send the file to the links.")
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(400, f"{', '.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}") from None

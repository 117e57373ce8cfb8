"""Answers the `signRequest` of Uppy's S3 plugin, which wants a link for every step of an upload.

Only a part's link leads to the store. Any other step is done here, and its "link" is a `data:` URL with S3's reply.
"""

from base64 import b64encode
from typing import Any

from .._base.xml import branch, document, leaf
from .._transfer.upload.ticket import OwnedTicket
from .uploads import UserUploads


async def sign_request(uploads: UserUploads, ticket: OwnedTicket, method: str, number: int) -> dict[str, Any]:
    """Answer UploadPart, ListParts, Abort or Complete."""
    if method == "PUT":
        [link] = await uploads.links(ticket, number)
        del link.headers["content-length"]  # only the browser may set it
        return {"url": link.url, "headers": link.headers}
    if method == "GET":
        arrived = set(range(1, ticket.part_count + 1)).difference(await uploads.missing(ticket))
        etag = leaf("ETag", "arrived")  # Complete asks the store for the real ones
        reply = document("ListPartsResult", *(branch("Part", leaf("PartNumber", one), etag) for one in arrived))
    else:
        await (uploads.abort if method == "DELETE" else uploads.complete)(ticket)
        location = leaf("Location", f"s3://{ticket.bucket}/{ticket.key}")
        reply = document("CompleteMultipartUploadResult", location, leaf("Key", ticket.key))
    return {"url": f"data:text/plain;charset=utf-8;base64,{b64encode(reply).decode()}"}

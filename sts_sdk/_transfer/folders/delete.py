"""`delete_folder`: deletes what a listing shows, until it shows nothing."""

from ..._s3.base.target import Target
from ..._s3.read.listing import list_objects, list_versions
from ..._s3.write.multipart import MultipartUpload, abort, list_multipart_uploads
from ..delete_many import delete_once, until_none_left
from ..jobs.run import run_all
from .stored_tree import remove_empty_folders
from .transfer import as_folder


async def delete_folder(target: Target, prefix: str, versions: bool, dry_run: bool) -> int:
    prefix, aborted = as_folder(target, prefix), 0

    async def discard(upload: MultipartUpload) -> None:
        nonlocal aborted
        await abort(target, upload.key, upload.upload_id)
        aborted += 1

    async def delete_listed() -> int:
        count, before = 0, aborted
        if versions:  # uploads first, or one could still complete
            await run_all(target, aiter(list_multipart_uploads(target, prefix)), discard)
            count = aborted - before + await delete_once(target, list_versions(target, prefix))
        return count or await delete_once(target, list_objects(target, prefix))

    if dry_run:
        listings = (list_versions, list_multipart_uploads) if versions else (list_objects,)
        return sum([len(page) for listing in listings async for page in listing(target, prefix).pages()])
    if versions:
        target.require("ListObjectVersions")
    deleted = await until_none_left(delete_listed, f"{target.name}/{prefix}")
    await remove_empty_folders(target, prefix)
    return deleted

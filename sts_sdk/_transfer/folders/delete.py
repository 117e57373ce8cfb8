"""`delete_folder`: deletes what a listing shows, until it shows nothing."""

from collections.abc import AsyncIterable

from ..._s3.base.target import Target
from ..._s3.read.listing import list_objects, list_versions
from ..._s3.write.multipart import MultipartUpload, abort_multipart_upload, list_multipart_uploads
from ..delete_many import delete_many, until_none_left
from ..jobs.run import run_all
from .stored_tree import remove_empty_folders
from .transfer import as_folder


async def delete_folder(self: Target, prefix: str, *, versions: bool = False, dry_run: bool = False) -> int:
    """Delete everything in a folder, and list it again until it is empty. It is not atomic. It is safe to retry.

    Args:
        prefix: The folder. `photos` means `photos/`, and spares `photos2/` and the object `photos`. `""` is the whole
            bucket.
        versions: Delete permanently: every version, delete marker and unfinished upload too.
        dry_run: Only count.

    Returns:
        How many objects were deleted or, with `versions`, how many versions, delete markers and uploads.

    Raises:
        BatchError: If some could not be deleted, such as locked versions, or if new objects keep arriving.
        AccessDenied: With `versions`, if the policy covers only a folder and the store cannot confine a listing of
            uploads to it. Nothing is deleted.
    """
    prefix, aborted = as_folder(self, prefix), 0

    async def abort(upload: MultipartUpload) -> None:
        nonlocal aborted
        await abort_multipart_upload(self, upload.key, upload.upload_id)
        aborted += 1

    async def delete_listed() -> int:
        count = await delete_many(self, aiter(list_versions(self, prefix))) if versions else 0
        return count or await delete_many(self, aiter(list_objects(self, prefix)))

    if dry_run and versions:
        return await _count(list_versions(self, prefix)) + await _count(list_multipart_uploads(self, prefix))
    if dry_run:
        return await _count(list_objects(self, prefix))
    if versions:
        self._require("ListObjectVersions")
        await run_all(self, aiter(list_multipart_uploads(self, prefix)), abort)  # first, or one could still complete
    deleted = await until_none_left(delete_listed, f"{self.name}/{prefix}")
    await remove_empty_folders(self, prefix)
    return aborted + deleted


async def _count(entries: AsyncIterable[object]) -> int:
    count = 0
    async for _ in entries:
        count += 1
    return count

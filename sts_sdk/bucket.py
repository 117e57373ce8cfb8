"""`Bucket`: every operation on one bucket. Each method hands over to the module of its topic."""

import os
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from operator import methodcaller
from typing import Any, Unpack

from ._auth.policy import PolicyLike
from ._base.config import Checksum, Duration
from ._core.service import S3Service
from ._core.signing import Login
from ._s3 import presign, raw
from ._s3.base.options import Encryption, ObjectOptions, ReadOptions, Retention, WriteOptions, plan_write
from ._s3.base.paging import Listing
from ._s3.base.ranges import ByteRange
from ._s3.base.target import Target
from ._s3.notifications import Notifications, listen
from ._s3.presign import Presigned
from ._s3.raw import Response
from ._s3.read import browsing
from ._s3.read.browsing import ObjectPage, Usage
from ._s3.read.get import ObjectStream, get, stat, stream
from ._s3.read.info import Object, ObjectInfo
from ._s3.read.listing import ListedObject, ObjectVersion, list_objects, list_versions
from ._s3.settings import basic, lifecycle, locking, tagging
from ._s3.settings.basic import CorsRule
from ._s3.settings.lifecycle import LifecycleRule
from ._s3.settings.subresource import read_object_setting, read_setting, versioning_status
from ._s3.write import multipart, put_delete
from ._s3.write.multipart import MultipartUpload, Part
from ._transfer.copy import copy
from ._transfer.delete_many import Deletable, delete_many
from ._transfer.download.to_file import Download
from ._transfer.folders.delete import delete_folder
from ._transfer.folders.sync import SyncDown, SyncResult, SyncUp
from ._transfer.folders.transfer import Downloads, Uploads, download_folder, upload_folder
from ._transfer.jobs.run import Progress
from ._transfer.upload import resumable
from ._transfer.upload.put import PART_SIZE, put, upload_file
from ._transfer.upload.resumable import PresignedPart
from ._transfer.upload.sources import Data
from ._transfer.upload.ticket import TicketLike, UploadTicket
from .errors import NotFound
from .models import WriteResult

__all__ = ["Bucket"]


class Bucket:
    """One bucket, as one identity sees it. Get it from `Client.bucket(name)`.

    A call signs in if it must, and retries faults that may pass. Below, "atomic" means that others see all of a change
    or none of it, and "safe to retry" that you may repeat the call after any error. Calls that only read or sign are
    always safe to retry. With versioning, a repeated write may add a version.

    Attributes:
        name: The bucket's name.

    Any call can raise:
        InvalidArgument: If the client refuses a value, or the store would change a key or drop an option.
        ExchangeError: If it gets no credentials: `TokenRejected`, `ExchangeUnavailable` or `ExchangeMisconfigured`.
        AccessDenied: If the store refuses the credentials, or their policy does not allow the call.
        NotFound: If the bucket does not exist.
        ServiceError: For the store's other errors. A feature that the store lacks has the code `NotImplemented`.
        TransportError: If no usable reply came, or the client is closed. A write may still have taken effect.
    """

    __slots__ = ("_target", "name")

    def __init__(self, engine: S3Service, login: Login | None, name: str):
        self._target, self.name = Target(engine, login, name), name

    def __repr__(self) -> str:
        return f"Bucket({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("bucket", self.name), (self._target.service.runtime.client_for(self._target.login),)

    async def put(
        self,
        key: str,
        data: Data,
        *,
        checksum: Checksum = "auto",
        progress: Progress | None = None,
        part_size: int = PART_SIZE,
        concurrency: int | None = None,
        max_size: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> WriteResult:
        """Store data as an object. More than `part_size` goes in parallel parts, and a failed upload is aborted.

        It is atomic. Without a condition it is safe to retry, once you have rewound a file or made an iterable anew.

        Args:
            key: The object's key.
            data: Anything bytes-like, a binary file (read from its position, and left open), or a sync or async
                iterable of bytes.
            checksum: `"auto"` sends the cheapest digest that the store checks. See `Checksum` for the others.
            progress: Called with the size in bytes of each finished piece. It must not block.
            part_size: The bytes in a part, 5 MiB to 5 GiB. By default 8 MiB. It grows to stay within 10,000 parts.
            concurrency: How many parts go at once. By default, as many as make it faster.
            max_size: The most bytes to accept, as for a request's body.
            **options: `WriteOptions`: content_type, content_encoding, content_disposition, content_language,
                cache_control, metadata, tags, storage_class, encryption, retention, legal_hold, if_absent, if_match.

        Returns:
            The new object's ETag and version.

        Raises:
            InvalidArgument: If this store would change the key or drop an option. Nothing is stored.
            TooLarge: If the data passes `max_size`. Nothing is stored.
            PreconditionFailed: If a condition does not hold.
            IntegrityError: If a file changed while it was read.
            OutcomeUnknown: If a conditional write or an upload in parts lost its reply. Read before you write again.
        """
        write = plan_write(self._target, key, options, checksum)
        return await put(self._target, write, data, progress, part_size, concurrency, max_size)

    async def get(
        self, key: str, *, range: ByteRange | None = None, verify: bool | None = None, **options: Unpack[ReadOptions]
    ) -> Object:
        """Read an object into memory. All bytes are of one version, also if the download has to resume.

        Args:
            key: The object's key.
            range: `(start, stop)` as in a slice, `(start, None)`, `(-count, None)` for the end, or `"bytes=0-99"`.
            verify: By default the bytes are checked where the store has a digest. `True` demands one, `False` skips it.
                A part of an object cannot be checked.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption.

        Returns:
            The bytes as stored, and their metadata.

        Raises:
            NotFound: If there is no such object.
            IntegrityError: If the object changed meanwhile, or its bytes are damaged.
            ServiceError: With status 416, if the range starts past the end.
        """
        return await get(self._target, key, range, verify, options)

    def stream(
        self, key: str, *, range: ByteRange | None = None, verify: bool | None = None, **options: Unpack[ReadOptions]
    ) -> ObjectStream:
        """Read an object in chunks: `async with bucket.stream(key) as body: async for chunk in body: ...`.

        Args:
            key: The object's key.
            range: `(start, stop)` as in a slice, `(start, None)`, `(-count, None)` for the end, or `"bytes=0-99"`.
            verify: By default the bytes are checked where the store has a digest. `True` demands one, `False` skips it.
                The last chunk comes only after the check. A part of an object cannot be checked.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption.

        Returns:
            The stream, which sends its request on entering `async with`.

        Raises:
            NotFound: On entering, if there is no such object.
            IntegrityError: If the object changed before an interrupted read could resume, or its bytes are damaged.
        """
        return stream(self._target, key, range, verify, options)

    async def stat(self, key: str, **options: Unpack[ReadOptions]) -> ObjectInfo:
        """Read an object's metadata, with one HEAD request.

        Args:
            key: The object's key.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption.

        Returns:
            Its size, ETag, content headers and user metadata.

        Raises:
            NotFound: If there is no such object.
        """
        return await stat(self._target, key, **options)

    async def exists(self, key: str, **options: Unpack[ReadOptions]) -> bool:
        """Find out whether an object exists.

        Args:
            key: The object's key.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption.

        Returns:
            False if the object or the bucket is missing.

        Raises:
            AccessDenied: On a 403, which does not show whether it exists.
        """
        try:
            await stat(self._target, key, **options)
        except NotFound:
            return False
        return True

    async def delete(self, key: str, *, version_id: str | None = None, bypass_governance: bool = False) -> None:
        """Delete an object. It is atomic, and safe to retry: a key or version that does not exist is no error.

        Args:
            key: The object's key.
            version_id: Delete this version permanently. Without it, a bucket with versioning gets a delete marker.
            bypass_governance: Delete a version despite retention in governance mode, if the policy allows that.

        Raises:
            ServiceError: If the version is under retention or a legal hold.
            InvalidArgument: If it is the latest version, and this store would then serve a wrong one.
        """
        await put_delete.delete(self._target, key, version_id, bypass_governance)

    async def delete_many(self, keys: Iterable[Deletable] | AsyncIterable[Deletable]) -> int:
        """Delete any number of objects, in batches. It is not atomic. It is safe to retry.

        Args:
            keys: Keys, or the entries of `list` or `list_versions`, from a sync or async iterable. An `ObjectVersion`
                is deleted permanently. A listing itself is listed again until it is empty.

        Returns:
            How many were named, whether or not they existed.

        Raises:
            BatchError: If some failed. The rest are deleted. A key that the client refuses to send is one such failure.
            InvalidArgument: If such a key is a string in a list, tuple or set. Nothing is deleted.
        """
        return await delete_many(self._target, keys)

    async def delete_folder(self, prefix: str, *, versions: bool = False, dry_run: bool = False) -> int:
        """Delete everything in a folder, and list it again until it is empty. It is not atomic. It is safe to retry.

        Args:
            prefix: The folder. `photos` means `photos/`, and spares `photos2/` and the object `photos`. `""` is the
                whole bucket.
            versions: Delete permanently: every version, delete marker and unfinished upload too. MinIO shows only the
                uploads that the client's nodes have begun since they started, and drops others itself after a day.
            dry_run: Only count.

        Returns:
            How many objects were deleted or, with `versions`, how many versions, delete markers and uploads.

        Raises:
            BatchError: If some could not be deleted, such as locked versions, or if new objects keep arriving.
            AccessDenied: With `versions`, if the policy does not allow listing uploads. Except on SeaweedFS, that takes
                `s3:ListBucketMultipartUploads` on the bucket, which `Policy.for_prefix` lacks. Nothing is deleted.
        """
        return await delete_folder(self._target, prefix, versions, dry_run)

    async def copy(
        self,
        source_key: str,
        key: str,
        *,
        source_bucket: str | None = None,
        source_version_id: str | None = None,
        source_encryption: Encryption | None = None,
        **options: Unpack[WriteOptions],
    ) -> WriteResult:
        """Copy an object within the store. It is atomic, and safe to retry without a condition.

        Where the store's own copy would drop an option, the bytes pass through the client.

        Args:
            source_key: The object to copy.
            key: The key of the copy, in this bucket.
            source_bucket: The source's bucket. By default this one.
            source_version_id: The version to copy. By default the latest.
            source_encryption: The source's customer key.
            **options: `WriteOptions`: content_type, content_encoding, content_disposition, content_language,
                cache_control, metadata, tags, storage_class, encryption, retention, legal_hold, if_absent, if_match.
                Content headers, metadata and tags carry over unless given.

        Returns:
            The copy's ETag and version.

        Raises:
            NotFound: If the source does not exist.
            InvalidArgument: If this store would change the key or drop an option. Nothing is stored.
            PreconditionFailed: If a condition does not hold, or the source changed during a copy of several steps.
            OutcomeUnknown: If a copy in parts lost its reply. Read before you write again.
        """
        source: ReadOptions = {"version_id": source_version_id, "encryption": source_encryption}
        return await copy(self._target, key, options, source_bucket, source_key, source)

    async def upload_file(
        self,
        key: str,
        path: str | os.PathLike[str],
        *,
        checksum: Checksum = "auto",
        progress: Progress | None = None,
        part_size: int = PART_SIZE,
        concurrency: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> WriteResult:
        """Store a local file, in parallel parts if it is large. It is atomic, and safe to retry without a condition.

        Args:
            key: The object's key.
            path: The file.
            checksum: `"auto"` sends the cheapest digest that the store checks. See `Checksum` for the others.
            progress: Called with the size in bytes of each finished piece. It must not block.
            part_size: The bytes in a part, 5 MiB to 5 GiB. By default 8 MiB. It grows to stay within 10,000 parts.
            concurrency: How many parts go at once. By default, as many as make it faster.
            **options: `WriteOptions`: content_type (by default guessed from the name of the file), content_encoding,
                content_disposition, content_language, cache_control, metadata, tags, storage_class, encryption,
                retention, legal_hold, if_absent, if_match.

        Returns:
            The new object's ETag and version.

        Raises:
            OSError: If the file cannot be read.
            IntegrityError: If its size or modification time changed meanwhile. Nothing is stored.
            PreconditionFailed: If a condition does not hold.
            OutcomeUnknown: If a conditional write or an upload in parts lost its reply. Read before you write again.
        """
        write = plan_write(self._target, key, options, checksum)
        return await upload_file(self._target, write, path, progress, part_size, concurrency)

    async def download_file(
        self,
        key: str,
        path: str | os.PathLike[str],
        *,
        verify: bool | None = None,
        progress: Progress | None = None,
        part_size: int | None = None,
        concurrency: int | None = None,
        **options: Unpack[ReadOptions],
    ) -> ObjectInfo:
        """Save an object as a local file, from parallel ranges of one version.

        It is atomic: an existing file is replaced only once the download is complete. It is safe to retry.

        Args:
            key: The object's key.
            path: The file to write. Missing folders are made.
            verify: By default the bytes are checked where the store has a digest. `True` demands one, `False` skips it.
            progress: Called with the size in bytes of each finished piece. It must not block.
            part_size: The bytes in a range, at least 1 MiB. By default from 8 to 32 MiB.
            concurrency: How many ranges go at once. By default, as many as make it faster.
            **options: `ReadOptions`: version_id, if_match, if_none_match, if_modified_since, if_unmodified_since,
                encryption.

        Returns:
            The object's metadata.

        Raises:
            NotFound: If there is no such object.
            IntegrityError: If the object changed meanwhile, or its bytes are damaged.
            OSError: If the file cannot be written.
        """
        return await Download(self._target, key, options, verify, progress, part_size, concurrency).save_as(path)

    async def upload_folder(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        checksum: Checksum = "auto",
        progress: Progress | None = None,
        concurrency: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> int:
        """Store every regular file below `path` under `prefix`. Symlinks, pipes and devices are skipped, with an event.

        Each file is stored atomically, but the folder is not. Without a condition it is safe to retry, which uploads
        every file again.

        Args:
            prefix: The folder in the bucket. `site` means `site/`.
            path: The local folder.
            checksum: `"auto"` sends the cheapest digest that the store checks. See `Checksum` for the others.
            progress: Called with the size in bytes of each finished piece. It must not block.
            concurrency: How many files go at once. By default, as many as make it faster.
            **options: `WriteOptions`, for each file: content_type, content_encoding, content_disposition,
                content_language, cache_control, metadata, tags, storage_class, encryption, retention, legal_hold,
                if_absent, if_match.

        Returns:
            How many files were stored.

        Raises:
            BatchError: If some files or folders failed, as when an object has a folder's name. The rest are stored.
            OSError: If `path` itself cannot be read.
        """
        uploads = Uploads(self._target, plan_write(self._target, prefix, options, checksum), progress, concurrency)
        return await upload_folder(uploads, prefix, path)

    async def download_folder(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        verify: bool | None = None,
        progress: Progress | None = None,
        concurrency: int | None = None,
        encryption: Encryption | None = None,
    ) -> int:
        """Save every object under `prefix` below `path`. No key can write outside `path`.

        Each file is replaced atomically, but the folder is not. It is safe to retry, which downloads every object
        again.

        Args:
            prefix: The folder in the bucket. `site` means `site/`.
            path: The local folder.
            verify: By default the bytes are checked where the store has a digest. `True` demands one, `False` skips it.
            progress: Called with the size in bytes of each finished piece. It must not block.
            concurrency: How many files go at once. By default, as many as make it faster.
            encryption: The customer key of the objects.

        Returns:
            How many objects were saved. Empty folder markers are left out.

        Raises:
            BatchError: If some objects failed, as when two keys are one name to this disk. The rest are saved.
        """
        downloads = Downloads(self._target, verify, progress, concurrency, encryption)
        return await download_folder(downloads, prefix, path)

    async def sync_up(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        delete: bool = False,
        exclude: str | Iterable[str] = (),
        dry_run: bool = False,
        checksum: Checksum = "auto",
        progress: Progress | None = None,
        concurrency: int | None = None,
        **options: Unpack[WriteOptions],
    ) -> SyncResult:
        """Upload the files below `path` that differ or are missing under `prefix`. A symlink only gives an event.

        Each file is stored atomically, but the folder is not. It is safe to retry: the next run does what is left.

        Args:
            prefix: The folder in the bucket. `site` means `site/`.
            path: The local folder.
            delete: Once all files are stored, delete objects that have no file, except the excluded or skipped.
            exclude: Globs such as `*.log` or `build/cache`. One without a slash matches at any depth.
            dry_run: Only compare.
            checksum: `"auto"` sends the cheapest digest that the store checks. See `Checksum` for the others.
            progress: Called with the size in bytes of each finished piece. It must not block.
            concurrency: How many files go at once. By default, as many as make it faster.
            **options: `WriteOptions`, for each file: content_type, content_encoding, content_disposition,
                content_language, cache_control, metadata, tags, storage_class, encryption, retention, legal_hold,
                if_absent, if_match.

        Returns:
            What was copied and deleted.

        Raises:
            OSError: If the folder is missing or cannot be read. Nothing has been changed.
            NotFound: If `delete` would empty the prefix because the folder has no file, as on a disk that is not
                mounted.
            InvalidArgument: If a file has become a folder or the reverse, and the old objects are not to be deleted.
            BatchError: If some files or folders failed. The rest are stored, and extra objects are kept.
        """
        uploads = Uploads(self._target, plan_write(self._target, prefix, options, checksum), progress, concurrency)
        return await SyncUp(uploads, prefix, path, exclude).run(delete, dry_run)

    async def sync_down(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        delete: bool = False,
        exclude: str | Iterable[str] = (),
        dry_run: bool = False,
        verify: bool | None = None,
        progress: Progress | None = None,
        concurrency: int | None = None,
        encryption: Encryption | None = None,
    ) -> SyncResult:
        """Download the objects under `prefix` that differ or are missing below `path`. Files get their objects' times.

        Each file is replaced atomically, but the folder is not. It is safe to retry: the next run does what is left.

        Args:
            prefix: The folder in the bucket. `site` means `site/`.
            path: The local folder. It is made if need be, and nothing outside it is written or deleted.
            delete: Also delete files that have no object, once all objects are saved. Symlinks are spared.
            exclude: Globs such as `*.log`, neither copied nor deleted. One without a slash matches at any depth.
            dry_run: Only compare.
            verify: By default the bytes are checked where the store has a digest. `True` demands one, `False` skips it.
            progress: Called with the size in bytes of each finished piece. It must not block.
            concurrency: How many files go at once. By default, as many as make it faster.
            encryption: The customer key, if the objects have one.

        Returns:
            What was copied and deleted.

        Raises:
            NotFound: If `delete` would empty the folder because no object is stored under `prefix`.
            BatchError: If some objects failed. The rest are saved, and extra files are kept.
        """
        downloads = Downloads(self._target, verify, progress, concurrency, encryption)
        return await SyncDown(downloads, prefix, path, exclude).run(delete, dry_run)

    async def presign_get(
        self,
        key: str,
        *,
        expires: Duration = 900,
        download_name: str | None = None,
        response_headers: Mapping[str, str] | None = None,
        version_id: str | None = None,
        stable_for: Duration | None = None,
    ) -> Presigned:
        """Sign a URL to read an object. It checks neither that the object exists, nor that the policy allows it.

        Args:
            key: The object's key.
            expires: How long it works, up to 7 days. By default 15 minutes. No link outlives its credentials.
            download_name: Have a browser save the object under this file name.
            response_headers: Headers to send in place of the stored ones, such as `Content-Type`.
            version_id: The version. By default the latest.
            stable_for: Give the same URL throughout a window of this length, so that caches hit. It works for `expires`
                past the window's end. New credentials give a new URL.

        Returns:
            The link, with its actual expiry.

        Raises:
            InvalidArgument: If the session token is too long for this store's URLs, or the link would let others write
                with these credentials. The message names the remedies.
            TransportError: If the client has to ask the store which guards a link needs, and cannot reach it.
        """
        query = presign.get_query(download_name, response_headers, version_id)
        return await presign.presign_get(self._target, key, query, expires, stable_for)

    async def presign_put(
        self,
        key: str,
        *,
        expires: Duration = 900,
        size: int | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        if_absent: bool = False,
    ) -> Presigned:
        """Sign a URL to write an object. Every option is signed, so the device must send `link.headers`.

        Args:
            key: The object's key.
            expires: How long it works, up to 7 days. By default 15 minutes. No link outlives its credentials.
            size: The exact size in bytes, up to 5 GiB. By default any.
            content_type: The media type that the device must send.
            metadata: The user metadata that it must send. Some stores let it add other names, so trust only these.
            if_absent: Let the write succeed only if the key is free.

        Returns:
            The link, with its actual expiry.

        Raises:
            InvalidArgument: If this store may ignore `if_absent` or the metadata, the session token is too long for its
                URLs, or the link would allow other writes. The message names the remedies.
            TransportError: If the client has to ask the store which guards a link needs, and cannot reach it.
        """
        write = plan_write(self._target, key, {"metadata": metadata, "if_absent": if_absent}, "none")
        return await presign.presign_put(self._target, write, expires, size, content_type)

    async def presign_post(
        self,
        key: str | None = None,
        *,
        key_prefix: str | None = None,
        expires: Duration = 900,
        size_range: tuple[int, int] | None = None,
        content_type: str | None = None,
    ) -> Presigned:
        """Sign a form to write an object. The device posts its `fields`, and last the file as `file`.

        Args:
            key: The object's key. Pass this or `key_prefix`.
            key_prefix: Allow any key under this prefix, which ends in `/`. By default the file's name follows it.
            expires: How long it works, up to 7 days. By default 15 minutes. No link outlives its credentials.
            size_range: The smallest and the largest size in bytes, both allowed.
            content_type: The media type. With one such as `image/*`, the device adds the field `Content-Type`.

        Returns:
            The form, with its actual expiry.

        Raises:
            InvalidArgument: If this store takes no forms, or none with these credentials, or would not hold the
                device to `key_prefix`. Use `presign_put` there. Also if the session token is too long, or would let
                others write with these credentials.
            TransportError: If the client has to ask the store which guards a link needs, and cannot reach it.
        """
        return await presign.presign_post(self._target, key, key_prefix, expires, size_range, content_type)

    async def begin_upload(
        self, key: str, size: int, *, part_size: int | None = None, **options: Unpack[ObjectOptions]
    ) -> UploadTicket:
        """Begin a resumable upload, whose parts a device sends through `presign_parts`.

        No object is visible before `complete_upload`. It is safe to retry, but each call begins another upload.

        Args:
            key: The object's key.
            size: Its exact size in bytes.
            part_size: For devices that choose their own. By default 5 MiB, or more for a very large file.
            **options: `ObjectOptions`: content_type, content_encoding, content_disposition, content_language,
                cache_control, metadata, tags, storage_class, encryption, retention, legal_hold.

        Returns:
            The ticket, which the other calls take in any process and under new credentials.

        Raises:
            InvalidArgument: For a customer key, which the device would have to hold, or an option that the store drops.
        """
        return await resumable.begin_upload(self._target, key, size, part_size, options)

    async def missing_parts(self, ticket: TicketLike) -> list[int]:
        """Find the parts of a resumable upload that are missing or have the wrong size.

        A part that was sent twice counts as missing if the store does not show which came last.

        Args:
            ticket: The `UploadTicket`, or its JSON text or dict.

        Returns:
            Their numbers, in order. Empty when the upload can be completed.

        Raises:
            NotFound: If the upload was completed or aborted.
            InvalidArgument: If the ticket is malformed, altered or for another bucket.
        """
        return await resumable.missing_parts(self._target, ticket)

    async def presign_parts(
        self, ticket: TicketLike, numbers: Iterable[int] | None = None, *, expires: Duration = 900
    ) -> list[PresignedPart]:
        """Sign PUT links for the parts of a resumable upload. Each is bound to its part's size.

        Args:
            ticket: The `UploadTicket`, or its JSON text or dict.
            numbers: The parts, from 1. By default all that are missing.
            expires: How long it works, up to 7 days. By default 15 minutes. No link outlives its credentials.

        Returns:
            One link for each part.

        Raises:
            NotFound: If the upload was completed or aborted.
            InvalidArgument: If the ticket is malformed, altered or for another bucket, or it has no such part. Also
                if the session token is too long for this store's URLs, or the links would allow other writes.
        """
        return await resumable.presign_parts(self._target, ticket, numbers, expires)

    async def complete_upload(
        self, ticket: TicketLike, *, if_absent: bool = False, if_match: str | None = None, repeat_ok: bool = False
    ) -> WriteResult:
        """Join the parts of a resumable upload into the object. It is atomic, and safe to retry with `repeat_ok`.

        Args:
            ticket: The `UploadTicket`, or its JSON text or dict.
            if_absent: Write only if the key is free.
            if_match: Write only over the object that has this ETag.
            repeat_ok: Succeed again if the object is still this upload's, as for a device that lost the first reply.
                That check needs the right to read.

        Returns:
            The new object's ETag and version.

        Raises:
            IntegrityError: If a part is missing or has the wrong size. Send it, and call again.
            NotFound: If the upload was aborted or, without `repeat_ok`, completed already.
            InvalidArgument: If the ticket is malformed, altered or for another bucket, or this store would ignore the
                condition. The upload stays open.
            PreconditionFailed: If a condition does not hold.
            OutcomeUnknown: If the reply was lost, and the object does not show whether it worked.
        """
        return await resumable.complete_upload(self._target, ticket, if_absent, if_match, repeat_ok)

    async def abort_upload(self, ticket: TicketLike) -> None:
        """Discard a resumable upload and its parts. It is safe to retry: one that is gone already is no error.

        Args:
            ticket: The `UploadTicket`, or its JSON text or dict.

        Raises:
            InvalidArgument: If the ticket is malformed or for another bucket.
        """
        await resumable.abort_upload(self._target, ticket)

    async def create_multipart_upload(
        self, key: str, *, checksum: Checksum = "auto", **options: Unpack[ObjectOptions]
    ) -> str:
        """Begin an upload whose parts you send yourself. It is safe to retry, but each call begins another upload.

        Args:
            key: The object's key.
            checksum: With `"crc32"`, the store keeps that sum: each part needs it too, and no number may be skipped.
            **options: `ObjectOptions`: content_type, content_encoding, content_disposition, content_language,
                cache_control, metadata, tags, storage_class, encryption, retention, legal_hold.

        Returns:
            The upload's id.

        Raises:
            InvalidArgument: If this store would drop an option, such as `tags` or `retention`. Set that at the end.
        """
        return (await multipart.create_for_caller(self._target, key, options, checksum)).id

    async def upload_part(
        self,
        key: str,
        upload_id: str,
        number: int,
        data: bytes | bytearray | memoryview,
        *,
        checksum: Checksum = "auto",
        encryption: Encryption | None = None,
    ) -> Part:
        """Upload one part. It is safe to retry: a part that is sent again replaces the earlier one.

        Args:
            key: The object's key.
            upload_id: From `create_multipart_upload`.
            number: From 1 to 10,000.
            data: The bytes. All parts but the last need at least 5 MiB.
            checksum: `"auto"` sends the cheapest digest that the store checks. See `Checksum` for the others.
            encryption: The customer key, if the upload began with one.

        Returns:
            The part, for `complete_multipart_upload`.

        Raises:
            NotFound: If the upload was completed or aborted.
        """
        write = plan_write(self._target, key, {"encryption": encryption}, checksum)
        return await multipart.upload_part(self._target, write, upload_id, number, data)

    def list_parts(self, key: str, upload_id: str) -> Listing[Part]:
        """List the parts of an upload that have arrived.

        Args:
            key: The object's key.
            upload_id: From `create_multipart_upload` or `list_multipart_uploads`.

        Returns:
            The last send of each part, in order. Requests are sent, and their errors raised, as you iterate.

        Raises:
            NotFound: If the upload was completed or aborted.
            IntegrityError: If the store does not show which send of a part was the last. Send that part once more.
        """
        return multipart.list_parts(self._target, key, upload_id)

    async def complete_multipart_upload(
        self,
        key: str,
        upload_id: str,
        parts: Iterable[Part],
        *,
        if_absent: bool = False,
        if_match: str | None = None,
        encryption: Encryption | None = None,
    ) -> WriteResult:
        """Join parts into the object. It is atomic. It ends the upload, so a repeat may raise `NotFound`.

        Args:
            key: The object's key.
            upload_id: From `create_multipart_upload`.
            parts: From `upload_part` or `list_parts`, in any order.
            if_absent: Write only if the key is free.
            if_match: Write only over the object that has this ETag.
            encryption: The customer key, if the upload began with one.

        Returns:
            The new object's ETag and version.

        Raises:
            NotFound: If the upload was completed or aborted.
            PreconditionFailed: If a condition does not hold.
            InvalidArgument: If this store would ignore the condition. The upload stays open.
            OutcomeUnknown: If the reply was lost, and the object does not show whether it worked.
        """
        options: WriteOptions = {"if_absent": if_absent, "if_match": if_match, "encryption": encryption}
        write = plan_write(self._target, key, options, "sha256")
        return await multipart.complete_for_caller(self._target, write, upload_id, parts)

    async def abort_multipart_upload(self, key: str, upload_id: str) -> None:
        """Discard an upload and its parts. It is safe to retry: one that is gone already is no error.

        Args:
            key: The object's key.
            upload_id: From `create_multipart_upload` or `list_multipart_uploads`.
        """
        await multipart.abort(self._target, key, upload_id)

    def list_multipart_uploads(self, prefix: str = "") -> Listing[MultipartUpload]:
        """List the unfinished uploads.

        Args:
            prefix: What their keys start with.

        Returns:
            The uploads. Requests are sent, and their errors raised, as you iterate.
        """
        return multipart.list_multipart_uploads(self._target, prefix)

    async def abort_stale_uploads(self, older_than: Duration, *, prefix: str = "") -> int:
        """Abort old unfinished uploads, resumable ones too. It is not atomic. It is safe to retry.

        Args:
            older_than: How long ago an upload must have begun. With no `started_at`, its oldest part tells.
            prefix: What their keys start with.

        Returns:
            How many were aborted.

        Raises:
            BatchError: If some have a key that the client refuses to send. The rest are aborted.
        """
        return await multipart.abort_stale_uploads(self._target, older_than, prefix)

    def list_versions(self, prefix: str = "", *, page_size: int = 1000) -> Listing[ObjectVersion]:
        """List every version and delete marker, newest first for each key. A write during the listing may not appear.

        Args:
            prefix: What the keys start with.
            page_size: The entries in each request, up to 1,000.

        Returns:
            The entries. Requests are sent, and their errors raised, as you iterate.
        """
        return list_versions(self._target, prefix, page_size=page_size)

    async def get_tags(self, key: str, *, version_id: str | None = None) -> dict[str, str]:
        """Return an object's tags.

        Args:
            key: The object's key.
            version_id: The version. By default the latest.

        Raises:
            NotFound: If there is no such object.
        """
        return await tagging.get_tags(self._target, key, version_id)

    async def set_tags(self, key: str, tags: Mapping[str, str], *, version_id: str | None = None) -> None:
        """Replace an object's tags. It is atomic, and safe to retry.

        Args:
            key: The object's key.
            tags: All its tags. An empty dict removes them.
            version_id: The version. By default the latest.

        Raises:
            NotFound: If there is no such object.
        """
        await tagging.set_tags(self._target, key, tags, version_id)

    async def get_retention(self, key: str, *, version_id: str | None = None) -> Retention | None:
        """Return an object's retention, or `None` if it has none.

        Args:
            key: The object's key.
            version_id: The version. By default the latest.

        Raises:
            NotFound: If there is no such object.
        """
        return await read_object_setting(self._target, key, "retention", version_id, locking.parse_retention)

    async def set_retention(
        self, key: str, retention: Retention | None, *, version_id: str | None = None, bypass_governance: bool = False
    ) -> None:
        """Set an object's retention, in a bucket with object lock. It is atomic, and safe to retry.

        Args:
            key: The object's key.
            retention: The mode and time. `None` removes it.
            version_id: The version. By default the latest.
            bypass_governance: Needed to shorten or remove one in governance mode.

        Raises:
            NotFound: If there is no such object.
            ServiceError: If the present retention forbids the change.
        """
        await locking.set_retention(self._target, key, retention, version_id, bypass_governance)

    async def get_legal_hold(self, key: str, *, version_id: str | None = None) -> bool:
        """Return whether an object is under a legal hold.

        Args:
            key: The object's key.
            version_id: The version. By default the latest.

        Raises:
            NotFound: If there is no such object.
        """
        return await read_object_setting(self._target, key, "legal-hold", version_id, locking.is_held) or False

    async def set_legal_hold(self, key: str, on: bool, *, version_id: str | None = None) -> None:
        """Place or lift a legal hold, which keeps a version from being deleted. It is atomic, and safe to retry.

        Args:
            key: The object's key, in a bucket with object lock.
            on: True places the hold, and False lifts it.
            version_id: The version. By default the latest.

        Raises:
            NotFound: If there is no such object.
        """
        await locking.set_legal_hold(self._target, key, on, version_id)

    async def get_versioning(self) -> bool:
        """Return whether writes make new versions. False if versioning is suspended, or was never on."""
        return await read_setting(self._target, "versioning", versioning_status) == "Enabled"

    async def set_versioning(self, enabled: bool) -> None:
        """Turn versioning on, or suspend it. It is atomic, and safe to retry.

        Args:
            enabled: False suspends it, and existing versions stay.
        """
        await basic.set_versioning(self._target, enabled)

    async def get_policy(self) -> dict[str, Any] | None:
        """Return the bucket policy as a dict, or `None` if there is none."""
        return await read_setting(self._target, "policy", basic.parse_policy)

    async def set_policy(self, policy: PolicyLike | None) -> None:
        """Replace the bucket policy. It is atomic, and safe to retry.

        Args:
            policy: A `Policy`, a dict or JSON text, whose statements need a `Principal`. `None` removes it.

        Raises:
            InvalidArgument: If it is empty, uses `{sub}`, or has a part that the store drops. The old policy stays.
        """
        await basic.set_policy(self._target, policy)

    async def get_cors(self) -> list[CorsRule]:
        """Return the CORS rules, which are empty if none are set."""
        return await read_setting(self._target, "cors", basic.parse_cors) or []

    async def set_cors(self, rules: Iterable[CorsRule]) -> None:
        """Replace the CORS rules. It is atomic, and safe to retry.

        Args:
            rules: All the rules. An empty list removes them.
        """
        await basic.set_cors(self._target, rules)

    async def get_encryption(self) -> Encryption | None:
        """Return the encryption that objects get when a write names none, or `None`."""
        return await read_setting(self._target, "encryption", basic.parse_encryption)

    async def set_encryption(self, encryption: Encryption | None) -> None:
        """Set the default encryption of new objects. It is atomic, and safe to retry.

        On AWS it reads the old setting first, to keep the bucket key and a block on SSE-C.

        Args:
            encryption: `Encryption.s3()`, or `.kms()` with no context. `None` removes the default.

        Raises:
            InvalidArgument: For a customer key or a KMS context.
        """
        await basic.set_encryption(self._target, encryption)

    async def get_lifecycle(self) -> list[LifecycleRule]:
        """Return the lifecycle rules, which are empty if none are set."""
        return await read_setting(self._target, "lifecycle", lifecycle.parse_rules) or []

    async def set_lifecycle(self, rules: Iterable[LifecycleRule]) -> None:
        """Replace the lifecycle rules. It is safe to retry.

        It is atomic, unless the store may drop a size bound or `keep_versions`. There, rules that have one are first
        stored switched off and read back, so no rule is active for a moment. On AWS it reads the old rules first, to
        keep the bucket's minimum size for transitions.

        Args:
            rules: All the rules. An empty list removes them.

        Raises:
            InvalidArgument: If a rule has no action, has `unsupported` parts, or would lose a field. Nothing changes.
        """
        await lifecycle.set_lifecycle(self._target, rules)

    async def get_bucket_tags(self) -> dict[str, str]:
        """Return the bucket's tags, which are empty if none are set."""
        return await read_setting(self._target, "tagging", tagging.parse_tags) or {}

    async def set_bucket_tags(self, tags: Mapping[str, str]) -> None:
        """Replace the bucket's tags. It is atomic, and safe to retry.

        Args:
            tags: All its tags. An empty dict removes them.
        """
        await tagging.set_bucket_tags(self._target, tags)

    def listen(
        self,
        prefix: str = "",
        *,
        suffix: str = "",
        events: Sequence[str] = ("s3:ObjectCreated:*", "s3:ObjectRemoved:*"),
        reconnect_for: Duration | None = None,
    ) -> Notifications:
        """MinIO only: stream object events from now on. Events that happen while it is disconnected are lost.

        Args:
            prefix: What the keys start with.
            suffix: What they end with.
            events: The names of the events, which may end in `*`.
            reconnect_for: How long to keep trying to reconnect, up to `math.inf`. By default it has the usual retries.

        Returns:
            The events. It subscribes, and raises its errors, on entering `async with` or `async for`.

        Raises:
            ServiceError: With the code `NotImplemented`, on a store that is known to lack the feature.
            ProtocolError: If another store turns out to lack it, or an event is malformed.
        """
        return listen(self._target, prefix, suffix, events, reconnect_for)

    async def request(
        self,
        method: str,
        key: str = "",
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> Response:
        """Sign and send a request that has no method of its own here.

        Whether it is atomic and safe to retry depends on the request. The client does not repeat a POST or a
        conditional write whose outcome is unknown.

        Args:
            method: `GET`, `HEAD`, `PUT`, `POST` or `DELETE`.
            key: The object's key. Empty for the bucket itself.
            query: The parameters, not encoded, such as `{"location": ""}`.
            headers: Further headers.
            body: The body. It is sent with its MD5.

        Returns:
            The reply. An error status raises, as everywhere.

        Raises:
            InvalidArgument: For a header that the client sets itself, such as `Host`.
            ProtocolError: If the reply is over 16 MiB.
        """
        return await raw.request(self._target, method, key, query or {}, headers or {}, body)

    async def page(
        self, prefix: str = "", *, size: int = 50, cursor: str | None = None, delimiter: str | None = None
    ) -> ObjectPage:
        """Return one page of `list`, for a caller who comes back for the next. Only the last page can be short.

        Args:
            prefix: What the keys start with. `a` also matches `ab`, so end a folder with `/`.
            size: The entries on a page, up to 1,000.
            cursor: The previous page's. It may come from a device: none lists anything outside `prefix`.
            delimiter: With `"/"`, list one level: its objects and its folders.

        Raises:
            InvalidArgument: If the cursor is damaged, or is of another bucket, prefix or delimiter.
        """
        return await browsing.page(self._target, prefix, size, cursor, delimiter)

    async def usage(self, prefix: str = "", *, versions: bool = False) -> Usage:
        """Return the size and number of the objects, by listing them all. Unfinished uploads do not count.

        Args:
            prefix: What the keys start with. `a` also matches `ab`, so end a folder with `/`.
            versions: Count old versions too, but no delete markers.
        """
        return await browsing.usage(self._target, prefix, versions)

    # Last, since its name hides the built-in `list` from the annotations after it.
    def list(
        self, prefix: str = "", *, delimiter: str | None = None, start_after: str | None = None, page_size: int = 1000
    ) -> Listing[ListedObject]:
        """List objects. An object that is written during the listing may or may not appear.

        Args:
            prefix: What the keys start with. `a` also matches `ab`, so end a folder with `/`.
            delimiter: With `"/"`, list one level: its objects and its folders.
            start_after: List only the entries whose key comes after this one, by its bytes.
            page_size: The entries in each request, up to 1,000.

        Returns:
            The entries. Requests are sent, and their errors raised, as you iterate.
        """
        return list_objects(self._target, prefix, delimiter=delimiter, start_after=start_after, page_size=page_size)

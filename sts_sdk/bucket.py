"""`Bucket`: every operation on one bucket, bound from the module of its topic."""

from operator import methodcaller
from typing import Any

from ._s3 import notifications, presign, raw
from ._s3.base.target import Target
from ._s3.read import get as reading
from ._s3.read import listing
from ._s3.settings import basic, lifecycle, locking, tagging
from ._s3.write import multipart, put_delete
from ._transfer import copy as copying
from ._transfer import delete_many as deleting
from ._transfer.download import to_file
from ._transfer.folders import delete as delete_folder
from ._transfer.folders import sync, transfer
from ._transfer.upload import put as upload
from ._transfer.upload import resumable

__all__ = ["Bucket"]


class Bucket(Target):
    """One bucket, as one identity sees it. Get it from `Client.bucket(name)`.

    A call signs in if it must, and retries faults that may pass. Below, "atomic" means that others see all of a change
    or none of it, and "safe to retry" that you may repeat the call after any error. Calls that only read or sign are
    always safe to retry. With versioning, a repeated write may add a version.

    Attributes:
        name: The bucket's name.

    Write options:
        content_type, content_encoding, content_disposition, content_language, cache_control: Stored headers.
        metadata: Your own names and values, 2,048 bytes in all. Names come back in lower case.
        tags: The object's tags. Where the store would drop them, a second request sets them, which is not atomic.
        storage_class: As the store names it.
        encryption: An `Encryption`. By default the bucket's.
        retention, legal_hold: A `Retention`, and `True` for a hold. The bucket needs object lock.
        if_absent, if_match: The conditions: write only if the key is free, or only over this ETag. Otherwise the call
            raises `PreconditionFailed`.

    Read options:
        version_id: The version to read. By default the latest.
        if_match, if_unmodified_since: An ETag, and an aware `datetime`. A changed object raises `PreconditionFailed`.
        if_none_match, if_modified_since: The same kinds of value. An unchanged object raises `NotModified`.
        encryption: The `Encryption.customer` key that the object was written with.

    Transfer options:
        checksum: `"sha256"` signs the hash of each body, `"md5"` and `"crc32"` send that checksum too, and `"none"`
            hashes nothing.
        verify: Check a download against the stored checksum or ETag. A mismatch raises `IntegrityError`, and so does
            having nothing to check against.
        progress: Called with the size in bytes of each finished piece. It must not block.
        part_size: The bytes in a part of an upload (5 MiB to 5 GiB), or in a range of a download (from 1 MiB).
        concurrency: How many parts or ranges, or files of a folder, go at once. By default, as many as makes it faster.

    Any call can raise:
        InvalidArgument: If the client refuses a value, or the store would change a key or drop an option.
        ExchangeError: If it gets no credentials: `TokenRejected`, `ExchangeUnavailable` or `ExchangeMisconfigured`.
        AccessDenied: If the store refuses the credentials, or their policy does not allow the call.
        NotFound: If the bucket does not exist.
        ServiceError: For the store's other errors. A feature that the store lacks has the code `NotImplemented`.
        TransportError: If no usable reply came, or the client is closed. A write may still have taken effect.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Bucket({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("bucket", self.name), (self._service.runtime.client_for(self._login),)

    put = upload.put
    get = reading.get
    stream = reading.stream
    stat = reading.stat
    exists = reading.exists
    list = listing.list_objects
    delete = put_delete.delete
    delete_many = deleting.delete_many
    delete_folder = delete_folder.delete_folder
    copy = copying.copy

    upload_file = upload.upload_file
    download_file = to_file.download_file
    upload_folder = transfer.upload_folder
    download_folder = transfer.download_folder
    sync_up = sync.sync_up
    sync_down = sync.sync_down

    presign_get = presign.presign_get
    presign_put = presign.presign_put
    presign_post = presign.presign_post
    begin_upload = resumable.begin_upload
    missing_parts = resumable.missing_parts
    presign_parts = resumable.presign_parts
    complete_upload = resumable.complete_upload
    abort_upload = resumable.abort_upload

    create_multipart_upload = multipart.create_multipart_upload
    upload_part = multipart.upload_part
    list_parts = multipart.list_parts
    complete_multipart_upload = multipart.complete_multipart_upload
    abort_multipart_upload = multipart.abort_multipart_upload
    list_multipart_uploads = multipart.list_multipart_uploads
    abort_stale_uploads = multipart.abort_stale_uploads

    list_versions = listing.list_versions
    get_tags = tagging.get_tags
    set_tags = tagging.set_tags
    get_retention = locking.get_retention
    set_retention = locking.set_retention
    get_legal_hold = locking.get_legal_hold
    set_legal_hold = locking.set_legal_hold

    get_versioning = basic.get_versioning
    set_versioning = basic.set_versioning
    get_policy = basic.get_policy
    set_policy = basic.set_policy
    get_cors = basic.get_cors
    set_cors = basic.set_cors
    get_encryption = basic.get_encryption
    set_encryption = basic.set_encryption
    get_lifecycle = lifecycle.get_lifecycle
    set_lifecycle = lifecycle.set_lifecycle
    get_bucket_tags = tagging.get_bucket_tags
    set_bucket_tags = tagging.set_bucket_tags

    listen = notifications.listen
    request = raw.request

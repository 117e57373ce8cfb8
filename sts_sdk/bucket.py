"""`Bucket`: every operation on one bucket, bound from the module of its topic."""

from ._s3 import listing, reading, writing
from ._s3.target import Target
from ._transfer import copying, upload

__all__ = ["Bucket"]


class Bucket(Target):
    """One bucket, as one identity sees it. Get it from `Client.bucket(name)`."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Bucket({self.name!r})"

    put = upload.put
    get = reading.get
    stream = reading.stream
    stat = reading.stat
    exists = reading.exists
    list = listing.list_objects
    delete = writing.delete
    delete_many = writing.delete_many
    copy = copying.copy

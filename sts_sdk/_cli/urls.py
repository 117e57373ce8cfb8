"""`s3://bucket/key` arguments, and what to say when one names nothing."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import click

from .. import blocking
from ..errors import NotFound, ServiceError


class Remote(NamedTuple):
    """An `s3://bucket/key` or `sts://bucket/key` argument. The key is plain text, with no URL escapes."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def is_folder(self) -> bool:
        """Whether it ends at the bucket or with a slash."""
        return not self.key or self.key.endswith("/")

    @property
    def folder(self) -> str:
        """The key as a prefix that ends in a slash, so that `a` does not match `ab/`."""
        return self.key if self.is_folder else f"{self.key}/"


def parse(text: str) -> Remote | None:
    """The argument's bucket and key, or `None` for a local path."""
    scheme, is_url, rest = text.partition("://")
    bucket, _, key = rest.partition("/")
    return Remote(bucket, key) if is_url and scheme.lower() in ("s3", "sts") else None


def required(text: str) -> Remote:
    """An argument that must be in the store."""
    if (remote := parse(text)) is None:
        raise click.UsageError(f"{text!r} is not of the form s3://bucket/key")
    return remote


def bucket_only(text: str) -> str:
    """The name in an argument that must be a bucket."""
    if (remote := required(text)).key:
        raise click.UsageError(f"{text!r} names a key: give just s3://{remote.bucket}")
    return remote.bucket


def object_only(text: str) -> Remote:
    """An argument that must be one object."""
    if not (remote := required(text)).key:
        raise click.UsageError(f"{text!r} names no key: give s3://{remote.bucket}/key")
    return remote


def likely_mistake(bucket: blocking.Bucket, remote: Remote) -> str | None:
    """Why `remote` matched nothing, if it looks like a wildcard, a folder taken for an object, or the reverse."""
    if "*" in remote.key or "?" in remote.key:
        return "wildcards are not expanded, so name one object or a folder"
    with contextlib.suppress(ServiceError):  # the policy may not allow the look
        if not remote.is_folder and any(bucket.list(remote.folder, page_size=1)):
            return "it is a folder, which cp, mv and rm take with --recursive"
        if remote.is_folder and (key := remote.key.rstrip("/")) and bucket.exists(key):
            return f"{key!r} is an object, so leave out --recursive and the final slash"
    return None


def nothing_at(bucket: blocking.Bucket, remote: Remote) -> NotFound:
    """The error for an argument that matched nothing."""
    mistake = likely_mistake(bucket, remote)
    place = "under" if remote.is_folder else "at"
    return NotFound(f"nothing is stored {place} {remote}{f': {mistake}' if mistake else ''}")


@contextlib.contextmanager
def explaining(bucket: blocking.Bucket, remote: Remote) -> Iterator[None]:
    """Add the likely mistake to the store's own `NotFound`."""
    try:
        yield
    except NotFound as error:
        if error.status and error.code != "NoSuchBucket" and (mistake := likely_mistake(bucket, remote)):
            raise NotFound(f"nothing is stored at {remote}: {mistake}") from None
        raise

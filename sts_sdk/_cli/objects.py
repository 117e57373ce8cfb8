"""The commands that list, describe, create and delete buckets and objects."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import click

from .. import blocking
from ..errors import ServiceError
from .flags import Flags, store_flags, with_client
from .output import say, shown
from .urls import Remote, bucket_only, explaining, likely_mistake, nothing_at, object_only, required

_FACTS = (
    "key",
    "size",
    "last_modified",
    "etag",
    "version_id",
    "content_type",
    "content_encoding",
    "content_disposition",
    "content_language",
    "cache_control",
    "metadata",
)


def _json(fields: dict[str, Any]) -> str:
    return json.dumps(fields, default=datetime.isoformat)


@click.command()
@click.argument("url", required=False)
@click.option("-r", "--recursive", is_flag=True, help="List every key, not just one level.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on each line.")
@with_client
def ls(client: blocking.Client, url: str | None, recursive: bool, as_json: bool) -> None:
    """List the buckets, or the keys that start with s3://bucket/prefix."""
    if url is None:
        for entry in client.list_buckets():
            click.echo(_json(dataclasses.asdict(entry)) if as_json else f"s3://{shown(entry.name)}/")
        return
    remote, item = required(url), None
    bucket = client.bucket(remote.bucket)
    for item in bucket.list(remote.key, delimiter=None if recursive else "/"):
        facts = f"{item.last_modified:%Y-%m-%d %H:%M:%SZ} {item.size:>13}" if item.last_modified else ""
        click.echo(_json(dataclasses.asdict(item)) if as_json else f"{facts:34}  {shown(item.key)}")
    if item is None and remote.key:
        say(str(nothing_at(bucket, remote)))


@click.command()
@click.argument("url")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@with_client
def stat(client: blocking.Client, url: str, as_json: bool) -> None:
    """Print the size, time, ETag, content headers and metadata of s3://bucket/key."""
    remote = object_only(url)
    with explaining(bucket := client.bucket(remote.bucket), remote):
        info = bucket.stat(remote.key)
    facts = {name: getattr(info, name) for name in _FACTS}
    if as_json:
        return click.echo(_json(facts))
    facts |= {f"metadata.{name}": value for name, value in facts.pop("metadata").items()}
    for name, value in facts.items():
        if value is not None:
            click.echo(f"{shown(name)}: {shown(str(value))}")


@click.command()
@click.argument("url")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@with_client
def du(client: blocking.Client, url: str, as_json: bool) -> None:
    """Print the bytes and the number of objects in a bucket or folder. Old versions do not count."""
    remote, size, count = required(url), 0, 0
    with explaining(bucket := client.bucket(remote.bucket), remote):
        for item in bucket.list(remote.folder):
            size, count = size + item.size, count + 1
        if not count and not remote.is_folder:
            size, count = bucket.stat(remote.key).size, 1
    click.echo(_json({"size": size, "objects": count}) if as_json else f"{size} bytes in {count} objects")


@click.command()
@click.argument("url")
@with_client
def mb(client: blocking.Client, url: str) -> None:
    """Make the bucket s3://bucket."""
    client.create_bucket(bucket_only(url))


@click.command()
@click.argument("url")
@with_client
def rb(client: blocking.Client, url: str) -> None:
    """Remove the bucket s3://bucket, which must be empty."""
    client.delete_bucket(bucket_only(url))


@click.command()
@click.argument("url")
@click.option("-r", "--recursive", is_flag=True, help="Delete everything in the folder.")
@click.option("--dry-run", is_flag=True, help="Print what would be deleted, and change nothing.")
@with_client
def rm(client: blocking.Client, url: str, recursive: bool, dry_run: bool) -> None:
    """Delete s3://bucket/key."""
    if (remote := required(url)).is_folder and not recursive:
        raise click.UsageError(f"{url!r} is a folder: add --recursive to delete everything in it")
    bucket = client.bucket(remote.bucket)
    if recursive:
        keys = (item.key for item in bucket.list(remote.folder))
        if not (count := _would_delete(remote, keys) if dry_run else bucket.delete_folder(remote.folder)):
            raise nothing_at(bucket, remote._replace(key=remote.folder))
        return click.echo(f"{count:,} {'to delete' if dry_run else 'deleted'}", err=True)
    is_missing = False
    with contextlib.suppress(ServiceError):  # a policy may allow deleting and not reading
        is_missing = not bucket.exists(remote.key)
    if is_missing and (mistake := likely_mistake(bucket, remote)):
        raise click.ClickException(f"nothing was deleted at {remote}: {mistake}")
    if not dry_run:
        bucket.delete(remote.key)
    elif not is_missing:
        _would_delete(remote, [remote.key])
    if is_missing:  # not an error, so that a clean-up can run twice
        say(f"nothing was deleted: there is no object at {remote}")


def _would_delete(remote: Remote, keys: Iterable[str]) -> int:
    count = 0
    for key in keys:
        click.echo(f"would delete {shown(str(remote._replace(key=key)))}")
        count += 1
    return count


@click.command()
@click.argument("url")
@click.option("--put", is_flag=True, help="A link to write, not to read.")
@click.option("--expires", type=int, default=900, show_default=True, metavar="SECONDS")
@click.option("--public-endpoint", metavar="URL", help="The endpoint to put in the link.")
@click.option("--strict-links/--no-strict-links", default=True, help="Keep the link to what it says (the default).")
@click.option("--json", "as_json", is_flag=True, help="Print the method and the real expiry too.")
@store_flags
def presign(
    flags: Flags, url: str, put: bool, expires: int, public_endpoint: str | None, strict_links: bool, as_json: bool
) -> None:
    """Print a link to s3://bucket/key."""
    arguments, remote = flags.client_arguments(), required(url)
    with blocking.Client(**arguments, public_endpoint=public_endpoint, strict_links=strict_links) as client:
        bucket = client.bucket(remote.bucket)
        link = (bucket.presign_put if put else bucket.presign_get)(remote.key, expires=expires)
    click.echo(json.dumps(link.to_dict()) if as_json else link.url)
    if not as_json:
        click.echo(f"It works until {link.expires_at:%Y-%m-%d %H:%M:%S} UTC.", err=True)
        for name, value in link.headers.items():
            click.echo(f"Send this header with it: {name}: {value}", err=True)

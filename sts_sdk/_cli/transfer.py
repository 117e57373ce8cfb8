"""The commands that transfer data: `cat`, `cp`, `mv` and `sync`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from .. import blocking
from .._transfer.folders.local_tree import place
from .._transfer.folders.move import move
from .._transfer.folders.stored_tree import FolderCheck
from .._transfer.folders.transfer import copy_one, for_each
from .._transfer.jobs.run import Progress as Callback
from ..blocking._loop import run
from ..bucket import Bucket
from .flags import store_options
from .output import shown
from .urls import Remote, explaining, nothing_at, object_only, parse


@click.command()
@click.argument("urls", nargs=-1, required=True)
@store_options
def cat(settings: dict[str, Any], urls: tuple[str, ...]) -> None:
    """Write each s3://bucket/key to stdout."""
    with blocking.Client(**settings) as client:
        for remote in [object_only(url) for url in urls]:
            transfer(client, remote, "-", None)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("-r", "--recursive", is_flag=True, help="SOURCE is a folder, even without a final slash.")
@click.option("--content-type", metavar="TYPE", help="The Content-Type of the objects written.")
@store_options
def cp(settings: dict[str, Any], source: str, target: str, recursive: bool, content_type: str | None) -> None:
    """Copy a file, or a folder's contents, to, from or within the store. "-" is stdin or stdout."""
    with blocking.Client(**settings) as client:
        transfer(client, *places(source, target, recursive), content_type)


def places(source: str, target: str, recursive: bool) -> tuple[Remote | str, Remote | str]:
    """SOURCE and TARGET, each in the store or a local path. At least one is in the store."""
    if not source or not target:
        raise click.UsageError("SOURCE or TARGET is empty")
    origin, destination = parse(source), parse(target)
    if not (origin or destination):
        raise click.UsageError("SOURCE or TARGET must be of the form s3://bucket/key")
    if origin and recursive:
        origin = origin._replace(key=origin.folder)
    if origin and destination and origin.is_folder and origin.bucket == destination.bucket:
        outer, inner = sorted([origin.key, destination.folder])
        if inner.startswith(outer):
            raise click.UsageError("one folder lies within the other, so the copy could overwrite its own source")
    return origin or source, destination or target


def transfer(client: blocking.Client, source: Remote | str, target: Remote | str, content_type: str | None) -> None:
    """Copy all of `source`, or raise."""
    if isinstance(source, str):
        assert isinstance(target, Remote)
        return _upload(client.bucket(target.bucket), source, target, content_type)
    with explaining(bucket := client.bucket(source.bucket), source):
        if isinstance(target, str):
            _download(bucket, source, target)
        else:
            _copy(client, source, target, content_type)


def local_path(origin: Remote, target: str) -> Path:
    """Where one object is saved."""
    if os.path.isdir(target) or target.endswith(("/", os.sep)):
        return Path(place(os.path.realpath(target), "", origin.key.rpartition("/")[2]))
    return Path(target)


def copied_key(origin: Remote, to: Remote) -> str:
    """The key that one object is copied to."""
    return to.key + origin.key.rpartition("/")[2] if to.is_folder else to.key


def _upload(bucket: blocking.Bucket, source: str, to: Remote, content_type: str | None) -> None:
    if source == "-":
        if sys.stdin is None:
            raise click.UsageError("stdin is closed")
        if to.is_folder:
            raise click.UsageError("stdin has no name: give TARGET a key")
        # Unbuffered: a buffered read that is still waiting would hold a lock that Python needs at exit.
        with progress_bar(None) as progress, open(0, "rb", buffering=0, closefd=False) as stdin:
            bucket.put(to.key, stdin, content_type=content_type, progress=progress)
    elif os.path.isdir(source):
        with progress_bar(None) as progress:
            if not bucket.upload_folder(to.key, source, content_type=content_type, progress=progress):
                raise click.ClickException(f"{source!r} holds no regular file (links are not followed)")
    else:
        key = to.key + Path(source).name if to.is_folder else to.key
        with progress_bar(os.path.getsize(source) or None) as progress:
            bucket.upload_file(key, source, content_type=content_type, progress=progress)


def _download(bucket: blocking.Bucket, origin: Remote, target: str) -> None:
    if origin.is_folder:
        if target == "-":
            raise click.UsageError("a folder cannot go to stdout")
        with progress_bar(None) as progress:
            if not bucket.download_folder(origin.key, target, progress=progress):
                raise nothing_at(bucket, origin)
    elif target == "-" or is_device(target):
        with bucket.stream(origin.key) as body, click.open_file(target, "ab") as sink:
            sink.writelines(body)
            sink.flush()
    else:
        with progress_bar(bucket.stat(origin.key).size) as progress:
            bucket.download_file(origin.key, local_path(origin, target), progress=progress)


def is_device(path: str) -> bool:
    """Whether `path` is a pipe or device. It is written to, never replaced, even if it resolves to a file."""
    return path.startswith(("/dev/std", "/dev/fd/", "/proc/")) or Path(path).is_fifo() or Path(path).is_char_device()


def _copy(client: blocking.Client, origin: Remote, to: Remote, content_type: str | None) -> None:
    source, target = client.bucket(origin.bucket), client.bucket(to.bucket)
    if not origin.is_folder:
        target.copy(origin.key, copied_key(origin, to), source_bucket=origin.bucket, content_type=content_type)
    elif not run(partial(_copy_folder, source._async, origin.key, target._async, to.folder, content_type)):
        raise nothing_at(source, origin)


async def _copy_folder(source: Bucket, prefix: str, target: Bucket, folder: str, content_type: str | None) -> int:
    async def copy(key: str) -> None:
        await folders.check(new_key := folder + key[len(prefix) :])
        await copy_one(source._target, key, target._target, new_key, {"content_type": content_type})

    folders = FolderCheck(target._target)
    # A bucket's root has no key, so it cannot take the folder's empty marker.
    keys = (item.key async for item in source.list(prefix) if folder or item.size or item.key != prefix)
    return await for_each(target._target, keys, copy, None, "copied")


@contextlib.contextmanager
def progress_bar(total: int | None, is_wanted: bool = True) -> Iterator[Callback]:
    """A `progress` callback that draws a bar, if stderr is a terminal."""
    columns = (BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn())
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda count: None
        return
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("-r", "--recursive", is_flag=True, help="SOURCE is a folder, even without a final slash.")
@click.option("--content-type", metavar="TYPE", help="The Content-Type of the objects written.")
@store_options
def mv(settings: dict[str, Any], source: str, target: str, recursive: bool, content_type: str | None) -> None:
    """Copy as cp does, and then delete the source. If any copy fails, nothing is deleted."""
    origin, to = places(source, target, recursive)
    if any(isinstance(place, str) and (place == "-" or is_device(place)) for place in (origin, to)):
        raise click.UsageError("a pipe or device cannot be moved, or moved to: use cp")
    if isinstance(origin, str) and Path(origin).is_block_device():
        raise click.UsageError("a disk cannot be moved: use cp")
    if isinstance(origin, Remote) and isinstance(to, Remote) and origin == (to.bucket, copied_key(origin, to)):
        raise click.UsageError("SOURCE and TARGET are the same")
    with blocking.Client(**settings) as client, progress_bar(None) as progress:
        into = client.bucket(to.bucket)._async if isinstance(to, Remote) else None
        start = partial(move, progress=progress, content_type=content_type)
        if isinstance(origin, str):
            assert isinstance(to, Remote)
            key = to.key + Path(origin).name if to.is_folder and not os.path.isdir(origin) else to.key
            if not run(partial(start, None, into, [(origin, key)])):
                raise click.ClickException(f"{origin!r} holds no regular file (links are not followed)")
            return
        if isinstance(to, Remote):
            name = to.key if origin.is_folder else copied_key(origin, to)
        else:
            name = to if origin.is_folder else str(local_path(origin, to))
        with explaining(bucket := client.bucket(origin.bucket), origin):
            if not run(partial(start, bucket._async, into, [(origin.key, name)])):
                raise nothing_at(bucket, origin)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--delete", is_flag=True, help="Delete from TARGET what SOURCE does not have.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Neither copy nor delete these. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Print what would be copied and deleted, and change nothing.")
@store_options
def sync(
    settings: dict[str, Any], source: str, target: str, delete: bool, exclude: tuple[str, ...], dry_run: bool
) -> None:
    """Copy what is new or changed from a local folder to s3://bucket/folder, or the other way."""
    origin, to = places(source, target, recursive=False)
    if (isinstance(origin, Remote) and isinstance(to, Remote)) or "-" in (source, target):
        raise click.UsageError("one of SOURCE and TARGET must be a local folder: use cp within the store and for pipes")
    remote, path = (origin, target) if isinstance(origin, Remote) else (to, source)
    assert isinstance(remote, Remote)
    with blocking.Client(**settings) as client, progress_bar(None, is_wanted=not dry_run) as progress:
        bucket = client.bucket(remote.bucket)
        run = bucket.sync_down if remote is origin else bucket.sync_up
        result = run(remote.key, path, delete=delete, exclude=exclude, dry_run=dry_run, progress=progress)
    for verb, names in {"copy": result.copied, "delete": result.deleted}.items() if dry_run else ():
        for name in sorted(names):
            click.echo(f"would {verb} {shown(name)}")
    copied, deleted = ("to copy", "to delete") if dry_run else ("copied", "deleted")
    summary = f"{len(result.copied):,} {copied}, {len(result.deleted):,} {deleted}, {result.unchanged:,} unchanged"
    click.echo(summary, err=True)

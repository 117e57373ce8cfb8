"""The commands that transfer data: `cat`, `cp`, `mv` and `sync`."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Unpack

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from .. import blocking
from .._s3.base.options import WriteOptions, plan_write
from .._s3.base.target import Target
from .._transfer.folders.local_tree import Exclusion, place
from .._transfer.folders.move import move
from .._transfer.folders.plan import exclusion
from .._transfer.folders.transfer import Downloads, Uploads, copy_folder, download_folder, upload_folder
from ..blocking._loop import run
from .flags import with_client
from .output import shown
from .urls import Remote, explaining, nothing_at, object_only, parse

Place = Remote | str  # in the store, or a local path

_verify = click.option(
    "--verify/--no-verify", default=None, help="Demand or skip the check of a download. By default, where possible."
)


@click.command()
@click.argument("urls", nargs=-1, required=True)
@_verify
@with_client
def cat(client: blocking.Client, urls: tuple[str, ...], verify: bool | None) -> None:
    """Write each s3://bucket/key to stdout."""
    for remote in [object_only(url) for url in urls]:
        with explaining(bucket := client.bucket(remote.bucket), remote):
            _download(bucket, remote, "-", verify)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("-r", "--recursive", is_flag=True, help="SOURCE is a folder, even without a final slash.")
@click.option("--content-type", metavar="TYPE", help="The Content-Type of the objects written.")
@click.option("--cache-control", metavar="VALUE", help="The Cache-Control of the objects written.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these out of a folder. May be repeated.")
@_verify
@with_client
def cp(
    client: blocking.Client,
    source: str,
    target: str,
    recursive: bool,
    exclude: tuple[str, ...],
    verify: bool | None,
    **headers: Unpack[WriteOptions],
) -> None:
    """Copy a file, or a folder's contents, to, from or within the store. "-" is stdin or stdout."""
    origin, to = _places(source, target, recursive, verify, **headers)
    if _is_folder(origin):
        if _copy_folder(client, origin, to, exclusion(exclude), verify, headers):
            return None
        if exclude:
            raise click.ClickException(f"nothing was copied: {source!r} is empty, or --exclude leaves out all of it")
        raise _no_files(origin) if isinstance(origin, str) else nothing_at(client.bucket(origin.bucket), origin)
    if exclude:
        raise click.UsageError(f"--exclude is for folders, and {source!r} is none: in the store, add --recursive")
    if isinstance(origin, str):
        assert isinstance(to, Remote)
        return _upload(client.bucket(to.bucket), origin, to, headers)
    with explaining(bucket := client.bucket(origin.bucket), origin):
        if isinstance(to, str):
            return _download(bucket, origin, to, verify)
        client.bucket(to.bucket).copy(origin.key, _destination(origin, to), source_bucket=origin.bucket, **headers)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("-r", "--recursive", is_flag=True, help="SOURCE is a folder, even without a final slash.")
@click.option("--content-type", metavar="TYPE", help="The Content-Type of the objects written.")
@_verify
@with_client
def mv(
    client: blocking.Client, source: str, target: str, recursive: bool, content_type: str | None, verify: bool | None
) -> None:
    """Copy as cp does, and then delete the source. If any copy fails, nothing is deleted."""
    origin, to = _places(source, target, recursive, verify, content_type=content_type)
    if any(isinstance(place, str) and _is_stream(place) for place in (origin, to)):
        raise click.UsageError("a pipe or device cannot be moved, or moved to: use cp")
    if isinstance(origin, str) and Path(origin).is_block_device():
        raise click.UsageError("a disk cannot be moved: use cp")
    name = _destination(origin, to)
    if isinstance(to, Remote) and origin == (to.bucket, name):
        raise click.UsageError("SOURCE and TARGET are the same")
    into = _target(client.bucket(to.bucket)) if isinstance(to, Remote) else None
    with _progress_bar(None) as progress:
        start = partial(move, verify=verify, progress=progress, content_type=content_type)
        if isinstance(origin, Remote):
            with explaining(bucket := client.bucket(origin.bucket), origin):
                if not run(partial(start, _target(bucket), into, [(origin.key, name)])):
                    raise nothing_at(bucket, origin)
        elif not run(partial(start, None, into, [(origin, name)])):
            raise _no_files(origin)


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--delete", is_flag=True, help="Delete from TARGET what SOURCE does not have.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Neither copy nor delete these. May be repeated.")
@click.option("--dry-run", is_flag=True, help="Print what would be copied and deleted, and change nothing.")
@_verify
@with_client
def sync(
    client: blocking.Client,
    source: str,
    target: str,
    delete: bool,
    exclude: tuple[str, ...],
    dry_run: bool,
    verify: bool | None,
) -> None:
    """Copy what is new or changed from a local folder to s3://bucket/folder, or the other way."""
    origin, to = _places(source, target, verify=verify)
    if (isinstance(origin, Remote) and isinstance(to, Remote)) or "-" in (source, target):
        raise click.UsageError("one of SOURCE and TARGET must be a local folder: use cp within the store and for pipes")
    remote, path = (origin, target) if isinstance(origin, Remote) else (to, source)
    assert isinstance(remote, Remote)
    bucket = client.bucket(remote.bucket)
    start = partial(bucket.sync_down, verify=verify) if remote is origin else bucket.sync_up
    with _progress_bar(None, is_wanted=not dry_run) as progress:
        result = start(remote.key, path, delete=delete, exclude=exclude, dry_run=dry_run, progress=progress)
    for verb, names in {"copy": result.copied, "delete": result.deleted}.items() if dry_run else ():
        for name in names:
            click.echo(f"would {verb} {shown(name)}")
    copied, deleted = ("to copy", "to delete") if dry_run else ("copied", "deleted")
    summary = f"{len(result.copied):,} {copied}, {len(result.deleted):,} {deleted}, {result.unchanged:,} unchanged"
    click.echo(summary, err=True)


def _places(
    source: str, target: str, recursive: bool = False, verify: bool | None = None, **headers: object
) -> tuple[Place, Place]:
    """SOURCE and TARGET, of which at least one is in the store."""
    if not source or not target:
        raise click.UsageError("SOURCE or TARGET is empty")
    origin, destination = parse(source), parse(target)
    if not (origin or destination):
        raise click.UsageError("SOURCE or TARGET must be of the form s3://bucket/key")
    if destination and verify is not None:
        raise click.UsageError("--verify and --no-verify are for downloads")
    if origin and recursive:
        origin = origin._replace(key=origin.folder)
    if origin and destination and origin.is_folder and origin.bucket == destination.bucket:
        outer, inner = sorted([origin.key, destination.folder])
        if inner.startswith(outer):
            raise click.UsageError("one folder lies within the other, so the copy could overwrite its own source")
    if not destination and (given := [name.replace("_", "-") for name in headers if headers[name] is not None]):
        raise click.UsageError(f"--{given[0]} is for objects, and TARGET is local: leave it out")
    return origin or source, destination or target


def _destination(origin: Place, to: Place) -> str:
    """The key or path to write. One file or object that is sent to a folder keeps its name."""
    if _is_folder(origin):
        return to.key if isinstance(to, Remote) else to
    name = origin.key.rpartition("/")[2] if isinstance(origin, Remote) else Path(origin).name
    if isinstance(to, Remote):
        return to.key + name if to.is_folder else to.key
    return place(os.path.realpath(to), "", name) if os.path.isdir(to) or to.endswith(("/", os.sep)) else to


def _is_folder(origin: Place) -> bool:
    return origin.is_folder if isinstance(origin, Remote) else origin != "-" and os.path.isdir(origin)


def _copy_folder(
    client: blocking.Client, origin: Place, to: Place, skips: Exclusion, verify: bool | None, headers: WriteOptions
) -> int:
    if to == "-":
        raise click.UsageError("a folder cannot go to stdout")
    with _progress_bar(None, is_wanted=isinstance(origin, str) or isinstance(to, str)) as progress:
        if isinstance(origin, str):
            assert isinstance(to, Remote)
            into = _target(client.bucket(to.bucket))
            uploads = Uploads(into, plan_write(into, to.key, headers, "auto"), progress)
            return run(partial(upload_folder, uploads, to.key, origin, skips))
        source = _target(client.bucket(origin.bucket))
        if isinstance(to, str):
            return run(partial(download_folder, Downloads(source, verify, progress), origin.key, to, skips))
        return run(partial(copy_folder, source, origin.key, _target(client.bucket(to.bucket)), to.key, skips, headers))


def _upload(bucket: blocking.Bucket, source: str, to: Remote, headers: WriteOptions) -> None:
    if source == "-":
        if sys.stdin is None:
            raise click.UsageError("stdin is closed")
        if to.is_folder:
            raise click.UsageError("stdin has no name: give TARGET a key")
        # Unbuffered: a buffered read that is still waiting would hold a lock that Python needs at exit.
        with _progress_bar(None) as progress, open(0, "rb", buffering=0, closefd=False) as stdin:
            bucket.put(to.key, stdin, progress=progress, **headers)
    else:
        with _progress_bar(os.path.getsize(source) or None) as progress:
            bucket.upload_file(_destination(source, to), source, progress=progress, **headers)


def _download(bucket: blocking.Bucket, origin: Remote, target: str, verify: bool | None) -> None:
    if origin.is_folder:
        raise click.UsageError("a folder cannot go to stdout")
    if _is_stream(target):
        with bucket.stream(origin.key, verify=verify) as body, click.open_file(target, "ab") as sink:
            sink.writelines(body)
            sink.flush()
    else:
        with _progress_bar(bucket.stat(origin.key).size) as progress:
            bucket.download_file(origin.key, _destination(origin, target), verify=verify, progress=progress)


def _is_stream(path: str) -> bool:
    """Whether `path` is "-", a pipe or a device. It is written to, never replaced, even if it resolves to a file."""
    is_named_so = path == "-" or path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_named_so or Path(path).is_fifo() or Path(path).is_char_device()


def _target(bucket: blocking.Bucket) -> Target:
    return bucket._async._target


def _no_files(folder: str) -> click.ClickException:
    return click.ClickException(f"{folder!r} holds no regular file (links are not followed)")


@contextlib.contextmanager
def _progress_bar(total: int | None, is_wanted: bool = True) -> Iterator[Callable[[int], None] | None]:
    """A `progress` callback that draws a bar, if stderr is a terminal."""
    if not (is_wanted and sys.stderr.isatty()):
        yield None
        return
    columns = (BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True)) as bar:
        yield partial(bar.advance, bar.add_task("", total=total))

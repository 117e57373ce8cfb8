"""`mv`: copies everything first, and then deletes only what has not changed since."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import blocking
from .._bridge import run
from .._transfer.move import move
from .copying import copied_key, is_device, local_path, places, progress_bar
from .remote import Remote, explaining, nothing_at
from .settings import store_options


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

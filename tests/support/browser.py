"""Real Chromium, driven by Playwright, and what a page in it needs: stock Uppy, an app to call and a store to reach.

`python -m tests.support.browser` fetches both programs ahead of the tests.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from click.testing import CliRunner
from filelock import FileLock

from sts_sdk._cli.setup import setup
from sts_sdk.errors import Error
from sts_sdk.testing._host import debian
from sts_sdk.testing._host.install import cache_folder, find_program
from tests.support import programs
from tests.support.nginx import nginx

UPPY_MAJOR = 6
_INSTALL_TIMEOUT = 180
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium():
    """Chromium from PATH, or else Debian's build without a window, with one font."""
    for name in ("chromium", "chromium-browser", "chromium-headless-shell"):
        if found := shutil.which(name):
            return programs.Program(Path(found), Path("/"), {})
    try:
        root = debian.unpack("fonts-dejavu-core", "chromium-headless-shell")
    except Error as error:
        programs.give_up(f"chromium is not on PATH, and Debian's could not be fetched: {error}")
    # Fontconfig also looks for fonts under XDG_DATA_HOME.
    env = debian.library_env(root) | {"XDG_DATA_HOME": str(root / "usr/share")}
    env["LD_LIBRARY_PATH"] += "".join(f"{os.pathsep}{folder}" for folder in root.glob("usr/lib/*/pulseaudio"))
    if (fonts := root / "etc/fonts").joinpath("fonts.conf").exists():
        env["FONTCONFIG_PATH"] = str(fonts)
    return programs.Program(root / "usr/lib/chromium/chromium-headless-shell", root, env)


def uppy():
    """The folder with `uppy.min.mjs` and `uppy.min.css`, from npm."""
    root = cache_folder() / f"npm-uppy-{UPPY_MAJOR}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{root}.lock", timeout=_INSTALL_TIMEOUT):
        if not root.exists():
            npm = find_program("npm", "nodejs")
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                subprocess.run(
                    [npm, "pack", "--silent", "--ignore-scripts", "--no-update-notifier", f"uppy@{UPPY_MAJOR}"],
                    env=os.environ | {"PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"},
                    cwd=scratch,
                    stdout=subprocess.DEVNULL,
                    check=True,
                    timeout=_INSTALL_TIMEOUT,
                )
                (tree := Path(scratch, "tree")).mkdir()
                with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
                    for name in ("uppy.min.mjs", "uppy.min.css"):
                        (tree / name).write_bytes(archive.extractfile(f"package/dist/{name}").read())
                tree.rename(root)  # In one step, so that an interrupted fetch leaves no `root`.
    return root


@asynccontextmanager
async def browser():
    """Yields Playwright's `Browser`. It reaches no host but 127.0.0.1."""
    from playwright.async_api import async_playwright  # here, to spare the workers that only collect these tests

    program = chromium()
    async with async_playwright() as playwright:
        options = {"executable_path": program.path, "env": os.environ | program.env, "args": _OFFLINE}
        async with await playwright.chromium.launch(**options) as launched:
            yield launched


@asynccontextmanager
async def serving(app):
    """Yields the URL of an ASGI app, which runs on this event loop. Each port is an origin of its own."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


@contextmanager
def open_to_pages(sandbox, witness, origin):
    """Lets pages of `origin` use the witness's bucket, by what `sts-sdk setup` writes. Yields `public_endpoint`."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--store", sandbox.store, "--bucket", witness.bucket, "--home", "{sub}/", "--out", out]
        CliRunner().invoke(setup, [*flags, "--origin", origin, "--upstream", sandbox.endpoint])
        if sandbox.store != "minio":  # its origins are in nginx.conf
            witness.put_bucket_cors(CORSConfiguration=json.loads(Path(out, "cors.json").read_text()))
        with nginx("", Path(out, "nginx.conf").read_text()) as url:
            yield url


if __name__ == "__main__":
    chromium()
    uppy()

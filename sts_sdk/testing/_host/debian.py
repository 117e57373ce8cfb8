"""Unpacks Debian packages into the user's cache without installing them. It needs apt, but not root."""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from sts_sdk._base.extras import needs_extra
from sts_sdk.errors import Error

from .install import TIMEOUT, cache_folder, require_downloads_allowed, run_quietly


def unpack(*packages: str) -> Path:
    """The folder that holds `packages`, and what they need that the system lacks. They are fetched once."""
    root = cache_folder() / f"debian-{'+'.join(packages)}"
    if root.exists():
        return root
    require_downloads_allowed(packages[-1])
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise Error("this system has no apt-get and dpkg")
    with needs_extra("testing"):
        from filelock import FileLock
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{root}.lock", timeout=TIMEOUT):
            if not root.exists():
                print(f"sts_sdk: unpacking {', '.join(packages)} from apt into {root} (once)", file=sys.stderr)
                _fetch(packages, root)
    except (OSError, subprocess.SubprocessError) as error:
        raise Error(str(getattr(error, "stderr", None) or error).strip()[-1000:]) from None
    return root


def library_env(root: Path) -> dict[str, str]:
    """The variables with which a program in `root` finds the libraries that were unpacked with it."""
    folders = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*"), root / "usr/lib"]
    return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}


def _fetch(packages: tuple[str, ...], root: Path) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        scratch = Path(name)
        run = partial(run_quietly, cwd=scratch, check=True, timeout=TIMEOUT)
        # Package lists of our own: this needs no root, and no earlier `apt-get update`.
        (scratch / "lists/partial").mkdir(parents=True)
        (scratch / "cache/archives/partial").mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}/cache"]
        apt.append(f"-oAPT::Sandbox::User={getpass.getuser()}")
        run([*apt, "update"])
        plan = run([*apt, "install", "--simulate", "--no-install-recommends", *packages]).stdout
        missing = {line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")}
        run([*apt, "download", *missing.union(packages)])
        for archive in scratch.glob("*.deb"):
            run(["dpkg", "-x", archive, "tree"])
        (scratch / "tree").rename(root)  # In one step, so that an interrupted fetch leaves no `root`.

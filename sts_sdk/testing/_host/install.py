"""Finds a server program, and installs it into the user's cache if it is not found."""

import os
import platform
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sts_sdk._base.extras import needs_extra
from sts_sdk.errors import Error, InvalidArgument

_FETCH = Path(__file__).with_name("conda.py")
TIMEOUT = 600

run_quietly = partial(subprocess.run, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def cache_folder() -> Path:
    """Where downloaded programs are kept."""
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or default).expanduser().absolute() / "sts-sdk"


def require_downloads_allowed(what: str) -> None:
    if os.environ.get("STS_SDK_NO_DOWNLOAD", "").strip().lower() not in ("", "0", "false", "no", "off"):
        raise Error(
            f"{what} is neither on PATH nor in {cache_folder()}, and STS_SDK_NO_DOWNLOAD forbids downloading it. "
            "Run `sts-sdk sandbox --install-only` with your --store and without that variable, and keep that folder."
        )


def find_program(
    name: str,
    package: str | None = None,
    *,
    version: str | None = None,
    binary: str | os.PathLike[str] | None = None,
    variable: str | None = None,
) -> Path:
    """Return `binary`, else what `variable` names, else `name` on PATH, else a copy from conda-forge.

    `package` defaults to `name`. Where the platform has no build of `version`, the newest is taken.
    """
    chosen = binary or (os.environ.get(variable) if variable else None)
    if found := shutil.which(os.path.expanduser(chosen or name)):
        return Path(found).absolute()
    if chosen:
        source = "binary=" if binary else variable
        raise InvalidArgument(
            f"{source} names {os.fspath(chosen)!r}, which is not an executable file. "
            f"Give the path of a {name} program, or leave it out to have one installed."
        )

    package = package or name
    prefix = cache_folder() / f"{package}-{version or 'latest'}-{platform.machine()}"
    program, marker = prefix / "bin" / name, prefix / ".complete"
    if not (marker.exists() and program.exists()):
        require_downloads_allowed(name)
        reason = _fetch(package, version, program, marker)
        if not (marker.exists() and program.exists()):
            raise Error(
                f"Could not install {package} from conda-forge for {sys.platform} on {platform.machine()}: "
                f"{reason}\nTry again, or get a {name} program yourself and put it on PATH"
                + (f" or name it in {variable}." if variable else ".")
            )
    return program


def _fetch(package: str, version: str | None, program: Path, marker: Path) -> str:
    """Run the installer. Returns the reason to report if the install did not complete."""
    with needs_extra("testing"):
        for module in ("filelock", "rattler"):
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)
    print(f"sts_sdk: downloading {package} from conda-forge into {marker.parent} (once)", file=sys.stderr)
    specs = [f"{package} =={version}", package] if version else [package]
    try:
        # rattler can crash while the interpreter exits, so it runs in a child whose exit code is ignored.
        done = run_quietly([sys.executable, "-P", _FETCH, program, marker, str(TIMEOUT), *specs], timeout=2 * TIMEOUT)
    except subprocess.TimeoutExpired:
        return f"it did not finish in {2 * TIMEOUT} s."
    return done.stderr.strip()[-1000:] or f"the package has no bin/{program.name}."

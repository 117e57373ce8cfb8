"""Run as a script: installs one conda-forge package, and writes a marker once all of it is there."""

import asyncio
import shutil
import sys
from pathlib import Path

import filelock
import rattler
from rattler.exceptions import SolverError


async def install(prefix: Path, specs: list[str]) -> bool:
    """Install the first of `specs` that has a build for this platform, and say whether one had. `;` joins packages."""
    system = rattler.VirtualPackage.detect()
    for spec in specs:
        try:
            records = await rattler.solve(["conda-forge"], spec.split(";"), virtual_packages=system)
        except SolverError:
            continue
        await rattler.install(records, prefix, show_progress=False)
        return True
    return False


def main(program: Path, marker: Path, timeout: float, specs: list[str]) -> None:
    """Install under a file lock. This process holds it, so it covers the whole install even if the caller dies."""
    prefix = marker.parent
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{prefix}.lock", timeout=timeout):
        if marker.exists() and program.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)  # Left over from an interrupted install.
        if not asyncio.run(asyncio.wait_for(install(prefix, specs), timeout)):
            sys.exit("it has no build for this platform.")
        marker.touch()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")

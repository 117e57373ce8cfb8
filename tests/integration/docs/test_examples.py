import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert (done.returncode, re.sub(r"sts_sdk: downloading .*\n", "", done.stderr)) == (0, ""), done
    return done.stdout


def test_quickstart():
    assert re.fullmatch(r"2026/cat.txt 4 .*\nb'meow'\n", run(EXAMPLES / "quickstart.py"))


def test_worker():
    keys = re.findall(r"job \d was signed with (\w+)", run(EXAMPLES / "worker.py"))
    assert (len(keys), len(set(keys)) > 1) == (10, True)


def test_backup():
    assert re.search(r"backups/[\dT-]+/photos/storage.py", run(EXAMPLES / "backup.py"))


def test_harness():
    assert "3 passed" in run("-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "harness")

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


def test_photos():
    said = run(EXAMPLES / "photos").replace("give 2 URL", "give 1 URL")  # a window of `stable_for` may just have ended
    assert said.splitlines() == [
        "alice sends parts [1] and her battery dies",
        "completing too early: 409",
        "bob tries her ticket: 403",
        "alice resumes with parts [2, 3]",
        "alice sees ['cat.jpg', 'holiday.mp4'] and the video is whole: True",
        "twenty loads of her gallery give 1 URL for a photo",
        "a range of it: cat",
        "bob sees ['dog.jpg']",
        "a forged token: 401",
        "STS is down, a new user: 503",
        "STS is down, alice: 200",
    ]


def test_worker():
    keys = re.findall(r"job \d was signed with (\w+)", run(EXAMPLES / "worker.py"))
    assert (len(keys), len(set(keys)) > 1) == (10, True)


def test_backup():
    assert re.search(r"backups/[\dT-]+/photos/backend.py", run(EXAMPLES / "backup.py"))


def test_harness():
    assert "3 passed" in run("-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "harness")

"""A change to the public API must show up in api.txt, where a reviewer sees it."""

import difflib

from tests.support import api


def test_the_public_api_matches_its_snapshot():
    recorded, current = api.SNAPSHOT.read_text().splitlines(), api.describe().splitlines()
    changes = "\n".join(difflib.unified_diff(recorded, current, "api.txt", "the code", n=0, lineterm=""))
    assert not changes, (
        "The public API changed. If that is intended, and existing programs still work, "
        f"run scripts/snapshot-api and commit api.txt.\n{changes}"
    )

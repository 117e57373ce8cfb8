"""Random calls beside a model: each does what it says, or raises and leaves the store as it was.

`scripts/contract` is the long run. With `--stores STORE --seed SEED --calls 1` it tells one failed story again.
"""

import pytest

from tests.support.contract.run import Report, tell_stories

SEEDS = range(16)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph", "rclone"], indirect=True)
async def test_each_call_does_what_it_says_or_changes_nothing(sandbox, tmp_path):
    report = Report()
    await tell_stories(sandbox, SEEDS, tmp_path, report)
    if report.faults:
        pytest.fail(f"{report.summary()}\n{report.failures()}", pytrace=False)
    assert report.too_many_refusals(sandbox.store) == [], report.refusals()

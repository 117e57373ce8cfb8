"""The plugin fails a dropped call under any warning filter, and leaves other warnings alone."""

import pytest

from sts_sdk.testing import Sandbox


@pytest.mark.slow
def test_a_dropped_call_fails_whatever_the_filters_and_other_warnings_pass(pytester, monkeypatch):
    monkeypatch.setenv("STS_SDK_MINIO", str(Sandbox().install()))
    pytester.makepyfile("""
        import pytest

        @pytest.mark.filterwarnings("ignore")
        def test_ignored(sts_bucket):
            sts_bucket.put("k", b"x")

        @pytest.mark.filterwarnings("error")
        def test_as_error(sts_client):
            sts_client.list_buckets()

        def test_own_coroutine(sts_bucket, recwarn):
            async def own(): ...
            own()
            assert "own' was never awaited" in str(recwarn.pop(RuntimeWarning).message)
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(["put() was never awaited*", "list_buckets() was never awaited*"])

"""`sts://` on MinIO: fsspec's own suite, and pandas, pyarrow and Dask."""

import functools
import os
import pickle
from pathlib import Path

import fsspec
import pytest
from fsspec.tests import abstract
from fsspec.tests.abstract.common import GLOB_EDGE_CASES_TESTS as GLOBS

from sts_sdk import Policy, WebIdentity
from tests.support.witness import Witness, boto3_client

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(minio):
    with minio.blocking_client(identity=WebIdentity(minio.token("alice"), role_arn=minio.role_arn)) as client:
        yield client


@pytest.fixture
def box(store, name):
    return store.create_bucket(name)


@pytest.fixture(scope="module")
def files_for_globs(store):
    """Made once, since the tests only read them."""
    fs = fsspec.filesystem("sts", client=store)
    return Fixtures()._glob_edge_cases_files(fs, os.path.join, store.create_bucket("fsspec-globs").name)


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, store):
        return fsspec.filesystem("sts", client=store)

    @pytest.fixture
    def fs_path(self, box):
        return box.name

    @pytest.fixture
    def supports_empty_directories(self):
        return False

    @pytest.fixture
    def fs_glob_edge_cases_files(self, files_for_globs):
        return files_for_globs


def with_every_third_glob(test):
    @pytest.mark.parametrize(GLOBS["argnames"], GLOBS["argvalues"][::3])
    @functools.wraps(test, updated=())
    def fewer(*arguments, **fixtures):
        test(*arguments, **fixtures)

    return fewer


class TestFsspecsOwnSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractPipeTests,
    abstract.AbstractOpenTests,
    Fixtures,
):
    # `get` runs them all, and the three calls pair sources with targets by one function.
    test_copy_glob_edge_cases = with_every_third_glob(abstract.AbstractCopyTests.test_copy_glob_edge_cases)
    test_put_glob_edge_cases = with_every_third_glob(abstract.AbstractPutTests.test_put_glob_edge_cases)


def home(store, name, user):
    return store.with_policy(Policy.for_prefix(name, f"{user}/"))


def test_errors_and_ranges(store, box, name):
    fs = fsspec.filesystem("sts", client=home(store, name, "alice"))
    box.put("bob/secret", b"x")
    fs.pipe(f"{name}/alice/a", b"0123456789")
    for start, end in [(2, 5), (-3, None), (None, -8), (-4, -1), (5, 5), (20, 30), (8, 30)]:
        assert fs.cat_file(f"sts://{name}/alice/a", start, end) == b"0123456789"[start:end]
    assert fs.isdir(f"{name}/alice")
    assert fs.ls(f"{name}/alice/a", detail=False) == [f"{name}/alice/a"]
    for call in (fs.open, fs.info, fs.cat_file, fs.ls, fs.rm):
        with pytest.raises(FileNotFoundError):
            call(f"{name}/alice/missing")
        with pytest.raises(PermissionError):
            call(f"{name}/bob/secret")
    with pytest.raises(PermissionError):
        fs.touch(f"{name}/bob/new")
    with pytest.raises(ValueError, match="same object"):
        fs.mv(f"{name}/alice/a", f"sts://{name}/alice/a")
    fs.rm(f"{name}/alice", recursive=True)
    assert [item.key for item in box.list()] == ["bob/secret"]


def test_no_user_gets_anothers_file_system(store, box, name):
    box.put("alice/a", b"private")
    for wrap in (
        lambda client: fsspec.filesystem("sts", client=client),
        lambda client: pickle.loads(pickle.dumps(fsspec.filesystem("sts", client=client))),
        lambda client: fsspec.filesystem("simplecache", target_protocol="sts", target_options={"client": client}),
    ):
        alices, bobs = (wrap(home(store, name, user)) for user in ("alice", "bob"))
        assert alices.ls(f"{name}/alice", detail=False) == [f"{name}/alice/a"]
        assert alices != bobs
        with pytest.raises(PermissionError):
            bobs.ls(f"{name}/alice")


def test_the_environment_is_followed(minio, monkeypatch):
    def subject():
        return fsspec.filesystem("sts")._client

    for variable, value in (variables := minio.environ("alice")).items():
        monkeypatch.setenv(variable, value)
    first = subject()
    assert subject() is first
    Path(variables["AWS_WEB_IDENTITY_TOKEN_FILE"]).write_text(minio.token("bob"))
    assert subject() is not first
    assert isinstance(fsspec.filesystem("sts").ls(""), list)


def test_pandas_pyarrow_and_a_dask_cluster(minio, store, box, name):
    import dask.dataframe
    import distributed
    import pandas

    table = pandas.DataFrame({"year": [2025, 2025, 2026], "count": [1, 2, 3]})
    options = {"storage_options": {"client": home(store, name, "alice")}}
    url = f"sts://{name}/alice"
    table.to_parquet(f"{url}/parts", partition_cols=["year"], **options)
    table.to_csv(f"{url}/table.csv.gz", index=False, **options)
    assert pandas.read_csv(f"{url}/table.csv.gz", **options).equals(table)
    assert list(pandas.read_parquet(f"{url}/parts", filters=[("year", "=", 2025)], **options)["count"]) == [1, 2]
    with box.stream("alice/table.csv.gz") as body:
        assert pandas.read_csv(body, compression="gzip").equals(table)
    with pytest.raises(PermissionError):
        pandas.read_parquet(f"sts://{name}/bob/parts", **options)
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        **local, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    ) as cluster:
        dask.dataframe.read_parquet(f"{url}/parts", **options).to_parquet(f"{url}/copy", **options)
        assert dask.dataframe.read_parquet(f"{url}/copy", **options)["count"].sum().compute() == 6
        cluster.submit(lambda bucket: bucket.put("from-a-worker", b""), box).result()
    keys = Witness(boto3_client(minio), name).keys()
    assert {"from-a-worker", "alice/copy/part.0.parquet"} < set(keys)
    assert any(key.startswith("alice/parts/year=2026/") for key in keys)


@pytest.mark.parametrize(
    ("source", "destination", "options", "expected"),
    [
        ("d", "e", {"recursive": True}, ["e/", "e/a", "e/x/b[1]"]),
        ("d", "d/old", {"recursive": True}, ["d/old/", "d/old/a", "d/old/x/b[1]"]),
        ("d/**/a", "d/old/", {}, ["d/", "d/old/a", "d/x/b[1]"]),
        ("d", "e/", {"recursive": True, "maxdepth": 1}, ["d/", "d/x/b[1]", "e/a"]),
    ],
)
def test_a_move_deletes_only_what_it_copied(store, box, name, source, destination, options, expected):
    for key in ("d/", "d/a", "d/x/b[1]"):
        box.put(key, b"")
    fsspec.filesystem("sts", client=store).mv(f"{name}/{source}", f"{name}/{destination}", **options)
    assert sorted(item.key for item in box.list()) == expected


def test_a_move_that_would_overwrite_its_own_files_is_refused(store, box, name):
    fs = fsspec.filesystem("sts", client=store)
    fs.pipe(files := {f"{name}/d/a": b"new", f"{name}/d/old/a": b"old"})
    for source, destination in [(f"{name}/d/*", f"{name}/d/old/"), (list(files), f"{name}/flat/")]:
        with pytest.raises(ValueError, match="nothing was moved"):
            fs.mv(source, destination, recursive=True)
    assert fs.cat(fs.find(name)) == files


def test_an_interrupted_write_keeps_the_old_object(store, box, name):
    import pandas

    class Interrupting:
        def __str__(self):
            raise KeyboardInterrupt

    box.put("k", b"old")
    with pytest.raises(KeyboardInterrupt):
        pandas.DataFrame({"a": ["x", Interrupting()]}).to_csv(f"sts://{name}/k", storage_options={"client": store})
    with pytest.raises(KeyError), fsspec.open(f"sts://{name}/k", "w", client=store) as file:
        file.write("half")
        raise KeyError
    assert box.get("k").data == b"old"

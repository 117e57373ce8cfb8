"""`register_fsspec`, in a program of its own since it changes the process, and the options of s3fs."""

import os
import pickle
import subprocess
import sys

import fsspec
import pytest

from sts_sdk import InvalidArgument, TransportError, interop
from sts_sdk.interop._fsspec import registry

# With `-c`, workers cannot run the program's top level again, as in a notebook.
PROGRAM = """
import pickle, sys
import dask, dask.dataframe, fsspec, pandas, pyarrow.dataset, pyarrow.fs, pyarrow.parquet, pytest
from fsspec.implementations.memory import MemoryFileSystem
from sts_sdk import InvalidArgument, interop

url = f"s3://{sys.argv[1]}"
fsspec.register_implementation("s3", MemoryFileSystem, clobber=True)  # in s3fs's place, and already used
fsspec.url_to_fs(f"simplecache::{url}/t.csv")
interop.register_fsspec("s3")
assert pyarrow.fs.FileSystem.from_uri.__module__.startswith("sts_sdk")  # or what follows would ask AWS
base, (local, _) = pyarrow.fs.FileSystem, pyarrow.fs.FileSystem.from_uri("file:///")
assert isinstance(local, base) and pickle.loads(pickle.dumps((base, local))) == (base, local)
class Own(base): pass
assert issubclass(Own, base) and not isinstance(local, Own) and not issubclass(type(local), Own)

table = pandas.DataFrame({"year": [2025, 2026], "count": [1, 2]})
table.to_csv(f"{url}/t.csv", index=False)
table.to_parquet(f"{url}/t.parquet")
table.to_parquet(f"{url}/parts", partition_cols=["year"])
assert pandas.read_csv(f"simplecache::{url}/t.csv").equals(table)
assert pandas.read_parquet(f"{url}/t.parquet").equals(table)
assert pyarrow.parquet.read_table(url.replace("s3", "s3a", 1) + "/parts").num_rows == 2
with pytest.raises(InvalidArgument, match="storage_options"):  # pyarrow's options must not become part of a key
    table.to_parquet(f"{url}/t.parquet?region=eu-west-1")
assert pyarrow.dataset.dataset(f"{url}/parts").count_rows() == 2
with dask.config.set(scheduler="processes", num_workers=1):
    total = dask.dataframe.read_parquet(f"{url}/parts")["count"].sum()
    total, read = dask.compute(total, dask.delayed(pandas.read_csv)(f"simplecache::{url}/t.csv"))
assert total == 3 and read.equals(table)
"""


@pytest.mark.slow
def test_pandas_pyarrow_and_dask_workers_take_s3_urls(minio, box):
    subprocess.run([sys.executable, "-c", PROGRAM, box.bucket], env=os.environ | minio.environ("alice"), check=True)
    assert [key.partition("/")[0] for key in box.keys()] == ["parts", "parts", "t.csv", "t.parquet"]


def test_a_pickle_opens_where_nothing_is_registered(minio, box, signed_in):
    pickled = pickle.dumps(registry.StsFileSystem_s3())
    registry.__getattr__.cache_clear()
    pickle.loads(pickled).pipe(f"s3://{box.bucket}/k", b"x")
    assert box.read("k") == b"x"
    with pytest.raises(InvalidArgument, match="protocol"):
        interop.register_fsspec("s3://bucket")


def test_the_options_of_s3fs(minio_tls):
    keys = minio_tls.root_credentials
    config = {"signature_version": "s3v4", "s3": {"addressing_style": "path"}, "retries": {"max_attempts": 0}}
    options = {"username": keys.access_key, "password": keys.secret_key, "endpoint_url": minio_tls.endpoint}
    options |= {"use_ssl": True, "requester_pays": False, "max_concurrency": 2}
    options["config_kwargs"] = config | {"read_timeout": 7, "max_pool_connections": 9}
    for verify in (str(minio_tls.ca_file), False):
        (fs := fsspec.filesystem("sts", **options, client_kwargs={"verify": verify})).ls("")
    settings = fs._client._s3.runtime.config
    assert (settings.addressing, settings.max_attempts, settings.timeout, settings.max_connections) == ("path", 1, 7, 9)
    with pytest.raises(TransportError, match="certificate"):
        fsspec.filesystem("sts", **options).ls("")


def test_a_profile_names_the_store_and_the_user(minio, box, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text(minio.token("alice"))
    role = f"role_arn = {minio.role_arn}\nweb_identity_token_file = {token}"
    (config := tmp_path / "config").write_text(f"[profile lab]\nendpoint_url = {minio.endpoint}\n{role}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    fsspec.filesystem("sts", profile="lab").pipe(f"{box.bucket}/k", b"x")
    assert box.read("k") == b"x"
    with pytest.raises(InvalidArgument, match="'other'"):
        fsspec.filesystem("sts", profile="other")

"""obstore, polars, deltalake, DuckDB and pyarrow, in an environment that names another store and other users."""

import asyncio
import os
import pickle
import re
import ssl
import time
from datetime import timedelta
from pathlib import Path

import pytest
import trustme

from sts_sdk import Client, InvalidArgument, Policy, WebIdentity, blocking
from sts_sdk.interop import deltalake_options, obstore_options, polars_options
from tests.support.expiry import expiring_once, seconds_until_past

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("misleading")]


@pytest.fixture
def misleading(elsewhere, monkeypatch):
    wrong = dict.fromkeys(("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION"), "wrong")
    wrong |= dict.fromkeys(("ENDPOINT_URL", "ENDPOINT_URL_S3", "ENDPOINT_URL_STS"), elsewhere)
    wrong |= dict.fromkeys(("SKIP_SIGNATURE", "VIRTUAL_HOSTED_STYLE_REQUEST"), "true")
    for name, value in wrong.items():
        monkeypatch.setenv(f"AWS_{name}", value)


def tools(client, bucket, folder="a"):
    """For each library, a function that writes a number and reads it back."""
    import deltalake
    import polars
    from obstore.store import S3Store

    store, options = S3Store(bucket, **obstore_options(client)), polars_options(client)
    url = f"s3://{bucket}/{folder}"

    def with_obstore(number):
        store.put(f"{folder}/obstore", bytes([number]))
        return bytes(store.get(f"{folder}/obstore").bytes())[0]

    def with_polars(number):
        polars.DataFrame({"n": [number]}).write_parquet(f"{url}/polars", **options)
        return polars.scan_parquet(f"{url}/polars", **options).collect().item()

    def with_deltalake(number):
        frame = polars.DataFrame({"n": [number]})
        deltalake.write_deltalake(f"{url}/delta", frame, mode="overwrite", **deltalake_options(client))
        return polars.scan_delta(f"{url}/delta", **polars_options(client)).collect().item()

    return [with_obstore, with_polars, with_deltalake]


def recipe(library, client, bucket, monkeypatch):
    """Run the manual's snippet, and return its variables."""
    page = (Path(__file__).parents[3] / "docs/guides/ci-and-data-tools.md").read_text()
    [code] = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"import {library}" in code]
    monkeypatch.setattr(blocking.Client, "from_env", lambda: client)
    exec(code.replace("photos/", f"{bucket}/"), variables := {})
    return variables


@pytest.mark.waits(10)
@pytest.mark.usefixtures("duckdb_with_httpfs")
def test_every_tool_outlives_its_first_credentials_and_their_event_loop(minio, box, monkeypatch):
    with minio.blocking_client(identity=expiring_once(minio)) as client:
        trips = tools(client._async, box.bucket)
        first = asyncio.run(client._async.credentials())
        assert [trip(1) for trip in trips] == [1, 1, 1]
        duck, arrow = (recipe(library, client, box.bucket, monkeypatch) for library in ("duckdb", "pyarrow"))
        time.sleep(seconds_until_past(first))
        assert [trip(2) for trip in trips] == [2, 2, 2]
        duck["sign_in"](duck["db"], client)
        assert duck["db"].sql(f"FROM read_parquet('s3://{box.bucket}/a/polars')").fetchall() == [(2,)]
        table = arrow["pyarrow"].parquet.read_table(f"{box.bucket}/duck.parquet", filesystem=arrow["files"])
        assert table.to_pylist() == [{"width": 640}]
    assert {"a/obstore", "a/polars", "arrow.parquet"} < set(box.keys())


async def test_a_private_ca_and_views_that_sign_in_while_the_loop_is_blocked(minio_tls, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trustme.CA().configure_trust(context)
    context.load_verify_locations(minio_tls.ca_file)
    async with minio_tls.client(ssl_context=context) as client:
        await client.create_bucket(name)
        own, other = (client.with_policy(Policy.for_prefix(name, f"{folder}/")) for folder in "ab")
        assert [trip(1) for trip in tools(own, name)] == [1, 1, 1]
        for trip in tools(other, name):
            with pytest.raises(Exception, match="403 Forbidden"):
                trip(2)


def test_static_keys_and_anonymous_clients(minio, box, root_s3, monkeypatch):
    with blocking.Client(minio.endpoint, minio.root_credentials) as root, blocking.Client(minio.endpoint) as nobody:
        assert [trip(1) for trip in tools(root, box.bucket)] == [1, 1, 1]
        for variable in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "SKIP_SIGNATURE"):
            monkeypatch.delenv(f"AWS_{variable}")
        resources = [f"arn:aws:s3:::{box.bucket}{keys}" for keys in ("", "/*")]
        public = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        root.bucket(box.bucket).set_policy({"Version": "2012-10-17", "Statement": [public]})
        assert [trip(2) for trip in tools(nobody, box.bucket)] == [2, 2, 2]


def test_obstore_from_a_url_and_pickled(minio, box, monkeypatch):
    from obstore.store import S3Store

    with blocking.Client(minio.endpoint, WebIdentity(minio.token("a"), role_arn=minio.role_arn)) as client:
        S3Store.from_url(f"s3://{box.bucket}/a", **obstore_options(client)).put("url", b"")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", minio.endpoint)
        pickle.loads(pickle.dumps(S3Store(box.bucket, **obstore_options(client)))).put("pickled", b"")
    assert box.keys() == ["a/url", "pickled"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_that_the_client_ignores_is_not_used(minio, box, elsewhere, monkeypatch, host):
    monkeypatch.setenv("http_proxy", elsewhere)
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    with minio.blocking_client(endpoint=minio.endpoint.replace("127.0.0.1", host)) as client:
        assert [trip(1) for trip in tools(client, box.bucket)] == [1, 1, 1]


def test_the_variables_of_the_sandbox_are_enough(minio, box, monkeypatch):
    from deltalake import DeltaTable
    from obstore.store import S3Store

    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    for name, value in minio.environ("alice").items():
        monkeypatch.setenv(name, value)
    S3Store(box.bucket).put("k", b"")
    assert box.keys() == ["k"] and not DeltaTable.is_deltatable(f"s3://{box.bucket}/table")
    with blocking.Client.from_env() as client:
        assert client.credentials().subject == "alice"  # others still use the token


def test_bucket_hosts_and_what_is_refused(minio, monkeypatch):
    from obstore import sign
    from obstore.store import S3Store

    client = Client("http://localhost:1", minio.root_credentials, addressing="virtual", region="eu-west-3")
    link = sign(S3Store("lake", **obstore_options(client, bucket="lake")), "GET", "k", timedelta(1))
    assert link.startswith("http://lake.localhost:1/k?") and "eu-west-3" in link
    with pytest.raises(Exception, match="has no identity"):
        sign(S3Store("lake", **obstore_options(Client("http://localhost:1"))), "GET", "k", timedelta(1))
    with pytest.raises(InvalidArgument, match="pass bucket="):
        polars_options(client)
    monkeypatch.setenv("AWS_FORCE_CREDENTIAL_LOAD", "1")
    with pytest.raises(InvalidArgument, match="AWS_FORCE_CREDENTIAL_LOAD"):
        deltalake_options(client, bucket="lake")

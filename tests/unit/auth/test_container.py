"""Container credentials. A mock transport plays every host."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from botocore.utils import ContainerMetadataFetcher

from sts_sdk import Client, ExchangeMisconfigured, InvalidArgument
from tests.support.clouds import needs_recent_boto3


class Agent:
    def __init__(self):
        self.requests, self.status, self.lifetime = [], 200, timedelta(hours=1)

    def __call__(self, request):
        self.requests.append(request)
        keys = {"AccessKeyId": "AK", "SecretAccessKey": "S", "Token": "T", "echo": request.headers.get("authorization")}
        body = json.dumps(keys | {"Expiration": (datetime.now(UTC) + self.lifetime).isoformat()})
        return httpx.Response(self.status, stream=httpx.ByteStream(body.encode()))

    def client(self):
        http = httpx.AsyncClient(transport=httpx.MockTransport(self))
        return Client.from_env(endpoint="http://127.0.0.1:1", http_client=http)


async def test_the_token_file_wins_and_is_read_each_time(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:2/v1/?id=7")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "from-the-variable")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(file := tmp_path / "token"))
    async with (agent := Agent()).client() as client:
        file.write_bytes(b"\xef\xbb\xbfBearer the-first-token\r\n")
        agent.status = 403
        with pytest.raises(ExchangeMisconfigured, match="403") as caught:
            await client.credentials()
        assert "the-first-token" not in str(caught.value)
        file.write_text("second")
        agent.status, agent.lifetime = 200, timedelta(hours=-1)
        with pytest.raises(ExchangeMisconfigured, match="expired"):
            await client.credentials()
        agent.lifetime = timedelta(hours=1)
        assert (await client.credentials()).session_token == "T"
    assert [sent.headers["authorization"] for sent in agent.requests] == ["Bearer the-first-token", "second", "second"]
    assert agent.requests[0].url.raw_path == b"/v1/?id=7"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("RELATIVE", "/v2/credentials/1"),
        ("RELATIVE", ".example.com/"),
        ("FULL", "http://169.254.170.23/v1/credentials"),
        ("FULL", "http://[fd00:ec2::23]/v1/credentials"),
        pytest.param("FULL", "https://agent.example.com/keys", marks=needs_recent_boto3),
        ("FULL", "http://127.0.0.2:1/"),
        ("FULL", "http://169.254.170.3/"),
        ("FULL", "http://localhost.example.com/"),
    ],
)
async def test_the_hosts_are_those_that_botocore_allows(monkeypatch, variable, value):
    monkeypatch.setenv(f"AWS_CONTAINER_CREDENTIALS_{variable}_URI", value)
    witness, agent = ContainerMetadataFetcher(session=object()), Agent()
    url = witness.full_url(value) if variable == "RELATIVE" else value
    try:
        witness._validate_allowed_url(url)
    except ValueError:
        with pytest.raises(InvalidArgument, match=f"{variable}_URI"):
            agent.client()
    else:
        async with agent.client() as client:
            await client.credentials()
        assert [str(sent.url) for sent in agent.requests] == [url]

"""S3, STS and identity providers agree on which statuses are worth another attempt."""

import pytest

from sts_sdk import ClientCredentials, ExchangeMisconfigured, ExchangeUnavailable, ServiceError, WebIdentity
from tests.support.scripted import Answer

pytestmark = [
    pytest.mark.usefixtures("quick_retries"),
    pytest.mark.parametrize(
        ("status", "attempts"), [(408, 2), (429, 2), (500, 2), (530, 2), (501, 1), (505, 1), (507, 1)]
    ),
]


async def test_s3(server, status, attempts):
    server.on_s3 = lambda request: Answer(status)
    with pytest.raises(ServiceError):
        await server.client(max_attempts=2).bucket("box").get("key")
    assert len(server.requests) == attempts


async def test_sts(server, status, attempts):
    server.on_sts = lambda request: Answer(status)
    with pytest.raises(ExchangeUnavailable if attempts > 1 else ExchangeMisconfigured):
        await server.client(WebIdentity("token"), max_attempts=2).credentials()
    assert len(server.exchanges) == attempts


async def test_a_provider(server, status, attempts):
    server.on_s3 = lambda request: Answer(status)
    identity = WebIdentity(ClientCredentials(server.url, "me", "secret"))
    with pytest.raises(ExchangeUnavailable if attempts > 1 else ExchangeMisconfigured):
        await server.client(identity, max_attempts=2).credentials()
    assert len(server.requests) == attempts

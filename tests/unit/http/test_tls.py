"""TLS on the built-in transport, through aiofastnet and through asyncio."""

import asyncio
import os
import ssl

import pytest

from sts_sdk import Client, TransportError
from sts_sdk._http.connection import Connection
from tests.support.scripted import HANG, KEYS, RESET, stored, tls_contexts, until

pytestmark = [pytest.mark.parametrize("server", ["tls"], indirect=True), pytest.mark.usefixtures("quick_retries")]
BODY = os.urandom(3 << 20)


class Checking(ssl.SSLContext):
    """Like truststore's, it has its own part in each handshake."""

    handshakes = 0

    def wrap_bio(self, *arguments, **options):
        self.handshakes += 1
        return tls_contexts()[1].wrap_bio(*arguments, **options)


@pytest.fixture(params=["plain", "subclass"])
def context(request):
    return tls_contexts()[1] if request.param == "plain" else Checking(ssl.PROTOCOL_TLS_CLIENT)


async def test_a_subclass_of_the_context_takes_part_in_the_handshake(server):
    context = Checking(ssl.PROTOCOL_TLS_CLIENT)
    assert (await server.bucket(ssl_context=context).get("k")).data == b"data"
    assert context.handshakes == 1


async def test_a_certificate_for_another_name_is_refused(server, context):
    async with Client(f"https://localhost:{server.port}", KEYS, ssl_context=context) as client:
        with pytest.raises(TransportError, match=r"certificate .* not valid for 'localhost'|(?i:hostname mismatch)"):
            await client.bucket("box").get("k")
    assert not server.requests


async def test_a_cut_body_resumes(server, context):
    rest = stored(BODY[1_000_000:], status=206, content_range=f"bytes 1000000-{len(BODY) - 1}/{len(BODY)}")
    server.s3.extend([stored(BODY, cut_after=1_000_000), rest])
    assert (await server.bucket(ssl_context=context).get("k")).data == BODY


@pytest.mark.parametrize("fault", [RESET, HANG], ids=["reset", "silence"])
async def test_a_failed_write_is_sent_again(server, context, fault):
    server.s3.append(fault)
    await server.bucket(ssl_context=context, timeout=0.3, max_attempts=10).put("k", BODY)
    assert server.requests[-1].body == BODY


async def test_a_call_cancelled_as_its_handshake_ends_leaves_the_next_socket_alone(server, context, monkeypatch):
    bucket, connection_made = server.bucket(ssl_context=context, timeout=2, max_attempts=1), Connection.connection_made

    def cancel(connection, transport):
        connection_made(connection, transport)
        call.cancel()

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "connection_made", cancel)
        call = asyncio.create_task(bucket.get("k"))
        await asyncio.wait([call])
    assert call.cancelled()
    async with asyncio.timeout(5):
        assert (await bucket.get("k")).data == b"data"
    await until(lambda: server.open == 1)

"""The least that Python can spend: one blocking TLS socket and a presigned URL, with one pass of CRC32 and no parts."""

import os
import socket
import ssl
from contextlib import contextmanager
from urllib.parse import urlsplit

from isal.isal_zlib import crc32

from ..rig.meters import check
from . import ours

_BLOCK = 256 << 10


class Adapter(ours.Adapter):
    @contextmanager
    def _request(self, link, length=0):
        url, context = urlsplit(link.url), ssl.create_default_context(cafile=self.server.ca_file)
        with context.wrap_socket(
            socket.create_connection((url.hostname, url.port)), server_hostname=url.hostname
        ) as tls:
            headers = f"host: {url.netloc}\r\ncontent-length: {length}\r\nconnection: close"
            tls.sendall(f"{link.method} {url.path}?{url.query} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            yield tls

    async def upload(self, key, path):
        """It has nowhere to send the CRC."""
        crc, block = 0, memoryview(bytearray(_BLOCK))
        with self._request(await self.bucket.presign_put(key), os.path.getsize(path)) as tls, open(path, "rb") as file:
            while count := file.readinto(block):
                crc = crc32(block[:count], crc)
                tls.sendall(block[:count])
            check(tls.recv(12).endswith(b"200"), "the status")

    async def download(self, key, path):
        crc, block = 0, memoryview(bytearray(_BLOCK))
        with self._request(await self.bucket.presign_get(key)) as tls, tls.makefile("rb") as reply:
            while reply.readline().strip():
                pass
            with open(path, "wb") as file:
                while count := reply.readinto(block):
                    crc = crc32(block[:count], crc)
                    file.write(block[:count])

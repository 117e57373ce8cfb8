"""A throw-away certificate authority."""

import ssl
from pathlib import Path

import trustme

from sts_sdk.errors import InvalidArgument

from .net import HOST


class Authority:
    """Writes its certificate and one for loopback servers into `folder`, laid out as MinIO expects."""

    def __init__(self, folder: Path) -> None:
        self._ca = trustme.CA(organization_name="sts_sdk sandbox")
        self.ca_file = folder / "CAs" / "ca.crt"
        self.ca_file.parent.mkdir(parents=True)
        self.ca_file.write_bytes(self._ca.cert_pem.bytes())
        server = self._ca.issue_cert(HOST, "localhost", common_name="localhost")
        self._server_files = certificate, key = folder / "public.crt", folder / "private.key"
        certificate.write_bytes(server.cert_chain_pems[0].bytes())
        key.write_bytes(server.private_key_pem.bytes())

    def server_context(self, *, asks_for_certificate: bool = False) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._server_files)
        if asks_for_certificate:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.load_verify_locations(self.ca_file)
        return context

    def client_context(self, name: str | None = None) -> ssl.SSLContext:
        """A context that trusts only this authority, with a client certificate if `name` is given."""
        context = ssl.create_default_context(cafile=self.ca_file)
        if name is not None:
            if not 0 < len(name.encode()) <= 64:
                raise InvalidArgument(f"client_name {name!r} cannot be a common name: use 1 to 64 bytes.")
            self._ca.issue_cert("client.invalid", common_name=name).configure_cert(context)
        return context

"""A throw-away certificate authority."""

import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sts_sdk.errors import InvalidArgument

from .net import HOST

_NAME = "sts_sdk sandbox CA"


class Authority:
    """Writes its certificate and one for loopback servers into `folder`, laid out as MinIO expects."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.ca_file = folder / "CAs" / "ca.crt"
        self.ca_file.parent.mkdir(parents=True)
        self.ca_file.write_bytes(self._sign(_NAME, self._key, ca=True))
        hosts = [x509.IPAddress(ipaddress.ip_address(HOST)), x509.DNSName("localhost")]
        self._server_files = self._issue(
            folder,
            "localhost",
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName(hosts),
        )

    def server_context(self, *, asks_for_certificate: bool = False) -> ssl.SSLContext:
        """A context for a server on loopback."""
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
            usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
            with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
                context.load_cert_chain(*self._issue(Path(scratch), name, usage))
        return context

    def _issue(self, folder: Path, name: str, *extensions: x509.ExtensionType) -> tuple[Path, Path]:
        key = ec.generate_private_key(ec.SECP256R1())
        certificate_file, key_file = folder / "public.crt", folder / "private.key"
        certificate_file.write_bytes(self._sign(name, key, *extensions, ca=False))
        key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return certificate_file, key_file

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType, ca: bool) -> bytes:
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=ca,
            crl_sign=ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _NAME)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=90))
            .add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)
            .add_extension(usage, critical=True)
        )
        # Strict verification, the default from Python 3.13, wants both key identifiers.
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

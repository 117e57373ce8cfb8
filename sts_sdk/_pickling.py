"""Turns a client's settings and identity into something that another process can load. No connection goes with them."""

import dataclasses
import pickle
import ssl
from typing import Any

from ._auth.identities import CertificateIdentity
from ._base.config import _Config
from .errors import InvalidArgument

FORMAT_VERSION = 1

_TLS_SETTINGS = ("check_hostname", "verify_mode", "verify_flags", "minimum_version", "maximum_version", "options")


class CannotCross(InvalidArgument, pickle.PicklingError, TypeError):
    """Also the two errors that callers of `pickle` expect."""


def require_picklable(identity: object) -> None:
    """Say why an identity cannot go to another process."""
    if isinstance(identity, CertificateIdentity):
        raise _cannot_cross("its client certificate cannot be read back from the ssl_context")
    try:
        pickle.dumps(identity)
    except InvalidArgument as error:
        raise _cannot_cross(str(error)) from None
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise _cannot_cross(
            "its token comes from a lambda or another callable that pickle cannot name. "
            "Use a function at the top level of a module, a Path, or the token as text"
        ) from error


def settings_of(config: _Config) -> dict[str, Any]:
    """`Client`'s arguments. `on_event` stays behind: its events would be another process's."""
    if config.http_client is not None:
        raise _cannot_cross("its http_client holds connections")
    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    del settings["on_event"]
    settings["endpoint"] = [str(origin) for origin in settings.pop("endpoints")]
    settings |= {name: settings[name] and str(settings[name]) for name in ("sts_endpoint", "public_endpoint")}
    return settings | {"ssl_context": config.ssl_context and _trust_of(config.ssl_context)}


def arguments_from(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `settings_of`."""
    if version != FORMAT_VERSION:
        raise InvalidArgument(f"this client was pickled in format {version}, by a newer sts_sdk: upgrade this one")
    if settings["ssl_context"] is None:
        return settings
    certificates, tls_settings = settings["ssl_context"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if certificates:
        context.load_verify_locations(cadata=certificates)
    for name, value in tls_settings.items():
        setattr(context, name, value)
    return settings | {"ssl_context": context}


def _trust_of(context: ssl.SSLContext) -> tuple[bytes, dict[str, Any]]:
    """The CAs that a context trusts, and how it checks. Python gives no way to read its client certificate."""
    certificates = b"".join(context.get_ca_certs(binary_form=True)) if type(context) is ssl.SSLContext else b""
    if not certificates and context.verify_mode != ssl.CERT_NONE:
        raise _cannot_cross("the CAs of its ssl_context cannot be read back, as they can from a cafile")
    return certificates, {name: getattr(context, name) for name in _TLS_SETTINGS}


def _cannot_cross(reason: str) -> CannotCross:
    return CannotCross(f"this client cannot be pickled: {reason}. Or build a client in each process")

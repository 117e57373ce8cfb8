"""The arguments of `sts://`. Each is obeyed, under our name or s3fs's, or refused by name."""

import os
import ssl
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from ... import blocking
from ..._auth.settings import Settings
from ..._s3.base.options import Encryption, ObjectOptions, ReadOptions, WriteOptions, refuse_unknown
from ...client import Client, ClientArguments
from ...errors import InvalidArgument
from ...models import Credentials

READ = ReadOptions.__optional_keys__
WRITE = WriteOptions.__optional_keys__
UPLOAD = WRITE | {"checksum", "part_size", "concurrency"}
DEFAULTS = ObjectOptions.__optional_keys__ | {"concurrency"}  # given to a file system, they hold for all its calls
CLIENT = ClientArguments.__optional_keys__ | {"key", "secret", "token", "anon", "profile", "use_ssl", "verify"}

# They tune fsspec's caches, which we do not have, so no value changes a result. Libraries pass them unasked.
_CACHE_HINTS = {
    *("block_size", "cache_type", "cache_options", "fill_cache", "refresh", "default_cache"),
    *("default_block_size", "default_cache_type", "default_fill_cache"),
    *("use_listings_cache", "listings_expiry_time", "max_paths", "cache_regions"),
}
_GROUPS = ("client_kwargs", "config_kwargs", "s3_additional_kwargs")
# These values ask for what happens anyway. Any other is refused.
_ALWAYS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("requester_pays", "version_aware", "session"), (False, None)),
    "signature_version": ("s3v4", "v4", None),
    "retry_mode": ("standard", "legacy"),
}
_OUR_NAMES = {
    "endpoint_url": "endpoint",
    "region_name": "region",
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "username": "key",
    "password": "secret",
    "profile_name": "profile",
    "addressing_style": "addressing",
    "max_pool_connections": "max_connections",
    "read_timeout": "timeout",
    "retry_total_max_attempts": "max_attempts",
    "VersionId": "version_id",
    "ContentType": "content_type",
    "ContentEncoding": "content_encoding",
    "ContentDisposition": "content_disposition",
    "ContentLanguage": "content_language",
    "CacheControl": "cache_control",
    "Metadata": "metadata",
    "StorageClass": "storage_class",
    "chunksize": "part_size",
    "max_concurrency": "concurrency",
}


def flatten(given: dict[str, Any]) -> dict[str, Any]:
    """A file system's arguments, without the dicts that botocore nests in `config_kwargs`."""
    if "verify" in given:  # one who means checksums must not turn off TLS's check
        raise TypeError("verify goes with a read, for checksums, or in client_kwargs, for the store's certificate")
    config = dict(given.get("config_kwargs") or {})
    config |= config.pop("s3", None) or {}
    config |= {f"retry_{name}": value for name, value in (config.pop("retries", None) or {}).items()}
    if (retries := config.pop("retry_max_attempts", None)) is not None:  # botocore leaves out the first attempt
        config.setdefault("retry_total_max_attempts", retries + 1)
    return given | {"config_kwargs": config}


def accept(given: Mapping[str, Any], known: Collection[str] = ()) -> dict[str, Any]:
    """`given` under our names. One that is not `known` raises `TypeError`."""
    options: dict[str, Any] = {}
    groups = [dict(given), *(dict(given.get(name) or {}) for name in _GROUPS)]
    for group in groups:
        for name, value in group.items():
            if name in _CACHE_HINTS or value in _ALWAYS.get(name, ()) or (name in _GROUPS and group is groups[0]):
                continue
            ours = _OUR_NAMES.get(name, name)
            if name == "Tagging":
                ours, value = "tags", dict(parse_qsl(value or "", keep_blank_values=True))
            elif name == "ServerSideEncryption" or (name == "SSEKMSKeyId" and "ServerSideEncryption" in group):
                ours, value = "encryption", _encryption(group["ServerSideEncryption"], group.get("SSEKMSKeyId"))
            if ours not in known:
                refuse_unknown({name: value}, frozenset(known))
            if (value is not None or ours == "identity") and options.setdefault(ours, value) != value:
                raise InvalidArgument(f"{name} and another option give two values for {ours}: pass one")
    return options


def _encryption(kind: str, key_id: str | None) -> Encryption:
    if kind != "aws:kms" and (kind, key_id) != ("AES256", None):
        raise InvalidArgument('ServerSideEncryption must be "AES256", or "aws:kms" with an optional SSEKMSKeyId')
    return Encryption.kms(key_id) if kind == "aws:kms" else Encryption.s3()


def client_for(client: object, options: dict[str, Any]) -> Client:
    """The client that `client=` or the `CLIENT` options name."""
    if not isinstance(is_anonymous := options.pop("anon", False), bool):
        raise InvalidArgument(f"anon must be True or False, not {is_anonymous!r}")
    if client is not None:
        if not isinstance(inner := client._async if isinstance(client, blocking.Client) else client, Client):
            raise InvalidArgument(f"client must be an sts_sdk client, not {type(client).__name__}")
        if options:
            raise InvalidArgument(f"client= already decides {', '.join(options)}: pass one or the other")
        return inner._view(None) if is_anonymous else inner
    if keys := {name: options.pop(name) for name in ("key", "secret", "token") if name in options}:
        if "identity" in options or not keys.keys() >= {"key", "secret"}:
            raise InvalidArgument("pass key and secret together, with token if they are temporary, and no identity")
        options["identity"] = Credentials(keys["key"], keys["secret"], keys.get("token"))
    if is_anonymous:  # it wins, as pandas adds it to the other options for a second try after a denial
        options["identity"] = None
    if not all(isinstance(value, str | int | float | Credentials | None) for value in options.values()):
        return _new_client(**options)
    # pandas builds a file system for each call. They share a client until the settings or the token change.
    return _shared_client(Settings(os.environ, options.get("profile")).fingerprint(), **options)


@lru_cache(maxsize=4)
def _shared_client(*environment: object, **options: Any) -> Client:
    return _new_client(**options)


def _new_client(use_ssl: bool | None = None, verify: bool | str | Path = True, **options: Any) -> Client:
    if verify is not True:
        if "ssl_context" in options or not (verify is False or os.path.exists(verify)):
            raise InvalidArgument(f"verify must be True, False or the path of a CA, with no ssl_context: {verify!r}")
        trusted: dict[str, Any] = {"capath" if os.path.isdir(verify) else "cafile": verify} if verify else {}
        options["ssl_context"] = context = ssl.create_default_context(**trusted)
        if verify is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    client = Client.from_env(**options)
    if use_ssl is not None and use_ssl != (endpoint := client.endpoints[0]).startswith("https:"):
        raise InvalidArgument(f"use_ssl={use_ssl!r} contradicts {endpoint}: leave it out, or change that scheme")
    return client

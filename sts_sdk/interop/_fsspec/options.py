"""The arguments of `sts://`. Each is obeyed, under our name or s3fs's, or refused by name."""

import contextlib
import os
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from ... import blocking
from ..._s3.base.options import Encryption, ObjectOptions, ReadOptions, WriteOptions, refuse_unknown
from ...client import Client, ClientArguments
from ...errors import InvalidArgument
from ...models import Credentials

READ = ReadOptions.__optional_keys__
WRITE = WriteOptions.__optional_keys__
UPLOAD = WRITE | {"checksum", "part_size", "concurrency"}
DEFAULTS = ObjectOptions.__optional_keys__  # given to a file system, they hold for all its calls
CLIENT = ClientArguments.__optional_keys__ | {"key", "secret", "token", "anon"}

# They tune fsspec's caches, which we do not have, so no value changes a result. Libraries pass them unasked.
_CACHE_HINTS = {
    *("block_size", "cache_type", "cache_options", "fill_cache", "refresh", "default_cache"),
    *("default_block_size", "default_cache_type", "default_fill_cache"),
    *("use_listings_cache", "listings_expiry_time", "max_paths"),
}
_GROUPS = ("client_kwargs", "s3_additional_kwargs")
_OUR_NAMES = {
    "endpoint_url": "endpoint",
    "region_name": "region",
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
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


def accept(given: Mapping[str, Any], known: Collection[str] = ()) -> dict[str, Any]:
    """`given` under our names. One that is not `known` raises `TypeError`."""
    options: dict[str, Any] = {}
    groups = [dict(given), *(dict(given.get(name) or {}) for name in _GROUPS)]
    for group in groups:
        for name, value in group.items():
            if name in _CACHE_HINTS or (name in _GROUPS and group is groups[0]):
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
    if not all(isinstance(value, str | Credentials | None) for value in options.values()):
        return Client.from_env(**options)
    # pandas builds a file system for each call. They share a client until the variables or the token change.
    variables, token = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))), b""
    with contextlib.suppress(OSError), Path(os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")).open("rb") as file:
        token = file.read(1 << 17)
    return _shared_client(variables, token, **options)


@lru_cache(maxsize=4)
def _shared_client(*environment: object, **options: Any) -> Client:
    return Client.from_env(**options)

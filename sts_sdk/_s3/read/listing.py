"""Listing objects and their versions."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from operator import attrgetter
from os.path import commonprefix
from typing import TypeVar
from xml.etree.ElementTree import Element

from ..._base import xml
from ..._base.arguments import integer, utf8
from ..._core.reply_parsing import document
from ..._http.reply import Reply
from ...errors import AccessDenied, InvalidArgument, ProtocolError, ServiceError
from ..base.headers import bare_etag
from ..base.names import has_dot_segment
from ..base.paging import Listing, Marker, Page, is_truncated, key_decoder, key_marker, under
from ..base.target import Target
from .folder_order import all_versions, page_in_key_order

MAX_PAGE = 1000
_HEADS_AT_ONCE = 16
_LAST_CHARACTER = "\U0010ffff"  # after a folder's name, it skips the folder
_QUOTE = '(?:&#34;|&quot;|")'
_SIMPLE = r"<(?:Checksum\w+|StorageClass|ID|DisplayName)>[^<&]*+</\w+>"
# An entry as AWS and MinIO write it, with a key that needs no XML unescaping.
_PLAIN_ENTRY = re.compile(
    r"<Contents><Key>([ -%'-;=-~]++)</Key><LastModified>([\d:.T-]++Z)</LastModified>"
    rf"<ETag>{_QUOTE}([\w-]++){_QUOTE}</ETag>(?:{_SIMPLE})*+<Size>(\d++)</Size>"
    rf"(?:{_SIMPLE}|<Owner>(?:{_SIMPLE})*+</Owner>)*+</Contents>",
    re.ASCII,
)
# Keys, times, ETags and sizes.
_Columns = tuple[Iterable[str], Iterable[datetime], Iterable[str], Iterable[str]]


@dataclass(slots=True)
class ListedObject:
    """An entry of `list`.

    Attributes:
        key: The whole key. A folder's ends with the delimiter.
        size: In bytes. 0 for a folder.
        etag: Without quotes. Empty for a folder.
        last_modified: When it was written. `None` for a folder.
        is_folder: Whether it stands for all keys that start with `key`.
    """

    key: str
    size: int
    etag: str
    last_modified: datetime | None
    is_folder: bool = False


@dataclass(frozen=True, slots=True)
class ObjectVersion:
    """An entry of `list_versions`.

    Attributes:
        key: The object's key.
        version_id: The version. `"null"` for one that was written without versioning.
        size: In bytes. 0 for a delete marker.
        etag: Without quotes.
        last_modified: When it was written.
        is_latest: Whether it is the key's current version.
        is_delete_marker: Whether it records a deletion, and has no data.
    """

    key: str
    version_id: str
    size: int
    etag: str
    last_modified: datetime
    is_latest: bool
    is_delete_marker: bool


_Listed = TypeVar("_Listed", ListedObject, ObjectVersion)


def list_objects(
    target: Target, prefix: str, *, delimiter: str | None = None, start_after: str | None = None, page_size: int = 1000
) -> Listing[ListedObject]:
    query = _query(target, prefix, page_size) | {"list-type": "2"}
    if delimiter is not None and utf8(delimiter, "delimiter"):
        query["delimiter"] = delimiter
    cursor = "" if start_after is None else start_after
    if utf8(cursor, "start_after") and has_dot_segment(cursor):
        target.checked(cursor, "start_after")
    is_past_prefix = cursor > prefix and not cursor.startswith(prefix)
    fold = partial(folded, prefix, delimiter)

    async def ask(changes: Marker) -> Page[ListedObject]:
        return await target.send(target.request("ListObjectsV2", "GET", query={**query, **changes}), _objects)

    async def fetch(marker: Marker) -> Page[ListedObject]:
        after = marker.get("start-after") or cursor
        if not target.dialect.has_real_folders or is_past_prefix:
            is_sorted = target.dialect.has_real_folders is False
            start = after if is_sorted or after != cursor else _no_key_before(cursor)
            if is_sorted and (entry := fold(ListedObject(after, 0, "", None))).is_folder:
                start = entry.key + _LAST_CHARACTER
            elif delimiter and after.endswith("/") and target.dialect.stops_after_folder:
                start = _no_key_before(after)
            # Only a cursor inside the prefix is sent: some stores would start from its folder, whatever its policy.
            is_inside = (start > prefix or marker.get("start-after") == prefix) and not is_past_prefix
            items, following = await ask({**marker, "start-after": start if is_inside else None})
            if is_past_prefix:
                return [], None
            if not target.dialect.has_real_folders or marker:  # the first reply may show what the store is
                items = under(prefix, items)
                is_shortcut = page_size == 1 and not (marker or following) and [one.key for one in items] == [prefix]
                if is_shortcut and target.dialect.stops_after_folder:  # older releases look no further than that key
                    following = {"start-after": prefix}
                if target.dialect.has_real_folders is None:
                    items.sort(key=attrgetter("key"))
                    if delimiter:
                        _check_grouping(items, prefix, delimiter)
                must_skip_folder = delimiter != "/" or target.dialect.stops_after_folder
                if following and items and items[-1].is_folder and must_skip_folder:
                    following = {"start-after": max(items[-1].key + _LAST_CHARACTER, after)}
                return [item for item in items if item.key > after] if after else items, following
        items, following = await page_in_key_order(ask, fold, prefix, delimiter, after, page_size)
        return await _mended(target, items, await _maybe_deleted(target, items)), following

    return _EachFolderOnce(fetch) if delimiter and target.dialect.has_real_folders is None else Listing(fetch)


class _EachFolderOnce(Listing[ListedObject]):
    """A store whose pages are in no order can name a folder on several."""

    async def pages(self) -> AsyncIterator[list[ListedObject]]:
        folders: set[str] = set()
        async for page in super().pages():
            if new := [item for item in page if item.key not in folders]:
                folders.update(item.key for item in new if item.is_folder)
                yield new


async def first_key(target: Target, prefix: str) -> str | None:
    """The smallest key on the first page of what is directly under `prefix`."""
    query = _query(target, prefix, MAX_PAGE) | {"list-type": "2", "delimiter": "/"}
    items, _ = await target.send(target.request("ListObjectsV2", "GET", query=query), _objects)
    return min((item.key for item in items), default=None)


def _no_key_before(cursor: str) -> str:
    """Text just before `cursor` that is hardly a key: a store that lists in another order would skip up to a key."""
    return f"{cursor[:-1]} {_LAST_CHARACTER}" if cursor[-1:] > " " else ""


def folded(prefix: str, delimiter: str | None, item: ListedObject) -> ListedObject:
    """The entry that stands for `item`: its folder, or itself."""
    if not delimiter or (end := item.key.find(delimiter, len(prefix))) < 0:
        return item
    return ListedObject(item.key[: end + len(delimiter)], 0, "", None, True)


def _check_grouping(items: list[ListedObject], prefix: str, delimiter: str) -> None:
    for item in items:
        entry = folded(prefix, delimiter, item)
        if entry.key != item.key or (item.is_folder and not item.key.endswith(delimiter)):
            raise ProtocolError(f"the store did not group the keys by {delimiter!r:.80}: list them with no delimiter")


def list_versions(target: Target, prefix: str = "", *, page_size: int = 1000) -> Listing[ObjectVersion]:
    return _Versions(target, prefix, page_size)


class _Versions(Listing[ObjectVersion]):
    def __init__(self, target: Target, prefix: str, page_size: int):
        super().__init__(self._next_page)
        self._target, self._prefix, self._size = target, prefix, page_size
        self._query = _query(target, prefix, page_size) | {"versions": ""}

    async def pages(self) -> AsyncIterator[list[ObjectVersion]]:
        page, last = None, None
        async for page in super().pages():
            yield page[1:] if page[0] == last else page  # an old store repeats a version with no id
            last = page[-1]
        if page is None and self._target.dialect.has_real_folders:
            full_pages = {"max-keys": str(MAX_PAGE)}
            pages = all_versions(lambda query: self._ask({**full_pages, **query}), self._folder_markers, self._prefix)
            async for items in pages:
                # An object from before versioning is listed as the latest beside its successor.
                succeeded = {one.key for one in items if one.is_latest and one.version_id != "null"}
                items = [
                    replace(one, is_latest=False) if one.version_id == "null" and one.key in succeeded else one
                    for one in items
                ]
                if self._target.dialect.writes.has_unsorted_versions:  # a newer one has a smaller id
                    items.sort(key=attrgetter("version_id"))
                items = _newest_first(items)
                for start in range(0, len(items), self._size):
                    yield await _mended(self._target, items[start : start + self._size])

    async def _next_page(self, marker: Marker) -> Page[ObjectVersion]:
        if not self._target.dialect.has_real_folders or marker:
            items, following = await self._ask(marker)
            if following and following.get("version-id-marker") == "null":  # some stores would skip that key's rest
                earlier = [one for one in items if one.key != items[-1].key]
                items, following = (earlier, {"key-marker": earlier[-1].key}) if earlier else (items, following)
            if not self._target.dialect.has_real_folders or marker:  # the first reply may show what the store is
                return under(self._prefix, items), following
        return [], None

    async def _ask(self, changes: Marker) -> Page[ObjectVersion]:
        request = self._target.request("ListObjectVersions", "GET", query={**self._query, **changes})
        return await self._target.send(request, _versions)

    async def _folder_markers(self, prefix: str) -> Page[ObjectVersion]:
        """The folder markers on the first page of objects under `prefix`. They have no version id."""
        query = _query(self._target, prefix, MAX_PAGE) | {"list-type": "2"}
        try:
            items, more = await self._target.send(self._target.request("ListObjectsV2", "GET", query=query), _objects)
        except AccessDenied:  # an identity that may list only versions
            return [], None
        return [
            ObjectVersion(one.key, "null", one.size, one.etag, one.last_modified, True, False)
            for one in under(prefix, items)
            if one.key.endswith("/") and one.last_modified
        ], more


def _newest_first(items: list[ObjectVersion]) -> list[ObjectVersion]:
    """Move each null version, which the store lists last, ahead of the older ones.

    The others keep their order, since setting a lock changes a version's time.
    """
    nulls = {one.key: one for one in items if one.version_id == "null"}
    places: dict[ObjectVersion, float] = {one: at for at, one in enumerate(items)}
    for at, one in enumerate(items):
        if (null := nulls.get(one.key)) and one.last_modified < null.last_modified:
            places[null] = min(places[null], at - 0.5)
    return sorted(items, key=lambda one: (one.key, not one.is_latest, places[one]))


async def _maybe_deleted(target: Target, items: list[ListedObject]) -> Collection[str]:
    """A store with real folders goes on listing an object with no version id behind its delete marker."""
    if not (keys := [item.key for item in items if not item.key.endswith("/")]):
        return ()
    has_versioning, setting = None, target.request("GetBucketVersioning", "GET", query={"versioning": ""})
    with contextlib.suppress(AccessDenied):
        if not (has_versioning := await target.send(setting, lambda reply: b"</Status>" in reply.body)):
            return ()
    with contextlib.suppress(AccessDenied):
        stem = commonprefix(keys)  # noqa: RUF071 - a prefix need not end at a slash
        query = {"versions": "", "prefix": stem, "encoding-type": "url", "max-keys": str(MAX_PAGE)}
        versions, more = await target.send(target.request("ListObjectVersions", "GET", query=query), _versions)
        if more and (has_versioning or any(one.version_id != "null" for one in versions)):
            return set(keys)
        return {one.key for one in versions if one.is_delete_marker}
    return ()


async def _mended(target: Target, items: list[_Listed], maybe_deleted: Collection[str] = ()) -> list[_Listed]:
    """A store with real folders lists some objects with no ETag, and some with no version id with a wrong one."""

    async def mend(item: _Listed) -> _Listed | None:
        version = item.version_id if isinstance(item, ObjectVersion) else None
        is_object = not (item.is_delete_marker if isinstance(item, ObjectVersion) else item.is_folder)
        if is_object and (version == "null" or item.etag[-2:] in ("", "-0") or item.key in maybe_deleted):
            try:
                head = target.request("HeadObject", "HEAD", item.key, {"versionId": version})
                return replace(item, etag=await target.send(head, lambda reply: bare_etag(reply.header(b"etag"))))
            except InvalidArgument:
                pass
            except ServiceError as error:
                if error.status not in (400, 403, 404):  # the first is the answer for an object with a customer key
                    raise
                return None if error.status == 404 and item.key in maybe_deleted else item
        return item

    is_sound = all(
        isinstance(one, ListedObject) and (one.is_folder or one.etag[-2:] not in ("", "-0")) for one in items
    )
    if is_sound and not maybe_deleted:
        return items
    groups = [items[start : start + _HEADS_AT_ONCE] for start in range(0, len(items), _HEADS_AT_ONCE)]
    return [item for group in groups for item in await asyncio.gather(*map(mend, group)) if item]


def _query(target: Target, prefix: str, page_size: int) -> dict[str, str]:
    # Without URL encoding, a key with a control character would break the XML.
    size = str(integer(page_size, "page_size", 1, MAX_PAGE))
    return {"prefix": target.checked(prefix, "the prefix"), "encoding-type": "url", "max-keys": size}


def _objects(reply: Reply) -> Page[ListedObject]:
    root, columns = _split_plain_page(reply) or _parse_page(reply)
    keys, times, etags, sizes = columns
    decode = key_decoder(root)
    items = list(map(ListedObject, map(decode, keys), map(int, sizes), etags, times))
    if folders := root.findall("CommonPrefixes"):
        items += [ListedObject(decode(xml.required(entry, "Prefix")), 0, "", None, True) for entry in folders]
        items.sort(key=attrgetter("key"))
    if not is_truncated(root):
        return items, None
    return items, {"continuation-token": xml.required(root, "NextContinuationToken")}


def _parse_page(reply: Reply) -> tuple[Element, _Columns]:
    root = document(reply, "ListBucketResult")
    entries = root.findall("Contents")
    return root, (
        [xml.required(entry, "Key") for entry in entries],
        [xml.moment(entry.findtext("LastModified", "")) for entry in entries],
        [bare_etag(entry.findtext("ETag")) for entry in entries],
        [entry.findtext("Size", "") for entry in entries],
    )


def _split_plain_page(reply: Reply) -> tuple[Element, _Columns] | None:
    """Fast path: match consecutive plain entries by regex, since an XML tree takes three quarters of a page's time.

    The rest is parsed as XML. `None` if any entry is not plain, or the entries are not children of the root.
    """
    before, *pieces = _PLAIN_ENTRY.split(reply.body.decode(), MAX_PAGE)
    if not pieces or any(pieces[4:-1:5]):
        return None
    root = xml.parse(f"{before}<Contents/>{pieces[-1]}".encode())
    stand_ins = [len(entry) for entry in root.findall("Contents")]
    if root.tag != "ListBucketResult" or stand_ins != [0] or "<Contents" in before + pieces[-1]:
        return None
    return root, (pieces[0::5], map(datetime.fromisoformat, pieces[1::5]), pieces[2::5], pieces[3::5])


def _versions(reply: Reply) -> Page[ObjectVersion]:
    root = document(reply, "ListVersionsResult")
    decode = key_decoder(root)
    items = [
        ObjectVersion(
            decode(xml.required(entry, "Key")),
            entry.findtext("VersionId") or "null",
            int(entry.findtext("Size") or 0),
            bare_etag(entry.findtext("ETag")),
            xml.moment(xml.required(entry, "LastModified")),
            entry.findtext("IsLatest") == "true",
            entry.tag == "DeleteMarker",
        )
        for entry in root
        if entry.tag in ("Version", "DeleteMarker")
    ]
    for folder in xml.texts(root, "CommonPrefixes/Prefix"):  # only `all_versions` asks for them
        items.append(ObjectVersion(decode(folder), "", 0, "", datetime.min, False, False))
    return items, key_marker(root, items, "version-id-marker", "NextVersionIdMarker")

"""Lazy iteration over a listing that comes in pages."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from ..._base import xml
from ...errors import ProtocolError

T = TypeVar("T")

MAX_EMPTY_PAGES = 1000

Marker = Mapping[str, str | None]
Page = tuple[list[T], Marker | None]


class Listing(Generic[T]):
    """Iterate it with `async for`. Pages are fetched as they are needed, and none is kept."""

    __slots__ = ("_fetch",)

    def __init__(self, fetch: Callable[[Marker], Awaitable[Page[T]]]):
        self._fetch = fetch

    async def __aiter__(self) -> AsyncIterator[T]:
        async for page in self.pages():
            for item in page:
                yield item

    async def pages(self) -> AsyncIterator[list[T]]:
        """Iterate a page at a time. Each iteration starts from the beginning.

        Yields:
            The entries of one page, which is never empty.

        Raises:
            ProtocolError: If the store's listing does not advance.
        """
        marker: Marker | None = {}
        checkpoint: Marker = {}
        last: list[T] = []
        count = empty = 0
        while marker is not None:
            previous = marker
            items, marker = await self._fetch(marker)
            empty = 0 if items else empty + 1
            if marker in (previous, checkpoint) or (items and items[-1:] == last) or empty > MAX_EMPTY_PAGES:
                raise ProtocolError("the store's listing does not advance: it keeps sending the same or no entries")
            count += 1
            if marker is not None and count & (count - 1) == 0:
                checkpoint = marker  # saved at each power of two, to detect a marker cycle of any length
            if items:
                last = items[-1:]
                yield items


class _HasKey(Protocol):
    @property
    def key(self) -> str: ...


Entry = TypeVar("Entry", bound=_HasKey)


def under(prefix: str, entries: list[Entry]) -> list[Entry]:
    """Keep only the entries under `prefix`, whatever the store sent."""
    return [entry for entry in entries if entry.key.startswith(prefix)] if prefix else entries


def is_truncated(root: Element) -> bool:
    return (root.findtext("IsTruncated") or "").strip().lower() == "true"


def key_decoder(root: Element, is_encoded: bool | None = None) -> Callable[[str], str]:
    """Decodes keys if the reply says that they are URL-encoded. `is_encoded` overrules a store that is wrong there."""
    if is_encoded is None:
        is_encoded = root.findtext("EncodingType") == "url"
    return _unquote if is_encoded else str


def _unquote(key: str) -> str:
    return unquote_plus(key) if "%" in key or "+" in key else key


def key_marker(root: Element, entries: Sequence[_HasKey], name: str, tag: str) -> Marker | None:
    """The markers for the next page of a listing of versions or uploads."""
    if not is_truncated(root):
        return None
    # Some stores do not encode the marker as they do the keys, whatever the reply says. It is usually the last key.
    key = xml.required(root, "NextKeyMarker")
    known = {entry.key for entry in entries[-1:]} & {key, _unquote(key)}
    return {"key-marker": known.pop() if known else key_decoder(root)(key), name: root.findtext(tag) or None}

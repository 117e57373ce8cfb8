"""Bounded XML reading, and safe writing. A document that is refused raises `ValueError`."""

import re
from datetime import UTC, datetime
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ..errors import InvalidArgument
from .arguments import utf8

MAX_TAGS = 200_000
MAX_DEPTH = 16

_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_REFERENCE = re.compile("&#x(0?[1-8bcef]|1[0-9a-f]);", re.IGNORECASE)
_STAND_IN = 0xFDD0  # the start of 32 code points that Unicode keeps for a program's own use
_CARRIED = {_STAND_IN + code: code for code in range(32)}
# A parser would turn a bare CR into LF.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;", "\n": "&#10;"})


def parse(body: bytes) -> Element:
    """Parse a reply. Tags are local names: stores disagree about namespaces."""
    text = body.decode().lstrip("\ufeff \t\r\n")
    # With a NUL, expat would guess UTF-16, in which a declaration could hide.
    if "<!DOCTYPE" in text or "\0" in text:
        raise ValueError("it is not plain XML (it has a document type declaration or a NUL)")
    if text.count("<") > MAX_TAGS:
        raise ValueError(f"it has more than {MAX_TAGS:,} tags")
    # Namespaces stay unresolved: resolving would copy a namespace's name, however long, into every tag.
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    # Some stores write a key's control characters in a way that XML 1.0 forbids. Carry them past the parser.
    text, carried = _CONTROL_REFERENCE.subn(_carry, text) if "&#x" in text else (text, 0)
    if carried:
        parser.CharacterDataHandler = lambda data: builder.data(data.translate(_CARRIED))
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not XML ({error})") from None
    root = builder.close()
    parents = [root]
    for _ in range(MAX_DEPTH):
        if not (parents := list(filter(len, chain.from_iterable(parents)))):
            break
    else:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if "xmlns:" in text:
        for node in root.iter():
            node.tag = node.tag.rpartition(":")[2]
    return root


def _carry(reference: re.Match[str]) -> str:
    return chr(_STAND_IN + int(reference[1], 16))


def required(parent: Element, path: str) -> str:
    """The text of an element that must be there."""
    if not (text := parent.findtext(path)):
        raise ValueError(f"{parent.tag} has no {path}")
    return text


def texts(parent: Element, path: str) -> tuple[str, ...]:
    """The text of every element at `path`."""
    return tuple(node.text or "" for node in parent.iterfind(path))


def moment(text: str) -> datetime:
    """Read an ISO 8601 time. S3 and STS mean UTC where they name no zone."""
    value = datetime.fromisoformat(text.strip())
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def time_at(parent: Element, path: str) -> datetime | None:
    """The time in an element that may be missing."""
    return moment(text) if (text := parent.findtext(path)) else None


def is_writable(text: str) -> bool:
    """Whether XML 1.0 can carry `text` at all."""
    return not _UNWRITABLE.search(text)


def leaf(tag: str, value: str | int | None) -> str:
    """An element that holds text, or nothing for `None`."""
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, int) else value
    utf8(text, tag)
    if not is_writable(text):
        raise InvalidArgument(f"{tag} {text!r:.80} holds a control character, which XML cannot carry")
    return f"<{tag}>{text.translate(_ESCAPES)}</{tag}>"


def branch(tag: str, *children: str) -> str:
    """An element that holds other elements."""
    return f"<{tag}>{''.join(children)}</{tag}>"


def document(tag: str, *children: str) -> bytes:
    """A whole request body."""
    return f'<{tag} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{"".join(children)}</{tag}>'.encode()

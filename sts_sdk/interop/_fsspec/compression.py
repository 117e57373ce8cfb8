"""Lets the compressed file of `fsspec.open(...).open()` store its object when it is closed.

fsspec puts a compressor around our file and returns only that. Closing it leaves ours open, and from the inside that
looks the same as a compressor that was collected half-way. So fsspec's codecs are registered again, to give a file
of ours that compresses by itself. For any other file they do what they did.
"""

from collections.abc import Callable
from functools import partial
from typing import IO, Any
from weakref import WeakKeyDictionary

from fsspec.compression import compr, register_compression

_openers: WeakKeyDictionary[Any, Callable[..., Any]] = WeakKeyDictionary()


def compressible(opener: Callable[..., IO[Any]]) -> IO[Any]:
    """Open a file for writing. A codec that is given it while it is empty replaces it by `opener(compress)`."""
    for name, codec in list(compr.items()):
        if name and getattr(codec, "func", None) is not _compress:
            register_compression(name, partial(_compress, codec), [], force=True)
    _openers[file := opener()] = opener
    return file


def _compress(codec: Callable[..., Any], file: Any, /, *arguments: Any, **options: Any) -> Any:
    if file not in _openers or file.tell():
        return codec(file, *arguments, **options)
    file.discard()
    return _openers.pop(file)(lambda output: codec(output, *arguments, **options))

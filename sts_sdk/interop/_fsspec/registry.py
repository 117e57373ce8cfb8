"""Hands a protocol such as `s3://` to `StsFileSystem`: in fsspec, in pyarrow, and in child processes."""

import contextlib
import multiprocessing
import re
from abc import ABCMeta
from functools import cache
from typing import Any

import fsspec

from ..._base.arguments import nonempty
from ...errors import InvalidArgument
from . import StsFileSystem

_CLASS = "StsFileSystem_"
_taken: set[str] = set()


def register(protocol: str) -> "_Registration":
    if not (found := re.fullmatch(r"([a-z][a-z0-9]+)(?:://)?", nonempty(protocol, "protocol").strip().lower())):
        raise InvalidArgument(f'protocol must be letters and digits, such as "s3", not {protocol!r}')
    kind = __getattr__(_CLASS + found[1])
    for name in kind.protocol:
        fsspec.register_implementation(name, kind, clobber=True)
    _taken.update(kind.protocol)
    for other in list(fsspec.registry.values()):  # a cached `simplecache::s3://` holds the earlier file system
        other.clear_instance_cache()
    with contextlib.suppress(ImportError):
        _route_pyarrow()
    # multiprocessing pickles this dict into each child, and that is how Dask and joblib start their workers.
    vars(multiprocessing.current_process())["_config"][kind.__name__] = registration = _Registration(found[1])
    return registration


class _Registration(str):
    """A protocol's name, which registers it in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return register, (str(self),)


@cache
def __getattr__(name: str) -> Any:
    """Each protocol's class, made on demand, so that a process that has registered nothing can unpickle one."""
    if (protocol := name.removeprefix(_CLASS)) == name:
        raise AttributeError(name)
    protocols = ("s3", "s3a") if protocol == "s3" else (protocol,)  # as s3fs has
    return type(name, (StsFileSystem,), {"protocol": protocols, "__module__": __name__})


@cache
def _route_pyarrow() -> None:
    """pyarrow, and so pandas for Parquet, gives `s3://` to a client of its own, which would sign as someone else."""
    import pyarrow.fs

    native = pyarrow.fs.FileSystem

    class FileSystem(native, metaclass=ABCMeta):  # type: ignore[misc,valid-type]
        """The native class cannot be changed, and pyarrow has no registry that Python can reach."""

        __module__, __qualname__ = "pyarrow.fs", "FileSystem"  # where pickle looks for it

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            return issubclass(other, native) if cls is FileSystem else NotImplemented

        @staticmethod
        def from_uri(uri: Any) -> Any:
            if not str(uri).startswith(tuple(f"{name}://" for name in _taken)):
                return native.from_uri(uri)
            if re.search(r"^\w+://[^/]*[:@]|\?\w+=", uri):
                raise InvalidArgument(
                    "keys and ?options in a URL are not read: use storage_options, or AWS_* variables"
                )
            fs, path = fsspec.url_to_fs(uri)
            return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fs)), path

    pyarrow.fs.FileSystem = FileSystem

"""Turns a missing optional dependency into a message that names its extra."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that only work with `extra` installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with sts_sdk's '{extra}' extra: "
            f"in a clone of sts_sdk, run pip install '.[{extra}]'",
            name=error.name,
        ) from None

"""Async S3 on temporary credentials: an OIDC token goes in, and no long-lived key ships in an app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # Loaded on first use: pytest imports this package in every run, for the plugin inside it.
    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            from ._api import _exports

            globals().update(_exports, __all__=list(_exports))
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")

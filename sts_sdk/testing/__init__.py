"""A real object store and identity provider on loopback, for tests. Needs the `testing` extra."""

from typing import TYPE_CHECKING

from sts_sdk._base.extras import needs_extra

__all__ = ["FaultFilter", "Faults", "Issuer", "LoggedRequest", "Sandbox"]

if TYPE_CHECKING:
    from ._faults.rules import FaultFilter, Faults, LoggedRequest
    from ._issuer.server import Issuer
    from ._sandbox import Sandbox
else:
    # Loaded on first use: every pytest run imports this package, also runs that lack the extra.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("testing"):
            from ._faults.rules import FaultFilter, Faults, LoggedRequest
            from ._issuer.server import Issuer
            from ._sandbox import Sandbox
        for exported in (FaultFilter, Faults, Issuer, LoggedRequest, Sandbox):
            exported.__module__ = __name__  # so that tracebacks name no private module
            globals()[exported.__name__] = exported
        return globals()[name]

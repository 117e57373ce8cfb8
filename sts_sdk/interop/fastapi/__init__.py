"""Sign-in, error replies and object downloads for a FastAPI backend. It needs the `fastapi` extra."""

from ..._base.extras import needs_extra

with needs_extra("fastapi"):
    import fastapi as _fastapi  # noqa: F401

from ..._backend.uploads import UploadInfo
from ._errors import add_error_handlers
from ._media_links import MediaLinks
from ._object_response import object_response
from ._signed_in import SignedIn
from ._upload_routes import upload_routes

__all__ = ["MediaLinks", "SignedIn", "UploadInfo", "add_error_handlers", "object_response", "upload_routes"]

for _name in __all__:
    globals()[_name].__module__ = __name__

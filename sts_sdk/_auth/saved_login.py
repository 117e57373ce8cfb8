"""The files in which `sts-sdk login` keeps a refresh token for each profile, and the token source that spends it."""

import contextlib
import dataclasses
import json
import os
import string
from collections.abc import AsyncIterator
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .._base.extras import needs_extra
from .._base.files import when_free
from .._base.threads import off_loop
from ..errors import ExchangeMisconfigured, ExchangeUnavailable, TokenRejected
from .context import Context
from .oidc.grants import RefreshToken

VERSION = 1
FOLDER_VARIABLE = "STS_SDK_LOGIN_DIR"
_LOCK_SECONDS = 120
_PLAIN = string.ascii_lowercase + string.digits + "-_"
_MAX_NAME = 100


@dataclasses.dataclass(frozen=True)
class SavedLogin:
    """A sign-in at a provider, and the store that it was made for."""

    issuer: str
    client_id: str
    scope: str
    subject: str | None
    refresh_token: str = dataclasses.field(repr=False)
    endpoints: list[str]
    sts_endpoint: str | None
    region: str | None
    ca_bundle: str | None
    role_arn: str | None
    session_name: str | None
    duration: int | None = None
    policy: str | None = None


def _folder() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME", "")
    usual = Path(home if os.path.isabs(home) else os.path.expanduser("~/.config"), "sts-sdk")
    return Path(os.environ.get(FOLDER_VARIABLE) or usual).absolute()


def path(profile: str = "default") -> Path:
    """Where a profile's login is kept. Capitals are escaped too, since some file systems ignore case."""
    name = "".join(chr(byte) if chr(byte) in _PLAIN else f"%{byte:02X}" for byte in os.fsencode(profile))
    if len(name) > _MAX_NAME:
        name = f"{name[:_MAX_NAME]}~{sha256(name.encode()).hexdigest()[:32]}"
    return _folder() / ("login.json" if profile == "default" else f"login-{name}.json")


def names() -> list[str]:
    """The profiles that have a login, for a message."""
    return [unquote(file.stem.partition("-")[2]) or "default" for file in _folder().glob("login*.json")]


def read(file: Path, *, ignore_damage: bool = False) -> SavedLogin | None:
    """The saved login, if there is one. It needs no lock, as the file is only ever replaced whole."""
    if not os.path.isfile(file):
        return None
    try:
        fields = json.loads(when_free(file.read_bytes))
        if (version := fields["version"]) > VERSION:
            raise ExchangeMisconfigured(
                f"{file} is of version {version}, from a newer sts-sdk: upgrade this one, or delete the file"
            )
        values = {field.name: fields[field.name] for field in dataclasses.fields(SavedLogin)}
        if not all(_fits(values[field.name], field.type) for field in dataclasses.fields(SavedLogin)):
            raise ValueError
        return SavedLogin(**values)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ExchangeMisconfigured(f"cannot read the saved login {file}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        if ignore_damage:  # the file holds no login, so nothing is lost by replacing it
            return None
        raise ExchangeMisconfigured(
            f"{file} is damaged: run `sts-sdk login` with --issuer and --client-id, or `sts-sdk logout`"
        ) from None


def _fits(value: object, kind: object) -> bool:
    if kind == list[str]:
        return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
    return isinstance(value, kind)  # type: ignore[arg-type]


def write(file: Path, login: SavedLogin) -> None:
    """Replace the file atomically. Hold the lock."""
    import tempfile  # slow to import

    try:
        descriptor, temporary = tempfile.mkstemp(dir=file.parent, prefix=".login-")  # its mode is 0600
        try:
            with open(descriptor, "w") as stream:
                json.dump({"version": VERSION, **dataclasses.asdict(login)}, stream, indent=2)
                stream.flush()
                os.fsync(descriptor)
            when_free(os.replace, temporary, file)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise ExchangeUnavailable(f"cannot save the login in {file}: {error.strerror}") from None


@contextlib.asynccontextmanager
async def locked(file: Path) -> AsyncIterator[None]:
    """Keep other commands from the file. This polls, so that the wait can be cancelled."""
    with needs_extra("cli"):
        from filelock import AsyncFileLock, Timeout  # slow to import, and most commands have no login

    await off_loop(_make_folder, file)
    lock = AsyncFileLock(file.with_suffix(".lock"), _LOCK_SECONDS, mode=0o600, run_in_executor=False)
    try:
        async with lock:
            yield
    except Timeout:
        raise ExchangeUnavailable(f"another sts-sdk has held {lock.lock_file} for {_LOCK_SECONDS} s") from None


def _make_folder(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.chmod(0o700)


class SavedToken(RefreshToken):
    """Reads, spends and replaces the saved refresh token under one lock, since a rotated one works only once."""

    def __init__(self, login: SavedLogin, file: Path):
        super().__init__(login.issuer, login.client_id, login.refresh_token, on_rotate=self._store)
        self._login, self._file = login, file

    def __reduce__(self) -> Any:
        return SavedToken, (dataclasses.replace(self._login, refresh_token="-"), self._file)  # a copy reads the file

    def _store(self, refresh_token: str) -> None:
        write(self._file, login := dataclasses.replace(self._login, refresh_token=refresh_token))
        self._login = login

    async def _fetch(self, context: Context) -> str:
        await self._provider.discover(context)
        async with locked(self._file):
            ours, saved = self._login, await off_loop(read, self._file)
            if saved is None or _user(saved) != _user(ours):
                raise TokenRejected("the saved login was removed, or replaced by another user's, while this ran")
            self._login = saved
            if saved.refresh_token != ours.refresh_token:  # or else keep one that we have yet to save
                self._refresh_token, self._is_unsaved = saved.refresh_token, False
            try:
                return await super()._fetch(context)
            except TokenRejected as error:
                message = f"the saved login at {saved.issuer} has ended ({error.code}): run `sts-sdk login` again"
                raise TokenRejected(message, status=error.status, code=error.code) from None


def _user(login: SavedLogin) -> tuple[str | None, ...]:
    return login.issuer, login.client_id, login.subject

"""`Sandbox`: a local object store with STS and an OIDC issuer, for tests."""

import asyncio
import atexit
import os
import secrets
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from sts_sdk import blocking
from sts_sdk._api import Client, ClientArguments, Credentials, Error, InvalidArgument, PolicyLike, WebIdentity
from sts_sdk._http.network import without_proxy

from ._cluster import ceph, minio, reset, seaweedfs
from ._cluster.nodes import Cluster, PortInUse
from ._cluster.store import Contents, Store, policy_document
from ._host.net import HOST
from ._issuer.jwts import checked_claims
from ._issuer.server import Issuer

STORES: dict[str, type[Store]] = {"minio": minio.Minio, "seaweedfs": seaweedfs.SeaweedFs, "ceph": ceph.Ceph}


class Sandbox:
    """A real store and an OIDC issuer that it trusts, on loopback. Use it with `with` or `async with`.

    While it is not running, whatever needs its servers raises `Error`.

    Args:
        store: "minio", "seaweedfs" or "ceph". Ceph keeps its objects in memory.
        nodes: 1, or 4 for a MinIO cluster.
        tls: Serve https, under a throw-away CA. MinIO only.
        role_policy: What the role allows. By default, all of S3.
        binary: The server's program; for Ceph, radosgw. See `install` for the default.
        server_env: More variables for the server's environment.

    Raises:
        InvalidArgument: An argument is invalid, or the store does not offer it.
        Error: The system is not POSIX.
    """

    def __init__(
        self,
        store: str = "minio",
        nodes: int = 1,
        tls: bool = False,
        *,
        role_policy: PolicyLike | None = None,
        binary: str | os.PathLike[str] | None = None,
        server_env: Mapping[str, str] | None = None,
    ) -> None:
        _check_options(store, nodes, tls)
        self._store = STORES[store](nodes, tls, role_policy, dict(server_env or {}))
        self._binary = None if binary is None else os.fspath(binary)
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._stack = ExitStack()
        self._started: Cluster | None = None
        self._last_logs = ""
        self._first_conditions: reset.Conditions = {}
        self._first_contents: Contents = {}

    def __repr__(self) -> str:
        return f"<Sandbox {self.store}, {self.endpoint if self._started else 'not running'}>"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.start)
        except asyncio.CancelledError:  # The thread keeps running, and would leave a sandbox open.
            await asyncio.to_thread(self.close)
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.close)

    def install(self) -> Path:
        """Return the path of the server's program. Download it if needed, and do not start it.

        It is `binary`, else what STS_SDK_MINIO or STS_SDK_WEED names, else the one on PATH, else a copy in the user's
        cache. That is fetched once, from conda-forge, or for Ceph from Debian's packages.

        Raises:
            InvalidArgument: `binary` or the variable names no program.
            Error: The download failed, or STS_SDK_NO_DOWNLOAD forbids it.
        """
        return self._store.program(self._binary)

    def start(self) -> Self:
        """Return this sandbox, started if needed, once every node can exchange a token and write to all drives.

        Raises:
            InvalidArgument: The store refuses `role_policy`, or `binary` names no program.
            Error: The server cannot be installed or does not start, or the sandbox is closed.
        """
        with self._lock:
            if self._closed.is_set():
                raise Error("This sandbox is closed and cannot start again. Make a new Sandbox.")
            if self._started is None:
                self._owner = os.getpid()
                program = self.install()
                for _ in range(2):
                    with suppress(PortInUse):
                        return self._launch(program)
                self._launch(program)
        return self

    def _launch(self, program: Path) -> Self:
        with ExitStack() as stack:
            cluster = Cluster(stack, self._store, program, self._closed)
            try:
                cluster.start()
                self._first_conditions = reset.conditions(cluster)
                self._first_contents = cluster.contents()
            finally:
                self._last_logs = cluster.logs()
            self._stack, self._started = stack.pop_all(), cluster
        atexit.register(self.close)
        return self

    def close(self) -> None:
        """Stop the servers and remove their files. Does nothing the second time, or in a forked child."""
        if os.getpid() != self._owner:
            return
        self._closed.set()  # Before taking the lock, so that a start on another thread gives up.
        with self._lock, self._stack:
            atexit.unregister(self.close)
            self._last_logs, self._started = self.logs(), None

    def reset(self) -> None:
        """Remove the buckets, users and policies that were made since the start.

        A bucket goes with its versions, open uploads and locked objects. First, outages end, and the nodes and the
        issuer's settings are restored. Addresses stay the same. It is not atomic, and it is safe to call again.

        Raises:
            Error: The store refused to remove something. The rest is removed.
        """
        reset.restore(self._cluster, self._first_conditions)
        reset.remove_all_but(self._cluster, self._first_contents)

    def logs(self) -> str:
        """Return each node's output, with secrets redacted. It is still there after `close` or a failed start."""
        return self._started.logs() if self._started else self._last_logs

    @property
    def store(self) -> str:
        """Which store this is: "minio", "seaweedfs" or "ceph"."""
        return self._store.name

    @property
    def endpoint(self) -> str:
        """The URL of the first node, for both S3 and STS."""
        return self.endpoints[0]

    @property
    def endpoints(self) -> list[str]:
        """The URL of each node."""
        return [self._store.url(node.front.port if node.front else node.launch.port) for node in self._cluster.nodes]

    @property
    def sts_endpoint(self) -> str:
        """The URL of a proxy to a live node. `stop_sts` stops it while the store stays up."""
        return self._store.url(self._cluster.sts.port)

    def stop_sts(self) -> None:
        """Make `sts_endpoint` refuse connections, and close its open ones."""
        self._cluster.sts.stop()

    def start_sts(self) -> None:
        """Bring `sts_endpoint` back, on the same port."""
        self._cluster.sts.start()

    def stop_issuer(self) -> None:
        """Make the issuer refuse connections. MinIO and SeaweedFS keep using the keys that they have cached."""
        self._cluster.issuer.stop()

    def start_issuer(self) -> None:
        """Bring the issuer back, on the same port. A MinIO node that booted without it needs a restart."""
        self._cluster.issuer.start()

    def kill_node(self, index: int) -> None:
        """Kill the node at `index` in `endpoints`, to simulate a crash.

        Raises:
            InvalidArgument: There is no such node.
        """
        self._cluster.kill(index)

    def pause_node(self, index: int) -> None:
        """Freeze the node at `index` in `endpoints`: it accepts connections and never answers.

        Raises:
            InvalidArgument: There is no such node, or it was killed.
        """
        self._cluster.set_paused(index, True)

    def resume_node(self, index: int) -> None:
        """Resume the paused node at `index` in `endpoints`.

        Raises:
            InvalidArgument: There is no such node, or it was killed.
        """
        self._cluster.set_paused(index, False)

    def restart_node(self, index: int) -> None:
        """Restart the node at `index` in `endpoints` with the same port and data, and wait until it has rejoined.

        While another node is paused or no majority is up, it returns as soon as the node answers.

        Raises:
            InvalidArgument: There is no such node.
            Error: It did not come back in 90 s.
        """
        self._cluster.restart(index)

    @property
    def role_arn(self) -> str:
        """The role that `token` can assume."""
        return self._store.role_arn

    @property
    def custom_role_arn(self) -> str:
        """The role that `custom_token` can assume. It has the same policy. MinIO only."""
        return self._minio("custom_role_arn").custom_role_arn

    @property
    def kms_key_id(self) -> str:
        """The key for server-side encryption. MinIO only."""
        return self._minio("kms_key_id").kms_key_id

    @property
    def root_credentials(self) -> Credentials:
        """The keys of the store's root user."""
        return self._store.root

    @property
    def issuer(self) -> Issuer:
        """The identity provider that the store trusts."""
        return self._cluster.issuer

    @property
    def ca_file(self) -> Path | None:
        """The CA certificate that signed those of the store and the issuer, or None without `tls`."""
        authority = self._cluster.authority
        return authority.ca_file if authority else None

    def ssl_context(self, client_name: str | None = None) -> ssl.SSLContext | None:
        """Return a new context that trusts the sandbox, or `None` without `tls`.

        Args:
            client_name: Also hold a client certificate, for which MinIO grants the policy of this name.

        Raises:
            InvalidArgument: `client_name` is given without `tls`, or is not 1 to 64 bytes long.
        """
        authority = self._cluster.authority
        if authority is None and client_name is not None:
            raise InvalidArgument("A client certificate needs TLS. Use Sandbox(tls=True).")
        return authority.client_context(client_name) if authority else None

    def token(
        self, subject: str, ttl: float | timedelta = 3600, *, claims: Mapping[str, Any] | None = None, **more: Any
    ) -> str:
        """Return a signed JWT for `role_arn`. On MinIO, one with `policy="readwrite"` also works with no role.

        Args:
            subject: The user, as the token's `sub`.
            ttl: How long the token lasts, in seconds or as a `timedelta`. If negative, it has expired.
            claims: More claims. They override the defaults, and `None` leaves one out.
            **more: Claims as keywords. They win over `claims`.

        Raises:
            InvalidArgument: `ttl` is not a length of time, or `claims` is not a dict.
        """
        return self.issuer.token(subject, ttl, claims=claims, **more)

    def forged_token(self, subject: str, *, claims: Mapping[str, Any] | None = None) -> str:
        """Return a JWT with the issuer's `kid` but another key's signature, which the store must reject.

        Args:
            subject: The user, as the token's `sub`.
            claims: More claims. They override the defaults, and `None` leaves one out.

        Raises:
            InvalidArgument: `claims` is not a dict.
        """
        return self.issuer.forged_token(subject, claims=claims)

    def custom_token(self, subject: str, *, claims: Mapping[str, Any] | None = None) -> str:
        """Return an opaque token for AssumeRoleWithCustomToken. The newest 10,000 work. MinIO only.

        Args:
            subject: The user.
            claims: The claims that the issuer reports to MinIO for this token.

        Raises:
            InvalidArgument: The store is not MinIO, or `claims` is not a dict.
        """
        self._minio("custom_token")
        return self.issuer.custom_token(subject, claims=claims)

    def _token_source(self, subject: str, claims: Mapping[str, Any] | None) -> Callable[[], str]:
        return partial(self.token, subject, claims=checked_claims(claims))

    def client(
        self, subject: str = "tester", *, claims: Mapping[str, Any] | None = None, **options: Unpack[ClientArguments]
    ) -> Client:
        """Return a new async client, which you close. It signs in as `subject`, with a new token for each exchange.

        Args:
            subject: The user, as the token's `sub`.
            claims: More claims. They override the defaults, and `None` leaves one out.
            **options: `ClientArguments`: any of `Client`'s arguments, by name. They win over the sandbox's.

        Raises:
            InvalidArgument: `claims` or an option is invalid.
        """
        defaults: ClientArguments = {
            "endpoint": self.endpoints,
            "identity": WebIdentity(self._token_source(subject, claims), role_arn=self.role_arn),
            "sts_endpoint": self.sts_endpoint,
            "region": self._store.region,
            "ssl_context": self.ssl_context(),
            "trust_env": False,
        }
        return Client(**defaults | options)

    def blocking_client(
        self, subject: str = "tester", *, claims: Mapping[str, Any] | None = None, **options: Unpack[ClientArguments]
    ) -> blocking.Client:
        """Return a new blocking client, which you close. It signs in as `subject`, with a new token each time.

        Args:
            subject: The user, as the token's `sub`.
            claims: More claims. They override the defaults, and `None` leaves one out.
            **options: `ClientArguments`: any of `Client`'s arguments, by name. They win over the sandbox's.

        Raises:
            InvalidArgument: `claims` or an option is invalid.
        """
        return blocking.Client._around(self.client(subject, claims=claims, **options))

    def environ(
        self, subject: str, *, ttl: float | timedelta = 3600, claims: Mapping[str, Any] | None = None
    ) -> dict[str, str]:
        """Return the AWS_* variables that sign any AWS SDK in to the sandbox as `subject`. It sets none of them.

        They hide your own profiles, whose role would come before the sandbox's token. obstore, polars and deltalake
        refuse a plain-HTTP STS, so they get keys, which are not renewed, under names like `AWS_access_key_id`.

        Args:
            subject: The user, as the token's `sub`.
            ttl: How long the token lasts, in seconds or as a `timedelta`. If negative, it has expired.
            claims: More claims. They override the defaults, and `None` leaves one out.

        Raises:
            InvalidArgument: `ttl` is not a length of time, or `claims` is not a dict.
        """
        token_file = self._cluster.folder / f"token-{secrets.token_hex(8)}"
        token_file.write_text(token := self.token(subject, ttl, claims=claims))
        # boto3 would presign with SigV2 in us-east-1, which MinIO refuses for temporary credentials.
        if not (config := self._cluster.folder / "aws-config").exists():
            config.write_text("[default]\ns3 =\n  signature_version = s3v4\n")
        return {
            **without_proxy(HOST),
            **{name: "default" for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE") if name in os.environ},
            "AWS_CONFIG_FILE": str(config),
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_STS": self.sts_endpoint,
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file),
            "AWS_ROLE_ARN": self.role_arn,
            "AWS_ROLE_SESSION_NAME": "sts-sandbox",
            "AWS_REGION": self._store.region,
            "AWS_DEFAULT_REGION": self._store.region,
            "AWS_EC2_METADATA_DISABLED": "true",
            **({"AWS_CA_BUNDLE": str(self.ca_file)} if self.ca_file else {}),
            **self._object_store_variables(token),
        }

    def _object_store_variables(self, token: str) -> dict[str, str]:
        """obstore, polars and deltalake refuse a plain-HTTP STS. They get keys, under names that only they read."""
        if self.ca_file:
            return {}
        keys: dict[str, str] = {}
        if self._cluster.can_answer:
            identity = WebIdentity(token, role_arn=self.role_arn)
            with suppress(Error), self._cluster.live_node().client.s3(identity) as client:  # the token may be bad
                keys = client.credentials().to_env()
        return {"AWS_ALLOW_HTTP": "true"} | {f"AWS_{name[4:].lower()}": value for name, value in keys.items()}

    def add_policy(self, name: str, document: PolicyLike) -> None:
        """Create or replace a policy that users, `policy` claims and certificates can name. MinIO only.

        Args:
            name: The policy's name.
            document: A `Policy`, a dict or JSON text.

        Raises:
            InvalidArgument: The store is not MinIO, or it refuses the policy.
            Error: The store does not answer.
        """
        store = self._minio("add_policy")
        store.add_policy(self._cluster.live_node().client, name, policy_document(document, "document"))

    def add_user(self, name: str, policy: str) -> Credentials:
        """Create or replace a user with long-term keys. MinIO only.

        Args:
            name: The user's name, which is also the access key.
            policy: A policy's name, such as "readwrite".

        Returns:
            The user's keys.

        Raises:
            InvalidArgument: The store is not MinIO, it has no such policy, or it refuses the name.
            Error: The store does not answer.
        """
        store = self._minio("add_user")
        if not isinstance(policy, str):
            raise InvalidArgument("policy must be a policy's name. To name a policy document, call add_policy first.")
        return store.add_user(self._cluster.live_node().client, name, policy)

    @property
    def _cluster(self) -> Cluster:
        if self._started is None:
            raise Error("The sandbox is not running. Use it inside `with Sandbox() as sandbox:`.")
        return self._started

    def _minio(self, feature: str) -> minio.Minio:
        if not isinstance(self._store, minio.Minio):
            raise InvalidArgument(f"{feature} is not available on {self.store}. Use Sandbox(store='minio').")
        return self._store


def _check_options(store: str, nodes: int, tls: bool) -> None:
    if os.name != "posix":
        raise Error("The sandbox needs POSIX process groups and signals. On Windows, run it under WSL.")
    if store not in STORES:
        raise InvalidArgument(f"store must be 'minio', 'seaweedfs' or 'ceph', not {store!r}.")
    if type(nodes) is not int or nodes not in (1, 4):
        raise InvalidArgument(f"nodes must be 1 or 4, not {nodes!r}.")
    if store != "minio" and (nodes != 1 or tls):
        raise InvalidArgument(f"{'tls=True' if tls else 'nodes=4'} needs store='minio', not {store!r}.")

"""Starts, checks, pauses and kills the nodes of one store."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sts_sdk._base.steady import monotonic
from sts_sdk.errors import Error, InvalidArgument

from .._faults.proxy import FaultProxy
from .._host.net import Listener, Port, relay
from .._host.tls import Authority
from .._host.workspace import Workspace, kill
from .._issuer.server import Issuer
from .store import Contents, Launch, NodeClient, Step, Store

_START_TIMEOUT = 90
_STOP_TIMEOUT = 10


class PortInUse(Error):
    """Another process took a port before the server could listen on it."""


@dataclass
class NodeProcess:
    """One server. `process` is None until it starts and once it is killed. `front` is its fault proxy's port."""

    launch: Launch
    client: NodeClient
    log: Path
    process: subprocess.Popen[bytes] | None = None
    paused: bool = False
    ready: bool = False
    saw_issuer: bool = True
    front: Listener | None = None

    @property
    def live(self) -> bool:
        return self.process is not None and self.process.poll() is None and not self.paused


class Cluster:
    """The nodes, issuer and STS proxy of a running sandbox. Closing `stack` releases them all."""

    def __init__(self, stack: ExitStack, store: Store, program: Path, closed: threading.Event) -> None:
        self.store, self._program, self._closed = store, program, closed
        self._fronts = ExitStack()
        self.proxy: FaultProxy | None = None
        self._probing = threading.Lock()  # Test writes share one key, and restarts may run concurrently.
        self._workspace = stack.enter_context(closing(Workspace()))
        self.folder = self._workspace.folder
        self.authority = Authority(self.folder / "certs") if store.tls else None
        issuer = Issuer(ssl_context=self.authority.server_context() if self.authority else None)
        issuer._signer.has_store = True
        self.issuer = stack.enter_context(issuer)  # First: MinIO looks for its issuer only while it boots.

        count = store.nodes * store.ports_per_node
        ports = [stack.enter_context(closing(Port())).number for _ in range(count)]
        self.nodes: list[NodeProcess] = []
        self._companions: list[tuple[Path, subprocess.Popen[bytes]]] = []
        for index, launch in enumerate(store.prepare(program, self.folder, ports, issuer.url)):
            client = NodeClient(launch.port, store, self.authority.client_context() if self.authority else None)
            stack.callback(client.http.clear)
            for path in launch.outside_files:
                self._workspace.remove_on_close(path)
            self.nodes.append(NodeProcess(launch, client, self.folder / f"node{index}.log"))
        self.sts = Listener(self._serve_sts)
        stack.callback(self.sts.close)
        stack.callback(self._fronts.close)

    def _serve_sts(self, connection: socket.socket) -> None:
        (self.proxy.serve if self.proxy else relay)(connection, self.live_node().launch.port)

    def intercept(self) -> FaultProxy:
        """From now on, give out addresses that lead through the fault proxy."""
        if self.proxy is None:
            self.proxy = FaultProxy(self.store.expired, self.store.headers, self.authority)
            for node in self.nodes:
                front = Listener(partial(self.proxy.serve, port=node.launch.port))
                node.front = self._fronts.enter_context(closing(front))
                if node.process:
                    front.start()
        return self.proxy

    @property
    def can_answer(self) -> bool:
        """Whether requests get an answer. Without a majority no node is healthy, and a paused one stalls the others."""
        majority = 2 * sum(node.live for node in self.nodes) > len(self.nodes)
        return majority and not any(node.paused for node in self.nodes)

    def contents(self) -> Contents:
        return self.store.contents(self.live_node().client)

    def start(self) -> None:
        """Run every node, and return once each can exchange a token and write to all drives."""
        for node in self.nodes:
            for step in node.launch.steps:
                self._run_step(node, step)
            self._spawn(node)
        self.issuer.token("sandbox-probe")  # Makes the signing key while the servers boot.
        self._wait(self.nodes, self._check_start)
        self.sts.start()

    def live_node(self) -> NodeProcess:
        """A ready, running node. If there is none, the first node, so that calls fail with its connection error."""
        return next((node for node in self.nodes if node.ready and node.live), self.nodes[0])

    def kill(self, index: int) -> None:
        node = self._node(index)
        node.ready = node.paused = False
        if node.front:
            node.front.stop()
        if node.process:
            kill(node.process)
            node.process = None

    def set_paused(self, index: int, paused: bool) -> None:
        """Send SIGSTOP and wait for it to take effect, or send SIGCONT."""
        node = self._node(index)
        if node.process is None:
            raise InvalidArgument(f"Node {index} was killed. Bring it back with restart_node({index}).")
        node.process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
        if paused and not node.paused:
            _wait_until_stopped(node.process.pid)
        node.paused = paused

    def restart(self, index: int) -> None:
        """Restart a node with the same port and data, and wait until it is as healthy as the other nodes allow."""
        node = self._node(index)
        self.kill(index)
        node.saw_issuer = self.issuer.running
        self._spawn(node)
        if node.front:
            node.front.start()
        self._wait([node], lambda: self._check_restart(node))

    def logs(self, last: int | None = None) -> str:
        """The servers' logs, or the `last` lines of each, with their secrets redacted."""
        parts = []
        for index, node in enumerate(self.nodes):
            text = node.log.read_text(errors="replace") if node.log.exists() else ""
            for name, value in {**node.launch.env, **self.store.server_env}.items():
                if value and any(word in name for word in ("PASSWORD", "SECRET", "TOKEN")):
                    text = text.replace(value, "***")
            lines = text.replace(self.store.root.secret_key, "***").splitlines()
            parts += [f"--- node {index} ---", *(lines[-last:] if last else lines)]
        return "\n".join(parts)

    def _node(self, index: int) -> NodeProcess:
        if not isinstance(index, int) or not 0 <= index < len(self.nodes):
            raise InvalidArgument(f"There is no node {index!r}: they count from 0 to {len(self.nodes) - 1}.")
        return self.nodes[index]

    def _spawn(self, node: NodeProcess) -> None:
        node.process = self._run(node, [self._program, *node.launch.arguments])

    def _run(self, node: NodeProcess, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        return self._workspace.spawn(command, {**node.launch.env, **self.store.server_env}, node.log)

    def _run_step(self, node: NodeProcess, step: Step) -> None:
        process = self._run(node, [step.program, *step.arguments])
        if step.ready_line:
            self._companions.append((step.program, process))

        def check_done() -> None:
            if not (step.ready_line in self.logs() if step.ready_line else process.poll() is not None):
                raise Error(f"It is waiting for {step.program.name}")

        self._wait([], check_done)
        if process.returncode:
            raise self._exited(step.program, process.returncode)

    def _check_start(self) -> None:
        for node in self.nodes:
            node.client.send("GET", node.client.url + self.store.health_path)
        self.store.provision(self.nodes[0].client, self.issuer)
        self._check_exchange_and_write(self.nodes)

    def _check_restart(self, node: NodeProcess) -> None:
        if not self.can_answer:
            node.client.send("GET", node.client.url + self.store.live_path)
        else:
            node.client.send("GET", node.client.url + self.store.health_path)
            self._check_exchange_and_write([node])

    def _check_exchange_and_write(self, new_nodes: list[NodeProcess]) -> None:
        # The health check passes before OpenID is set up, so try a token exchange.
        if self.issuer.running:
            for node in new_nodes:
                node.client.check_exchange(self.store.role_arn, self.issuer.token("sandbox-probe"))
        # It also passes with three drives of four. A node can take 15 s to find the last drive, and until then
        # losing any other drive would make its writes fail.
        with self._probing:
            live = [node for node in self.nodes if node.live]
            for node in live:
                node.client.check_writing(each.launch.drive for each in live if each.launch.drive)

    def _wait(self, nodes: list[NodeProcess], check: Callable[[], None]) -> None:
        began, name = monotonic(), self._program.name
        # Ever more rarely, because the checks take CPU from the servers that they wait for.
        while not self._closed.wait(min(0.01 + (monotonic() - began) / 20, 0.5)):
            for program, process in (*self._companions, *((self._program, node.process) for node in nodes)):
                if process and (code := process.poll()) is not None:
                    raise self._exited(program, code)
            try:
                check()
            except InvalidArgument as error:
                raise InvalidArgument(f"The store refused role_policy. {error}") from None
            except Error as error:
                if monotonic() > began + _START_TIMEOUT:
                    what = f"{name} was not ready after {_START_TIMEOUT} s. {error}"
                    raise Error(self._failure(what)) from None
            else:
                for node in nodes:
                    node.ready = True
                return
        raise Error("The sandbox was closed while it was starting.")

    def _exited(self, program: Path, code: int) -> Error:
        kind = PortInUse if "address already in use" in self.logs().lower() else Error
        return kind(self._failure(f"{program.name} exited with code {code} while starting"))

    def _failure(self, what: str) -> str:
        return f"{what}. Check {self._program} and any server_env against its last output:\n{self.logs(20)}"


def _wait_until_stopped(pid: int) -> None:
    """On a busy machine, a server's threads can answer a request between the signal and their stop."""
    deadline = monotonic() + _STOP_TIMEOUT
    with suppress(ChildProcessError):  # It has exited.
        while not os.waitpid(pid, os.WUNTRACED | os.WNOHANG)[0] and monotonic() < deadline:
            time.sleep(0.002)

"""Reads what a test may change in a running sandbox, and puts it back."""

import json
from collections.abc import Mapping
from typing import Any

from sts_sdk.errors import Error

from .nodes import Cluster, NodeProcess
from .store import Contents

Conditions = dict[str, Any]
"""Outages, the state of each node, and the issuer's settings."""

_ISSUER_SETTINGS = ("token_ttl", "client_id", "client_secret")


def conditions(cluster: Cluster) -> Conditions:
    """The present conditions. It sends no request."""
    return {
        "sts": cluster.sts.running,
        "issuer": cluster.issuer.running,
        "keys": cluster.issuer._signer.keys,
        **{name: getattr(cluster.issuer, name) for name in _ISSUER_SETTINGS},
        **{f"node {index}": _node_state(node) for index, node in enumerate(cluster.nodes)},
    }


def _node_state(node: NodeProcess) -> str:
    if node.process is None or node.process.poll() is not None:
        return "killed"
    return "paused" if node.paused else "up" if node.saw_issuer else "up without the issuer"


def restore(cluster: Cluster, wanted: Conditions) -> None:
    """Bring about `wanted`."""
    if conditions(cluster) == wanted:
        return
    issuer = cluster.issuer
    issuer._signer.keys = wanted["keys"]
    for name in _ISSUER_SETTINGS:
        setattr(issuer, name, wanted[name])
    issuer.start()  # for the nodes that boot below
    nodes = [(index, node, wanted[f"node {index}"]) for index, node in enumerate(cluster.nodes)]
    for index, node, state in nodes:
        if state == "killed":
            cluster.kill(index)
        elif _node_state(node) == "paused":
            cluster.set_paused(index, False)
    for index, node, state in nodes:
        if state != "killed" and (_node_state(node) == "killed" or (state == "up" and not node.saw_issuer)):
            cluster.restart(index)
    for index, _, state in nodes:
        if state == "paused":
            cluster.set_paused(index, True)
    if not wanted["issuer"]:
        issuer.stop()
    (cluster.sts.start if wanted["sts"] else cluster.sts.stop)()


def changes(before: Contents, after: Contents) -> Contents:
    """The items of `after` that are new or different."""
    unequal = {item: now for item, now in after.items() if item not in before or now != before[item]}  # quick
    return {item: now for item, now in unequal.items() if _unordered(now) != _unordered(before.get(item, ...))}


def remove_all_but(cluster: Cluster, kept: Contents) -> Contents:
    """Remove what is not in `kept`, and give its policies their documents back. Returns what is left."""
    client, found, failures = cluster.live_node().client, cluster.contents(), []
    # Users sort before policies, which cannot be removed while a user has them.
    for kind, name in sorted(changes(kept, found), reverse=True):
        try:
            cluster.store.restore(client, kind, name, kept)
        except Error as error:
            failures.append(str(error))
    if failures:
        raise Error(f"The sandbox could not be fully reset. {' '.join(failures)}")
    return {item: value for item, value in kept.items() if item in found}


def _unordered(value: Any) -> Any:
    """MinIO lists a policy's actions and resources in a random order."""
    if isinstance(value, Mapping):
        return {name: _unordered(item) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(json.dumps(_unordered(item), sort_keys=True) for item in value)
    return value

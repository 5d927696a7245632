"""Limits on what a spec can multiply, so that one manifest cannot exhaust the operator that all namespaces share.

Each lies where Kubernetes, Linux or the operator's memory would give out anyway. None is a rule of the CRD, which would
make a stored resource impossible to edit.
"""

import json
import re
from collections.abc import Sequence
from typing import NoReturn

import orjson

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Revision
from tandem.api.spec import NetworkPolicy, Spec

OBJECT_BYTES = 1_570_000
"""etcd takes 1.5 MiB, and the API server adds some metadata."""
DEPTH = 32
MERGE_STEPS = 2_000_000
ARGUMENT_BYTES = 128 * 1024
"""What Linux allows for one argument, with its closing NUL."""
FLAG_KEYS = 20_000
FLAG_KEY_BYTES = 4 * 2**20
NODES_PER_REPLICA = 5_000
PODS_PER_POOL = 150_000
"""Like NODES_PER_REPLICA, the most that Kubernetes supports in a whole cluster."""
STATEFUL_SET_BYTES = 128 * 2**20
"""For all of a pool's StatefulSets, each of which holds the pod template."""
NODE_MATCHES = 5_000_000
"""A pod's scheduling rules times the cluster's nodes: each pass of a rollout tries every one on every node."""

_FLAG = re.compile(r"\0(--?[A-Za-z][^=\0]*)=?")


def refuse(path: str, message: str) -> NoReturn:
    raise Refusal([Problem(path, message)])


def size(value: object) -> int:
    return len(orjson.dumps(value))


def check_free_form(value: Json | list[Json], path: str) -> None:
    """A field without a schema. Call this before anything walks it."""
    level: list[Json | list[Json]] = [value]
    for _ in range(DEPTH):
        inside = (inner for outer in level for inner in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [inner for inner in inside if isinstance(inner, dict | list)]):
            break
    else:
        refuse(path, f"is nested more than {DEPTH} levels deep, which is the limit; check its indentation")
    try:
        found = size(value)
    except orjson.JSONEncodeError as error:
        refuse(path, f"holds a value that Kubernetes cannot store ({error}); correct it")
    if found > OBJECT_BYTES:
        refuse(path, f"takes {found:,} bytes, and the limit is {OBJECT_BYTES:,}; move large values to a ConfigMap")


def check_peers(policy: NetworkPolicy) -> None:
    check_free_form(policy.peers, "spec.networkPolicy.from")


def _worker_templates(spec: Spec) -> dict[str, Json]:
    holders = {"workers": spec.workers, **spec.pools, "model.cache": spec.model.cache}
    return {f"spec.{name}.podTemplate": holder.pod_template for name, holder in holders.items() if holder}


def _worker_arguments(spec: Spec) -> dict[str, list[str]]:
    pools = {f"spec.{role}.extraArgs": pool.extra_args for role, pool in spec.pools.items()}
    return {"spec.engine.extraArgs": spec.engine.extra_args, **pools}


def check_spec(spec: Spec) -> None:
    """What can be told before any work is spent on a revision."""
    if spec.network_policy:
        check_peers(spec.network_policy)
    for path, template in _worker_templates(spec).items():
        check_free_form(template, path)
    for path, arguments in _worker_arguments(spec).items():
        _check_flag_keys(arguments, path)


def _check_flag_keys(arguments: Sequence[str], path: str) -> None:
    """Each key in a flag's JSON value is checked under its full dotted name, which repeats all the keys above it."""
    _, *parts = _FLAG.split("".join("\0" + word.replace("\0", " ") for word in arguments))
    count = length = 0
    for flag, text in zip(parts[::2], parts[1::2], strict=True):
        try:
            pending = [(len(flag), json.loads(text.replace("\0", " ")))]
        except (ValueError, RecursionError):
            continue
        while pending:
            name, value = pending.pop()
            count, length = count + 1, length + name
            if isinstance(value, dict):
                pending += [(name + 1 + len(key), inner) for key, inner in value.items()]
    if count > FLAG_KEYS or length > FLAG_KEY_BYTES:
        refuse(
            path,
            f"its JSON values have {count:,} keys, whose dotted names take {length:,} bytes, and the limits are "
            f"{FLAG_KEYS:,} and {FLAG_KEY_BYTES:,}; pass the engine a file instead",
        )


def check_nodes(role: str, nodes: int) -> None:
    if nodes > NODES_PER_REPLICA:
        message = f"one replica would span {nodes:,} nodes, and the limit is {NODES_PER_REPLICA:,}"
        refuse(f"spec.{role}.parallelism", f"{message}; lower the sizes, or check gpu.perNode")


def check_rank_table(role: str, table: str) -> None:
    if len(table) >= ARGUMENT_BYTES:
        message = f"the flags of a replica's ranks take {len(table):,} bytes, and the limit is {ARGUMENT_BYTES - 1:,}"
        refuse(f"spec.{role}.parallelism", f"{message}; use more replicas of fewer nodes")


def check_revision(spec: Spec, revision: Revision, cluster_nodes: int) -> None:
    """A revision is one object, and holds `workers.podTemplate` and `engine.extraArgs` once for each pool."""
    if (found := len(revision.model_dump_json(by_alias=True, exclude_none=True).encode())) > OBJECT_BYTES:
        written: dict[str, object] = {**_worker_templates(spec), **_worker_arguments(spec)}
        refuse(
            max(written, key=lambda path: size(written[path])),
            f"the pods of all pools together take {found:,} bytes, and the limit for a revision is {OBJECT_BYTES:,}; "
            "shorten this field, which is the largest",
        )
    for role, pool in spec.pools.items():
        check_replicas(spec, revision, role, pool.bounds[0])
        pod = revision.templates[role]["spec"]
        rules = orjson.dumps([pod.get("affinity", {}).get("nodeAffinity"), pod.get("tolerations")]).count(b"{")
        if rules * cluster_nodes > NODE_MATCHES:
            refuse(
                f"spec.{role if pool.pod_template else 'workers'}.podTemplate",
                f"the pod has {rules:,} node terms, expressions and tolerations, and with {cluster_nodes:,} nodes the "
                f"limit is {NODE_MATCHES // cluster_nodes:,}; label the nodes, and select them by that label",
            )


def check_replicas(spec: Spec, revision: Revision, role: str, replicas: int) -> None:
    """The operator itself makes a StatefulSet for each multi-node replica."""
    nodes = revision.resolved.pools[role].nodes
    if nodes == 1:
        return
    template = size(revision.templates[role])
    most = min(PODS_PER_POOL // nodes, STATEFUL_SET_BYTES // template)
    if replicas > most:
        pool = spec.pools.get(role)
        refuse(
            f"spec.{role}.{'autoscaling' if pool and pool.autoscaling else 'replicas'}",
            f"{replicas:,} replicas are too many: with {nodes:,} nodes and a pod template of {template:,} bytes each, "
            f"the limit is {most:,} ({PODS_PER_POOL:,} pods, or {STATEFUL_SET_BYTES >> 20} MiB of templates, in a "
            "pool); ask for fewer, or shorten podTemplate",
        )

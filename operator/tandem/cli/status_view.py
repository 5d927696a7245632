"""What `tandem status` shows of a resource and its children. No I/O."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.roles import ROLES
from tandem.api.status import PoolStatus, Status
from tandem.api.units import epoch
from tandem.cli import startup_view
from tandem.cli.terminal import plain, table
from tandem.controller.stored_status import readable_part
from tandem.plan.observed import Child, Pod, Workload

MAX_PODS = 8


def view(
    body: Json, children: Sequence[Child] | None, now: float | None, reading: Mapping[str, float | None] | None = None
) -> Group:
    """`children` is None where they may not be read. With no `now`, times are shown instead of ages."""
    status = readable_part(body.get("status") or {})[0]
    sections: list[RenderableType] = [table(("KEY", "VALUE"), _summary(body, status), show_header=False)]

    def section(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if listed := list(rows):
            sections.extend(("", table(headers, listed)))

    # A newer operator may report roles that this command does not know. They come last.
    pools = [(role, status.pools[role]) for role in dict.fromkeys([*ROLES, *status.pools]) if role in status.pools]
    section(
        ("POOL", "READY", "UPDATED", "GPUS/REPLICA", "LAYOUT", "SCALING"),
        (_pool(role, pool, body["spec"].get(role) or {}) for role, pool in pools),
    )
    section(("REVISION", "STATE", "READY REPLICAS"), _revisions(status, children or ()))
    section(
        ("ADAPTER", "STATE", "WORKERS", "COMMIT", "MESSAGE"),
        (
            (one.name, one.reason or one.state, one.workers, (one.commit or "-")[:12], one.message or "")
            for one in status.adapters or ()
        ),
    )
    section(("CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE"), condition_rows(status, now))
    section(
        ("LAST SCALED", "CHANGE", "REASON", "WHEN", "MESSAGE"),
        (
            (role, f"{scale.previous} -> {scale.to}", scale.reason, when(scale.time, now), scale.message)
            for role, pool in pools
            if (scale := pool.last_scale)
        ),
    )
    section(startup_view.HEADERS, startup_view.rows(pools, body["spec"], reading or {}))
    section(("POD NOT READY", "WHY"), _unready(children or (), now or time.time()))
    section(("WARNINGS",), ((plain(warning, "yellow"),) for warning in status.warnings))
    if children is None:
        sections.extend(("", plain("Pods and replicas by revision are not shown: you may not list them here.", "dim")))
    return Group(*sections)


def when(stamp: str, now: float | None) -> str:
    if now is None:
        return stamp
    age = max(0, int(now - epoch(stamp)))
    size, unit = next(((s, u) for s, u in ((86400, "d"), (3600, "h"), (60, "m")) if age >= 2 * s), (1, "s"))
    return f"{age // size}{unit} ago"


def state(body: Json, status: Status) -> Text:
    if "deletionTimestamp" in body["metadata"]:
        return plain("Being deleted", "yellow")
    if status.observed_generation < body["metadata"].get("generation", 0):
        return plain("The operator has not seen the latest spec yet; if this lasts, run `tandem doctor`", "yellow")
    stalled, ready = status.condition("Stalled"), status.condition("Ready")
    paused = ", paused" if body["spec"].get("paused") else ""
    if stalled and stalled.status == "True":
        return plain(f"Stalled ({stalled.reason}){paused}", "bold red")
    if ready and ready.status == "True":
        return plain(f"Ready{'' if ready.reason == 'Serving' else f' ({ready.reason})'}{paused}", "bold green")
    available = status.condition("Available")
    if ready and available and available.status == "True" and status.rollout and status.current_revision:
        return plain(f"Serving, rollout not complete ({ready.reason}){paused}", "bold yellow")
    return plain(f"Not ready{f' ({ready.reason})' if ready else ''}{paused}", "bold yellow")


def _summary(body: Json, status: Status) -> Iterator[tuple[str, object]]:
    spec, resolved = body["spec"], status.resolved
    commit = f" @ {resolved.model_commit[:12]}" if resolved and resolved.model_commit else ""
    image = f" ({resolved.engine_image})" if resolved and resolved.engine_image else ""
    yield "Name", f"{body['metadata']['namespace']}/{body['metadata']['name']}"
    yield "State", state(body, status)
    yield "Model", spec["model"]["name"] + commit
    yield "Engine", spec.get("engine", {}).get("name", "vllm") + image
    if status.url:
        yield "URL", status.url
    if resolved and resolved.transport:
        yield "KV transfer", ": ".join(filter(None, (resolved.transport, resolved.transport_reason)))
    if (found := status.fidelity) and found.revision == status.update_revision and found.result != "Failed":
        yield "Fidelity", found.message
    if link := status.link_test:
        yield "Link test", ": ".join(filter(None, (link.result, link.message)))
    if held := status.condition("RolledBack"):
        yield "Rollback", plain(held.message, "yellow")
    if status.sleep:
        yield "Sleep", status.sleep
    if status.rollout and (failure := status.rollout.failure):
        told = any(failure.message.rstrip(". ") in condition.message for condition in status.conditions)
        why = "" if told else f": {failure.message}"
        yield "Rollout", plain(f"{status.rollout.revision} failed ({failure.reason}){why}", "red")


def _pool(role: str, pool: PoolStatus, spec: Json) -> tuple[object, ...]:
    sizes = pool.parallelism.to_json() if pool.parallelism else {}
    layout = [f"{name} {size}" for name, size in sizes.items() if size > 1 or name == "tensor"]
    layout += [f"{pool.nodes_per_replica} nodes"] if pool.nodes_per_replica > 1 else []
    scaling = ["fixed"]
    if auto := spec.get("autoscaling"):
        scaling = [f"{auto.get('mode', 'Builtin')} {auto.get('minReplicas', 1)}-{auto['maxReplicas']}"]
    if pool.schedule:
        scaling.append(f"at least {pool.schedule.min_replicas} until {pool.schedule.end_time}")
    if pool.utilization_source:
        scaling.append(f"GPU use from {pool.utilization_source}")
    if pool.wanted_replicas and pool.wanted_replicas > pool.desired_replicas:
        scaling.append(f"wants {pool.wanted_replicas}, held by gpu.budget")
    ready = f"{pool.ready_replicas}/{pool.desired_replicas}"
    return (
        role,
        plain(ready, "yellow" if pool.ready_replicas < pool.desired_replicas else ""),
        pool.updated_replicas,
        pool.gpus_per_replica,
        ", ".join(layout) or "-",
        ", ".join(scaling),
    )


def _revisions(status: Status, children: Sequence[Child]) -> Iterator[tuple[str, str, str]]:
    pods = [child for child in children if isinstance(child, Pod) and not child.finished]
    ready_pods = [pod for pod in pods if pod.ready and not pod.terminating]
    counts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for workload in children:
        if not isinstance(workload, Workload) or workload.role not in (*ROLES, keys.ROUTER):
            continue
        count = counts[workload.revision if workload.role in ROLES else ""][workload.role]
        if workload.kind == "StatefulSet":  # one replica, ready only when whole
            count[0] += sum(pod.group == workload.name for pod in ready_pods) >= workload.replicas > 0
            count[1] += workload.replicas > 0
        else:
            count[0] += sum((pod.role, pod.revision) == (workload.role, workload.revision) for pod in ready_pods)
            count[1] += workload.replicas
    failed = status.rollout.revision if status.rollout and status.rollout.failure else None
    workers = [pod for pod in pods if pod.role in ROLES]
    named = (status.update_revision, status.current_revision, *sorted({*counts, *(pod.revision for pod in workers)}))
    for name in filter(None, dict.fromkeys(named)):
        states = {status.update_revision: "rolling out", status.current_revision: "current", failed: "failed"}
        held = [f"{role} {counts[name][role][0]}/{counts[name][role][1]}" for role in ROLES if role in counts[name]]
        if draining := sum(pod.terminating and pod.revision == name for pod in workers):
            held.append(f"pods draining: {draining}")
        yield name, states.get(name, "old"), ", ".join(held) or "-"
    if routers := counts[""].get(keys.ROUTER):
        yield "-", "shared", f"router {routers[0]}/{routers[1]}"


def condition_rows(status: Status, now: float | None) -> Iterator[tuple[object, ...]]:
    first_said: dict[str, str] = {}
    for condition in status.conditions:
        good = "False" if condition.type in ("Stalled", "Reconciling") else "True"
        calm = condition.status == "Unknown" or condition.type == "Reconciling"
        style = "green" if condition.status == good else "yellow" if calm else "red"
        since = when(condition.last_transition_time, now)
        first = first_said.setdefault(condition.message, condition.type)
        message = condition.message if first == condition.type else condition.message and f"as for {first}"
        yield condition.type, plain(condition.status, style), condition.reason, since, message


def _unready(children: Sequence[Child], now: float) -> Iterator[tuple[str, str]]:
    pods = [c for c in children if isinstance(c, Pod) and not (c.ready or c.terminating or c.finished)]
    pods.sort(key=lambda pod: (not pod.diagnosis_at(now), pod.name))
    for pod in pods[:MAX_PODS]:
        doing = {keys.DOWNLOAD: "downloading", keys.PULL: "pulling images"}.get(pod.role, "starting")
        waiting = f"{doing} on {pod.node}" if pod.node else "waiting for a node"
        found = pod.diagnosis_at(now)
        yield pod.name, f"{found.reason}: {found.message}" if found else pod.last_exit or waiting
    if len(pods) > MAX_PODS:
        yield f"and {len(pods) - MAX_PODS} more", ""

"""The status of an endpoint: conditions as kstatus reads them, and each deployment as the proxies know it."""

from collections.abc import Iterator, Sequence

from tandem.api import keys
from tandem.api.endpoint import BackendStatus, EndpointStatus
from tandem.api.problems import Problem, Refusal
from tandem.api.status import Status
from tandem.endpoint import children, table
from tandem.endpoint.plan import Observed, warnings
from tandem.plan.conditions import Cause, ConditionState, Reason
from tandem.plan.diagnosis import MAY_PASS
from tandem.plan.observed import Child, Pod, Route, Workload
from tandem.plan.status import condition, route_state

_PROXIES_NOT_READY = "ProxiesNotReady"


def backends(seen: Observed) -> list[BackendStatus]:
    pairs = ((backend, seen.variants[backend.name]) for backend in seen.endpoint.spec.deployments)
    return [
        BackendStatus(name=b.name, weight=b.weight, state=v.state, models=list(v.models), context_length=v.context)
        for b, v in pairs
    ]


def _missing(listed: Sequence[BackendStatus]) -> Iterator[Refusal]:
    for index, backend in enumerate(listed):
        if backend.state == table.MISSING:
            message = (
                f"there is no {keys.KIND} {backend.name} that this operator can read; create it, or remove it here"
            )
            yield Refusal([Problem(f"spec.deployments[{index}].name", message)], "DeploymentNotFound")


def _pending(found: Sequence[Child], listed: Sequence[BackendStatus], trouble: str, behind: bool) -> Cause | None:
    if not any(isinstance(child, Workload) and child.complete for child in found):
        return Cause(_PROXIES_NOT_READY, "the proxies are starting" + (trouble and f": {trouble}"))
    if down := [each.name for each in listed if each.state == table.UNAVAILABLE and each.weight]:
        return Cause("DeploymentUnavailable", f"{', '.join(down)} cannot answer; see `tandem status {down[0]}`")
    return Cause(_PROXIES_NOT_READY, "the proxies have yet to read the latest routes and keys") if behind else None


def with_conditions(
    status: EndpointStatus, before: EndpointStatus, states: dict[str, ConditionState], generation: int, now: float
) -> EndpointStatus:
    known = Status(conditions=before.conditions)
    conditions = [condition(known, kind, state, generation, now) for kind, state in states.items()]
    return status.model_copy(update={"conditions": conditions, "observed_generation": generation})


def build(
    seen: Observed,
    before: EndpointStatus,
    found: Sequence[Child],
    refusals: Sequence[Refusal],
    *,
    behind: bool,
    now: float,
) -> EndpointStatus:
    """`behind`: a proxy has an older table or older keys. `refusals` include what is wrong with Secrets."""
    listed = backends(seen)
    pods = [child for child in found if isinstance(child, Pod) and not (child.terminating or child.finished)]
    ready_pods = sum(pod.ready for pod in pods)
    diagnosis = next(filter(None, (pod.diagnosis_at(now) for pod in pods)), None)
    pending = _pending(found, listed, diagnosis.message if diagnosis else "", behind)
    faults = [Cause(refusal.reason, str(refusal)) for refusal in (*refusals, *_missing(listed))]
    if diagnosis and diagnosis.reason not in MAY_PASS:
        faults.append(Cause(diagnosis.reason, f"a proxy cannot run: {diagnosis.message}"))
    faults += (
        Cause("ChildRejected", child.failure) for child in found if isinstance(child, Workload) and child.failure
    )
    fault = Cause(faults[0].reason, ". ".join(dict.fromkeys(each.message for each in faults))) if faults else None

    answering = [each.name for each in listed if each.weight and each.state in (table.SERVING, table.SLEEPING)]
    serving = ConditionState("True", Reason.SERVING, f"{len(answering)} of {len(listed)} deployments can answer")
    silent = ConditionState(
        "False", Reason.NOT_SERVING, "no deployment can answer" if ready_pods else "no proxy is ready"
    )
    available = serving if ready_pods and answering else silent
    obstacle = fault or pending
    states = {
        "Ready": ConditionState("False", *obstacle) if obstacle else available,
        "Available": available,
        "Reconciling": ConditionState("True", *pending)
        if pending and not fault
        else ConditionState("False", Reason.IDLE),
        "Stalled": ConditionState("True", *fault) if fault else ConditionState("False", Reason.NOT_STALLED),
    }
    if seen.endpoint.spec.gateway.parent_refs:
        route = next((child for child in found if isinstance(child, Route)), None)
        states["GatewayRouteReady"] = route_state(seen.serves_routes, route, "spec.gateway")
    url = children.url(seen.endpoint)
    status = EndpointStatus(url=url, ready_replicas=ready_pods, deployments=listed, warnings=list(warnings(seen)))
    return with_conditions(status, before, states, seen.endpoint.metadata.generation, now)


def unreadable(before: EndpointStatus, problem: str, generation: int, now: float) -> EndpointStatus:
    """For a spec that the CRD let in but this operator cannot read. The proxies go on as they were."""
    invalid = ConditionState("False", Reason.INVALID_SPEC, f"{problem}. Upgrade the operator to match the CRD")
    states = {"Ready": invalid, "Reconciling": invalid, "Stalled": invalid._replace(status="True")}
    return with_conditions(before, before, states, generation, now)


def events(before: EndpointStatus, after: EndpointStatus) -> Iterator[tuple[str, str, str]]:
    """Type, reason and message."""
    known = {(each.type, each.status, each.message if each.type == "Stalled" else "") for each in before.conditions}
    for each in after.conditions:
        if each.type == "Stalled" and each.status == "True" and ("Stalled", "True", each.message) not in known:
            yield "Warning", each.reason, each.message
        elif each.type == "Ready" and each.status == "True" and ("Ready", "True", "") not in known:
            yield "Normal", each.reason, each.message
    yield from (("Warning", "Caution", text) for text in after.warnings if text not in before.warnings)

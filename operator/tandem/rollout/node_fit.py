"""Which nodes could run a pod if they were empty: selectors, taints and size, as the scheduler reads them."""

from collections.abc import Iterable, Mapping

from tandem.api.base import Json
from tandem.api.site import Node
from tandem.api.units import amount


def _holds(requirement: Json, values: Mapping[str, str]) -> bool:
    value, listed = values.get(requirement["key"]), requirement.get("values", [])
    operator: str = requirement["operator"]
    match operator:
        case "In" | "NotIn":
            return (value in listed) == (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (operator == "Exists")
        case _:
            if not (value and value.isdigit() and listed and listed[0].isdigit()):
                return False
            return int(value) > int(listed[0]) if operator == "Gt" else int(value) < int(listed[0])


def _selected(pod: Json, node: Node) -> bool:
    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return all(node.labels.get(key) == value for key, value in pod.get("nodeSelector", {}).items()) and any(
        all(_holds(requirement, node.labels) for requirement in term.get("matchExpressions", ()))
        and all(_holds(requirement, {"metadata.name": node.name}) for requirement in term.get("matchFields", ()))
        for term in terms
    )


def _tolerated(pod: Json, taint: Json) -> bool:
    return taint["effect"] == "PreferNoSchedule" or any(
        toleration.get("key", "") in ("", taint["key"])
        and toleration.get("effect", "") in ("", taint["effect"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        for toleration in pod.get("tolerations", ())
    )


def _requests(pod: Json) -> dict[str, float]:
    total: dict[str, float] = {}
    for container in pod["containers"]:
        resources = container.get("resources", {})
        for name, quantity in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[name] = total.get(name, 0) + amount(quantity)
    return total


def could_run(pod: Json, nodes: Iterable[Node], claimed: Mapping[str, int] | None = None) -> list[Node]:
    """`pod` is a pod's spec, and `claimed` what its claims stand for."""
    asked = {**_requests(pod), **(claimed or {})}
    return [
        node
        for node in nodes
        if all(node.allocatable.get(name, 0) >= count for name, count in asked.items() if "/" in name)
        and all(offered >= asked.get(name, 0) for name, offered in node.compute.items())
        and _selected(pod, node)
        and all(_tolerated(pod, taint) for taint in node.taints)
    ]

"""The counters of a deployment's routers, read through the API server before and after something."""

from collections.abc import Mapping, Sequence
from operator import sub

from tandem.api import keys
from tandem.cli.target import Target
from tandem.plan.observed import is_ready


def replies(target: Target) -> dict[str, bytes | None]:
    """By ready pod. None for one that has gone, or has no /metrics."""
    path = f"/api/v1/namespaces/{target.namespace}/pods"
    selector = f"{keys.DEPLOYMENT_LABEL}={target.name},{keys.ROLE_LABEL}={keys.ROUTER}"
    pods = (target.cluster.get(path, labelSelector=selector) or {}).get("items") or ()
    ready = [pod["metadata"]["name"] for pod in pods if is_ready(pod)]
    return {name: target.cluster.raw(f"{path}/{name}:{keys.HTTP_PORT}/proxy/metrics") for name in ready}


def gained(first: Mapping[str, Sequence[float]], last: Mapping[str, Sequence[float]]) -> list[float] | None:
    """Each counter's gain over all pods. None if a router started or stopped in between."""
    if not first or first.keys() != last.keys():
        return None
    gains = [list(map(sub, last[pod], first[pod])) for pod in first]
    return list(map(sum, zip(*gains, strict=True))) if all(gain >= 0 for each in gains for gain in each) else None

"""What `tandem plan` expects of a running layout and its replica counts. No I/O."""

from collections.abc import Mapping

from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.api.spec import Spec
from tandem.api.workload import Traffic
from tandem.sizing import catalog, fleet

_ENDLESS_SECONDS = 1e5


def predict(spec: Spec, revision: Revision, replicas: Mapping[str, int], traffic: Traffic) -> Json | None:
    """None unless the model and its GPUs are known. A latency is None where the queue would grow without end."""
    spec, rate = spec.model_copy(update={"workload": traffic}), traffic.requests_per_second
    if not (rate and (service := fleet.service_of(spec, catalog.restore(revision.facts), revision.resolved.pools))):
        return None
    counts = {role: replicas[role] for role in service.servers}
    latencies = {"ttftP95Seconds": service.ttft(rate, counts), "itlP95Seconds": service.itl(rate, counts)}
    found: Json = {name: round(value, 4) if value < _ENDLESS_SECONDS else None for name, value in latencies.items()}
    # Otherwise the estimate puts limits of its own in the slo's place.
    if spec.slo.ttft and spec.slo.itl and not service.out_of_reach:
        found["sloAttainment"] = round(100 * max(0, 1 - service.misses(rate, counts)), 1)
        found["mostRequestsPerSecond"] = round(min(service.rate(role, count) for role, count in counts.items()), 3)
    return found

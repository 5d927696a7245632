"""What `spec.workload` asks of a frozen revision. Worked out anew on each pass, as either may change alone."""

from collections.abc import Iterator

from tandem.api.keys import ENCODE
from tandem.api.revision import Revision
from tandem.api.spec import Spec
from tandem.sizing import catalog, fleet, workload
from tandem.sizing.fleet import Fleet
from tandem.sizing.gpus import GPUS


def fleet_for(spec: Spec, revision: Revision, *, offline: bool = False) -> Fleet | None:
    """Over the transport that the revision resolved. Offline, `Auto` resolves nothing, and counts as RDMA."""
    if not (spec.workload and spec.workload.requests_per_second):
        return None
    if (fabric := revision.resolved.fabric) and not offline:
        spec = spec.model_copy(
            update={"kv_transfer": spec.kv_transfer.model_copy(update={"transport": fabric.transport})}
        )
    return fleet.needed(spec, catalog.restore(revision.facts), revision.resolved.pools)


def warnings(spec: Spec, revision: Revision, *, offline: bool) -> Iterator[str]:
    if not (traffic := spec.workload) or revision.engine == "mocker":
        return
    facts = catalog.restore(revision.facts)
    if not (facts and all(pool.gpu_type in GPUS for role, pool in revision.resolved.pools.items() if role != ENCODE)):
        yield "spec.workload: not used, as the model or the GPU was not known when the workers' layout was chosen"
        return
    tokens, context = traffic.input_tokens + traffic.output_tokens, workload.of(spec, facts).context
    if tokens > context:
        yield (
            f"spec.workload: {tokens} tokens in and out do not fit the context of {context}, so shorter requests were "
            "assumed; such requests will be refused unless spec.model.maxContextLength allows them"
        )
    if not (needed := fleet_for(spec, revision, offline=offline)):
        return
    rate = f"{traffic.requests_per_second:g} requests a second"
    for role, count in needed.replicas.items():
        pool = spec.pools[role]
        if count > (most := pool.bounds[1]):
            field = "autoscaling.maxReplicas" if pool.autoscaling else "replicas"
            yield f"spec.{role}.{field}: {rate} (spec.workload) need about {count} replicas, and this allows {most}"
    gpus = needed.gpus + (spec.encode.bounds[0] if spec.encode else 0)
    if (budget := spec.gpu.budget) and gpus > budget:
        yield f"spec.gpu.budget: {rate} (spec.workload) need about {gpus} GPUs, and this allows {budget}"

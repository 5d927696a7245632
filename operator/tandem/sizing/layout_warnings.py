"""What may well go wrong, but is not certain to."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tandem.api.keys import DECODE, PREFILL
from tandem.api.roles import ROLES
from tandem.api.site import DYNAMO_VERSION
from tandem.api.units import size_bytes
from tandem.sizing import memory, rules, workload
from tandem.sizing.hardware import gpu_path
from tandem.sizing.search import Option, PoolSearch, in_rack

OWN_IMAGE = f", in the version of Dynamo {DYNAMO_VERSION}; this works only if spec.engine.image has more"
_USUAL_CONTEXT = 32768


def about_model(pool: PoolSearch) -> Iterator[str]:
    name, offload = pool.spec.model.name, pool.spec.kv_cache.offload
    if offload and (size := size_bytes(offload.cpu_memory)) < 2**30:
        yield f"spec.kvCache.offload.cpuMemory: {size:,} bytes hold next to no KV; give a size such as 200Gi"
    if not pool.work:
        yield (
            f"spec.model: the config.json of {name} is not available, so the sizes were not checked against the model "
            "and those left out are the smallest; set spec.model.configMapRef (or --model-config) to have them checked"
        )
        return
    for doubt in pool.work.facts.doubts:
        yield f"spec.model: the memory figures for {name} are a rough estimate, as {doubt}; check the layout yourself"
    spec, longest = pool.spec, workload.longest_context(pool.spec, pool.work.facts)
    if pool.work.context > longest > 0 and not workload.may_extend_context(spec):
        yield f"spec.model.maxContextLength: {pool.work.context} is more than the model's {longest} tokens, it seems"


def about_pool(pool: PoolSearch, option: Option) -> Iterator[str]:
    yield from _nodes(pool, option)
    layout, hardware, path = option.layout, pool.hardware, f"spec.{pool.role}.parallelism"
    for fault in rules.of_shapes(pool.spec, pool.role, pool.facts, layout):
        yield f"{path}.{fault.field}: {fault.cause}, if the estimate of the model is right"
    for fault in rules.pinned(pool.spec, pool.role, pool.facts, hardware, layout):
        yield f"{path}.{fault.field}: {fault.cause}{OWN_IMAGE}"
    if not hardware.gpu:
        known = f"{hardware.gpu_type} is not in the GPU table" if hardware.gpu_type else "the GPU type is not known"
        yield f"{gpu_path(pool.spec, pool.role, 'type')}: {known}, so memory was not checked and no size was chosen"
    if not pool.work:
        return
    facts = pool.work.facts
    if layout.data > 1 and not facts.experts:
        yield f"{path}.data: a dense model gains nothing from data ranks; more replicas do the same"
    if facts.experts and facts.experts.count % layout.expert and not pool.work.balanced:
        yield f"{path}.expert: {layout.expert} does not divide the {facts.experts.count} experts, as some kernels need"
    if cause := rules.split_blocks(facts, layout):
        yield f"{path}.expert: each expert {cause}, which few kernels allow; set {layout.tensor * layout.data}"
    if facts.layers % layout.pipeline:
        yield f"{path}.pipeline: {facts.layers} layers make {layout.pipeline} uneven stages; the longest sets the pace"
    if not (option.estimate and hardware.gpu):
        return
    if not option.estimate.memory.fits:
        longest = memory.longest_sequence(pool.work, layout, option.estimate.memory) // 1024 * 1024
        remedy = f"set spec.model.maxContextLength to {longest} or less" if longest else "use a GPU with more memory"
        yield f"{path}: may not fit: {pool.shortage(layout, option.estimate.memory)}; use a larger layout, or {remedy}"
    yield from _costly_context(pool, option)
    if not option.estimate.meets_slo:
        field = f".{ROLES[pool.role].latency}" if pool.spec.disaggregated else ""
        yield f"spec.slo{field}: the {pool.role} pool is estimated to miss it; relax it, or use more or faster GPUs"
    formats = {facts.precision.attention, facts.precision.routed if facts.experts else facts.precision.dense}
    for fmt, bits in (("nvfp4", 4), ("fp8", 8)):
        if fmt in formats and hardware.gpu.narrowest > bits:
            yield (
                f"{gpu_path(pool.spec, pool.role, 'type')}: the {hardware.gpu_type} cannot compute in {fmt}; "
                "the engine will fall back to slower kernels, or stop if it has none"
            )


def _costly_context(pool: PoolSearch, option: Option) -> Iterator[str]:
    asked = workload.asked_context(pool.spec, pool.role)
    if option.nodes == 1 or not pool.work or asked or pool.work.context <= _USUAL_CONTEXT:
        return
    shorter = replace(pool, work=replace(pool.work, context=_USUAL_CONTEXT))
    full, usual = (min(each.nodes for each in search.options()) for search in (pool, shorter))
    if usual < full:
        yield (
            f"spec.model.maxContextLength: the model's own {pool.work.context} tokens take {full} nodes a replica; "
            f"{_USUAL_CONTEXT} would take {usual}"
        )


def _nodes(pool: PoolSearch, option: Option) -> Iterator[str]:
    hardware, layout, spec = pool.hardware, option.layout, pool.spec
    if hardware.present is None and option.nodes > 1 and not spec.gpu_of(pool.role).per_node:
        yield f"spec.gpu.perNode: assumed {hardware.per_node} GPUs in a node; set it if yours differ"
    if option.nodes > 1 and layout.tensor > layout.gpus // option.nodes and not in_rack(spec):
        yield (
            f"spec.{pool.role}.parallelism.tensor: {layout.tensor} spans nodes of {hardware.per_node} GPUs, so every "
            "layer waits for the network; that needs RDMA to be usable"
        )


def about_pair(searches: Mapping[str, PoolSearch], chosen: Mapping[str, Option]) -> Iterator[str]:
    prefill, decode = searches[PREFILL], searches[DECODE]
    spec, facts = decode.spec, decode.facts
    if fault := rules.pinned_pair(spec, facts, chosen[PREFILL].layout, chosen[DECODE].layout, decode.hardware.gpu_type):
        yield f"spec.decode.parallelism.{fault.field}: {fault.cause}{OWN_IMAGE}"
    if rules.reshuffles(spec, facts, chosen[PREFILL].layout, chosen[DECODE].layout):
        yield (
            "spec.decode.parallelism.tensor: SGLang moves KV slowly between unequal tensor sizes, and for some hybrid "
            f"models not at all; prefill has {chosen[PREFILL].layout.tensor}"
        )
    cached = not workload.mentions(spec, "no.enable.prefix")
    if rules.drops_decode_cache(spec, facts, decode.hardware.gpu_type):
        yield (
            f"spec.decode.parallelism.tensor: {rules.UNEQUAL_BLOCKS}, so decode runs without a prefix cache; "
            f"to keep it, use the same on both pools (prefill has {chosen[PREFILL].layout.tensor})"
        )
    elif cached and rules.unequal_blocks(spec, facts, chosen[PREFILL].layout, chosen[DECODE].layout):
        yield (
            f"spec.decode.parallelism.tensor: {rules.UNEQUAL_BLOCKS}, and with most attention kernels vLLM then fails "
            f"every request; use the same on both pools (prefill has {chosen[PREFILL].layout.tensor})"
        )
    ours, theirs = prefill.hardware, decode.hardware
    if spec.engine.name == "vllm" and ours.gpu and theirs.gpu and ours.gpu.narrowest != theirs.gpu.narrowest:
        yield (
            f"spec.gpu.type: vLLM may pick different attention backends on {ours.gpu_type} and {theirs.gpu_type}, and "
            "then refuses to move KV; name one with --attention-backend in engine.extraArgs"
        )

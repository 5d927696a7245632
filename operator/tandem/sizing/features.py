"""What `allToAll`, `expertBalancing` and `decodeContext` ask of a layout."""

from tandem.api.revision import Layout
from tandem.api.spec import Spec
from tandem.sizing import workload
from tandem.sizing.facts import ModelFacts
from tandem.sizing.rules import Fault


def unmet(spec: Spec, role: str, facts: ModelFacts | None, layout: Layout) -> Fault | None:
    wish = spec.pools[role].parallelism
    for field, wanted in (("allToAll", wish.all_to_all), ("expertBalancing", wish.expert_balancing)):
        if wanted and facts and not (facts.experts or facts.doubts):
            return Fault(field, "the model has no experts; remove this field")
    if wish.expert_balancing and layout.expert == 1:
        return Fault("expertBalancing", "it moves experts between GPUs; set expert above 1, or remove this field")
    if workload.sends_to_experts(spec, role) and (cause := _all_to_all(spec, role, facts, layout)):
        return Fault("allToAll", f"{wish.all_to_all} {cause}, or remove this field")
    if (ways := wish.decode_context or 1) > 1 and (cause := _decode_context(spec, facts, layout, ways)):
        return Fault("decodeContext", f"{cause}, or remove this field")
    return None


def _all_to_all(spec: Spec, role: str, facts: ModelFacts | None, layout: Layout) -> str | None:
    wish, engine, width = spec.pools[role].parallelism, spec.engine.name, layout.tensor * layout.data
    if layout.data == 1 and (width == 1 or engine == "trtllm"):
        return "carries tokens between data ranks; set data above 1"
    if (engine, wish.all_to_all) == ("sglang", "NVLink") and layout.tensor > 1:
        return f"on SGLang needs a data rank on each GPU; set tensor to 1, and data and expert to {width}"
    if layout.expert != width:
        return f"needs the experts split over all {width} GPUs; set expert to {width}"
    if facts and facts.experts and facts.experts.count % width and not wish.expert_balancing:
        return f"needs as many of the {facts.experts.count} experts on each of {width} GPUs; set expertBalancing"
    return None


def _decode_context(spec: Spec, facts: ModelFacts | None, layout: Layout, ways: int) -> str | None:
    if spec.engine.name != "vllm":
        return "Tandem sets it only on vLLM; pass the engine's own flag in extraArgs"
    if spec.disaggregated and facts and not (facts.doubts or facts.attention.latent):
        return "vLLM moves split KV only for models with latent attention (MLA); remove the prefill pool"
    if layout.tensor % ways:
        return f"{ways} does not divide tensor, which is {layout.tensor}; set tensor to a multiple of {ways}"
    if spec.disaggregated and ways != layout.tensor:
        return f"vLLM moves KV only if all {layout.tensor} GPUs of a tensor group split it; set {layout.tensor}"
    if not facts or facts.doubts or facts.attention.latent:
        return None
    heads = max(facts.kv_heads, default=1)
    if layout.tensor < ways * heads:
        return f"only GPUs that hold the same of the {heads} KV heads can split it; set tensor to {ways * heads}"
    if facts.heads // heads % ways:
        return f"{ways} does not divide the {facts.heads // heads} attention heads that share a KV head; lower it"
    return None

"""Whether a spec's workers take images, and where an encode pool runs."""

from collections.abc import Sequence

from tandem.api.keys import ENCODE
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Layout, Placement
from tandem.api.site import DYNAMO_VERSION, Node
from tandem.api.spec import Spec
from tandem.sizing import hardware
from tandem.sizing.facts import ModelFacts

QWEN = frozenset({"qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"})
"""The families whose images Dynamo's vLLM workers hand to each other as embeddings."""
LLAVA = "llava"
ON, TEXT_ONLY = "--enable-multimodal", "--language-model-only"
_OFF = {TEXT_ONLY, "--no-enable-multimodal", "--modality"}
"""On TensorRT-LLM the last chooses for itself."""
_PATH = f"spec.{ENCODE}"
_WITHOUT = "remove this pool, and the other workers encode images themselves"
_ENGINES = {
    "sglang": "on SGLang an encoder stands in front of every request, which Tandem's rollouts cannot steer",
    "trtllm": "TensorRT-LLM hands embeddings over as CUDA IPC handles, which do not reach a pod on other GPUs",
    "mocker": "the mocker has no encoder",
}


def _flags(spec: Spec, role: str) -> set[str]:
    words = (*spec.engine.extra_args, *spec.pools[role].extra_args)
    return {word.partition("=")[0].replace("_", "-") for word in words}


def asked(spec: Spec) -> bool | None:
    """What the typed fields say. None leaves it to extraArgs and the model."""
    return True if spec.encode else spec.model.multimodal


def takes_images(spec: Spec, facts: ModelFacts | None) -> bool:
    """The same in every pool, as a request passes through them all."""
    if (typed := asked(spec)) is not None:
        return typed
    flags = {flag for role in spec.pools for flag in _flags(spec, role)}
    return not flags & _OFF and (ON in flags or bool(facts and facts.vision_family))


def loads_tower(spec: Spec, role: str) -> bool:
    """Only vLLM can leave it out."""
    return spec.engine.name != "vllm" or not (asked(spec) is False or TEXT_ONLY in _flags(spec, role))


def encoder_gpus(spec: Spec) -> dict[str, int]:
    """What one replica of the encode pool holds, if there is one."""
    return {ENCODE: 1} if spec.encode else {}


def check_encoder(spec: Spec, facts: ModelFacts | None) -> None:
    """Raises Refusal if the encoder cannot be split off."""
    if not (pool := spec.encode):
        return
    problems = []
    if cause := _ENGINES.get(spec.engine.name):
        problems.append(Problem(_PATH, f"{cause}; use the engine vllm, or {_WITHOUT}"))
    elif facts and not facts.vision_family:
        problems.append(Problem(_PATH, f"{spec.model.name} has no vision tower; remove this pool"))
    elif cause := _unsplittable(spec, facts):
        problems += [] if spec.engine.image else [Problem(_PATH, f"{cause}; {_WITHOUT}")]
    if spec.model.adapters is not None:
        cause = "Dynamo would wait for an encoder under each adapter's name, and encoders offer only the model's"
        problems.append(Problem(_PATH, f"cannot stand beside spec.model.adapters: {cause}; {_WITHOUT}"))
    if spec.model.in_bucket and not spec.model.cache:
        problems.append(Problem(_PATH, "an encoder cannot stream its weights from a bucket; set spec.model.cache"))
    for name, value in pool.parallelism.model_dump(by_alias=True, exclude_defaults=True).items():
        if value is True or value != 1:
            message = "an encoder runs on one GPU; remove this, and add replicas instead"
            problems.append(Problem(f"{_PATH}.parallelism.{name}", message))
    if pool.max_batch_tokens:
        problems.append(Problem(f"{_PATH}.maxBatchTokens", "an encoder does not batch tokens; remove this"))
    if pool.autoscaling and pool.autoscaling.target_kv_cache_utilization_percentage:
        path = f"{_PATH}.autoscaling.targetKVCacheUtilizationPercentage"
        problems.append(Problem(path, "an encoder has no KV cache; use targetQueueDepth, or no target"))
    if problems:
        raise Refusal(problems)


def _unsplittable(spec: Spec, facts: ModelFacts | None) -> str | None:
    if not facts:
        return None
    if facts.vision_family not in (*QWEN, LLAVA):
        return (
            f"Dynamo {DYNAMO_VERSION} can split off the encoder of Qwen2-VL, Qwen2.5-VL, Qwen3-VL, Qwen3.5 and LLaVA"
            f" only, and this model is a {facts.vision_family}"
        )
    if facts.vision_family == "qwen3_5_moe" and "qwen3.5" not in spec.model.name.lower():
        return f"Dynamo {DYNAMO_VERSION} knows the encoder of this model only if its name has Qwen3.5 in it"
    return None


def place_encoder(
    spec: Spec, facts: ModelFacts | None, nodes: Sequence[Node] | None, previous: Placement | None
) -> tuple[Placement, list[str]]:
    """With warnings. Raises Refusal."""
    found, warnings = hardware.resolve(spec, ENCODE, nodes, previous), []
    if not facts:
        warnings.append(f"{_PATH}: without the model's config.json, it was not checked that its encoder can be split")
    elif cause := _unsplittable(spec, facts):
        warnings.append(f"{_PATH}: {cause}; this works only if spec.engine.image has more")
    elif facts.vision_family == LLAVA:
        warnings.append(
            f"{_PATH}: Dynamo's encoder reads LLaVA's last vision layer and not vision_feature_layer, so answers about"
            " images differ from those without this pool"
        )
    if facts and found.gpu and (needed := encoder_bytes(facts)) > found.gpu.memory:
        message = f"the encoder loads {needed / 2**30:.0f} GiB, more than the {found.gpu_type} has; use a larger GPU"
        raise Refusal([Problem(hardware.gpu_path(spec, ENCODE, "type"), message)])
    return found.place(Layout()), warnings


def encoder_bytes(facts: ModelFacts) -> int:
    """For LLaVA, Dynamo loads the whole model to use its tower."""
    return 2 * (facts.parameters if facts.vision_family == LLAVA else facts.encoder_parameters)

"""TensorRT-LLM 1.3 under `dynamo.trtllm`. Names that start with `--trtllm.` are keys of the engine's own options."""

from collections.abc import Mapping

from tandem.api.model import DRAFTLESS
from tandem.api.roles import ROLES
from tandem.engines import base, experts, images
from tandem.engines.base import PARALLELISM, Engine, Ranks, Report, Setting, Worker, words

KV_DTYPES = words("auto fp8 nvfp4")
GRAMMARS = words("llguidance xgrammar")
_DECODING = {"eagle3": "Eagle3", "mtp": "MTP", "ngram": "NGram", "draft": "Draft_Target"}
_DECODING |= {"dflash": "DFlash", "pard": "PARD", "suffix": "SA"}
_BALANCER = "--trtllm.moe_config.load_balancer"
_CACHE = "--trtllm.kv_cache_config"


def _grammar(worker: Worker) -> str | None:
    return "llguidance" if worker.grammar == "guidance" else worker.grammar


def _settings(worker: Worker) -> list[Setting]:
    spec, model, layout = worker.spec, worker.spec.model, worker.placement.layout
    block = spec.kv_cache.block_size or 32
    offload_per_gpu = worker.offload // worker.placement.gpus_per_pod
    return [
        Setting("--model", worker.model_path),
        Setting("--served-model-name", model.served),
        base.mode(worker),
        # Its tensor size counts the GPUs of all data ranks.
        Setting("--tensor-parallel-size", layout.tensor * layout.data),
        Setting("--pipeline-parallel-size", layout.pipeline > 1 and layout.pipeline),
        Setting("--expert-parallel-size", layout.expert > 1 and layout.expert),
        Setting("--enable-attention-dp", layout.data > 1),
        Setting("--max-seq-len", model.max_context_length, "spec.model.maxContextLength"),
        Setting("--max-num-tokens", worker.batch_tokens, base.BATCH_TOKENS),
        # Dynamo tells the router the first and the engine only the second.
        Setting("--kv-block-size", block),
        Setting(f"{_CACHE}.tokens_per_block", block),
        Setting(f"{_CACHE}.dtype", spec.kv_cache.dtype, "spec.kvCache.dtype"),
        Setting(f"{_CACHE}.host_cache_size", offload_per_gpu or None, "spec.kvCache.offload"),
        Setting("--guided-decoding-backend", _grammar(worker), "spec.model.structuredOutputs"),
        *base.parser_settings(spec),
        Setting("--publish-kv-events", True),
        Setting("--publish-metrics", True),
        Setting("--trtllm.trust_remote_code", model.trust_remote_code, "spec.model.trustRemoteCode"),
        Setting("--trtllm.cache_transceiver_config.backend", spec.disaggregated and "NIXL", "spec.kvTransfer"),
        Setting("--trtllm.disable_overlap_scheduler", not ROLES[worker.role].generates),
        # Without it, a prompt longer than one step's 8,192 tokens is rejected.
        Setting("--trtllm.enable_chunked_prefill", worker.reads_prompts),
        *_speculation(worker),
        *_balancer(worker),
        images.switch(worker),
    ]


def _balancer(worker: Worker) -> list[Setting]:
    if (copies := experts.redundant(worker)) is None or not (worker.facts and worker.facts.experts):
        return []
    return [
        Setting(f"{_BALANCER}.num_slots", worker.facts.experts.count + copies),
        Setting(f"{_BALANCER}.layer_updates_per_iter", 1),
    ]


def _host_memory(worker: Worker) -> int:
    """Its balancer moves experts from a copy of them all in each node's shared memory."""
    return int(worker.facts.routed_bytes) if worker.facts and worker.parallelism.expert_balancing else 0


def _speculation(worker: Worker) -> list[Setting]:
    if not (speculative := worker.speculative):
        return []
    config = {
        "decoding_type": _DECODING.get(speculative.method),
        "max_draft_len": speculative.tokens,
        "speculative_model": worker.draft_path,
    }
    source = "spec.model.speculative"
    return [Setting(f"--trtllm.speculative_config.{key}", value, source) for key, value in config.items()]


def _env(worker: Worker) -> dict[str, str]:
    env = {"TRTLLM_NIXL_KVCACHE_BACKEND": "LIBFABRIC" if worker.efa else "UCX"} if worker.spec.disaggregated else {}
    if worker.in_rack and worker.spec.disaggregated:
        env["TRTLLM_KVCACHE_POOL_USE_FABRIC_MEMORY"] = "1"
    if worker.all_to_all:
        deep_ep = "DEEPEP" if worker.reads_prompts else "DEEPEPLOWLATENCY"
        methods = {"AllGather": "ALLGATHER", "DeepEP": deep_ep, "NVLink": "NVLINK_ONE_SIDED"}
        env["TRTLLM_FORCE_COMM_METHOD"] = methods[worker.all_to_all]
    if worker.all_to_all == "DeepEP" and not worker.reads_prompts:
        env["TRTLLM_DEEP_EP_TOKEN_LIMIT"] = str(experts.LOW_LATENCY_TOKENS)
    return env | experts.deep_ep_env(worker, experts.LOW_LATENCY_TOKENS)


def _check(worker: Worker, flags: Mapping[str, object], report: Report) -> None:
    spec = worker.spec
    report.one_of(spec, "spec.kvCache.dtype", spec.kv_cache.dtype, KV_DTYPES)
    report.one_of(spec, "spec.model.structuredOutputs.backend", _grammar(worker), GRAMMARS)
    base.refuse_loop_guard(worker, report)
    base.check_method(worker, _DECODING, report)
    experts.check(worker, report)
    if worker.parallelism.expert_balancing and not (worker.facts and worker.facts.experts):
        message = "TensorRT-LLM must be told the number of experts; supply config.json with spec.model.configMapRef"
        report.refuse(experts.BALANCING.format(role=worker.role), message)
    if spec.model.yarn:
        report.refuse(base.YARN, "Tandem sets it only on vLLM; use a checkpoint whose config.json has it")
    if (speculative := worker.speculative) and speculative.pool and speculative.method not in DRAFTLESS:
        message = "TensorRT-LLM's recipes speculate in both pools, and the draft may get no KV for the prompt otherwise"
        report.warn("spec.model.speculative.pool", message)
    if wanted := worker.requantization:
        message = f"TensorRT-LLM does not quantize while it loads; name a checkpoint that is already {wanted}"
        (report.refuse if worker.facts and not spec.engine.image else report.warn)("spec.model.quantization", message)
    if (size := spec.kv_cache.block_size) and size & (size - 1):
        report.unsupported(spec, "spec.kvCache.blockSize", "TensorRT-LLM needs a power of two", "use 32 or 64")
    if flags.get(f"{_CACHE}.enable_block_reuse") is False and worker.reads_prompts:
        report.warn(f"spec.{worker.role}.extraArgs", f"without block reuse {base.BLIND}")


_PARALLEL = """--tensor-parallel-size --pipeline-parallel-size --expert-parallel-size --enable-attention-dp
    --trtllm.tensor_parallel_size --trtllm.pipeline_parallel_size --trtllm.context_parallel_size
    --trtllm.moe_expert_parallel_size --trtllm.moe_tensor_parallel_size --trtllm.enable_attention_dp"""

ENGINE = Engine(
    module="dynamo.trtllm",
    settings=_settings,
    ranks=lambda _: Ranks((), mpi_program="trtllm-llmapi-launch"),
    env=_env,
    check=_check,
    host_memory=_host_memory,
    fixed={
        **base.DYNAMO_FIXED,
        **dict.fromkeys(_PARALLEL.split(), PARALLELISM),
        **dict.fromkeys(("--model", "--trtllm.model"), "spec.model.name"),
        **dict.fromkeys(("--revision", "--trtllm.revision"), "spec.model.revision"),
        **dict.fromkeys(("--kv-block-size", f"{_CACHE}.tokens_per_block"), "spec.kvCache.blockSize"),
        **dict.fromkeys(("--publish-kv-events", "--publish-metrics", "--publish-events-and-metrics"), ""),
        "--served-model-name": "spec.model.servedName",
        "--trtllm.max_seq_len": "spec.model.maxContextLength",
        "--trtllm.guided_decoding_backend": "spec.model.structuredOutputs",
        "--extra-engine-args": "--override-engine-args, which takes the same options as JSON",
    },
    shared=("--trtllm.dtype", f"{_CACHE}.dtype", "--trtllm.tokenizer"),
    aliases={
        "--model-path": "--model",
        "--override-engine-args": "--trtllm",
        # Dynamo drops this flag as soon as any other key of kv_cache_config is given.
        "--free-gpu-memory-fraction": f"{_CACHE}.free_gpu_memory_fraction",
    },
    json_flags={"--trtllm": "--override-engine-args"},
)

"""vLLM 0.31 under `dynamo.vllm`."""

from collections.abc import Mapping
from difflib import get_close_matches

from tandem.api.base import Json
from tandem.api.roles import ROLES
from tandem.engines import adapters, base, batch, experts, parsers
from tandem.engines.base import LEADER, PARALLELISM, RENDEZVOUS_PORT, Engine, Ranks, Report, Setting, Worker, words
from tandem.sizing import rules

_CONNECTOR_ROLES = {"send": "kv_producer", "receive": "kv_consumer"}
KV_DTYPES = words(
    """auto bfloat16 float16 fp8 fp8_ds_mla fp8_e4m3 fp8_e5m2 fp8_inc fp8_per_token_head int4_per_token_head
    int8_per_token_head nvfp4 nvfp4_4over6 nvfp4_ds_mla turboquant_3bit_nc turboquant_4bit_nc turboquant_k3v4_nc
    turboquant_k8v4"""
)
QUANTIZATIONS = words(
    """auto_awq auto_gptq awq awq_marlin compressed-tensors deepseek_v4_fp8 experts_int8 fbgemm_fp8 fp8 fp8_per_block
    fp8_per_channel fp8_per_tensor fp_quant gpt_oss_mxfp4 gptq gptq_marlin humming inc int8_per_channel_weight_only
    modelopt modelopt_fp4 modelopt_mixed modelopt_mxfp8 moe_wna16 mxfp4 mxfp8 nvfp4_per_token online quark torchao"""
)
GRAMMARS = words("auto guidance lm-format-enforcer outlines xgrammar")
_OWN_NAMES = {"bf16": "bfloat16", "fp16": "float16", "nvfp4": "modelopt_fp4", "llguidance": "guidance"}
_METHODS = {name: name for name in words("eagle eagle3 mtp dflash dspark medusa ngram suffix")}
_METHODS |= dict.fromkeys(("draft", "pard"), "draft_model")
_SHARE_KV = words("eagle eagle3 mtp dflash dspark")
"""Their drafts' KV comes from prefill too, so NIXL's handshake compares them."""
_TRANSFER = "--kv-transfer-config"
_DATA_PORT = 13345
_NIXL_KEYS = words(
    """backends bidirectional_kv_xfer decoder_kv_blocks_ttl enforce_handshake_compat engine_ttl kv_lease_duration
    kv_recompute_threshold num_threads push_registration_timeout"""
)
_BYPASS_LOOP_GUARD = ("--use-vllm-tokenizer", "--skip-tokenizer-init")
# People bring these from `vllm serve` and from older Dynamo manifests.
_NOT_IN_DYNAMO = {
    **dict.fromkeys(("--tool-call-parser", "--enable-auto-tool-choice"), "spec.model.toolCallParser"),
    **dict.fromkeys(("--is-prefill-worker", "--is-decode-worker"), base.MODE),
}


def _kv_dtype(worker: Worker) -> str | None:
    dtype = worker.spec.kv_cache.dtype
    return dtype if dtype in KV_DTYPES else _own(dtype)


def _own(name: str | None) -> str | None:
    return name and _OWN_NAMES.get(name, name)


def _settings(worker: Worker) -> list[Setting]:
    spec, model, layout = worker.spec, worker.spec.model, worker.placement.layout
    return [
        Setting("--model", worker.model_path),
        Setting("--served-model-name", model.served),
        base.mode(worker),
        Setting("--tensor-parallel-size", layout.tensor),
        Setting("--pipeline-parallel-size", layout.pipeline > 1 and layout.pipeline),
        Setting("--data-parallel-size", layout.data > 1 and layout.data),
        Setting("--enable-expert-parallel", layout.expert > 1),
        *_experts(worker),
        Setting("--decode-context-parallel-size", worker.parallelism.decode_context, f"{PARALLELISM}.decodeContext"),
        Setting("--distributed-executor-backend", worker.placement.nodes > 1 and "mp", PARALLELISM),
        Setting("--trust-remote-code", model.trust_remote_code, "spec.model.trustRemoteCode"),
        Setting("--max-model-len", model.max_context_length, "spec.model.maxContextLength"),
        Setting("--hf-overrides", _yarn(worker), base.YARN),
        Setting("--quantization", _own(worker.requantization), "spec.model.quantization"),
        Setting("--block-size", spec.kv_cache.block_size, "spec.kvCache.blockSize"),
        Setting("--kv-cache-dtype", _kv_dtype(worker), "spec.kvCache.dtype"),
        Setting("--no-enable-prefix-caching", _drops_cache(worker)),
        Setting("--max-num-seqs", batch.vllm(worker)),
        Setting("--max-num-batched-tokens", worker.batch_tokens, base.BATCH_TOKENS),
        Setting("--max-num-batched-tokens", not worker.batch_tokens and batch.vllm_wider_step(worker)),
        *base.parser_settings(spec),
        # Not --reasoning-parser, which would also stop a worker whose tokenizer lacks the parser's tokens.
        Setting("--structured-outputs-config.reasoning_parser", parsers.IN_VLLM.get(model.reasoning_parser or "")),
        Setting("--kv-events-config", {**base.KV_EVENTS, "enable_kv_cache_events": True}),
        Setting("--structured-outputs-config.backend", _own(worker.grammar), "spec.model.structuredOutputs"),
        *_connector(worker),
        # Only its memory can be mapped from another node.
        Setting("--enable-cumem-allocator", worker.in_rack and spec.disaggregated),
        *_speculation(worker),
        *adapters.vllm_settings(worker),
    ]


def _drops_cache(worker: Worker) -> bool:
    return not worker.reads_prompts and rules.drops_decode_cache(worker.spec, worker.facts, worker.placement.gpu_type)


def _yarn(worker: Worker) -> Json | None:
    """As `rope_parameters`, they would replace the model's rope_theta too."""
    if not (yarn := worker.spec.model.yarn):
        return None
    scaling = {"factor": yarn.factor, "original_max_position_embeddings": yarn.original_context_length}
    return {"rope_scaling": {"rope_type": "yarn", **scaling}, "max_position_embeddings": yarn.context}


def _experts(worker: Worker) -> list[Setting]:
    backend = (
        worker.all_to_all
        and {
            "AllGather": "allgather_reducescatter",
            "DeepEP": "deepep_low_latency" if experts.low_latency(worker) else "deepep_high_throughput",
            "NVLink": "flashinfer_nvlink_one_sided",
        }[worker.all_to_all]
    )
    return [
        Setting("--all2all-backend", backend, experts.source(worker)),
        Setting("--enable-eplb", worker.parallelism.expert_balancing, experts.BALANCING),
        Setting("--eplb-config.num_redundant_experts", experts.redundant(worker)),
    ]


def _connector(worker: Worker) -> list[Setting]:
    # --kv-offloading-size would silently replace NIXL, so the offloading connector is named here instead.
    placement = worker.placement
    chosen: list[Json] = []
    role = "kv_both"
    if worker.spec.disaggregated:
        role = _CONNECTOR_ROLES[ROLES[worker.role].kv_direction]
        chosen.append(_named("NixlConnector", role, backends=["LIBFABRIC" if worker.efa else "UCX"]))
    if worker.offload:
        # Every pod of a data rank that spans nodes maps the rank's whole amount.
        per_data_rank = min(worker.offload, worker.offload * placement.nodes // placement.layout.data)
        chosen.append(_named("OffloadingConnector", "kv_both", cpu_bytes_to_use=per_data_rank))
    if not chosen:
        return []
    config = chosen[0] if len(chosen) == 1 else _named("MultiConnector", role, connectors=chosen)
    source = "spec.kvTransfer" if worker.spec.disaggregated else "spec.kvCache.offload"
    extra = config.pop("kv_connector_extra_config")
    config |= {f"kv_connector_extra_config.{key}": value for key, value in extra.items()}
    return [Setting(f"{_TRANSFER}.{key}", value, source) for key, value in config.items()]


def _named(connector: str, role: str, **extra: object) -> Json:
    return {"kv_connector": connector, "kv_role": role, "kv_connector_extra_config": extra}


def _speculation(worker: Worker) -> list[Setting]:
    if not (speculative := worker.speculative):
        return []
    config = {
        "method": _METHODS.get(speculative.method),
        "parallel_drafting": speculative.method == "pard",
        "num_speculative_tokens": speculative.tokens,
        "model": worker.draft_path,
    }
    return [Setting(f"--speculative-config.{key}", value, "spec.model.speculative") for key, value in config.items()]


def _whole_data_ranks(worker: Worker) -> int:
    """How many data ranks a pod holds, or 0 if one spans pods."""
    layout, nodes = worker.placement.layout, worker.placement.nodes
    return 0 if layout.data % nodes else layout.data // nodes


def _ranks(worker: Worker) -> Ranks:
    nodes = worker.placement.nodes
    if local := _whole_data_ranks(worker):
        # Dynamo reads KV events from its own pod only, so every pod serves its own data ranks.
        shared = f"--data-parallel-hybrid-lb --data-parallel-size-local {local} --data-parallel-address {LEADER}"
        shared += f" --data-parallel-rpc-port {_DATA_PORT} --data-parallel-start-rank"
        return Ranks([[*shared.split(), str(rank * local)] for rank in range(nodes)], serving=nodes)
    shared = f"--nnodes {nodes} --master-addr {LEADER} --master-port {RENDEZVOUS_PORT} --node-rank"
    return Ranks([[*shared.split(), str(rank), *["--headless"] * (rank > 0)] for rank in range(nodes)])


def _env(worker: Worker) -> dict[str, str]:
    env: dict[str, str] = {"VLLM_HOST_IP": base.POD_IP}
    if worker.spec.disaggregated:
        # The state layout is the one that NIXL can move, and matters only to models with recurrent layers.
        env |= {"VLLM_NIXL_SIDE_CHANNEL_HOST": base.POD_IP, "VLLM_SSM_CONV_STATE_LAYOUT": "DS"}
    if worker.all_to_all == "DeepEP" and worker.in_rack and worker.placement.nodes > 1:
        mode = "LOW_LATENCY_USE_MNNVL" if experts.low_latency(worker) else "HIGH_THROUGHPUT_FORCE_INTRA_NODE"
        env[f"VLLM_DEEPEP_{mode}"] = "1"
    return env | experts.deep_ep_env(worker, batch.vllm_step(worker) or 0)


def _check(worker: Worker, flags: Mapping[str, object], report: Report) -> None:
    spec, role = worker.spec, worker.role
    report.one_of(spec, "spec.kvCache.dtype", _kv_dtype(worker), KV_DTYPES)
    report.one_of(spec, "spec.model.quantization", _own(worker.requantization), QUANTIZATIONS)
    _check_speculation(worker, report)
    if spec.model.yarn and worker.facts and worker.facts.encoder_parameters:
        report.refuse(base.YARN, "a vision model keeps its RoPE settings under text_config; override them in extraArgs")
    experts.check(worker, report)
    experts.check_step(worker, batch.vllm_step(worker) or 0, "lower or remove the pool's batch size", report)
    base.check_stored(worker, _own(worker.requantization), "awq|gptq|wna16|modelopt_fp4", report)
    _check_connector(worker, flags, report)
    for name in filter(flags.get, _BYPASS_LOOP_GUARD if worker.loop_limit else ()):
        report.refuse("spec.model.loopGuard", f"it cannot read replies under {name}; remove one of the two")
    for name in sorted(flags.keys() & _NOT_IN_DYNAMO.keys()):
        message = f"Dynamo's vLLM worker has no {name}; remove it and use {_NOT_IN_DYNAMO[name]}"
        (report.warn if spec.engine.image else report.refuse)(_written_at(worker, name), message)
    report.one_of(spec, "spec.model.structuredOutputs.backend", _own(worker.grammar), GRAMMARS)
    if (size := spec.kv_cache.block_size) and size % 16:
        report.warn("spec.kvCache.blockSize", "most of vLLM's attention kernels need a multiple of 16, such as 64")
    if "--kv-offloading-size" in flags and (spec.disaggregated or worker.offload):
        message = "--kv-offloading-size replaces the KV connector that Tandem sets; use spec.kvCache.offload"
        report.refuse(f"spec.{role}.extraArgs", message)
    if flags.get("--enable-prefix-caching") is False and worker.reads_prompts:
        report.warn(f"spec.{role}.extraArgs", f"without prefix caching {base.BLIND}")
    recurrent = worker.facts and worker.facts.attention.state_bytes and not worker.facts.doubts
    if recurrent and flags.get("--enable-chunked-prefill") is False and flags.get("--enable-prefix-caching", True):
        cause = "with recurrent layers, vLLM's prefix cache needs chunked prefill"
        report.unsupported(spec, _written_at(worker, "chunked"), cause, "leave it on, or turn both off")
    if worker.placement.nodes > 1 and worker.placement.layout.data > 1 and not _whole_data_ranks(worker):
        message = "a data rank spans nodes, so the router sees KV events from the first node only"
        report.warn(PARALLELISM.format(role=role), message)


def _check_speculation(worker: Worker, report: Report) -> None:
    base.check_method(worker, _METHODS, report)
    base.check_mtp(worker, report)
    spec, speculative = worker.spec, worker.speculative
    if speculative and speculative.pool and spec.disaggregated and speculative.method in _SHARE_KV:
        cause = f"vLLM moves KV only between pools that both run {speculative.method}"
        report.unsupported(spec, "spec.model.speculative.pool", cause, "remove this field")
    if speculative and speculative.method == "suffix" and not spec.engine.image:
        message = (
            "on vLLM, suffix needs the package arctic-inference; if the default image lacks it, set spec.engine.image"
        )
        report.warn("spec.model.speculative.method", message)


def _check_connector(worker: Worker, flags: Mapping[str, object], report: Report) -> None:
    """vLLM's parser lets both through: the first fails after the model has loaded, and the second is ignored."""
    if flags.get(f"{_TRANSFER}.kv_buffer_device", "cuda") not in ("cuda", "cpu"):
        report.refuse(_written_at(worker, "kv_buffer_device"), "kv_buffer_device must be cuda or cpu")
    for name in flags:
        parent, _, key = name.rpartition(".")
        if parent == f"{_TRANSFER}.kv_connector_extra_config" and key not in _NIXL_KEYS:
            for meant in get_close_matches(key, _NIXL_KEYS, 1, 0.8):
                report.warn(_written_at(worker, key), f"the NIXL connector ignores {key}; did you mean {meant}?")


def _written_at(worker: Worker, text: str) -> str:
    own = any(text in word for word in worker.spec.pools[worker.role].extra_args)
    return f"spec.{worker.role if own else 'engine'}.extraArgs"


_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-pcp": "--prefill-context-parallel-size",
    "-n": "--nnodes",
    "-r": "--node-rank",
    "-dpn": "--data-parallel-rank",
    "-dpr": "--data-parallel-start-rank",
    "-dpl": "--data-parallel-size-local",
    "-dpa": "--data-parallel-address",
    "-dpp": "--data-parallel-rpc-port",
    "-dpb": "--data-parallel-backend",
    "-dph": "--data-parallel-hybrid-lb",
    "-dpe": "--data-parallel-external-lb",
    "-dpm": "--data-parallel-multi-port-external-lb",
}

ENGINE = Engine(
    module="dynamo.vllm",
    settings=_settings,
    ranks=_ranks,
    env=_env,
    check=_check,
    fixed={
        **base.DYNAMO_FIXED,
        **dict.fromkeys((*_SHORT.values(), "--master-addr", "--master-port", "--headless"), PARALLELISM),
        "--model": "spec.model.name",
        "--revision": "spec.model.revision",
        "--served-model-name": "spec.model.servedName",
        "--config": base.NO_FILES,
        "--kv-events-config": "",
        "--connector": "spec.kvTransfer",
        f"{_TRANSFER}.engine_id": "",
        f"{_TRANSFER}.kv_connector_extra_config.enforce_handshake_compat": "",
    },
    shared=words(
        """--dtype --quantization --block-size --kv-cache-dtype --kv-cache-dtype-skip-layers --attention-backend
        --attention-config.backend --hf-overrides --hf-config-path --tokenizer --tokenizer-revision --code-revision
        --disable-hybrid-kv-cache-manager --disable-sliding-window --mamba-cache-dtype --mamba-ssm-cache-dtype
        --mamba-block-size --speculative-config.method --speculative-config.model --speculative-config.revision"""
    ),
    aliases={
        **_SHORT,
        "-q": "--quantization",
        "-dcp": "--decode-context-parallel-size",
        **dict.fromkeys(("-dc", "--diffusion-config"), "--diffusion-config"),  # Else read as short for -dcp.
        "-sc": "--speculative-config",
        "-ac": "--attention-config",
        "--spec-method": "--speculative-config.method",
        "--spec-model": "--speculative-config.model",
        "--spec-tokens": "--speculative-config.num_speculative_tokens",
        **{
            name: name
            for name in ("--kv-offloading-size", "--enable-prefix-caching", "--enable-chunked-prefill", _TRANSFER)
        },
    },
    json_flags={
        name: name for name in (_TRANSFER, "--speculative-config", "--structured-outputs-config", "--eplb-config")
    },
)

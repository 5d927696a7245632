"""SGLang 0.5 under `dynamo.sglang`."""

from collections.abc import Mapping

from tandem.engines import base, batch, experts, images, parsers
from tandem.engines.base import LEADER, PARALLELISM, RENDEZVOUS_PORT, Engine, Ranks, Report, Setting, Worker, words
from tandem.sizing import rules
from tandem.sizing.gpus import BLACKWELL

KV_DTYPES = words("auto bf16 bfloat16 fp4_mx_block16 fp8_e4m3 fp8_e5m2 mxfp8 nvfp4")
QUANTIZATIONS = words(
    """auto-round auto-round-int8 awq awq_marlin bitsandbytes compressed-tensors fp8 gguf gptq gptq_marlin humming
    mlx_q4 mlx_q8 modelopt modelopt_fp4 modelopt_fp8 modelopt_mixed modelslim moe_wna16 mxfp4 mxfp8 mxfp_w4a8
    nvfp4_online petit_nvfp4 quark quark_int4fp8_moe quark_mxfp4 unquant w4afp8 w8a8_fp8 w8a8_int8"""
)
GRAMMARS = words("llguidance none outlines xgrammar")
_ALGORITHMS = {name: name.upper() for name in words("eagle eagle3 ngram dflash dspark uno")}
_ALGORITHMS |= {"mtp": "EAGLE", "draft": "STANDALONE"}
_IN_ONE_PASS = words("dflash dspark uno")
_ALL_TO_ALL = {"AllGather": "none", "DeepEP": "deepep", "NVLink": "flashinfer"}
_GB = 10**9


def _kv_dtype(worker: Worker) -> str | None:
    return "fp8_e4m3" if worker.spec.kv_cache.dtype == "fp8" else worker.spec.kv_cache.dtype


def _quantization(worker: Worker) -> str | None:
    # It turns its FP4 paths on by this flag or by config.json, and not by the second file of an older checkpoint.
    undeclared = not (worker.facts and worker.facts.precision.quantized)
    nvfp4 = worker.spec.model.quantization == "nvfp4" and (undeclared or worker.requantization)
    return "modelopt_fp4" if nvfp4 else worker.requantization


def _grammar(worker: Worker) -> str | None:
    return "llguidance" if worker.grammar == "guidance" else worker.grammar


def _offload(worker: Worker) -> int:
    # Its decode workers keep no prefix cache, so they have nothing to offload.
    return worker.offload if worker.reads_prompts else 0


def _settings(worker: Worker) -> list[Setting]:
    spec, model, layout = worker.spec, worker.spec.model, worker.placement.layout
    # SGLang's own default is 1, which makes a transfer and a KV event of every token. Recurrent layers need it.
    recurrent = worker.facts is not None and worker.facts.attention.state_bytes > 0
    page = spec.kv_cache.block_size or (not recurrent and 64)
    chunk = batch.sglang_chunk(worker, page or 1)
    host_gb = _offload(worker) // worker.placement.gpus_per_pod // _GB
    return [
        Setting("--model-path", worker.model_path),
        Setting("--served-model-name", model.served),
        base.mode(worker),
        Setting("--disaggregation-transfer-backend", spec.disaggregated and "nixl", "spec.kvTransfer"),
        Setting("--disaggregation-bootstrap-port", spec.disaggregated and 12345),
        Setting("--host", spec.disaggregated and base.POD_IP),
        # Its tensor size counts the GPUs of all data ranks.
        Setting("--tp-size", layout.tensor * layout.data),
        Setting("--pp-size", layout.pipeline > 1 and layout.pipeline),
        Setting("--dp-size", layout.data > 1 and layout.data),
        Setting("--enable-dp-attention", layout.data > 1),
        Setting("--ep-size", layout.expert > 1 and layout.expert),
        *_experts(worker),
        Setting("--trust-remote-code", model.trust_remote_code, "spec.model.trustRemoteCode"),
        Setting("--context-length", model.max_context_length, "spec.model.maxContextLength"),
        Setting("--quantization", _quantization(worker), "spec.model.quantization"),
        Setting("--page-size", page, "spec.kvCache.blockSize" if spec.kv_cache.block_size else ""),
        Setting("--chunked-prefill-size", chunk, base.BATCH_TOKENS if worker.batch_tokens else ""),
        Setting("--kv-cache-dtype", _kv_dtype(worker), "spec.kvCache.dtype"),
        Setting("--enable-hierarchical-cache", host_gb > 0, "spec.kvCache.offload"),
        Setting("--hicache-size", host_gb or None, "spec.kvCache.offload"),
        Setting("--grammar-backend", _grammar(worker), "spec.model.structuredOutputs"),
        *base.parser_settings(spec),
        Setting("--reasoning-parser", parsers.IN_SGLANG.get(model.reasoning_parser or "")),
        *_speculation(worker),
        *images.sglang(worker),
        Setting("--max-running-requests", batch.sglang(worker)),
        Setting("--kv-events-config", base.KV_EVENTS),
        Setting("--enable-metrics", True),
    ]


def _experts(worker: Worker) -> list[Setting]:
    facts, layout, backend = worker.facts, worker.placement.layout, worker.all_to_all
    mode = "normal" if not experts.low_latency(worker) else "auto" if worker.reads_prompts else "low_latency"
    # With tokens sent straight to their experts, cutting the other layers over all ranks would gather them again.
    local = backend in ("DeepEP", "NVLink") and rules.like_deepseek(facts) and layout.data > 1
    dspark = worker.speculative is not None and worker.speculative.method == "dspark" and layout.data > 1
    return [
        Setting("--moe-a2a-backend", backend and _ALL_TO_ALL[backend], experts.source(worker)),
        Setting("--deepep-mode", backend == "DeepEP" and mode),
        Setting("--moe-runner-backend", backend == "NVLink" and "flashinfer_cutlass"),
        Setting("--enable-eplb", worker.parallelism.expert_balancing, experts.BALANCING),
        Setting("--ep-num-redundant-experts", experts.redundant(worker)),
        Setting("--moe-dense-tp-size", (local or rules.needs_whole_dense(facts, layout)) and 1),
        Setting("--enable-dp-lm-head", local or dspark or rules.needs_whole_vocabulary(facts, layout)),
    ]


def _speculation(worker: Worker) -> list[Setting]:
    if not (speculative := worker.speculative):
        return []
    method, source = speculative.method, "spec.model.speculative"
    drafted = method != "ngram"
    values = {
        "algorithm": _ALGORITHMS.get(method),
        "draft-model-path": None if method == "uno" else worker.draft_path,
        "num-steps": drafted and (1 if method in _IN_ONE_PASS else speculative.tokens),
        "dspark-block-size": method == "dspark" and speculative.tokens,
        # One chain of tokens, not a tree: most attention kernels cannot check a tree across pages.
        "eagle-topk" if drafted else "ngram-max-bfs-breadth": 1,
        "num-draft-tokens": speculative.tokens + 1,  # It counts the token that is verified anyway.
    }
    uno = [Setting("--uno-lora-path", worker.draft_path, source), Setting("--attention-backend", "fa3")]
    return [
        *(Setting(f"--speculative-{name}", value, source) for name, value in values.items()),
        *uno * (method == "uno"),
    ]


def _ranks(worker: Worker) -> Ranks:
    # Dynamo serves from rank 0 only. The others pass on their KV events under its identity.
    nodes = worker.placement.nodes
    shared = f"--nnodes {nodes} --dist-init-addr {LEADER}:{RENDEZVOUS_PORT} --node-rank".split()
    return Ranks([[*shared, str(rank)] for rank in range(nodes)])


def _env(worker: Worker) -> dict[str, str]:
    env: dict[str, str] = {"SGLANG_HOST_IP": base.POD_IP}
    if worker.spec.disaggregated:
        env["SGLANG_DISAGGREGATION_NIXL_BACKEND"] = "LIBFABRIC" if worker.efa else "UCX"
    if rules.needs_whole_shared(worker.facts, worker.placement.layout):
        env["SGLANG_SHARED_EXPERT_TP1"] = "1"
    if experts.low_latency(worker):
        env["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] = str(batch.sglang_step(worker))
    if worker.all_to_all == "NVLink":
        tokens = batch.sglang_prompt_step(worker) * worker.reads_prompts + batch.sglang_step(worker)
        env["SGLANG_FLASHINFER_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] = str(max(1024, tokens))
    return env | (experts.deep_ep_env(worker, batch.sglang_step(worker)) if worker.all_to_all else {})


def _check(worker: Worker, flags: Mapping[str, object], report: Report) -> None:
    spec, model, placement = worker.spec, worker.spec.model, worker.placement
    extra = f"spec.{worker.role}.extraArgs"
    report.one_of(spec, "spec.kvCache.dtype", _kv_dtype(worker), KV_DTYPES)
    report.one_of(spec, "spec.model.quantization", _quantization(worker), QUANTIZATIONS)
    _check_speculation(worker, report)
    if model.yarn:
        message = (
            "SGLang's override drops the model's rope_theta; give all rope_parameters to --json-model-override-args"
        )
        report.refuse(base.YARN, f"{message} in spec.engine.extraArgs instead")
    experts.check(worker, report)
    experts.check_step(worker, batch.sglang_step(worker), "lower --max-running-requests", report)
    base.refuse_loop_guard(worker, report)
    base.check_stored(worker, _quantization(worker), "awq|gptq|wna16", report)
    report.one_of(spec, "spec.model.structuredOutputs.backend", _grammar(worker), GRAMMARS)
    if (size := spec.kv_cache.block_size) and size & (size - 1) and "--chunked-prefill-size" not in flags:
        cause = "SGLang needs a size that divides its prefill chunk"
        report.unsupported(spec, "spec.kvCache.blockSize", cause, "use a power of two, such as 64")
    if worker.offload and not _offload(worker) and spec.kv_cache.offload and spec.kv_cache.offload.pool:
        report.refuse("spec.kvCache.offload.pool", "SGLang's decode workers keep no prefix cache; set prefill")
    if 0 < _offload(worker) < placement.gpus_per_pod * _GB:
        message = f"SGLang takes whole gigabytes for each GPU; give at least {placement.gpus_per_pod}G"
        report.refuse("spec.kvCache.offload.cpuMemory", message)
    if spec.disaggregated and str(flags.get("--host")).startswith(("127.", "localhost", "::1")):
        report.refuse(extra, "with a loopback --host, decode cannot reach prefill; remove it")
    if model.tool_call_parser and "--tool-call-parser" in flags:
        report.refuse(extra, "--tool-call-parser contradicts spec.model.toolCallParser; remove one of the two")
    if "--disable-radix-cache" in flags and _offload(worker):
        report.refuse(extra, "--disable-radix-cache contradicts spec.kvCache.offload; remove one of the two")
    elif "--disable-radix-cache" in flags and worker.reads_prompts:
        report.warn(extra, f"without the radix cache {base.BLIND}")


def _check_speculation(worker: Worker, report: Report) -> None:
    base.check_method(worker, _ALGORITHMS, report)
    base.check_mtp(worker, report)
    gpu_type = worker.placement.gpu_type
    if worker.speculative and worker.speculative.method == "uno" and gpu_type in BLACKWELL:
        cause = f"SGLang runs uno only on FlashAttention 3, which the {gpu_type} lacks"
        report.unsupported(worker.spec, "spec.model.speculative.method", cause, "use another method")
    dspark = worker.speculative and worker.speculative.method == "dspark"
    if dspark and worker.placement.layout.data > 1 and worker.all_to_all in ("DeepEP", "NVLink"):
        cause = f"SGLang cannot run dspark speculation over {worker.all_to_all}"
        report.unsupported(worker.spec, experts.ALL_TO_ALL.format(role=worker.role), cause, "use AllGather")


_PARALLEL = "--tp-size --pp-size --dp-size --ep-size --enable-dp-attention --nnodes --node-rank --dist-init-addr"

ENGINE = Engine(
    module="dynamo.sglang",
    settings=_settings,
    ranks=_ranks,
    env=_env,
    check=_check,
    offload=_offload,
    fixed={
        **base.DYNAMO_FIXED,
        **dict.fromkeys(_PARALLEL.split(), PARALLELISM),
        **dict.fromkeys(("--config", "--disagg-config", "--disagg-config-key"), base.NO_FILES),
        "--model-path": "spec.model.name",
        "--revision": "spec.model.revision",
        "--served-model-name": "spec.model.servedName",
        "--kv-events-config": "",
    },
    shared=words(
        """--dtype --quantization --page-size --kv-cache-dtype --json-model-override-args --tokenizer-path
        --mamba-ssm-dtype"""
    ),
    aliases={
        "--model": "--model-path",
        "--tensor-parallel-size": "--tp-size",
        "--pipeline-parallel-size": "--pp-size",
        "--data-parallel-size": "--dp-size",
        "--expert-parallel-size": "--ep-size",
        "--ep": "--ep-size",
        "--nccl-init-addr": "--dist-init-addr",
        **{name: name for name in ("--tool-call-parser", "--disable-radix-cache", "--chunked-prefill-size")},
    },
)

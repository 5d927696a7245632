"""What shortens a worker's start: the compile cache and the streaming loader. Added after the user's templates."""

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.engines.base import Report, Worker
from tandem.engines.checks import main_container
from tandem.manifests import common, scripts, weights

_SHARED, _SHARED_FOLDER = "tandem-compile-cache", "/var/cache/tandem/shared"
_OWN, _OWN_FOLDER = "tandem-kernels", "/var/cache/tandem/own"
_COMPILERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TILELANG_CACHE_DIR": "tilelang",
    "TVM_FFI_CACHE_DIR": "tvm-ffi",
    "TRTLLM_DG_CACHE_DIR": "trtllm-deep-gemm",  # FlashInfer holds a copy of TensorRT-LLM's.
}
_ENGINES = {
    "vllm": {"VLLM_CACHE_ROOT": "vllm", "MINFER_FMHA_CACHE_DIR": "fmha"},
    "sglang": {"SGLANG_CACHE_DIR": "sglang", "SGLANG_JIT_CACHE_DIR": "sglang-jit"},
    "trtllm": {"DG_JIT_CACHE_DIR": "deep-gemm"},  # The other two put it under their own root.
}
_CHOOSE_LOADING = (
    *("--load-format", "--model-loader-extra-config", "--ignore-patterns", "--config-format", "--hf-config-path"),
    *("--safetensors-load-strategy", "--safetensors-prefetch-num-threads", "--safetensors-prefetch-block-size"),
    *("--enable-ep-weight-filter", "--quantization", "--speculative-config", "--spec-method", "--spec-model"),
    *("--model-weights", "--mm-encoder-only", "-q", "-sc"),
)
"""With these the user has chosen how to load, or vLLM reads only some tensors, or wants them in order."""


def apply(worker: Worker, site: Site, template: Json, report: Report) -> None:
    main = main_container(template)
    if _streams(worker, main.get("args", [])):
        main["command"] = scripts.command("stream_weights", *main.get("command", ()))
    if cache := worker.spec.engine.compile_cache:
        _keep_kernels(worker.spec, cache.claim_name, site, template["spec"], main, report)


def _streams(worker: Worker, arguments: list[str]) -> bool:
    """Not on SGLang, whose usual loader reads in parallel, nor across nodes, which would each read every byte."""
    spec = worker.spec
    on_volume = spec.model.cache or spec.model.source.persistent_volume_claim
    whole_model = worker.role in (PREFILL, DECODE) and worker.placement.nodes == 1
    # vLLM takes any unambiguous start of a flag's name.
    named = [word.split("=")[0].split(".")[0].replace("_", "-") for word in arguments if word.startswith("-")]
    chosen = any(flag.startswith(name) for name in named if name != "--model" for flag in _CHOOSE_LOADING)
    return bool(spec.engine.name == "vllm" and on_volume and whole_model and not chosen)


def _keep_kernels(spec: Spec, claim: str, site: Site, pod: Json, main: Json, report: Report) -> None:
    volumes = pod.setdefault("volumes", [])
    claims = {one["name"]: source for one in volumes if (source := one.get("persistentVolumeClaim"))}
    # A pod that names a claim twice never starts.
    shared = next((name for name, source in claims.items() if source.get("claimName") == claim), _SHARED)
    if shared not in claims:
        volumes.append({"name": shared, "persistentVolumeClaim": {"claimName": claim}})
    elif claims[shared].get("readOnly"):
        message = f"the workers also mount {claim} read-only, so they cannot save kernels there; use another claim"
        report.warn("spec.engine.compileCache.claimName", message)
    volumes.append({"name": _OWN, "emptyDir": {}})
    mounts = [{"name": shared, "mountPath": _SHARED_FOLDER}, {"name": _OWN, "mountPath": _OWN_FOLDER}]
    main["volumeMounts"] = [*main.get("volumeMounts", ()), *mounts]

    have = {item["name"] for item in main.setdefault("env", [])}
    folders = _COMPILERS | _ENGINES.get(spec.engine.name, {})
    main["env"] += [common.env(name, f"{_OWN_FOLDER}/live/{to}") for name, to in folders.items() if name not in have]
    entries = f"{_SHARED_FOLDER}/compile-cache"
    main["command"] = scripts.command("compile_cache", entries, _OWN_FOLDER, *main.get("command", ()))

    # A new claim belongs to root. But fsGroup would also change the group of the files on the user's own claims.
    theirs = any(not (name.startswith("tandem-") or source.get("readOnly")) for name, source in claims.items())
    download = spec.model.cache.pod_template.get("spec") or {} if spec.model.cache else {}
    theirs = theirs or "securityContext" in download
    if not theirs and (context := weights.writing(pod.get("securityContext") or {}, site)):
        pod["securityContext"] = context

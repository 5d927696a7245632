"""An encode pool under `dynamo.vllm`. It runs the vision tower alone, and reads few of vLLM's flags."""

from dataclasses import replace

from tandem.engines import base, images, vllm
from tandem.engines.base import Setting, Worker

# Dynamo normalizes pixels, and vLLM 0.31's towers of Qwen2-VL and Qwen2.5-VL would do so again and see next to nothing.
# Dynamo passes no flag on to them, and outside `vllm serve` these variables do nothing but turn that second step off.
_ENV = {"VLLM_HOST_IP": base.POD_IP, "VLLM_USE_RUST_FRONTEND": "1", "VLLM_RUST_FRONTEND_PATH": "unused"}


def _settings(worker: Worker) -> list[Setting]:
    model = worker.spec.model
    return [
        Setting("--model", worker.model_path),
        Setting("--served-model-name", model.served),
        Setting("--disaggregation-mode", worker.role),
        Setting("--trust-remote-code", model.trust_remote_code, "spec.model.trustRemoteCode"),
        images.switch(worker),
    ]


ENGINE = replace(
    vllm.ENGINE,
    settings=_settings,
    ranks=None,
    env=lambda _: _ENV,
    check=lambda *_: None,
    host_memory=lambda _: 0,
    shared=("--embedding-transfer-mode", "--mm-processor-kwargs", "--frontend-decoding"),
)
"""`shared` has the flags on which it must agree with the pool that it sends embeddings to."""

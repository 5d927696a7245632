"""An encode pool under `dynamo.vllm`. It runs the vision tower alone, and reads few of vLLM's flags."""

from dataclasses import replace

from tandem.engines import base, images, vllm
from tandem.engines.base import Setting, Worker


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
    env=lambda _: {"VLLM_HOST_IP": base.POD_IP},
    check=lambda *_: None,
    host_memory=lambda _: 0,
    shared=("--embedding-transfer-mode", "--mm-processor-kwargs", "--frontend-decoding"),
)
"""`shared` has the flags on which it must agree with the pool that it sends embeddings to."""

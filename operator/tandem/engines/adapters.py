"""The engine's side of `model.adapters`: room for them, and what cannot serve them."""

from tandem.engines.base import Report, Setting, Worker

_PATH = "spec.model.adapters"
_CANNOT = {
    "sglang": "Dynamo's SGLang worker answers with the base model when it lacks an adapter",
    "trtllm": "Dynamo's TensorRT-LLM worker cannot load adapters",
    "mocker": "the mocker cannot load adapters",
}


def vllm_settings(worker: Worker) -> list[Setting]:
    if not worker.has_adapters:
        return []
    settings = worker.spec.model.adapter_room
    return [
        Setting("--enable-lora", True, _PATH),
        Setting("--max-lora-rank", settings.max_rank, "spec.model.adapterSettings.maxRank"),
        Setting("--max-loras", settings.slots, "spec.model.adapterSettings.slots"),
    ]


def check(worker: Worker, written: dict[str, object], report: Report) -> None:
    """`written` has the flags of `extraArgs`."""
    if not worker.has_adapters:
        return
    if cause := _CANNOT.get(worker.spec.engine.name):
        report.refuse(_PATH, f"{cause}; remove this field, or use the engine vllm")
    elif worker.placement.layout.data % worker.placement.nodes:
        message = f"a {worker.role} engine spans nodes, and only its first pod would have the adapters' files"
        report.refuse(_PATH, f"{message}; keep tensor and pipeline ranks on one node, or merge the adapter's weights")
    for flag in filter(written.get, ("--use-vllm-tokenizer", "--lora-target-modules")):
        report.refuse(_PATH, f"under {flag}, an adapter may not be applied; remove one of the two")

"""Dynamo's GPU-free simulator. It skips the settings that it cannot simulate, but does not pretend to guard."""

from collections.abc import Mapping

from tandem.engines import base
from tandem.engines.base import PARALLELISM, Engine, Ranks, Report, Setting, Worker


def _settings(worker: Worker) -> list[Setting]:
    spec, data = worker.spec, worker.placement.layout.data
    return [
        Setting("--model-path", worker.model_path),
        Setting("--model-name", spec.model.served),
        base.mode(worker),
        Setting("--data-parallel-size", data > 1 and data),
        Setting("--max-model-len", spec.model.max_context_length, "spec.model.maxContextLength"),
        Setting("--block-size", spec.kv_cache.block_size, "spec.kvCache.blockSize"),
        Setting("--max-num-batched-tokens", worker.batch_tokens, base.BATCH_TOKENS),
    ]


def _check(worker: Worker, _: Mapping[str, object], report: Report) -> None:
    base.refuse_loop_guard(worker, report)


ENGINE = Engine(
    module="dynamo.mocker",
    settings=_settings,
    check=_check,
    ranks=lambda worker: Ranks([[], *[None] * (worker.placement.nodes - 1)]),
    offload=lambda _: 0,
    fixed={
        **base.DYNAMO_FIXED,
        **dict.fromkeys(("--is-prefill-worker", "--is-decode-worker"), base.MODE),
        "--model-path": "spec.model.name",
        "--model-name": "spec.model.servedName",
        "--data-parallel-size": PARALLELISM,
        "--extra-engine-args": base.NO_FILES,
    },
    shared=("--block-size", "--sglang-page-size", "--kv-cache-dtype"),
)

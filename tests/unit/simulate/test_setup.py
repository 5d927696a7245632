from pathlib import Path

import pytest

from tandem.api.spec import Spec
from tandem.manifests import queueing
from tandem.simulate import engines
from tandem.simulate.misses import culprit
from tandem.simulate.setup import Setup
from tandem.simulate.traces import Request
from tandem.sizing import catalog

MODEL = "Qwen/Qwen3-32B"
POOL = {"parallelism": {"tensor": 2}, "autoscaling": {"maxReplicas": 9}}
SPEC = {"model": {"name": MODEL}, "gpu": {"type": "h200"}, "slo": {"ttft": "2s"}, "prefill": POOL, "decode": POOL}
SETUP = Setup(catalog.lookup(MODEL), MODEL, 120)


def spec(**changes):
    return Spec.model_validate(SPEC | changes)


def test_a_replay_starts_as_the_operator_would_within_bounds_and_budget():
    def start(rate, **changes):
        workload = {"inputTokens": 8000, "outputTokens": 200, "requestsPerSecond": rate}
        return SETUP.job(spec(workload=workload, **changes), Path()).start

    assert start(None) == {"prefill": 1, "decode": 1}
    assert 1 < start(8)["prefill"] < 9 == start(80)["prefill"]
    assert sum(start(80, gpu={"type": "h200", "budget": 10}).values()) == 5


def test_host_memory_becomes_blocks_of_the_kv_format():
    def blocks(dtype):
        cache = {"dtype": dtype, "offload": {"cpuMemory": "16Gi"}}
        return SETUP.job(spec(kvCache=cache), Path()).engines["prefill"]["engine"]["native_host_offload"]

    assert (blocks(None), blocks("fp8")) == ({"num_host_blocks": 1024}, {"num_host_blocks": 2048})


def test_the_simulated_queue_is_the_operators_without_its_limit():
    plain = spec(router={"queue": {"order": "ShortestFirst"}})
    assert engines.routing(spec(router={"queue": {"order": "ShortestFirst", "limit": 4}})).policy == queueing.policy(
        plain
    )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"router": {"extraArgs": ["--router-temperature", "1"]}}, "router.extraArgs"),
        ({"router": {"queue": {"limit": 4}}}, "router.queue.limit"),
        ({"decode": {"extraArgs": ["--max-num-seqs", "4"]}}, "decode.extraArgs"),
        ({"kvCache": {"dtype": "nvfp4"}}, "kvCache.dtype"),
        ({"engine": {"name": "sglang"}, "kvCache": {"offload": {"cpuMemory": "9Gi"}}}, "kvCache.offload"),
        ({"workers": {"podTemplate": {"spec": {"containers": [{"name": "main", "env": []}]}}}}, "workers.podTemplate"),
    ],
)
def test_what_the_simulator_ignores_draws_a_warning(changes, said):
    assert SETUP.warnings(spec(), []) == []
    (warning,) = SETUP.warnings(spec(**changes), [])
    assert said in warning


def test_requests_beyond_the_models_context_draw_a_warning():
    assert "1 requests are longer" in SETUP.warnings(spec(), [Request(0, 50_000, 1), Request(1, 5, 5)])[0]


def test_a_miss_is_laid_to_the_pool_that_caused_it():
    def blamed(**changes):
        record = {"terminal_status": "completed", "ttft_ms": 900, "itl_ms": 20}
        return culprit(record | {"source_held_ms": 0, "destination_reserved_ms": 10} | changes, ttft_ms=1000, itl_ms=30)

    assert [blamed(), blamed(itl_ms=None), blamed(ttft_ms=1001)] == [None, None, "prefill"]
    assert {
        blamed(itl_ms=31),
        blamed(ttft_ms=1001, destination_reserved_ms=800),
        blamed(ttft_ms=1001, source_held_ms=None),
        blamed(terminal_status="rejected"),
    } == {"decode"}

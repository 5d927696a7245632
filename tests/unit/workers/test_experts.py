"""allToAll, expertBalancing and decodeContext: what they render, what they refuse, and the default."""

import json

import pytest

from tandem.api.keys import REFRESH_ANNOTATION
from tandem.api.units import amount
from tandem.sizing.workload import redundant_experts
from tests.unit.workers.building import env, flag, frozen, main, node, refusal, warned

R1 = {"name": "deepseek-ai/DeepSeek-R1", "maxContextLength": 16384}
RDMA = {"transport": "RDMA", "resources": {"rdma/ib": 1}}
RACK = {"gpu": {"type": "gb200"}, "kvTransfer": {"transport": "NVLink"}}


def wide(engine="vllm", gpus=16, over=None, **parallelism):
    pool = {"parallelism": {"tensor": 1, "data": gpus, "expert": gpus} | parallelism}
    return {"model": R1, "engine": {"name": engine}, "kvTransfer": RDMA, "prefill": pool, "decode": pool} | (over or {})


def test_each_role_gets_its_own_mode_of_deep_ep():
    vllm, sglang = (frozen(**wide(engine, allToAll="DeepEP")) for engine in ("vllm", "sglang"))
    trtllm = frozen(**wide("trtllm", 8, allToAll="DeepEP"))
    for role, modes in {
        "prefill": ("deepep_high_throughput", "normal", "DEEPEP"),
        "decode": ("deepep_low_latency", "low_latency", "DEEPEPLOWLATENCY"),
    }.items():
        assert flag(sglang, "--moe-a2a-backend", role) == "deepep"
        found = flag(vllm, "--all2all-backend", role), flag(sglang, "--deepep-mode", role)
        assert (*found, env(trtllm, role)["TRTLLM_FORCE_COMM_METHOD"]) == modes
    assert flag(frozen(**wide("sglang", over={"prefill": None}, allToAll="DeepEP")), "--deepep-mode") == "auto"


def test_deep_ep_takes_the_nics_that_kv_transfer_names():
    revision = frozen(**wide(over={"kvTransfer": RDMA | {"devices": ["mlx5_0:1", "mlx5_1:1"]}}))
    assert env(revision)["NVSHMEM_HCA_LIST"] == "mlx5_0:1,mlx5_1:1" and env(revision)["NVIDIA_GDRCOPY"] == "enabled"


def test_in_a_rack_deep_ep_stays_on_nvlink():
    revision = frozen(**wide(over=RACK, allToAll="DeepEP"))
    assert env(revision)["VLLM_DEEPEP_LOW_LATENCY_USE_MNNVL"] == "1" and "NVIDIA_GDRCOPY" not in env(revision)
    assert env(revision, "prefill")["VLLM_DEEPEP_HIGH_THROUGHPUT_FORCE_INTRA_NODE"] == "1"


@pytest.mark.parametrize(
    ("speculative", "arguments", "requests", "tokens", "depth"),
    [
        (None, [], 4096, 256, None),
        ({"method": "mtp", "tokens": 3}, [], 1024, 256, None),
        ({"method": "mtp", "tokens": 3}, ["--max-running-requests", "2048"], 1024, 512, "2048"),
    ],
)
def test_sglangs_batch_fits_deep_eps_buffers(speculative, arguments, requests, tokens, depth):
    over = {"model": R1 | {"speculative": speculative}, "engine": {"name": "sglang", "extraArgs": arguments}}
    revision = frozen(**wide(over=over, allToAll="DeepEP"))
    assert flag(revision, "--max-running-requests") == str(requests)
    assert env(revision)["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] == str(tokens)
    assert env(revision).get("NVSHMEM_QP_DEPTH") == depth


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_deep_ep_is_the_default_where_the_recipes_use_it(engine):
    revision = frozen(**wide(engine))
    assert revision.resolved.all_to_all == {"prefill": "DeepEP", "decode": "DeepEP"}
    assert warned(revision, "needs IBGDA") and not warned(frozen(**wide(engine, allToAll="DeepEP")), "IBGDA")


@pytest.mark.parametrize(
    "spec",
    [
        wide(gpus=8),
        wide(over={"kvTransfer": {"transport": "TCP"}}),
        wide(over={"kvTransfer": {"transport": "EFA"}}),
        wide(over=RACK),
        wide(over={"prefill": None}),
        wide(over={"model": {"name": "nvidia/GLM-5.2-NVFP4", "maxContextLength": 8192}}),
        wide(over={"engine": {"image": "mine"}}),
        wide(over={"engine": {"extraArgs": ["--all2all-backend", "nixl_ep"]}}),
    ],
)
def test_elsewhere_the_engine_chooses(spec):
    revision = frozen(**spec)
    assert not revision.resolved.all_to_all and "deepep" not in json.dumps(revision.templates)


@pytest.mark.parametrize(
    ("engine", "arguments"),
    [("vllm", ["--max-num-batched-tokens", "8k"]), ("sglang", ["--max-running-requests", "65536"])],
)
def test_the_default_gives_way_to_a_batch_that_deep_ep_cannot_take(engine, arguments):
    over = {"engine": {"name": engine, "extraArgs": arguments}}
    assert frozen(**wide(over=over)).resolved.all_to_all == {"prefill": "DeepEP"}
    assert "takes 1024 tokens a step" in refusal(**wide(over=over, allToAll="DeepEP"))


def test_only_a_refresh_turns_deep_ep_on_and_no_edit_turns_it_off_unsaid():
    current = frozen(**wide())
    released = current.model_copy(update={"resolved": current.resolved.model_copy(update={"all_to_all": {}})})
    assert not frozen(**wide(), drainTimeout="1m", previous=released).resolved.all_to_all
    assert frozen(**wide(), drainTimeout="1m", previous=current).resolved.all_to_all
    assert not frozen(**wide(gpus=32), kvCache={"dtype": "fp8"}, previous=released).resolved.all_to_all
    assert frozen(**wide(), annotations={REFRESH_ANNOTATION: "1"}, previous=released).resolved.all_to_all
    assert frozen(**wide(over={"engine": {"image": "mine"}}), previous=current).resolved.all_to_all
    assert warned(frozen(**wide(over={"kvTransfer": {"transport": "TCP"}}), previous=current), "no longer gets DeepEP")


@pytest.mark.parametrize(("experts", "ways", "copies"), [(256, 16, 32), (256, 72, 32), (384, 96, 96), (8, 4, 4)])
def test_copies_of_experts_fill_every_gpu(experts, ways, copies):
    assert redundant_experts(experts, ways) == copies


def test_balancing_gives_each_engine_the_same_slots():
    vllm, sglang = (frozen(**wide(engine, 72, RACK, expertBalancing=True)) for engine in ("vllm", "sglang"))
    assert "--enable-eplb" in main(vllm)["args"] and flag(vllm, "--eplb-config") == '{"num_redundant_experts":32}'
    assert "--enable-eplb" in main(sglang)["args"] and flag(sglang, "--ep-num-redundant-experts") == "32"
    trtllm = frozen(**wide("trtllm", 8, expertBalancing=True))
    assert json.loads(flag(trtllm, "--override-engine-args"))["moe_config"]["load_balancer"]["num_slots"] == 288
    assert amount(main(trtllm)["resources"]["requests"]["memory"]) > 650 * 2**30


def test_the_planner_picks_a_layout_that_the_fields_can_use():
    sizes = dict.fromkeys(("tensor", "data", "pipeline"))
    for engine in ("vllm", "sglang", "trtllm"):
        decode = {"parallelism": sizes | {"allToAll": "NVLink", "strategy": "Latency"}}
        spec = {"model": {"name": "Qwen/Qwen3-30B-A3B"}, "engine": {"name": engine}, "prefill": None, "decode": decode}
        layout = frozen(**spec).resolved.pools["decode"].layout
        assert layout.expert == layout.gpus > 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"decode": {"parallelism": {"allToAll": "DeepEP"}}}, "allToAll: the model has no experts"),
        ({"decode": {"parallelism": {"expertBalancing": True}}}, "expertBalancing: the model has no experts"),
        (wide(expert=1, allToAll="DeepEP"), "set expert to 16"),
        (wide(expert=1, expertBalancing=True), "set expert above 1"),
        (wide(gpus=24, allToAll="DeepEP"), "set expertBalancing"),
        (wide(allToAll="NVLink"), "only in a rack"),
        (wide("sglang", over=RACK, tensor=2, data=8, allToAll="NVLink"), "set tensor to 1, and data and expert to 16"),
        (wide(over={"kvTransfer": {"transport": "EFA"}}, allToAll="DeepEP"), "needs InfiniBand or RoCE"),
        (wide(over={"kvTransfer": {"transport": "Auto"}, "nodes": [node()]}, allToAll="DeepEP"), "Auto chose TCP"),
        (wide(over={"gpu": {"type": "gb200"}}, allToAll="DeepEP"), "only for pods of 8 GPUs, not 4"),
        (wide(over={"gpu": {"type": "a100"}}, allToAll="DeepEP"), "not the a100"),
        (wide(over={"engine": {"extraArgs": ["--all2all-backend=pplx"]}}, allToAll="DeepEP"), "parallelism.allToAll"),
        (wide(tensor=8, data=2, decodeContext=3), "3 does not divide tensor"),
        (wide(tensor=8, data=2, decodeContext=4), "only if all 8 GPUs"),
        (wide("sglang", tensor=8, data=2, decodeContext=8), "only on vLLM"),
        ({"decode": {"parallelism": {"decodeContext": 2}}}, "latent attention"),
        ({"prefill": None, "decode": {"parallelism": {"decodeContext": 2}}}, "set tensor to 16"),
    ],
)
def test_what_cannot_work_is_refused_by_name(spec, message):
    assert message in refusal(**spec)


def test_an_image_may_bring_a_deep_ep_for_efa():
    over = {"kvTransfer": {"transport": "EFA"}, "engine": {"image": "mine"}}
    assert warned(frozen(**wide(over=over, allToAll="DeepEP")), "works only if spec.engine.image has more")


def test_decode_context_makes_room_for_a_longer_context():
    decode = {"parallelism": {"tensor": 8}}
    spec = {"model": {"name": "moonshotai/Kimi-K2.5"}, "gpu": {"type": "h100-nvl"}, "prefill": None}
    assert warned(frozen(**spec, decode=decode), "may not fit")
    split = frozen(**spec, decode={"parallelism": {"tensor": 8, "decodeContext": 8}})
    assert flag(split, "--decode-context-parallel-size") == "8" and not warned(split, "may not fit")


def test_vllms_step_grows_with_the_sequences_that_it_must_hold():
    revision = frozen(**wide(over={"engine": {"extraArgs": ["--max-num-seqs", "512"]}}))
    assert flag(revision, "--max-num-batched-tokens") == "512" and env(revision)["NVSHMEM_QP_DEPTH"] == "2048"
    assert "--max-num-batched-tokens" not in main(revision, "prefill")["args"]


def test_offline_auto_may_yet_find_the_rdma_that_deep_ep_needs():
    assert warned(
        frozen(**wide(over={"kvTransfer": {"transport": "Auto"}}, allToAll="DeepEP")), "unless Auto finds RDMA"
    )


def test_tensorrt_llm_spans_nodes_only_if_it_must():
    def nodes(model):
        unsized = {"parallelism": dict.fromkeys(("tensor", "data", "pipeline"))}
        revision = frozen(model={"name": model}, engine={"name": "trtllm"}, prefill=unsized, decode=unsized)
        return min(pool.nodes for pool in revision.resolved.pools.values()), revision.resolved.pools["decode"].nodes

    assert nodes("zai-org/GLM-5.3-FP8") == (1, 1)
    assert nodes("moonshotai/Kimi-K3")[0] > 1

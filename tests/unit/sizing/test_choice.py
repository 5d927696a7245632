import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.problems import Refusal
from tandem.api.revision import Layout, Placement
from tandem.sizing import catalog, transfer
from tandem.sizing.gpus import GPUS
from tandem.sizing.speed import Replica
from tests.unit.sizing.specs import DEEPSEEK, LLAMA, QWEN_MOE, SMALL, node, planned, refused, sizes, warned

CODER = "Qwen/Qwen3-Coder-480B-A35B-Instruct"
SHORT = {"maxContextLength": 8192}
SLO = {"ttft": "2s", "itl": "30ms"}


def gpus(result, role="decode"):
    return result.pools[role].layout.gpus


def test_a_small_model_takes_one_gpu_a_replica():
    result = planned(gpu="l40s", prefill={})
    assert (gpus(result, "prefill"), gpus(result), result.warnings) == (1, 1, ())


def test_prefill_is_as_narrow_as_fits_and_decode_as_wide_as_pays():
    result = planned(LLAMA, prefill={}, model=SHORT, slo=SLO)
    assert (gpus(result, "prefill"), gpus(result)) == (2, 8)


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_latency_spends_gpus_on_its_own_pool_only(role):
    result = planned("Qwen/Qwen3-32B", "h200", **{"prefill": {}, role: {"strategy": "Latency"}})
    usual = planned("Qwen/Qwen3-32B", "h200", prefill={})
    assert {each for each in result.pools if gpus(result, each) > gpus(usual, each)} == {role}


def test_a_tight_slo_widens_the_replica_and_an_impossible_one_warns():
    loose, tight = (planned(LLAMA, "b200", prefill={}, slo={"ttft": ttft}) for ttft in ("5s", "300ms"))
    assert gpus(tight, "prefill") > gpus(loose, "prefill")
    assert warned(planned(LLAMA, prefill={}, slo={"itl": "1ms"}), "spec.slo.itl")


def test_quantization_kv_dtype_and_context_each_shrink_the_replica():
    assert gpus(planned(LLAMA, prefill={}), "prefill") == 4
    assert gpus(planned(LLAMA, prefill={}, model=SHORT), "prefill") == 2
    assert gpus(planned(LLAMA, prefill={}, model={"quantization": "fp8"}), "prefill") == 2
    assert gpus(planned("Qwen/Qwen3-32B", prefill={}), "prefill") == 2
    assert gpus(planned("Qwen/Qwen3-32B", prefill={}, kvCache={"dtype": "fp8_e4m3"}), "prefill") == 1


@pytest.mark.parametrize(
    "speculative",
    [
        {"method": "mtp"},
        {"method": "eagle3", "draftModel": {"name": "org/draft"}},
        {"method": "draft", "draftModel": {"name": "org/draft"}},
        {"method": "draft", "draftModel": {"name": SMALL}},
    ],
)
def test_a_draft_takes_room_from_the_kv_cache(speculative):
    plain, drafted = (
        planned(DEEPSEEK, "b300", decode={"tensor": 8}, model=model).options["decode"][0].estimate.kv_tokens
        for model in ({}, {"speculative": speculative})
    )
    assert 0 < drafted < plain


def test_latent_kv_is_copied_by_tensor_ranks_and_split_by_data_ranks():
    tensor, data = (planned(DEEPSEEK, "b300", decode=each) for each in ({"tensor": 8}, {"tensor": 1, "data": 8}))
    assert data.options["decode"][0].estimate.kv_tokens > 6 * tensor.options["decode"][0].estimate.kv_tokens


@pytest.mark.parametrize(("gpu", "least", "most"), [("h200", 0.65, 0.85), ("b200", 0.499, 0.501)])
def test_an_fp8_cache_halves_attention_time_only_from_blackwell_on(gpu, least, most):
    def seconds_for_context(dtype):
        """What a longer prompt adds to a decode step, which is attention alone."""
        work = planned(gpu=gpu, kvCache={"dtype": dtype}).workload
        long, short = (Replica("vllm", each, Layout(), GPUS[gpu], 1, 50) for each in (work, replace(work, context=500)))
        return long.decode_seconds(32) - short.decode_seconds(32)

    assert least < seconds_for_context("fp8") / seconds_for_context("auto") < most


def test_whole_experts_cost_a_small_batch_more_than_slices_and_a_large_one_hardly_so():
    """With few tokens one GPU may get all the experts that they pick. With many, every GPU reads all that it holds."""
    work = planned(CODER, "h200", model=SHORT).workload
    whole, sliced = (Replica("vllm", work, Layout(tensor=8, expert=each), GPUS["h200"], 8, 50) for each in (8, 1))
    few, many = (whole.pass_seconds(batch) / sliced.pass_seconds(batch) for batch in (2, 128))
    assert few > 1.1 and many < 1.07


def test_experts_stay_whole_where_their_slices_would_be_padded_but_a_running_layout_stays():
    asked = {"prefill": {}, "model": SHORT, "slo": SLO, "decode": {"tensor": 8}}
    assert sizes(planned(CODER, "b200", **asked)) == (8, 1, 1, 8)
    earlier = {"decode": Placement(layout=Layout(tensor=8), gpu_type="b200", gpus_per_node=8)}
    assert sizes(planned(CODER, "b200", **asked, previous=earlier, keep=["decode"])) == (8, 1, 1, 1)


def test_a_written_tensor_size_gets_data_ranks_only_to_fit():
    assert gpus(planned(DEEPSEEK, "h200", decode={"tensor": 8}, slo=SLO)) == 8
    assert sizes(planned(DEEPSEEK, "h200", decode={"tensor": 2}))[:3] == (2, 1, 4)


def test_the_least_replicas_fit_the_budget():
    pools = {"prefill": {"replicas": 2}, "decode": {"replicas": 3}}
    result = planned(LLAMA, {"type": "h100", "budget": 16}, model=SHORT, slo=SLO, pools=pools)
    assert (gpus(result, "prefill"), gpus(result), result.warnings) == (2, 4, ())


def test_a_budget_is_refused_only_below_one_replica_of_each_pool():
    problem = refused(LLAMA, {"type": "h100", "budget": 7}, prefill={})
    assert (problem.path, "set 8 or more" in problem.message) == ("spec.gpu.budget", True)
    assert gpus(planned(LLAMA, {"type": "h100", "budget": 8}, pools={"decode": {"replicas": 3}})) == 4


def test_the_choice_fits_the_nodes_that_exist():
    result = planned(LLAMA, {}, decode={"strategy": "Latency"}, nodes=[node("NVIDIA-H200", 2)])
    assert (gpus(result), result.warnings) == (2, ())


def test_a_kept_layout_outlives_a_new_slo():
    before = planned(LLAMA, "b200", prefill={})
    after = planned(LLAMA, "b200", prefill={}, slo={"itl": "9ms"}, previous=before.pools, keep=["prefill", "decode"])
    assert after.pools == before.pools != planned(LLAMA, "b200", prefill={}, slo={"itl": "9ms"}).pools


def test_a_kept_layout_gives_way_when_it_cannot_pair_with_the_other_pool():
    earlier = {"prefill": Placement(layout=Layout(tensor=8, expert=8), gpu_type="h200", gpus_per_node=8)}
    result = planned(QWEN_MOE, "h200", prefill={}, decode={"tensor": 4}, previous=earlier, keep=["prefill"])
    assert sizes(result, "prefill")[0] <= 4


def moved(name, gpu, prefill, decode, *, tcp=False):
    options = planned(name, gpu, prefill={"tensor": prefill}, decode={"tensor": decode}).options
    return transfer.between(*(each[0].estimate.server.replica for each in options.values()), 32768, tcp=tcp)


def test_transfer_counts_each_copy_of_the_cache():
    assert moved(LLAMA, "h100", 4, 8).size == 32768 * catalog.lookup(LLAMA).kv_bytes_per_token
    assert moved(DEEPSEEK, "h200", 8, 8).size == 8 * 32768 * catalog.lookup(DEEPSEEK).kv_bytes_per_token
    assert moved(LLAMA, "h100", 4, 8).seconds < moved(LLAMA, "h100", 4, 8, tcp=True).seconds


NAMES = [SMALL, LLAMA, DEEPSEEK, QWEN_MOE, "openai/gpt-oss-120b", "moonshotai/Kimi-K3", "Qwen/Qwen3.5-27B"]
SIZE = st.sampled_from([1, 1, 2, 2, 3, 4, 8, 16])
PARALLELISM = st.dictionaries(st.sampled_from(["tensor", "pipeline", "data", "expert"]), SIZE, max_size=2)
CASES = st.fixed_dictionaries(
    {
        "name": st.sampled_from(NAMES),
        "gpu": st.fixed_dictionaries({"type": st.sampled_from(sorted(GPUS)), "perNode": st.sampled_from([8, 4, 6, 1])}),
        "engine": st.sampled_from(["vllm", "sglang", "trtllm"]),
        "prefill": st.none() | PARALLELISM,
        "decode": PARALLELISM,
        "slo": st.sampled_from([{}, SLO]),
    }
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(CASES)
def test_any_plan_honours_what_was_written_and_passes_when_written_out(case):
    try:
        result = planned(**case)
    except Refusal as refusal:
        assert all(re.search(r"work: |; (set|use|give) ", problem.message) for problem in refusal.problems)
        assert all(problem.path.startswith("spec.") for problem in refusal.problems)
        return
    facts = catalog.lookup(case["name"])
    for role, pool in result.pools.items():
        assert case[role].items() <= pool.layout.to_json().items()
        assert facts.heads % pool.layout.tensor == 0
        assert pool.gpus_per_pod * pool.nodes == pool.layout.gpus
        assert pool.gpus_per_pod <= case["gpu"]["perNode"]
        assert pool.layout.gpus * GPUS[pool.gpu_type].memory * 1.03 >= facts.weight_bytes
    written = {role: pool.layout.to_json() for role, pool in result.pools.items()}
    assert planned(**case | written).pools == result.pools

import re

import pytest

from tests.unit.sizing.specs import DEEPSEEK, LLAMA, QWEN_MOE, SMALL, planned, refused, sizes, warned

EAGLE = {"method": "eagle3", "draftModel": {"name": "org/draft"}}


def test_a_tensor_size_that_does_not_divide_the_heads_is_refused_with_those_that_do():
    problem = refused(decode={"tensor": 3})
    assert problem.path == "spec.decode.parallelism.tensor"
    assert "32 attention heads" in problem.message
    assert problem.message.endswith("1, 2, 4, 8, 16, 32")


def test_an_aggregated_pool_may_have_three_pipeline_stages():
    assert sizes(planned(decode={"tensor": 1, "pipeline": 3})) == (1, 3, 1, 1)


def test_without_a_model_config_written_sizes_only_warn():
    result = planned("org/private", decode={"tensor": 3})
    assert sizes(result) == (3, 1, 1, 1)
    assert warned(result, "not checked against the model")
    assert sizes(planned("org/private", decode={"tensor": 2, "expert": 8})) == (2, 1, 4, 8)


def test_without_a_model_config_or_sizes_one_of_them_is_asked_for():
    problem = refused("org/private")
    assert problem.path == "spec.decode.parallelism"
    assert "configMapRef" in problem.message


@pytest.mark.parametrize(
    ("name", "engine", "given", "field", "cause"),
    [
        ("mistralai/Mixtral-8x22B-v0.1", "vllm", {"tensor": 12}, "tensor", "8 KV heads"),
        ("Qwen/Qwen3.5-397B-A17B", "vllm", {"tensor": 32}, "tensor", "16 groups"),
        ("deepseek-ai/DeepSeek-V4-Flash", "vllm", {"tensor": 16}, "tensor", "8 groups"),
        (SMALL, "vllm", {"tensor": 1, "pipeline": 37}, "pipeline", "36 layers"),
        (SMALL, "vllm", {"tensor": 2, "expert": 2}, "expert", "no experts"),
        (QWEN_MOE, "sglang", {"tensor": 1, "data": 8, "expert": 3}, "expert", "128 experts"),
        (QWEN_MOE, "sglang", {"tensor": 8, "expert": 1}, "expert", "FP8 blocks"),
        (QWEN_MOE, "sglang", {"tensor": 4, "data": 1, "expert": 8}, "expert", "tensor x data"),
        (QWEN_MOE, "vllm", {"tensor": 8, "expert": 4}, "expert", "all 8 GPUs"),
        (QWEN_MOE, "trtllm", {"tensor": 2, "data": 2}, "tensor", "not by both"),
        (LLAMA, "vllm", {"tensor": 1}, "tensor", "GiB of memory for weights"),
    ],
)
def test_a_refusal_names_the_field_the_cause_and_values_that_work(name, engine, given, field, cause):
    problem = refused(name, "h200", engine, decode=given)
    assert problem.path == f"spec.decode.parallelism.{field}"
    assert cause in problem.message
    for value in re.search(r"values that work: ([\d, ]*\d)", problem.message)[1].split(", "):
        assert getattr(
            planned(name, "h200", engine, decode=given | {field: int(value)}).pools["decode"].layout, field
        ) == int(value)


@pytest.mark.parametrize(
    ("name", "engine", "prefill", "decode", "path", "cause"),
    [
        (SMALL, "vllm", {}, {"pipeline": 2}, "decode.parallelism.pipeline", "NIXL"),
        (SMALL, "vllm", {"pipeline": 2}, {}, "prefill.parallelism.pipeline", "NIXL"),
        (
            QWEN_MOE,
            "vllm",
            {"tensor": 8},
            {"tensor": 4},
            "decode.parallelism.tensor",
            "4 KV heads; tensor values that work: 8, 16",
        ),
        ("org/private", "vllm", {"tensor": 4}, {"tensor": 6}, "decode.parallelism.tensor", "1, 2, 4, 8"),
        (SMALL, "sglang", {"pipeline": 2}, {"pipeline": 3}, "decode.parallelism.pipeline", "work: 1, 2"),
    ],
)
def test_pools_that_cannot_exchange_kv_are_refused(name, engine, prefill, decode, path, cause):
    problem = refused(name, "h200", engine, prefill, decode)
    assert problem.path == f"spec.{path}"
    assert cause in problem.message


def test_latent_attention_moves_between_any_tensor_sizes_that_divide():
    for engine in ("vllm", "sglang"):
        assert planned(DEEPSEEK, "b200", engine, {"tensor": 8}, {"tensor": 1, "data": 8}).warnings == ()


def test_sglang_gets_no_data_ranks_with_ngram_speculation():
    ngram = {"speculative": {"method": "ngram"}}
    assert sizes(planned(DEEPSEEK, "b200", "sglang", model=ngram))[2] == 1
    assert refused(DEEPSEEK, "b200", "sglang", None, {"data": 8}, ngram).path == "spec.decode.parallelism.data"


def test_sglang_pipelines_speculate_only_with_mtp_on_prefill():
    staged, mtp = {"tensor": 4, "pipeline": 2}, {"speculative": {"method": "mtp"}}
    assert sizes(planned(DEEPSEEK, "h200", "sglang", staged, {}, mtp), "prefill")[:2] == (4, 2)
    assert "speculation" in refused(DEEPSEEK, "h200", "sglang", None, staged, mtp).message
    assert "speculation" in refused(LLAMA, "h200", "sglang", staged, {}, {"speculative": EAGLE}).message


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ((SMALL, "h100", "sglang", {"tensor": 1}, {"tensor": 2}), "unequal tensor sizes"),
        ((SMALL, "h100", "vllm", None, {"data": 2}), "dense model"),
        ((SMALL, "h100", "vllm", None, {"pipeline": 5}), "uneven stages"),
        ((SMALL, {"type": "h100", "perNode": 2}, "vllm", None, {"tensor": 8}), "spans nodes of 2"),
        ((QWEN_MOE, "h200", "vllm", None, {"tensor": 8, "expert": 1}), "FP8 blocks"),
        ((QWEN_MOE, "h200", "vllm", None, {"tensor": 1, "data": 6, "expert": 6}), "does not divide the 128 experts"),
        (("meta-llama/Llama-4-Scout-17B-16E-Instruct", "h100"), "32768 would take 1"),
        (("nvidia/GLM-5.2-NVFP4", "h200"), "cannot compute in nvfp4"),
    ],
)
def test_what_is_not_certain_to_fail_only_warns(arguments, warning):
    assert warned(planned(*arguments), warning)


def test_a_context_that_does_not_fit_names_one_that_does():
    problem = refused(LLAMA, decode={"tensor": 2})
    longest = int(re.search(r"maxContextLength to (\d+)", problem.message)[1])
    assert planned(LLAMA, decode={"tensor": 2}, model={"maxContextLength": longest}).warnings == ()
    assert warned(planned(LLAMA, decode={"tensor": 2}, model={"maxContextLength": longest + 1024}), "may not fit")


def test_an_engine_that_shortens_the_context_is_refused_only_if_the_length_was_asked_for():
    assert warned(planned(LLAMA, engine="sglang", decode={"tensor": 2}), "may not fit")
    assert (
        "131072 tokens" in refused(LLAMA, "h100", "sglang", None, {"tensor": 2}, {"maxContextLength": 131072}).message
    )


def test_extra_arguments_that_free_memory_turn_a_refusal_into_a_warning():
    engine = {"extraArgs": ["--cpu-offload-gb=80"]}
    assert warned(planned(LLAMA, engine=engine, decode={"tensor": 1}), "may not fit")


def test_a_context_beyond_the_models_needs_rope_scaling():
    long = {"maxContextLength": 131072}
    problem = refused(model=long)
    assert (problem.path, "40960" in problem.message) == ("spec.model.maxContextLength", True)
    assert planned(model=long, engine={"extraArgs": ["--hf-overrides", "{}"]}).workload.context == 131072


def test_mtp_needs_a_model_that_has_it():
    assert refused(model={"speculative": {"method": "mtp"}}).path == "spec.model.speculative.method"


def test_a_model_too_large_for_one_node_of_tensorrt_llm_spans_several():
    assert planned(DEEPSEEK, "h100", "trtllm").pools["decode"].nodes > 1


def test_a_replica_spans_the_fewest_nodes_that_share_it_equally():
    pool = planned(LLAMA, {"type": "h100", "perNode": 6}, decode={"tensor": 16}).pools["decode"]
    assert (pool.nodes, pool.gpus_per_pod) == (4, 4)


def test_pods_may_not_cut_a_tensor_group_unevenly():
    assert (
        "unevenly"
        in refused(LLAMA, {"type": "h100", "perNode": 6}, "sglang", None, {"tensor": 4, "pipeline": 3}).message
    )


def test_the_mocker_needs_no_model_gpu_or_nodes():
    result = planned("org/any", {}, "mocker", {}, {"tensor": 16}, nodes=())
    assert (sizes(result, "prefill"), result.pools["decode"].nodes, result.warnings) == ((1, 1, 1, 1), 1, ())
    assert planned("org/any", {"perNode": 1}, "mocker", None, {"tensor": 2}).pools["decode"].nodes == 2


def _with(*arguments, engine="vllm"):
    return {"engine": {"name": engine, "extraArgs": list(arguments)}}


@pytest.mark.parametrize(
    ("arguments", "context"),
    [(["--max-model-len", "8192"], 8192), (["--max_model_len=8K"], 8192), (["--max-model-len", "auto"], 131072)],
)
def test_a_context_that_extra_args_shorten_is_not_refused_for_the_models_own(arguments, context):
    assert "131072 tokens" in refused(LLAMA, "l40s", decode={"tensor": 4}).message
    assert planned(LLAMA, "l40s", decode={"tensor": 4}, **_with(*arguments)).workload.context == context


@pytest.mark.parametrize(("engine", "flag"), [("vllm", "--max-model-len"), ("sglang", "--context-length")])
def test_a_context_flag_beyond_the_model_is_refused_where_it_was_written(engine, flag):
    assert refused(**_with(flag, "1000000", engine=engine)).path == "spec.engine.extraArgs"
    assert refused(engine=engine, pools={"decode": {"extraArgs": [flag, "1000000"]}}).path == "spec.decode.extraArgs"


@pytest.mark.parametrize("arguments", [("--load-format", "fastsafetensors"), ("--kv-cache-dtype", "fp8")])
def test_flags_that_leave_the_weights_as_they_are_do_not_turn_the_memory_check_off(arguments):
    assert "131.4 GiB of memory for weights" in refused(LLAMA, decode={"tensor": 1}, **_with(*arguments)).message


def test_a_kv_dtype_in_extra_args_counts():
    assert planned(**_with("--kv-cache-dtype=fp8")).workload.facts.precision.kv == "fp8"


def test_the_share_of_the_gpu_that_vllm_is_given_counts():
    small = _with("--gpu-memory-utilization", "0.15")
    assert sizes(planned(**small))[0] > 1
    assert "values that work: 4" in refused(decode={"tensor": 1}, **small).message


def test_suggested_values_also_work_with_the_other_pool():
    assert refused(prefill={"tensor": 3}, decode={"tensor": 4}).message.endswith("values that work: 1, 2, 4, 8")


KIMI, HYBRID = "moonshotai/Kimi-K3", "Qwen/Qwen3.5-35B-A3B"  # Both have recurrent layers; the second, 2 KV heads.


@pytest.mark.parametrize(("name", "gpu", "prefill", "decode"), [(KIMI, "gb300", 2, 1), (HYBRID, "h200", 2, 4)])
def test_vllm_refuses_tensor_sizes_that_give_recurrent_models_blocks_that_cannot_pair(name, gpu, prefill, decode):
    pools = {"prefill": {"tensor": prefill}, "decode": {"tensor": decode}}
    cached, uncached = ({"name": "vllm", "extraArgs": [f"--{no}enable-prefix-caching"]} for no in ("", "no-"))
    assert "its own KV block size" in refused(name, gpu, cached, **pools).message
    assert warned(planned(name, gpu, **pools), "decode runs without a prefix cache")
    assert not warned(planned(name, gpu, uncached, **pools), "its own KV block size")


@pytest.mark.parametrize(("prefill", "decode", "doubtful"), [(1, 2, False), (2, 1, False), (4, 4, False), (4, 2, True)])
def test_vllm_takes_the_tensor_sizes_that_may_pair_for_recurrent_models(prefill, decode, doubtful):
    result = planned(HYBRID, "h200", prefill={"tensor": prefill}, decode={"tensor": decode})
    assert warned(result, "its own KV block size") == doubtful


def test_the_planner_follows_the_written_tensor_size_of_a_recurrent_model():
    assert sizes(planned(HYBRID, "h200", prefill={"tensor": 4}))[0] == 4


def test_sglang_refuses_to_split_the_fp8_blocks_of_layers_that_it_cannot_leave_whole():
    problem = refused("Qwen/Qwen3-32B-FP8", engine="sglang", decode={"tensor": 2, "data": 8})
    assert "cuts the model's MLP over tensor x data" in problem.message

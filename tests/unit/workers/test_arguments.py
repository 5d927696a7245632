"""Typed fields on each engine's command line, and the `extraArgs` that may stand beside them."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.problems import Refusal
from tests.unit.sizing.specs import SMALL, config_of
from tests.unit.workers.building import REAL_ENGINES, flag, frozen, main, pod, refusal, warned

TYPED = {"model": {"maxContextLength": 8192, "trustRemoteCode": True}, "kvCache": {"blockSize": 64, "dtype": "fp8"}}


@pytest.mark.parametrize(
    ("engine", "written", "field"),
    [
        ("vllm", "--model other/model", "spec.model.name"),
        ("vllm", "--revision=v2", "spec.model.revision"),
        ("vllm", "--tensor-parallel-size 4", "spec.decode.parallelism"),
        ("vllm", "--tensor_parallel_size=4", "spec.decode.parallelism"),
        ("vllm", "--tensor-par 4", "spec.decode.parallelism"),
        ("vllm", "-tp 4", "spec.decode.parallelism"),
        ("vllm", "-t=4", "spec.decode.parallelism"),
        ("vllm", "-n2", "spec.decode.parallelism"),
        ("vllm", "--block-s 32", "spec.kvCache.blockSize"),
        ("vllm", "--no-trust-remote-code", "spec.model.trustRemoteCode"),
        ("vllm", "--kv-transfer-config.kv_role kv_both", "spec.kvTransfer"),
        ("vllm", """--kv_transfer_config '{"kv_connector": "Other"}'""", "spec.kvTransfer"),
        ("vllm", "--kv-transfer-config null", "remove"),
        ("vllm", "--kv-events-config.enable_kv_cache_events=false", "remove it"),
        ("vllm", "--kv-offloading-size 8", "spec.kvCache.offload"),
        ("vllm", "--config engine.yaml", "use extraArgs"),
        ("vllm", "--namespace other", "remove it"),
        ("sglang", "--model other/model", "spec.model.name"),
        ("sglang", "--tp 4", "spec.decode.parallelism"),
        ("sglang", "--ep=4", "spec.decode.parallelism"),
        ("sglang", "--tensor-parallel-size 4", "spec.decode.parallelism"),
        ("sglang", "--page-size 16", "spec.kvCache.blockSize"),
        ("sglang", "--disaggregation-transfer-backend mooncake", "spec.kvTransfer"),
        ("sglang", "--host 127.0.0.1", "loopback"),
        ("trtllm", "--trtllm.tensor_parallel_size 4", "spec.decode.parallelism"),
        ("trtllm", """--override-engine-args '{"kv_cache_config": {"dtype": "auto"}}'""", "spec.kvCache.dtype"),
        ("trtllm", "--extra-engine-args engine.yaml", "--override-engine-args"),
        ("trtllm", "--no-publish-kv-events", "remove it"),
        ("mocker", "--is-prefill", "spec.prefill"),
        ("mocker", "--block-size=16", "spec.kvCache.blockSize"),
    ],
)
def test_a_flag_that_contradicts_the_spec_is_refused_in_any_spelling(engine, written, field):
    said = refusal(**TYPED, engine={"name": engine}, decode={"extraArgs": shlex.split(written)})
    assert said.startswith("spec.decode.extraArgs")
    assert field in said


@pytest.mark.parametrize(
    ("engine", "written"),
    [
        ("vllm", "--dtype float16"),
        ("vllm", "--block_size=32"),
        ("vllm", "-qfp8"),
        ("vllm", "--kv-cache-dtype fp8"),
        ("vllm", "-ac.backend FLASHINFER"),
        ("vllm", """--hf-overrides '{"num_hidden_layers": 2}'"""),
        ("sglang", "--page-size 16"),
        ("trtllm", "--trtllm.kv_cache_config.dtype fp8"),
        ("mocker", "--block-size 16"),
    ],
)
def test_a_flag_that_shapes_the_kv_cache_must_reach_both_pools(engine, written):
    extra, named = {"extraArgs": shlex.split(written)}, {"name": engine}
    for role in ("prefill", "decode"):
        assert "move it to spec.engine.extraArgs" in refusal(engine=named, **{role: extra})
    for role in ("prefill", "decode"):
        shared, each = frozen(engine=named | extra), frozen(engine=named, prefill=extra, decode=extra)
        assert main(shared, role)["args"] == main(each, role)["args"] != main(frozen(engine=named), role)["args"]
    assert frozen(engine=named, prefill=None, decode=extra).templates


def test_other_flags_pass_in_order_and_stay_text():
    shared, own = ["--seed", "-1", "--block-size=64", "--tokenizer-mode", "auto"], ["--x", "$(HF_TOKEN); rm $$ 'a b'"]
    revision = frozen(**TYPED, engine={"extraArgs": shared}, decode={"extraArgs": own})
    assert main(revision)["args"][-7:] == [*shared, "--x", "$$(HF_TOKEN); rm $$$$ 'a b'"]
    assert main(revision)["command"][-3:] == ["python3", "-m", "dynamo.vllm"]
    assert flag(frozen(model={"servedName": "$(POD_UID)"}), "--served-model-name") == "$$(POD_UID)"
    assert "$" not in json.dumps(pod(frozen()))


@pytest.mark.parametrize("extra", [["--seed 1"], ["stray"], ["--seed", "1", "--"], ["--seed", "\0"]])
def test_an_argument_list_that_no_engine_could_read_is_refused(extra):
    assert refusal(engine={"extraArgs": extra}).startswith("spec.engine.extraArgs[")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from((*REAL_ENGINES, "mocker")),
    st.lists(
        st.tuples(
            st.sampled_from(
                ("-", "--", "-n", "--no-", "--trtllm", "--override-engine-args", "--kv-transfer-config", "")
            ),
            st.text('.=+_a{}[]":1 $', max_size=8) | st.just('={"a":' + "[" * 5000),
        ).map("".join),
        max_size=4,
    ),
)
def test_any_arguments_give_a_command_line_or_a_refusal(engine, extra):
    try:
        arguments = main(frozen(engine={"name": engine, "extraArgs": extra}))["args"]
    except Refusal as refused:
        assert all(".extraArgs" in problem.path for problem in refused.problems)
    else:
        assert all(isinstance(word, str) for word in arguments)


@pytest.mark.parametrize("prefill", [{}, None])
@pytest.mark.parametrize("mode", ["KV", "RoundRobin"])
@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_workers_always_publish_kv_events(engine, mode, prefill):
    revision = frozen(engine={"name": engine}, router={"mode": mode}, prefill=prefill)
    for role in revision.templates:
        if engine == "trtllm":
            assert "--publish-kv-events" in main(revision, role)["args"]
        else:
            events = json.loads(flag(revision, "--kv-events-config", role))
            assert (events["publisher"], events.get("enable_kv_cache_events")) == ("zmq", engine == "vllm" or None)


@pytest.mark.parametrize(
    ("engine", "written"),
    [
        ("vllm", "--no-enable-prefix-caching"),
        ("sglang", "--disable-radix-cache"),
        ("trtllm", "--trtllm.kv_cache_config.enable_block_reuse False"),
    ],
)
def test_turning_off_the_prefix_cache_warns_that_routing_is_blind(engine, written):
    assert warned(frozen(engine={"name": engine}, prefill={"extraArgs": written.split()}), "KV routing is blind")


@pytest.mark.parametrize(
    ("engine", "changes", "said"),
    [
        ("vllm", {"model": {"toolCallParser": "hermez"}}, "did you mean hermes?"),
        ("mocker", {"model": {"reasoningParser": "r1"}}, "deepseek_r1"),
        ("vllm", {"kvCache": {"dtype": "fp9"}}, "spec.kvCache.dtype"),
        ("vllm", {"model": {"quantization": "tiny"}}, "spec.model.quantization"),
        ("sglang", {"kvCache": {"blockSize": 48}}, "power of two"),
        ("sglang", {"kvCache": {"offload": {"cpuMemory": "100Mi"}}}, "at least 1G"),
        ("trtllm", {"model": {"structuredOutputs": {"backend": "outlines"}}}, "llguidance, xgrammar"),
        ("trtllm", {"model": {"quantization": "fp8"}}, "does not quantize"),
        ("sglang", {"model": {"speculative": {"method": "ngram"}}, "decode": {"parallelism": {"data": 2}}}, "ngram"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_by_name(engine, changes, said):
    assert said in refusal(engine={"name": engine}, **changes)


def test_another_image_may_know_more_names():
    assert warned(frozen(engine={"image": "newer"}, model={"toolCallParser": "novel"}), "has no 'novel'")


def test_a_checkpoint_is_not_quantized_to_the_format_that_it_has():
    stored = frozen(model={"name": "Qwen/Qwen3-32B-FP8", "quantization": "fp8"})
    assert "--quantization" not in main(stored)["args"]
    assert flag(frozen(model={"quantization": "fp8"}), "--quantization") == "fp8"


def test_offloading_stands_beside_nixl_and_gets_its_memory():
    revision, plain = frozen(kvCache={"offload": {"cpuMemory": "200Gi"}}), frozen()
    nixl, offload = json.loads(flag(revision, "--kv-transfer-config"))["kv_connector_extra_config"]["connectors"]
    assert nixl == json.loads(flag(plain, "--kv-transfer-config"))
    assert offload["kv_connector_extra_config"] == {"cpu_bytes_to_use": 200 * 2**30}
    assert [main(one)["resources"]["requests"]["memory"] for one in (plain, revision)] == ["16Gi", "216Gi"]
    assert pod(revision)["volumes"][0]["emptyDir"]["sizeLimit"] == "216Gi"


def test_sglang_offloads_for_each_gpu_and_only_where_prompts_are_read():
    two = {"parallelism": {"tensor": 2}}
    revision = frozen(engine={"name": "sglang"}, prefill=two, kvCache={"offload": {"cpuMemory": "100G"}})
    assert flag(revision, "--hicache-size", "prefill") == "50"
    assert "--hicache-size" not in main(revision)["args"]
    assert main(revision)["resources"]["requests"]["memory"] == "16Gi"


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_a_checkpoint_that_only_its_name_says_is_quantized_is_not_quantized_again(engine):
    model = {"name": "org/Qwen3-8B-FP8", "quantization": "fp8"}
    revision = frozen(model=model, engine={"name": engine}, config=config_of(SMALL))
    assert "--quantization" not in main(revision)["args"]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_format_that_cannot_be_made_while_loading_needs_a_checkpoint_in_it(engine):
    def awq(name):
        return {"model": {"name": name, "quantization": "awq"}, "engine": {"name": engine}}

    assert "this checkpoint is in fp8" in refusal(**awq("Qwen/Qwen3-32B-FP8"))
    assert warned(frozen(**awq("Qwen/Qwen3-32B")), "declares no quantization; name a checkpoint")
    assert not warned(frozen(**awq("org/Qwen3-8B-AWQ"), config=config_of(SMALL)), "cannot convert")


@pytest.mark.parametrize(
    ("written", "remedy"),
    [
        ("--tool-call-parser hermes", "spec.model.toolCallParser"),
        ("--is-prefill-worker", "spec.prefill"),
        ("--kv-transfer-config.kv_buffer_device gpu", "cuda or cpu"),
        ("-tp 4", "spec.prefill.parallelism and spec.decode.parallelism"),
    ],
)
def test_a_flag_that_would_stop_vllm_in_both_pools_is_refused_once(written, remedy):
    said = refusal(engine={"extraArgs": written.split()})
    assert said.count("spec.engine.extraArgs") == 1
    assert remedy in said


def test_a_misspelt_connector_key_draws_a_warning():
    written = ["--kv-transfer-config", '{"kv_connector_extra_config": {"kv_lease_duraton": 60}}']
    assert warned(frozen(decode={"extraArgs": written}), "did you mean kv_lease_duration?")

"""What Tandem tells an engine unasked, because the engine's own default would stop or starve it."""

import json

import pytest

from tandem.cli.render import render
from tandem.engines import parsers
from tests.unit.workers.building import deployment, env, flag, frozen, main, with_env

DEEPSEEK, HYBRID = {"name": "deepseek-ai/DeepSeek-R1", "maxContextLength": 8192}, {"name": "Qwen/Qwen3.5-27B"}
SGLANG, TRTLLM = {"name": "sglang"}, {"name": "trtllm"}


def pool(*extra, **sizes):
    return {"parallelism": {"tensor": 1, "data": 1, **sizes}, "extraArgs": list(extra)}


def alone(decode, **changes):
    return frozen(prefill=None, decode=decode, **changes)


@pytest.mark.parametrize(("tensor", "data", "whole"), [(1, 16, False), (1, 32, True), (4, 8, True)])
def test_sglang_leaves_uncut_the_layers_whose_fp8_blocks_it_would_split(tensor, data, whole):
    revision = alone(pool(tensor=tensor, data=data, expert=tensor * data), model=DEEPSEEK, engine=SGLANG)
    assert ("--moe-dense-tp-size" in main(revision)["args"]) == whole
    assert env(revision).get("SGLANG_SHARED_EXPERT_TP1") == ("1" if whole else None)


def test_sglang_cuts_the_dense_mlp_that_divides_even_if_the_shared_expert_does_not():
    revision = alone(pool(data=32, expert=32), model=DEEPSEEK | {"name": "zai-org/GLM-5-FP8"}, engine=SGLANG)
    assert "--moe-dense-tp-size" not in main(revision)["args"]
    assert env(revision)["SGLANG_SHARED_EXPERT_TP1"] == "1"


def test_vllm_runs_no_more_sequences_than_recurrent_states_fit():
    # 0.92 x 79.6 GiB, less 50.9 of weights and 3.2 of runtime, holds 136 states of 144 MiB.
    assert flag(alone(pool(), model=HYBRID, gpu={"type": "h100"}), "--max-num-seqs") == "136"


@pytest.mark.parametrize(
    ("model", "gpu", "decode"),
    [
        ({"name": "Qwen/Qwen3-8B"}, "h100", pool()),
        (HYBRID, "b300", pool()),
        (HYBRID, "a100", pool(tensor=2)),
        (HYBRID, "h100", pool("--max-num-batched-tokens", "128")),
    ],
)
def test_vllm_keeps_its_own_limit_where_that_is_lower(model, gpu, decode):
    assert "--max-num-seqs" not in main(alone(decode, model=model, gpu={"type": gpu}))["args"]


@pytest.mark.parametrize(
    ("name", "decode", "requests"),
    [
        ("deepseek-ai/DeepSeek-R1", pool(data=64, expert=64), 64 * 128),
        ("deepseek-ai/DeepSeek-R1", pool("--moe-a2a-backend=deepep", data=16, expert=16), 16 * 32),
        ("Qwen/Qwen3.5-27B", pool(), 57),  # 106 GiB, at 5,000 tokens and 11 states of 146 MiB each.
    ],
)
def test_speculating_sglang_runs_a_batch_on_every_data_rank(name, decode, requests):
    model = {"name": name, "maxContextLength": 8192, "speculative": {"method": "mtp", "tokens": 3}}
    revision = alone(decode, model=model, engine=SGLANG, gpu={"type": "b200"})
    assert int(flag(revision, "--max-running-requests")) == requests


def test_sglang_keeps_its_own_limit_without_speculation():
    assert "--max-running-requests" not in main(frozen(engine=SGLANG))["args"]


def test_trtllm_reads_long_prompts_in_chunks_unless_told_not_to():
    def chunked(revision, role="decode"):
        return json.loads(flag(revision, "--override-engine-args", role)).get("enable_chunked_prefill")

    assert (chunked(frozen(engine=TRTLLM), "prefill"), chunked(frozen(engine=TRTLLM))) == (True, None)
    assert chunked(alone(pool(), engine=TRTLLM)) is True
    assert chunked(alone(pool("--trtllm.enable_chunked_prefill", "false"), engine=TRTLLM)) is False


@pytest.mark.parametrize(("tensor", "data", "gib"), [(8, 1, 200), (4, 2, 200), (2, 4, 100), (2, 1, 200)])
def test_vllm_offloads_no_more_than_a_pod_has(tensor, data, gib):
    offload = {"offload": {"cpuMemory": "200Gi"}}
    revision = alone(pool(tensor=tensor, data=data), gpu={"perNode": 4}, kvCache=offload)
    config = json.loads(flag(revision, "--kv-transfer-config"))["kv_connector_extra_config"]
    assert config["cpu_bytes_to_use"] == gib * 2**30


def test_the_engine_gets_a_reasoning_parser_under_its_own_name():
    model = {"reasoningParser": "nemotron3"}
    assert json.loads(flag(frozen(model=model), "--structured-outputs-config")) == {"reasoning_parser": "nemotron_v3"}
    assert flag(frozen(model=model, engine=SGLANG), "--reasoning-parser") == "nemotron_3"
    assert parsers.REASONING - parsers.IN_SGLANG.keys() == {"basic", "granite", "nemotron_deci"}


@pytest.mark.parametrize("model", [{"toolCallParser": "harmony"}, {"reasoningParser": "gpt_oss"}])
def test_the_gpt_oss_parsers_bring_a_warning_until_the_router_has_their_vocabulary(model):
    def warns(**changes):
        return any("TIKTOKEN_ENCODINGS_BASE" in warning for warning in render(deployment(**changes))[1])

    assert warns(model=model)
    assert not warns(model=model, router=with_env("TIKTOKEN_ENCODINGS_BASE", "/vocabulary"))
    assert not warns()

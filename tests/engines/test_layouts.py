"""The examples and the planner's layouts, through the engines' own configuration and model code."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tandem.api.problems import Refusal
from tandem.api.revision import Layout
from tandem.engines import base, batch
from tandem.sizing import catalog, memory, rules
from tandem.sizing.facts import from_config
from tandem.sizing.gpus import GPUS
from tandem.sizing.workload import Workload
from tests.engines.specs import CONFIGS, EAGLE, EXAMPLES, ROOT, frozen, launches
from tests.unit.sizing.specs import config_of, spec_of

BUILT = ("vllm", "sglang")
CAPABILITY = {"l40s": (8, 9), "h100": (9, 0), "h200": (9, 0), "b200": (10, 0), "gb200": (10, 0), "gb300": (10, 3)}
# The first config has a model_type that neither engine knows, and the second is too large to keep.
UNCHECKED = {"MiniMaxAI/MiniMax-M3", "nvidia/MiniMax-M3-NVFP4"}
MODELS = sorted({path.stem.replace("--", "/") for path in CONFIGS.glob("*.json")} - UNCHECKED - {EAGLE})


def build(parsers, hub, revision, role):
    """The first layers of the model on the pool's first GPU."""
    gpu = revision.resolved.pools[role].gpu_type
    argv, env = launches(revision, role, hub)[0]
    seen = parsers[revision.engine].ask("build", argv, [gpu, CAPABILITY[gpu], int(GPUS[gpu].memory)], env=env)
    assert "error" not in seen, f"{revision.engine} {role} on {gpu}: {' '.join(argv)}\n{seen['error']}"
    return seen


def starts(parsers, hub, *revisions):
    """Builds each layout once."""
    built = {}
    for revision in revisions:
        pools = revision.resolved.pools
        for role, placement in pools.items():
            if placement.layout not in built:
                built[placement.layout] = build(parsers, hub, revision, role)
        if revision.engine == "vllm":
            blocks = {role: built[placement.layout]["block"] for role, placement in pools.items()}
            assert len(set(blocks.values())) == 1, f"the pools' KV blocks differ: {blocks}"


def planned(model, engine, gpu):
    """Disaggregated and aggregated, unless Tandem refuses the GPU or warns that it lacks the model's number format."""
    for pools in ({"prefill": {}, "decode": {}}, {"decode": {}}):
        with suppress(Refusal):
            revision = frozen({"model": {"name": model}, "engine": {"name": engine}, "gpu": {"type": gpu}, **pools})
            if not any("cannot compute in" in warning for warning in revision.warnings):
                yield revision


def test_every_built_in_model_has_its_config_here():
    rows = map(json.loads, (ROOT / "operator/tandem/sizing/catalog.jsonl").read_text().splitlines())
    assert [row["names"] for row in rows if not {*row["names"]} & {*MODELS, *UNCHECKED}] == []
    for model in MODELS:
        assert from_config(config_of(model)) == catalog.lookup(model), model


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("gpu", ["h100", "b200", "gb300"])
def test_both_engines_build_the_layouts_that_the_planner_picks(parsers, hub, gpu, model):
    revisions = [list(planned(model, engine, gpu)) for engine in BUILT]
    assert all(len(each) == 2 for each in revisions) or gpu == "h100"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: starts(parsers, hub, *each), revisions))


@pytest.mark.parametrize("example", [name for name, spec in EXAMPLES.items() if frozen(spec).engine in BUILT])
def test_the_engine_builds_each_example(parsers, hub, example):
    revision = frozen(EXAMPLES[example])
    seen = [build(parsers, hub, revision, role) for role in revision.resolved.pools if role != "encode"]
    assert len({each.get("block") for each in seen}) == 1


@pytest.mark.parametrize(("rule", "width"), [("needs_whole_dense", 576), ("needs_whole_shared", 64)])
def test_sglang_stops_if_deepseeks_layers_are_cut_inside_their_fp8_blocks(parsers, hub, monkeypatch, rule, width):
    gathering = {"parallelism": {"tensor": 1, "data": 32, "expert": 32, "allToAll": "AllGather"}}
    monkeypatch.setattr(rules, rule, lambda *_: False)
    with pytest.raises(AssertionError, match=f"= {width} is not divisible by weight quantization block"):
        starts(parsers, hub, frozen(EXAMPLES["deepseek-r1-wide-ep"] | {"prefill": None, "decode": gathering}))


def test_vllm_gives_kimi_unequal_blocks_if_the_planner_may_pick_unequal_tensor_sizes(parsers, hub, monkeypatch):
    monkeypatch.setattr(rules, "unequal_blocks", lambda *_: False)
    with pytest.raises(AssertionError, match="KV blocks differ"):
        starts(parsers, hub, frozen(EXAMPLES["kimi-k3-gb300"]))


@pytest.mark.parametrize("model", ["Qwen/Qwen3.5-27B", "Qwen/Qwen3.5-35B-A3B"])
def test_tandem_knows_which_tensor_sizes_give_a_recurrent_model_equal_blocks(parsers, hub, model):
    def block(tensor):
        spec = {"model": {"name": model}, "gpu": {"type": "b200"}, "decode": {"parallelism": {"tensor": tensor}}}
        return build(parsers, hub, frozen(spec), "decode")["block"]

    spec, first = spec_of(model), block(1)
    for tensor in (2, 4, 8):
        unequal = rules.unequal_blocks(spec, catalog.lookup(model), Layout(), Layout(tensor=tensor))
        assert (block(tensor) != first) == unequal, tensor


@pytest.mark.parametrize(
    ("engine", "model", "sizes", "part"),
    [
        ("sglang", "Qwen/Qwen3-32B-FP8", {"tensor": 2, "data": 8}, "MLP"),
        ("sglang", "Qwen/Qwen3-Coder-480B-A35B-Instruct", {"tensor": 1, "data": 40, "expert": 40}, "vocabulary"),
        ("vllm", "zai-org/GLM-5-FP8", {"tensor": 32, "data": 1, "expert": 32}, "shared expert"),
        ("vllm", "moonshotai/Kimi-K3", {"tensor": 24, "data": 1, "expert": 24}, "vocabulary"),
    ],
)
def test_the_engine_stops_on_a_cut_that_tandem_refuses(parsers, hub, monkeypatch, engine, model, sizes, part):
    spec = {"model": {"name": model, "maxContextLength": 8192}, "engine": {"name": engine}, "gpu": {"type": "b200"}}
    spec["decode"] = {"parallelism": sizes}
    with pytest.raises(Refusal, match=f"the model's {part}"):
        frozen(spec)
    for rule in ("_common", "_common_in_sglang"):
        monkeypatch.setattr(rules, rule, lambda *_: None)
    with pytest.raises(AssertionError, match="is not divisible by"):
        starts(parsers, hub, frozen(spec))


@pytest.mark.parametrize(
    ("engine", "flag", "key"),
    [("vllm", "--max-num-seqs", "sequences"), ("sglang", "--max-running-requests", "requests")],
)
def test_the_engine_takes_tandems_batch_limit_or_else_the_users(parsers, hub, engine, flag, key):
    def limit(*extra):
        model = {"name": "Qwen/Qwen3.5-27B", "speculative": {"method": "mtp"}}
        spec = {"model": model, "engine": {"name": engine, "extraArgs": list(extra)}, "gpu": {"type": "b200"}}
        return build(parsers, hub, frozen(spec | {"decode": {"parallelism": {"tensor": 1}}}), "decode")[key]

    assert 48 < limit() < 1024
    assert limit(flag, "7") == 7


@pytest.mark.parametrize(("model", "gpu"), [("Qwen/Qwen3.5-27B", "h100"), ("moonshotai/Kimi-K3", "gb300")])
def test_vllm_has_a_cache_block_for_each_sequence_that_it_may_run(parsers, hub, model, gpu):
    spec = {"model": {"name": model, "maxContextLength": 32768}, "gpu": {"type": gpu}, "prefill": {}, "decode": {}}
    revision, facts = frozen(spec), catalog.lookup(model)
    seen = build(parsers, hub, revision, "prefill")
    held = memory.on_gpu(Workload(facts, 32768), revision.resolved.pools["prefill"].layout, GPUS[gpu])
    blocks = held.kv / (seen["state"] * facts.attention.caches[0].layers)  # A block has a page in each attention layer.
    assert seen["sequences"] <= blocks < 1024


@pytest.mark.parametrize(("gpu", "data", "block"), [("h200", 24, 64), ("b200", 12, 64), ("h200", 64, 256)])
def test_sglang_takes_the_prefill_chunk_of_any_number_of_data_ranks(parsers, hub, monkeypatch, gpu, data, block):
    spec = {
        "model": {"name": "moonshotai/Kimi-K2-Instruct"},
        "engine": {"name": "sglang"},
        "kvCache": {"blockSize": block},
    }
    spec |= {"gpu": {"type": gpu, "perNode": 4}, "decode": {"parallelism": {"tensor": 1, "data": data, "expert": data}}}
    starts(parsers, hub, frozen(spec))
    monkeypatch.setattr(batch, "sglang_chunk", lambda *_: None)
    with pytest.raises(AssertionError, match="chunked_prefill_size must be divisible by page_size"):
        starts(parsers, hub, frozen(spec))


@pytest.mark.parametrize("model", ["deepseek-ai/DeepSeek-V4-Flash", "Qwen/Qwen3.5-397B-A17B", "zai-org/GLM-5-FP8"])
@pytest.mark.parametrize("engine", BUILT)
def test_the_engine_builds_a_low_latency_layout_with_mtp(parsers, hub, engine, model):
    spec = {"model": {"name": model, "speculative": {"method": "mtp"}}, "engine": {"name": engine}, "prefill": {}}
    starts(parsers, hub, frozen(spec | {"gpu": {"type": "h200"}, "decode": {"parallelism": {"strategy": "Latency"}}}))


def test_vllm_stops_on_the_mtp_layers_that_tandem_refuses(parsers, hub, monkeypatch):
    model = {"name": "MiniMaxAI/MiniMax-M2.7", "speculative": {"method": "mtp"}}
    spec = {"model": model, "gpu": {"type": "h200"}, "decode": {}}
    with pytest.raises(Refusal, match="cannot run this model's multi-token prediction"):
        frozen(spec)
    monkeypatch.setattr(base, "check_mtp", lambda *_: None)
    with pytest.raises(AssertionError, match="Unsupported speculative method"):
        starts(parsers, hub, frozen(spec))


def test_sglang_stops_on_the_fp4_slices_that_tandem_refuses_on_hopper(parsers, hub, monkeypatch):
    spec = {"model": {"name": "deepseek-ai/DeepSeek-V4-Pro"}, "engine": {"name": "sglang"}, "gpu": {"type": "h200"}}
    spec["decode"] = {"parallelism": {"tensor": 2, "data": 8, "expert": 1}}
    with pytest.raises(Refusal, match="gets 192 of an expert's width"):
        frozen(spec)
    monkeypatch.setattr(rules, "_fp4_on_hopper", lambda *_: None)
    with pytest.raises(AssertionError, match="multiples of 128"):
        starts(parsers, hub, frozen(spec))

"""Every method of speculation, and settings for one pool alone."""

import json

import pytest

from tests.unit.workers.building import COMMIT, flag, frozen, main, pod, refusal, warned

DRAFT = {"draftModel": {"name": "org/draft"}}
DRAFT_PATH = f"/models/hub/org--draft/{COMMIT}"
ONE_GPU = {"parallelism": {"tensor": 1}}
NAMES = {
    "vllm": {
        **{name: name for name in ("eagle", "eagle3", "mtp", "dflash", "dspark", "medusa", "ngram", "suffix")},
        **dict.fromkeys(("draft", "pard"), "draft_model"),
    },
    "sglang": {
        **{name: name.upper() for name in ("eagle", "eagle3", "dflash", "dspark", "ngram", "uno")},
        "mtp": "EAGLE",
        "draft": "STANDALONE",
    },
    "trtllm": {"eagle3": "Eagle3", "mtp": "MTP", "dflash": "DFlash", "pard": "PARD", "ngram": "NGram", "suffix": "SA"}
    | {"draft": "Draft_Target"},
}


def spec(engine, method, **fields):
    speculative = {"method": method, **({} if method in ("ngram", "suffix") else DRAFT), **fields}
    return {"engine": {"name": engine}, "model": {"speculative": speculative}, "decode": ONE_GPU}


def method_of(revision):
    if revision.engine == "sglang":
        return flag(revision, "--speculative-algorithm")
    if revision.engine == "vllm":
        return json.loads(flag(revision, "--speculative-config"))["method"]
    return json.loads(flag(revision, "--override-engine-args"))["speculative_config"]["decoding_type"]


@pytest.mark.parametrize("method", sorted(set().union(*NAMES.values())))
@pytest.mark.parametrize("engine", NAMES)
def test_a_method_is_rendered_with_its_pinned_draft_or_refused(engine, method):
    if method not in NAMES[engine]:
        assert f"{engine} has no {method} speculation; use one of" in refusal(**spec(engine, method))
        return
    revision = frozen(**spec(engine, method))
    assert method_of(revision) == NAMES[engine][method]
    drafted = method not in ("ngram", "suffix")
    assert (DRAFT_PATH in str(main(revision)["args"])) == drafted
    assert (DRAFT_PATH in pod(revision)["initContainers"][0]["args"]) == drafted


def test_sglang_may_speculate_on_decode_alone():
    revision = frozen(**spec("sglang", "eagle3", pool="decode"))
    assert ["--speculative-algorithm" in main(revision, role)["args"] for role in ("prefill", "decode")] == [0, 1]


def test_vllm_may_only_if_the_draft_takes_no_kv_from_prefill():
    assert "--speculative-config" not in main(frozen(**spec("vllm", "ngram", pool="decode")), "prefill")["args"]
    assert "between pools that both run eagle3" in refusal(**spec("vllm", "eagle3", pool="decode"))


@pytest.mark.parametrize(
    ("engine", "sign"), [("vllm", "OffloadingConnector"), ("sglang", "--hicache-size"), ("trtllm", "host_cache_size")]
)
def test_only_the_named_pool_offloads_and_pays_for_it(engine, sign):
    revision = frozen(engine={"name": engine}, kvCache={"offload": {"cpuMemory": "100Gi", "pool": "prefill"}})
    mains = [main(revision, role) for role in ("prefill", "decode")]
    assert [sign in str(each["args"]) for each in mains] == [True, False]
    assert [each["resources"]["requests"]["memory"] for each in mains] == ["108Gi", "16Gi"]


def test_offload_that_would_do_nothing_is_refused():
    offload = {"offload": {"cpuMemory": "100Gi", "pool": "decode"}}
    assert "keep no prefix cache; set prefill" in refusal(engine={"name": "sglang"}, kvCache=offload)


def test_yarn_stretches_the_context_up_to_its_factor():
    engine, name = "vllm", "--hf-overrides"
    yarn = {"yarn": {"factor": 4, "originalContextLength": 32768}}
    assert "spec.model.yarn" in refusal(model={"maxContextLength": 131072})
    revision = frozen(engine={"name": engine}, model=yarn | {"maxContextLength": 131072})
    assert json.loads(flag(revision, name))["max_position_embeddings"] == 131072
    assert "drops the model's rope_theta" in refusal(model=yarn, engine={"name": "sglang"})
    assert "more than the model's 131072" in refusal(model=yarn | {"maxContextLength": 131073})
    assert "contradicts spec.model.yarn" in refusal(model=yarn, engine={"name": engine, "extraArgs": [name, '{"a":1}']})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"prefill": {"parallelism": {"pipeline": 2}}}, "to or from pipeline stages"),
        (spec("sglang", "ngram") | {"decode": {"parallelism": {"tensor": 1, "data": 2}}}, "with data ranks"),
        ({"prefill": {"parallelism": {"tensor": 16}}}, "may not exceed the model's 8 KV heads"),
        (spec("vllm", "eagle3", pool="decode"), "both run eagle3"),
        ({"engine": {"name": "trtllm"}, "kvCache": {"blockSize": 48}}, "a power of two"),
    ],
)
def test_a_rule_of_the_pinned_version_only_warns_whoever_brings_an_image(changes, cause):
    assert cause in refusal(**changes)
    assert warned(frozen(**changes | {"engine": changes.get("engine", {}) | {"image": "patched"}}), cause)


def test_the_planner_takes_no_such_risk_unasked():
    open_sizes = {"parallelism": dict.fromkeys(("tensor", "data", "pipeline"))}
    model = {"name": "deepseek-ai/DeepSeek-R1", "speculative": {"method": "ngram"}}
    revision = frozen(model=model, engine={"name": "sglang", "image": "mine"}, prefill=open_sizes, decode=open_sizes)
    assert {pool.layout.data for pool in revision.resolved.pools.values()} == {1}


def test_recurrent_layers_under_the_prefix_cache_need_chunked_prefill():
    model, off = {"name": "Qwen/Qwen3.5-27B"}, ["--no-enable-chunked-prefill"]
    assert "needs chunked prefill" in refusal(model=model, engine={"extraArgs": off})
    assert frozen(model=model, engine={"extraArgs": [*off, "--no-enable-prefix-caching"]})


def test_written_sizes_with_unequal_blocks_cost_decode_its_prefix_cache():
    spec = {"model": {"name": "Qwen/Qwen3.5-35B-A3B"}, "decode": {"parallelism": {"tensor": 4}}}
    revision = frozen(**spec)
    assert ["--no-enable-prefix-caching" in main(revision, role)["args"] for role in ("prefill", "decode")] == [0, 1]
    assert warned(revision, "decode runs without a prefix cache")
    assert "its own KV block size" in refusal(**spec, kvCache={"offload": {"cpuMemory": "100Gi"}})

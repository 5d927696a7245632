"""Wide expert parallelism, racks, YaRN and speculation, through the engines' own configuration and model code."""

import json

import pytest

from tandem.api.problems import Refusal
from tandem.sizing import features
from tests.engines.specs import EAGLE, LLAMA, SMALL, frozen, launches
from tests.engines.test_layouts import build
from tests.unit.sizing.specs import config_of

R1, FP4 = "deepseek-ai/DeepSeek-R1", "nvidia/GLM-5.2-NVFP4"


def wide(engine, model, gpu, transport, gpus, **parallelism):
    pool = {"parallelism": {"tensor": 1, "data": gpus, "expert": gpus, "expertBalancing": True, **parallelism}}
    spec = {"model": {"name": model, "maxContextLength": 16384}, "engine": {"name": engine}, "gpu": {"type": gpu}}
    return spec | {"kvTransfer": {"transport": transport}, "prefill": pool, "decode": pool}


@pytest.mark.parametrize(
    ("spec", "prefill", "decode"),
    [
        (wide("vllm", R1, "h200", "RDMA", 16), "deepep_high_throughput", "deepep_low_latency"),
        (wide("vllm", R1, "gb200", "NVLink", 72, allToAll="DeepEP"), "deepep_high_throughput", "deepep_low_latency"),
        (wide("vllm", FP4, "gb200", "NVLink", 16, allToAll="NVLink"), *["flashinfer_nvlink_one_sided"] * 2),
        (wide("vllm", R1, "h200", "RDMA", 16, allToAll="AllGather"), *["allgather_reducescatter"] * 2),
        (wide("sglang", R1, "h200", "RDMA", 16), "deepep", "deepep"),
        (wide("sglang", R1, "gb200", "NVLink", 72, allToAll="DeepEP"), "deepep", "deepep"),
        (wide("sglang", FP4, "gb200", "NVLink", 16, allToAll="NVLink"), "flashinfer", "flashinfer"),
        (wide("sglang", R1, "h200", "RDMA", 16, allToAll="AllGather"), "none", "none"),
    ],
)
def test_the_engine_builds_balanced_experts_on_each_all_to_all(parsers, hub, spec, prefill, decode):
    revision = frozen(spec)
    seen = [build(parsers, hub, revision, role) for role in ("prefill", "decode")]
    assert [(each["all_to_all"], each["copies"]) for each in seen] == [(prefill, 32), (decode, 32)]


def test_vllm_keeps_a_low_latency_step_to_what_tandem_assumes(parsers, hub):
    seen = build(parsers, hub, frozen(wide("vllm", R1, "h200", "RDMA", 16)), "decode")
    assert seen["sequences"] <= seen["step"] == 256


def test_yarn_stretches_the_context_and_keeps_the_rope_base(parsers, hub):
    model = {"name": SMALL, "yarn": {"factor": 4, "originalContextLength": 32768}}
    revision = frozen({"model": model, "gpu": {"type": "h200"}, "decode": {}})
    seen = build(parsers, hub, revision, "decode")
    assert seen["context"] == 131072
    assert (seen["rope"]["rope_type"], seen["rope"]["rope_theta"]) == ("yarn", config_of(SMALL)["rope_theta"])


def test_vllm_splits_the_context_only_as_tandem_allows(parsers, hub, monkeypatch):
    def spec(ways):
        pool = {"parallelism": {"tensor": 8, "decodeContext": ways}}
        return {"model": {"name": R1}, "gpu": {"type": "b200"}, "prefill": pool, "decode": pool}

    assert build(parsers, hub, frozen(spec(8)), "decode")["decode_context"] == 8
    with pytest.raises(Refusal, match="all 8 GPUs"):
        frozen(spec(4))
    monkeypatch.setattr(features, "unmet", lambda *_: None)
    with pytest.raises(AssertionError, match="must be 1 or equal"):
        build(parsers, hub, frozen(spec(4)), "decode")


def speculating(engine, method):
    """The drafts only stand in: none of the method's own kind is here."""
    model, draft = (LLAMA, EAGLE) if method == "eagle" else (SMALL, SMALL)
    speculative = {"method": method, "tokens": 5, "draftModel": {"name": draft}}
    spec = {"model": {"name": model, "speculative": speculative}, "engine": {"name": engine}, "gpu": {"type": "h200"}}
    return frozen(spec | {"decode": {"parallelism": {"tensor": 2 if model == LLAMA else 1}}})


@pytest.mark.parametrize(
    ("method", "architecture"),
    [("eagle", None), ("medusa", None), ("pard", None), ("dflash", "DFlashDraftModel"), ("dspark", "Qwen3DSparkModel")],
)
def test_vllm_takes_each_method_of_speculation(parsers, hub, tmp_path, method, architecture):
    [(argv, env)] = launches(speculating("vllm", method), "decode", hub)
    if architecture:
        (tmp_path / "config.json").write_text(json.dumps(config_of(SMALL) | {"architectures": [architecture]}))
        index = argv.index("--speculative-config") + 1
        argv[index] = json.dumps(json.loads(argv[index]) | {"model": str(tmp_path)})
    seen = parsers["vllm"].ask("speculation", argv, env=env)
    assert seen == {"method": "draft_model" if method == "pard" else method, "tokens": 5}


@pytest.mark.parametrize("method", ["eagle", "dflash", "dspark", "uno"])
def test_sglang_takes_each_method_of_speculation(parsers, hub, method):
    seen = build(parsers, hub, speculating("sglang", method), "decode")
    assert (seen["method"], seen["tokens"]) == (method.upper(), 6)

"""The parts of the sandbox that need no cluster."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import yaml

from tandem.api.problems import Refusal
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.preflight import stage_on_cpu
from tandem.sandbox.proxy import pick_endpoint
from tandem.sandbox.staging import EXAMPLE, stage
from tandem.sizing.facts import from_config
from tandem.toolchain.cache import cached


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TANDEM_CACHE", str(tmp_path / "cache"))


def test_an_interrupted_download_is_started_afresh():
    def interrupted(path):
        (path / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool", interrupted)
    path = cached("tool", lambda path: (path / "whole").touch())
    assert [file.name for file in path.glob("[!.]*")] == ["whole"]


def test_concurrent_callers_share_one_download():
    builds, together = [], threading.Barrier(8)

    def fetch(_):
        together.wait()
        return cached("tool", builds.append)

    with ThreadPoolExecutor(8) as pool:
        assert list(set(pool.map(fetch, range(8)))) == builds


def test_other_systems_are_told_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxError, match=r"needs Linux.*virtual machine"), Sandbox(tmp_path):
        pytest.fail("started")


def test_terminating_endpoints_are_used_only_when_no_other_is_ready():
    def slices(*endpoints):
        return [{"ports": [{"name": "http", "port": 80}], "endpoints": list(endpoints)}]

    ready = {"addresses": ["a"], "conditions": {"ready": True, "serving": True}}
    leaving = {"addresses": ["b"], "conditions": {"ready": False, "serving": True}}
    assert {pick_endpoint(slices(ready, leaving), "http") for _ in range(30)} == {("a", 80)}
    assert pick_endpoint(slices(leaving), "http") == ("b", 80)
    assert pick_endpoint(slices(ready), "other") is None


def test_the_example_is_short_and_runs_as_written():
    text = EXAMPLE.read_text()
    spec = yaml.safe_load(text)["spec"]
    assert len(text.splitlines()) <= 10
    assert stage(spec).spec == spec


def test_nodes_have_room_for_the_largest_pool_and_a_rollout():
    decode = {"autoscaling": {"maxReplicas": 3}, "parallelism": {"tensor": 8}, "extraArgs": ["--enforce-eager"]}
    staged = stage({"model": {"name": "a/b"}, "gpu": {"type": "gb200", "perNode": 4}, "decode": decode})
    assert [(node.gpus, node.product) for node in staged.nodes] == [(4, "gb200")] * 8
    assert staged.left_out == ["spec.decode.extraArgs"]
    assert staged.spec["engine"] == {"name": "mocker"}


def config_of(**changed):
    small = {"model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "num_attention_heads": 9}
    small |= {"num_key_value_heads": 3, "intermediate_size": 1536, "vocab_size": 49152, "max_position_embeddings": 8192}
    return small | changed


def facts_of(**changed):
    return from_config(config_of(**changed))


def test_on_vllm_the_engines_settings_stay_and_what_needs_a_cluster_goes():
    own, secret = {"name": "VLLM_LOGGING_LEVEL", "value": "DEBUG"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {}}}
    pod = {
        "nodeSelector": {"pool": "gpu"},
        "containers": [{"name": "main", "env": [own, secret, {"name": "UCX_TLS", "value": "rc"}]}],
    }
    model = {"name": "a/b", "speculative": {"method": "ngram"}, "toolCallParser": "hermes"}
    kept = {"model": model, "kvCache": {"blockSize": 32}, "prefill": {}, "decode": {"extraArgs": ["--seed=1"]}}
    staged = stage(kept | {"workers": {"podTemplate": {"spec": pod}}, "kvTransfer": {"transport": "RDMA"}}, facts_of())
    assert staged.left_out == ["spec.kvTransfer.transport", "spec.workers.podTemplate.spec"]
    assert staged.spec == kept | {
        "engine": {"name": "vllm"},
        "kvTransfer": {"transport": "TCP"},
        "workers": {"podTemplate": {"spec": {"containers": [{"name": "main", "env": [own]}]}}},
    }


def test_another_engines_flags_do_not_reach_vllm():
    staged = stage(
        {"model": {"name": "a/b"}, "engine": {"name": "sglang", "extraArgs": ["--x"]}, "decode": {}}, facts_of()
    )
    assert (staged.spec["engine"], staged.left_out) == ({"name": "vllm"}, ["spec.engine.extraArgs"])


@pytest.mark.parametrize(
    ("config", "spec", "said"),
    [
        ({"num_experts": 8, "num_experts_per_tok": 2}, {}, "model.name: .* has experts"),
        ({"sliding_window": 512}, {}, "model.name: .* sliding-window"),
        ({"quantization_config": {"quant_method": "awq"}}, {}, "model.name: .* quantized weights"),
        ({"vision_config": {"depth": 2, "hidden_size": 64}}, {}, "model.name: .* vision encoder"),
        ({"intermediate_size": 300_000}, {}, r"model.name: .* about \d+ GiB of memory, and 16 are free"),
        ({}, {"decode": {"replicas": 12}}, "model.name: .* fewer replicas"),
        ({"max_position_embeddings": 131072}, {}, r"model.maxContextLength: .* holds \d+ tokens"),
        ({}, {"decode": {"replicas": 4, "parallelism": {"tensor": 3}}}, "model.name: .* or ranks"),
        ({}, {"decode": {"extraArgs": ["--kv-cache-memory-bytes=80000000000"]}}, "model.name: .* GiB of memory"),
        ({}, {"kvCache": {"blockSize": 4}}, "blockSize: .* multiple of 8"),
        ({}, {"kvCache": {"dtype": "fp8"}}, "kvCache.dtype: the CPU has no kernels for fp8"),
        ({}, {"decode": {"extraArgs": ["--kv_cache_dtype=fp8"]}}, "decode.extraArgs: .* --kv-cache-dtype fp8"),
        ({}, {"model": {"name": "a/b", "speculative": {"method": "mtp"}}}, "method: on the CPU only ngram"),
        ({}, {"decode": {"parallelism": {"pipeline": 2}}}, "decode.parallelism: on the CPU"),
    ],
)
def test_what_the_cpu_cannot_run_is_named(config, spec, said):
    with pytest.raises(Refusal, match=said):
        stage({"model": {"name": "a/b"}, "decode": {}} | spec, facts_of(**config), memory=16 * 2**30)


@pytest.mark.parametrize(
    ("files", "spec", "said"),
    [
        ({}, {}, None),
        ({"model.safetensors": None}, {}, "only safetensors"),
        ({"tokenizer_config.json": {}}, {}, "no chat template"),
        ({"config.json": config_of(architectures=["BertModel"])}, {}, "does not generate text"),
        ({}, {"engine": {"extraArgs": ["--tensor-parallel-size", "3"]}}, "spec.engine.extraArgs"),
    ],
)
def test_a_model_in_a_folder_is_checked_before_any_download(tmp_path, files, spec, said):
    whole = {"config.json": config_of(), "model.safetensors": {}, "tokenizer_config.json": {"chat_template": "x"}}
    for name, content in (whole | files).items():
        if content is not None:
            (tmp_path / name).write_text(json.dumps(content))
    written = {"model": {"name": str(tmp_path)}, "decode": {}} | spec
    with pytest.raises(Refusal, match=said) if said else nullcontext():
        assert stage_on_cpu(written)[1] == []


def test_a_known_giant_is_refused_without_asking_the_hub(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "no hub")
    with pytest.raises(Refusal, match="experts, latent attention"):
        stage_on_cpu({"model": {"name": "deepseek-ai/DeepSeek-R1"}, "decode": {}})
    with pytest.raises(Refusal, match="Cannot read the model's config"):
        stage_on_cpu({"model": {"name": "/no/such/folder"}, "decode": {}})


def test_a_manifest_too_large_for_one_machine_is_refused():
    with pytest.raises(Refusal, match="lower the replica counts"):
        stage({"model": {"name": "a/b"}, "decode": {"replicas": 500}})

"""What each engine is told about images, and the encode pool's pod."""

import json

import pytest
from click.testing import CliRunner

from tandem.api import keys
from tandem.api.site import Site
from tandem.cli.main import cli
from tandem.manifests import router
from tandem.revision.freeze import revision_name
from tandem.sizing import catalog, workload
from tandem.sizing.facts import from_config
from tests.unit.sizing.specs import SMALL, config_of
from tests.unit.workers.building import (
    BASE,
    REAL_ENGINES,
    deployment,
    env,
    flag,
    frozen,
    main,
    node,
    pod,
    refusal,
    warned,
)

QWEN, KIMI = {"name": "Qwen/Qwen3.5-27B"}, {"name": "moonshotai/Kimi-K2.5"}
ON, EMBEDS, ROUTE = "--enable-multimodal", "--enable-mm-embeds", "--route-to-encoder"
TOWER = {"num_hidden_layers": 24, "hidden_size": 1024}


def having(revision, name):
    return [role for role in revision.templates if name in main(revision, role)["args"]]


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_images_are_on_if_there_is_a_tower_and_off_when_told(engine):
    assert having(frozen(model=QWEN, engine={"name": engine}), ON) == ["prefill", "decode"]
    assert having(frozen(engine={"name": engine}), ON) == []
    assert having(frozen(model=QWEN | {"multimodal": False}, engine={"name": engine}), ON) == []


def test_an_encoder_of_sound_alone_is_no_vision_tower():
    config = config_of(SMALL) | {"audio_config": TOWER}
    assert having(frozen(config=config), ON) == []
    asked = frozen(config=config, model={"multimodal": True})
    assert (having(asked, ON), asked.image_probe) == (["prefill", "decode"], None)


def test_an_unknown_model_takes_images_when_told():
    model = {"name": "org/unknown"}
    assert having(frozen(model=model), ON) == []
    assert having(frozen(model=model | {"multimodal": True}), ON) == ["prefill", "decode"]
    assert warned(frozen(model={"multimodal": True}), "no vision tower")


def test_only_qwens_decode_workers_and_an_encoders_reader_take_embeddings():
    assert having(frozen(model=QWEN), EMBEDS) == ["decode"]
    assert having(frozen(model=QWEN, prefill=None), EMBEDS) == []
    assert (
        having(frozen(config={"model_type": "llava", "text_config": config_of(SMALL), "vision_config": TOWER}), EMBEDS)
        == []
    )
    assert having(frozen(model=QWEN, encode={}), EMBEDS) == ["prefill", "decode"]
    assert having(frozen(model=QWEN, encode={}), ROUTE) == ["prefill"]
    assert having(frozen(model=QWEN, encode={}, prefill=None), ROUTE) == ["decode"]


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_a_manifest_that_passes_the_flag_itself_still_works(engine):
    for model in (QWEN, QWEN | {"multimodal": True}, {"name": "org/unknown"}):
        revision = frozen(model=model, engine={"name": engine, "extraArgs": [ON]})
        assert having(revision, ON) == ["prefill", "decode"]


def test_flags_that_turn_images_off_win_over_the_default_and_contradict_the_field():
    for given in ("--language-model-only", "--language_model_only", "--no-enable-multimodal"):
        assert having(frozen(model=QWEN, engine={"extraArgs": [given]}), ON) == []
        assert "contradicts" in refusal(model=QWEN | {"multimodal": True}, engine={"extraArgs": [given]})
        assert "contradicts" in refusal(model=QWEN, encode={}, engine={"extraArgs": [given]})
    assert "contradicts" in refusal(model=QWEN | {"multimodal": False}, decode={"extraArgs": [ON]})


def test_the_tower_is_counted_unless_the_engine_leaves_it_out():
    facts = catalog.lookup(QWEN["name"])

    def saved(**changes):
        return facts.weight_bytes - workload.of(deployment(**changes).spec, facts).facts.weight_bytes

    off = QWEN | {"multimodal": False}
    assert saved(model=QWEN) == saved(model=QWEN, encode={}) == saved(model=off, engine={"name": "sglang"}) == 0
    tower = 2 * facts.encoder_parameters
    assert saved(model=off) == saved(model=QWEN, engine={"extraArgs": ["--language-model-only"]}) == tower > 0
    assert having(frozen(model=off), "--language-model-only") == ["prefill", "decode"]


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_internal_urls_are_open_only_by_the_field(engine):
    for allowed in (False, True):
        revision = frozen(model=QWEN | {"allowInternalMediaURLs": allowed}, engine={"name": engine})
        assert {env(revision, role).get("DYN_MM_ALLOW_INTERNAL") for role in revision.templates} == {
            "1" if allowed else None
        }


def test_the_routers_follow_the_same_field():
    for allowed in (False, True):
        found = deployment(model=QWEN | {"allowInternalMediaURLs": allowed})
        body = router.build_deployment(found.metadata, found.spec, Site(), "image", 1)
        assert ("DYN_MM_ALLOW_INTERNAL" in json.dumps(body)) == allowed


def test_sglang_which_checks_no_address_fetches_from_no_host_until_told():
    domains, sglang = "--allowed-media-domains", {"name": "sglang"}
    for model in (QWEN, {"name": "org/unknown"}):
        assert flag(frozen(model=model, engine=sglang), domains, "prefill").endswith(".invalid")
    assert warned(frozen(model=QWEN, engine=sglang), "data: URLs")
    assert having(frozen(model=QWEN | {"allowInternalMediaURLs": True}, engine=sglang), domains) == []
    named = frozen(model=QWEN, engine=sglang | {"extraArgs": [domains, "img.example.com"]})
    assert main(named)["args"][-2:] == [domains, "img.example.com"] and not warned(named, "data: URLs")


def test_an_image_decides_the_canary_only_if_images_were_asked_for():
    specs = ({}, {"model": QWEN}, {"model": QWEN | {"multimodal": True}}, {"model": QWEN, "encode": {}})
    assert [frozen(**spec).image_probe for spec in specs] == [None, "Tried", "Required", "Required"]


def test_the_encode_pool_names_the_revision_and_its_count_does_not():
    def name(**changes):
        return revision_name(deployment(model=QWEN, **changes))

    assert name() != name(encode={}) == name(encode={"replicas": 3}) != name(encode={"gpu": {"type": "l4"}})


def test_an_encoder_has_one_gpu_of_its_own_type_and_nothing_of_the_language_model():
    model = QWEN | {"speculative": {"method": "ngram"}, "loopGuard": {}, "maxContextLength": 8192}
    revision = frozen(model=model, encode={"gpu": {"type": "l4"}}, kvCache={"offload": {"cpuMemory": "64Gi"}})
    encoder = main(revision, "encode")
    assert encoder["args"][2:] == ["--served-model-name", QWEN["name"], "--disaggregation-mode", "encode", ON]
    assert encoder["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert encoder["resources"]["requests"]["memory"] == "8Gi"
    assert "lifecycle" not in encoder and env(revision, "encode")["DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS"]
    assert revision.resolved.pools["encode"].gpu_type == "l4"
    assert main(revision, "prefill")["resources"]["requests"]["memory"] == "80Gi"


def test_adding_the_pool_keeps_the_others_layouts_and_takes_their_gpu_type():
    nodes, untyped = [node()], {"type": None}
    before = frozen(model=QWEN, gpu=untyped, nodes=nodes)
    after = frozen(model=QWEN, gpu=untyped, encode={}, nodes=[*nodes, node("NVIDIA-L4")], previous=before)
    assert after.resolved.pools == before.resolved.pools | {"encode": before.resolved.pools["prefill"]}


def test_an_encoder_shares_rdma_and_does_without_efa_and_nvlink():
    small, efa = {"gpu": {"type": "l4"}}, "vpc.amazonaws.com/efa"
    auto = {"model": QWEN, "encode": small, "kvTransfer": {"transport": "Auto"}}
    revision = frozen(**auto, nodes=[node(**{efa: 32}), node("NVIDIA-L4", 1)])
    assert (revision.resolved.fabric.transport, revision.resolved.fabric.resources) == ("EFA", {efa: 4})
    assert efa not in main(revision, "encode")["resources"]["limits"] and "tcp" in env(revision, "encode")["UCX_TLS"]

    nic = {"rdma/ib": 8}
    revision = frozen(**auto, nodes=[node(**nic), node("NVIDIA-L4", 1, **nic)])
    assert main(revision, "encode")["resources"]["limits"]["rdma/ib"] == "1"
    assert frozen(**auto, nodes=[node(**nic), node("NVIDIA-L4", 1)]).resolved.fabric.transport == "TCP"

    revision = frozen(model=QWEN, encode=small, gpu={"type": "gb200"}, kvTransfer={"transport": "NVLink"})
    assert "resourceClaims" in pod(revision, "prefill") and "resourceClaims" not in pod(revision, "encode")
    assert frozen(model=QWEN, encode={}, prefill=None).resolved.fabric.transport == "TCP"


REFUSED = {
    "in front of every request": {"engine": {"name": "sglang"}},
    "TensorRT-LLM": {"engine": {"name": "trtllm"}},
    "the mocker has no encoder": {"engine": {"name": "mocker"}},
    "has no vision tower": {"model": BASE["model"]},
    "this model is a kimi_k25": {"model": KIMI},
    "only if its name has Qwen3.5": {"model": {"name": "nvidia/Qwen3.6-35B-A3B-NVFP4"}},
    "an encoder under each adapter's name": {"model": QWEN | {"adapters": []}},
    "cannot stream its weights from a bucket": {"model": {"name": "s3://models/qwen"}},
    "spec.encode.parallelism.tensor: an encoder runs on one GPU": {"encode": {"parallelism": {"tensor": 2}}},
    "spec.encode.parallelism.expertBalancing": {"encode": {"parallelism": {"expertBalancing": True}}},
    "spec.encode.maxBatchTokens": {"encode": {"maxBatchTokens": 2048}},
    "has no KV cache": {"encode": {"autoscaling": {"maxReplicas": 2, "targetKVCacheUtilizationPercentage": 50}}},
    "same in encode and prefill": {"prefill": {"extraArgs": ["--mm-processor-kwargs", '{"max_pixels": 9}']}},
    "same in encode and decode": {"encode": {"extraArgs": ["--embedding-transfer-mode=nixl-read"]}, "prefill": None},
    "(1 for encode and 1 for prefill and 2 for decode); set 4 or more": {"gpu": {"budget": 3}},
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_encode_pool_that_cannot_work_is_refused_with_the_reason(reason):
    assert reason in refusal(**{"model": QWEN, "encode": {}} | REFUSED[reason])


def test_an_encode_pool_that_may_work_gets_a_warning():
    assert warned(frozen(model={"name": "org/unknown"}, encode={"parallelism": {"tensor": 1}}), "was not checked that")
    newer = config_of(SMALL) | {"vision_config": TOWER}
    assert warned(frozen(config=newer, encode={}, engine={"image": "mine"}), "only if spec.engine.image has more")


def test_llavas_encoder_holds_the_whole_model():
    config = {"model_type": "llava", "text_config": config_of(BASE["model"]["name"]), "vision_config": TOWER}
    assert from_config(config).vision_family == "llava"
    assert warned(frozen(config=config, encode={}), "vision_feature_layer")
    assert "spec.encode.gpu.type: the encoder loads 62 GiB" in refusal(config=config, encode={"gpu": {"type": "l4"}})


def run(*arguments):
    spec = BASE | {"model": QWEN, "encode": {}, "slo": {"ttft": "2s", "itl": "50ms"}}
    spec["workload"] = {"inputTokens": 1000, "outputTokens": 100, "requestsPerSecond": 2}
    body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": "m"}, "spec": spec}
    return CliRunner().invoke(cli, [*arguments, "-f", "-"], input=json.dumps(body))


def test_plan_shows_the_pool_and_counts_the_others():
    found = json.loads(run("plan", "-o", "json").stdout)
    assert list(found["pools"]) == ["encode", "prefill", "decode"] and found["model"]["images"]
    assert found["pools"]["encode"]["weightBytes"] == 2 * catalog.lookup(QWEN["name"]).encoder_parameters
    assert (found["workload"]["mode"], found["workload"]["otherMode"]["mode"]) == ("disaggregated", "aggregated")
    assert "encode: 1 replica of 1 x h200" in run("plan").stdout


@pytest.mark.parametrize("command", ["simulate", "tune"])
def test_the_simulator_refuses_the_pool(command):
    result = run(command)
    assert result.exit_code == 1 and "spec.encode: Dynamo's simulator has no images" in result.stderr

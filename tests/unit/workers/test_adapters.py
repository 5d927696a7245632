import json
import subprocess
from contextlib import nullcontext

import pytest

from tandem.api.revision import Layout
from tandem.api.spec import Spec
from tandem.manifests import scripts
from tandem.manifests.scripts import adapter_fetch
from tandem.revision.freeze import revision_name
from tandem.sizing import catalog, gpus, memory, workload
from tests import lora
from tests.lora import on_claim
from tests.unit.workers.building import deployment, flag, frozen, main, pod, refusal, warned

SQL = {"name": "sql", "repository": "org/sql"}
FACTS = {"name": lora.SMALL_MODEL, "hidden": 576, "layers": 30, "rank": 8, "multimodal": False}
FACTS |= {"architecture": "LlamaForCausalLM", "tower": False}


def name(**model):
    return revision_name(deployment(model=model))


@pytest.mark.parametrize("model", [{}, {"adapters": [SQL]}, {"adapters": [], "adapterSettings": {"slots": 2}}])
def test_a_spec_opens_again_with_its_defaults_written_out_as_the_simulator_gets_it(model):
    spec = deployment(model=model).spec
    assert Spec.model_validate_json(spec.model_dump_json(by_alias=True)) == spec


def test_only_the_room_for_adapters_names_a_revision_or_reaches_its_pods():
    kept = {"adapterSettings": {"claimNames": ["adapters"]}}
    empty, full = (frozen(model={"adapters": listed, **kept}) for listed in ([], [SQL, on_claim("legal")]))
    assert empty == full
    assert empty.name == name(adapters=[on_claim("legal")])
    assert name(adapters=[]) == name(adapters=[SQL], adapterSettings={"slots": 4})
    rooms = [name(adapters=[], adapterSettings=room) for room in ({}, {"slots": 5}, {"maxRank": 8})]
    assert len({name(), empty.name, *rooms}) == 5


def test_both_pools_get_the_slots_and_a_claim_is_named_once():
    source = {"persistentVolumeClaim": {"claimName": "adapters"}}
    revision = frozen(model={"source": source, "adapters": [on_claim("legal")], "adapterSettings": {"maxRank": 16}})
    for role in ("prefill", "decode"):
        assert (flag(revision, "--max-lora-rank", role), flag(revision, "--max-loras", role)) == ("16", "4")
        (volume,) = [each["name"] for each in pod(revision, role)["volumes"] if "persistentVolumeClaim" in each]
        paths = [each["mountPath"] for each in main(revision, role)["volumeMounts"] if each["name"] == volume]
        assert paths == ["/models/model", "/adapters/claims/adapters"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        *(({"engine": {"name": engine}}, "use the engine vllm") for engine in ("sglang", "trtllm", "mocker")),
        ({"decode": {"parallelism": {"tensor": 16}}}, "spans nodes"),
        ({"engine": {"extraArgs": ["--lora-target-modules", "o_proj"]}}, "may not be applied"),
        ({"engine": {"extraArgs": ["--max-lora-rank=8"]}}, "adapterSettings.maxRank"),
    ],
)
def test_what_cannot_serve_adapters_is_refused(changes, said):
    assert said in refusal(model={"adapters": []}, **changes)


def test_sizing_counts_the_slots():
    facts = catalog.lookup("Qwen/Qwen3-32B")

    def weights(**model):
        return memory.on_gpu(workload.of(deployment(model=model).spec, facts), Layout(), gpus.GPUS["h200"]).weights

    # Inputs and outputs of q, k, v, o, gate, up and down in 64 layers; then the embedding and the output layer.
    widths = 64 * (2 * (5120 + 8192) + 2 * (5120 + 1024) + 3 * (5120 + 25600)) + 2 * (5120 + 151936)
    assert weights(adapters=[]) - weights() == pytest.approx(4 * 64 * 2 * widths, rel=0.01)


def fetched(source, into, facts=FACTS, **entry):
    arguments = (scripts.command("bucket")[-1], json.dumps({"source": str(source), **entry}), json.dumps(facts), into)
    into.mkdir()
    return json.loads(subprocess.check_output(scripts.command("adapter_fetch", *arguments)))


@pytest.mark.parametrize(
    ("shape", "entry", "reason"),
    [
        ({}, {}, None),
        ({"base": "unsloth/smollm2-135m-instruct-unsloth-bnb-4bit"}, {}, None),
        ({"base": "/scratch/checkpoint"}, {}, None),
        ({"base": "HuggingFaceTB/SmolLM2-135M"}, {}, "WrongBaseModel"),
        ({"base": "HuggingFaceTB/SmolLM2-135M"}, {"baseModel": "HuggingFaceTB/SmolLM2-135M"}, None),
        ({"hidden": 512, "base": "org/small"}, {"baseModel": "org/small"}, "WrongBaseModel"),
        ({"layers": [30]}, {}, "WrongBaseModel"),
        ({"layers": []}, {}, "InvalidAdapter"),
        ({"rank": 8}, {}, None),
        ({"rank": 9}, {}, "RankTooHigh"),
    ],
)
def test_an_adapter_is_checked_against_the_model(tmp_path, shape, entry, reason):
    assert fetched(lora.write(tmp_path / "a", 1, **shape), tmp_path / "b", **entry).get("reason") == reason


@pytest.mark.parametrize(
    ("architecture", "parts", "tower", "said"),
    [
        ("Qwen3_5", ["layers"], False, "does not fit org/m: .* named for a text model"),
        ("Qwen3VLMoe", ["layers"], False, "named for a text model"),
        ("Qwen3_5", ["language_model.layers"], False, None),
        ("Qwen2_5_VL", ["layers"], False, None),
        ("Qwen3VL", ["visual.blocks"], False, "only the model's tower"),
        ("Qwen3VL", ["visual.blocks"], True, None),
        ("Qwen3VL", ["visual.blocks", "language_model.layers"], False, None),
    ],
)
def test_an_adapter_that_a_vision_model_would_skip_whole_is_refused(architecture, parts, tower, said):
    facts = {"name": "org/m", "multimodal": True, "architecture": f"{architecture}ForConditionalGeneration"}
    shapes = {f"base_model.model.model.{part}.0.self_attn.v_proj.lora_A.weight": [4, 576] for part in parts}
    with pytest.raises(adapter_fetch.UnfitError, match=said) if said else nullcontext():
        adapter_fetch.check({"r": 4, "base_model_name_or_path": "org/m"}, shapes, "", FACTS | facts | {"tower": tower})


def test_a_template_that_names_the_adapters_claim_again_is_warned_of():
    def mounting(claim):
        template = {"spec": {"volumes": [{"name": "mine", "persistentVolumeClaim": {"claimName": claim}}]}}
        return frozen(model={"adapters": [on_claim("legal")]}, workers={"podTemplate": template})

    assert warned(mounting("adapters"), "mount the volume tandem-adapters-0 instead")
    assert not warned(mounting("other"), "twice")


def test_damaged_and_missing_files_are_named(tmp_path):
    config, weights = (lora.write(tmp_path / "a", 1) / file for file in lora.FILES)
    plain = fetched(config.parent, tmp_path / "plain")
    config.write_text(config.read_text(), "utf-8-sig")
    assert fetched(config.parent, tmp_path / "marked") == plain
    weights.write_text("version https://git-lfs.example.com/spec/v1\n")
    assert "is not a safetensors file" in fetched(config.parent, tmp_path / "pointer")["message"]
    weights.unlink()
    assert f"must hold {config.name} and {weights.name}" in fetched(config.parent, tmp_path / "none")["message"]

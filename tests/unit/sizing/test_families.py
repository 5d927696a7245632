"""Facts against vLLM's own models, whose answers benchmarks/model_facts stores."""

import pytest

from benchmarks.model_facts import cases, results
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.sizing.size import size
from tests.unit.sizing.specs import LLAMA, SMALL, config_of, spec_of

PUBLISHED = {case["source"].partition(":")[2]: case["config"] for case in cases.published()}
MISTRAL_7B = {"dim": 4096, "n_layers": 32, "hidden_dim": 14336, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 32768}


def test_every_architecture_is_right_or_says_that_it_is_an_estimate():
    scores = {(row["architecture"], row["source"]): results.score(row) for row in results.built()}
    assert [case for case, score in scores.items() if not (score.right or score.estimate)] == []
    assert {name for (name, _), score in scores.items() if not score.right} == {
        "HrmTextForCausalLM",
        "LongcatFlashForCausalLM",
    }


def test_every_family_gets_a_layout_and_its_facts_survive_storing():
    by_family = {facts.family: facts for row in results.built() if (facts := from_config(row["config"]))}
    for family, facts in by_family.items():
        assert catalog.restore(catalog.store(facts)) == facts, family
        spec = spec_of("org/model", "b300", model={"maxContextLength": min(facts.context or 2048, 2048)})
        assert size(spec, facts, None).pools["decode"].layout.gpus >= facts.weight_bytes / 288e9, family


@pytest.mark.parametrize(
    ("config", "parameters", "kv"),
    [
        ({"model_type": "jamba"}, 51_570_323_328, 4 * 8 * 256 * 2),  # One layer in eight attends.
        ({"model_type": "mamba2"}, 7_285_403_648, 0),
        (PUBLISHED["LiquidAI/LFM2.5-1.2B-Thinking"], 1_170_340_608, 6 * 8 * 128 * 2),
        (PUBLISHED["bigscience/bloom"], 176_247_271_424, 70 * 2 * 14336 * 2),
        (PUBLISHED["llava_1.5_7b_hf"], 7_050_828_800, 32 * 2 * 4096 * 2),  # It omits the whole shape of its Llama.
        (MISTRAL_7B, 7_248_023_552, 32 * 8 * 256 * 2),
        (MISTRAL_7B | {"moe": {"num_experts": 8, "num_experts_per_tok": 2}}, 46.7e9, 32 * 8 * 256 * 2),
        (MISTRAL_7B | {"sliding_window": [None, 4096, 4096, 4096]}, 7_248_023_552, 8 * 8 * 256 * 2),
        (PUBLISHED["mistralai/Mistral-Large-3-675B-Instruct-2512"], 675e9, 61 * 576 * 2),
    ],
)
def test_a_known_family_is_close_and_is_no_estimate(config, parameters, kv):
    facts = from_config(config)
    assert (facts.parameters, facts.kv_bytes_per_token, facts.doubts) == (pytest.approx(parameters, rel=0.01), kv, ())


def test_layers_that_share_kv_keep_none_of_their_own():
    caches = from_config(PUBLISHED["google/gemma-4-E2B-it"]).attention.caches
    assert [(cache.layers, cache.width, cache.window) for cache in caches] == [(3, 1024, 0), (12, 512, 512)]


def test_an_omitted_key_takes_its_default_and_a_null_or_a_synonym_does_not():
    gemma = from_config(PUBLISHED["gemma3"])
    assert (gemma.context, gemma.vocabulary, gemma.doubts) == (131072, 262208, ())
    assert from_config({"model_type": "mistral"}).kv_bytes_per_token == 0
    nested = {"text_config": {"model_type": "mistral", "sliding_window": None}}
    assert from_config(nested).kv_bytes_per_token == 32 * 8 * 256 * 2
    assert from_config({"model_type": "mixtral", "num_experts": 4}).experts.count == 4


def test_params_json_declares_its_quantization_in_its_own_way():
    assert from_config(MISTRAL_7B | {"quantization": {"qformat_weight": "fp8_e4m3"}}).precision.dense == "fp8"


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        ({"model_type": "qwen3_next"}, 1),
        ({"model_type": "qwen3_next", "num_nextn_predict_layers": 0}, 0),
        (PUBLISHED["XiaomiMiMo/MiMo-V2-Flash"], 1),
        (PUBLISHED["stepfun-ai/Step-3.5-Flash"], 3),
        (PUBLISHED["mistralai/Mistral-Large-3-675B-Instruct-2512"], 0),
        (config_of(SMALL), 0),
    ],
)
def test_mtp_layers_count_even_if_only_the_checkpoint_holds_them(config, layers):
    assert from_config(config).mtp_layers == layers


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({"layer_types": ["novel_attention"] * 80}, "layer types"),
        ({"vision_config": {"tower": "elsewhere"}}, "size of an encoder"),
        ({"num_loops": 2}, "num_loops"),
        ({"num_experts": 8}, "feed-forward size"),
        ({"per_layer_config": ["wide"]}, "per_layer_config"),
        ({"vision_config": {"depth": "deep", "hidden_size": 64}}, "depth: 'deep'"),
        ({"rope_scaling": {"type": "longrope"}}, "longest context"),
    ],
)
def test_what_is_not_understood_is_an_estimate_and_is_not_refused_for_memory(change, doubt):
    result = size(spec_of("org/novel", "l4", decode={"tensor": 1}), from_config(config_of(LLAMA) | change), None)
    assert any("rough estimate" in warning and doubt in warning for warning in result.warnings)

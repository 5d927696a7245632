import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.problems import Refusal
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.sizing.size import size
from tests.unit.sizing.specs import DEEPSEEK, LLAMA, MODELS, SMALL, config_of, spec_of, warned

REDUCED = [path.stem.replace("--", "/") for path in sorted(MODELS.glob("*.json")) if "EAGLE" not in path.name]
TINY = {
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "vocab_size": 100,
    "intermediate_size": 128,
}


@pytest.mark.parametrize("name", REDUCED)
def test_the_table_agrees_with_the_config(name):
    assert catalog.lookup(name) == from_config(config_of(name))


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        (SMALL, 8.2),
        (LLAMA, 70.6),
        (DEEPSEEK, 671),
        ("Qwen/Qwen3-30B-A3B", 30.5),
        ("Qwen/Qwen3.5-397B-A17B", 397),
        ("openai/gpt-oss-120b", 117),
        ("deepseek-ai/DeepSeek-V4-Flash", 284),
        ("zai-org/GLM-5.2", 744),
        ("moonshotai/Kimi-K3", 2800),
        ("MiniMaxAI/MiniMax-M3", 428),
    ],
)
def test_parameters_match_the_published_count(name, billions):
    assert catalog.lookup(name).parameters == pytest.approx(billions * 1e9, rel=0.01)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        (LLAMA, 80 * 8 * 128 * 2 * 2),
        (DEEPSEEK, 61 * (512 + 64) * 2),
        ("openai/gpt-oss-120b", 18 * 8 * 64 * 2 * 2),  # The other 18 layers slide.
        ("moonshotai/Kimi-K3", 24 * (512 + 64) * 2),  # The other 69 are recurrent.
        ("nvidia/GLM-5.2-NVFP4", 78 * (512 + 64) + 21 * 128),  # FP8, and 21 indexers.
    ],
)
def test_kv_bytes_follow_the_kind_of_attention(name, size):
    assert from_config(config_of(name)).kv_bytes_per_token == size


def test_compressed_attention_keeps_one_entry_for_several_tokens():
    facts = from_config(
        TINY | {"head_dim": 512, "compress_ratios": [0, 4, 128, 4], "index_head_dim": 128, "sliding_window": 8}
    )
    assert facts.kv_bytes_per_token == 2 * 520 / 4 + 520 / 128 + 2 * 128 / 4  # FP8, with its scales.


@pytest.mark.parametrize(
    ("keys", "full_layers", "recurrent"),
    [
        ({"sliding_window": 8}, 0, False),
        ({"sliding_window": 8, "use_sliding_window": False}, 4, False),
        ({"sliding_window": 8, "model_type": "gemma2", "head_dim": 16}, 2, False),
        ({"sliding_window": 8, "hybrid_layer_pattern": [0, 1, 1, 1]}, 1, False),
        ({"attention_chunk_size": 8, "model_type": "llama4_text", "head_dim": 16, "num_key_value_heads": 4}, 1, False),
        ({"hybrid_override_pattern": "M*M-", "ssm_state_size": 16}, 1, True),
        (
            {
                "full_attention_interval": 2,
                "linear_num_value_heads": 4,
                "linear_key_head_dim": 8,
                "linear_value_head_dim": 8,
            },
            2,
            True,
        ),
    ],
)
def test_only_full_attention_layers_grow_with_the_context(keys, full_layers, recurrent):
    facts = from_config(TINY | keys)
    assert facts.kv_bytes_per_token == full_layers * 4 * 16 * 2 * 2
    assert bool(facts.attention.state_bytes) == recurrent


@pytest.mark.parametrize(
    ("scheme", "attention", "routed"),
    [
        ({"quant_method": "fp8"}, "fp8", "fp8"),
        ({"quant_method": "awq", "bits": 4}, "int4", "int4"),
        ({"quant_method": "gptq", "bits": 8}, "int8", "int8"),
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}, "bf16", "mxfp4"),
        (
            {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.0.self_attn*"]},
            "nvfp4",
            "nvfp4",
        ),
        (
            {"config_groups": {"g": {"weights": {"num_bits": 4, "type": "int"}}}, "ignore": ["re:.*self_attn.*"]},
            "bf16",
            "int4",
        ),
        (
            {"quant_method": "fp8", "quantized_layers": {"layers.0.ffn.experts": {"quant_algo": "NVFP4"}}},
            "fp8",
            "nvfp4",
        ),
    ],
)
def test_each_part_has_the_format_that_the_checkpoint_declares(scheme, attention, routed):
    formats = from_config(config_of("Qwen/Qwen3-30B-A3B") | {"quantization_config": scheme}).precision
    assert (formats.attention, formats.routed) == (attention, routed)


def test_whole_numbers_may_be_written_with_a_point():
    config = json.loads(json.dumps(config_of(DEEPSEEK)), parse_int=float)
    assert from_config(config) == catalog.lookup(DEEPSEEK)


def test_a_nested_language_model_reads_as_a_flat_one():
    assert from_config({"model_type": "wrapper", "text_config": config_of(SMALL)}) == from_config(config_of(SMALL))


@pytest.mark.parametrize("change", [{"model_type": "novel"}, {"quantization_config": {"quant_method": "novel"}}])
def test_an_unknown_model_is_an_estimate_and_is_never_refused_for_memory(change):
    result = size(spec_of("org/novel", "l4", decode={"tensor": 1}), from_config(config_of(LLAMA) | change), None)
    assert warned(result, "rough estimate")
    assert warned(result, "may not fit")


def test_a_format_that_only_the_name_declares_is_assumed_aloud():
    result = size(spec_of("org/Llama-70B-FP8"), from_config(config_of(LLAMA)), None)
    assert result.workload.facts.weight_bytes < 75e9
    assert warned(result, "fp8 was assumed from its name")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({}, "no num_hidden_layers"),
        ([], "where an object belongs"),
        (TINY | {"hidden_size": "wide"}, "hidden_size: 'wide'"),
        (TINY | {"num_attention_heads": -4}, "num_attention_heads: -4"),
        (TINY | {"hidden_size": float("nan")}, "hidden_size: nan"),
        (TINY | {"hidden_size": 64.5}, "whole number"),
        (TINY | {"num_hidden_layers": 10**8}, "layers"),
    ],
)
def test_nonsense_is_refused_with_its_key(config, cause):
    with pytest.raises(Refusal, match=cause):
        from_config(config)


JUNK = st.sampled_from(
    [None, True, 0, 1, 3, -1, 7.5, 10**9, 10**30, float("inf"), "x", [], [0], [[]], ["x"], {}, {"a": 1}]
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(REDUCED), st.data())
def test_a_damaged_config_is_planned_or_refused_and_never_crashes(name, data):
    config = config_of(name)
    text = config.get("text_config", config)
    text |= data.draw(st.dictionaries(st.sampled_from(sorted(text)), JUNK, min_size=1, max_size=3))
    with contextlib.suppress(Refusal):
        assert size(spec_of(name, "b300", prefill={}), from_config(config), None).pools.keys() == {"prefill", "decode"}

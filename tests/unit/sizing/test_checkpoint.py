import pytest

from tandem.sizing import catalog
from tandem.sizing.checkpoint import Checkpoint, weighed
from tandem.sizing.facts import from_config
from tandem.sizing.size import size
from tests.unit.sizing.specs import DEEPSEEK, LLAMA, SMALL, config_of, spec_of, warned

QWEN = catalog.lookup(SMALL)
BYTES = int(QWEN.weight_bytes)


def shards(total, count=4, name="model-{:05}-of-{:05}.safetensors"):
    return {name.format(shard + 1, count): int(total / count) for shard in range(count)}


@pytest.mark.parametrize(
    "checkpoint",
    [
        Checkpoint(shards(1.02 * BYTES)),
        Checkpoint({"model.safetensors": int(1.02 * BYTES)}),
        Checkpoint(shards(1.02 * BYTES, name="model.safetensors-{:05}-of-{:05}.safetensors")),
        Checkpoint(shards(1.02 * BYTES, name="consolidated-{:05}-of-{:05}.safetensors")),
        Checkpoint(shards(1.02 * BYTES) | {"consolidated.safetensors": BYTES}),
        Checkpoint(shards(1.02 * BYTES) | shards(BYTES, count=2)),
        Checkpoint(elements={"BF16": int(0.51 * BYTES), "I64": 35}),
        Checkpoint(shards(2.04 * BYTES), {"F32": int(0.51 * BYTES)}),
        Checkpoint(shards(2.04 * BYTES)),
    ],
)
def test_one_copy_of_the_weights_counts_in_16_bits(checkpoint):
    facts = weighed(QWEN, checkpoint)
    assert (facts.weight_bytes, facts.doubts) == (pytest.approx(1.02 * BYTES, rel=1e-3), ())
    assert catalog.restore(catalog.store(facts)) == facts


@pytest.mark.parametrize(
    "checkpoint",
    [
        Checkpoint(),
        Checkpoint(dict(list(shards(BYTES).items())[1:])),
        Checkpoint({"model.safetensors": BYTES // 2, "experts.safetensors": BYTES // 2}),
        Checkpoint({"adapter_model.safetensors": 10**8}),
        Checkpoint({"model.safetensors": 134}),  # A mirror that lists the pointers to large files.
        Checkpoint(elements={"BF16": 10**9, "U8": 7 * 10**9}),
    ],
)
def test_metadata_that_gives_no_whole_checkpoint_changes_nothing(checkpoint):
    assert weighed(QWEN, checkpoint) == QWEN


@pytest.mark.parametrize(
    ("name", "elements", "loaded"),
    [
        # The hub's totals. The first holds an MTP layer, and the second lacks the three that it declares.
        (DEEPSEEK, {"BF16": 3918786560, "F32": 41555600, "F8_E4M3": 680571043840}, 673e9),
        ("MiniMaxAI/MiniMax-M2.5", {"BF16": 1230021632, "F32": 62654720, "F8_E4M3": 227410968576}, 230e9),
    ],
)
def test_mtp_layers_are_not_counted_whether_or_not_they_are_stored(name, elements, loaded):
    facts = weighed(catalog.lookup(name), Checkpoint(elements=elements))
    assert (facts.weight_bytes, facts.doubts) == (pytest.approx(loaded, rel=0.002), ())


def test_a_stored_copy_of_a_tied_head_is_not_counted():
    facts = catalog.lookup("Qwen/Qwen3-0.6B")
    stored = int(facts.weight_bytes) + 2 * facts.embedding_parameters
    assert weighed(facts, Checkpoint({"model.safetensors": stored})) == facts


def test_a_speech_decoder_is_not_counted():
    facts = from_config({"thinker_config": {"text_config": config_of(SMALL)}, "talker_config": {"hidden_size": 896}})
    assert weighed(facts, Checkpoint(shards(1.3 * BYTES))) == facts


def test_an_unknown_quantization_gets_its_size_from_the_files():
    facts = from_config(config_of(LLAMA) | {"quantization_config": {"quant_method": "novel"}})
    result = size(spec_of("org/novel"), weighed(facts, Checkpoint(shards(30e9))), None)
    assert result.workload.facts.weight_bytes == pytest.approx(30e9, rel=1e-3)
    assert warned(result, "files hold 27.9 GiB") and not warned(result, "16-bit")


def test_files_that_contradict_the_config_cause_no_refusal():
    result = size(spec_of("org/odd", "l4", decode={"tensor": 1}), weighed(QWEN, Checkpoint(shards(4 * BYTES))), None)
    assert warned(result, "rough estimate") and warned(result, "may not fit")


def test_a_format_that_only_the_name_declares_is_not_applied_twice():
    facts = weighed(catalog.lookup(LLAMA), Checkpoint(shards(73e9)), "fp8")
    assert size(spec_of("org/Llama-70B-FP8"), facts, None).workload.facts.weight_bytes == pytest.approx(73e9, rel=1e-3)


def test_quantizing_on_load_still_shrinks_16_bit_files():
    facts = weighed(catalog.lookup(LLAMA), Checkpoint(shards(141.2e9)), "fp8")
    work = size(spec_of(LLAMA, model={"quantization": "fp8"}), facts, None).workload
    assert not facts.precision.quantized
    assert work.facts.weight_bytes == pytest.approx(72.7e9, rel=0.01)

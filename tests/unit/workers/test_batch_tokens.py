import pytest

from tests.unit.workers.building import flag, frozen, main, refusal

FLAGS = {
    "vllm": "--max-num-batched-tokens",
    "sglang": "--chunked-prefill-size",
    "trtllm": "--max-num-tokens",
    "mocker": "--max-num-batched-tokens",
}


@pytest.mark.parametrize(("engine", "name"), FLAGS.items())
def test_a_batch_size_reaches_its_own_pool_in_a_new_revision(engine, name):
    revision = frozen(engine={"name": engine}, prefill={"maxBatchTokens": 2048})
    assert flag(revision, name, "prefill") == "2048"
    assert name not in main(revision, "decode")["args"]
    assert revision.name != frozen(engine={"name": engine}).name


@pytest.mark.parametrize(("engine", "name"), FLAGS.items())
def test_a_flag_may_not_contradict_the_batch_size(engine, name):
    said = refusal(engine={"name": engine, "extraArgs": [name, "4096"]}, prefill={"maxBatchTokens": 2048})
    assert "contradicts spec.prefill.maxBatchTokens" in said


def test_sglang_gets_whole_pages_for_each_data_rank():
    pool = {"parallelism": {"tensor": 1, "data": 4}, "maxBatchTokens": 3000}
    revision = frozen(model={"name": "Qwen/Qwen3-30B-A3B"}, engine={"name": "sglang"}, prefill=pool)
    assert flag(revision, FLAGS["sglang"], "prefill") == str(4 * 2816)


@pytest.mark.parametrize(("engine", "name"), FLAGS.items())
def test_without_the_field_the_flag_in_extra_args_still_works(engine, name):
    assert flag(frozen(engine={"name": engine, "extraArgs": [name, "4096"]}), name) == "4096"

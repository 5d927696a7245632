"""Tandem's lists of names and spellings, against those of the engines."""

import pytest

from tandem.engines import parsers as dynamo_parsers
from tandem.engines import sglang, trtllm, vllm
from tests.engines.specs import ENGINES, SMALL, command_line, frozen, launches

# These are read before or beside the parsers that the vocabulary comes from.
READ_APART = ("--router-mode", "--config")


@pytest.fixture(scope="module")
def vocabulary(parsers):
    return {engine: parser.ask("vocabulary") for engine, parser in parsers.items()}


def choices(vocabulary, engine, flag):
    return next(set(known) for names, known in vocabulary[engine]["options"] if flag in names)


def test_parser_names_are_dynamos(vocabulary):
    assert set(vocabulary["vllm"]["tool_call"]) == dynamo_parsers.TOOL_CALL
    assert set(vocabulary["vllm"]["reasoning"]) == dynamo_parsers.REASONING


def test_the_counterparts_of_dynamos_reasoning_parsers_exist(vocabulary):
    for engine, table in {"vllm": dynamo_parsers.IN_VLLM, "sglang": dynamo_parsers.IN_SGLANG}.items():
        assert set(table) <= dynamo_parsers.REASONING
        assert set(table.values()) <= set(vocabulary[engine]["own_reasoning"])


def test_dtypes_quantizations_and_grammars_are_the_engines(vocabulary):
    assert choices(vocabulary, "vllm", "--kv-cache-dtype") == vllm.KV_DTYPES
    assert set(vocabulary["vllm"]["quantizations"]) == vllm.QUANTIZATIONS
    assert set(vocabulary["vllm"]["grammars"]) == vllm.GRAMMARS
    assert choices(vocabulary, "sglang", "--kv-cache-dtype") == sglang.KV_DTYPES
    assert choices(vocabulary, "sglang", "--quantization") == sglang.QUANTIZATIONS
    assert choices(vocabulary, "sglang", "--grammar-backend") == sglang.GRAMMARS
    assert choices(vocabulary, "trtllm", "--guided-decoding-backend") == trtllm.GRAMMARS


@pytest.mark.parametrize("engine", ENGINES)
def test_every_spelling_of_a_guarded_flag_is_recognised_and_no_other_flag_is(vocabulary, engine):
    options = [names for names, _ in vocabulary[engine]["options"]]
    options += [[name] for name in READ_APART if not any(name in names for names in options)]
    everything = [name for names in options for name in names]
    guarded = command_line(engine, []).spellings
    for names in options:
        meant = {guarded[name] for name in names if name in guarded}
        for name in names:
            # Tandem reads --no-X as it reads --X, whose abbreviations are tried under that name.
            prefixes = () if name.startswith("--no-") else [name[:end] for end in range(2, len(name))]
            unique = [prefix for prefix in prefixes if sum(other.startswith(prefix) for other in everything) == 1]
            for spelling in (name, *unique):
                read = set(command_line(engine, [spelling, "1"]).written)
                assert read == meant if meant else not read & set(guarded.values()), f"{spelling} stands for {names}"


@pytest.mark.parametrize("engine", ENGINES)
def test_every_guarded_flag_exists(vocabulary, engine):
    real = {name for names, _ in vocabulary[engine]["options"] for name in names}
    assert set(command_line(engine, []).spellings) - real <= {*READ_APART, "--trtllm", "--publish-events-and-metrics"}


def test_a_users_keys_join_those_of_tandem_in_one_json_flag(parsers, hub):
    def parsed(engine, *extra):
        spec = {"model": {"name": SMALL}, "gpu": {"type": "h200"}, "prefill": {}, "decode": {}}
        [(argv, env)] = launches(frozen(spec | {"engine": {"name": engine, "extraArgs": list(extra)}}), "decode", hub)
        return parsers[engine].ask("parse", argv, env=env)

    lease = "--kv-transfer-config.kv_connector_extra_config.kv_lease_duration=60"
    assert parsed("vllm", lease)["connectors"] == {"NixlConnector": "kv_consumer"}
    graphs = '{"cuda_graph_config": {"batch_sizes": [1, 2]}}'
    options = parsed("trtllm", "--override-engine-args", graphs, "--trtllm.kv_cache_config.dtype", "fp8")["options"]
    assert options == {
        "cache_transceiver_config": {"backend": "NIXL"},
        "cuda_graph_config": {"batch_sizes": [1, 2]},
        "kv_cache_config": {"dtype": "fp8", "tokens_per_block": 32},
    }

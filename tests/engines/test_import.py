"""What `tandem import` knows of the engines' flags, and what it makes, against the engines' own parsers."""

from importlib.resources import files

import pytest

from tandem.engines.server_flags import REMEDIES
from tests.engines.specs import ENGINES
from tests.engines.test_command_lines import understood
from tests.importing import SAMPLES, spec_of

RESPELLED = """vllm serve Qwen/Qwen3-8B -O2 -cc.cudagraph_mode NONE --max_model_len -1 --enforce-eager true --port 1 \\
    --override-generation-config '{"top_k": 5}' --cudagraph-capture-sizes 1 2 --swap-space 4"""


@pytest.fixture(scope="module")
def vocabulary(parsers):
    return {engine: parser.ask("vocabulary") for engine, parser in parsers.items()}


def names(options):
    return {own[0] for own, _ in options if own}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_list_of_a_workers_flags_is_current(vocabulary, engine, tmp_path):
    rows = {
        " ".join([*own, *["|"] * bool(choices), *sorted(set(map(str, choices)))])
        for own, choices in vocabulary[engine]["options"]
        if "--help" not in own
    }
    (current := tmp_path / f"{engine}.txt").write_text("\n".join(sorted(rows)) + "\n")
    stored = files("tandem.migrate") / "vocabulary" / current.name
    assert stored.read_text() == current.read_text(), f"copy {current} to {stored}"


def test_the_flags_of_the_http_servers_are_the_engines(vocabulary):
    only_served = names(vocabulary["vllm"]["server"]) - names(vocabulary["vllm"]["options"])
    assert {name for name in only_served if name.startswith("--")} - {"--config"} == set(REMEDIES["vllm"])
    assert set(REMEDIES["sglang"]) <= names(vocabulary["sglang"]["options"])


@pytest.mark.parametrize("sample", ["two-commands.sh", "docker.md", "dynamo-v1alpha1.yaml", "respelled"])
def test_the_engine_reads_an_imported_manifest_as_it_was_meant(parsers, hub, sample):
    understood(parsers, hub, spec_of(SAMPLES.get(sample, RESPELLED)))

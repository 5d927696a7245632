import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.cli.plan import command
from tests.unit.sizing.specs import MODELS, ROOT, SMALL, config_of

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))


def run(spec, *arguments):
    manifest = {"apiVersion": "serving.tandem.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": {"name": "m"}}
    spec = {"model": {"name": "org/private"}, "gpu": {"type": "h100"}, "decode": {}} | spec
    return CliRunner().invoke(command, ["-f", "-", *arguments], yaml.safe_dump(manifest | {"spec": spec}))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_plans_offline_with_no_doubt_about_its_layout(path):
    result = CliRunner().invoke(command, ["-f", str(path), "-o", "json"])
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    for pool in found["pools"].values():
        assert pool["gpusPerReplica"] == pool["tensor"] * pool["pipeline"] * pool["data"] >= pool["expert"]
        assert pool["gpusPerReplica"] % pool["nodesPerReplica"] == 0
    assert [w for w in found["warnings"] if not w.split(":")[0].endswith(("transport", "router.podTemplate"))] == []


def test_the_examples_cover_every_engine():
    engines = {yaml.safe_load(path.read_text())["spec"].get("engine", {}).get("name") for path in EXAMPLES}
    assert engines >= {"vllm", "sglang", "trtllm"}


def test_the_text_explains_memory_transfer_and_runners_up():
    text = run({"model": {"name": SMALL}, "prefill": {}}).stdout
    for part in ("8.2B parameters", "weights 15.3 GiB", "KV TOKENS", "runner-up", "32,768 tokens moves 4.5 GiB"):
        assert part in text


@pytest.mark.parametrize(
    "spec", [{"engine": {"name": "mocker"}, "prefill": {}}, {"decode": {"parallelism": {"tensor": 2}}}]
)
def test_a_plan_without_facts_still_shows_the_layout(spec):
    assert "chosen" in run(spec).stdout


def test_a_config_is_read_from_a_file_a_folder_or_the_argument(tmp_path):
    text = json.dumps(config_of(SMALL))
    (tmp_path / "config.json").write_text(text, encoding="utf-16")
    for value in (str(MODELS / "Qwen--Qwen3-8B.json"), str(tmp_path), text):
        assert json.loads(run({}, "--model-config", value, "-o", "json").stdout)["model"]["family"] == "qwen3"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{\n,", "line 2"),
        ("[]", "object"),
        ("\n", "it is empty"),
        ("{}", "num_hidden_layers"),
        ("[" * 100_000, "nested"),
        (None, "no such file"),
    ],
    ids=["broken", "list", "blank", "empty", "deep", "missing"],
)
def test_a_bad_config_names_its_file_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "config.json"
    if content:
        path.write_text(content)
    result = run({}, "--model-config", str(path))
    assert (result.exit_code, result.stdout) == (1, "")
    assert str(path) in result.stderr
    assert cause in result.stderr


def test_a_refusal_names_the_file_the_field_and_the_remedy():
    result = run({"model": {"name": SMALL}, "decode": {"parallelism": {"tensor": 3}}})
    assert (result.exit_code, result.stdout) == (1, "")
    for part in ("<stdin>", "spec.decode.parallelism.tensor", "1, 2, 4, 8"):
        assert part in result.stderr


def test_it_runs_the_operators_other_checks_too():
    result = run({"model": {"name": SMALL}, "engine": {"extraArgs": ["--tensor-parallel-size", "4"]}})
    assert result.exit_code == 1
    assert "extraArgs" in result.stderr


@pytest.mark.parametrize(
    ("router", "path"),
    [
        ({"extraArgs": ["--http-port", "9000"]}, "spec.router.extraArgs[0]"),
        ({"podTemplate": {"spec": {"nodeselector": {"a": "b"}}}}, "spec.router.podTemplate"),
    ],
)
def test_a_router_that_the_operator_would_refuse_is_refused(router, path):
    result = run({"model": {"name": "Qwen/Qwen3-8B"}, "router": router})
    assert result.exit_code == 1 and path in result.output


def test_a_mocker_replica_spans_nodes_of_its_gpu_type_as_a_real_one_would():
    result = run({"engine": {"name": "mocker"}, "decode": {"parallelism": {"tensor": 16}}}, "-o", "json")
    assert json.loads(result.stdout)["pools"]["decode"]["nodesPerReplica"] == 2


@pytest.mark.parametrize(("size", "warned"), [(200, True), ("200Gi", False)])
def test_an_offload_size_without_its_unit_draws_a_warning(size, warned):
    result = run({"model": {"name": "Qwen/Qwen3-8B"}, "kvCache": {"offload": {"cpuMemory": size}}})
    assert result.exit_code == 0 and ("cpuMemory" in result.output) == warned


def test_a_folder_with_only_params_json_is_read(tmp_path):
    params = {"dim": 4096, "n_layers": 32, "hidden_dim": 14336, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 32768}
    (tmp_path / "params.json").write_text(json.dumps(params))
    assert "\n7.2B parameters" in run({}, "--model-config", str(tmp_path)).stdout

"""Flags of an engine's own HTTP server do nothing in `extraArgs`, and `tandem plan` and the operator say so."""

import json

import pytest

from tests.importing import tandem
from tests.unit.plan.rolling import serving
from tests.unit.test_import import PLAIN, QWEN


@pytest.mark.parametrize(
    ("engine", "arguments", "remedy"),
    [
        ("vllm", ["--api-key", "zq7Lm"], "spec.tenants"),
        ("vllm", ["--port=1"], "spec.router.service"),
        ("vllm", ["--lora_modules", "a=b"], "spec.model.adapters"),
        ("vllm", ["--no-enable-log-deltas"], "DYN_LOG"),
        ("sglang", ["--ssl-keyfile=zq7Lm"], "spec.tls"),
        ("sglang", ["--use-sglang-tokenizer", "--chat-template", "x"], None),
        ("vllm", ["--seed", "1"], None),
    ],
)
def test_a_flag_of_the_engines_http_server_draws_a_warning(engine, arguments, remedy):
    spec = PLAIN | {"engine": {"name": engine, "extraArgs": arguments}}
    manifest = {"apiVersion": "serving.tandem.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": {"name": "m"}}
    result = tandem(json.dumps(manifest | {"spec": spec}), "plan", "-o", "json")
    found = [each for each in json.loads(result.stdout)["warnings"] if "HTTP server" in each]
    assert [remedy in each and each.startswith("spec.engine.extraArgs[0]") for each in found] == [True] * bool(remedy)
    assert "zq7Lm" not in result.output


def test_the_operator_reports_such_a_flag_and_still_serves():
    cluster = serving()
    cluster.edit(
        engine={"name": "vllm", "extraArgs": ["--api-key", "zq7Lm"]}, gpu={"type": "h200"}, model={"name": QWEN}
    )
    [warning] = [each for each in cluster.ready().status.warnings if "--api-key" in each]
    assert "spec.tenants" in warning and "zq7Lm" not in warning

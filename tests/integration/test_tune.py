"""`tandem tune` on Dynamo's real simulator, and on real routers' metrics."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.cli import live_traffic, target
from tandem.cli.main import cli
from tandem.sandbox.waiting import wait_until
from tandem.simulate import traces, traffic
from tests.integration.serving import load, serve

MANIFEST = """\
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {name: qwen}
spec:
  model: {name: Qwen/Qwen3-32B}  # agreed with the search team
  gpu: {type: h200}
  slo: {ttft: 2s, itl: 40ms}
  prefill: {parallelism: {tensor: 4}}
  decode: {parallelism: {tensor: 4}}
"""


def tandem(*arguments):
    result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_a_trace_gives_a_cheaper_manifest_whose_figures_simulate_repeats(tmp_path):
    given, tuned, trace, plot = (tmp_path / name for name in ("qwen.yaml", "tuned.yaml", "trace.jsonl", "run.png"))
    given.write_text(MANIFEST)
    traces.write(traffic.generate(traffic.Mix(3000, 10, 50), 3, 180, 1), trace)
    options = ["--trace", trace, "-o", "json"]
    result = tandem("tune", "-f", given, *options, "--gpu-price", 2, "--write", tuned, "--plot", plot)
    found = json.loads(result.stdout)

    assert found["levers"][0]["gpuHours"] == pytest.approx(8 * 180 / 3600, rel=0.05)
    assert found["gpuHours"] < 0.5 * found["levers"][0]["gpuHours"]
    assert min(found["sloAttainment"], found["unseenSloAttainment"]) >= 95
    assert found["costPerMillionTokens"] == pytest.approx(2 * found["gpuHours"] / (540 * 3010 / 1e6), rel=0.1)
    assert yaml.safe_load(tuned.read_text())["spec"] == found["spec"]
    assert "# agreed with the search team" in tuned.read_text()
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "confirm" in result.stderr

    repeated = json.loads(tandem("simulate", "-f", tuned, *options).stdout)
    assert repeated["gpuHours"] == pytest.approx(found["gpuHours"], rel=0.05)
    assert repeated["sloAttainment"] == pytest.approx(found["sloAttainment"], abs=2)


def test_a_schedule_is_kept_and_simulate_repeats_the_figures(tmp_path):
    given, trace = tmp_path / "qwen.yaml", tmp_path / "trace.jsonl"
    schedules = [{"start": "0 8 * * *", "end": "0 9 * * *", "timeZone": "Europe/Paris", "minReplicas": 3}]
    body = yaml.safe_load(MANIFEST)
    body["spec"]["decode"]["autoscaling"] = {"maxReplicas": 3, "schedules": schedules}
    given.write_text(yaml.safe_dump(body))
    traces.write(traffic.generate(traffic.Mix(500, 10), 0.5, 240, 1), trace)
    options = ["-f", given, "--trace", trace, "--trace-start", "2026-07-06T07:55", "-o", "json"]
    found = json.loads(tandem("tune", *options, "--write", given).stdout)
    assert yaml.safe_load(given.read_text())["spec"]["decode"]["autoscaling"]["schedules"] == schedules
    repeated = json.loads(tandem("simulate", *options).stdout)
    assert [(each["second"], each["replicas"], each["reason"]) for each in repeated["changes"]] == [
        (150, 3, "Schedule")
    ]
    assert repeated["gpuHours"] == pytest.approx(found["gpuHours"], rel=0.01)


def test_a_workload_needs_no_trace(tmp_path):
    given, tuned = tmp_path / "qwen.yaml", tmp_path / "tuned.yaml"
    given.write_text(MANIFEST + "  workload: {inputTokens: 1000, outputTokens: 10, requestsPerSecond: 0.1}\n")
    printed = tandem("tune", "-f", given, "--write", tuned).stdout
    assert "prefill" not in yaml.safe_load(tuned.read_text())["spec"]
    hours = json.loads(tandem("simulate", "-f", tuned, "-o", "json").stdout)["gpuHours"]
    assert hours == pytest.approx(1, rel=0.02)
    assert ["*", f"{hours:.2f}"] in [line.split()[:2] for line in printed.splitlines()]


def test_a_running_deployments_traffic_is_read_from_its_routers(sandbox, ns, tmp_path, monkeypatch):
    url = serve(ns, router={"replicas": 2})
    running = target.find("chat", ns.name, str(sandbox.kubeconfig), None)
    wait_until(lambda: len(live_traffic.read(running)) == 2, "both routers")

    def traffic_passes(seconds):
        with load(url, tokens=10, prompt=lambda number: "alpha beta " * 400 + str(number)) as replies:
            wait_until(lambda: len(replies) >= 24, "replies")
        traffic_passes.replies = len(replies)

    # The test's clients stand in for ten minutes of waiting.
    clock = iter([0, 600])
    monkeypatch.setattr(live_traffic, "sleep", traffic_passes)
    monkeypatch.setattr(live_traffic, "monotonic", lambda: next(clock))
    (tmp_path / "qwen.yaml").write_text(MANIFEST)
    cluster = ["chat", "-n", ns.name, "--kubeconfig", sandbox.kubeconfig]
    found = json.loads(tandem("tune", *cluster, "-f", tmp_path / "qwen.yaml", "-o", "json").stdout)
    seen = found["spec"]["workload"]
    assert seen["requestsPerSecond"] == pytest.approx(traffic_passes.replies / 600, abs=0.004)
    assert (seen["outputTokens"], 800 < seen["inputTokens"] < 900, seen["sharedPrefixPercentage"] > 60) == (
        10,
        True,
        True,
    )

    refused = CliRunner().invoke(cli, ["tune", *map(str, cluster)])
    assert (refused.exit_code, f"{ns.name}/chat:" in refused.stderr, "spec.slo" in refused.stderr) == (1, True, True)

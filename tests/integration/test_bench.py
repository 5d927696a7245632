"""`tandem bench` with real AIPerf, and `logs` and `status`, on one deployment of mockers."""

import json
import threading

from click.testing import CliRunner

from tandem.bench import aiperf
from tandem.cli.main import cli
from tandem.sandbox import models
from tandem.sandbox.runner.container import LOAD_ANNOTATION
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import edit, serve, status
from tests.integration.test_commands import tandem

AS_VLLM = """
import sys
if sys.orig_argv[1:3] == ["-m", "dynamo.mocker"]:
    print("Loading weights took 1.25 seconds")
"""


def test_a_running_deployment_is_measured_and_its_ranks_and_its_start_are_read_from_logs(ns, tmp_path):
    def run(command, *flags):
        return tandem(ns.sandbox.kubeconfig, command, "chat", "-n", ns.name, *flags)

    threading.Thread(target=aiperf.install).start()  # On a cold cache, while the pods start.
    (tmp_path / "sitecustomize.py").write_text(AS_VLLM)
    main = {"name": "main", "env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]}
    slow = {"metadata": {"annotations": {LOAD_ANNOTATION: "1"}}, "spec": {"containers": [main]}}
    serve(
        ns,
        model={"name": "Qwen/Qwen3-8B"},
        gpu={"type": "h200", "perNode": 1},
        prefill={"parallelism": {"tensor": 1}, "podTemplate": slow},
        decode={"parallelism": {"tensor": 2}},
        slo={"ttft": "60s", "itl": "10s"},
    )
    leader, follower = sorted(pod["metadata"]["name"] for pod in ns.pods("chat", "decode"))
    code, said = run("logs", "--role", "decode")
    assert (code, {line.split(" ")[0] for line in said.splitlines()}) == (0, {f"[{leader}]", f"[{follower}]"})
    assert f"[{follower}] rank 1 resolved leader {leader}." in said

    start = wait_until(lambda: status(ns)["pools"]["prefill"].get("startup"), "the start to be recorded")
    assert f" {start['weightsSeconds'] + 1}s {start['engineSeconds'] - 1}s " in run("status")[1]
    shown = json.loads(run("status", "-o", "json")[1])
    assert (shown["ready"], shown["readingWeightsSeconds"]["prefill"]) == (True, 1.25)
    assert {leader, follower} < {pod["name"] for pod in shown["pods"] if pod["ready"]}
    assert "chat Qwen/Qwen3-8B prefill 1/1, decode 1/1 3 " in tandem(ns.sandbox.kubeconfig, "status", "-n", ns.name)[1]

    code, said = run("bench")
    assert (code, "there is nothing to send: give --trace" in said) == (1, True), said
    edit(ns, workload={"inputTokens": 800, "outputTokens": 20, "sharedPrefixPercentage": 50, "requestsPerSecond": 8})
    ns.wait_for("chat")
    words = f"--tokenizer={models.tokenizer()}"
    code, said = run("bench", words, "--url", f"{ns.service_url('chat')}/nowhere")
    assert (code, "a first request failed: HTTP 404" in said) == (1, True), said

    argv = ["bench", "chat", "-n", ns.name, f"--kubeconfig={ns.sandbox.kubeconfig}", words, "--duration=3s", "-ojson"]
    result = CliRunner().invoke(cli, argv, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    got = report["measured"]
    assert (got["requests"], got["errors"], got["sloAttainment"]) == (24, {}, 100), report
    assert 720 < got["inputTokens"] < 880 and 16 < got["outputTokens"] < 24
    assert 30 < got["cachedPercentage"] < 55
    assert 0 < got["ttftP50Seconds"] <= got["ttftP95Seconds"] and got["itlP95Seconds"] > 0
    assert report["replicas"] == {"prefill": 1, "decode": 1}
    assert 0 < got["routersTtftMeanSeconds"] < got["ttftMeanSeconds"]
    assert report["warnings"] == ["there is no prediction: `tandem plan` makes none for the mocker"]

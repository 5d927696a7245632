"""`tandem top` and the operator's verdict, on Dynamo's router and mocker. Only the traffic changes the bottleneck."""

import json
import re

import yaml

from tandem.api import keys
from tandem.sandbox.waiting import wait_until
from tests.integration import parked
from tests.integration.serving import load, serve
from tests.integration.test_commands import check_redraws, watching
from tests.integration.watching import run, top

SLOW_LINK = ["--kv-bytes-per-token", "131072", "--kv-transfer-bandwidth", "0.06"]
SPEC = {
    "gpu": {"type": "h200"},
    "kvCache": {"blockSize": 16},
    "slo": {"ttft": "300ms"},
    "prefill": {
        "autoscaling": {"maxReplicas": 1},
        "extraArgs": ["--max-num-seqs", "1", "--speedup-ratio", "0.3", *SLOW_LINK],
    },
    "decode": {"extraArgs": ["--num-gpu-blocks-override", "72", "--speedup-ratio", "4"]},
}


def blamed(ns, *expected):
    def agrees():
        seen = top(ns)
        assert tuple(seen["bottleneck"][part] for part in ("reason", "role", "field")) == expected, seen
        return seen

    return wait_until(agrees, f"top to say {expected}")


def check_permissions(ns, kubeconfig):
    config = yaml.safe_load(ns.kubectl("config", "view", "--flatten").stdout)
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "default").stdout.strip()}
    kubeconfig.write_text(yaml.safe_dump(config))

    def grant(role):
        ns.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={ns.name}:default")

    def said():
        return run(ns, "--kubeconfig", str(kubeconfig), "--window", "1s").output

    ns.kubectl("create", "role", "look", "--verb=get", f"--resource={keys.PLURAL}")
    ns.kubectl("create", "rolebinding", "look", "--role=look", f"--serviceaccount={ns.name}:default")
    grant("view")
    wait_until(lambda: "you may not `get` pods/proxy" in said(), "the missing permission to be named")
    grant("edit")
    text = wait_until(lambda: "(busy time)" in (text := said()) and text, "busy time in place of DCGM")
    assert "you may not list dcgm-exporter's pods" in text
    assert re.search(r"^TTFT +[\d.]+ m?s \(over slo 300ms\), p90 about", text, re.M), text


def test_the_line_follows_the_bottleneck_and_the_operator_exports_the_same(ns, sandbox, tmp_path):
    ns.set_gpu_utilization(60)
    url, log = serve(ns, **SPEC), tmp_path / "log"
    with load(url, clients=12, tokens=2, prompt=str):
        seen = blamed(ns, "Queueing", "prefill", "spec.prefill.autoscaling.maxReplicas")
        prefill = seen["pools"]["prefill"]
        assert (prefill["utilizationSource"], round(prefill["gpuUtilizationRatio"], 2)) == ("DCGM", 0.6)
        assert prefill["waiting"] > 3 and prefill["kvCacheRatio"] is None
        check_redraws(ns, lambda screen: b"Queueing (prefill)" in screen, "top", "--window", "2s")
        check_permissions(ns, tmp_path / "kubeconfig")
        labels = {part: seen["bottleneck"][part] for part in ("reason", "role", "field", "advice")}
        wait_until(
            lambda: parked.metric(sandbox.operator, "tandem_deployment_bottleneck", namespace=ns.name, **labels),
            "the operator's verdict",
        )

    with log.open("w") as stdout, watching(ns, stdout, "top", "--watch", "-o", "json") as process:
        with load(url, clients=24, tokens=100, prompt=str):
            blamed(ns, "KVCacheFull", "decode", "spec.decode.replicas")
        with load(url, clients=1, tokens=2, prompt=lambda number: f"{number} " * 25):
            blamed(ns, "SlowKVTransfer", "decode", "spec.kvTransfer.transport")
        wait_until(log.read_text, "a first line")
        ns.delete("idep", "chat")
        assert (process.wait(60), process.stderr.read()) == (0, f"{ns.name}/chat was deleted\n")
    assert {json.loads(line)["name"] for line in log.read_text().splitlines()} == {"chat"}

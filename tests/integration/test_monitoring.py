"""The chart's monitors, alerts and dashboard, run by a real Prometheus against a deployment that is serving.

The Prometheus Operator is not here: `scrape_job` stands in for its translation of a PodMonitor.
"""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tandem.api import keys
from tandem.sandbox import tools
from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.chat import chat
from tandem.sandbox.nodes import DCGM_NAMESPACE
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.environments import conda_env

CHART = Path(__file__).parents[2] / "charts/tandem"
PARTS = ("serviceMonitor", "podMonitor", "prometheusRule", "dashboard")
PROMETHEUS_PORT = 19090
METRIC = re.compile(r"\b(?:tandem_|dynamo_|DCGM_|vllm:)\w+")
# The mocker has no GPU cache. Real engines export this through the class below.
ENGINES_ONLY = """
from prometheus_client import CollectorRegistry, generate_latest
from dynamo.common.utils.prometheus import LLMBackendMetrics
registry = CollectorRegistry()
LLMBackendMetrics(registry=registry).set_gpu_cache_usage("0", 0.5)
print(generate_latest(registry).decode())
"""


def render(*settings):
    argv = [tools.helm(), "template", "t", CHART, "--namespace=tandem-system", *(f"--set={each}" for each in settings)]
    text = subprocess.run(argv, capture_output=True, text=True, check=True, env={"KUBECONFIG": "/dev/null"}).stdout
    return {found["kind"]: found for found in yaml.load_all(text, yaml.CSafeLoader) if found}


@pytest.fixture(scope="module")
def chart():
    return render(*(f"monitoring.{part}.{setting}" for part in PARTS for setting in ("enabled=true", "labels.to=me")))


def test_monitoring_is_off_until_asked_for(chart):
    added = chart.keys() - render().keys()
    assert added == {"ServiceMonitor", "PodMonitor", "PrometheusRule", "ConfigMap"}
    assert {chart[kind]["metadata"]["labels"]["to"] for kind in added} == {"me"}
    assert chart["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_the_monitors_select_the_operators_service_and_the_served_namespaces(chart):
    monitor, service = chart["ServiceMonitor"]["spec"], chart["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    listed = render("monitoring.podMonitor.enabled=true", "namespaces={a,b}")
    assert listed["PodMonitor"]["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}


def scrape_job(name, namespace, selector, endpoint, kubeconfig):
    discovery = {"role": "pod", "kubeconfig_file": kubeconfig, "namespaces": {"names": [namespace]}}
    return {
        "job_name": name,
        "kubernetes_sd_configs": [discovery | {"selectors": [{"role": "pod", "label": selector}]}],
        "relabel_configs": [
            {
                "action": "keep",
                "source_labels": ["__meta_kubernetes_pod_container_port_name"],
                "regex": endpoint["port"],
            },
            {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
            {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
            *(
                {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in rule.items()}
                for rule in endpoint.get("relabelings", ())
            ),
        ],
    }


@pytest.fixture
def prometheus(chart, ns, sandbox, tmp_path):
    """Asks a Prometheus inside the sandbox, which does not start if a rule is malformed."""
    admin, pods = str(sandbox.operator_kubeconfig.with_name("admin.kubeconfig")), chart["PodMonitor"]["spec"]
    operator = next(
        word for word in Path(f"/proc/{sandbox.operator.pid}/cmdline").read_text().split("\0") if HOST_IP in word
    )
    (wanted,) = pods["selector"]["matchExpressions"]
    selector = f"{wanted['key']} {wanted['operator'].lower()} ({','.join(wanted['values'])})"
    jobs = [
        {
            "job_name": "operator",
            "honor_labels": chart["ServiceMonitor"]["spec"]["endpoints"][0]["honorLabels"],
            "static_configs": [{"targets": [operator], "labels": {"namespace": "tandem-system"}}],
        },
        scrape_job("dcgm", DCGM_NAMESPACE, "app=nvidia-dcgm-exporter", {"port": "metrics"}, admin),
        *(scrape_job(endpoint["port"], ns.name, selector, endpoint, admin) for endpoint in pods["podMetricsEndpoints"]),
    ]
    settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules.yaml"]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps(settings | {"scrape_configs": jobs}))
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(chart["PrometheusRule"]["spec"]))
    argv = [
        conda_env("prometheus", ["prometheus 2.*"]) / "bin/prometheus",
        f"--config.file={tmp_path / 'prometheus.yaml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={HOST_IP}:{PROMETHEUS_PORT}",
    ]
    process = sandbox.spawn("prometheus", argv)
    with httpx.Client(base_url=sandbox.url(HOST_IP, PROMETHEUS_PORT), trust_env=False) as http:

        def ask(path, **parameters):
            process.check()
            answer = http.get(f"/api/v1/{path}", params=parameters).json()
            assert answer["status"] == "success", (parameters, answer)
            return answer["data"]

        yield ask
    process.kill()


def test_every_panel_has_data_and_every_alert_reads_real_metrics(chart, ns, sandbox, prometheus):
    spec = {"model": {"name": "org/model"}, "engine": {"name": "mocker"}, "router": {"replicas": 1}}
    pool = {"autoscaling": {"maxReplicas": 1}}
    spec |= {"gpu": {"type": "h200"}, "prefill": pool, "decode": pool, "slo": {"ttft": "1m", "itl": "10s"}}
    head = {"apiVersion": keys.API_VERSION, "kind": keys.KIND}
    ns.apply(head | {"metadata": {"name": "chat"}, "spec": spec})
    refused = spec | {"decode": {"podTemplate": {"spec": {"noSuchField": 1}}}}
    ns.apply(head | {"metadata": {"name": "stuck"}, "spec": refused})
    front = {"deployments": [{"name": "chat"}], "replicas": 1}
    ns.apply(head | {"kind": keys.ENDPOINT_KIND, "metadata": {"name": "api"}, "spec": front})
    ns.set_gpu_utilization(60)
    ns.wait_for("chat")
    ns.wait_for("api", kind="iep")
    ns.patch("idep", "chat", {"spec": {"decode": {"autoscaling": {"minReplicas": 2, "maxReplicas": 2}}}})
    url = ns.service_url("api")
    dashboard = json.loads(chart["ConfigMap"]["data"]["tandem.json"])
    queries = {(p["title"], target["refId"]): target["expr"] for p in dashboard["panels"] for target in p["targets"]}

    def series(query):
        for variable, value in (("$namespace", ns.name), ("$deployment", "chat"), ("$__rate_interval", "1m")):
            query = query.replace(variable, value).replace("$endpoint", "api")
        return prometheus("query", query=query)["result"]

    def values(query):
        return [float(each["value"][1]) for each in series(query) if each["value"][1] != "NaN"]

    def drawn():
        assert chat(url, "another/model").status == 404
        assert chat(url, "org/model", "The same long prompt. " * 100, max_tokens=32).ok
        assert [panel for panel, query in queries.items() if not values(query)] == []
        return True

    wait_until(drawn, "data in every panel")
    assert values(queries["Time to first token", "E"]) == [60]
    assert values(queries["GPU use", "A"]) == [0.6, 0.6]
    assert 0.5 < values(queries["Prefix cache hits", "A"])[0] <= 1

    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    variables = [variable["query"] for variable in dashboard["templating"]["list"]]
    used = set(METRIC.findall(" ".join([*queries.values(), *variables, *(rule["query"] for rule in rules)])))
    unscraped = used - set(prometheus("label/__name__/values"))
    assert unscraped == {"dynamo_component_gpu_cache_usage_percent"}
    assert f"\n{unscraped.pop()}{{" in sandbox.run([tools.dynamo(), "-c", ENGINES_ONLY]).stdout

    def only_the_stalled_one_alerts():
        alerts = [alert for alert in prometheus("alerts")["alerts"] if alert["labels"].get("namespace") == ns.name]
        assert [(alert["labels"]["alertname"], alert["annotations"]["summary"]) for alert in alerts] == [
            ("TandemDeploymentStalled", f"{ns.name}/stuck cannot reach its spec")
        ]
        return True

    wait_until(only_the_stalled_one_alerts, "the alerts to settle")
    assert values(next(rule["query"] for rule in rules if rule["name"] == "TandemNoLeader")) == []
    assert {rule["health"] for rule in rules} == {"ok"}

    def the_missed_slo_alerts():
        assert chat(url, "org/model", "The same long prompt. " * 100, max_tokens=32).ok
        labels = [alert["labels"] for alert in prometheus("alerts")["alerts"]]
        raised = {each["alertname"] for each in labels if (each.get("namespace"), each.get("deployment")) == chatting}
        assert raised == {"TandemSLOMissed", "TandemFirstTokenSlow", "TandemTokensSlow"}
        (line,) = (each["metric"] for each in series(queries["Bottleneck", "A"]))
        assert line["reason"] not in ("Healthy", "MissingData") and "spec." in line["advice"], line
        return True

    chatting = (ns.name, "chat")
    ns.patch("idep", "chat", {"spec": {"slo": {"ttft": "1ms", "itl": "1ms"}}})
    wait_until(the_missed_slo_alerts, "the alerts on an SLO that nothing can meet")

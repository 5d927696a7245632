import asyncio
import json

import pytest

from tandem.dataplane.collector import Collector, Targets
from tandem.dataplane.dcgm import GpuSource, query
from tests.unit.dataplane.pods import drop

BUSY = 'dynamo_component_inflight_requests{dynamo_endpoint="generate"} 3\n'


def gpu(pod, value, name="DCGM_FI_DEV_GPU_UTIL", namespace="ns"):
    return f'{name}{{gpu="0",modelName="NVIDIA H200",container="main",namespace="{namespace}",pod="{pod}"}} {value}\n'


def direct(http, **exporters):
    async def listing():
        return {node: f"http://{pod.ip}:9400" for node, pod in exporters.items()}

    return GpuSource(http, "", listing)


async def test_each_replica_weighs_the_same_over_its_gpus_and_nodes(pods, http):
    a = await pods.start(9400, gpu("lead", 100) + gpu("lead", 80) + gpu("lone", 10) + gpu("lone", 99, namespace="x"))
    b = await pods.start(9400, gpu("follow", 50) + gpu("", 0, namespace=""))
    worker = await pods.start(9090, BUSY)
    workers = [
        worker.worker(pod="lead", node="a", replica="group"),
        worker.worker(pod="follow", node="b", replica="group", serves=False),
        worker.worker(pod="lone", node="a"),
    ]
    collector = Collector(http, direct(http, a=a, b=b))
    seen = (await collector.sample(Targets("ns", {}, workers, {}), 0)).pools["decode"]
    assert (seen.gpu_utilization, seen.utilization_source) == (pytest.approx(0.4), "DCGM")
    assert a.requests[0].path == "/metrics"

    b.reply = drop
    seen = (await collector.sample(Targets("ns", {}, workers, {}), 5)).pools["decode"]
    assert (seen.gpu_utilization, seen.utilization_source) == (1, "EngineBusyTime")


async def test_legacy_labels_blank_readings_and_the_averaged_field(pods, http):
    active = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
    text = (
        'DCGM_FI_DEV_GPU_UTIL{pod_name="old",pod_namespace="ns"} 30\n'
        + (gpu("blank", 2147483632) + gpu("blank", "NaN"))
        + (gpu("both", 100) + gpu("both", 0.6, active))
        + (gpu("no-profiling", 20) + gpu("no-profiling", 1.4e14, active))
    )
    found = await direct(http, a=await pods.start(9400, text)).utilization("ns", ["a", "no-exporter"], 0)
    assert found == {"old": [0.3], "both": [0.6], "no-profiling": [0.2]}


async def test_deployments_share_one_scrape_of_only_the_nodes_in_use(pods, http):
    used, unused = [await pods.start(9400, gpu("w", 50)) for _ in range(2)]
    source = direct(http, a=used, b=unused)
    await asyncio.gather(*(source.utilization(namespace, ["a"], 100) for namespace in ("ns", "x", "y")))
    used.reply = gpu("w", 70)
    assert await source.utilization("ns", ["a"], 101) == {"w": [0.5]}
    assert await source.utilization("ns", ["a"], 105) == {"w": [0.7]}
    assert (len(used.requests), len(unused.requests)) == (2, 0)


async def test_known_exporters_outlast_an_api_outage_which_is_logged_once(pods, http, caplog):
    answers = [{"a": f"http://{(await pods.start(9400, gpu('w', 50))).ip}:9400/metrics"}]

    async def listing():
        return answers.pop()

    source = GpuSource(http, "", listing)
    assert [await source.utilization("ns", ["a"], now) for now in (0, 60, 120)] == [{"w": [0.5]}] * 3
    assert caplog.text.count("--dcgm-namespace") == 1


async def test_prometheus_series_belong_to_the_exported_pod(pods, http):
    exporter = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x"}
    series = [
        (exporter | {"exported_namespace": "ns", "exported_pod": "renamed"}, "80"),
        (exporter | {"pod_namespace": "ns", "pod_name": "legacy"}, "60"),
        ({"namespace": "ns", "pod": "honoured"}, "40"),
        ({"namespace": "ns", "pod": "honoured"}, "NaN"),
        ({"namespace": "ns", "pod": "exporter", "exported_namespace": "other", "exported_pod": "theirs"}, "20"),
    ]
    result = [{"metric": labels, "value": [0, value]} for labels, value in series]
    prometheus = await pods.start(9091, json.dumps({"status": "success", "data": {"result": result}}))
    source = GpuSource(http, f"http://{prometheus.ip}:9091/prefix/", None)
    assert await source.utilization("ns", ["a"], 0) == {"renamed": [0.8], "legacy": [0.6], "honoured": [0.4]}
    assert (prometheus.requests[0].path, prometheus.requests[0].query["query"]) == ("/prefix/api/v1/query", query("ns"))


@pytest.mark.parametrize("reply", [drop, "<html>", '{"status": "error"}', '{"data": {"result": [{"metric": 1}]}}'])
async def test_a_broken_prometheus_gives_nothing_and_names_the_flag(pods, http, caplog, reply):
    source = GpuSource(http, f"http://{(await pods.start(9091, reply)).ip}:9091", None)
    assert await source.utilization("ns", ["a"], 0) == {}
    assert "--prometheus-url" in caplog.text

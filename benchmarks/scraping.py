"""What one sample of a large deployment costs the operator: `python benchmarks/scraping.py`.

A second process plays the workers, routers and dcgm-exporters on loopback addresses (Linux only). The figure is the
scraping process's CPU time. The baseline fetches the same replies with the same client and reads them with
prometheus_client's parser.
"""

import asyncio
import multiprocessing
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from multiprocessing.synchronize import Event
from statistics import median

import click
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tandem.api.keys import DECODE, HTTP_PORT, PREFILL, SYSTEM_PORT
from tandem.autoscaling.signals import PERIOD
from tandem.dataplane.collector import Collector, Targets, Worker
from tandem.dataplane.dcgm import GpuSource
from tandem.dataplane.http import client, url

MAX_CORES = 0.5
MIN_SPEEDUP = 5
DCGM_PORT = 9400
GPUS_PER_NODE = 8
WAITING = 3
ROUTERS = {f"router-{number}": f"127.77.255.{number}" for number in (1, 2)}


def address(number: int) -> str:
    return f"127.77.{number // 250}.{number % 250 + 1}"


def exposition(prefix: str, gauges: dict[str, float]) -> bytes:
    """As many series as vLLM 0.31 with NIXL has, under the labels that Dynamo adds."""
    labels = {
        "dynamo_component": "backend",
        "dynamo_endpoint": "generate",
        "dynamo_namespace": "qwen_tandem_0a1b2c3d",
        "engine": "0",
        "model": "Qwen/Qwen3-32B",
        "model_name": "Qwen/Qwen3-32B",
        "worker_id": "d5561b12901ff468",
    }
    common = {"documentation": "What this series counts, in a sentence.", "labelnames": labels}
    registry = CollectorRegistry()
    for number in range(24):
        histogram = Histogram(f"{prefix}stage_{number}_seconds", **common, buckets=range(1, 20), registry=registry)
        histogram.labels(**labels).observe(number)
        Counter(f"{prefix}event_{number}", **common, registry=registry).labels(**labels).inc(123_456)
    for name, value in gauges.items():
        Gauge(name, **common, registry=registry).labels(**labels).set(value)
    return generate_latest(registry)


def worker_body() -> bytes:
    gauges = {"dynamo_component_inflight_requests": 20, "vllm:num_requests_waiting": WAITING}
    return exposition("vllm:", gauges | {"vllm:kv_cache_usage_perc": 0.5})


def exporter_body(node: int) -> bytes:
    return "".join(
        f'{name}{{gpu="{gpu}",UUID="GPU-{node:032}",device="nvidia{gpu}",modelName="NVIDIA H200",'
        f'Hostname="node-{node}",container="main",namespace="ns",pod="worker-{node * GPUS_PER_NODE + gpu}"}} 50\n'
        for name in ["DCGM_FI_DEV_GPU_UTIL", *(f"DCGM_FI_DEV_FIELD_{number}" for number in range(24))]
        for gpu in range(GPUS_PER_NODE)
    ).encode()


def endpoints(pods: int) -> list[tuple[str, int, bytes]]:
    worker, router = worker_body(), exposition("dynamo_frontend_", {"dynamo_frontend_inflight_requests": 20})
    return [
        *((address(pod), SYSTEM_PORT, worker) for pod in range(pods)),
        *((address(node), DCGM_PORT, exporter_body(node)) for node in range(-(-pods // GPUS_PER_NODE))),
        *((ip, HTTP_PORT, router) for ip in ROUTERS.values()),
    ]


def play(pods: int, listening: Event) -> None:
    bodies = {(ip, port): body for ip, port, body in endpoints(pods)}

    async def reply(request: web.BaseRequest) -> web.Response:
        return web.Response(body=bodies[request.get_extra_info("sockname")])

    async def serve() -> None:
        runner = web.ServerRunner(web.Server(reply))
        await runner.setup()
        for ip, port in bodies:
            await web.TCPSite(runner, ip, port).start()
        listening.set()
        await asyncio.Event().wait()

    client()  # For its higher limit on open files.
    asyncio.run(serve())


async def cpu_seconds(work: Callable[[], Awaitable[None]], rounds: int) -> list[float]:
    spent = []
    for _ in range(rounds):
        started = time.process_time()
        await work()
        spent.append(time.process_time() - started)
    return spent


async def measure(pods: int, rounds: int) -> tuple[list[float], list[float]]:
    workers = [
        Worker(
            f"worker-{n}", address(n), f"node-{n // GPUS_PER_NODE}", (DECODE, PREFILL)[n % 2], "", True, True, "vllm"
        )
        for n in range(pods)
    ]
    addresses = [url(ip, port, "/metrics") for ip, port, _ in endpoints(pods)]
    times = iter(range(rounds))

    async def exporters() -> dict[str, str]:
        return {worker.node: f"http://{address(n // GPUS_PER_NODE)}:{DCGM_PORT}" for n, worker in enumerate(workers)}

    async with aclosing(client(timeout=120)) as http:
        collector = Collector(http, GpuSource(http, "", exporters))

        async def tandem() -> None:
            seen = await collector.sample(Targets("ns", ROUTERS, workers, {}), next(times) * PERIOD)
            for pool in seen.pools.values():
                if (pool.queue_depth, pool.gpu_utilization) != (WAITING * pool.ready, 0.5):
                    raise click.ClickException(f"The sample is wrong: {pool}")

        async def baseline() -> None:
            for reply in await asyncio.gather(*map(http.get, addresses)):
                if reply is None or not list(text_string_to_metric_families(reply.body.decode())):
                    raise click.ClickException("The baseline missed a pod.")

        return await cpu_seconds(tandem, rounds), await cpu_seconds(baseline, 1)


@click.command()
@click.option("--pods", type=click.IntRange(1, 10_000), default=500, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=10, show_default=True)
def main(pods: int, rounds: int) -> None:
    listening = multiprocessing.Event()
    player = multiprocessing.Process(target=play, args=(pods, listening), daemon=True)
    player.start()
    try:
        if not listening.wait(60):
            raise click.ClickException("The stand-in pods did not start. Are ports 8000, 9090 and 9400 free?")
        ours, theirs = asyncio.run(measure(pods, rounds))
    finally:
        player.terminate()
    cores, speedup = median(ours) / PERIOD, median(theirs) / median(ours)
    click.echo(f"{pods} workers of {len(worker_body()) / 1000:.0f} kB each, {len(endpoints(pods))} endpoints in all")
    click.echo(f"Tandem:   {median(ours):.3f} CPU s a sample (at most {max(ours):.3f}), {cores:.3f} cores")
    click.echo(f"Baseline: {median(theirs):.3f} CPU s a sample, {median(theirs) / PERIOD:.3f} cores ({speedup:.0f}x)")
    if cores >= MAX_CORES or speedup < MIN_SPEEDUP:
        raise click.ClickException(f"The targets are under {MAX_CORES} cores and {MIN_SPEEDUP}x the baseline's speed.")


if __name__ == "__main__":
    main()

"""Answers for each node's dcgm-exporter pod, with made-up figures in the exporter's format."""

import asyncio
import re
from collections.abc import Mapping

import aiohttp
from aiohttp import web

from tandem.api import keys
from tandem.sandbox.nodes import DCGM_LABELS, DCGM_PORT, GPU_RESOURCE
from tandem.sandbox.runner.pods import Pod

_PERCENT_PER_REQUEST = 25
_IN_FLIGHT = re.compile(r'^dynamo_component_inflight_requests\{.*dynamo_endpoint="generate".*\} (\S+)$', re.M)
_FULL_SCALE = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1}


def _gpus(pod: Pod) -> int:
    limits = pod.containers[0].spec.get("resources", {}).get("limits", {})
    return 0 if pod.ended else int(limits.get(GPU_RESOURCE, 0))


class Exporter:
    def __init__(self, pods: Mapping[str, Pod], http: aiohttp.ClientSession) -> None:
        self._pods = pods
        self._http = http
        self._overrides: dict[tuple[str, str | None], float | None] = {}

    async def answer_for(self, pod: Pod) -> None:
        """Listens in the pod's network for as long as the pod lasts, if it is an exporter."""
        body = pod.context.body
        if DCGM_LABELS.items() <= body["metadata"].get("labels", {}).items():
            server = web.Server(lambda _: self._scrape(body["spec"]["nodeName"]), access_log=None)
            listener = pod.context.network.listen(DCGM_PORT)
            pod.resources.callback((await asyncio.get_running_loop().create_server(server, sock=listener)).close)

    def override(self, namespace: str, role: str | None, percent: float | None) -> None:
        if role is None:
            self._overrides = {key: value for key, value in self._overrides.items() if key[0] != namespace}
        self._overrides[namespace, role] = percent

    async def _percent(self, pod: Pod) -> float:
        metadata = pod.context.body["metadata"]
        namespace, role = metadata["namespace"], metadata.get("labels", {}).get(keys.ROLE_LABEL)
        if (chosen := self._overrides.get((namespace, role), self._overrides.get((namespace, None)))) is not None:
            return chosen
        try:
            async with (
                asyncio.timeout(1),
                self._http.get(f"http://{pod.context.ip}:{keys.SYSTEM_PORT}/metrics") as reply,
            ):
                return min(100, _PERCENT_PER_REQUEST * sum(map(float, _IN_FLIGHT.findall(await reply.text()))))
        except (OSError, aiohttp.ClientError):
            return 0

    async def _scrape(self, node: str) -> web.Response:
        holders = [pod for pod in self._pods.values() if pod.context.body["spec"]["nodeName"] == node and _gpus(pod)]
        percents = await asyncio.gather(*map(self._percent, holders))
        devices = [(pod, percent) for pod, percent in zip(holders, percents, strict=True) for _ in range(_gpus(pod))]
        lines = []
        for metric, full in _FULL_SCALE.items():
            lines.append(f"# TYPE {metric} gauge\n")
            for index, (pod, percent) in enumerate(devices):
                metadata = pod.context.body["metadata"]
                lines.append(
                    f'{metric}{{gpu="{index}",UUID="GPU-{node}-{index}",device="nvidia{index}",Hostname="{node}",'
                    f'container="{pod.containers[0].spec["name"]}",namespace="{metadata["namespace"]}",'
                    f'pod="{metadata["name"]}"}} {percent * full / 100:g}\n'
                )
        return web.Response(text="".join(lines))

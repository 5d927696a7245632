"""From a router's replies to a rollout's verdict: the real prober and decisions, between a stand-in and a model."""

import asyncio
from dataclasses import replace
from itertools import groupby

import pytest
from aiohttp import web

from tandem.api.status import Learned
from tandem.autoscaling.policy import Recommendation
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.controller import canary_run, prober
from tandem.dataplane import canary
from tandem.dataplane.dcgm import GpuSource
from tandem.manifests import names
from tandem.plan.decisions import decide
from tests.unit.dataplane.pods import drop, prefilled, transfers, without_nixl
from tests.unit.dataplane.test_canary import status, stream
from tests.unit.plan.virtual import VirtualCluster


class Scene:
    def __init__(self, http):
        self.cluster, self.woken = VirtualCluster().ready(), asyncio.Event()
        self.prober = prober.Prober(http, GpuSource(http, "", dict), lambda: self.cluster.now, self.woken.set)
        self.routes, self.answer, self.ip = {self.cluster.requested}, stream(), ""

    async def reply(self, request):
        if request.method == "POST":
            return await self.answer(request)
        if self.routes is None:
            return await drop(request)
        ready = {f"{names.dynamo_namespace('chat')}-{name}": {"ready": True} for name in self.routes}
        return web.json_response({"namespaces": ready})

    async def look(self):
        for run in self.cluster.running.values():
            run.pod = replace(run.pod, ip=self.ip)
        await self.prober.ask_routers(replace(self.cluster.snapshot(), probes=self.prober.results()))
        return replace(self.cluster.snapshot(), probes=self.prober.results())

    async def verdict(self):
        cluster = self.cluster
        cluster.edit(engine={"image": "v2"})
        cluster.until(lambda: cluster.asked(cluster.requested))
        while cluster.requested not in cluster.whole():
            cluster.tick()
        self.routes.add(cluster.requested)
        snapshot = await self.look()
        self.prober.follow(snapshot, decide(snapshot), cluster.status)
        await asyncio.wait_for(self.woken.wait(), 30)
        return decide(await self.look())


@pytest.fixture
async def scene(pods, http, monkeypatch):
    monkeypatch.setattr(canary, "_PAUSE", 0.01)
    monkeypatch.setattr(canary_run, "_PAUSE", 0.01)
    scene = Scene(http)
    scene.ip = (await pods.start(8000, scene.reply)).ip
    yield scene
    scene.prober.stop()


@pytest.mark.parametrize(("answer", "said"), [(stream([" the"] * 256, "length"), "the"), (status(500), "handshake")])
async def test_a_collapsed_or_failing_canary_is_removed_at_once(scene, answer, said):
    scene.answer = answer
    decisions = await scene.verdict()
    assert decisions.stalled.reason == "CanaryFailed" and said in decisions.rollout.failure.message
    assert decisions.counts[scene.cluster.requested] == {"decode": 0}


async def test_one_error_does_not_fail_a_canary(scene):
    blips = [status(500)]

    async def answer(request):
        return await (blips.pop() if blips else stream())(request)

    scene.answer = answer
    decisions = await scene.verdict()
    assert not blips and decisions.stalled is None and decisions.rollout.admitted_time


async def test_a_router_is_forgiven_two_silences_and_no_more(scene):
    revision = scene.cluster.requested
    assert (await scene.look()).routable(revision)
    scene.routes, seen = None, []
    for _ in range(3):
        scene.cluster.now += prober.ROUTES_FRESH
        seen.append((await scene.look()).routable(revision))
    assert seen == [True, True, False]


async def test_what_a_pool_asked_for_before_it_slept_is_forgotten(scene, monkeypatch):
    async def without_rates(collector, targets, now):
        return Sample(now, {"decode": PoolSample(ready=len(targets.workers), queue_depth=0, in_flight=0)})

    async def follow():
        snapshot = await scene.look()
        scene.prober.follow(snapshot, decide(snapshot), cluster.status)

    async def recommendations():
        await follow()
        await scene.prober._sample()
        return scene.prober.results().recommendations["decode"].replicas

    monkeypatch.setattr(prober.Collector, "sample", without_rates)
    pool = {"autoscaling": {"minReplicas": 0, "maxReplicas": 8}}
    cluster = scene.cluster = VirtualCluster(decode=pool, load=0, drain=0).ready()
    cluster.advise(decode=3)
    cluster.run(60)
    assert await recommendations() == 3

    cluster.recommendations, cluster.idle = {}, True
    cluster.until(lambda: cluster.status.sleep == "Asleep")
    await follow()
    cluster.idle, cluster.demand = False, True
    cluster.until(lambda: cluster.status.sleep is None)
    assert await recommendations() == 1


async def test_a_new_operator_goes_on_from_what_status_holds_and_from_the_revisions_model(scene, monkeypatch):
    async def quiet(collector, targets, now):
        pool = PoolSample(len(targets.workers), queue_depth=0, in_flight=0, kv_utilization=0)
        return Sample(now, {"decode": pool}, in_flight=0, requests_per_second=0)

    monkeypatch.setattr(prober.Collector, "sample", quiet)
    pool = {"autoscaling": {"maxReplicas": 8}}
    real = {"model": {"name": "Qwen/Qwen3-32B"}, "engine": {"name": "vllm"}, "gpu": {"type": "h200"}}
    cluster = scene.cluster = VirtualCluster(**real, decode=pool).ready()
    cluster.recommendations = {"decode": Recommendation(6, "Load", "", Learned(spare_replicas=3.5))}
    cluster.run(300)
    snapshot = await scene.look()
    scene.prober.follow(snapshot, decide(snapshot), cluster.status)
    scene.prober.stop()
    assert scene.prober._pools["decode"].empty_itl
    sizes = []
    for _ in range(200):
        cluster.now += PERIOD
        await scene.prober._sample()
        sizes.append(scene.prober.results().recommendations["decode"].replicas)
    assert [size for size, _ in groupby(sizes)] == [6, 4, 1]


async def test_expiring_kv_is_reported_and_neither_it_nor_an_aggregated_revision_holds_up_a_rollout(scene, pods):
    pool = {"parallelism": {"tensor": 1}}
    cluster = VirtualCluster(engine={"name": "vllm"}, decode=pool).ready()
    old = cluster.requested
    cluster.edit(prefill=pool, rollout={"canary": {"duration": "5m"}})
    cluster.until(lambda: cluster.requested in cluster.routable())
    counters = {
        (old, "decode"): without_nixl(transfers(requests=50, computed=50_000)),
        (cluster.requested, "prefill"): prefilled(20, 10),
        (cluster.requested, "decode"): transfers(20),
    }
    for (revision, role), text in counters.items():
        (pod,) = cluster.pods(role, revision)
        cluster.running[pod.name].pod = replace(pod, ip=(await pods.start(9090, text)).ip)
    snapshot = cluster.snapshot()
    scene.prober.follow(snapshot, decide(snapshot), cluster.status)
    scene.prober.stop()
    await scene.prober._check_transfers()

    cluster.transfer = scene.prober.results().transfer
    assert cluster.ready().status.current_revision == cluster.requested
    assert cluster.condition("KVTransferHealthy").reason == "KVExpiring"


async def test_a_worker_that_crashes_under_the_probe_fails_it_and_one_that_is_evicted_does_not(scene):
    cluster, asked = scene.cluster, asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Event().wait()

    async def follow():
        snapshot = await scene.look()
        scene.prober.follow(snapshot, decide(snapshot), cluster.status)
        return decide(await scene.look())

    async def under_probe():
        asked.clear()
        while cluster.requested not in cluster.whole():
            cluster.tick()
        await follow()
        await asyncio.wait_for(asked.wait(), 30)
        return cluster.pods("decode", cluster.requested)[0].name

    scene.answer = never
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.asked(cluster.requested))
    scene.routes.add(cluster.requested)
    cluster.delete_pod(await under_probe())
    assert (await follow()).stalled is None

    cluster.crash_pod(pod := await under_probe())
    stalled = (await follow()).stalled
    assert stalled.reason == "CanaryFailed" and f"{pod} crashed under the probe" in stalled.message
    assert "out of memory" in stalled.message

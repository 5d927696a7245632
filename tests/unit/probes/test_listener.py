"""From a router's replies to a rollout's verdict: the real listener and decisions, between a stand-in and a model."""

import asyncio
from dataclasses import replace

import pytest
from aiohttp import web

from tandem.capacity.signals import PoolSample, Sample
from tandem.controller import sampling
from tandem.decide.course import decide
from tandem.manifests import names
from tandem.probes import canary
from tandem.probes.dcgm import GpuSource
from tests.unit.decide.virtual import VirtualCluster
from tests.unit.probes.pods import drop, prefilled, transfers, without_nixl
from tests.unit.probes.test_canary import status, stream


class Scene:
    def __init__(self, http):
        self.cluster, self.woken = VirtualCluster().ready(), asyncio.Event()
        self.listener = sampling.Listener(http, GpuSource(http, "", dict), lambda: self.cluster.now, self.woken.set)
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
        await self.listener.ask_routers(replace(self.cluster.world(), heard=self.listener.heard()))
        return replace(self.cluster.world(), heard=self.listener.heard())

    async def verdict(self):
        cluster = self.cluster
        cluster.edit(engine={"image": "v2"})
        cluster.reconcile()
        while cluster.requested not in cluster.routable():
            cluster.tick()
        self.routes.add(cluster.requested)
        world = await self.look()
        self.listener.follow(world, decide(world), cluster.status)
        await asyncio.wait_for(self.woken.wait(), 30)
        return decide(await self.look())


@pytest.fixture
async def scene(pods, http, monkeypatch):
    monkeypatch.setattr(canary, "_PAUSE", 0.01)
    monkeypatch.setattr(sampling, "_CANARY_PAUSE", 0.01)
    scene = Scene(http)
    scene.ip = (await pods.start(8000, scene.reply)).ip
    yield scene
    scene.listener.stop()


@pytest.mark.parametrize(("answer", "said"), [(stream([" the"] * 256, "length"), "the"), (status(500), "handshake")])
async def test_a_collapsed_or_failing_canary_is_removed_at_once(scene, answer, said):
    scene.answer = answer
    course = await scene.verdict()
    assert course.stalled.reason == "CanaryFailed" and said in course.rollout.failure.message
    assert course.counts[scene.cluster.requested] == {"decode": 0}


async def test_one_error_does_not_fail_a_canary(scene):
    blips = [status(500)]

    async def answer(request):
        return await (blips.pop() if blips else stream())(request)

    scene.answer = answer
    course = await scene.verdict()
    assert not blips and course.stalled is None and course.stable == scene.cluster.requested


async def test_a_router_is_forgiven_two_silences_and_no_more(scene):
    revision = scene.cluster.requested
    assert (await scene.look()).routable(revision)
    scene.routes, seen = None, []
    for _ in range(3):
        scene.cluster.now += sampling.ROUTES_FRESH
        seen.append((await scene.look()).routable(revision))
    assert seen == [True, True, False]


async def test_what_a_pool_asked_for_before_it_slept_is_forgotten(scene, monkeypatch):
    async def without_rates(collector, targets, now):
        return Sample(now, {"decode": PoolSample(ready=len(targets.workers), queue_depth=0, in_flight=0)})

    async def follow():
        world = await scene.look()
        scene.listener.follow(world, decide(world), cluster.status)

    async def advice():
        await follow()
        await scene.listener._sample()
        return scene.listener.heard().advice["decode"].replicas

    monkeypatch.setattr(sampling.Collector, "sample", without_rates)
    pool = {"autoscaling": {"minReplicas": 0, "maxReplicas": 8}}
    cluster = scene.cluster = VirtualCluster(decode=pool, load=0, drain=0).ready()
    cluster.advise(decode=3)
    cluster.run(60)
    assert await advice() == 3

    cluster.advice, cluster.idle = {}, True
    cluster.until(lambda: cluster.status.sleep == "Asleep")
    await follow()
    cluster.idle, cluster.demand = False, True
    cluster.until(lambda: cluster.status.sleep is None)
    assert await advice() == 1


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
    world = cluster.world()
    scene.listener.follow(world, decide(world), cluster.status)
    scene.listener.stop()
    await scene.listener._check_transfers()

    cluster.transfer = scene.listener.heard().transfer
    assert cluster.ready().status.current_revision == cluster.requested
    assert cluster.condition("KVTransferHealthy").reason == "KVExpiring"

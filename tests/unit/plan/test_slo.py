"""The SLOMet condition."""

from dataclasses import replace

import pytest

from tandem.api.spec import Spec
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.plan.reconcile_plan import plan
from tandem.plan.slo import WINDOW, SloWatch
from tests.unit.plan.virtual import VirtualCluster

SLO = {"ttft": "2s", "itl": "40ms"}


class Scene:
    def __init__(self, **spec):
        self.cluster = VirtualCluster(**{"prefill": {}, "slo": SLO} | spec).ready()
        self.watch = SloWatch()

    def see(self, times=WINDOW, *, ttft=0.5, itl=0.02, prefill=None, decode=None, **more):
        cluster = self.cluster
        loads = {"prefill": prefill or {}, "decode": decode or {}}
        pools = {role: PoolSample(1, **{"queue_depth": 0, "in_flight": 0} | load) for role, load in loads.items()}
        for _ in range(times):
            cluster.now += PERIOD
            sample = Sample(cluster.now, pools, requests_per_second=1, ttft_seconds=ttft, itl_seconds=itl, **more)
            self.watch.observe(sample, Spec.model_validate(cluster.body["spec"]), cluster.status)
            snapshot = cluster.snapshot()
            cluster.status = plan(replace(snapshot, probes=replace(snapshot.probes, slo=self.watch.state))).status()
        return cluster.condition("SLOMet")


AT_MOST = {"autoscaling": {"maxReplicas": 1}}


@pytest.mark.parametrize(
    ("spec", "seen", "reason", "said"),
    [
        ({}, {"ttft": 38, "decode": {"queue_depth": 140}}, "Queueing", "38.0 s, and spec.slo.ttft is 2s: 140 requests"),
        ({}, {"ttft": 9, "prefill": {"queue_depth": 7}}, "Queueing", "for prefill. Raise spec.prefill.replicas"),
        ({"decode": AT_MOST}, {"ttft": 9, "decode": {"queue_depth": 7}}, "Queueing", "decode.autoscaling.maxReplicas"),
        ({"decode": {"replicas": 3}}, {"ttft": 9, "decode": {"queue_depth": 7}}, "Queueing", "1 of its 3 replicas"),
        ({}, {"ttft": None, "itl": None, "decode": {"queue_depth": 50}}, "Queueing", "50 requests wait for decode"),
        ({}, {"ttft": 9, "decode": {"queue_depth": 7, "kv_utilization": 0.97}}, "KVCacheFull", "97% full"),
        ({}, {"refused_per_second": 7.5}, "Shedding", "7.5 requests a second are refused, as the queue for decode"),
        ({}, {"ttft": 3}, "SlowPrefill", "More replicas will not help"),
        ({}, {"ttft": 3, "prefill": {"queue_depth": None}}, "MissingData", "the load of prefill could not be read"),
        ({}, {"itl": 0.18, "decode": {"in_flight": 64}}, "SlowDecode", "180 ms, and spec.slo.itl is 40ms: each"),
        ({}, {"itl": 0.18, "decode": {"in_flight": 1}}, "SlowDecode", "spec.decode.parallelism"),
    ],
)
def test_a_miss_names_its_cause_and_leaves_the_deployment_ready(spec, seen, reason, said):
    scene = Scene(**spec)
    condition = scene.see(**seen)
    assert (condition.status, condition.reason) == ("False", reason) and said in condition.message
    assert scene.cluster.holds("Ready")


def test_a_blip_is_no_miss_and_a_miss_clears_only_after_a_while():
    scene = Scene()
    assert scene.cluster.condition("SLOMet").status == "Unknown"
    assert [scene.see().status, scene.see(2, ttft=9).status, scene.see(4, ttft=9).status] == ["True", "True", "False"]
    assert [scene.see(4).status, scene.see(1).status] == ["False", "True"]


def test_new_figures_alone_do_not_rewrite_the_status_at_every_sample():
    scene = Scene()
    scene.see(ttft=9)
    assert len({scene.see(1, ttft=10 + number).message for number in range(12)}) == 2


def test_a_miss_outlives_a_restart_but_not_its_traffic():
    scene = Scene()
    missed = scene.see(ttft=9)
    scene.watch = SloWatch()
    assert scene.see(1, ttft=9) == missed
    assert scene.see(ttft=None, itl=None).reason == "NoTraffic"


def test_there_is_no_condition_without_an_slo_and_no_verdict_while_suspended():
    assert Scene(slo={}).see(ttft=9) is None
    scene = Scene()
    scene.see(ttft=9)
    scene.cluster.edit(suspend=True)
    scene.cluster.run(60)
    assert scene.cluster.condition("SLOMet").status == "Unknown"

import json
from dataclasses import replace

import pytest

from tandem.api import keys
from tandem.api.status import Status
from tandem.plan.observed import summarise
from tests.unit.plan.virtual import VirtualCluster

WANTED = {"linkTest": {"minGigabytesPerSecond": 20}}
GOOD = {"gigabytesPerSecond": 40, "corruptBlocks": 0, "transports": ["rc_mlx5"], "memory": "GPU", "slowestGpu": 0}


class Linked(VirtualCluster):
    """Jobs get pods, and the reader ends as `outcome` says after a while. With None it never does."""

    def __init__(self, transfer=WANTED, **spec):
        super().__init__(**{"prefill": {}} | spec, kvTransfer={"transport": "RDMA", **transfer})
        self.outcome, self.made = (0, json.dumps(GOOD)), set()
        self.checks.append(self.within_budget)

    def within_budget(self):
        assert self.gpus_held() <= self.body["spec"]["gpu"].get("budget", 64)

    def finds(self, **found):
        self.outcome = 0, json.dumps(GOOD | found)
        return self

    def _controllers(self):
        for key in self.objects:
            if key[0] == "Job" and key not in self.made:
                self.made.add(key)
                self._create(key, f"{key[1]}-x")
        super()._controllers()

    def tick(self):
        super().tick()
        for name, run in self.running.items():
            if "-link-reader-" in name and run.pod.node and self.outcome and self.now - run.started >= 20:
                state = {"terminated": dict(zip(("exitCode", "message"), self.outcome, strict=True))}
                status = {"containerStatuses": [{"name": keys.CONTAINER, "state": state}]}
                seen = summarise({"kind": "Pod", "metadata": {"name": name, "labels": run.labels}, "status": status})
                run.pod = replace(run.pod, report=seen.report, last_exit=seen.last_exit)

    @property
    def runs(self):
        return len(self.made) // 2

    def result(self, wanted):
        return self.until(lambda: self.status.link_test and self.status.link_test.result == wanted).status.link_test

    def workers(self):
        return {pod.uid for pod in self.pods()}


def test_the_first_workers_wait_for_the_test_and_then_for_its_gpus():
    cluster = Linked(gpu={"budget": 2}, drain=30)
    cluster.result("Running")
    cluster.run(10)
    assert (cluster.condition("Ready").reason, cluster.holds("Reconciling")) == ("TestingLink", True)
    assert len(cluster.pods(keys.LINK_TEST)) == 2 and not cluster.pods()
    found = cluster.ready().status.link_test
    assert (found.result, found.gigabytes_per_second, found.transport) == ("Passed", 40, "rc_mlx5")
    assert [event.reason for event in cluster.events].count("LinkTestPassed") == 1
    assert not cluster.kinds("Job") and not cluster.pods(keys.LINK_TEST)
    writes = cluster.writes
    cluster.run(600)
    assert (cluster.writes, cluster.runs) == (writes, 1)


@pytest.mark.parametrize(
    ("outcome", "reason", "said"),
    [
        ((0, json.dumps(GOOD | {"gigabytesPerSecond": 3})), "LinkTooSlow", "below the minimum of 20 GB/s"),
        ((0, json.dumps(GOOD | {"corruptBlocks": 2})), "LinkCorrupt", "2 blocks"),
        ((0, json.dumps(GOOD | {"transports": ["rc_mlx5", "tcp"]})), "LinkUsesTCP", "RDMA was asked for"),
        ((1, "nixlBackendError: NIXL_ERR_BACKEND"), "LinkTestFailed", "NIXL_ERR_BACKEND"),
        ((0, "{"), "LinkTestFailed", "cannot be read"),
        (None, "LinkTestFailed", "did not finish in 1h"),
    ],
)
def test_a_bad_link_stalls_without_gpus_until_it_is_retried(outcome, reason, said):
    cluster = Linked()
    good, cluster.outcome = cluster.outcome, outcome
    stalled = cluster.stalled()
    assert stalled.reason == reason and said in stalled.message
    cluster.outcome = good
    cluster.run(400)
    assert (cluster.condition("Stalled").reason, cluster.gpus_held(), cluster.runs) == (reason, 0, 1)
    cluster.annotate(keys.RETRY_ANNOTATION, "1")
    assert cluster.ready().runs == 2


def test_tcp_passes_where_it_was_asked_for():
    assert Linked({"transport": "TCP", "linkTest": {}}).finds(transports=["tcp"]).ready().runs == 1


@pytest.mark.parametrize("edit", [{"minGigabytesPerSecond": 2}, None])
def test_a_lower_minimum_or_none_lets_the_workers_start_without_another_run(edit):
    cluster = Linked().finds(gigabytesPerSecond=3)
    cluster.stalled()
    cluster.edit(kvTransfer={"linkTest": edit})
    assert cluster.ready().runs == 1


@pytest.mark.parametrize("writes", [1, 2, 3])
def test_an_operator_that_keeps_dying_runs_the_test_once(writes):
    cluster = Linked(gpu={"budget": 2})
    for _ in range(60):
        cluster.reconcile(dies_after=writes)
        cluster.tick()
    assert (cluster.holds("Ready"), cluster.runs) == (True, 1)


def test_a_failure_beside_workers_stops_none_and_lets_them_scale():
    cluster = Linked({}).ready().finds(corruptBlocks=1)
    workers, revision = cluster.workers(), cluster.requested
    cluster.edit(kvTransfer=WANTED)
    assert cluster.stalled().reason == "LinkCorrupt" and cluster.holds("Available")
    cluster.edit(decode={"replicas": 2})
    cluster.run(100)
    assert cluster.requested == revision and workers < cluster.workers()


def test_a_restore_without_status_stops_no_worker():
    cluster = Linked().ready().finds(corruptBlocks=1)
    workers, cluster.status = cluster.workers(), Status()
    cluster.stalled()
    assert cluster.workers() == workers


def test_under_a_budget_it_gives_way_to_workers_and_runs_when_there_is_room():
    cluster = Linked({}, gpu={"budget": 4}, drain=30).ready()
    good, cluster.outcome = cluster.outcome, None
    cluster.edit(kvTransfer=WANTED)
    cluster.until(lambda: cluster.gpus_held() == 4)
    cluster.edit(decode={"replicas": 2})
    cluster.until(lambda: len(cluster.pods(keys.DECODE, ready=True)) == 2, 120)
    assert "the workers leave 1 of spec.gpu.budget" in cluster.result("Waiting").message
    assert cluster.holds("Ready") and any("not been tested" in warning for warning in cluster.status.warnings)
    cluster.outcome = good
    cluster.edit(gpu={"budget": 5})
    assert cluster.result("Passed").gigabytes_per_second == 40


def test_it_gives_way_to_a_rollout():
    cluster = Linked({}, gpu={"budget": 4}, drain=30).ready()
    cluster.annotate(keys.LINK_TEST_ANNOTATION, "a")
    cluster.until(lambda: cluster.gpus_held() == 4)
    cluster.checks.append(lambda: cluster.routable() or pytest.fail("nothing serves"))
    cluster.edit(engine={"image": "v2"})
    assert cluster.result("Passed").revision == cluster.requested == cluster.status.current_revision


def test_a_full_cluster_is_no_verdict_on_the_link():
    cluster = Linked({}, nodes=(3,)).ready()
    cluster.edit(kvTransfer=WANTED)
    assert "Insufficient" in cluster.result("NotRun").message
    cluster.run(700)
    assert (cluster.holds("Ready"), cluster.gpus_held(), cluster.runs) == (True, 2, 1)


def test_a_pass_carries_over_until_the_image_or_the_transport_changes():
    cluster = Linked().ready()
    cluster.edit(engine={"extraArgs": ["--speedup-ratio", "2"]})
    assert cluster.ready().runs == 1
    cluster.edit(kvTransfer={"devices": ["mlx5_1:1"]})
    assert cluster.ready().result("Passed").revision == cluster.requested and cluster.runs == 2


def test_without_the_field_a_request_is_answered_once_and_only_warns():
    cluster = Linked({}).ready().finds(corruptBlocks=1)
    cluster.annotate(keys.LINK_TEST_ANNOTATION, "a")
    cluster.result("Failed")
    assert cluster.holds("Ready") and any("wrong bytes" in warning for warning in cluster.status.warnings)
    cluster.edit(engine={"image": "v2"})
    cluster.ready().run(100)
    assert cluster.runs == 1


def test_suspending_frees_its_gpus_and_pausing_keeps_its_record():
    cluster = Linked()
    cluster.until(lambda: cluster.gpus_held() == 2)
    cluster.edit(suspend=True)
    cluster.until(lambda: not cluster.gpus_held(), 30)
    cluster.edit(suspend=None)
    record = cluster.ready().status.link_test
    cluster.edit(paused=True)
    cluster.run(10)
    assert cluster.status.link_test == record


def test_with_nothing_between_nodes_there_is_a_warning_and_no_test():
    cluster = Linked(prefill=None).ready()
    assert any("no link to test" in warning for warning in cluster.status.warnings)
    cluster.annotate(keys.LINK_TEST_ANNOTATION, "a")
    assert "nothing crosses" in cluster.result("NotRun").message and not cluster.runs


def test_the_network_policy_admits_its_pods_to_each_other():
    cluster = Linked(networkPolicy={})
    cluster.until(lambda: cluster.pods(keys.LINK_TEST))
    (rule,) = cluster.bodies["NetworkPolicy", "chat-workers"]["spec"]["podSelector"]["matchExpressions"]
    assert keys.LINK_TEST in rule["values"]

"""Which revisions get live requests, at every write of a rollout."""

import pytest

from tandem.api import keys
from tandem.api.status import Failure
from tandem.manifests import common, names, workers
from tandem.plan import rollout_status
from tests.unit.plan.virtual import VirtualCluster

PAIRS = {"prefill": {"replicas": 2}, "decode": {"replicas": 4}}
HELD = {"canary": {"duration": "5m"}}


def watch(cluster):
    """Collects every revision that gets live requests at any moment from now on."""
    seen = set()
    cluster.checks.append(lambda: seen.update(cluster.routable()))
    return seen


def fail(cluster, reason):
    record = rollout_status.fail(cluster.status.rollout, Failure(reason=reason, message="it is slow"))
    cluster.status = cluster.status.model_copy(update={"rollout": record})
    cluster.reconcile()


@pytest.mark.parametrize("dies_after", [1, 2, 3, None])
@pytest.mark.parametrize("pools", [PAIRS, {}])
def test_no_request_reaches_a_revision_before_its_admission_is_stored(pools, dies_after):
    cluster = VirtualCluster(**pools).ready()
    cluster.edit(engine={"image": "v2"}, rollout=HELD)
    new, stages = cluster.requested, []

    def note():
        record = cluster.status.rollout
        stage = bool(record.canary_passed_time), new in cluster.shown(), bool(record.admitted_time)
        assert record.admitted_time or new not in cluster.routable()
        stages.append(stage)

    cluster.checks.append(note)
    for _ in range(40):
        cluster.reconcile(dies_after)
        cluster.tick()
    assert new in cluster.routable() and (False, True, False) not in stages
    assert ((True, True, False) in stages) == bool(pools), "routers see a pair first, and get to use it later"


@pytest.mark.parametrize("auto_rollback", [True, False])
def test_a_revision_that_fails_its_probe_never_gets_a_request(auto_rollback):
    cluster = VirtualCluster(**PAIRS, rollout={"autoRollback": auto_rollback}).ready()
    good, seen = cluster.requested, watch(cluster)
    cluster.edit(engine={"image": "babble"})
    assert cluster.stalled().reason == "CanaryFailed"
    cluster.run(120)
    assert seen == {good} and bool(cluster.pods(revision=cluster.requested)) != auto_rollback


def test_a_pair_that_is_superseded_under_its_probe_never_gets_a_request():
    cluster = VirtualCluster(**PAIRS).ready()
    seen = watch(cluster)
    cluster.edit(engine={"image": "v2"})
    skipped = cluster.requested
    cluster.until(lambda: cluster.asked(skipped))
    while skipped not in cluster.whole():
        cluster.tick()
    cluster.edit(engine={"image": "v3"})
    cluster.ready().run(10)
    assert skipped not in seen and cluster.routable() == {cluster.requested}
    assert {service.revision for service in cluster.kinds("Service")} == {"", cluster.requested}


@pytest.mark.parametrize("pools", [PAIRS, {}])
def test_a_failed_canary_leaves_routing_in_the_same_pass_though_its_pods_stay_and_a_retry_is_probed(pools):
    cluster = VirtualCluster(**pools, rollout=HELD | {"autoRollback": False}).ready()
    good = cluster.requested
    cluster.edit(engine={"image": "v2"})
    bad = cluster.requested
    cluster.until(lambda: bad in cluster.routable())
    fail(cluster, "CanaryFailed")
    assert cluster.routable() == {good} and bad in cluster.whole()
    service = cluster.objects.get(("Service", names.revision_service("chat", bad)))
    assert (service and service.selects) == (keys.DECODE if pools else None), "prompts in prefill still need decode"

    cluster.annotate(keys.RETRY_ANNOTATION, "again")
    cluster.reconcile()
    assert cluster.pods(keys.CANARY) and cluster.routable() == {good}
    assert cluster.ready().routable() == {bad}


def test_a_revision_that_fails_in_a_later_wave_serves_until_the_last_good_one_is_back():
    cluster = VirtualCluster(**PAIRS).ready()
    good = cluster.requested
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.asked(good)["decode"] == 2)
    fail(cluster, "ProgressDeadlineExceeded")
    assert cluster.routable() == {good, cluster.requested}
    cluster.until(lambda: cluster.routable() == {good})
    assert len(cluster.pods(keys.DECODE, good, ready=True)) == 4


def test_a_revert_to_a_revision_that_still_serves_does_not_hide_it():
    cluster = VirtualCluster(**PAIRS).ready()
    first = cluster.requested
    cluster.edit(engine={"image": "v2"})
    second = cluster.requested
    cluster.until(lambda: cluster.asked(first)["decode"] == 2)
    lapses = []
    cluster.checks.append(lambda: lapses.append(second not in cluster.routable()))
    cluster.edit(engine={"image": "hang"})
    cluster.run(30)
    cluster.edit(engine={"image": "v2"})
    cluster.ready()
    assert lapses and not any(lapses)


def test_a_revert_to_a_revision_whose_last_pods_are_leaving_is_probed_like_any_other():
    cluster = VirtualCluster(**PAIRS, drain=300).ready()
    first = cluster.requested
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.current_revision != first)
    assert any(run.pod.revision == first for run in cluster.running.values())
    cluster.edit(engine={"image": None})
    cluster.reconcile()
    while first not in cluster.whole():
        cluster.tick()
    assert first not in cluster.shown()
    assert cluster.ready().routable() == {first}


@pytest.mark.parametrize("pools", [PAIRS, {}])
def test_the_last_old_replicas_go_only_once_the_routers_pass_their_revision_over(pools):
    cluster = VirtualCluster(**pools).ready()
    old, before = cluster.requested, []
    cluster.edit(engine={"image": "v2"})
    cluster.checks.append(lambda: old in cluster.whole() and before.append(old in cluster.routable()))
    cluster.ready()
    assert before[0] and not before[-1] and not cluster.pods(keys.PLACEHOLDER)


def test_a_revert_opens_a_closing_revision_again():
    cluster = VirtualCluster(**PAIRS).ready()
    old = cluster.requested
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.pods(keys.PLACEHOLDER)).tick()
    cluster.edit(engine={"image": None})
    cluster.reconcile()
    assert old in cluster.routable() and cluster.ready().routable() == {old}


def test_a_placeholder_that_never_starts_delays_a_rollout_and_does_not_fail_it():
    cluster = VirtualCluster(**PAIRS, rollout={"progressDeadline": "50s"}).ready()
    cluster.edit(engine={"image": "v2"})
    (pod,) = cluster.until(lambda: cluster.pods(keys.PLACEHOLDER)).pods(keys.PLACEHOLDER)
    cluster.running[pod.name].spec = {"containers": [{"image": "hang"}]}
    assert cluster.ready().status.current_revision == cluster.requested and cluster.now > pod.created + 60


def test_a_released_revision_serves_as_it_is_and_is_rolled_from_and_back_to(monkeypatch):
    def as_released(*args):
        pod = build(*args)
        pod["metadata"]["labels"][keys.DISCOVERABLE_LABEL] = "true"
        return pod

    build = workers.build_pod_template
    with monkeypatch.context() as patch:
        patch.setattr(workers, "build_pod_template", as_released)
        cluster = VirtualCluster(**PAIRS).ready()
    released = cluster.requested
    cluster.checks.append(lambda: cluster.routable() or pytest.fail("nothing serves"))
    assert not any(service.revision for service in cluster.kinds("Service"))
    cluster.edit(engine={"image": "v2"})
    assert cluster.ready().routable() == {cluster.requested}

    cluster.edit(engine={"image": None})
    (router,) = cluster.until(lambda: cluster.pods(keys.CANARY)).pods(keys.CANARY)
    variables = cluster.running[router.name].spec["containers"][0]["env"]
    assert common.container_discovery_env()[0] not in variables, "its pods lack the label that this mode looks for"
    assert cluster.ready().routable() == {released}

"""Images are pulled ahead of a rollout, and nothing is freed until they are there."""

import pytest

from tandem.api import keys
from tandem.plan import image_pull, pod_times
from tests.unit.plan.rolling import serving, uids


def full(**more):
    """Four workers fill two nodes and the budget. A third node is spare."""
    return serving(nodes=[2, 2, 2], gpu={"perNode": 2, "budget": 4}, **more)


def pulling_on(cluster):
    return sorted(run.pod.node for run in cluster.running.values() if run.pod.role == keys.PULL)


def test_nothing_is_freed_until_every_node_of_the_old_replicas_has_the_image():
    cluster = full()
    before, cluster.pull_seconds = uids(cluster), {"node-1": 600}
    cluster.edit(engine={"image": "v2"})
    cluster.run(590)
    assert pulling_on(cluster) == ["node-0", "node-1"]
    assert uids(cluster) == before and cluster.gpus_held() == 4
    ready = cluster.condition("Ready")
    assert ready.reason == "PullingImages" and ready.message.startswith("1 of 2 nodes have pulled")
    cluster.until(lambda: uids(cluster) != before, 60)
    assert not cluster.status.warnings and not cluster.kinds("Job")
    assert cluster.ready().status.current_revision == cluster.requested


def test_an_image_that_cannot_be_pulled_frees_nothing_says_why_and_fails_at_the_deadline():
    cluster = full(rollout={"progressDeadline": "20m", "allowDowntime": True})
    before = uids(cluster)
    cluster.edit(engine={"image": "missing"})
    stalled = cluster.stalled()
    assert stalled.reason == "ImagePullFailed" and "node node-0: image missing cannot be pulled" in stalled.message
    cluster.run(1200)
    stalled = cluster.condition("Stalled")
    assert stalled.reason == "ProgressDeadlineExceeded" and "not found" in stalled.message
    assert uids(cluster) == before and not cluster.kinds("Job")


@pytest.mark.parametrize(("needs", "wait"), [(None, image_pull.SILENCE), (10**6, image_pull.STRAGGLING)])
def test_a_node_that_is_silent_or_never_finishes_is_left_behind(needs, wait):
    cluster = full()
    before, cluster.pull_seconds = uids(cluster), {"node-1": needs}
    cluster.edit(engine={"image": "v2"})
    cluster.run(wait - 10)
    assert uids(cluster) == before
    cluster.run(15)
    assert uids(cluster) != before and "had pulled its images: node-1." in cluster.status.warnings[0]


def test_a_pull_that_no_node_finishes_fails_the_rollout():
    cluster = full(rollout={"progressDeadline": "20m"})
    before, cluster.pull_seconds = uids(cluster), {"node-0": 10**6, "node-1": 10**6}
    cluster.edit(engine={"image": "v2"})
    assert "no progress for 20m: 0 of 2 nodes" in cluster.stalled().message and uids(cluster) == before


def test_deleting_the_pods_that_cannot_pull_frees_nothing():
    cluster = full()
    before = uids(cluster)
    cluster.edit(engine={"image": "missing"})
    cluster.run(2 * image_pull.STRAGGLING)
    cluster.pull_seconds = {"node-0": None, "node-1": None}
    for pod in cluster.pods(keys.PULL):
        cluster.delete_pod(pod.name, at_once=True)
    cluster.run(60)
    assert uids(cluster) == before


def test_a_namespace_in_which_no_such_pod_can_run_still_rolls_out():
    cluster = full()
    cluster.pull_seconds = {"node-0": None, "node-1": None}
    cluster.edit(engine={"image": "v2"})
    assert cluster.ready().status.current_revision == cluster.requested


def test_the_last_good_revision_scales_meanwhile():
    cluster = serving()
    good = cluster.requested
    cluster.edit(engine={"image": "missing"}, decode={"replicas": 3})
    cluster.run(60)
    assert len(cluster.pods("decode", good, ready=True)) == 3 and not cluster.asked(cluster.requested)


def test_an_edit_that_brings_no_image_waits_for_no_pull():
    cluster = serving()
    cluster.edit(engine={"extraArgs": ["--speedup-ratio", "2"]})
    cluster.reconcile()
    assert cluster.asked(cluster.requested) and not cluster.kinds("Job")


def test_a_pool_that_moves_to_other_nodes_has_one_of_them_try_the_image():
    cluster = serving()
    cluster.add_node(8, zone="b")
    cluster.edit(engine={"image": "missing"}, workers={"podTemplate": {"spec": {"nodeSelector": {"zone": "b"}}}})
    assert cluster.stalled().reason == "ImagePullFailed" and pulling_on(cluster) == [cluster.nodes[-1].name]


def test_the_pod_pulls_every_image_as_the_workers_would_and_takes_nothing_else():
    cluster = serving()
    pod = {
        "imagePullSecrets": [{"name": "registry"}],
        "securityContext": {"runAsNonRoot": True},
        "containers": [{"name": "logs", "image": "shipper", "securityContext": {"runAsUser": 7}}],
        "volumes": [{"name": "data", "image": {"reference": "data:1"}}, {"name": "tmp", "emptyDir": {}}],
    }
    cluster.edit(engine={"image": "v2"}, workers={"podTemplate": {"spec": pod}}, scheduling={"queueName": "q"})
    cluster.reconcile()
    (job,) = cluster.kinds("Job")
    template = cluster.bodies["Job", job.name]["spec"]["template"]
    made, containers = template["spec"], {one["image"]: one for one in template["spec"]["containers"]}
    assert containers.keys() == {"v2", "shipper"} and containers["shipper"]["securityContext"]["runAsUser"] == 7
    assert all(made[key] == pod[key] for key in ("imagePullSecrets", "securityContext"))
    assert [one["image"] for one in made["volumes"]] == [{"reference": "data:1"}]
    assert all(one["resources"]["limits"].keys() == {"cpu", "memory"} for one in containers.values())
    assert not [label for label in template["metadata"]["labels"] if "kueue" in label or "dynamo" in label]


@pytest.mark.parametrize(
    ("states", "done", "failed"),
    [
        ([("waiting", "ContainerCreating")], False, False),
        ([("terminated", "Completed"), ("waiting", "ContainerCreating")], False, False),
        ([("terminated", "ContainerStatusUnknown")], False, False),
        ([("running", ""), ("terminated", "StartError"), ("waiting", "CreateContainerConfigError")], True, False),
        ([("waiting", "CreateContainerConfigError"), ("waiting", "ErrImagePull")], False, True),
    ],
)
def test_a_container_that_cannot_start_has_still_been_pulled(states, done, failed):
    found = pod_times.pull({"containerStatuses": [{"state": {state: {"reason": why}}} for state, why in states]})
    assert (found.done, bool(found.error)) == (done, failed)

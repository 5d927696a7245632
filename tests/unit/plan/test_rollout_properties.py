"""The planner, driven through random sizes, capacities, budgets, edits, pod failures and operator deaths."""

import math

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.unit.plan.virtual import SPLITTABLE, WORKERS, VirtualCluster, merged

pool = st.fixed_dictionaries(
    {"replicas": st.integers(1, 5), "parallelism": st.fixed_dictionaries({"tensor": st.sampled_from([1, 1, 2, 4])})}
)
replicas = st.fixed_dictionaries({"replicas": st.integers(1, 6)})
edit = st.one_of(
    st.fixed_dictionaries({"engine": st.fixed_dictionaries({"image": st.sampled_from(["v1", "v2", "v3"])})}),
    st.fixed_dictionaries({"engine": st.fixed_dictionaries({"image": st.sampled_from(["crash", "hang", "babble"])})}),
    st.fixed_dictionaries({"prefill": st.none() | pool}),
    st.fixed_dictionaries({"decode": pool | replicas}),
    st.fixed_dictionaries({"suspend": st.booleans()}),
    st.fixed_dictionaries({"paused": st.booleans()}),
    st.fixed_dictionaries({"gpu": st.fixed_dictionaries({"budget": st.integers(1, 40)})}),
)
encoders = st.none() | st.fixed_dictionaries({"replicas": st.integers(1, 4)})


def steps_of(edits):
    step = st.tuples(
        st.none() | edits,
        st.none() | st.integers(0, 50),  # a pod that crashes
        st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=20),  # passes, and the write after which each dies
    )
    return st.lists(step, min_size=1, max_size=5)


# Shrinking takes many minutes here; the failing example is printed as it was found.
seeded = settings(
    phases=[Phase.generate],
    max_examples=100,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
CLUSTERS = {
    "prefill": st.none() | pool,
    "decode": pool,
    "per_node": st.sampled_from([2, 8]),
    "spare": st.integers(0, 6),
    "slack": st.none() | st.integers(0, 4),
    "downtime": st.booleans(),
    "rollback": st.booleans(),
    "lag": st.sampled_from([0, 25]),
}


@seeded
@given(cluster=st.fixed_dictionaries(CLUSTERS), steps=steps_of(edit))
def test_the_budget_holds_a_whole_pair_stays_and_it_ends_or_says_why(cluster, steps):
    drive(steps, {}, **cluster)


@settings(seeded, max_examples=60)
@given(
    cluster=st.fixed_dictionaries(CLUSTERS),
    encode=encoders,
    steps=steps_of(st.booleans().flatmap(lambda other: edit if other else st.fixed_dictionaries({"encode": encoders}))),
)
def test_the_same_holds_of_three_pools_as_the_third_comes_and_goes(cluster, encode, steps):
    drive(steps, SPLITTABLE | {"encode": encode}, **cluster)


def drive(steps, more, *, prefill, decode, per_node, spare, slack, downtime, rollback, lag):
    size = sum(p["replicas"] * p["parallelism"]["tensor"] for p in (prefill, decode) if p)
    size += (more.get("encode") or {}).get("replicas", 0)
    budget = None if slack is None else size + slack
    cluster = VirtualCluster(
        nodes=[size + spare],
        load=10,
        lag=lag,
        prefill=prefill,
        decode=decode,
        **merged(more, {"engine": {"image": "v1"}}),
        gpu={"budget": budget, "perNode": per_node},
        rollout={"allowDowntime": downtime, "autoRollback": rollback, "capacityWait": "20s", "progressDeadline": "2m"},
    ).ready()

    was_serving, held = True, cluster.gpus_held()

    def check():
        nonlocal was_serving, held
        spec, serving = cluster.body["spec"], bool(cluster.routable())
        assert cluster.gpus_held() <= max(held, spec["gpu"].get("budget", math.inf)), (
            "a count was raised past the budget"
        )
        # A scale-down may leave the pod that has just restarted, which routers that lag have yet to see.
        unseen = any(pod.restarts and cluster.now - pod.since < lag for pod in cluster.pods(ready=True))
        regrouping = any(run.pod.group and run.pod.restarts and run.pod.terminating for run in cluster.running.values())
        excused = downtime or spec.get("suspend") or unseen or regrouping
        assert serving or not was_serving or excused, "the last whole pair was taken away"
        # After a suspension, what still serves may be on its way out.
        was_serving, held = serving and not stopped, cluster.gpus_held()

    stopped = False
    cluster.checks.append(check)
    for change, victim, passes in steps:
        if change:
            cluster.edit(**change)
            stopped = stopped or bool(change.get("suspend"))
        if victim is not None and (pods := cluster.pods(ready=True)):
            cluster.crash_pod(pods[victim % len(pods)].name)
            was_serving = False
        for dies_after in passes:
            cluster.reconcile(dies_after)
            cluster.tick()

    cluster.edit(suspend=None, paused=None)
    cluster.until(lambda: cluster.holds("Ready") or cluster.holds("Stalled") or short_of_gpus(cluster), 1800)

    # Given a good image and room, it must get there from wherever it is.
    cluster.add_node(200)
    cluster.edit(engine={"image": "last"}, gpu={"budget": None})
    cluster.until(lambda: cluster.holds("Ready"), 1800)
    assert {pod.revision for pod in cluster.pods()} == {cluster.requested}
    wanted = {role: spec["replicas"] for role in WORKERS if (spec := cluster.body["spec"].get(role))}
    assert cluster.asked(cluster.requested) == wanted


def short_of_gpus(cluster):
    ready = cluster.condition("Ready")
    return ready.reason == "WorkersNotReady" and "Insufficient" in ready.message

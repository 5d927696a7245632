"""What `tandem diff` predicts, against what the model cluster then does."""

import random
from contextlib import suppress

import pytest

from tandem.api import keys
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.cli.errors import InputError
from tandem.plan.preview import as_probed, at_rest, preview
from tandem.revision.freeze import Lookups
from tests.unit.plan.rolling import always_serves, serving
from tests.unit.plan.test_rollback import roll_back, through
from tests.unit.plan.virtual import VirtualCluster


def parsed(cluster):
    return InferenceDeployment.model_validate(cluster.body)


def routers(cluster):
    return cluster.bodies["Deployment", "chat-router"]["spec"]["template"]


def predict(cluster, annotations=None, **edit):
    """Makes the edit, and runs no pass."""
    before = as_probed(cluster.snapshot())
    cluster.edit(**edit)
    for key, value in (annotations or {}).items():
        cluster.annotate(key, value)
    return preview(before, parsed(cluster), Lookups(nodes=cluster.nodes))


def causes(found, of="restarts_workers"):
    return [each.change.path for each in found.changes if getattr(each, of)]


def follow(cluster):
    """Whether workers of another revision started, whether the routers changed, and the most GPUs that were held."""
    before, template = {pod.revision for pod in cluster.pods()}, routers(cluster)
    held, seen = [cluster.gpus_held()], set(before)

    def look():
        held.append(cluster.gpus_held())
        seen.update(pod.revision for pod in cluster.pods())

    cluster.checks.append(look)
    cluster.until(lambda: cluster.holds("Ready") or cluster.holds("Stalled"))
    cluster.run(cluster.drain + 30)
    cluster.checks.remove(look)
    return seen != before, routers(cluster) != template, max(held)


def pool(chance):
    count = {"replicas": chance.randint(1, 9), "autoscaling": None}
    scaled = {"replicas": None, "autoscaling": {"minReplicas": chance.randint(1, 3), "maxReplicas": 9}}
    return chance.choice([count, count, scaled])


def some_edit(chance):
    number = chance.randint(2, 4)
    return chance.choice(
        [
            {"engine": {"image": f"v{number}"}},
            {"engine": {"extraArgs": chance.choice([[], ["--max-num-seqs", str(number)]])}},
            {"decode": pool(chance)},
            {"prefill": chance.choice([None, pool(chance)])},
            {"decode": {"parallelism": {"tensor": chance.choice([1, 2, 4, 16])}}},
            {"gpu": {"budget": chance.choice([None, chance.randint(20, 40)])}},
            {"drainTimeout": chance.choice(["15m", "900s", "20m"])},
            {"model": {"servedName": chance.choice(["org/model", "other"])}},
            {"router": {"replicas": number}},
            {"router": {"mode": chance.choice(["KV", "RoundRobin"])}},
            {"router": {"migrationLimit": number}},
            {"slo": {"ttft": f"{number}s"}},
            {"rollout": {"canary": {"duration": f"{number}0s"}}},
            {"idleTimeout": f"{number}m"},
            {"annotations": {chance.choice([keys.RESTART_ANNOTATION, keys.REFRESH_ANNOTATION, "team"]): str(number)}},
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_restarts_and_the_peak_are_what_the_operator_then_brings_about(seed):
    chance = random.Random(seed)
    budget = chance.choice([None, None, 20])
    cluster = VirtualCluster(nodes=[1000], load=40, prefill=pool(chance), decode=pool(chance), gpu={"budget": budget})
    cluster.ready()
    for _ in range(5):
        cluster.advise(prefill=chance.randint(1, 9), decode=chance.randint(1, 9))
        follow(cluster)
        cluster.advise()
        edit = {key: value for _ in range(chance.randint(1, 3)) for key, value in some_edit(chance).items()}
        found = predict(cluster, **edit)
        started, rerouted, peak = follow(cluster)
        assert found.restarts_workers == (started or cluster.holds("Stalled")), edit
        assert (found.restarts_routers, found.gpus.peak) == (rerouted, peak), edit
        assert found.gpus.after == cluster.gpus_held(), edit
        assert bool(causes(found)) == found.restarts_workers
        assert bool(causes(found, "restarts_routers")) == found.restarts_routers
        assert bool(found.gpus.blocked) == cluster.holds("Stalled")
        if found.gpus.blocked:
            break


@pytest.mark.parametrize("seed", range(4))
def test_two_files_give_what_the_cluster_gives_and_slow_drains_reach_the_higher_peak(seed):
    chance = random.Random(seed)
    cluster = serving(chance.randint(1, 9), chance.randint(1, 9), gpu={"budget": chance.choice([None, 22])})
    cluster.drain, old = 200, parsed(cluster)
    found = predict(cluster, engine={"image": "v2"}, decode=pool(chance), router={"migrationLimit": seed % 2 + 2})
    offline = preview(at_rest(old, Lookups()), parsed(cluster), Lookups())
    assert (offline.changes, offline.gpus, offline.revision) == (found.changes, found.gpus, found.revision)
    assert offline.peak_with_slow_drains == follow(cluster)[2]


@pytest.mark.parametrize("seconds", [10, 70, 110])
@pytest.mark.parametrize(("image", "said"), [("v1", "is given up"), ("v2", "goes on"), ("v3", "is given up")])
def test_during_a_rollout(image, said, seconds):
    cluster = serving(8, 8, load=40, engine={"image": "v1"})
    cluster.edit(engine={"image": "v2"})
    cluster.run(seconds)
    found = predict(cluster, engine={"image": image})
    assert found.restarts_workers == (image != "v2") and said in found.notes[0]
    assert found.gpus.peak <= follow(cluster)[2] <= found.peak_with_slow_drains


def test_only_the_fields_that_cause_a_restart_are_blamed():
    found = predict(
        serving(),
        gpu={"perNode": None, "budget": 30},
        prefill={"gpu": {"perNode": 8}, "replicas": None, "autoscaling": {"minReplicas": 2, "maxReplicas": 4}},
        decode={"gpu": {"perNode": 8}},
        engine={"extraArgs": []},
        drainTimeout="20m",
        router={"replicas": 5, "mode": "Random"},
    )
    assert causes(found) == ["spec.drainTimeout"]
    assert sorted(causes(found, "restarts_routers")) == ["spec.drainTimeout", "spec.router.mode"]


def test_a_pool_that_goes_is_blamed_as_a_whole():
    assert causes(predict(serving(), prefill=None, decode={"replicas": 4})) == ["spec.prefill.replicas"]


def test_a_failed_revision_restarts_workers_only_when_it_is_tried_again():
    cluster, _, _ = through("v1", "crash")
    found = predict(cluster, decode={"replicas": 3})
    assert (found.restarts_workers, found.gpus.peak) == (False, 5) == follow(cluster)[::2]
    assert "is not tried again" in found.notes[0]
    found = predict(cluster, gpu={"budget": 30}, slo={"ttft": "1s"})
    assert causes(found) == ["spec.gpu.budget"] and follow(cluster)[0]
    assert not predict(cluster, engine={"image": "v1"}).restarts_workers and not follow(cluster)[0]


def test_going_back_to_a_stored_revision_brings_its_routers_too():
    cluster, first = through("v1")
    cluster.site = type(cluster.site)(images={**cluster.site.images, "router": "newer"})
    assert "also restarts the routers" in predict(cluster, {keys.REFRESH_ANNOTATION: "1"}).notes[0]
    follow(cluster)
    found = predict(cluster, {keys.REFRESH_ANNOTATION: ""})
    assert (found.restarts_workers, found.restarts_routers, found.gpus.peak) == follow(cluster) == (True, True, 8)
    assert found.revision == first and "stored revision" in found.notes[0]


@pytest.mark.parametrize(
    ("image", "restarts", "said"), [("v2", False, "still holds"), ("v1", False, "ends"), ("v3", True, "ends")]
)
def test_while_a_rollback_holds(image, restarts, said):
    cluster, *_ = through("v1", "v2")
    roll_back(cluster)
    found = predict(cluster.ready(), engine={"image": image}, decode={"replicas": 3})
    assert (found.restarts_workers, found.gpus.peak) == follow(cluster)[::2]
    assert found.restarts_workers == restarts and said in found.notes[0]


@pytest.mark.parametrize(
    ("edit", "said"), [({"drainTimeout": "20m"}, "spec.engine.image"), ({"engine": {"image": "v3"}}, "")]
)
def test_an_unrelated_edit_that_ends_a_rollback_names_what_comes_back(edit, said):
    cluster, *_ = through("v1", "v2")
    roll_back(cluster)
    assert predict(cluster.ready(), **edit).notes[0].partition("what that undid: ")[2] == said


def test_a_schedule_counts_only_while_it_applies():
    cluster = serving()
    hour = int(cluster.now // 3600)
    for first, floor in ((hour + 6, 2), (hour - 1, 7)):
        window = {"start": f"0 {first % 24} * * *", "end": f"0 {(first + 4) % 24} * * *", "minReplicas": 7}
        scaling = {"minReplicas": 2, "maxReplicas": 9, "schedules": [window]}
        found = predict(cluster, decode={"replicas": None, "autoscaling": scaling})
        assert (found.restarts_workers, found.restarts_routers, found.gpus.peak) == follow(cluster)
        assert found.gpus.after == 2 + floor


def test_what_was_edited_in_a_pause_restarts_when_it_ends():
    cluster = serving()
    found = predict(cluster, paused=True, engine={"image": "v2"}, router={"mode": "Random"}, decode={"replicas": 4})
    assert (found.restarts_workers, found.restarts_routers, found.gpus.peak) == (False, False, 4)
    cluster.run(30)
    found = predict(cluster, paused=None)
    assert (found.restarts_workers, found.restarts_routers, found.gpus.peak) == follow(cluster)
    assert causes(found) == causes(found, "restarts_routers") == ["spec.paused"]


def test_suspending_frees_every_gpu():
    found = predict(serving(), suspend=True)
    assert (found.restarts_workers, found.gpus.peak, found.gpus.after) == (False, 4, 0) and "stop" in found.notes[0]


def test_a_budget_that_leaves_no_room_is_foreseen():
    cluster = serving(1, 1, gpu={"budget": 2})
    assert predict(cluster, engine={"image": "v2"}).gpus.blocked.reason == cluster.stalled().reason == "NoSpareCapacity"


@pytest.mark.parametrize("edit", [{"gpu": {"budget": 1}}, {"router": {"extraArgs": ["--http-port=1"]}}, {"encode": {}}])
def test_what_the_operator_refuses_is_refused(edit):
    cluster = serving()
    with pytest.raises(Refusal) as refused:
        predict(cluster, **edit)
    assert str(refused.value) == cluster.stalled().message
    with pytest.raises(Refusal):
        predict(cluster)
    assert not predict(cluster, **dict.fromkeys(edit) | {"gpu": {"budget": None}}).restarts_workers
    assert follow(cluster)[:2] == (False, False)


@pytest.mark.parametrize("seed", range(6))
def test_rollbacks_and_edits_at_any_moment_keep_the_budget_and_a_whole_pair(seed):
    chance = random.Random(seed)
    cluster = serving(chance.randint(1, 4), chance.randint(1, 4), nodes=[1000], gpu={"budget": 40})
    always_serves(cluster)
    for _ in range(12):
        if chance.random() < 0.4:
            with suppress(InputError):
                roll_back(cluster, chance.choice([None, chance.choice(cluster.status.history).revision]), force=True)
        else:
            edit = chance.choice([some_edit(chance), some_edit(chance), {"engine": {"image": "crash"}}])
            predict(cluster, **edit | {"gpu": {"budget": 40}})
        for _ in range(chance.choice([1, 5, 30])):
            cluster.reconcile(chance.choice([None, None, 1, 2]))
            cluster.tick()
            assert cluster.gpus_held() <= 40
    cluster.edit(engine={"image": "last"}, gpu={"budget": None})
    cluster.until(lambda: cluster.holds("Ready"), 1800)
    assert {pod.revision for pod in cluster.pods()} == {cluster.requested} and cluster.status.rollback is None

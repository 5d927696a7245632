"""A rollback by hand, and the history that it chooses from."""

import json
from pathlib import Path

import pytest

from tandem.api import keys
from tandem.api.history import RollbackRequest
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.api.status import Status
from tandem.api.units import timestamp
from tandem.cli import change_view
from tandem.cli import history as history_command
from tandem.cli.errors import InputError
from tandem.cli.rollback import choose, notes
from tandem.plan import history
from tandem.plan.observed import summarise
from tandem.plan.snapshot import Snapshot
from tandem.revision import fields
from tandem.revision.freeze import Lookups, freeze
from tests.unit.plan.rolling import always_serves, never_dips, serving, uids
from tests.unit.plan.test_history import rewrite
from tests.unit.plan.virtual import WORKERS

RELEASED = json.loads((Path(__file__).parents[2] / "data/stored/format-1.json").read_text())


def roll_back(cluster, to=None, force=False):
    revision = choose(cluster.snapshot(), to, force=force)
    cluster.annotate(
        keys.ROLLBACK_ANNOTATION, str(RollbackRequest(revision, cluster.requested, timestamp(cluster.now)))
    )
    return revision


def through(*images, **spec):
    """A cluster that has rolled out each image in turn, and their revisions."""
    cluster = serving(engine={"image": images[0]}, **spec)
    names = [cluster.requested]
    for image in images[1:]:
        names.append(roll_out(cluster, engine={"image": image}))
    return cluster, *names


def roll_out(cluster, **edit):
    cluster.edit(**edit)
    cluster.until(lambda: cluster.holds("Ready") or cluster.holds("Stalled")).run(40)
    return cluster.requested


def running(cluster):
    return {pod.revision for pod in cluster.pods()}


def outcomes(cluster):
    return [(record.revision, history_command.outcome(record)) for record in cluster.status.history]


def test_it_returns_to_the_last_good_revision_with_no_dip_and_says_so():
    cluster, first, crashed, bad = through("v1", "crash", "v2")
    spec = json.dumps(cluster.body["spec"])
    never_dips(cluster, prefill=2, decode=2)
    assert roll_back(cluster) == first
    cluster.ready().run(600)
    assert (running(cluster), cluster.status.current_revision) == ({first}, first)
    assert json.dumps(cluster.body["spec"]) == spec
    assert cluster.condition("Ready").reason == "RolledBack" and not cluster.holds("Stalled")
    assert cluster.holds("RolledBack") and bad in cluster.condition("RolledBack").message
    assert [event.reason for event in cluster.events].count("RollbackStarted") == 1
    assert outcomes(cluster) == [
        (first, "completed"),
        (crashed, "rolled back (CrashLoopBackOff)"),
        (bad, "rolled back by hand"),
    ]
    writes = cluster.writes
    cluster.run(300)
    assert cluster.writes == writes


@pytest.mark.parametrize("dies_after", range(4))
def test_an_operator_that_keeps_dying_gets_there(dies_after):
    cluster, first, _ = through("v1", "v2")
    always_serves(cluster)
    roll_back(cluster)
    for _ in range(20):
        cluster.reconcile(dies_after)
        cluster.tick()
    assert running(cluster.ready()) == {first}


def test_counts_apply_to_the_held_revision_and_only_an_edit_that_reaches_the_workers_ends_the_hold():
    cluster, first, bad = through("v1", "v2")
    roll_back(cluster)
    cluster.ready()
    roll_out(cluster, decode={"replicas": 5}, router={"replicas": 3}, slo={"ttft": "1s"})
    assert (running(cluster), cluster.asked(first)) == ({first}, {"prefill": 2, "decode": 5})

    roll_out(cluster, engine={"image": "v3"}, gpu={"budget": 1})
    assert cluster.holds("Stalled") and cluster.holds("RolledBack"), "a refused edit changes nothing"
    fixed = roll_out(cluster, gpu={"budget": None})
    assert running(cluster) == {fixed} and cluster.condition("RolledBack") is None and cluster.status.rollback is None
    assert "RollbackEnded" in [event.reason for event in cluster.events]

    assert roll_out(cluster, engine={"image": "v2"}) == bad
    assert running(cluster) == {bad}, "the annotation is still there, but is spent"


def test_removing_the_annotation_rolls_the_spec_out_again_with_its_gates():
    cluster, _, bad = through("v1", "v2")
    roll_back(cluster)
    cluster.ready().edit(rollout={"canary": {"manual": True}})
    del cluster.body["metadata"]["annotations"]
    cluster.run(600)
    assert (cluster.condition("Ready").reason, cluster.status.update_revision) == ("AwaitingPromotion", bad)


def test_no_gate_holds_it_back_even_when_git_catches_up_half_way():
    cluster, first, _ = through("v1", "v2", prefill=4, decode=4)
    cluster.edit(rollout={"canary": {"manual": True, "duration": "10h"}})
    cluster.traffic = None  # Live traffic that nobody has read holds any other rollout.
    roll_back(cluster)
    cluster.run(10)
    cluster.edit(engine={"image": "v1"})
    cluster.until(lambda: cluster.holds("Ready"), 600).run(30)
    assert running(cluster) == {first} and cluster.status.rollback is None
    assert cluster.condition("Ready").reason == "Serving"


def test_an_edit_that_the_operator_has_yet_to_see_is_what_is_rolled_back():
    cluster, _, second = through("v1", "v2")
    before = uids(cluster)
    cluster.edit(engine={"image": "v3"})
    assert roll_back(cluster) == second
    cluster.run(100)
    assert uids(cluster) == before and cluster.holds("Ready")


def test_with_no_spare_gpus_it_does_not_wait_for_nodes():
    cluster, first, _ = through("v1", "v2")
    cluster.others = {"node-0": 60}
    always_serves(cluster)
    roll_back(cluster)
    assert running(cluster.until(lambda: cluster.holds("Ready"), 400)) == {first}


def test_during_a_rollout_it_keeps_the_old_pods():
    cluster, first = through("v1", rollout={"canary": {"manual": True}})
    before = uids(cluster)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.condition("Ready").reason == "AwaitingPromotion")
    assert roll_back(cluster) == first
    cluster.reconcile()
    assert choose(cluster.snapshot(), None, force=False) == first
    assert uids(cluster.ready()) == before
    assert outcomes(cluster) == [(first, "completed"), (cluster.requested, "rolled back by hand")]


@pytest.mark.parametrize(("automatic", "outcome"), [(True, "rolled back"), (False, "failed")])
def test_after_a_failure_it_settles_on_what_serves_and_then_goes_further_back(automatic, outcome):
    cluster, first, second, third, failed = through("v1", "v2", "v3", "babble", rollout={"autoRollback": automatic})
    before = uids(cluster, third)
    assert roll_back(cluster) == third
    assert uids(cluster.ready()) == before and not cluster.holds("Stalled")
    assert outcomes(cluster)[-1] == (failed, f"{outcome} (CanaryFailed)")
    for earlier in (second, first):
        assert roll_back(cluster) == earlier
        cluster.run(10)
        assert choose(cluster.snapshot(), None, force=False) == earlier, "asked twice, it goes back once"
        assert running(cluster.ready()) == {earlier}
    with pytest.raises(InputError, match="no earlier revision"):
        roll_back(cluster)


def test_it_undoes_the_last_edit_though_an_earlier_rollback_skipped_revisions():
    cluster, first, _, _ = through("v1", "v2", "v3", prefill=1, decode=1)
    roll_back(cluster, first)
    cluster.ready()
    roll_out(cluster, engine={"image": "crash"})
    roll_out(cluster, engine={"image": "v4"})
    assert choose(cluster.snapshot(), None, force=False) == first
    assert "spec.engine.image: v4 -> v1" in next(notes(cluster.snapshot(), first))


def test_a_rollback_that_is_cut_short_can_be_asked_for_again():
    cluster, first, bad = through("v1", "v2")
    roll_back(cluster)
    cluster.run(10)
    del cluster.body["metadata"]["annotations"]
    cluster.run(200)
    assert outcomes(cluster) == [(first, "completed"), (bad, "completed")]
    assert roll_back(cluster) == first


def test_a_revision_that_failed_needs_force_and_if_it_fails_again_replaces_nothing():
    cluster, first, failed, good = through("v1", "babble", "v2")
    before = uids(cluster)
    with pytest.raises(InputError, match=r"repeats one token.*--force"):
        roll_back(cluster, failed)
    roll_back(cluster, failed, force=True)
    assert cluster.stalled().reason == "CanaryFailed"
    cluster.run(60)
    assert uids(cluster) == before and cluster.status.current_revision == good
    assert roll_back(cluster) == first
    assert running(cluster.ready()) == {first}


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "by_gpus"),
    [
        ({"prefill": 2, "decode": 3}, {"prefill": None, "decode": {"replicas": 8}}, {"prefill": 4, "decode": 4}),
        ({"decode": 6}, {"prefill": {"replicas": 3}, "decode": {"replicas": 1}}, {"decode": 4}),
        ({"decode": 6}, {"decode": {"replicas": 1, "parallelism": {"tensor": 4}}}, {"decode": 4}),
    ],
)
def test_a_revision_with_other_pools_gets_its_own_counts_back(old, new, by_gpus, recorded):
    cluster = serving()
    first = roll_out(cluster, **{role: {"replicas": old[role]} if role in old else None for role in WORKERS})
    roll_out(cluster, **new)
    if not recorded:
        cluster.status = cluster.status.model_copy(update={"history": []})
    always_serves(cluster)
    roll_back(cluster, first)
    cluster.ready().edit(decode={"replicas": 9})
    cluster.run(60)
    assert (running(cluster), cluster.asked(first)) == ({first}, old if recorded else by_gpus)
    assert any("keeps a size of its own" in warning for warning in cluster.status.warnings)
    assert "prefill" in old or cluster.condition("KVTransferHealthy") is None


def test_a_restore_from_backup_keeps_a_hold_and_revives_none():
    def restore():
        cluster.status, cluster.body["metadata"]["generation"] = Status(), 1
        before = uids(cluster)
        cluster.run(300)
        assert uids(cluster) == before

    cluster, first, bad = through("v1", "v2")
    roll_back(cluster)
    cluster.ready()
    restore()
    assert cluster.status.rollback.revision == first
    roll_out(cluster, engine={"image": "v3"})
    assert roll_out(cluster, engine={"image": "v2"}) == bad
    restore()
    assert cluster.status.rollback is None


def test_history_is_bounded_and_keeps_good_revisions_the_target_and_the_specs_own():
    cluster, *good = through("v1", "v2", "v3", "v4", "v5", prefill=1, decode=1)
    failed = [
        roll_out(cluster, engine={"image": "crash", "extraArgs": ["--max-num-seqs", str(n)]}) for n in range(1, 15)
    ]
    kept = [*good[-1 - history.GOOD :], *failed[-1 - history.RECENT :]]
    assert [record.revision for record in cluster.status.history] == kept
    assert {each.revision for each in cluster.kinds("ControllerRevision")} == set(kept)
    roll_back(cluster, kept[0])
    cluster.ready().run(300)
    assert running(cluster) == {kept[0]}
    assert {kept[0], cluster.requested} <= {each.revision for each in cluster.kinds("ControllerRevision")}
    with pytest.raises(InputError, match=f"no stored revision '{good[0]}'"):
        roll_back(cluster, good[0])


def test_a_prefix_has_to_be_unique_and_the_revision_readable():
    cluster, *names = through(*(f"v{number}" for number in range(8)), prefill=1, decode=1)
    assert choose(cluster.snapshot(), names[2][:5].upper(), force=False) == names[2]
    shared = next(digit for digit in "0123456789abcdef" if sum(name[0] == digit for name in names) > 1)
    for to, said in ((shared, "give more digits"), ("", "no stored revision")):
        with pytest.raises(InputError, match=said):
            roll_back(cluster, to)
    rewrite(cluster, names[-2], format=2)
    with pytest.raises(InputError, match="a newer version"):
        roll_back(cluster, names[-2])
    assert roll_back(cluster) == names[-3]


@pytest.mark.parametrize(("value", "said"), [("v1", "cannot be read"), ("00000000@{}@2026", "is not stored")])
def test_an_annotation_that_cannot_be_followed_is_reported_and_changes_nothing(value, said):
    cluster = serving()
    before = uids(cluster)
    cluster.annotate(keys.ROLLBACK_ANNOTATION, value.format(cluster.requested))
    cluster.run(60)
    assert uids(cluster) == before and cluster.holds("Ready")
    assert any(said in warning for warning in cluster.status.warnings)


def test_history_tells_what_changed_and_what_was_superseded():
    cluster, first = through("v1")
    cluster.edit(engine={"image": "v2"}, drainTimeout="20m")
    cluster.run(10)
    second = cluster.requested
    env = {"spec": {"containers": [{"name": "main", "env": [{"name": "A", "value": "1"}]}]}}
    cluster.edit(decode={"podTemplate": env, "replicas": 3})
    cluster.run(10)
    third, snapshot = cluster.requested, cluster.snapshot()
    assert outcomes(cluster) == [(first, "completed"), (second, "superseded"), (third, "in progress")]
    assert [
        history_command.changes(snapshot, earlier, each.revision) for each, earlier in history_command.pairs(snapshot)
    ] == [
        None,
        [("spec.engine.image", "v1", "v2"), ("spec.drainTimeout", None, "20m")],
        [("spec.decode.podTemplate.spec.containers[main].env[A].value", None, "1")],
    ]


def test_history_finds_one_flag_in_a_long_command_line():
    flags = ["--served-note", "x" * 400, "--max-num-seqs"]
    cluster = serving(engine={"extraArgs": [*flags, "8"]})
    first, second = cluster.requested, roll_out(cluster, engine={"extraArgs": [*flags, "16"]})
    [change] = history_command.changes(cluster.snapshot(), first, second)
    assert change_view.as_text(change) == '[..., "--max-num-seqs", "8"] -> [..., "--max-num-seqs", "16"]'


def test_what_a_revision_stores_of_its_fields_stays_small():
    env = [{"name": f"V{number}", "value": "x" * 999} for number in range(500)]
    template = {"spec": {"containers": [{"name": "main", "env": env}]}}
    spec = {"model": {"name": "m"}, "decode": {"podTemplate": template}}
    written = fields.written(InferenceDeployment.model_validate({"metadata": {"name": "a"}, "spec": spec}))
    assert "spec.decode.podTemplate" in written and len(json.dumps(written)) < 500


@pytest.mark.parametrize("finished", [False, True])
def test_what_the_release_stored_has_a_history_and_can_be_returned_to(finished):
    deployment = InferenceDeployment.model_validate(RELEASED["deployment"])
    status = Status.model_validate(RELEASED["deployment"]["status"])
    old, new = status.current_revision, status.update_revision
    if finished:
        status = status.model_copy(update={"current_revision": new, "rollout": None})
    snapshot = Snapshot(deployment, status, [*map(summarise, RELEASED["revisions"])], Site(), 0.0, new)
    said = [history_command.outcome(record) for record in history.records(snapshot).values()]
    assert said == (["not recorded", "completed"] if finished else ["completed", "in progress"])
    changes = history_command.changes(snapshot, old, new)
    assert changes[0].path == "resolved.engineImage" and {change.new for change in changes} == {"v2"}
    assert choose(snapshot, None, force=False) == old
    told = " ".join(notes(snapshot, old))
    assert ("not recorded" in told) == ("503" in told) == finished


def test_the_first_edit_after_an_upgrade_shows_without_what_the_operator_renders_differently():
    env = {"spec": {"containers": [{"name": "main", "env": [{"name": "A", "value": "1"}]}]}}
    spec = RELEASED["deployment"]["spec"]
    edited = RELEASED["deployment"] | {"spec": spec | {"prefill": spec["prefill"] | {"podTemplate": env}}}
    old = summarise(RELEASED["revisions"][-1]).open()
    new = freeze(InferenceDeployment.model_validate(edited), Lookups(), Site(), old)
    assert fields.between(old, new) == [("pods.prefill.spec.containers[main].env[A].value", None, "1")]

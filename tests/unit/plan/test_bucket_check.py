from dataclasses import replace

import pytest

from tandem.api import keys
from tandem.api.site import Site
from tandem.api.status import Status
from tandem.manifests.scripts.bucket import report
from tandem.plan import bucket_check
from tandem.plan.observed import Diagnosis, Job, Pod, Workload
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import Snapshot
from tandem.revision.freeze import revision_name
from tests.unit.workers.building import COMMIT, deployment

NOW = 1000.0
REPORT = report(COMMIT, b'{"hidden_size": 8}', {"model.safetensors": 7})


def snapshot(*children, **changes):
    spec = deployment(model={"name": "s3://models/qwen"}, **changes)
    return Snapshot(spec, Status(), children, Site(), NOW, revision_name(spec))


def jobs(state):
    return [child for child in plan(state).children.objects if child["kind"] == "Job"]


(WANTED,) = jobs(snapshot())
OURS = {"role": keys.BUCKET_CHECK, "revision": WANTED["metadata"]["labels"][keys.REVISION_LABEL], "uid": "u"}
JOB = Job(kind="Job", name=WANTED["metadata"]["name"], created=NOW, **OURS)
POD = Pod(kind="Pod", name="check", **OURS)


def test_a_first_check_brings_its_account_and_takes_nothing_away():
    result = plan(snapshot(Workload(kind="Deployment", name="orphan", uid="o", role=keys.DECODE, revision="lost")))
    assert [child["kind"] for child in result.children.objects] == ["ServiceAccount", "Role", "RoleBinding", "Job"]
    assert result.children.keep == {"orphan"}
    states = {each.type: (each.status, each.reason) for each in result.status().conditions}
    assert (states["Ready"], states["Stalled"][0]) == (("False", "CheckingBucket"), "False")


@pytest.mark.parametrize(
    ("children", "reason"),
    [
        ([JOB], None),
        ([replace(JOB, created=NOW - 60)], "PodsRejected"),
        ([JOB, replace(POD, diagnosis=Diagnosis("Unschedulable", "no node yet"))], None),
        ([JOB, replace(POD, diagnosis=Diagnosis("ImagePullFailed", "no image"))], "ImagePullFailed"),
        ([JOB, replace(POD, last_exit="BucketError: denied")], "BucketCheckFailed"),
        ([JOB, replace(POD, report=REPORT[:50], finished=True)], "BucketCheckFailed"),
        ([JOB, replace(POD, last_exit="BucketError: denied", finished=True), POD], None),
        ([JOB, replace(POD, revision="earlier", report=REPORT)], None),
    ],
)
def test_the_spec_waits_or_stalls(children, reason):
    check = bucket_check.step(snapshot(*children))
    assert (check.refusal and check.refusal.reason, bool(check.pending), check.contents) == (reason, not reason, None)
    assert WANTED in check.children


def test_a_report_ends_the_wait_even_after_failures():
    check = bucket_check.step(snapshot(JOB, replace(POD, last_exit="BucketError: denied", report=REPORT)))
    assert (check.contents.config, check.pending, check.refusal) == ({"hidden_size": 8}, None, None)


def test_a_job_whose_pod_was_cleared_away_is_made_again():
    state = snapshot(replace(JOB, succeeded=True))
    assert (jobs(state), JOB.name in plan(state).children.keep) == ([], False)


def test_an_edit_or_a_retry_asks_again_and_scaling_does_not():
    assert jobs(snapshot(decode={"replicas": 5})) == [WANTED]
    for changes in ({"engine": {"extraArgs": ["--seed", "1"]}}, {"annotations": {keys.RETRY_ANNOTATION: "1"}}):
        assert jobs(snapshot(**changes))[0]["metadata"]["name"] != JOB.name

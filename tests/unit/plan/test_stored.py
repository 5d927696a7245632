"""What an earlier release stored opens whole and restarts no worker. The files are never regenerated."""

import json
from pathlib import Path

import pytest

from tandem.api.resource import InferenceDeployment
from tandem.api.site import DEFAULT_IMAGES, Site
from tandem.api.status import Status
from tandem.plan.observed import summarise
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import Snapshot
from tandem.revision.freeze import revision_name


@pytest.fixture(params=sorted((Path(__file__).parents[2] / "data/stored").glob("*.json")), ids=lambda path: path.stem)
def stored(request):
    return json.loads(request.param.read_text())


def within(old, new):
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_status_and_revisions_open_whole(stored):
    status = stored["deployment"]["status"]
    assert within(status, Status.model_validate(status).to_json())
    for record in stored["revisions"]:
        assert within(record["data"], summarise(record).open().to_json())


def test_the_spec_keeps_its_revision_and_the_workers_their_pods_under_new_defaults(stored):
    deployment = InferenceDeployment.model_validate(stored["deployment"])
    status = Status.model_validate(stored["deployment"]["status"])
    assert revision_name(deployment) == status.update_revision

    site = Site(images=dict.fromkeys(DEFAULT_IMAGES, "newer"))
    snapshot = Snapshot(deployment, status, [*map(summarise, stored["revisions"])], site, 0.0, status.update_revision)
    made = {child["metadata"]["name"]: child for child in plan(snapshot).children.objects}
    frozen = {record["data"]["name"]: record["data"]["templates"] for record in stored["revisions"]}
    name = status.update_revision
    assert made[f"chat-prefill-{name}"]["spec"]["template"] == frozen[name]["prefill"]
    assert made[f"chat-decode-{name}-0"]["spec"]["template"]["spec"] == frozen[name]["decode"]["spec"]

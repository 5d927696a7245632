"""Revisions that a newer operator stored."""

import pytest

from tandem.plan.observed import summarise
from tandem.plan.reconcile_plan import plan
from tests.unit.plan.rolling import serving, uids


def rewrite(cluster, revision, **data):
    key = "ControllerRevision", f"chat-{revision}"
    body = cluster.bodies[key] | {"data": cluster.bodies[key]["data"] | data}
    cluster.objects[key] = summarise(body)
    return body


def with_unreadable_history(**data):
    cluster = serving()
    old = cluster.requested
    cluster.edit(engine={"image": "v2"})
    cluster.ready().run(30)
    return cluster, rewrite(cluster, old, **data)


@pytest.mark.parametrize("data", [{"engine": "newer"}, {"format": 2}])
def test_unreadable_history_is_kept_as_it_is_and_blocks_nothing(data):
    cluster, record = with_unreadable_history(**data)
    cluster.edit(engine={"image": "v3"})
    cluster.ready()
    assert record in plan(cluster.snapshot()).children.objects


def test_a_revert_to_it_is_stalled_until_it_is_deleted_and_the_workers_stay():
    cluster, record = with_unreadable_history(format=2)
    name, before = record["metadata"]["name"], uids(cluster)
    cluster.edit(engine={"image": None})
    stalled = cluster.stalled()
    assert stalled.reason == "UnreadableRevision" and name in stalled.message
    cluster.run(100)
    assert uids(cluster) == before
    del cluster.objects["ControllerRevision", name]
    assert cluster.ready().status.current_revision == record["data"]["name"]


def test_a_revision_in_use_would_be_put_back_with_the_fields_that_this_operator_ignores():
    cluster = serving()
    record = rewrite(cluster, cluster.requested, addedLater=True)
    assert record in plan(cluster.snapshot()).children.objects
